//! A primary with replicas, at a plain `redis://` address.

use lock_runtime::store::HealthState;
use lock_tests::{Redis, Replicated, Setup};

use super::drill::*;
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases, links);

fn start() -> Fixture {
    let servers = Replicated::start(1, &Setup::default());
    let primary = &servers.nodes[0];
    Fixture::new(primary.url()).address(primary.address()).entries(move |prefix| servers.count_keys(prefix))
}

#[tokio::test(flavor = "multi_thread")]
async fn grant_that_the_only_replica_has_missed_does_not_count() {
    let mut servers = Replicated::start(1, &Setup::default());
    let old = connect_hasty(&servers.nodes[0].url()).await;
    let holder = Holder::enter(old.lock("k")).await;
    servers.link(1).silence();
    assert_refused(&old, &["no replica", "replica_ack=off"]).await;
    servers.nodes[0].kill();
    servers.promote(1);
    Rival::of(&holder, &connect(&servers.nodes[1].url()).await).enters().await;
    assert_eq!(holder.loss().await, LossReason::Expired);
}

#[tokio::test(flavor = "multi_thread")]
async fn promoted_replica_that_lagged_waits_out_the_locks_that_it_lacks() {
    let mut servers = Replicated::start(2, &Setup::default());
    let old = connect(&servers.nodes[0].url()).await;
    servers.nodes[0].wait_for_replicas(2);
    servers.link(2).silence();
    let holder = Holder::enter(old.lock("k")).await;
    servers.nodes[0].kill();
    servers.promote(2);
    assert!(!servers.nodes[2].query::<bool>(&["EXISTS", "lock:k"]));
    let new = connect(&servers.nodes[2].url()).await;
    assert_refused(&new, &["failover", "quiet_period=off"]).await;
    Rival::of(&holder, &new).enters().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deposed_primary_neither_renews_nor_grants_even_to_a_newcomer() {
    let mut servers = Replicated::start(1, &Setup::default());
    let holder = Holder::enter(connect_hasty(&servers.nodes[0].url()).await.lock("k")).await;
    servers.promote(1);
    Rival::of(&holder, &connect(&servers.nodes[1].url()).await).enters().await;
    assert_eq!(holder.loss().await, LossReason::Expired);

    let newcomer = connect_hasty(&servers.nodes[0].url()).await;
    assert_refused(&newcomer, &["no replica", "replica_ack=off"]).await;
    assert_matches!(newcomer.health().await.state, HealthState::Down { .. });
    assert_enters(connect(&format!("{}?replica_ack=off", servers.nodes[0].url())).await.lock("other")).await;
}

/// Asserts that a client which is refused for lack of a replica is served again after `remedy`.
async fn assert_grants_without_replicas_after(remedy: impl FnOnce(&mut Redis)) {
    let mut servers = Replicated::start(1, &Setup::default());
    let manager = connect_hasty(&servers.nodes[0].url()).await;
    servers.nodes[1].kill();
    servers.link(1).cut();
    assert_refused(&manager, &["no replica", "on purpose, restart"]).await;
    remedy(&mut servers.nodes[0]);
    manager.lock("k").run(async {}).await.unwrap();
    eventually("all is well", async || manager.health().await.is_ready()).await;
    assert_eq!(StoredMark::of(&servers.nodes[0]).unwrap().replica_seen, 0);
}

#[tokio::test(flavor = "multi_thread")]
async fn restart_forgets_the_replicas_that_were_removed() {
    assert_grants_without_replicas_after(|primary| {
        primary.query::<()>(&["SAVE"]);
        primary.restart();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deleting_the_mark_forgets_the_replicas_that_were_removed() {
    assert_grants_without_replicas_after(|primary| {
        let names: Vec<String> = primary.query(&["KEYS", "lock:\u{FFFF}lock:mark*"]);
        redis::cmd("DEL").arg(names).exec(&mut primary.connection()).unwrap();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn waiter_does_not_start_on_a_hand_over_that_no_replica_has() {
    let servers = Replicated::start(1, &Setup::default());
    let url = servers.nodes[0].url();
    let (first, second) = join!(connect_hasty(&url), connect_hasty(&url));
    let (holder, room) = (Holder::enter(first.lock("k").lease(LONG_LEASE)).await, Room::default());
    let waiter = spawn(second.lock("k").run(room.visit(ONCE)));
    until_waiting(&first, "k", 1).await;
    servers.link(1).silence();
    holder.finish().await;
    sleep(ms(1500)).await;
    assert_eq!(room.most(), 0);
    servers.link(1).heal();
    waiter.await.unwrap().unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn replica_that_is_added_later_is_waited_for() {
    let (primary, replica) = (Redis::start(), Redis::start());
    let manager = connect(&primary.url()).await;
    assert_enters(manager.lock("k")).await;
    replica.query::<()>(&["REPLICAOF", "127.0.0.1", &primary.port().to_string()]);
    eventually("a grant waits for the replica", async || {
        assert_enters(manager.lock("k")).await;
        primary.info::<String>("cmdstat_wait").is_some()
    })
    .await;
    assert!(!manager.health().await.warnings.iter().any(|warning| warning.problem.contains("replica")));
}

#[tokio::test(flavor = "multi_thread")]
async fn primary_that_lost_its_locks_while_it_was_a_replica_is_quiet() {
    let mut servers = Replicated::start(1, &Setup::default());
    let manager = connect(&servers.nodes[0].url()).await;
    servers.nodes[0].wait_for_replicas(1);
    servers.promote(1);
    servers.follow(0, 1);
    assert_refused(&manager, &["is a replica"]).await;
    servers.nodes[1].wait_for_replicas(1);
    servers.promote(0);
    assert_refused(&manager, &["failover", "quiet_period=off"]).await;
    manager.lock("k").run(async {}).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn refused_wait_matters_only_with_replicas() {
    let servers = Replicated::start(1, &Setup::default());
    let lone = Redis::start();
    for server in [&lone, &servers.nodes[0]] {
        server.query::<()>(&["ACL", "SETUSER", "default", "-wait"]);
    }
    let manager = connect(&lone.url()).await;
    assert_enters(manager.lock("k")).await;
    assert!(warnings(&manager).await.contains("refuses WAIT"));
    assert_refused(&connect(&servers.nodes[0].url()).await, &["refuses WAIT", "replica_ack=off"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn replica_is_found_without_info() {
    let servers = Replicated::start(1, &Setup::default());
    servers.nodes[0].query::<()>(&["ACL", "SETUSER", "blind", "on", "nopass", "~*", "&*", "+@all", "-info"]);
    let manager = connect_hasty(&format!("redis://blind@{}", servers.nodes[0].address())).await;
    eventually("the replica is seen", async || {
        assert_enters(manager.lock("k")).await;
        servers.link(1).silence();
        let is_refused = manager.lock("k").wait(ONCE).run(async {}).await.is_err();
        servers.link(1).heal();
        is_refused
    })
    .await;
}
