//! ZooKeeper. The conformance suite runs on a single node.

use std::{fs, net::SocketAddr, sync::LazyLock};

use lock_tests::{Certificates, Ensemble, PATIENCE, Port, ZooKeeper};
use zookeeper_client::{Acl, Acls, AuthId, Client, CreateMode, MultiReadResult, Permission};

use crate::{
    consensus::{self, line_cases},
    suite::{Fixture, Test, conformance, tools::*},
};

conformance!(start, processes, leases, links);
line_cases!();

/// One JVM for all the cases that leave it running.
static SERVER: LazyLock<Ensemble> = LazyLock::new(|| ZooKeeper::start(1));

fn start() -> Fixture {
    let address = SERVER.nodes[0].address();
    // A new connection takes five round trips, to a JVM that a busy machine slows down more than other servers.
    Fixture::new(SERVER.url()).short_lease(ms(7000)).address(address).entries(move |prefix| {
        consensus::wait_for(lines(address, "/lock-runtime")).iter().filter(|name| name.starts_with(prefix)).count()
    })
}

async fn client(address: SocketAddr) -> Client {
    Client::connector().with_session_timeout(PATIENCE).connect(&address.to_string()).await.unwrap()
}

/// The names of the nodes in all buckets.
async fn lines(address: SocketAddr, root: &str) -> Vec<String> {
    let client = client(address).await;
    let mut buckets = client.new_multi_reader();
    (0..64).for_each(|bucket| buckets.add_get_children(&format!("{root}/v1/{bucket:02}")).unwrap());
    let names = |bucket| match bucket {
        MultiReadResult::Children { children } => children,
        other => panic!("cannot list a bucket: {other:?}"),
    };
    buckets.commit().await.unwrap().into_iter().flat_map(names).collect()
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn three_nodes_survive_their_faults() {
    consensus::three_nodes_survive_their_faults(ZooKeeper::start(3)).await;
}

#[tokio::test]
async fn idle_managers_leave_no_node_or_watch_and_sweep_up_after_the_dead() {
    let zookeeper = ZooKeeper::start(1);
    let (address, url) = (zookeeper.nodes[0].address(), format!("{}/apps/locks", zookeeper.url()));
    let managers = consensus::use_and_leave(&url).await;

    let proxy = lock_tests::Proxy::start(address);
    let cut_off = LockManager::builder(url.replace(&address.to_string(), &proxy.address().to_string()));
    let cut_off = cut_off.lease(ms(2000)).wait(PATIENCE).connect_lazy().unwrap();
    let _guard = cut_off.lock("never asked for again").acquire().await.unwrap();
    proxy.cut();

    let watcher = client(address).await;
    // A manager whose server has stalled stays away until it is next used.
    let connect = async || join_all(managers.iter().map(LockManager::health)).await;
    // `v1`, its buckets, `clients`, and a node for each manager that lives.
    consensus::at_length("only the fixed nodes are left", async || {
        connect().await;
        watcher.count_descendants_number("/apps/locks").await == Ok(1 + 64 + 1 + 2)
    })
    .await;
    assert_eq!(lines(address, "/apps/locks").await, [""; 0]);
    // Each manager listens for revocations, which counts as a watch on data and one on children.
    eventually("four watches are left", async || {
        connect().await;
        ZooKeeper::metric(address, "zk_watch_count") == Some(4.0)
    })
    .await;
}

/// Every node that a multi creates carries a copy of the ACL.
#[tokio::test]
async fn root_with_a_long_acl_takes_hundreds_of_keys_at_once() {
    let users = (0..60).map(|user| AuthId::new("digest", &format!("{user:0>100}:hash")));
    let acl: Vec<_> = users.chain([AuthId::anyone()]).map(|id| Acl::new(Permission::ALL, id)).collect();
    let options = CreateMode::Persistent.with_acls(Acls::new(&acl));
    client(SERVER.nodes[0].address()).await.create("/crowded", &[], &options).await.unwrap();

    let manager = LockManager::builder(format!("{}/crowded", SERVER.url()));
    let manager = manager.lease(LONG_LEASE).request_timeout(PATIENCE).connect().await.unwrap();
    manager.lock_all(0..600).wait(ONCE).run(async {}).await.unwrap();
}

/// To a newcomer, a holder that is late looks the same as a leader whose clock has jumped ahead.
#[test]
fn leaders_clock_alone_does_not_end_a_holder() {
    Test::run(&FIXTURE, |t| {
        Box::pin(async {
            let (manager, proxy) = t.proxied(|builder| builder).await;
            let holder = Holder::enter(manager.lock("k").lease(t.lease)).await;
            proxy.silence();
            sleep(t.lease * 3 / 2).await;
            assert_eq!(holder.loss().await, LossReason::Expired);
            let newcomer = t.manager().await;
            assert_busy(newcomer.lock("k")).await;
            assert_enters(newcomer.lock("k")).await;
        })
    });
}

#[tokio::test]
async fn only_the_right_password_works() {
    // The first to connect makes the root its own.
    consensus::only_the_right_password_works(&format!("{}/private", SERVER.url())).await;
}

#[tokio::test]
async fn tls_checks_both_sides() {
    let (certificates, port) = (Certificates::generate(), Port::reserve());
    let store = certificates.ca.with_file_name("store.pem");
    fs::write(&store, [&certificates.server.key, &certificates.server.cert].map(|pem| fs::read(pem).unwrap()).concat())
        .unwrap();
    let lines = format!(
        "forceSync=no\nsecureClientPortAddress=127.0.0.1\nsecureClientPort={port}\n\
         serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         ssl.keyStore.location={}\nssl.trustStore.location={}\nssl.trustStore.type=PEM\n",
        store.display(),
        certificates.ca.display(),
    );
    let _zookeeper = ZooKeeper::with(1, &lines, ZooKeeper::SMALL_JVM);
    consensus::tls_checks_both_sides("zookeeper", &port, &certificates).await;
}

#[tokio::test]
async fn root_that_is_no_path_is_refused() {
    let text = consensus::refusal(LockManager::builder(format!("{}/a//b", SERVER.url()))).await;
    assert!(text.contains("path"), "{text}");
}
