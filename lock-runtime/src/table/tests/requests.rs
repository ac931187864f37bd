//! What a claim sends, by which lane, and when it sends again.

use super::*;
use crate::store::ClaimId;

#[test]
fn claim_in_line_asks_again_at_the_slow_poll_or_when_the_store_says() {
    let mut rig = Rig::new();
    let _waiter = rig.waiter(&["k"], plain(), FOREVER);
    let mut ask = rig.sent_by(rig.lane).remove(0);
    for attempt in 2..10 {
        rig.answer(&ask, QUEUED);
        let (next, waited) = rig.next_request();
        assert!(next.0.action == Action::Acquire { attempt } && (250..400).contains(&waited), "{next:?} {waited}");
        ask = next;
    }
    rig.answer(&ask, Answer::Queued { retry_after: Some(ms(7)) });
    assert_eq!(rig.next_request().1, 7);
}

#[test]
fn push_makes_a_waiter_ask_by_its_own_lane_and_a_holder_renew() {
    let mut rig = Rig::new();
    let _waiter = rig.waiter(&["k"], plain(), FOREVER);
    let ask = rig.request();
    rig.answer(&ask, QUEUED);
    rig.push(&Notice::Claim(ClaimId { client: Uuid::max(), ..ask.0.claim }));
    assert!(rig.sent().is_empty());
    let notices = [Notice::Claim(ask.0.claim), Notice::Key("k".into()), Notice::All];
    for notice in &notices {
        rig.push(notice);
        assert_eq!(rig.sent_by(rig.lane).len(), 1);
    }
    // The keeper stands in for a lane that is blocked.
    rig.push(&notices[0]);
    rig.pass(ms(50));
    assert_eq!(rig.sent_by(KEEPER).len(), 1);

    rig.grant(&ask);
    for notice in &notices {
        rig.push(notice);
        assert_eq!(rig.grant_all(), "renew k");
    }
}

#[test]
fn keeper_sends_what_a_blocked_or_closed_lane_has_not() {
    let mut rig = Rig::new();
    let _first = rig.waiter(&["a"], plain(), FOREVER);
    rig.push(&Notice::All);
    rig.pass(ms(249));
    assert!(rig.sent_by(KEEPER).is_empty());
    rig.pass(ms(1));
    assert_eq!((rig.sent_by(KEEPER).len(), rig.sent_by(rig.lane).len()), (1, 0));

    let (_second, lane) = (rig.waiter(&["b"], plain(), FOREVER), rig.lane);
    rig.step(KEEPER, |table| table.close_lane(lane));
    assert_eq!(&*rig.sent_by(KEEPER)[0].0.key, "b");
}

#[test]
fn releases_go_first_and_a_batch_keeps_to_its_size() {
    let mut rig = Rig::new();
    let (holder, _cart) = (rig.holder(plain()), rig.waiter(&["a", "b"], plain(), FOREVER));
    assert_eq!(rig.step(rig.lane, Table::backlog), (2, false));
    rig.leave(&holder);
    assert_eq!(rig.step(rig.lane, Table::backlog), (3, true));
    let batch = rig.step(rig.lane, |table| table.take_batch(2));
    assert_eq!(batch.iter().map(|request| &*request.key).collect::<Vec<_>>(), ["k", "a"]);
}

#[test]
fn release_is_in_doubt_only_if_an_earlier_request_may_still_arrive() {
    let release_after = |fate: fn(&mut Rig, &Sent)| {
        let mut rig = Rig::new();
        let waiter = rig.waiter(&["k"], plain(), FOREVER);
        let ask = rig.request();
        fate(&mut rig, &ask);
        rig.cancel(waiter);
        rig.sent().pop().map(|(release, _)| release.action)
    };
    let release = |in_doubt| Some(Action::Release { in_doubt, repeat: false });
    assert_eq!(release_after(|_, _| {}), release(true));
    assert_eq!(release_after(|rig, ask| rig.fail(ask, false)), release(true));
    assert_eq!(release_after(|rig, ask| rig.answer(ask, QUEUED)), release(false));
    assert_eq!(release_after(|rig, ask| rig.fail(ask, true)), None);
    let answered_after_one_that_never_left = |rig: &mut Rig, ask: &Sent| {
        rig.fail(ask, true);
        let again = rig.request();
        rig.answer(&again, QUEUED);
    };
    assert_eq!(release_after(answered_after_one_that_never_left), release(false));
}

