//! Sentinel.

use std::collections::HashMap;

use lock_runtime::store::HealthState;
use lock_tests::{PATIENCE, Sentinel, Setup};

use super::drill::*;
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases);

fn start() -> Fixture {
    let servers = Sentinel::start(1, PATIENCE, &Setup::default());
    Fixture::new(servers.url()).entries(move |prefix| servers.count_keys(prefix))
}

const DOWN_AFTER: Duration = Duration::from_secs(2);

#[tokio::test(flavor = "multi_thread")]
async fn clients_follow_when_a_live_primary_is_demoted() {
    let servers = Sentinel::start(1, PATIENCE, &Setup::default());
    let url = servers.url();
    let (first, second) = connect_two(&url).await;
    assert_enters(second.lock("k")).await;
    let holder = Holder::enter(first.lock("k").lease(FAILOVER_LEASE)).await;
    let rival = Rival::of(&holder, &second);
    let new = servers.fail_over();
    eventually("the client has moved", async || matches!(second.health().await.state, HealthState::Quiet { .. })).await;
    rival.follows(holder, &second).await;
    second.lock("k").run(async { assert!(servers.nodes[new].query::<bool>(&["EXISTS", "lock:k"])) }).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_the_promotion_of_a_replica_that_lacks_its_lock() {
    let mut servers = Sentinel::start(2, PATIENCE, &Setup::default());
    let url = servers.url();
    let (first, second) = connect_two(&url).await;
    servers.nodes[0].wait_for_replicas(2);
    servers.nodes[2].leave_primary();
    let holder = Holder::enter(first.lock("k").lease(FAILOVER_LEASE)).await;
    servers.nodes[1].kill();
    servers.nodes[0].kill();
    let rival = Rival::of(&holder, &second);
    assert_eq!(servers.replace_silent(0, DOWN_AFTER), 2);
    rival.follows(holder, &second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn primary_that_is_cut_off_with_a_client_stops_confirming() {
    let servers = Sentinel::start(1, PATIENCE, &Setup::default());
    // This client finds the Sentinels as they were, and then loses them along with the primary.
    for sentinel in &servers.sentinels {
        sentinel.query::<()>(&["ACL", "SETUSER", "stranded", "on", ">pw", "+@all"]);
    }
    let stranded = connect_hasty(&format!("{}?sentinel_username=stranded&sentinel_password=pw", servers.url())).await;
    let holder = Holder::enter(stranded.lock("k")).await;
    servers.nodes[1].leave_primary();
    servers.hide(0, true);
    servers.sentinels.iter().for_each(|sentinel| sentinel.query(&["ACL", "DELUSER", "stranded"]));
    servers.replace_silent(0, DOWN_AFTER);
    Rival::of(&holder, &connect(&servers.url()).await).enters().await;
    assert_eq!(holder.loss().await, LossReason::Expired);
    assert_matches!(stranded.lock("x").wait(ms(500)).run(never_runs()).await, Err(LockError::Unavailable { .. }));
}

#[tokio::test(flavor = "multi_thread")]
async fn primary_without_its_replica_goes_on_while_most_sentinels_name_it() {
    let mut servers = Sentinel::start(1, PATIENCE, &Setup::default());
    // The others are found through this one.
    let manager = connect_hasty(&format!("redis+sentinel://{}/main", servers.sentinels[0].address())).await;
    let holder = Holder::enter(manager.lock("k")).await;
    servers.nodes[1].pause();
    servers.sentinels[0].pause();
    sleep(LEASE).await;
    assert_enters(manager.lock("other")).await;
    holder.finish().await;
    servers.sentinels[1].kill();
    sleep(ms(500)).await;
    assert_refused(&manager, &["Sentinels", "replica_ack=off"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinels_have_their_own_login_and_mistakes_are_named() {
    let servers = Sentinel::start(1, PATIENCE, &Setup::default());
    let (url, sentinel) = (servers.url(), servers.sentinels[0].address());
    assert_wrong_setting(builder(&url.replace("/main", "")), "lacks the primary's name").await;
    assert_wrong_setting(builder(&url.replace("/main", "/other")), "no primary named \"other\"").await;
    assert_wrong_setting(builder(&format!("redis://{sentinel}")), "redis+sentinel://").await;
    let not_one = format!("redis+sentinel://{}/main", servers.nodes[0].address());
    assert_wrong_setting(builder(&not_one), "is not a Sentinel").await;

    servers.nodes[0].query::<()>(&["ACL", "SETUSER", "app", "on", ">data", "~*", "&*", "+@all"]);
    servers.sentinels.iter().for_each(|it| it.query(&["ACL", "SETUSER", "default", "resetpass", ">watch"]));
    let url = format!("{}/3", url.replace("://", "://app:data@"));
    assert_wrong_setting(builder(&url), "sentinel_password").await;
    assert_wrong_setting(builder(&format!("{url}?sentinel_password=hunter2")), "sentinel_password").await;
    let _guard = connect(&format!("{url}?sentinel_password=watch")).await.lock("k").acquire().await.unwrap();
    assert!(servers.nodes[0].info::<String>("db3").is_some());
}

#[tokio::test(flavor = "multi_thread")]
async fn sentinel_that_has_forgotten_the_others_is_no_majority() {
    let mut servers = Sentinel::start(1, PATIENCE, &Setup::default());
    let alone = format!("redis+sentinel://{}/main", servers.sentinels[0].address());
    let acquainted = connect(&alone).await;
    servers.nodes[1].kill();
    servers.sentinels[1..].iter_mut().for_each(|sentinel| sentinel.kill());
    servers.sentinels[0].query::<()>(&["SENTINEL", "RESET", "main"]);
    let knows_primary = || servers.sentinels[0].query::<HashMap<String, String>>(&["SENTINEL", "MASTER", "main"]);
    eventually("it finds the primary healthy", async || knows_primary()["flags"] == "master").await;
    for manager in [acquainted, connect(&servers.url()).await] {
        assert_refused(&manager, &["Sentinels", "replica_ack=off"]).await;
    }
}
