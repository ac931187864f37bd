//! Keys with many holders, which a request reads only in part.

use lock_tests::{Proxy, Redis};

use super::drill::*;

async fn read(manager: &LockManager, key: &str, count: usize) -> Vec<lock_runtime::Guard> {
    let guards = join_all((0..count).map(|_| manager.lock(key).mode(Mode::Read).acquire())).await;
    guards.into_iter().map(Result::unwrap).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_join_renew_and_leave_without_reading_the_crowd() {
    let redis = Redis::start();
    let manager = connect(&redis.url()).await;
    let crowd = read(&manager, "k", 500).await;
    redis.query::<()>(&["CONFIG", "RESETSTAT"]);
    sleep(LEASE).await;
    assert_eq!(calls(&redis, "hgetall"), 0);
    for _ in 0..100 {
        manager.lock("k").mode(Mode::Read).run(async {}).await.unwrap();
    }
    // A release that a stall leaves unanswered for 250 ms is repeated, and then does read the crowd.
    assert!(calls(&redis, "hgetall") < 20);
    assert!(crowd.iter().all(|guard| !guard.is_lost()));
    assert_busy(manager.lock("k")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn reader_with_a_short_lease_does_not_shorten_the_key() {
    let redis = Redis::start();
    let manager = builder(&redis.url()).lease(LONG_LEASE).connect().await.unwrap();
    let _long = read(&manager, "k", 1).await;
    let short = || manager.lock("k").mode(Mode::Read).lease(LEASE).acquire();
    let _crowd = join_all((0..200).map(|_| short())).await.into_iter().collect::<Result<Vec<_>, _>>().unwrap();
    for _ in 0..5 {
        short().await.unwrap().release().await;
        assert!(redis.query::<u64>(&["PTTL", "lock:k"]) > 2 * LEASE.as_millis() as u64);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn reader_passes_neither_a_waiting_writer_nor_a_crowd_of_permits() {
    let redis = Redis::start();
    let (first, second) = connect_two(&redis.url()).await;
    let permits = join_all((0..100).map(|_| first.lock("p").permits(200).acquire())).await;
    assert!(permits.iter().all(Result::is_ok));
    assert_busy(second.lock("p").mode(Mode::Read)).await;

    // A waiter that stalls for this long loses its place in line.
    unless_stalled(ms(750), async |key| {
        let crowd = read(&first, key, 100).await;
        let writer = spawn(second.lock(key).run(async {}));
        until_waiting(&second, key, 1).await;
        let late = first.lock(key).mode(Mode::Read).wait(ONCE).run(async {}).await;
        drop(crowd);
        promptly(writer).await.unwrap().unwrap();
        assert_matches!(&late, Ok(()) | Err(LockError::Busy { .. }));
        if late.is_ok() { Err("a reader passed the writer".into()) } else { Ok(()) }
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_readers_are_cleared_out_while_others_go_on() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.address());
    let (living, dying) = (connect(&redis.url()).await, connect(&format!("redis://{}", proxy.address())).await);
    let _crowds = join!(read(&living, "k", 40), read(&dying, "k", 200));
    proxy.cut();
    eventually("most of the dead are gone", async || {
        living.lock("k").mode(Mode::Read).run(async {}).await.unwrap();
        redis.query::<u32>(&["HLEN", "lock:k"]) < 60
    })
    .await;
}
