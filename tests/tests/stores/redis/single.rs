//! Faults on one Redis that take knowledge of its protocol or its keys.

use lock_runtime::ConnectError;
use lock_tests::{Flow, Proxy, Redis, containing};

use super::drill::unless_stalled;
use crate::{
    settings::{PASSWORD, assert_names},
    suite::{Fixture, Test, tools::*},
};

/// A server that the test may harm.
struct Own {
    redis: Redis,
    fixture: Fixture,
}

impl Own {
    fn start() -> Self {
        let redis = Redis::start();
        Self { fixture: Fixture::new(redis.url()).address(redis.address()), redis }
    }

    fn test(&self) -> Test<'_> {
        Test::new(&self.fixture)
    }
}

#[tokio::test]
async fn holder_whose_key_is_deleted_is_told_and_leaves_its_successor_alone() {
    let own = Own::start();
    let t = own.test();
    let ((a, b), name) = (t.rivals().await, format!("{}k", t.prefix));
    let holder = Holder::enter(a.lock("k").lease(ms(6000))).await;
    assert_eq!(own.redis.query::<u32>(&["DEL", &name]), 1);
    let successor = Holder::enter(b.lock("k")).await;
    let stored = || own.redis.query::<Vec<Vec<u8>>>(&["HGETALL", &name]);
    let before = stored();

    // `Gone`, and not `Expired`, since its next renewal finds out.
    assert_eq!(holder.loss().await, LossReason::Gone);
    a.shutdown(ONCE).await;
    assert_eq!(stored(), before);
    assert!(own.redis.query::<u64>(&["PTTL", &name]) > 30_000);
    successor.finish().await;
}

#[tokio::test]
async fn key_of_another_client_holds_up_one_call_of_a_batch_and_is_left_alone() {
    let own = Own::start();
    let t = own.test();
    let (manager, name) = (t.manager().await, format!("{}7", t.prefix));
    own.redis.query::<()>(&["SET", &name, "theirs", "NX", "PX", "60000"]);

    let calls = join_all((0..20).map(|key| manager.lock(key).wait(ms(300)).run(async {}))).await;
    for (key, outcome) in calls.into_iter().enumerate() {
        assert_matches!((key, outcome), (7, Err(LockError::Busy { .. })) | (..7 | 8.., Ok(())));
    }
    assert_eq!(own.redis.query::<String>(&["GET", &name]), "theirs");

    let waiter = spawn(manager.lock(7).run(async {}));
    sleep(ms(100)).await;
    own.redis.query::<()>(&["DEL", &name]);
    promptly(waiter).await.unwrap().unwrap();
}

#[tokio::test]
async fn flushed_script_cache_and_killed_connections_fail_no_call() {
    let own = Own::start();
    let manager = own.test().manager().await;
    let holder = Holder::enter(manager.lock("held")).await;
    for (key, fault) in [&["SCRIPT", "FLUSH"][..], &["CLIENT", "KILL", "TYPE", "normal"]].into_iter().enumerate() {
        own.redis.query::<redis::Value>(fault);
        manager.lock(key).wait(ONCE).run(async {}).await.unwrap();
    }
    own.redis.query::<()>(&["SCRIPT", "FLUSH"]);
    holder.finish().await;
    assert_unused(&manager, "held").await;
}

#[tokio::test]
async fn dropped_call_frees_its_key_while_its_reply_is_still_held_back() {
    let own = Own::start();
    let t = own.test();
    let ((manager, proxy), rival) = join!(t.proxied(|builder| builder), t.manager());
    let trap = proxy.hold_reply_to(containing("needle"));
    let call = spawn(manager.lock("needle").run(hangs()));
    trap.sprung().await;
    assert!(rival.inspect("needle").await.unwrap().is_some());
    call.abort();
    assert_enters(rival.lock("needle")).await;
}

/// Asserts that a waiter behind `proxy` enters by its slow poll, long before the holder's lease would have ended.
/// It starts to wait after `prelude`.
async fn assert_enters_without_a_push(t: &Test<'_>, proxy: &Proxy, prelude: impl Future<Output = ()>) {
    // A subscription that timed out would be made again, and that wakes every waiter.
    let (waiting, holding) =
        (t.builder_via(proxy.address()).request_timeout(LONG_LEASE).connect_lazy().unwrap(), t.manager().await);
    join!(assert_enters(waiting.lock("warm")), prelude);
    let holder = Holder::enter(holding.lock("k")).await;
    let waiter = spawn(waiting.lock("k").run(async {}));
    until_waiting(&holding, "k", 1).await;
    holder.finish().await;
    timeout(ms(6000), waiter).await.unwrap().unwrap().unwrap();
}

#[tokio::test]
async fn waiter_that_is_not_subscribed_yet_enters_by_polling() {
    let own = Own::start();
    let t = own.test();
    let proxy = t.proxy();
    let traps: Vec<_> = (0..30).map(|_| proxy.hold_next(Flow::Requests, containing("SUBSCRIBE"))).collect();
    assert_enters_without_a_push(&t, &proxy, traps[0].sprung()).await;
}

#[tokio::test]
async fn waiter_whose_push_is_lost_enters_by_polling() {
    let own = Own::start();
    let t = own.test();
    let proxy = t.proxy();
    let trap = proxy.swallow_next(Flow::Replies, containing("\r\nmessage\r\n"));
    let confirmation = proxy.hold_reply_to(containing("SUBSCRIBE"));
    let subscribed = async {
        confirmation.sprung().await;
        confirmation.release();
    };
    assert_enters_without_a_push(&t, &proxy, subscribed).await;
    trap.sprung().await;
}

