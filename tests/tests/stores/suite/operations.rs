//! `inspect`, `list`, `force_release`, `health` and `shutdown`.

use std::time::SystemTime;

use super::{Test, tools::*};

cases! { operations:
    inspect_shows_the_holder_and_its_waiters,
    inspect_shows_each_reader_and_permit,
    list_takes_its_prefix_as_text,
    force_release_stops_the_holder_before_the_next_enters,
    force_release_leaves_the_key_taken_until_its_holder_lets_go,
    force_release_by_token_spares_the_next_holder,
    force_release_reaches_a_holder_that_was_handed_the_lock,
    force_release_revokes_every_reader,
    force_release_ends_a_min_hold,
    store_that_works_is_ready,
    shutdown_refuses_waiters_and_lets_bodies_finish,
    shutdown_cancels_bodies_that_take_too_long,
}

pub async fn inspect_shows_the_holder_and_its_waiters(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    assert_eq!(b.inspect("k").await.unwrap(), None);
    let (before, guard) = (SystemTime::now(), a.lock("k").acquire().await.unwrap());

    let info = b.inspect("k").await.unwrap().unwrap();
    assert_eq!((&*info.key, info.holders.len(), info.waiters), ("k", 1, 0));
    let holder = &info.holders[0];
    assert_eq!((holder.mode, holder.permit, holder.revoked), (Mode::Write, None, false));
    assert_eq!((holder.token, holder.pid), (Some(guard.token()), Some(std::process::id())));
    assert!(holder.host.as_ref().is_some_and(|host| !host.is_empty()), "{holder:?}");
    assert!(holder.function.as_ref().is_some_and(|function| function.contains(file!())), "{holder:?}");
    assert!((before - ms(1000)..SystemTime::now() + ms(1000)).contains(&holder.since.unwrap()), "{holder:?}");
    assert!(holder.lease_left.is_none_or(|left| (t.lease..LONG_LEASE + ms(1000)).contains(&left)), "{holder:?}");

    let waiter = spawn(b.lock("k").run(async {}));
    until_waiting(&a, "k", 1).await;
    guard.release().await;
    waiter.await.unwrap().unwrap();
    assert_unused(&a, "k").await;
}

pub async fn inspect_shows_each_reader_and_permit(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    for (mode, permits) in [(Mode::Read, [None, None]), (Mode::Permits(2), [Some(0), Some(1)])] {
        let _holders = join_all([&a, &b].map(|manager| Holder::enter(in_mode(manager.lock(mode), mode)))).await;
        let mut holders = a.inspect(&mode.to_string()).await.unwrap().unwrap().holders;
        holders.sort_by_key(|holder| holder.permit);
        let seen: Vec<_> = holders.iter().map(|holder| (holder.mode, holder.permit)).collect();
        assert_eq!(seen, permits.map(|permit| (mode, permit)));
    }
}

pub async fn list_takes_its_prefix_as_text(t: &Test<'_>) {
    const KEYS: [&str; 14] =
        ["A1", "a", "a\0", "a 1", "a%1", "a*1", "a/1", "a1", "a?1", "a[1]", "a\\1", "a_1", "ba1", "锁1"];
    let (a, b) = t.rivals().await;
    let _guard = a.lock_all(KEYS).acquire().await.unwrap();
    for prefix in ["", "a", "A", "a\0", "a ", "a%", "a*", "a/", "a?", "a[", "a[1]", "a\\", "a_", "*", "%", "锁", "c"] {
        let expected: Vec<_> = KEYS.into_iter().filter(|key| key.starts_with(prefix)).collect();
        assert_eq!(listed(&b, prefix).await, expected, "{prefix:?}");
    }
}

pub async fn force_release_stops_the_holder_before_the_next_enters(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    assert_eq!(b.force_release("k").await.unwrap(), 0);
    for next in [&a, &b] {
        let holder = Holder::enter(a.lock("k")).await;
        let (room, waiter) = (holder.room.clone(), spawn(next.lock("k").run(holder.room.visit(ms(100)))));
        assert_eq!(b.force_release("k").await.unwrap(), 1);
        assert_eq!(holder.loss().await, LossReason::Revoked);
        waiter.await.unwrap().unwrap();
        assert_eq!(room.most(), 1);
        assert_rising(&room.tokens());
    }
}

