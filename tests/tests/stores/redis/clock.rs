//! A server whose clock jumps forward.

use std::{env, fs, process::Command};

use lock_tests::{Flow, Proxy, Redis, accepts, containing};

use super::drill::*;

/// A Redis under libfaketime, which reads the clock's error from a file.
fn start() -> Redis {
    let library = Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]).output();
    let library = String::from_utf8(library.expect("no `faketime`; `scripts/test` installs it").stdout).unwrap();
    let mut redis = Redis::start();
    set_clock_ahead(&redis, Duration::ZERO);
    let mut command = Command::new(env::var_os("LOCK_TEST_REDIS_SERVER").unwrap_or_else(|| "redis-server".into()));
    // With the C library's allocator: jemalloc and libfaketime each call the other as they start.
    command.arg("redis.conf").env("LD_PRELOAD", format!("{} libc.so.6", library.trim()));
    command.env("FAKETIME_TIMESTAMP_FILE", redis.dir().join("clock"));
    command.envs([("FAKETIME_NO_CACHE", "1"), ("FAKETIME_DONT_FAKE_MONOTONIC", "1")]);
    redis.launch(command, accepts);
    redis
}

fn set_clock_ahead(redis: &Redis, error: Duration) {
    let draft = redis.dir().join("draft");
    fs::write(&draft, format!("+{}\n", error.as_secs())).unwrap();
    fs::rename(draft, redis.dir().join("clock")).unwrap();
}

fn since(redis: &Redis) -> u64 {
    StoredMark::of(redis).unwrap().since
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_whose_key_a_jump_expires_stops_before_a_rival_enters() {
    let redis = start();
    let (first, second) = connect_two(&redis.url()).await;
    assert_enters(second.lock("k")).await;
    let holder = Holder::enter(first.lock("k").lease(RESTART_LEASE)).await;
    set_clock_ahead(&redis, LONG_LEASE);
    let rival = spawn(second.lock("k").run(holder.room.visit(ONCE)));
    assert_refused(&second, &["clock", "jumped", "quiet_period=off"]).await;
    rival.await.unwrap().unwrap();
    assert_eq!(holder.room.most(), 1);
    assert_rising(&holder.room.tokens());
    assert_eq!(holder.loss().await, LossReason::Gone);
}

#[tokio::test(flavor = "multi_thread")]
async fn idle_client_tells_newcomers_of_a_jump_and_a_later_one_does_not_begin_again() {
    let redis = start();
    let proxy = Proxy::start(redis.address());
    let late = builder(&format!("redis://{}", proxy.address())).lease(LONG_LEASE).connect().await.unwrap();
    let (_idle, before) = (connect(&redis.url()).await, since(&redis));
    proxy.cut();
    set_clock_ahead(&redis, LONG_LEASE * 60);
    eventually("the jump is noticed", async || since(&redis) > before).await;
    let noticed = since(&redis);
    assert_refused(&connect(&redis.url()).await, &["jumped"]).await;
    proxy.heal();
    assert_refused(&late, &["jumped"]).await;
    assert_eq!(since(&redis), noticed);
}

#[tokio::test(flavor = "multi_thread")]
async fn delays_are_not_taken_for_a_jump() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.address());
    let (manager, before) = (connect(&format!("redis://{}", proxy.address())).await, since(&redis));
    let slow = proxy.hold_next(Flow::Requests, containing("needle"));
    let call = spawn(manager.lock("needle").wait(ONCE).run(async {}));
    slow.sprung().await;
    for flow in [Flow::Requests, Flow::Replies] {
        proxy.hold(flow);
        // Long enough to catch a review.
        sleep(ms(3000)).await;
        proxy.release(flow);
    }
    slow.release();
    call.await.unwrap().unwrap();
    assert!(manager.health().await.is_ready());
    assert_eq!(since(&redis), before);
}
