//! The key is released on every exit, and nothing is left behind.

use std::{future::poll_fn, pin::pin, task::Poll, thread};

use tokio::{runtime, task::spawn_blocking};

use super::{Test, tools::*};

cases! { exits:
    return_and_error_release,
    panic_releases,
    aborted_task_releases,
    call_that_is_never_polled_takes_nothing,
    drop_at_each_poll_point_releases,
    drop_of_a_waiter_at_each_poll_point_leaves_no_place,
    body_is_dropped_before_the_release,
    guard_releases_when_dropped_without_a_runtime,
    runtime_that_ends_releases_what_its_tasks_held,
    manager_outlives_the_runtime_that_connected_it,
    guard_outlives_its_manager,
    own_release_that_is_on_its_way_makes_no_call_busy,
    many_keys_leave_nothing_behind,
}

pub async fn return_and_error_release(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for outcome in [Ok(7), Err("sold out")] {
        assert_eq!(a.lock("k").run(async { outcome }).await.unwrap(), outcome);
        assert_enters(b.lock("k")).await;
    }
}

pub async fn panic_releases(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let panic = spawn(a.lock("k").run(async { panic!("the body's own panic") })).await.unwrap_err().into_panic();
    assert_eq!(panic.downcast_ref(), Some(&"the body's own panic"));
    assert_enters(b.lock("k")).await;
    assert_enters(a.lock("k")).await;
}

pub async fn aborted_task_releases(t: &Test<'_>) {
    let ((a, b), room) = (t.rivals().await, Room::default());
    let task = spawn(a.lock("k").run(room.visit(LONG_LEASE)));
    eventually("the body runs", async || room.inside() == 1).await;
    task.abort();
    assert_enters(b.lock("k")).await;
}

pub async fn call_that_is_never_polled_takes_nothing(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let _unpolled = (a.lock("k").run(never_runs()), a.lock("k").acquire());
    assert_enters(b.lock("k")).await;
    assert_enters(a.lock("k")).await;
}

/// Runs `call` for so many steps, then drops it, and tells whether it finished first. Each poll is a step and
/// so is each wake-up, so that the call is also dropped with a grant that it has not seen.
async fn drop_after(mut steps: usize, call: impl Future<Output = Result<(), LockError>>) -> bool {
    let mut call = pin!(call);
    poll_fn(|cx| {
        if steps == 0 {
            return Poll::Ready(false);
        }
        match call.as_mut().poll(cx) {
            Poll::Ready(outcome) => Poll::Ready(outcome.map(|()| true).unwrap()),
            Poll::Pending if steps == 1 => Poll::Ready(false),
            Poll::Pending => {
                steps -= 2;
                Poll::Pending
            }
        }
    })
    .await
}

pub async fn drop_at_each_poll_point_releases(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for keys in [&["k"][..], &["k", "l"]] {
        for steps in 1.. {
            let finished = drop_after(steps, a.lock_all(keys).run(sleep(ms(1)))).await;
            for key in keys {
                assert_enters(b.lock(key)).await;
                assert_enters(a.lock(key)).await;
                assert_unused(&b, key).await;
            }
            if finished {
                break;
            }
        }
    }
}

pub async fn drop_of_a_waiter_at_each_poll_point_leaves_no_place(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for holder in [&a, &b] {
        for steps in 1.. {
            let guard = holder.lock("k").wait(PROMPTLY).acquire().await.unwrap();
            let release = spawn(async {
                sleep(ms(30)).await;
                guard.release().await;
            });
            let finished = drop_after(steps, a.lock("k").run(sleep(ms(1)))).await;
            release.await.unwrap();
            assert_unused(&b, "k").await;
            if finished {
                break;
            }
        }
    }
}

pub async fn body_is_dropped_before_the_release(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for rival in [&a, &b] {
        let room = Room::default();
        let inside = room.clone();
        let holder = spawn(a.lock("k").run(async move {
            let _slow_to_leave = scopeguard::guard(inside.enter(), |_stay| thread::sleep(ms(200)));
            hangs().await;
        }));
        eventually("the body runs", async || room.inside() == 1).await;
        holder.abort();
        rival.lock("k").wait(PROMPTLY).run(room.visit(ONCE)).await.unwrap();
        assert_eq!(room.most(), 1);
    }
}

pub async fn guard_releases_when_dropped_without_a_runtime(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let guard = a.lock("k").acquire().await.unwrap();
    assert_busy(b.lock("k")).await;
    thread::spawn(move || drop(guard)).join().unwrap();
    assert_enters(b.lock("k")).await;
}

/// Runs `work` on a runtime of its own, which ends with it.
async fn on_own_runtime<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> T {
    spawn_blocking(|| runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(work))
        .await
        .unwrap()
}

pub async fn runtime_that_ends_releases_what_its_tasks_held(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let (held, waiting, asking) = (a.lock("k"), a.lock("k"), a.lock("l"));
    on_own_runtime(async {
        std::mem::forget(Holder::enter(held).await);
        spawn(waiting.run(never_runs()));
        spawn(asking.run(hangs()));
        yield_now().await;
    })
    .await;
    for key in ["k", "l"] {
        assert_enters(b.lock(key)).await;
        assert_enters(a.lock(key)).await;
    }
}

pub async fn manager_outlives_the_runtime_that_connected_it(t: &Test<'_>) {
    let builder = t.builder().lease(t.lease);
    let (a, guard) = on_own_runtime(async {
        let manager = builder.connect().await.unwrap();
        let guard = manager.lock("k").acquire().await.unwrap();
        (manager, guard)
    })
    .await;
    let b = t.manager().await;
    assert_matches!(b.lock("k").wait(t.lease * 3 / 2).run(never_runs()).await, Err(LockError::Busy { .. }));
    guard.release().await;
    assert_enters(b.lock("k")).await;
    assert_enters(a.lock("k")).await;
    on_own_runtime(assert_enters(a.lock("k"))).await;
}

pub async fn guard_outlives_its_manager(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let guard = a.lock("k").acquire().await.unwrap();
    drop(a);
    assert_matches!(b.lock("k").wait(ms(300)).run(never_runs()).await, Err(LockError::Busy { .. }));
    assert!(!guard.is_lost());
    drop(guard);
    assert_enters(b.lock("k")).await;
}

pub async fn own_release_that_is_on_its_way_makes_no_call_busy(t: &Test<'_>) {
    let manager = t.manager().await;
    for mode in [Mode::Write, Mode::Write, Mode::Read].repeat(15) {
        drop(manager.lock("k").mode(mode).wait(ONCE).acquire().await.unwrap());
    }
}

pub async fn many_keys_leave_nothing_behind(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let first = a.lock(0).run(token()).await.unwrap();
    assert_unused(&b, "0").await;
    let entries = t.entries();

    for keys in (0..200).collect::<Vec<_>>().chunks(40) {
        join_all(keys.iter().map(async |key| match key % 4 {
            0 => a.lock(key).run(async {}).await.unwrap(),
            1 => _ = drop_after(1 + key % 3, a.lock(key).run(sleep(ms(1)))).await,
            2 => drop(a.lock(key).mode(Mode::Read).acquire().await.unwrap()),
            _ => {
                let _guard = b.lock(key).acquire().await.unwrap();
                assert!(a.lock(key).wait(ms(10)).run(never_runs()).await.unwrap_err().is_busy());
            }
        }))
        .await;
    }
    promptly(eventually("no lock is listed", async || listed(&b, "").await.is_empty())).await;
    eventually("the store's entries are back to where they began", async || t.entries() <= entries).await;
    assert_rising(&[first, b.lock(0).run(token()).await.unwrap()]);
}
