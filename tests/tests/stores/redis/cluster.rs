//! Cluster.

use lock_tests::{Cluster, PATIENCE, Redis, Setup};

use super::drill::*;
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases);

fn start() -> Fixture {
    let user = format!("user locks on >secret {} +cluster|nodes +asking", documented_rules("*case"));
    let servers = Cluster::start(true, PATIENCE, &Setup::with(&user));
    let url = servers.url().replace("://", "://locks:secret@");
    Fixture::new(url).short_lease(SHORT_LEASE).entries(move |prefix| servers.count_keys(prefix))
}

/// A key whose lock is in a slot that passes `test`.
fn key_in(servers: &Cluster, test: impl Fn(u16) -> bool) -> (String, u16) {
    let mut connection = servers.nodes[0].connection();
    let with_slot = |key: String| {
        let slot = redis::cmd("CLUSTER").arg("KEYSLOT").arg(format!("lock:{key}")).query(&mut connection).unwrap();
        (key, slot)
    };
    (0..1000)
        .map(|number| format!("k{number}"))
        .map(with_slot)
        .find(|(_, slot)| test(*slot))
        .expect("no key is in such a slot")
}

fn key_on(servers: &Cluster, node: usize) -> (String, u16) {
    key_in(servers, |slot| servers.owner(slot, 0) == Some(node))
}

#[tokio::test(flavor = "multi_thread")]
async fn keys_in_many_slots_share_a_script_call_on_each_node() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let manager = connect(&servers.url()).await;
    manager.lock_all(0..900).run(async {}).await.unwrap();
    assert!(servers.nodes.iter().all(|node| calls(node, "eval") + calls(node, "evalsha") < 100));
    assert_eq!(warnings(&manager).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_keeps_a_contended_key_at_each_step_of_its_move() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot)) = (servers.url(), key_on(&servers, 0));
    let (first, second) = connect_two(&url).await;
    let holder = Holder::enter(first.lock(&key).lease(LEASE)).await;
    let rival = Rival::of(&holder, &second);
    until_waiting(&first, &key, 1).await;
    let same_slot = format!("{{lock:{key}}}free");
    for step in [Cluster::begin_move, Cluster::move_keys, Cluster::end_move] {
        step(&servers, slot, 0, 1);
        second.lock(&same_slot).wait(ONCE).run(async {}).await.unwrap();
        sleep(LEASE).await;
        assert_eq!(second.inspect(&key).await.unwrap().unwrap().holders[0].token, Some(holder.held.token()));
    }
    holder.finish().await;
    rival.enters().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn calls_take_turns_while_their_slot_moves_back_and_forth() {
    let servers = Cluster::start(true, PATIENCE, &Setup::default());
    let (url, (key, slot), room) = (servers.url(), key_on(&servers, 0), Room::default());
    let managers = <[_; 2]>::from(connect_two(&url).await);
    let inside = room.clone();
    let traffic = Traffic::start(4, move |task| managers[task % 2].lock(&key).run(inside.visit(ms(2))));
    for (from, to) in [(0, 1), (1, 2), (2, 0), (0, 2)] {
        let visits = room.tokens().len();
        servers.move_slot(slot, from, to);
        eventually("all agree on the owner", async || (0..3).all(|asked| servers.owner(slot, asked) == Some(to))).await;
        eventually("calls go on", async || room.tokens().len() > visits + 100).await;
    }
    traffic.stop().await;
    assert_eq!(room.most(), 1);
    assert_rising(&room.tokens());
}

