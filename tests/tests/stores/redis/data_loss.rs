//! One server that restarts, is flushed, evicts or runs out of memory.

use std::time::SystemTime;

use futures_util::{StreamExt, TryStreamExt};
use lock_runtime::store::HealthState;
use lock_tests::{Proxy, Redis};

use super::drill::*;

const MARK: &str = "lock:\u{FFFF}lock:mark";

fn lazy(url: &str) -> LockManager {
    builder(url).connect_lazy().unwrap()
}

/// Writes keys with a long time to live until Redis has evicted `name`.
fn fill_until_evicted(redis: &Redis, name: &str) {
    let mut connection = redis.connection();
    for round in 0..1000 {
        let mut fill = redis::pipe();
        (0..200).for_each(|key| _ = fill.set_ex(format!("cache:{round}:{key}"), &[0_u8; 2000][..], 3600).ignore());
        if fill.exists(name).query::<(bool,)>(&mut connection).unwrap() == (false,) {
            return;
        }
    }
    panic!("{name} was never evicted");
}

#[tokio::test(flavor = "multi_thread")]
async fn first_start_is_quiet_for_under_a_second() {
    let redis = Redis::start();
    let start = Instant::now();
    match lazy(&redis.url()).health().await.state {
        HealthState::Quiet { until, .. } => assert!(until < SystemTime::now() + ms(1000)),
        HealthState::Ready => assert!(start.elapsed() >= ms(900)),
        other => panic!("{other:?}"),
    }
    let manager = connect(&redis.url()).await;
    manager.lock("k").wait(ONCE).run(async {}).await.unwrap();
    assert_eq!(warnings(&manager).await, "");
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_an_empty_restart_and_tokens_rise_after_a_burst() {
    with_prompt_survivor(async || {
        let mut redis = Redis::start();
        let first = connect(&redis.url()).await;
        let highest = burst(&first).await;
        let holder = Holder::enter(first.lock("k").lease(RESTART_LEASE)).await;
        redis.restart();
        let newcomer = lazy(&redis.url());
        let rival = Rival::of(&holder, &newcomer);
        if !spoke_in_time(&redis).await {
            return false;
        }
        rival.follows(holder, &newcomer).await;
        assert_rising(&[highest, assert_enters(newcomer.lock("burst0")).await]);
        true
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_a_snapshot_in_which_an_earlier_holder_has_its_key() {
    let mut redis = Redis::start();
    let (first, second) = connect_two(&redis.url()).await;
    let earlier = Holder::enter(first.lock("k").lease(RESTART_LEASE)).await;
    redis.query::<()>(&["SAVE"]);
    earlier.finish().await;
    let holder = Holder::enter(second.lock("k").lease(RESTART_LEASE)).await;
    redis.restart();
    Rival::of(&holder, &first).follows(holder, &first).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_a_flush_that_a_newcomer_sees_first() {
    with_prompt_survivor(async || {
        let redis = Redis::start();
        // Its first renewal is due well after a first start's quiet second.
        let holder = Holder::enter(connect(&redis.url()).await.lock("k").lease(RESTART_LEASE)).await;
        redis.query::<()>(&["FLUSHALL"]);
        let newcomer = lazy(&redis.url());
        let rival = Rival::of(&holder, &newcomer);
        if !spoke_in_time(&redis).await {
            return false;
        }
        rival.follows(holder, &newcomer).await;
        true
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn readers_and_permits_survive_a_flush_with_their_indexes() {
    let redis = Redis::start();
    let manager = connect(&redis.url()).await;
    let mut holders = Vec::new();
    for (key, mode) in [("p", Mode::Permits(2)), ("p", Mode::Permits(2)), ("r", Mode::Read), ("r", Mode::Read)] {
        holders.push(Holder::enter(in_mode(manager.lock(key), mode)).await);
    }
    holders.remove(0).finish().await;
    redis.query::<()>(&["FLUSHDB"]);
    assert_eq!(manager.lock("p").permits(2).acquire().await.unwrap().permit(), Some(0));
    assert_eq!(manager.inspect("r").await.unwrap().unwrap().holders.len(), 2);
    assert_busy(manager.lock("r")).await;
    join_all(holders.into_iter().map(Holder::finish)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn newcomer_waits_out_the_longest_lease_of_a_holder_that_cannot_speak() {
    let mut redis = Redis::start();
    let proxy = Proxy::start(redis.address());
    let cut_off = builder(&format!("redis://{}", proxy.address())).lease(ms(1000)).connect().await.unwrap();
    cut_off.lock("other").lease(LEASE).run(async {}).await.unwrap();
    redis.query::<()>(&["SAVE"]);
    let holder = Holder::enter(cut_off.lock("k").lease(LEASE)).await;
    proxy.cut();
    redis.restart();
    Rival::of(&holder, &builder(&redis.url()).lease(ms(1000)).connect_lazy().unwrap()).enters().await;
    assert_eq!(holder.loss().await, LossReason::Expired);
}

#[tokio::test(flavor = "multi_thread")]
async fn restart_that_is_older_than_the_leases_costs_nothing() {
    let mut redis = Redis::start();
    builder(&redis.url()).lease(ms(500)).connect().await.unwrap().shutdown(ONCE).await;
    redis.query::<()>(&["SAVE"]);
    redis.restart();
    eventually("the server has run for a while", async || redis.info("uptime_in_seconds") >= Some(3)).await;
    let health = builder(&redis.url()).lease(ms(500)).connect_lazy().unwrap().health().await;
    assert!(health.is_ready(), "{health:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn mark_is_read_before_info_even_if_the_server_has_no_scripts() {
    let redis = Redis::start();
    let manager = connect(&redis.url()).await;
    redis.query::<()>(&["CONFIG", "RESETSTAT"]);
    redis.query::<()>(&["SCRIPT", "FLUSH"]);
    assert!(manager.health().await.is_ready());
    assert_eq!(redis.info::<String>("errorstat_NOSCRIPT"), None, "the script was sent again, behind INFO");
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_rise_though_the_clock_goes_back_in_a_restart() {
    let mut redis = Redis::start();
    let first = connect(&redis.url()).await;
    let tomorrow = (SystemTime::UNIX_EPOCH.elapsed().unwrap() + Duration::from_secs(86_400)).as_micros() as u64;
    set_sequence(&redis, tomorrow);
    let before = [assert_enters(first.lock("k")).await, assert_enters(first.lock("k")).await];
    assert!(before[0] / 64 > tomorrow as i64);
    redis.restart();
    assert_refused(&first, &["restarted"]).await;
    assert_rising(&[before[0], before[1], lazy(&redis.url()).lock("k").run(token()).await.unwrap()]);
}

#[tokio::test(flavor = "multi_thread")]
async fn quiet_period_names_its_cause_and_its_opt_out() {
    let mut redis = Redis::start();
    let manager = builder(&redis.url()).lease(LONG_LEASE).connect().await.unwrap();
    redis.query::<()>(&["FLUSHALL"]);
    assert_refused(&manager, &["flushed", "quiet_period=off"]).await;
    redis.query::<()>(&["SAVE"]);
    redis.restart();
    assert_refused(&manager, &["has restarted,", "quiet_period=off"]).await;
    let left = |until: SystemTime| until.duration_since(SystemTime::now()).unwrap();
    assert_matches!(manager.health().await.state, HealthState::Quiet { until, .. } if left(until) > LONG_LEASE / 2);

    let reckless = connect(&format!("{}?quiet_period=off", redis.url())).await;
    reckless.lock("k").wait(ONCE).run(async {}).await.unwrap();
    assert!(warnings(&reckless).await.contains("quiet_period=off"));
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_the_eviction_of_its_key() {
    let redis = Redis::with(&["--maxmemory", "4mb", "--maxmemory-policy", "volatile-lru"]);
    let (first, second) = connect_two(&redis.url()).await;
    assert!(warnings(&first).await.contains("volatile-lru"));
    assert_enters(second.lock("k")).await;
    let holder = Holder::enter(first.lock("k").lease(RESTART_LEASE)).await;
    fill_until_evicted(&redis, "lock:k");
    let rival = Rival::of(&holder, &second);
    assert_refused(&second, &["evicted", "ignore_evictions=true"]).await;
    let reckless = builder(&redis.url()).ignore_evictions(true).connect().await.unwrap();
    reckless.lock("x").wait(ONCE).run(async {}).await.unwrap();
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "100mb"]);
    rival.follows(holder, &second).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holders_renew_release_and_are_revoked_on_a_full_server() {
    let redis = Redis::start();
    let manager = connect(&redis.url()).await;
    let (holder, revoked) = join!(Holder::enter(manager.lock("k")), Holder::enter(manager.lock("revoked")));
    redis.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
    assert_matches!(manager.health().await.state, HealthState::Down { cause } if cause.to_string().contains("OOM"));
    let error = connect(&redis.url()).await.lock("new").wait(ONCE).run(never_runs()).await.unwrap_err();
    assert!(error.to_string().contains("OOM"), "{error}");
    assert_eq!(manager.force_release("revoked").await.unwrap(), 1);
    assert_eq!(revoked.loss().await, LossReason::Revoked);
    sleep(LEASE * 3 / 2).await;
    holder.finish().await;
    assert_unused(&manager, "k").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn mark_of_a_later_release_is_refused() {
    let redis = Redis::start();
    redis::cmd("SET").arg((MARK, "2 a later format")).exec(&mut redis.connection()).unwrap();
    assert_wrong_setting(builder(&redis.url()), "later release").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn list_fails_and_skips_nothing_if_its_server_is_replaced_between_pages() {
    let mut redis = Redis::start();
    let manager = connect(&redis.url()).await;
    let _guard = manager.lock_all(0..3000).lease(LONG_LEASE * 5).acquire().await.unwrap();
    redis.query::<()>(&["SAVE"]);
    let mut locks = manager.list("");
    locks.next().await.unwrap().unwrap();
    redis.restart();
    let error = locks.try_collect::<Vec<_>>().await.map(|rest| rest.len()).unwrap_err();
    assert!(error.to_string().contains("list again"), "{error}");
}
