//! Faults of the link to the store.
//!
//! A store may take several requests to acquire or release, and may encrypt them. So a case that aims at
//! one request runs once for each of a call's first few, side by side, each behind its own proxy.

use std::{cell::Cell, net::TcpListener};

use lock_runtime::{ConnectError, FOREVER, HealthState};
use lock_tests::{Flow, Port, Proxy, Trap};

use super::{Test, tools::*};

cases! { links:
    call_dropped_with_its_reply_held_back_frees_the_key,
    call_dropped_with_its_request_held_back_does_not_take_the_key_later,
    call_dropped_with_its_release_stalled_frees_the_key_once_healed,
    lost_reply_neither_repeats_the_body_nor_harms_a_successor,
    finished_body_returns_its_value_though_its_release_fails,
    swallowed_renewal_is_retried,
    holder_keeps_its_lock_through_reconnects,
    holder_that_is_cut_off_stops_before_a_rival_enters,
    revocation_by_token_spares_a_holder_that_the_store_has_not_heard_of,
    revocation_of_a_key_reaches_a_holder_that_the_store_has_not_heard_of,
    max_hold_is_kept_while_the_lease_runs_out,
    body_does_not_start_on_a_grant_older_than_its_lease,
    waiter_that_missed_the_release_still_enters,
    closed_port_and_mute_server_are_unavailable_near_the_deadline,
    call_after_an_idle_connection_was_closed_succeeds,
    lazy_manager_waits_through_an_outage,
    shutdown_waits_one_lease_at_most_for_a_store_that_is_down,
}

/// Runs `case` for each of a call's first requests.
async fn for_each_request(case: impl AsyncFn(usize)) {
    join_all((0..3).map(|request| case(request))).await;
}

/// Matches the read that has `skipped` others before it.
fn nth(skipped: usize) -> impl Fn(&[u8]) -> bool + Send {
    let seen = Cell::new(0);
    move |_| seen.replace(seen.get() + 1) == skipped
}

/// Runs a call on `key`, and drops it as soon as `trap` springs.
async fn drop_when_sprung(manager: &LockManager, key: usize, trap: &Trap) {
    tokio::select! {
        () = trap.sprung() => {}
        outcome = manager.lock(key).run(async {}) => assert!(outcome.is_ok() && key > 0, "{outcome:?}"),
    }
}

/// Asserts that `key` is free for both managers, once all that was on its way has arrived.
async fn assert_free(key: usize, manager: &LockManager, proxy: &Proxy, rival: &LockManager) {
    sleep(ms(200)).await;
    until_quiet(proxy).await;
    assert_unused(rival, &key.to_string()).await;
    assert_enters(rival.lock(key)).await;
    assert_enters(manager.lock(key)).await;
}

pub async fn call_dropped_with_its_reply_held_back_frees_the_key(t: &Test<'_>) {
    let rival = t.manager().await;
    for_each_request(async |request| {
        let (manager, proxy) = t.proxied(|builder| builder).await;
        let trap = proxy.hold_reply_to(nth(request));
        drop_when_sprung(&manager, request, &trap).await;
        trap.release();
        assert_free(request, &manager, &proxy, &rival).await;
    })
    .await;
}

pub async fn call_dropped_with_its_request_held_back_does_not_take_the_key_later(t: &Test<'_>) {
    let rival = t.manager().await;
    for_each_request(async |request| {
        let (manager, proxy) = t.proxied(|builder| builder).await;
        let trap = proxy.hold_next(Flow::Requests, nth(request));
        drop_when_sprung(&manager, request, &trap).await;
        // Time for the request to time out, and for its release to overtake it on another connection.
        sleep(ms(3000)).await;
        trap.release();
        assert_free(request, &manager, &proxy, &rival).await;
    })
    .await;
}

pub async fn call_dropped_with_its_release_stalled_frees_the_key_once_healed(t: &Test<'_>) {
    let rival = t.manager().await;
    let case = async |key, fault: fn(&Proxy)| {
        let ((manager, proxy), room) = (t.proxied(|builder| builder).await, Room::default());
        let body = async {
            room.enter();
            fault(&proxy);
        };
        tokio::select! {
            _ = manager.lock(key).run(body) => {}
            () = eventually("the body has run", async || room.most() == 1) => {}
        }
        sleep(ms(2500)).await;
        assert_busy(rival.lock(key)).await;
        proxy.heal();
        assert_free(key, &manager, &proxy, &rival).await;
    };
    join!(case(0, Proxy::silence), case(1, Proxy::cut), case(2, |proxy| proxy.swallow(Flow::Requests)));
}

pub async fn lost_reply_neither_repeats_the_body_nor_harms_a_successor(t: &Test<'_>) {
    let rival = t.manager().await;
    for_each_request(async |request| {
        let (manager, proxy) = t.proxied(|builder| builder).await;
        let trap = proxy.swallow_reply_to(nth(request));
        let first = manager.lock(request).wait(PROMPTLY).run(token()).await.unwrap();

        let successor = Holder::enter(rival.lock(request).wait(PROMPTLY)).await;
        assert_rising(&[first, successor.held.token()]);
        // Time for the release to be repeated.
        sleep(ms(2500)).await;
        assert!(trap.has_sprung() || request > 1);
        let holders = rival.inspect(&request.to_string()).await.unwrap().unwrap().holders;
        assert_eq!(holders[0].token, Some(successor.held.token()));
        successor.finish().await;
    })
    .await;
}

