//! Cluster.

use lock_tests::{Cluster, PATIENCE, Redis, Setup};

use super::drill::*;
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases);

fn start() -> Fixture {
    let user = format!("user locks on >secret {} +cluster|nodes +asking", documented_rules("*case"));
    let servers = Cluster::start(true, PATIENCE, &Setup::with(&user));
    let url = servers.url().replace("://", "://locks:secret@");
    Fixture::new(url).entries(move |prefix| servers.count_keys(prefix))
}

/// A key whose lock is on `node`, and its slot.
pub(super) fn key_on(servers: &Cluster, node: usize) -> (String, u16) {
    let with_slot = |key: String| (key.clone(), servers.slot_of(&format!("lock:{key}")));
    let mut keys = (0..1000).map(|number| format!("k{number}")).map(with_slot);
    keys.find(|(_, slot)| servers.owner(*slot, 0) == Some(node)).expect("the node has none of the keys")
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
async fn push_is_heard_on_the_node_that_sends_it_and_on_no_other() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (first, second) = connect_two(&servers.url()).await;
    for (index, node) in servers.nodes.iter().enumerate() {
        let ((key, _), mut connection) = (key_on(&servers, index), node.connection());
        let mut spy = connection.as_pubsub();
        spy.psubscribe("*").unwrap();
        spy.set_read_timeout(Some(PATIENCE)).unwrap();
        let holder = Holder::enter(first.lock(&key)).await;
        let waiter = spawn(second.lock(&key).run(async {}));
        until_waiting(&first, &key, 1).await;
        holder.finish().await;
        waiter.await.unwrap().unwrap();

        let channel = spy.get_message().unwrap().get_channel_name().to_owned();
        let is_heard = |node: &Redis| node.query::<(String, u32)>(&["PUBSUB", "NUMSUB", &channel]).1 == 1;
        let hearers = || (0..3).filter(|index| is_heard(&servers.nodes[*index])).collect::<Vec<_>>();
        eventually("its own node hears the channel", async || hearers() == [index]).await;
    }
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
