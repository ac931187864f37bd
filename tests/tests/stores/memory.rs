//! `memory://`: the conformance suite, and what is particular to it.

use lock_runtime::testing;

use crate::suite::{Fixture, conformance, tools::*};

conformance!(|| Fixture::new("memory://"));

#[tokio::test(start_paused = true)]
async fn cancelled_holder_never_makes_a_waiter_busy_in_paused_time() {
    let manager = LockManager::memory();
    for _ in 0..1000 {
        let holder = spawn(timeout(ms(2999), manager.lock("k").run(hangs())));
        yield_now().await;
        let start = tokio::time::Instant::now();
        manager.lock("k").wait(ms(3000)).run(async {}).await.unwrap();
        assert_eq!(start.elapsed(), ms(2999));
        assert!(holder.await.unwrap().is_err());
    }
}

#[tokio::test(start_paused = true)]
async fn waits_and_holds_are_exact_in_paused_time() {
    const HOUR: Duration = Duration::from_secs(3600);
    let (manager, start) = (LockManager::memory(), tokio::time::Instant::now());
    manager.lock("k").min_hold(HOUR * 2).run(async {}).await.unwrap();
    assert!(manager.lock("k").wait(HOUR).run(never_runs()).await.unwrap_err().is_busy());
    assert_eq!(start.elapsed(), HOUR);
    let hung = manager.lock("k").wait(HOUR * 2).max_hold(HOUR).run(hangs()).await;
    assert_matches!(hung, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
    assert_eq!(start.elapsed(), HOUR * 3);
}

#[tokio::test]
async fn private_managers_share_locks_with_their_clones_alone() {
    let manager = LockManager::memory();
    let _guard = manager.lock("k").acquire().await.unwrap();
    assert_busy(manager.clone().lock("k")).await;
    assert_enters(LockManager::memory().lock("k")).await;
}

#[tokio::test]
async fn forced_outage_refuses_new_calls_until_it_ends() {
    let manager = LockManager::memory();
    let outage = testing::outage(&manager);
    assert_matches!(manager.lock("k").run(never_runs()).await, Err(LockError::Unavailable { .. }));
    assert!(!manager.health().await.is_ready());
    drop(outage);
    assert_enters(manager.lock("k")).await;
}

#[tokio::test(start_paused = true)]
async fn grace_counts_down_from_a_loss_and_ends_with_the_call() {
    let manager = LockManager::memory();
    let guard = manager.lock("k").lease(ms(10_000)).acquire().await.unwrap();
    let held = Held::clone(&guard);
    assert_eq!(held.grace(), None);
    manager.force_release("k").await.unwrap();
    sleep(ms(1000)).await;
    assert_eq!(held.grace(), Some(ms(8000)));
    drop(guard);
    assert_eq!(held.grace(), Some(Duration::ZERO));
}

#[tokio::test]
async fn named_store_keeps_a_min_hold_while_no_manager_is_connected() {
    let connect = async |name| LockManager::connect(format!("memory://{name}")).await.unwrap();
    connect("kept").await.lock("job").min_hold(LONG_LEASE).run(async {}).await.unwrap();
    assert_enters(connect("another").await.lock("job")).await;
    assert_busy(connect("kept").await.lock("job")).await;
}

#[tokio::test]
async fn call_at_the_limit_of_keys_takes_them_all() {
    assert_eq!(LockManager::memory().lock_all(0..10_000).acquire().await.unwrap().len(), 10_000);
}

#[tokio::test]
async fn shutdown_spares_another_manager_of_the_same_store() {
    let connect = || LockManager::connect("memory://shut");
    let (ours, theirs) = (connect().await.unwrap(), connect().await.unwrap());
    let holder = Holder::enter(theirs.lock("k")).await;
    promptly(ours.shutdown(ONCE)).await;
    holder.finish().await;
}