pub async fn force_release_leaves_the_key_taken_until_its_holder_lets_go(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let guard = a.lock("k").acquire().await.unwrap();
    assert_eq!(b.force_release("k").await.unwrap(), 1);
    assert_matches!(b.lock("k").wait(ms(600)).run(never_runs()).await, Err(LockError::Busy { .. }));
    assert_busy(a.lock("k")).await;
    assert!(b.inspect("k").await.unwrap().unwrap().holders[0].revoked);
    guard.release().await;
    assert_enters(b.lock("k")).await;
}

pub async fn force_release_by_token_spares_the_next_holder(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    let earlier = a.lock("k").run(token()).await.unwrap();
    let holder = Holder::enter(a.lock("k")).await;
    assert_eq!(b.force_release_token("k", earlier).await.unwrap(), 0);
    sleep(t.lease / 2).await;
    assert!(!holder.held.is_lost());
    assert_eq!(b.force_release_token("k", holder.held.token()).await.unwrap(), 1);
    assert_eq!(holder.loss().await, LossReason::Revoked);
}

pub async fn force_release_reaches_a_holder_that_was_handed_the_lock(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    let (_, holder) = join!(biased; a.lock("k").run(async {}), Holder::enter(a.lock("k")));
    let token = holder.held.token();
    let shown = async || b.inspect("k").await.unwrap().unwrap().holders[0].token == Some(token);
    eventually("`inspect` shows the new holder", shown).await;
    assert_eq!(b.force_release_token("k", token - 1).await.unwrap(), 0);
    assert_eq!(b.force_release_token("k", token).await.unwrap(), 1);
    assert_eq!(holder.loss().await, LossReason::Revoked);
}

pub async fn force_release_revokes_every_reader(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.short_lived());
    let readers = join_all([&a, &b].map(|manager| Holder::enter(manager.lock("k").mode(Mode::Read)))).await;
    assert_eq!(b.force_release("k").await.unwrap(), 2);
    assert_eq!(join_all(readers.into_iter().map(Holder::loss)).await, [LossReason::Revoked; 2]);
    assert_enters(b.lock("k")).await;
}

pub async fn force_release_ends_a_min_hold(t: &Test<'_>) {
    let (a, b) = join!(t.short_lived(), t.manager());
    a.lock("finished").min_hold(LONG_LEASE).run(async {}).await.unwrap();
    let _running = Holder::enter(a.lock("running").min_hold(LONG_LEASE)).await;
    for key in ["finished", "running"] {
        assert_eq!(b.force_release(key).await.unwrap(), 1, "{key}");
        assert_enters(b.lock(key)).await;
    }
}

pub async fn store_that_works_is_ready(t: &Test<'_>) {
    let health = t.manager().await.health().await;
    assert!(health.is_ready(), "{health:?}");
}

pub async fn shutdown_refuses_waiters_and_lets_bodies_finish(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let _rival = b.lock("theirs").acquire().await.unwrap();
    let guard = a.lock("ours").acquire().await.unwrap();
    let token = guard.token();
    let waiters = ["ours", "theirs"].map(|key| spawn(a.lock(key).run(never_runs())));
    until_waiting(&b, "theirs", 1).await;

    let job = async {
        for refusal in join_all(waiters).await {
            assert_matches!(refusal, Ok(Err(LockError::ShuttingDown { .. })));
        }
        assert_matches!(a.lock("new").run(never_runs()).await, Err(LockError::ShuttingDown { .. }));
        guard.scope(a.lock("ours").run(assert_busy(b.lock("ours")))).await.unwrap().unwrap();
        drop(guard);
    };
    promptly(async { join!(a.shutdown(LONG_LEASE), job) }).await;
    // The other manager's busy call may still have its place, or have been granted the key as it gave up.
    let holders = b.inspect("ours").await.unwrap().map(|lock| lock.holders).unwrap_or_default();
    assert!(holders.iter().all(|holder| holder.token != Some(token)), "{holders:?}");
    assert_eq!(b.inspect("theirs").await.unwrap().unwrap().waiters, 0);
    assert_enters(b.lock("ours")).await;
}

pub async fn shutdown_cancels_bodies_that_take_too_long(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let (holder, start) = (Holder::enter(a.lock("k")).await, Instant::now());
    promptly(a.shutdown(ms(300))).await;
    assert!(start.elapsed() >= ms(300));
    assert_eq!((holder.room.inside(), b.inspect("k").await.unwrap()), (0, None));
    assert_eq!(holder.loss().await, LossReason::Shutdown);
}
