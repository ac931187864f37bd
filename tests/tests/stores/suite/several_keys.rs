//! One call on several keys: all or none.

use super::{Test, tools::*};

cases! { several_keys:
    each_key_is_held_and_has_its_own_token,
    call_that_gives_up_or_is_cancelled_frees_its_keys,
    waiting_call_keeps_its_earlier_keys_and_leaves_the_later,
    opposite_orders_all_finish,
    duplicates_count_once_and_no_keys_take_no_lock,
    keys_that_the_chain_holds_are_re_entered,
    loss_of_one_key_stops_the_body_and_frees_the_rest,
    several_keys_can_be_read_together,
    large_cart_is_taken_and_freed,
}

pub async fn each_key_is_held_and_has_its_own_token(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let guard = a.lock_all(["z", "a", "z", "m"]).acquire().await.unwrap();
    assert_eq!(guard.iter().map(Held::key).collect::<Vec<_>>(), ["z", "a", "z", "m"]);
    assert_eq!(guard.scope(async { current().unwrap() }).await.unwrap().key(), "z");
    let mut tokens = Vec::new();
    for held in guard.iter() {
        assert_busy(b.lock(held.key())).await;
        tokens.push((held.key().to_owned(), held.token()));
    }
    guard.release().await;
    for (key, token) in tokens {
        assert_rising(&[token, assert_enters(b.lock(key)).await]);
    }
}

pub async fn call_that_gives_up_or_is_cancelled_frees_its_keys(t: &Test<'_>) {
    let (manager, rival) = t.rivals().await;
    let _guard = rival.lock("b").acquire().await.unwrap();
    let cart = || manager.lock_all(["a", "b", "c"]);
    let assert_freed = async || {
        join!(assert_enters(rival.lock("a")), assert_enters(rival.lock("c")));
        eventually("its place is gone", async || rival.inspect("b").await.unwrap().unwrap().waiters == 0).await;
    };
    for wait in [ONCE, ms(100)] {
        assert_matches!(&cart().wait(wait).run(never_runs()).await, Err(LockError::Busy { key, .. }) if key == "b");
        assert_freed().await;
    }
    assert!(cart().min_hold(LONG_LEASE).run(never_runs()).await.unwrap_err().is_busy());
    assert_freed().await;
    let call = spawn(cart().run(never_runs()));
    until_waiting(&rival, "b", 1).await;
    call.abort();
    assert_freed().await;
}

pub async fn waiting_call_keeps_its_earlier_keys_and_leaves_the_later(t: &Test<'_>) {
    let (manager, rival) = join!(t.short_lived(), t.manager());
    let keeps_the_earlier = async |prefix: &str| {
        let [a, b, c] = ["a", "b", "c"].map(|key| format!("{prefix} {key}"));
        let guard = rival.lock(&b).acquire().await.unwrap();
        let cart = spawn(manager.lock_all([&c, &b, &a]).run(sleep(ms(10))));
        until_waiting(&rival, &b, 1).await;
        assert_enters(rival.lock(&c)).await;
        let intrusion = rival.lock(&a).wait(t.lease * 3 / 2).run(async {}).await;
        guard.release().await;
        promptly(cart).await.unwrap().unwrap();
        intrusion.is_err_and(|error| error.is_busy())
    };
    t.assert_unless_stalled(true, keeps_the_earlier).await;
}

pub async fn opposite_orders_all_finish(t: &Test<'_>) {
    const CARTS: [&[usize]; 5] = [&[0, 1], &[1, 0], &[2, 1, 0], &[1, 2], &[2, 0]];
    let ((a, b), rooms) = (t.rivals().await, [(); 3].map(|()| Room::default()));
    run_all((0..60).map(|call| {
        let cart = CARTS[call % CARTS.len()];
        let visits = join_all(cart.iter().map(|key| rooms[*key].visit(ms(1))));
        [&a, &b][call % 2].lock_all(cart).run(async { _ = visits.await })
    }))
    .await;
    assert_eq!(rooms.map(|room| room.most()), [1; 3]);
}

pub async fn duplicates_count_once_and_no_keys_take_no_lock(t: &Test<'_>) {
    let manager = t.manager().await;
    assert_eq!(manager.lock_all([""; 0]).run(listed(&manager, "")).await.unwrap(), [""; 0]);
    assert_eq!(manager.lock_all(["a", "a"]).wait(ONCE).run(listed(&manager, "")).await.unwrap(), ["a"]);
    manager.lock_all(["b", "b"]).permits(1).wait(ONCE).run(async {}).await.unwrap();
    assert_unused(&manager, "a").await;
}

pub async fn keys_that_the_chain_holds_are_re_entered(t: &Test<'_>) {
    let (manager, rival) = t.rivals().await;
    let body = async {
        let inner = manager.lock_all(["a", "b", "c"]).wait(ONCE).run(async {
            assert_busy(rival.lock("a")).await;
            manager.lock("c").wait(ONCE).run(async { held("b").unwrap().token() }).await.unwrap()
        });
        assert_eq!(inner.await.unwrap(), token().await);
        join!(assert_enters(rival.lock("a")), assert_busy(rival.lock("b")), assert_enters(rival.lock("c")));
    };
    manager.lock("b").run(body).await.unwrap();
}

pub async fn loss_of_one_key_stops_the_body_and_frees_the_rest(t: &Test<'_>) {
    let (manager, rival) = join!(t.short_lived(), t.manager());
    let body = async {
        rival.force_release("b").await.unwrap();
        hangs().await;
    };
    let outcome = promptly(manager.lock_all(["a", "b", "c"]).run(body)).await;
    assert_matches!(&outcome, Err(LockError::Lost { key, reason: LossReason::Revoked, .. }) if key == "b");
    rival.lock_all(["a", "b", "c"]).wait(PROMPTLY).run(async {}).await.unwrap();
}

pub async fn several_keys_can_be_read_together(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let _first = a.lock_all(["x", "y"]).mode(Mode::Read).acquire().await.unwrap();
    let _second = b.lock_all(["z", "y"]).mode(Mode::Read).wait(ONCE).acquire().await.unwrap();
    join!(assert_busy(b.lock("x")), assert_busy(a.lock("y")), assert_busy(a.lock("z")));
}

pub async fn large_cart_is_taken_and_freed(t: &Test<'_>) {
    // More than one batch, and few enough for a store that opens a file for each.
    const KEYS: usize = 300;
    let (a, b) = t.rivals().await;
    assert_eq!(a.lock_all(0..KEYS).run(listed(&b, "")).await.unwrap().len(), KEYS);
    b.lock_all(0..KEYS).run(async {}).await.unwrap();
}
