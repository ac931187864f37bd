//! Re-entry belongs to the call chain.

use futures_util::{FutureExt, future::BoxFuture};
use tokio::sync::oneshot;

use super::{Test, tools::*};

cases! { reentry:
    recursion_keeps_the_token_and_the_holder,
    inner_exit_leaves_the_outer_lock_alone,
    inner_lease_does_not_shorten_the_outer,
    inner_call_passes_those_who_wait,
    current_and_held_follow_the_chain,
    another_manager_of_the_same_store_re_enters,
    another_store_or_prefix_is_really_locked,
    outer_mode_covers_the_inner_or_conflicts_at_once,
    sibling_of_a_holder_does_not_re_enter,
    spawned_task_is_a_rival,
    heir_re_enters,
    heir_that_is_inside_keeps_the_lock_after_its_parent,
    heir_that_comes_later_acquires_afresh,
    heir_shares_the_loss,
    guard_gives_re_entry_only_in_its_scope,
    opposite_nesting_ends_in_busy_that_lists_the_held_keys,
}

pub async fn recursion_keeps_the_token_and_the_holder(t: &Test<'_>) {
    fn recurse(manager: &LockManager, levels: u32) -> BoxFuture<'_, Vec<(u32, i64, String)>> {
        let body = async move {
            let held = current().unwrap();
            let me = vec![(held.depth(), held.token(), held.holder_id().to_string())];
            if levels == 1 { me } else { [me, recurse(manager, levels - 1).await].concat() }
        };
        manager.lock("k").wait(ONCE).run(body).map(Result::unwrap).boxed()
    }
    let manager = t.manager().await;
    let levels = recurse(&manager, 5).await;
    let (_, token, holder) = levels[0].clone();
    assert_eq!(levels, (1..=5).map(|depth| (depth, token, holder.clone())).collect::<Vec<_>>());
    assert_ne!(manager.lock("k").acquire().await.unwrap().holder_id().to_string(), holder);
}

pub async fn inner_exit_leaves_the_outer_lock_alone(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let body = async {
        a.lock("k").run(async {}).await.unwrap();
        a.lock("k").acquire().await.unwrap().release().await;
        assert!(timeout(ms(10), a.lock("k").run(hangs())).await.is_err());
        assert!(spawn(inherit(a.lock("k").run(async { panic!("the inner call fails") }))).await.is_err());
        assert_busy(a.lock("k")).await;
        assert_busy(b.lock("k")).await;
        a.lock("k").wait(ONCE).run(async {}).await.unwrap();
    };
    a.lock("k").run(body).await.unwrap();
    assert_enters(b.lock("k")).await;
}

pub async fn inner_lease_does_not_shorten_the_outer(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let body = async {
        a.lock("k").lease(ms(100)).wait(ONCE).run(sleep(ms(300))).await.unwrap();
        sleep(ms(300)).await;
        assert_busy(b.lock("k")).await;
        let lease_left = b.inspect("k").await.unwrap().unwrap().holders[0].lease_left;
        assert!(lease_left.is_none_or(|left| left > t.lease), "{lease_left:?}");
    };
    a.lock("k").run(body).await.unwrap();
}

pub async fn inner_call_passes_those_who_wait(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for (key, mode) in [("write", Mode::Write), ("read", Mode::Read)] {
        let body = async {
            let writers = [&b, &a].map(|manager| spawn(manager.lock(key).run(async {})));
            eventually("a writer waits", async || a.inspect(key).await.unwrap().unwrap().waiters > 0).await;
            a.lock(key).mode(mode).wait(ONCE).run(async {}).await.unwrap();
            writers
        };
        for writer in a.lock(key).mode(mode).run(body).await.unwrap() {
            writer.await.unwrap().unwrap();
        }
    }
}

pub async fn current_and_held_follow_the_chain(t: &Test<'_>) {
    let manager = t.manager().await;
    let outer = async {
        let outer = current().unwrap();
        let inner = async {
            let inner = current().unwrap();
            assert_eq!((inner.key(), inner.holder_id(), inner.permit()), ("inner", outer.holder_id(), None));
            assert_eq!(held("outer").unwrap().token(), outer.token());
            assert!(held("neither").is_none());
        };
        manager.lock("inner").run(inner).await.unwrap();
        assert_eq!(current().unwrap().key(), "outer");
        assert!(held("inner").is_none());
    };
    manager.lock("outer").run(outer).await.unwrap();
    assert!(current().is_none() && held("outer").is_none());
}

pub async fn another_manager_of_the_same_store_re_enters(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let body = async { assert_eq!(b.lock("k").wait(ONCE).run(token()).await.unwrap(), token().await) };
    a.lock("k").run(body).await.unwrap();
}

pub async fn another_store_or_prefix_is_really_locked(t: &Test<'_>) {
    let (a, other_prefix) = join!(t.manager(), t.builder().prefix(format!("other-{}", t.prefix)).connect());
    let other_store = LockManager::builder("memory://elsewhere").prefix(&t.prefix).connect().await;
    for other in [other_prefix.unwrap(), other_store.unwrap(), LockManager::memory()] {
        let inner = other.lock("k").run(assert_busy(other.lock("k")));
        a.lock("k").run(inner).await.unwrap().unwrap();

        let _guard = other.lock("k").acquire().await.unwrap();
        let inner = other.lock("k").wait(ONCE).run(never_runs());
        assert_matches!(a.lock("k").run(inner).await, Ok(Err(LockError::Busy { .. })));
    }
}

