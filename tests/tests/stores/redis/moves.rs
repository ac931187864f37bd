//! Slots that move from one node of a Cluster to another.

use lock_tests::{Cluster, PATIENCE, Redis, Setup};

use super::{cluster::key_on, drill::*};

const HOUR: i64 = 3_600_000;

async fn until_agreed(servers: &Cluster, slot: u16, owner: usize) {
    eventually("all agree on the owner", async || (0..3).all(|asked| servers.owner(slot, asked) == Some(owner))).await;
}

/// Makes a lock's claims what a node would have written whose clock is off by `error` milliseconds.
fn shift_claims(node: &Redis, key: &str, error: i64) {
    let script = "local fields = redis.call('HGETALL', KEYS[1])
        for f = 2, #fields, 2 do
            local state, ends, rest = struct.unpack('>I3I6', fields[f])
            redis.call('HSET', KEYS[1], fields[f - 1], struct.pack('>I3I6', state, ends + ARGV[1]) .. fields[f]:sub(rest))
        end";
    node.query::<()>(&["EVAL", script, "1", &format!("lock:{key}"), &error.to_string()]);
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
        until_agreed(&servers, slot, to).await;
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
        until_agreed(&servers, 16_383, to).await;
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

#[tokio::test(flavor = "multi_thread")]
async fn holders_keep_a_key_that_moves_to_a_node_whose_clock_is_ahead() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot)) = (servers.url(), key_on(&servers, 0));
    let (first, second) = connect_two(&url).await;
    let (mut guards, mut keys) = (Vec::new(), Vec::new());
    for (mode, count) in [(Mode::Write, 1), (Mode::Permits(2), 2), (Mode::Read, 100), (Mode::Write, 1)] {
        let key = format!("{{lock:{key}}}{}", keys.len());
        // None is renewed before the test ends.
        let take = || in_mode(first.lock(&key), mode).lease(LONG_LEASE * 5).acquire();
        guards.extend(join_all((0..count).map(|_| take())).await.into_iter().map(Result::unwrap));
        keys.push(key);
    }
    servers.move_slot(slot, 0, 1);
    keys.iter().for_each(|key| shift_claims(&servers.nodes[1], key, -HOUR));

    assert_busy(second.lock(&keys[0])).await;
    assert_busy(second.lock(&keys[1]).permits(2)).await;
    assert_enters(second.lock(&keys[2]).mode(Mode::Read)).await;
    assert_eq!(second.inspect(&keys[2]).await.unwrap().unwrap().holders.len(), 100);
    assert_busy(second.lock(&keys[2])).await;
    until_agreed(&servers, slot, 1).await;
    eventually("all are listed", async || listed(&second, "").await == keys).await;
    assert_eq!(second.force_release(&keys[3]).await.unwrap(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn key_that_moves_to_a_node_whose_clock_is_behind_is_not_kept_for_longer() {
    let servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot)) = (servers.url(), key_on(&servers, 0));
    let (first, second) = connect_two(&url).await;
    let _guard = first.lock(&key).lease(LONG_LEASE * 5).acquire().await.unwrap();
    servers.move_slot(slot, 0, 1);
    shift_claims(&servers.nodes[1], &key, HOUR);
    assert_busy(second.lock(&key).mode(Mode::Read)).await;
    assert!(ms(servers.nodes[1].query(&["PTTL", &format!("lock:{key}")])) <= LONG_LEASE * 5);
    assert!(second.inspect(&key).await.unwrap().unwrap().holders[0].lease_left.unwrap() <= LONG_LEASE * 5);
}

#[tokio::test(flavor = "multi_thread")]
async fn slot_that_has_moved_waits_to_hear_of_its_old_owners_quiet_period() {
    let mut servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot), (native, _)) = (servers.url(), key_on(&servers, 0), key_on(&servers, 1));
    let manager = connect_hasty(&url).await;
    manager.lock(&key).lease(LONG_LEASE * 5).run(async {}).await.unwrap();
    assert_unused(&manager, &key).await;
    servers.nodes[0].query::<()>(&["FLUSHALL"]);
    servers.move_slot(slot, 0, 1);
    until_agreed(&servers, slot, 1).await;
    let refusal = async || manager.lock(&key).wait(ONCE).run(never_runs()).await.unwrap_err().to_string();

    servers.nodes[0].pause();
    eventually("the client knows of the move", async || refusal().await.contains("slot has moved")).await;
    manager.lock(&native).run(async {}).await.unwrap();
    servers.nodes[0].resume();
    eventually("the new owner refuses", async || refusal().await.contains("has taken slots")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slot_whose_old_owner_has_died_is_granted_after_a_lease() {
    let mut servers = Cluster::start(false, PATIENCE, &Setup::default());
    let (url, (key, slot)) = (servers.url(), key_on(&servers, 0));
    let manager = connect(&url).await;
    servers.move_slot(slot, 0, 1);
    until_agreed(&servers, slot, 1).await;
    servers.nodes[0].kill();
    let start = Instant::now();
    manager.lock(&key).run(async {}).await.unwrap();
    assert!(start.elapsed() >= LEASE);
}

#[tokio::test(flavor = "multi_thread")]
async fn slot_that_has_waited_out_its_old_owner_does_not_wait_again_for_another_move() {
    let mut servers = Cluster::start(false, PATIENCE * 4, &Setup::default());
    let (url, (key, slot), (_, other)) = (servers.url(), key_on(&servers, 0), key_on(&servers, 1));
    let manager = connect(&url).await;
    for (slot, from, to) in [(slot, 0, 1), (other, 1, 2)] {
        servers.move_slot(slot, from, to);
        until_agreed(&servers, slot, to).await;
    }
    servers.nodes[0].kill();
    servers.nodes[2].kill();
    manager.lock(&key).run(async {}).await.unwrap();
    let five_more = async {
        for _ in 0..5 {
            manager.lock(&key).run(async {}).await.unwrap();
        }
    };
    promptly(five_more).await;
}
