//! TLS. The conformance suite here runs as a user with the manual's ACL line.

use lock_tests::{Certificates, Cluster, PATIENCE, Sentinel, Setup};

use super::drill::*;
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases);

fn start() -> Fixture {
    let certificates = Certificates::generate();
    // Checking a client's certificate costs Redis several milliseconds, and the suite opens a thousand connections.
    let lines = format!(
        "tls-auth-clients no
user locks on >pw {}",
        documented_rules("*case")
    );
    let redis = Setup::default().tls(&certificates).start(&lines);
    let url = format!("rediss://locks:pw@localhost:{}?tls_ca={}", redis.public_port(), certificates.ca.display());
    Fixture::new(url).keep(certificates).entries(move |prefix| redis.count_keys(prefix))
}

fn settings(certificates: &Certificates) -> String {
    let [ca, cert, key] =
        [&certificates.ca, &certificates.client.cert, &certificates.client.key].map(|it| it.display());
    format!("tls_ca={ca}&tls_cert={cert}&tls_key={key}")
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_in_the_certificates_are_named() {
    let (ours, theirs) = (Certificates::generate(), Certificates::generate());
    let redis = Setup::default().tls(&ours).start("");
    let secure = || builder(&format!("rediss://127.0.0.1:{}", redis.public_port()));
    assert_wrong_setting(secure(), "tls_ca").await;
    assert_wrong_setting(secure().tls_ca(&theirs.ca), "not trusted").await;
    assert_wrong_setting(secure().tls_ca("missing.pem"), "`tls_ca` must be the path").await;
    assert_wrong_setting(secure().tls_ca(&ours.client.key), "no certificate").await;
    assert_wrong_setting(secure().setting("tls_cert", "client.crt"), "both").await;
    assert_wrong_setting(secure().tls_ca(&ours.ca).tls_identity(&ours.client.cert, &theirs.client.key), "tls_key")
        .await;
    assert_wrong_setting(builder(&redis.url()).tls_ca(&ours.ca), "rediss").await;
    // The server's alert may be lost in the reset that follows it.
    let error = secure().tls_ca(&ours.ca).connect().await.unwrap_err();
    assert!(error.to_string().contains("tls_cert"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_and_cluster_work_over_tls() {
    let certificates = Certificates::generate();
    let setup = Setup::default().tls(&certificates);
    let (sentinel, cluster) = (Sentinel::start(1, PATIENCE, &setup), Cluster::start(false, PATIENCE, &setup));
    for url in [sentinel.url(), cluster.url()].map(|url| format!("{url}?{}", settings(&certificates))) {
        let (first, second) = connect_two(&url).await;
        let holder = Holder::enter(first.lock("k")).await;
        Rival::of(&holder, &second).follows(holder, &second).await;
        assert_eq!(warnings(&first).await, "");
    }
}
