//! Each option reaches the run time. The clock is paused, so times are exact.

use std::{future::pending, sync::Arc, time::Duration};

use futures_util::future::join_all;
use lock_runtime::{LockError, LockManager, LossReason, distributed_lock, testing};
use lock_tests::{PATIENCE, Scratch, eventually};
use tokio::time::{Instant, sleep};

use crate::{Outcome, Path, taken, with_manager};

const SECOND: Duration = Duration::from_secs(1);

async fn timed<T>(call: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (call.await, start.elapsed())
}

#[tokio::test]
async fn without_a_manager_the_body_does_not_run() {
    #[distributed_lock(key = "k")]
    async fn call() -> Outcome {
        unreachable!()
    }
    assert!(matches!(call().await, Err(LockError::NotInstalled { .. })));
}

#[tokio::test(start_paused = true)]
async fn wait_is_a_literal_an_expression_or_forever() {
    #[distributed_lock(key = "k", wait = "1m 30s 250ms")]
    async fn literal() -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = patience * 2)]
    async fn expression(patience: Duration) -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "k", wait = "forever")]
    async fn forever() -> Outcome {
        Ok(())
    }
    with_manager(async |manager| {
        let rival = manager.lock("k").acquire().await.unwrap();
        for ((outcome, waited), millis) in [(timed(literal()).await, 90_250), (timed(expression(SECOND)).await, 2_000)]
        {
            assert!(outcome.unwrap_err().is_busy());
            assert_eq!(waited.as_millis(), millis);
        }
        let release_late = async {
            sleep(SECOND * 600).await;
            rival.release().await;
        };
        tokio::join!(forever(), release_late).0.unwrap();
    })
    .await;
}