#[test]
fn unanswered_release_is_awaited_briefly_and_repeated_until_the_claim_has_lapsed() {
    let mut rig = Rig::new();
    let holder = rig.holder(plain());
    let (claim, waker) = (rig.leave(&holder).unwrap(), Waker::from(holder.woken.clone()));
    assert!(rig.step(KEEPER, |table| table.is_releasing(claim, Some(&waker))));
    assert_eq!(rig.request().0.action, Action::Release { in_doubt: false, repeat: false });
    for _ in 0..15 {
        let (again, waited) = rig.next_request();
        assert_eq!((again.0.action, waited), (Action::Release { in_doubt: false, repeat: true }, 250));
        assert!(!rig.step(KEEPER, |table| table.is_releasing(claim, None)));
    }
    assert!(holder.woken.take() && rig.table.has_claims());
    // A lease and a timeout after its last ask.
    rig.pass(ms(250));
    assert!(rig.table.is_idle() && !rig.table.has_claims());
}

#[test]
fn failures_are_retried_twice_at_once_and_then_after_a_pause() {
    let mut rig = Rig::new();
    let _waiter = rig.waiter(&["k"], plain(), FOREVER);
    let mut ask = rig.request();
    for _ in 0..2 {
        for pauses in [0..1, 0..1, 100..200, 100..200] {
            rig.fail(&ask, false);
            let (next, waited) = rig.next_request();
            assert!(pauses.contains(&waited), "{waited}");
            ask = next;
        }
        // An answer wipes the slate.
        rig.answer(&ask, QUEUED);
        ask = rig.next_request().0;
    }
}

#[test]
fn failure_of_a_request_older_than_the_last_answer_changes_nothing() {
    let mut rig = Rig::new();
    let _waiter = rig.waiter(&["k"], plain(), FOREVER);
    let (old, new) = (rig.request(), rig.next_request().0);
    rig.answer(&new, QUEUED);
    rig.fail(&old, false);
    assert!(rig.sent().is_empty());
}

#[test]
fn unanswered_renewal_is_repeated_each_tenth_of_the_lease() {
    let mut rig = Rig::new();
    let _holder = rig.holder(plain());
    let [(first, due), (_, again)] = [(); 2].map(|()| rig.next_request());
    assert_eq!([due, again], [1000, 300]);
    // An answer so late that the next renewal is due already still leaves a pause.
    rig.pass(ms(800));
    rig.sent();
    rig.grant(&first);
    assert_eq!(rig.next_request().1, 150);
}

#[test]
fn min_hold_counts_from_entry_and_the_store_is_told_so() {
    let mut rig = Rig::new();
    let mut job = rig.waiter(&["k"], Terms { min_hold: ms(9000).into(), ..plain() }, FOREVER);
    rig.grant_all();
    assert_eq!(rig.next_request().0.0.keep, ms(9000));
    assert!(rig.enters(&mut job));
    let (renewal, waited) = rig.next_request();
    assert_eq!((renewal.0.keep, waited), (ms(8950), 50));
}

#[test]
fn keeper_is_woken_only_for_what_comes_due_before_its_plan() {
    let (mut rig, keeper) = (Rig::new(), Arc::<Flag>::default());
    let waker = Waker::from(keeper.clone());
    assert_eq!(rig.table.plan(&waker), Moment::NEVER);
    let _first = rig.waiter(&["a"], plain(), FOREVER);
    assert!(keeper.take());
    assert_eq!(rig.table.plan(&waker), rig.table.now + ms(250));
    let _second = rig.waiter(&["b"], plain(), FOREVER);
    assert!(!keeper.take());
}

#[test]
fn parked_lane_is_woken_by_the_backlog_that_it_wants_or_at_its_time() {
    let (mut rig, lane) = (Rig::new(), Arc::<Flag>::default());
    let (waker, until) = (Waker::from(lane.clone()), rig.table.now + ms(20));
    rig.step(rig.lane, |table| table.park_lane(&waker, 2, until));
    let _first = rig.waiter(&["a"], plain(), FOREVER);
    assert!(!lane.take() && !rig.table.is_crowded());
    let _second = rig.waiter(&["b"], plain(), FOREVER);
    assert!(lane.take() && rig.table.is_crowded());
    rig.step(rig.lane, |table| table.park_lane(&waker, usize::MAX, until));
    rig.pass(ms(20));
    assert!(lane.take());
}
