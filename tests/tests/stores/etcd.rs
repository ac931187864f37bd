//! etcd. The conformance suite runs on a single node.

use etcd_client::{Client, GetOptions, Permission};
use lock_tests::{Certificates, Etcd, PATIENCE, Port, Server};

use crate::{
    consensus::{self, line_cases},
    suite::{Fixture, Test, conformance, tools::*},
};

conformance!(start, processes, leases, links);
line_cases!();

fn start() -> Fixture {
    let etcd = Etcd::unsynced(1);
    Fixture::new(etcd.url()).address(etcd.nodes[0].address()).entries(move |prefix| {
        let count = async {
            let options = GetOptions::new().with_prefix().with_count_only();
            client(&etcd.nodes[0]).await.get(prefix, Some(options)).await.unwrap().count() as usize
        };
        consensus::wait_for(count)
    })
}

async fn client(node: &Server) -> Client {
    Client::connect([node.address().to_string()], None).await.unwrap()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn three_nodes_survive_their_faults() {
    consensus::three_nodes_survive_their_faults(Etcd::unsynced(3)).await;
}

#[tokio::test]
async fn idle_managers_leave_no_key_lease_or_watch() {
    let etcd = Etcd::unsynced(1);
    let _managers = consensus::use_and_leave(&etcd.url()).await;
    let metric = |name| Etcd::metric(etcd.nodes[0].address(), name);
    let mut client = client(&etcd.nodes[0]).await;
    eventually("no key is left", async || {
        client.get("", Some(GetOptions::new().with_all_keys())).await.unwrap().count() == 0
    })
    .await;
    eventually("no lease is left", async || client.leases().await.unwrap().leases().is_empty()).await;
    // Each manager listens for revocations.
    eventually("two watches are left", async || metric("etcd_debugging_mvcc_watcher_total") == Some(2.0)).await;
}

#[test]
fn idle_connection_is_pinged() {
    Test::run(&FIXTURE, |t| {
        Box::pin(async {
            let (_manager, proxy) = t.proxied(|builder| builder).await;
            // Past what is left of the first call.
            sleep(ms(5000)).await;
            let before = proxy.requests();
            eventually("a ping passes", async || proxy.requests() > before).await;
        })
    });
}

#[tokio::test]
async fn health_warns_until_history_is_compacted() {
    let etcd = Etcd::unsynced(1);
    let [manager, _] = consensus::use_and_leave(&etcd.url()).await;
    let warnings = manager.health().await.warnings;
    assert!(warnings.iter().any(|warning| warning.fix.contains("--auto-compaction-retention")), "{warnings:?}");
    client(&etcd.nodes[0]).await.compact(2, None).await.unwrap();
    assert_eq!(manager.health().await.warnings, []);
}

#[tokio::test]
async fn list_skips_other_data_under_the_prefix() {
    let etcd = Etcd::unsynced(1);
    let client = client(&etcd.nodes[0]).await;
    let put = async |key: u32| client.kv_client().put(format!("a{key}"), "", None).await.unwrap();
    join_all((0..600).map(put)).await;
    let manager = LockManager::builder(etcd.url()).prefix("").lease(LONG_LEASE).request_timeout(PATIENCE);
    let manager = manager.connect().await.unwrap();
    let _guard = manager.lock("b").acquire().await.unwrap();
    assert_eq!(listed(&manager, "").await, ["b"]);
}

#[tokio::test]
async fn only_the_right_password_works() {
    let etcd = Etcd::with(1, |_| vec!["--bcrypt-cost=4".into(), Etcd::NO_SYNC.into()]);
    let mut admin = client(&etcd.nodes[0]).await;
    for (user, password) in [("root", "root"), ("app", "s3cr/et")] {
        admin.user_add(user, password, None).await.unwrap();
        admin.role_add(user).await.unwrap();
        admin.user_grant_role(user, user).await.unwrap();
    }
    admin.role_grant_permission("app", Permission::read_write("lock:").with_prefix()).await.unwrap();
    admin.auth_enable().await.unwrap();
    consensus::only_the_right_password_works(&etcd.url()).await;

    let app = || LockManager::builder(etcd.url()).username("app").password("s3cr/et");
    let text = consensus::refusal(app().prefix("other:")).await;
    assert!(text.contains("readwrite"), "{text}");

    // Setting a password ends that user's tokens, as their expiry does.
    let manager = app().lease(LONG_LEASE).request_timeout(PATIENCE).connect().await.unwrap();
    admin.update_user(Some(("root".into(), "root".into()))).await.unwrap();
    admin.user_change_password("app", "s3cr/et").await.unwrap();
    manager.lock("later").wait(ONCE).run(async {}).await.unwrap();
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let (certificates, port) = (Certificates::generate(), Port::reserve());
    let _etcd = Etcd::with(1, |node| {
        vec![
            format!("--listen-client-urls=http://{},https://{}", node.address(), port.address()),
            format!("--cert-file={}", certificates.server.cert.display()),
            format!("--key-file={}", certificates.server.key.display()),
            format!("--trusted-ca-file={}", certificates.ca.display()),
            "--client-cert-auth".into(),
            Etcd::NO_SYNC.into(),
        ]
    });
    consensus::tls_checks_both_sides("etcd", &port, &certificates).await;
}

#[tokio::test]
async fn path_in_the_url_is_refused() {
    let text = consensus::refusal(LockManager::builder(format!("etcd://{}/locks", Port::reserve().address()))).await;
    assert!(text.contains("?prefix="), "{text}");
}