pub async fn finished_body_returns_its_value_though_its_release_fails(t: &Test<'_>) {
    let (manager, proxy) = t.proxied(|builder| builder.request_timeout(LONG_LEASE)).await;
    let body = async {
        proxy.silence();
        Instant::now()
    };
    assert!(manager.lock("k").run(body).await.unwrap().elapsed() < ms(3000));
}

/// Asserts that a holder keeps its lock, and a rival stays out, for one and a half leases from the start of `fault`.
async fn assert_holds_through(t: &Test<'_>, key: &str, fault: impl AsyncFnOnce(&Proxy)) {
    let ((manager, proxy), rival) = join!(t.proxied(|builder| builder.lease(t.lease * 2)), t.manager());
    let holder = Holder::enter(manager.lock(key)).await;
    let intrusion = async { if holder.held.is_lost() { "after the holder's loss" } else { "beside the holder" } };
    let (refusal, ()) = join!(rival.lock(key).wait(t.lease * 3).run(intrusion), fault(&proxy));
    assert_matches!(refusal, Err(LockError::Busy { .. }));
    holder.finish().await;
}

pub async fn swallowed_renewal_is_retried(t: &Test<'_>) {
    // The first may be a ping.
    for_each_request(async |index| {
        let request = async |proxy: &Proxy| proxy.swallow_next(Flow::Requests, nth(index)).sprung().await;
        let reply = async |proxy: &Proxy| proxy.swallow_reply_to(nth(index)).sprung().await;
        let keys = [format!("request{index}"), format!("reply{index}")];
        join!(assert_holds_through(t, &keys[0], request), assert_holds_through(t, &keys[1], reply));
    })
    .await;
}

pub async fn holder_keeps_its_lock_through_reconnects(t: &Test<'_>) {
    assert_holds_through(t, "k", async |proxy| {
        for _ in 0..3 {
            proxy.disconnect();
            sleep(t.lease * 3 / 4).await;
        }
    })
    .await;
}

pub async fn holder_that_is_cut_off_stops_before_a_rival_enters(t: &Test<'_>) {
    let rival = t.manager().await;
    let case = async |key, fault: fn(&Proxy)| {
        // The body stops a tenth of a lease before the key is free, and that must outlast a stall.
        let (manager, proxy) = t.proxied(|builder| builder.lease(ms(20_000))).await;
        let holder = Holder::enter(manager.lock(key)).await;
        fault(&proxy);
        let successor = Holder::enter(rival.lock(key).wait(LONG_LEASE)).await;
        assert_eq!((holder.room.inside(), holder.held.is_lost()), (0, true));
        assert_rising(&[holder.held.token(), successor.held.token()]);
        assert_eq!(holder.loss().await, LossReason::Expired);

        // Its late renewals and its release change nothing.
        proxy.heal();
        assert!(manager.lock(key).wait(ms(1000)).run(never_runs()).await.is_err());
        successor.finish().await;
        assert_enters(manager.lock(key)).await;
    };
    join!(case("cut", Proxy::cut), case("silenced", Proxy::silence));
}

/// A holder that was handed its lock behind a silent proxy, and the token before its own. The store still has
/// that one on record, but for a server of Redlock that the proxy is not in front of.
async fn unheard_holder(t: &Test<'_>) -> (Holder, Proxy, i64) {
    let (manager, proxy) = t.proxied(|builder| builder.lease(t.lease * 4).request_timeout(PROMPTLY)).await;
    // A grant is handed over only just after it has come, which a busy machine can miss.
    for key in 0..20 {
        let first = manager.lock(key).run(async {
            proxy.silence();
            token().await
        });
        match join!(biased; first, timeout(ms(1000), Holder::enter(manager.lock(key)))) {
            (first, Ok(holder)) => return (holder, proxy, first.unwrap()),
            _ => proxy.heal(),
        }
    }
    panic!("no grant was handed over");
}

pub async fn revocation_by_token_spares_a_holder_that_the_store_has_not_heard_of(t: &Test<'_>) {
    let (operator, (holder, proxy, earlier)) = join!(t.manager(), unheard_holder(t));
    let key = holder.held.key();
    operator.force_release_token(key, earlier).await.unwrap();
    proxy.heal();
    let shown = async || operator.inspect(key).await.unwrap().expect("the holder is gone").holders.remove(0);
    eventually("the store hears of it", async || shown().await.token == Some(holder.held.token())).await;
    assert!(!shown().await.revoked);
    holder.finish().await;
}