pub async fn outer_mode_covers_the_inner_or_conflicts_at_once(t: &Test<'_>) {
    const MODES: [Mode; 4] = [Mode::Write, Mode::Read, Mode::Permits(2), Mode::Permits(3)];
    let manager = t.manager().await;
    for outer in MODES {
        let body = async {
            let held = current().unwrap();
            for inner in MODES {
                let call = in_mode(manager.lock(outer), inner).run(async { current().unwrap() });
                match (outer == Mode::Write || outer == inner, promptly(call).await) {
                    (true, Ok(seen)) => {
                        assert_eq!(seen.token(), held.token());
                        assert!(outer != inner || seen.permit() == held.permit());
                    }
                    (false, Err(LockError::Conflict { .. })) => {}
                    (_, outcome) => panic!("{inner} under {outer}: {:?}", outcome.map(drop)),
                }
            }
        };
        in_mode(manager.lock(outer), outer).run(body).await.unwrap();
    }
}

pub async fn sibling_of_a_holder_does_not_re_enter(t: &Test<'_>) {
    let manager = t.manager().await;
    let siblings = async {
        let ((entered, entry), (tried, attempt)) = (oneshot::channel(), oneshot::channel::<()>());
        let holder = manager.lock("k").run(async {
            entered.send(()).unwrap();
            _ = attempt.await;
        });
        let sibling = async {
            entry.await.unwrap();
            assert!(held("k").is_none());
            assert_matches!(manager.lock("k").wait(ONCE).run(never_runs()).await, Err(LockError::Busy { .. }));
            drop(tried);
        };
        join!(holder, sibling).0.unwrap();
    };
    manager.lock("outer").run(siblings).await.unwrap();
}

pub async fn spawned_task_is_a_rival(t: &Test<'_>) {
    let manager = t.manager().await;
    let body = async {
        assert!(spawn(async { current().is_none() }).await.unwrap());
        assert_busy(manager.lock("k")).await;
    };
    manager.lock("k").run(body).await.unwrap();
}

pub async fn heir_re_enters(t: &Test<'_>) {
    let (manager, room) = (t.manager().await, Room::default());
    let body = async {
        run_all((0..4).map(|_| inherit(manager.lock("k").wait(PROMPTLY).run(room.visit(ms(5)))))).await;
        assert_eq!((room.most(), room.tokens()), (1, vec![token().await; 4]));
    };
    manager.lock("k").run(body).await.unwrap();
}

/// Starts a heir that stays inside `"k"` until `leave` ends, and returns its task once it is inside.
async fn heir_inside(
    manager: &LockManager,
    leave: impl Future<Output = ()> + Send + 'static,
) -> tokio::task::JoinHandle<Result<(), LockError>> {
    let (entered, entry) = oneshot::channel();
    let heir = spawn(inherit(manager.lock("k").wait(ONCE).run(async {
        entered.send(()).unwrap();
        leave.await;
    })));
    entry.await.unwrap();
    heir
}

pub async fn heir_that_is_inside_keeps_the_lock_after_its_parent(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    let (leave, left) = oneshot::channel::<()>();
    let heir = promptly(a.lock("k").run(heir_inside(&a, left.map(drop)))).await.unwrap();
    assert_busy(a.lock("k")).await;
    assert_matches!(b.lock("k").wait(t.lease * 3 / 2).run(never_runs()).await, Err(LockError::Busy { .. }));
    drop(leave);
    heir.await.unwrap().unwrap();
    assert_enters(b.lock("k")).await;
}

pub async fn heir_that_comes_later_acquires_afresh(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let heirs = async { (inherit(a.lock("k").wait(ONCE).run(never_runs())), inherit(a.lock("k").run(token()))) };
    let (refused, admitted) = a.lock("k").run(heirs).await.unwrap();

    let rival = b.lock("k").wait(PROMPTLY).acquire().await.unwrap();
    let rivals_token = rival.token();
    assert_matches!(spawn(refused).await.unwrap(), Err(LockError::Busy { .. }));
    rival.release().await;
    assert_rising(&[rivals_token, spawn(admitted).await.unwrap().unwrap()]);
}

pub async fn heir_shares_the_loss(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    let heir = a.lock("k").run(heir_inside(&a, hangs())).await.unwrap();
    assert_eq!(b.force_release("k").await.unwrap(), 1);
    assert_matches!(promptly(heir).await.unwrap(), Err(LockError::Lost { reason: LossReason::Revoked, .. }));
    assert_enters(b.lock("k")).await;
}

pub async fn guard_gives_re_entry_only_in_its_scope(t: &Test<'_>) {
    let manager = t.manager().await;
    let guard = manager.lock("k").acquire().await.unwrap();
    assert!(current().is_none());
    let outside = manager.lock("k").wait(ms(50)).run(never_runs()).await;
    assert_matches!(outside, Err(LockError::Busy { own_guard: true, .. }));

    let inside = guard.scope(manager.lock("k").wait(ONCE).run(token())).await;
    assert_eq!(inside.unwrap().unwrap(), guard.token());

    let room = Room::default();
    let scoped = || guard.scope(manager.lock("k").run(room.visit(ms(5))));
    assert_matches!(join!(scoped(), scoped()), (Ok(Ok(())), Ok(Ok(()))));
    assert_eq!(room.most(), 1);
    assert_busy(manager.lock("k")).await;
}

pub async fn opposite_nesting_ends_in_busy_that_lists_the_held_keys(t: &Test<'_>) {
    let ((a, b), both) = (t.rivals().await, tokio::sync::Barrier::new(2));
    let nest = async |manager: &LockManager, outer: &str, inner: &str| {
        let body = async {
            both.wait().await;
            let refusal = manager.lock(inner).wait(ms(200)).run(never_runs()).await;
            assert_matches!(&refusal, Err(LockError::Busy { key, holding, .. }) if key == inner && holding == &[outer]);
            both.wait().await;
        };
        manager.lock(outer).run(body).await.unwrap();
    };
    join!(nest(&a, "x", "y"), nest(&b, "y", "x"));
}
