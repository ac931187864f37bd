//! Waiting is bounded and fair.

use std::pin::pin;

use parking_lot::Mutex;

use super::{Test, tools::*};

cases! { waiting:
    calls_of_one_manager_enter_in_order_of_arrival,
    busy_manager_does_not_starve_another,
    waiter_outlasts_the_first_in_its_process_giving_up,
    waiter_that_nobody_polls_delays_others_briefly,
    fair_calls_enter_in_order_of_arrival_at_the_store,
    cancelled_fair_waiter_only_loses_its_place,
}

pub async fn calls_of_one_manager_enter_in_order_of_arrival(t: &Test<'_>) {
    let (manager, order) = (t.manager().await, &Mutex::new(Vec::new()));
    let calls = (0..25).map(|call| manager.lock("k").run(async move { order.lock().push(call) }));
    assert!(join_all(calls).await.iter().all(Result::is_ok));
    assert_eq!(*order.lock(), (0..25).collect::<Vec<_>>());
}

pub async fn busy_manager_does_not_starve_another(t: &Test<'_>) {
    let ((a, b), room) = (t.rivals().await, Room::default());
    let inside = room.clone();
    let traffic = Traffic::start(16, move |_| a.lock("k").run(inside.visit(ms(1))));
    eventually("the key is hot", async || room.tokens().len() > 32).await;
    for _ in 0..5 {
        b.lock("k").wait(PROMPTLY).run(room.visit(ms(1))).await.unwrap();
    }
    traffic.stop().await;
    assert_eq!(room.most(), 1);
}

pub async fn waiter_outlasts_the_first_in_its_process_giving_up(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let holder = Holder::enter(a.lock("k")).await;
    let impatient = async {
        assert_matches!(b.lock("k").wait(ms(200)).run(never_runs()).await, Err(LockError::Busy { .. }));
        holder.finish().await;
    };
    join!(biased; impatient, b.lock("k").wait(PROMPTLY).run(async {})).1.unwrap();
}

pub async fn waiter_that_nobody_polls_delays_others_briefly(t: &Test<'_>) {
    let ((a, b), room) = (t.rivals().await, Room::default());
    for live in [&a, &b] {
        let holder = Holder::enter(b.lock("k")).await;
        let mut neglected = pin!(join_all((0..20).map(|_| a.lock("k").run(room.visit(ms(1))))));
        tokio::select! {
            _ = &mut neglected => panic!("the waiters did not wait"),
            () = until_waiting(&b, "k", 1) => {}
        }
        holder.finish().await;
        // One second for each would be twice this.
        live.lock("k").wait(PROMPTLY).run(room.visit(ms(1))).await.unwrap();
        assert!(neglected.await.iter().all(Result::is_ok));
    }
    assert_eq!(room.most(), 1);
    assert_rising(&room.tokens());
}

/// Lines up fair calls of two managers behind a holder, cancels some, and returns the order in which the rest enter.
async fn fair_order(t: &Test<'_>, key: &str, cancelled: &[usize]) -> Vec<usize> {
    let ((a, b), order) = (t.rivals().await, Arc::new(Mutex::new(Vec::new())));
    let holder = Holder::enter(t.manager().await.lock(key).fair(true)).await;
    let mut calls = Vec::new();
    for (place, manager) in [&a, &b, &a, &a, &b, &a].into_iter().enumerate() {
        let order = order.clone();
        calls.push(spawn(manager.lock(key).fair(true).run(async move { order.lock().push(place) })));
        until_waiting(&a, key, place + 1).await;
    }
    cancelled.iter().for_each(|place| calls[*place].abort());
    // Longer than a place lasts unless it is kept.
    sleep(ms(1500)).await;
    holder.finish().await;
    promptly(join_all(calls)).await;
    order.lock().clone()
}

async fn assert_fair_order(t: &Test<'_>, cancelled: &[usize], expected: &[usize]) {
    if !t.has_fair().await {
        return;
    }
    t.assert_unless_stalled(expected.to_vec(), async |key| fair_order(t, key, cancelled).await).await;
}

pub async fn fair_calls_enter_in_order_of_arrival_at_the_store(t: &Test<'_>) {
    assert_fair_order(t, &[], &[0, 1, 2, 3, 4, 5]).await;
}

pub async fn cancelled_fair_waiter_only_loses_its_place(t: &Test<'_>) {
    assert_fair_order(t, &[0, 3], &[1, 2, 4, 5]).await;
}
