//! A holder that lives, but no longer renews.

use super::{Test, tools::*};

cases! { leases:
    holder_that_wakes_after_its_lease_does_not_go_on,
    revoked_guard_that_is_kept_lapses,
    guard_past_max_hold_that_is_kept_lapses,
}

pub async fn holder_that_wakes_after_its_lease_does_not_go_on(t: &Test<'_>) {
    let (mut worker, manager) = join!(t.worker(), t.manager());
    // The body's timer is due on waking, so one more poll would finish it.
    let entry = worker.hold(&format!("k, for={}ms", t.lease.as_millis())).await;
    worker.process.pause();
    let (successor, ()) = join!(Holder::enter(manager.lock("k")), sleep(t.lease));
    assert_rising(&[entry.token, successor.held.token()]);

    worker.process.resume();
    assert_eq!(worker.outcome().await, "lost");
    worker.call("k, wait=300ms");
    assert_eq!(worker.outcome().await, "busy");
    successor.finish().await;
    worker.hold("k").await;
}

/// Asserts that `rival` gets the key of a lost guard, and keeps it when that guard is released at last.
async fn assert_lapses(guard: lock_runtime::Guard, rival: &LockManager) {
    let successor = Holder::enter(rival.lock("k")).await;
    assert!(guard.is_lost());
    guard.release().await;
    let holders = rival.inspect("k").await.unwrap().unwrap().holders;
    assert_eq!(holders[0].token, Some(successor.held.token()));
    successor.finish().await;
}

pub async fn revoked_guard_that_is_kept_lapses(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    let guard = a.lock("k").acquire().await.unwrap();
    assert_eq!(b.force_release("k").await.unwrap(), 1);
    assert_lapses(guard, &b).await;
}

pub async fn guard_past_max_hold_that_is_kept_lapses(t: &Test<'_>) {
    // The successor is of the same process, so the local queue must let go as well.
    let manager = t.short_lived().await;
    assert_lapses(manager.lock("k").max_hold(ms(200)).acquire().await.unwrap(), &manager).await;
}