#[tokio::test(flavor = "multi_thread")]
async fn moving_the_slots_of_the_marks_does_not_pause() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let manager = connect(&servers.url()).await;
    let keys = [0, 1, 2].map(|node| key_on(&servers, node).0);
    // The last node's highest slot becomes the first node's highest, and brings its mark along.
    for (from, to) in [(2, 0), (0, 2)] {
        for step in [Cluster::begin_move, Cluster::move_keys, Cluster::end_move] {
            step(&servers, 16_383, from, to);
            manager.lock_all(&keys).wait(ONCE).run(async {}).await.unwrap();
            assert_eq!(warnings(&manager).await, "");
        }
        eventually("all agree", async || (0..3).all(|asked| servers.owner(16_383, asked) == Some(to))).await;
        assert!(builder(&servers.url()).connect_lazy().unwrap().health().await.is_ready());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_rise_when_a_slot_moves_to_a_node_with_a_slower_clock() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot)) = (servers.url(), key_on(&servers, 0));
    let (first, second) = connect_two(&url).await;
    set_sequence(&servers.nodes[0], 1 << 52);
    let before = assert_enters(first.lock(&key)).await;
    servers.move_slot(slot, 0, 1);
    assert_rising(&[1 << 58, before, assert_enters(second.lock(&key)).await]);
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_the_promotion_of_a_replica_that_lacks_its_lock() {
    let mut servers = Cluster::start(true, PATIENCE, &Setup::default());
    let (url, (key, _), (elsewhere, _)) = (servers.url(), key_on(&servers, 1), key_on(&servers, 0));
    let (first, second) = join!(connect_hasty(&url), connect_hasty(&url));
    servers.nodes[1].wait_for_replicas(1);
    servers.nodes[4].leave_primary();
    // The Cluster vouches for the primary in its replica's stead.
    let holder = Holder::enter(first.lock(&key).lease(FAILOVER_LEASE)).await;
    let bystander = Holder::enter(first.lock(&elsewhere).lease(FAILOVER_LEASE)).await;
    servers.nodes[1].pause();
    let rival = Rival::of(&holder, &second);
    servers.replace_silent(1, 4, ms(2000));
    second.lock(format!("{{lock:{key}}}")).run(async {}).await.unwrap();
    rival.follows(holder, &second).await;
    bystander.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_follow_when_a_live_primary_is_demoted() {
    let servers = Cluster::start(true, PATIENCE, &Setup::default());
    let (url, (key, _)) = (servers.url(), key_on(&servers, 0));
    let (first, second) = connect_two(&url).await;
    let holder = Holder::enter(first.lock(&key).lease(FAILOVER_LEASE)).await;
    let rival = Rival::of(&holder, &second);
    servers.fail_over(3);
    second.lock(format!("{{lock:{key}}}")).run(async {}).await.unwrap();
    rival.follows(holder, &second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn primary_that_is_cut_off_with_a_client_stops_confirming() {
    let mut servers = Cluster::start(true, PATIENCE, &Setup::default());
    let (key, _) = key_on(&servers, 0);
    let manager = connect_hasty(&servers.url()).await;
    let holder = Holder::enter(manager.lock(&key)).await;
    servers.nodes[1..].iter_mut().for_each(|node| node.pause());
    assert_eq!(holder.loss().await, LossReason::Expired);
    let error = manager.lock(format!("{{lock:{key}}}")).wait(ms(3000)).run(never_runs()).await.unwrap_err();
    assert_matches!(error, LockError::Unavailable { .. });
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_the_flush_and_the_restart_of_its_node() {
    with_prompt_survivor(async || {
        let mut servers = Cluster::start(false, PATIENCE, &Setup::default());
        let (key, _) = key_on(&servers, 1);
        // A node that has restarted takes no writes for two seconds.
        let holder = Holder::enter(connect(&servers.url()).await.lock(&key).lease(FAILOVER_LEASE)).await;
        servers.nodes[1].query::<()>(&["FLUSHALL"]);
        let newcomer = builder(&servers.url()).connect_lazy().unwrap();
        let rival = Rival::of(&holder, &newcomer);
        if !spoke_in_time(&servers.nodes[1]).await {
            return false;
        }
        eventually("the holder is back", async || newcomer.inspect(&key).await.unwrap().is_some()).await;
        servers.nodes[1].restart();
        newcomer.lock(format!("{{lock:{key}}}")).run(async {}).await.unwrap();
        rival.follows(holder, &newcomer).await;
        true
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mistakes_in_the_url_are_named() {
    let (node, lone) = (Redis::with(&["--cluster-enabled", "yes"]), Redis::start());
    assert_wrong_setting(builder(&node.url()), "redis+cluster://").await;
    assert_wrong_setting(builder(&format!("redis+cluster://{}", lone.address())), "not in a Cluster").await;
    let url = format!("redis+cluster://{}", node.address());
    assert_wrong_setting(builder(&format!("{url}/1")), "no database numbers").await;
    assert_wrong_setting(builder(&url).prefix("{app}:"), "hash tag").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn quiet_period_follows_a_slot_that_moves() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot)) = (servers.url(), key_on(&servers, 0));
    let manager = connect(&url).await;
    manager.lock(&key).lease(LONG_LEASE).run(async {}).await.unwrap();
    servers.nodes[0].query::<()>(&["FLUSHALL"]);
    assert!(!manager.health().await.is_ready());
    servers.move_slot(slot, 0, 1);
    let refusal = async |manager: &LockManager| manager.lock(&key).wait(ONCE).run(never_runs()).await.unwrap_err();
    eventually("the new owner refuses", async || refusal(&manager).await.to_string().contains("has taken slots")).await;
    assert_matches!(refusal(&connect(&url).await).await, LockError::Unavailable { .. });
}