pub async fn revocation_of_a_key_reaches_a_holder_that_the_store_has_not_heard_of(t: &Test<'_>) {
    let (operator, (holder, proxy, earlier)) = join!(t.manager(), unheard_holder(t));
    let key = holder.held.key();
    // Neither before it nor after it does the earlier holder's token narrow it.
    operator.force_release_token(key, earlier).await.unwrap();
    assert_eq!(operator.force_release(key).await.unwrap(), 1);
    operator.force_release_token(key, earlier).await.unwrap();
    proxy.heal();
    assert_eq!(holder.loss().await, LossReason::Revoked);
}

pub async fn max_hold_is_kept_while_the_lease_runs_out(t: &Test<'_>) {
    let (manager, proxy) = t.proxied(|builder| builder.lease(t.lease * 2)).await;
    // Between when the holder is told of the loss and when the lease alone would stop it.
    let max_hold = (t.lease * 2).mul_f64(0.82);
    let polled = Cell::new(Instant::now());
    let mut call = std::pin::pin!(manager.lock("k").max_hold(max_hold).run(async {
        proxy.silence();
        let entered = Instant::now();
        while polled.get() <= entered + max_hold {
            sleep(ms(5)).await;
        }
    }));
    let outcome = std::future::poll_fn(|cx| {
        polled.set(Instant::now());
        call.as_mut().poll(cx)
    });
    assert_matches!(outcome.await, Err(LockError::Lost { .. }));
}

pub async fn body_does_not_start_on_a_grant_older_than_its_lease(t: &Test<'_>) {
    let rival = t.manager().await;
    let (manager, proxy) = t.proxied(|builder| builder.lease(t.lease).request_timeout(LONG_LEASE)).await;
    let (trap, room) = (proxy.hold_reply_to(nth(0)), Room::default());
    let late = spawn(manager.lock("k").run(room.visit(ONCE)));
    trap.sprung().await;
    proxy.silence();

    let body = async {
        let _stay = room.enter();
        trap.release();
        proxy.heal();
        sleep(ms(1000)).await;
    };
    rival.lock("k").run(body).await.unwrap();
    late.await.unwrap().unwrap();
    assert_eq!(room.most(), 1);
    assert_rising(&room.tokens());
}

pub async fn waiter_that_missed_the_release_still_enters(t: &Test<'_>) {
    let ((manager, proxy), rival) = join!(t.proxied(|builder| builder), t.manager());
    let holder = Holder::enter(rival.lock("k")).await;
    let waiter = spawn(manager.lock("k").run(async {}));
    until_waiting(&rival, "k", 1).await;
    proxy.cut();
    holder.finish().await;
    proxy.heal();
    promptly(waiter).await.unwrap().unwrap();
}

pub async fn closed_port_and_mute_server_are_unavailable_near_the_deadline(t: &Test<'_>) {
    let (closed, mute) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").unwrap());
    let case = async |address| {
        let manager = t.builder_via(address).connect_lazy().unwrap();
        for wait in [ONCE, ms(1500)] {
            let start = Instant::now();
            let outcome = manager.lock("k").wait(wait).run(never_runs()).await;
            assert_matches!(&outcome, Err(LockError::Unavailable { key, .. }) if key == "k");
            assert!((wait..wait + ms(4000)).contains(&start.elapsed()), "{:?} for {wait:?}", start.elapsed());
        }
        let (connected, health, inspected) =
            promptly(async { join!(t.builder_via(address).connect(), manager.health(), manager.inspect("k")) }).await;
        assert_matches!(connected.map(drop), Err(ConnectError::Unreachable { .. }));
        assert_matches!(health.state, HealthState::Down { .. });
        assert_matches!(inspected, Err(LockError::Unavailable { .. }));
    };
    join!(case(closed.address()), case(mute.local_addr().unwrap()));
}

pub async fn call_after_an_idle_connection_was_closed_succeeds(t: &Test<'_>) {
    let (manager, proxy) = t.proxied(|builder| builder.request_timeout(PROMPTLY)).await;
    for key in 0..2 {
        proxy.disconnect();
        sleep(ms(200)).await;
        // As a scheduled job does, long after the server has closed its connection.
        manager.lock(key).wait(ONCE).run(async {}).await.unwrap();
    }
}

pub async fn lazy_manager_waits_through_an_outage(t: &Test<'_>) {
    let proxy = t.proxy();
    proxy.cut();
    let manager = t.builder_via(proxy.address()).connect_lazy().unwrap();
    let calls = [FOREVER, LONG_LEASE].map(|wait| spawn(manager.lock("k").wait(wait).run(async {})));
    sleep(ms(2000)).await;
    assert!(!manager.health().await.is_ready());
    assert!(proxy.connections() < 200, "{} tries in two seconds", proxy.connections());

    proxy.heal();
    for call in calls {
        promptly(call).await.unwrap().unwrap();
    }
    eventually("it is ready", async || manager.health().await.is_ready()).await;
}

pub async fn shutdown_waits_one_lease_at_most_for_a_store_that_is_down(t: &Test<'_>) {
    let (manager, proxy) = t.proxied(|builder| builder.lease(t.lease)).await;
    let holder = Holder::enter(manager.lock("k")).await;
    proxy.silence();
    timeout(t.lease + PROMPTLY, manager.shutdown(ONCE)).await.unwrap();
    assert_eq!(holder.loss().await, LossReason::Shutdown);
}