#[tokio::test]
async fn expressions_are_checked_when_the_call_is_made() {
    #[distributed_lock(key = "k", lease = lease, permits = permits)]
    async fn call(lease: Duration, permits: u32) -> Outcome {
        Ok(())
    }
    with_manager(async |_| {
        call(SECOND, 1).await.unwrap();
        for (refused, option) in [(call(Duration::ZERO, 1).await, "`lease`"), (call(SECOND, 0).await, "`permits`")] {
            assert!(matches!(refused, Err(LockError::InvalidOption { reason, .. }) if reason.contains(option)));
        }
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_busy_has_the_arguments_may_await_and_leaves_failures_alone() {
    async fn queue(order: String) -> Outcome<String> {
        Ok(order)
    }
    #[distributed_lock(key = "k", wait = "0s", on_busy = Ok(queue(order).await? + &note))]
    async fn call(Path(order): Path<String>, note: String) -> Outcome<String> {
        Ok(format!("ran {order}"))
    }
    with_manager(async |manager| {
        let call = || call(Path("order".into()), " queued".into());
        assert_eq!(call().await.unwrap(), "ran order");
        let rival = manager.lock("k").acquire().await.unwrap();
        assert_eq!(call().await.unwrap(), "order queued");
        rival.release().await;
        let _outage = testing::outage(manager);
        assert!(matches!(call().await, Err(LockError::Unavailable { .. })));
    })
    .await;
}

#[tokio::test]
async fn on_busy_and_on_error_leave_the_errors_of_the_body_alone() {
    #[distributed_lock(key = "inner", wait = "0s")]
    async fn inner() -> Outcome {
        Ok(())
    }
    #[distributed_lock(key = "outer", on_busy = Ok(()), on_error = |_| Ok(()))]
    async fn outer() -> Outcome {
        inner().await
    }
    with_manager(async |manager| {
        let _rival = manager.lock("inner").acquire().await.unwrap();
        assert_eq!(outer().await.unwrap_err().key(), "inner");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn on_error_turns_refusals_and_losses_into_any_type() {
    fn status(error: LockError) -> u16 {
        if error.is_busy() { 429 } else { 503 }
    }
    #[distributed_lock(key = "k", max_hold = "1s", on_error = status)]
    async fn by_path(work: Duration) -> u16 {
        sleep(work).await;
        200
    }
    #[distributed_lock(key = "k", on_error = |error| Box::new(error.key().len()))]
    async fn by_closure() -> Box<dyn ToString> {
        Box::new("ran")
    }
    with_manager(async |manager| {
        assert_eq!([by_path(SECOND / 2).await, by_path(SECOND * 2).await], [200, 503]);
        let _rival = manager.lock("k").acquire().await.unwrap();
        assert_eq!(by_path(SECOND).await, 429);
        assert_eq!(by_closure().await.to_string(), "1");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_lost_lock_cancels_the_body_unless_it_may_finish() {
    #[distributed_lock(key = "k", max_hold = "2s", on_lost = "cancel")]
    async fn cancelled() -> Outcome {
        pending().await
    }
    #[distributed_lock(key = "k", max_hold = "2s", on_lost = "finish", bind = lock)]
    async fn finished() -> Outcome<bool> {
        sleep(SECOND * 3).await;
        Ok(lock.is_lost())
    }
    with_manager(async |_| {
        let (outcome, held) = timed(cancelled()).await;
        assert!(matches!(outcome, Err(LockError::Lost { reason: LossReason::MaxHold, .. })));
        assert_eq!(held, SECOND * 2);
        assert!(finished().await.unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn min_hold_keeps_the_key_and_others_do_not_wait_for_it() {
    #[distributed_lock(key = "k", min_hold = "2s", on_busy = Ok(false))]
    async fn job() -> Outcome<bool> {
        Ok(true)
    }
    with_manager(async |_| {
        assert!(job().await.unwrap());
        assert!(!job().await.unwrap());
        sleep(SECOND * 3).await;
        assert!(job().await.unwrap());
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn readers_overlap_and_writers_take_turns() {
    #[distributed_lock(key = "k", mode = "read")]
    async fn read() -> Outcome {
        sleep(SECOND).await;
        Ok(())
    }
    #[distributed_lock(key = "k", mode = "write")]
    async fn write() -> Outcome {
        sleep(SECOND).await;
        Ok(())
    }
    with_manager(async |_| {
        assert_eq!(timed(async { tokio::try_join!(read(), read()).unwrap() }).await.1, SECOND);
        assert_eq!(timed(async { tokio::try_join!(write(), write()).unwrap() }).await.1, SECOND * 2);
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn permits_let_that_many_in_each_with_its_index() {
    #[distributed_lock(key = "k", permits = 3, wait = "0s", bind = lock, on_busy = None, on_error = |error| panic!("{error}"))]
    async fn segment() -> Option<u32> {
        sleep(SECOND).await;
        lock.permit()
    }
    with_manager(async |_| {
        let mut indexes = join_all((0..4).map(|_| segment())).await;
        indexes.sort();
        assert_eq!(indexes, [None, Some(0), Some(1), Some(2)]);
    })
    .await;
}

/// On files, where plain calls of one process would share one place in the line.
#[tokio::test]
async fn fair_calls_each_queue_at_the_store() {
    #[distributed_lock(key = "k", fair = true, wait = PATIENCE, manager = manager)]
    async fn call(manager: &LockManager) -> Outcome {
        Ok(())
    }
    let dir = Scratch::new();
    let manager = &LockManager::connect(&format!("file://{}", dir.path().display())).await.unwrap();
    let rival = manager.lock("k").acquire().await.unwrap();
    let let_them_in = async {
        eventually("three are in line", async || manager.inspect("k").await.unwrap().unwrap().waiters == 3).await;
        rival.release().await;
        Ok(())
    };
    tokio::try_join!(call(manager), call(manager), call(manager), let_them_in).unwrap();
}

#[tokio::test]
async fn bind_gives_the_outer_token_on_re_entry() {
    #[distributed_lock(key = "k", bind = lock)]
    async fn nest(levels: u32) -> Outcome<Vec<(i64, u32)>> {
        let mut seen = if levels > 1 { Box::pin(nest(levels - 1)).await? } else { Vec::new() };
        seen.push((lock.token(), lock.depth()));
        Ok(seen)
    }
    with_manager(async |_| {
        let seen = nest(3).await.unwrap();
        assert_eq!(seen, [3, 2, 1].map(|depth| (seen[0].0, depth)));
    })
    .await;
}

#[tokio::test]
async fn manager_is_a_value_a_reference_or_a_pointer() {
    struct Shop {
        locks: LockManager,
    }
    impl Shop {
        #[distributed_lock(key = "field", manager = self.locks)]
        #[distributed_lock(key = "reference", manager = reference)]
        #[distributed_lock(key = "shared", manager = shared)]
        #[distributed_lock(key = "temporary", manager = self.locks.clone())]
        async fn call(&self, reference: &LockManager, Path(shared): Path<Arc<LockManager>>) -> Outcome<Vec<String>> {
            Ok(taken(&self.locks).await)
        }
    }
    with_manager(async |_scoped| {
        let shop = Shop { locks: LockManager::memory() };
        let keys = shop.call(&shop.locks, Path(Arc::new(shop.locks.clone()))).await;
        assert_eq!(keys.unwrap(), ["field", "reference", "shared", "temporary"]);
    })
    .await;
}

#[tokio::test]
async fn the_crate_may_be_renamed_and_the_prelude_shadowed() {
    with_manager(async |_| assert_eq!(lock_downstream::shadowed::count_keys(&[1, 2], 10, 100).await.unwrap(), 113))
        .await;
}
