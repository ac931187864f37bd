//! When a call enters, and when and why it gives up.

use super::*;

#[test]
fn calls_that_try_once_are_woken_and_busy_when_a_rival_is_seen() {
    let mut rig = Rig::new();
    let mut calls = [(); 2].map(|()| rig.waiter(&["k"], plain(), ONCE));
    let mut patient = rig.waiter(&["k"], plain(), FOREVER);
    let ask = rig.request();
    rig.answer(&ask, QUEUED);
    assert!(calls.iter().all(|call| call.woken.take()) && !patient.woken.take());
    assert!(calls.iter_mut().rev().all(|call| rig.is_busy(call)) && rig.waits(&mut patient));
}

#[test]
fn call_that_tries_once_is_busy_as_soon_as_the_one_before_it_is_granted() {
    let mut rig = Rig::new();
    let mut guard = rig.waiter(&["k"], Terms { guard: true, ..plain() }, FOREVER);
    let [mut early, mut late] = [(); 2].map(|()| rig.waiter(&["k"], plain(), ONCE));
    rig.grant_all();
    assert!(early.woken.take());
    assert!(matches!(rig.poll(&mut early), Step::Busy { own_guard: false, .. }));
    assert!(rig.enters(&mut guard));
    assert!(matches!(rig.poll(&mut late), Step::Busy { own_guard: true, .. }));
}

#[test]
fn rival_that_has_gone_makes_no_later_call_busy() {
    let mut rig = Rig::new();
    let mut first = rig.waiter(&["k"], Terms { mode: Mode::Read, ..plain() }, FOREVER);
    let ask = rig.request();
    rig.answer(&ask, QUEUED);
    let ask = rig.next_request().0;
    rig.grant(&ask);
    assert!(rig.enters(&mut first));
    let _second = rig.waiter(&["k"], plain(), FOREVER);
    rig.leave(&first);
    rig.waiter(&["k"], plain(), ONCE);
}

#[test]
fn queued_proves_no_rival_while_an_own_release_is_on_its_way_by_another_lane() {
    for by_keeper in [false, true] {
        let mut rig = Rig::new();
        let holder = rig.holder(plain());
        rig.step(if by_keeper { KEEPER } else { rig.lane }, |table| table.leave(holder.slots[0].ticket));
        let mut next = rig.waiter(&["k"], plain(), ONCE);
        let [release, ask] = rig.sent().try_into().unwrap();
        rig.answer(&ask, QUEUED);
        if by_keeper {
            assert!(rig.waits(&mut next));
            rig.grant(&release);
            let (ask, waited) = rig.next_request();
            assert_eq!(waited, 20);
            rig.answer(&ask, QUEUED);
        }
        assert!(rig.is_busy(&mut next));
    }
}

#[test]
fn call_that_tries_once_fails_at_the_third_failure_or_after_the_timeout() {
    let mut rig = Rig::new();
    let mut failing = rig.waiter(&["k"], plain(), ONCE);
    for _ in 0..3 {
        assert!(rig.waits(&mut failing));
        let ask = rig.request();
        rig.fail(&ask, true);
    }
    assert!(failing.woken.take() && rig.failure(&mut failing).contains("it is down"));

    let mut calls = ["slow", "silent"].map(|key| rig.waiter(&[key], plain(), ONCE));
    let ask = rig.sent().remove(0);
    rig.fail(&ask, false);
    rig.pass(TIMEOUT - ms(1));
    assert!(calls.iter_mut().all(|call| rig.waits(call)));
    rig.pass(ms(1));
    let [slow, silent] = calls.map(|mut call| rig.failure(&mut call));
    assert!(slow.contains("it is down") && silent.contains("no answer in 1s"), "{slow}; {silent}");
}

#[test]
fn failures_from_before_a_call_do_not_fail_it() {
    let mut rig = Rig::new();
    let _earlier = rig.waiter(&["k"], plain(), FOREVER);
    for _ in 0..3 {
        let ask = rig.request();
        rig.fail(&ask, true);
    }
    rig.pass(ms(1));
    rig.waiter(&["k"], plain(), ONCE);
}

#[test]
fn body_does_not_start_on_a_grant_that_has_used_half_its_lease() {
    let mut rig = Rig::new();
    let mut call = rig.waiter(&["k"], plain(), FOREVER);
    let ask = rig.request();
    rig.pass(LEASE / 2);
    assert!(rig.waits(&mut call));
    rig.grant(&ask);
    assert!(rig.waits(&mut call));

    // Nor on one that arrives in time, if the call is polled too late.
    let ask = rig.request();
    assert_eq!(ask.0.action, Action::Acquire { attempt: 2 });
    rig.pass(LEASE / 2 - ms(1));
    assert!(rig.waits(&mut call));
    rig.grant(&ask);
    rig.pass(ms(1));
    assert!(rig.waits(&mut call));
    assert_eq!(rig.grant_all(), "release k, acquire k");
    assert!(rig.enters(&mut call));
}

