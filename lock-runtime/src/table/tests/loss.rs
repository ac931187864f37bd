//! What a loss does to a holder, to the calls under it and to those behind it.

use super::*;

fn heir(rig: &mut Rig, outer: &Caller) -> Caller {
    let mut inner = rig.nested(outer);
    assert!(rig.enters(&mut inner));
    inner
}

#[test]
fn lease_that_runs_out_tells_then_stops_then_frees() {
    let mut rig = Rig::new();
    let (start, outer) = (rig.table.now, rig.holder(plain()));
    let (inner, mut next) = (heir(&mut rig, &outer), rig.waiter(&["k"], plain(), FOREVER));
    rig.pass(ms(2399));
    assert_eq!(outer.loss(), None);
    rig.pass(ms(1));
    for caller in [&outer, &inner] {
        assert_eq!(caller.loss(), Some(LossReason::Expired));
        assert_eq!([caller.entering.call.stop_at(), caller.entering.call.grace_until()], [start + ms(2700); 2]);
    }
    rig.pass(ms(599));
    assert!(rig.waits(&mut next) && rig.sent().is_empty());
    rig.pass(ms(1));
    assert_eq!(rig.grant_all(), "release k, acquire k");
    assert!(rig.enters(&mut next));
}

#[test]
fn renewal_that_is_answered_after_the_loss_does_not_undo_it() {
    let mut rig = Rig::new();
    let holder = rig.holder(plain());
    let renewal = rig.next_request().0;
    // The keeper has not run, as after a pause.
    rig.table.now = rig.table.now + ms(1400);
    rig.grant(&renewal);
    assert_eq!(holder.loss(), Some(LossReason::Expired));
}

#[test]
fn vanished_key_leaves_no_grace_and_a_revoked_one_ends_its_min_hold() {
    for (answer, reason, grace, keep) in
        [(Answer::Gone, LossReason::Gone, 0, 8950), (Answer::Revoked, LossReason::Revoked, 2650, 0)]
    {
        let mut rig = Rig::new();
        let holder = rig.holder(Terms { min_hold: ms(9000).into(), ..plain() });
        let renewal = rig.next_request().0;
        rig.answer(&renewal, answer);
        let (call, now) = (&holder.entering.call, rig.table.now);
        assert_eq!((holder.loss(), call.stop_at(), call.grace_until()), (Some(reason), now, now + ms(grace)));
        rig.leave(&holder);
        assert_eq!(rig.request().0.keep, ms(keep));
    }
}

#[test]
fn max_hold_of_the_outer_call_stops_a_nested_one_whose_lease_is_running_out() {
    let mut rig = Rig::new();
    let (start, outer) = (rig.table.now, rig.holder(Terms { max_hold: ms(2500).into(), ..plain() }));
    let inner = heir(&mut rig, &outer);
    rig.pass(ms(2400));
    assert_eq!([&outer, &inner].map(|caller| caller.entering.call.stop_at()), [start + ms(2500); 2]);
}

#[test]
fn nested_call_that_is_not_inside_does_not_enter_once_the_outer_has_lost_or_left() {
    for loses in [true, false] {
        let mut rig = Rig::new();
        let outer = rig.holder(plain());
        let (inside, mut outside) = (heir(&mut rig, &outer), rig.nested(&outer));
        assert!(rig.waits(&mut outside));
        if loses {
            rig.step(KEEPER, |table| table.cancel(0))
        } else {
            assert_eq!(rig.leave(&outer), None)
        }
        rig.leave(&inside);
        assert!(outside.woken.take() && matches!(rig.poll(&mut outside), Step::Orphaned));
    }
}

#[test]
fn shutdown_touches_only_its_own_manager() {
    let mut rig = Rig::new();
    let reader = |manager| Terms { mode: Mode::Read, manager, ..plain() };
    let [ours, theirs] = [1, 2].map(|manager| rig.holder(reader(manager)));
    let [mut refused, mut other] = [1, 2].map(|manager| rig.waiter(&["k"], Terms { manager, ..plain() }, FOREVER));
    rig.step(KEEPER, |table| table.close(1));
    assert!(refused.woken.take() && rig.failure(&mut refused).contains("shutting down") && rig.waits(&mut other));
    assert_eq!(ours.loss(), None);
    rig.step(KEEPER, |table| table.cancel(1));
    assert_eq!([ours.loss(), theirs.loss()], [Some(LossReason::Shutdown), None]);
    assert!(rig.table.has_holders(1));
    rig.leave(&ours);
    assert!(!rig.table.has_holders(1) && rig.table.has_holders(2));
}

#[test]
fn without_a_store_a_holder_is_revoked_by_its_token_also_after_another_loss() {
    let mut rig = Rig::on(None);
    let mut holder = rig.caller([Slot::new("k".into())].into(), Terms { max_hold: ms(5).into(), ..plain() }, ONCE);
    assert!(rig.enters(&mut holder));
    rig.pass(ms(5));
    let token = holder.slots[0].token;
    for (token, revoked) in [(token + 1, false), (token, true)] {
        assert_eq!(rig.step(KEEPER, |table| table.revoke("k", Some(token))), usize::from(revoked));
        let lock = rig.table.inspect("k", &crate::store::Client::new(), std::time::SystemTime::now());
        assert_eq!(lock.unwrap().holders[0].revoked, revoked);
    }
}
