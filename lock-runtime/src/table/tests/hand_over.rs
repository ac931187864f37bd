//! Passing a claim from call to call.

use super::*;

/// How many of 100 calls in line one grant serves, if the first leaves when the grant is this old.
fn served_by_one_grant(age: Duration) -> usize {
    let mut rig = Rig::new();
    let first = rig.holder(plain());
    let mut line: Vec<_> = (0..100).map(|_| rig.waiter(&["k"], plain(), FOREVER)).collect();
    rig.pass(age);
    rig.leave(&first);
    let mut tokens = vec![first.slots[0].token];
    for next in &mut line {
        if !rig.enters(next) {
            break;
        }
        tokens.push(next.slots[0].token);
        rig.leave(next);
    }
    assert_eq!(rig.grant_all(), "release k, acquire k");
    assert_eq!(tokens, Vec::from_iter((64..).take(tokens.len())));
    tokens.len()
}

#[test]
fn grant_serves_fewer_calls_the_older_it_is() {
    assert_eq!([0, 9, 10, 49, 50].map(|age| served_by_one_grant(ms(age))), [64, 64, 16, 16, 1]);
}

#[test]
fn only_plain_exclusive_calls_with_one_lease_share_a_grant() {
    let others = [
        Terms { lease: (LEASE * 2).into(), ..plain() },
        Terms { min_hold: ms(1).into(), ..plain() },
        Terms { mode: Mode::Read, ..plain() },
    ];
    for (first, second) in others.into_iter().flat_map(|other| [(plain(), other), (other, plain())]) {
        let mut rig = Rig::new();
        let (holder, mut next) = (rig.holder(first), rig.waiter(&["k"], second, FOREVER));
        rig.leave(&holder);
        assert!(rig.waits(&mut next));
        assert_eq!(rig.grant_all(), "release k, acquire k");
    }
}

#[test]
fn grant_that_has_used_half_its_lease_is_not_handed_over() {
    let mut rig = Rig::new();
    let [mut first, mut next] = [(); 2].map(|()| rig.waiter(&["k"], plain(), FOREVER));
    let ask = rig.request();
    rig.pass(LEASE / 2 - ms(1));
    assert!(rig.waits(&mut first) && rig.waits(&mut next));
    rig.grant(&ask);
    assert!(rig.enters(&mut first));
    rig.pass(ms(1));
    assert!(rig.leave(&first).is_some() && rig.waits(&mut next));
}

#[test]
fn store_soon_hears_of_a_holder_that_was_handed_the_key() {
    let mut rig = Rig::new();
    let (first, mut next) = (rig.holder(plain()), rig.waiter(&["k"], plain(), FOREVER));
    assert_eq!(rig.leave(&first), None);
    assert!(next.woken.take() && rig.enters(&mut next));
    let (renewal, waited) = rig.next_request();
    assert_eq!((renewal.0.action, waited), (Action::Renew { token: 65, permit: None, held_for: ms(50) }, 50));
    rig.grant(&renewal);
    assert_eq!(rig.next_request().1, 1000);
}

#[test]
fn revocation_that_answers_one_holder_does_not_reach_the_next() {
    let mut rig = Rig::new();
    let (first, mut next) = (rig.holder(plain()), rig.waiter(&["k"], plain(), FOREVER));
    rig.push(&Notice::Key("k".into()));
    let renewal = rig.request();
    rig.leave(&first);
    rig.answer(&renewal, Answer::Revoked);
    assert_eq!(rig.grant_all(), "release k, acquire k");
    assert!(rig.enters(&mut next));
    assert_eq!((next.slots[0].token, next.loss()), (3 * 64, None));
}

#[test]
fn call_that_gives_up_leaves_its_place_at_the_store_to_the_next() {
    let mut rig = Rig::new();
    let [first, mut next] = [(); 2].map(|()| rig.waiter(&["k"], plain(), FOREVER));
    let ask = rig.request();
    rig.cancel(first);
    assert!(rig.sent().is_empty());
    rig.grant(&ask);
    assert!(rig.enters(&mut next));
}

#[test]
fn key_that_a_nested_call_keeps_is_released_with_its_min_hold_and_not_handed_over() {
    let mut rig = Rig::new();
    let (outer, mut next) = (rig.holder(plain()), rig.waiter(&["k"], plain(), FOREVER));
    let slots = [Slot { under: outer.slots[0].ticket, ..Slot::new("k".into()) }];
    let mut inner = rig.caller(slots.into(), Terms { min_hold: ms(500).into(), ..plain() }, FOREVER);
    assert!(rig.enters(&mut inner));
    rig.pass(ms(5));
    rig.leave(&inner);
    assert!(rig.leave(&outer).is_some() && rig.waits(&mut next));
    assert_eq!(rig.sent()[0].0.keep, ms(495));
}
