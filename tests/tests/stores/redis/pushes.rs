//! Handing a lock from one process to the next.

use futures_util::future::select_all;
use lock_tests::{Proxy, Redis};

use super::drill::*;

#[tokio::test(flavor = "multi_thread")]
async fn holder_that_was_just_woken_outlasts_a_stall_of_the_server() {
    let redis = Redis::start();
    let (first, second) = connect_two(&redis.url()).await;
    let holder = Holder::enter(first.lock("k")).await;
    let stall = async {
        redis.query::<()>(&["CLIENT", "PAUSE", "1200"]);
        sleep(ms(2000)).await;
    };
    let hand_over = async {
        until_waiting(&first, "k", 1).await;
        holder.finish().await;
    };
    join!(second.lock("k").lease(LEASE * 2).run(stall), hand_over).0.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn each_release_tells_the_next_in_line_and_nobody_else() {
    let redis = Redis::start();
    let url = redis.url();
    let (first, others) = join!(connect(&url), join_all((0..4).map(|_| connect(&url))));
    // A release that is unanswered for this long is repeated. A stall three times as long costs a place in line.
    unless_stalled(ms(250), async |key| {
        redis.query::<()>(&["CONFIG", "RESETSTAT"]);
        let mut holder = Holder::enter(first.lock(key)).await;
        let mut waiters = Vec::new();
        for (place, mode) in [Mode::Write, Mode::Write, Mode::Read, Mode::Write].into_iter().enumerate() {
            let entry = Holder::enter(others[place].lock(key).mode(mode));
            waiters.push(spawn(async move { (place, entry.await) }));
            until_waiting(&first, key, place + 1).await;
        }
        let mut turns = Vec::new();
        while !waiters.is_empty() {
            holder.finish().await;
            let (entered, _, rest) = promptly(select_all(waiters)).await;
            let (place, next) = entered.unwrap();
            turns.push((place, calls(&redis, "publish")));
            (holder, waiters) = (next, rest);
        }
        holder.finish().await;
        assert_unused(&first, key).await;
        if turns == [(0, 1), (1, 2), (2, 3), (3, 4)] { Ok(()) } else { Err(format!("places and pushes: {turns:?}")) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn key_that_only_a_dead_waiter_is_left_in_is_free_for_other_libraries() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.address());
    let unprefixed = |url: String| async move { builder(&url).prefix("").lease(LONG_LEASE).connect().await.unwrap() };
    let (living, dying) = join!(unprefixed(redis.url()), unprefixed(format!("redis://{}", proxy.address())));
    let holder = Holder::enter(living.lock("k")).await;
    let _waiter = spawn(dying.lock("k").run(never_runs()));
    until_waiting(&living, "k", 1).await;
    proxy.cut();
    holder.finish().await;
    eventually("the key is gone", async || !redis.query::<bool>(&["EXISTS", "k"])).await;
}