#[test]
fn call_past_its_deadline_goes_back_for_a_stale_grant_only_twice() {
    let mut rig = Rig::new();
    let mut call = rig.waiter(&["k"], Terms { lease: ms(200).into(), ..plain() }, ONCE);
    for setback in 1..=3 {
        rig.grant_all();
        rig.pass(ms(100));
        assert!(setback == 3 || rig.waits(&mut call));
    }
    assert!(rig.failure(&mut call).contains("raise `lease`"));
}

#[test]
fn call_keeps_its_earlier_keys_while_it_waits_and_gives_back_the_later() {
    let mut rig = Rig::new();
    let mut cart = rig.waiter(&["a", "b", "c"], plain(), FOREVER);
    let [a, b, c] = rig.sent().try_into().unwrap();
    rig.grant(&a);
    rig.grant(&c);
    assert!(rig.waits(&mut cart));
    rig.answer(&b, QUEUED);
    assert!(cart.woken.take() && rig.waits(&mut cart));
    assert_eq!(rig.grant_all(), "release c");

    // For longer than an offer lasts that nobody looks at.
    for _ in 0..10 {
        rig.pass(ms(300));
        assert!(cart.woken.take() && rig.waits(&mut cart));
        for sent in rig.sent() {
            assert!(!matches!(sent.0.action, Action::Release { .. }), "{sent:?}");
            if &*sent.0.key == "a" { rig.grant(&sent) } else { rig.answer(&sent, QUEUED) }
        }
    }
    let b = rig.next_request().0;
    rig.grant(&b);
    assert!(rig.waits(&mut cart));
    assert_eq!(rig.grant_all(), "acquire c");
    assert!(rig.enters(&mut cart));
}

#[test]
fn call_does_not_enter_without_an_earlier_key_that_was_taken_from_it_meanwhile() {
    let mut rig = Rig::new();
    let mut cart = rig.waiter(&["a", "b"], plain(), FOREVER);
    let [a, b] = rig.sent().try_into().unwrap();
    rig.grant(&a);
    assert!(rig.waits(&mut cart));
    rig.push(&Notice::Key("a".into()));
    let renewal = rig.request();
    rig.answer(&renewal, Answer::Gone);
    rig.grant(&b);
    assert!(rig.waits(&mut cart));
    assert_eq!(rig.grant_all(), "release a, release b, acquire a, acquire b");
    assert!(rig.enters(&mut cart));
}

#[test]
fn call_asks_for_no_key_past_one_that_this_process_holds() {
    let mut rig = Rig::new();
    let (_holder, _cart) = (rig.holder(plain()), rig.waiter(&["a", "k", "z"], plain(), FOREVER));
    assert_eq!(rig.grant_all(), "acquire a");
}

#[test]
fn readers_ask_in_groups_and_those_that_give_up_make_room() {
    let mut rig = Rig::new();
    let mut readers: Vec<_> =
        (0..300).map(|_| rig.waiter(&["k"], Terms { mode: Mode::Read, ..plain() }, FOREVER)).collect();
    readers.drain(..10).for_each(|reader| rig.cancel(reader));
    assert_eq!([(); 3].map(|()| rig.grant_all().matches("acquire").count()), [128, 128, 34]);
    assert!(readers.iter_mut().all(|reader| rig.enters(reader)));
}

#[test]
fn another_count_of_permits_is_refused_without_a_request() {
    let mut rig = Rig::new();
    let _holder = rig.holder(Terms { mode: Mode::Permits(1), ..plain() });
    let mut other = rig.caller([Slot::new("k".into())].into(), Terms { mode: Mode::Permits(2), ..plain() }, FOREVER);
    assert!(rig.failure(&mut other).contains("permits = 1") && rig.sent().is_empty());
}

#[test]
fn without_a_store_a_permit_is_not_given_twice_and_a_late_poll_still_takes_its_offer() {
    let mut rig = Rig::on(None);
    let permit = |rig: &mut Rig| {
        let mut call = rig.caller([Slot::new("k".into())].into(), Terms { mode: Mode::Permits(3), ..plain() }, ONCE);
        assert!(rig.enters(&mut call));
        call
    };
    let [first, second] = [(); 2].map(|()| permit(&mut rig));
    rig.leave(&first);
    let later = [(); 2].map(|()| permit(&mut rig));
    assert_eq!([&second, &later[0], &later[1]].map(|call| call.slots[0].permit.unwrap()), [1, 0, 2]);

    let [mut late, _next] = [(); 2].map(|()| rig.waiter(&["k"], Terms { mode: Mode::Permits(3), ..plain() }, FOREVER));
    rig.leave(&second);
    rig.table.now = rig.table.now + ms(5000);
    assert!(rig.enters(&mut late));
}
