use super::{Rule, check};
use crate::log::{Entry, Event, Injected, Share};

/// A call that is named after its token. Times are in milliseconds.
fn entry(token: i64, share: Share, at: u64) -> Entry {
    let (keys, at) = (vec![("key".to_owned(), token)], at * 1000);
    Entry { call: token as u64, keys, share, asked: at, polled: at, entered: at, ..Entry::default() }
}

fn enter(token: i64, at: u64) -> Event {
    Event::Enter(entry(token, Share::Write, at))
}

fn step(call: u64, at: u64) -> Event {
    Event::Step { call, polled: at * 1000 }
}

fn broken(events: &[Event]) -> Vec<Rule> {
    check(events).violations.iter().map(|violation| violation.rule).collect()
}

#[test]
fn only_readers_and_different_permits_may_overlap() {
    let shares = [Share::Write, Share::Read, Share::Permit { index: 0, of: 2 }, Share::Permit { index: 1, of: 2 }];
    for (first, second) in (0..4).flat_map(|first| (0..4).map(move |second| (first, second))) {
        let enter = |token, share: usize, at| Event::Enter(entry(token, shares[share], at));
        let rules = broken(&[enter(1, first, 0), enter(2, second, 10), step(1, 20), step(2, 30)]);
        let allowed = [(1, 1), (2, 3), (3, 2)].contains(&(first, second));
        assert_eq!(rules.contains(&Rule::SecondHolder), !allowed, "{first} and {second}");
    }
}

#[test]
fn pause_after_the_check_is_no_overlap_and_its_write_is_fenced() {
    let write = |call| Event::Write { call };
    let verdict = check(&[enter(1, 0), enter(2, 1000), step(2, 1010), write(2), step(1, 5), write(1)]);
    assert!(verdict.violations.is_empty());
    assert_eq!((verdict.updates, verdict.fenced), (1, 1));
}

#[test]
fn pause_before_the_first_line_is_no_overlap() {
    let late = Event::Enter(Entry { entered: 1_010_000, ..entry(1, Share::Write, 0) });
    assert_eq!(broken(&[enter(2, 1000), late, step(2, 1020)]), []);
}

#[test]
fn poll_after_a_pause_is_an_overlap_even_if_the_rival_has_left() {
    assert!(broken(&[enter(1, 0), enter(2, 1000), step(1, 2000)]).contains(&Rule::SecondHolder));
}

#[test]
fn token_must_be_above_every_earlier_writer() {
    assert_eq!(broken(&[enter(5, 0), enter(3, 10), enter(4, 20), enter(6, 30)]), [Rule::TokenOrder; 2]);
}

#[test]
fn repeated_token_loses_an_update() {
    let twin = Event::Enter(Entry { call: 9, ..entry(1, Share::Write, 10) });
    let rules = broken(&[enter(1, 0), twin, Event::Write { call: 9 }, Event::Write { call: 1 }]);
    assert_eq!(rules, [Rule::TokenOrder, Rule::LostUpdate]);
}

#[test]
fn permit_must_be_below_the_count() {
    assert_eq!(broken(&[Event::Enter(entry(1, Share::Permit { index: 2, of: 2 }, 0))]), [Rule::PermitIndex]);
}

#[test]
fn body_must_stop_at_max_hold() {
    let hung = Event::Enter(Entry { max_hold: Some(100_000), ..entry(1, Share::Write, 0) });
    assert_eq!(broken(&[hung.clone(), step(1, 100)]), []);
    assert_eq!(broken(&[hung, step(1, 101)]), [Rule::MaxHold]);
}

#[test]
fn only_a_loss_of_data_cuts_min_hold_short() {
    let job = || Event::Enter(Entry { min_hold: Some(100_000), ..entry(1, Share::Write, 0) });
    let fault = |loses_data, struck| {
        Event::Fault(Injected { name: String::new(), struck, healed: struck + 1, loses_data, combined: false })
    };
    assert_eq!(broken(&[job(), enter(2, 100)]), []);
    assert_eq!(broken(&[job(), fault(true, 10_000), enter(2, 50)]), []);
    assert_eq!(broken(&[job(), fault(false, 10_000), enter(2, 50), fault(true, 60_000)]), [Rule::MinHold]);
}

#[test]
fn unexplained_error_is_a_violation() {
    assert_eq!(broken(&[Event::Surprise { error: String::new() }]), [Rule::Surprise]);
}