#[tokio::test]
async fn waiter_is_woken_by_a_push() {
    let own = Own::start();
    let (a, b) = own.test().rivals().await;
    let mut quickest = Duration::MAX;
    for _ in 0..10 {
        let holder = Holder::enter(a.lock("k")).await;
        let waiter = spawn(b.lock("k").run(async { Instant::now() }));
        until_waiting(&a, "k", 1).await;
        let released = Instant::now();
        holder.finish().await;
        quickest = quickest.min(waiter.await.unwrap().unwrap() - released);
    }
    assert!(quickest < ms(100), "no waiter entered before its slow poll: {quickest:?}");
}

#[tokio::test]
async fn free_keys_cost_one_round_trip_in_all() {
    let own = Own::start();
    let (manager, proxy) = own.test().proxied(|builder| builder.request_timeout(PROMPTLY)).await;
    // A request that is unanswered for longer than this is rightly repeated.
    unless_stalled(ms(250), async |cart| {
        let [first, second] = [(); 2].map(|()| proxy.hold_next(Flow::Requests, containing(cart)));
        let keys: Vec<_> = (0..20).map(|item| format!("{cart}:{item}")).collect();
        let let_first_pass = async {
            first.sprung().await;
            first.release();
        };
        tokio::select! {
            biased;
            () = second.sprung() => return Err("there was a second request".into()),
            (guard, ()) = async { join!(promptly(manager.lock_all(&keys).acquire()), let_first_pass) } => {
                assert_eq!(guard.unwrap().len(), 20);
            }
        }
        Ok(())
    })
    .await;
}

#[tokio::test]
async fn most_keys_that_a_call_may_have_are_taken_listed_and_freed() {
    let own = Own::start();
    let (a, b) = own.test().rivals().await;
    assert_eq!(a.lock_all(0..10_000).run(listed(&b, "")).await.unwrap().len(), 10_000);
    eventually("every key is free", async || own.redis.query::<u32>(&["DBSIZE"]) < 10).await;
}

#[tokio::test]
async fn wrong_password_is_a_wrong_setting_and_is_never_shown() {
    let redis = Redis::with(&["--requirepass", "p@ss/word"]);
    let builder =
        |login: &str| LockManager::builder(format!("redis://{login}{}", redis.address())).request_timeout(PROMPTLY);
    for login in [String::new(), format!(":{PASSWORD}@"), format!("app:{PASSWORD}@")] {
        let error = builder(&login).connect().await.unwrap_err();
        assert_matches!(&error, ConnectError::Setting { .. });
        assert_names(&error, "password");
        let lazy = builder(&login).connect_lazy().unwrap();
        assert_names(&lazy.lock("k").wait(ONCE).run(never_runs()).await.unwrap_err(), "password");
        assert!(!format!("{:?}", lazy.health().await).contains(PASSWORD));
    }
    for right in [builder(":p%40ss%2Fword@"), builder("").password("p@ss/word")] {
        assert_enters(right.connect().await.unwrap().lock("k")).await;
    }
}

#[tokio::test]
async fn password_that_the_server_quotes_back_is_not_shown() {
    // Redis quotes the arguments of a command that it does not know.
    let redis = Redis::with_config("rename-command AUTH \"\"\nrename-command HELLO \"\"", &[]);
    let builder = LockManager::builder(redis.url()).password(PASSWORD).request_timeout(PROMPTLY);
    assert_names(&builder.connect().await.unwrap_err(), "");
}

#[test]
fn manager_installed_in_a_runtime_that_has_ended_works_in_the_next() {
    let own = Own::start();
    let (t, runtime) = (own.test(), || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap());
    let proxy = runtime().block_on(async {
        let (manager, proxy) = t.proxied(|builder| builder).await;
        manager.install().unwrap();
        proxy
    });
    let manager = LockManager::installed().unwrap();
    assert!(manager.install().is_err());
    for _ in 0..20 {
        runtime().block_on(assert_enters(manager.lock("k")));
    }
    let connections = || own.redis.info::<u32>("connected_clients").unwrap();
    lock_tests::block_until("the ended runtimes' connections are closed", || connections() < 8);
    // An installed manager is never dropped and goes on dialling, so no other test may get its port.
    proxy.cut();
    std::mem::forget(proxy);
}

#[tokio::test(start_paused = true)]
async fn paused_time_does_not_run_out_a_real_store() {
    let own = Own::start();
    let manager = own.test().manager().await;
    manager.lock("k").run(sleep(LONG_LEASE * 10)).await.unwrap();
}

#[tokio::test]
async fn late_refusal_that_only_met_our_own_release_is_not_busy() {
    let own = Own::start();
    let (manager, proxy) = own.test().proxied(|builder| builder.request_timeout(LONG_LEASE)).await;
    let guard = manager.lock("needle").acquire().await.unwrap();
    let release = proxy.hold_next(Flow::Requests, containing("needle"));
    drop(guard);
    release.sprung().await;

    let refusal = proxy.hold_reply_to(containing("needle"));
    let call = spawn(manager.lock("needle").wait(ONCE).run(async {}));
    refusal.sprung().await;
    // The keeper asks again meanwhile, behind the release. The first answer must not be taken for that one's.
    proxy.hold(Flow::Requests);
    sleep(ms(1000)).await;
    refusal.release();
    sleep(ms(300)).await;
    release.release();
    proxy.heal();
    call.await.unwrap().unwrap();
}
