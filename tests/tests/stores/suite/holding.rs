//! How long a lock is held: renewal, `max_hold` and `min_hold`.

use lock_runtime::OnLost;
use tokio::{runtime, task::spawn_blocking};

use super::{Test, tools::*};

cases! { holding:
    every_mode_is_renewed_while_its_body_runs,
    lock_holds_while_its_thread_is_blocked,
    long_wait_costs_no_validity,
    max_hold_stops_a_hung_body_and_frees_its_key,
    max_hold_of_the_manager_is_the_default,
    max_hold_counts_from_entry,
    max_hold_ends_a_guard,
    on_lost_finish_returns_the_value_of_the_body,
    min_hold_outlasts_every_exit,
    min_hold_tries_once_by_default,
    min_hold_that_has_passed_keeps_nothing,
    min_hold_outlasts_the_lease,
}

pub async fn every_mode_is_renewed_while_its_body_runs(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    let locks = [a.lock("write").lease(t.lease), a.lock("read").mode(Mode::Read), a.lock("permit").permits(2)];
    let holders = join_all(locks.map(Holder::enter)).await;
    let guard = a.lock_all(["one", "two"]).acquire().await.unwrap();

    let rivals = ["write", "read", "permit", "one", "two"].map(|key| b.lock(key).wait(t.lease * 3).run(never_runs()));
    for refusal in join_all(rivals).await {
        assert_matches!(refusal, Err(LockError::Busy { .. }));
    }
    assert!(!guard.iter().any(Held::is_lost));
    join_all(holders.into_iter().map(Holder::finish)).await;
}

pub async fn lock_holds_while_its_thread_is_blocked(t: &Test<'_>) {
    let ((a, b), room) = (join!(t.short_lived(), t.manager()), Room::default());
    let (inside, span) = (room.clone(), t.lease * 3);
    let call = a.lock("k").run(async move {
        let _stay = inside.enter();
        std::thread::sleep(span);
        yield_now().await;
    });
    let blocked =
        spawn_blocking(|| runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(call));
    eventually("the body runs", async || room.inside() == 1).await;
    b.lock("k").run(room.visit(ONCE)).await.unwrap();
    blocked.await.unwrap().unwrap();
    assert_eq!(room.most(), 1);
}

pub async fn long_wait_costs_no_validity(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.short_lived());
    let (holder, room) = (Holder::enter(a.lock("k")).await, Room::default());
    let waiters = run_all([&a, &b].map(|manager| manager.lock("k").run(room.visit(t.lease / 2))));
    join!(waiters, async {
        sleep(t.lease * 2).await;
        assert_eq!(room.most(), 0);
        holder.finish().await;
    });
    assert_eq!(room.most(), 1);
}

pub async fn max_hold_stops_a_hung_body_and_frees_its_key(t: &Test<'_>) {
    let ((a, b), start) = (t.rivals().await, Instant::now());
    let holder = Holder::enter(a.lock("k").max_hold(ms(500))).await;
    b.lock("k").wait(PROMPTLY).run(holder.room.visit(ONCE)).await.unwrap();
    assert!(start.elapsed() >= ms(500));
    assert_eq!(holder.room.most(), 1);
    assert_eq!(holder.loss().await, LossReason::MaxHold);
}

pub async fn max_hold_of_the_manager_is_the_default(t: &Test<'_>) {
    let manager = t.builder().max_hold(ms(200)).connect().await.unwrap();
    let hung = promptly(manager.lock("k").run(hangs())).await;
    assert_matches!(hung, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
    manager.lock("k").max_hold(LONG_LEASE).wait(PROMPTLY).run(sleep(ms(500))).await.unwrap();
}

pub async fn max_hold_counts_from_entry(t: &Test<'_>) {
    let manager = t.manager().await;
    let holder = Holder::enter(manager.lock("k")).await;
    let waiter = spawn(manager.lock("k").max_hold(ms(4000)).run(sleep(ms(10))));
    sleep(ms(4100)).await;
    holder.finish().await;
    waiter.await.unwrap().unwrap();

    // Nor does a limit outlive its call, and hit the one that the lock is handed to.
    let (limited, next) = (manager.lock("k").max_hold(ms(1000)), manager.lock("k"));
    assert_matches!(join!(limited.run(async {}), next.run(sleep(ms(1200)))), (Ok(()), Ok(())));
}

pub async fn max_hold_ends_a_guard(t: &Test<'_>) {
    let guard = t.manager().await.lock("k").max_hold(ms(200)).acquire().await.unwrap();
    assert_eq!(promptly(guard.lost()).await, LossReason::MaxHold);
    assert!(guard.is_lost());
    assert_matches!(guard.scope(never_runs()).await, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
}

pub async fn on_lost_finish_returns_the_value_of_the_body(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let call = a.lock("k").max_hold(ms(200)).on_lost(OnLost::Finish).run(async {
        let reason = current().unwrap().lost().await;
        sleep(ms(100)).await;
        reason
    });
    assert_eq!(promptly(call).await.unwrap(), LossReason::MaxHold);
    assert_enters(b.lock("k")).await;
}

pub async fn min_hold_outlasts_every_exit(t: &Test<'_>) {
    const MIN_HOLD: Duration = ms(1500);
    let (a, b) = t.rivals().await;
    let exit = async |how: &'static str, rival: &LockManager| {
        let (key, start) = (format!("{how}:{:p}", rival), Instant::now());
        let lock = a.lock(&key).min_hold(MIN_HOLD);
        match how {
            "return" => lock.run(async {}).await.unwrap(),
            "panic" => assert!(spawn(lock.run(async { panic!("the job fails") })).await.is_err()),
            _ => drop(lock.acquire().await.unwrap()),
        }
        assert_enters(rival.lock(&key)).await;
        // The slack is for a store whose clock counts whole milliseconds.
        assert!(start.elapsed() >= MIN_HOLD - ms(5), "free after {:?}, on {how}", start.elapsed());
    };
    join_all(["return", "panic", "drop"].into_iter().flat_map(|how| [exit(how, &a), exit(how, &b)])).await;
}

pub async fn min_hold_tries_once_by_default(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    // The caller is not made to wait out `min_hold`.
    promptly(a.lock("job").min_hold(LONG_LEASE).run(async {})).await.unwrap();
    for manager in [a, b] {
        let again = promptly(manager.lock("job").min_hold(LONG_LEASE).run(never_runs())).await;
        assert_matches!(again, Err(LockError::Busy { .. }));
    }
}

pub async fn min_hold_that_has_passed_keeps_nothing(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let holder = Holder::enter(a.lock("job").min_hold(ms(100))).await;
    sleep(ms(400)).await;
    assert_busy(b.lock("job")).await;
    holder.finish().await;
    assert_enters(b.lock("job")).await;

    // Nor does a call that never entered keep the key.
    let holder = Holder::enter(a.lock("job")).await;
    assert_busy(b.lock("job").min_hold(LONG_LEASE)).await;
    holder.finish().await;
    assert_enters(b.lock("job")).await;
}

pub async fn min_hold_outlasts_the_lease(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    a.lock("job").min_hold(LONG_LEASE).run(async {}).await.unwrap();
    drop(a);
    assert_matches!(b.lock("job").wait(t.lease * 2).run(never_runs()).await, Err(LockError::Busy { .. }));
}
