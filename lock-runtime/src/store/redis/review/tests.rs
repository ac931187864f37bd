//! The rules that take too long, or too much luck, to show on a server.

use super::*;
use crate::store::redis::Endpoint;

const START: u64 = 1_800_000_000_000;
const LEASE: u64 = 10_000;

fn reading(after: u64, mark: Option<Mark>) -> Reading {
    let info = Info { run: 1, history: 10, ..Info::default() };
    Reading { now: START + after, mark, info: Some(info), ..Reading::default() }
}

fn memory(mark: Mark, seat: Option<Seat>) -> Memory {
    Memory { mark, seat, flushes: 0, forecast: Forecast { asked: boot_time::Instant::now(), time: START } }
}

fn client(new_id: u64, known: Option<Mark>) -> Reviewer {
    let memory = known.map(|mark| memory(mark, None));
    Reviewer { memory, highest: 0, latest: u64::MAX, lease: LEASE, inherited: 0, new_id }
}

fn first() -> Mark {
    review(&reading(0, None), &client(1, None))
}

#[test]
fn mark_is_read_back_and_a_second_review_changes_nothing() {
    assert_eq!(Mark::parse(&first().to_text()), Some(first()));
    assert_eq!(review(&reading(5000, Some(first())), &client(2, Some(first()))), first());
}

#[test]
fn survivor_that_speaks_late_stops_grants_but_cannot_reassert() {
    let newcomers = review(&reading(60_000, None), &client(2, None));
    let speak = |after| review(&reading(after, Some(newcomers)), &client(3, Some(first())));
    let (prompt, late) = (speak(60_500), speak(62_000));
    assert_eq!((prompt.quiet_until, prompt.reassert_until), (START + 70_000, START + 70_000));
    assert_eq!((late.quiet_until, late.reassert_until), (START + 70_000, START + 60_000 + FIRST_QUIET));
}

#[test]
fn long_lease_is_remembered_while_it_can_run_and_then_forgotten() {
    let mut mark = review(&reading(ROTATION, Some(first())), &Reviewer { lease: ROTATION, ..client(2, None) });
    for (after, longest) in [(ROTATION + 1, ROTATION), (2 * ROTATION + 1, ROTATION), (2 * ROTATION + 2, LEASE)] {
        mark = review(&reading(after, Some(mark)), &client(2, None));
        assert_eq!(mark.longest(), longest);
    }
}

/// The mark after a restart from a snapshot, if `INFO` has these lines.
fn restarted(after: u64, lines: &str) -> Mark {
    let info = Info::parse(&format!("run_id:222222222222\n{lines}"), &Endpoint::Unix(String::new()), false).ok();
    review(&Reading { info, sequence: Some(START as i64 * 1000), ..reading(after, Some(first())) }, &client(2, None))
}

#[test]
fn old_restart_is_not_quiet_even_in_the_millisecond_of_its_review() {
    let mark = restarted(60_000, &format!("server_time_usec:{}\nuptime_in_seconds:31", (START + 60_000) * 1000));
    assert_eq!((mark.quiet_until, mark.reassert_until), (START + 40_000, START + 40_000));
}

#[test]
fn stall_before_info_does_not_shorten_the_quiet_period_of_a_restart() {
    let mark = restarted(60_000, &format!("server_time_usec:{}\nuptime_in_seconds:6", (START + 65_000) * 1000));
    assert_eq!(mark.quiet_until, START + 70_000);
    assert_eq!(restarted(60_000, "uptime_in_seconds:6").quiet_until, START + 70_000);
}

#[test]
fn restart_only_looks_old_if_the_clock_has_jumped_since() {
    let lines = format!("run_id:222222222222\nserver_time_usec:{}\nuptime_in_seconds:31", (START + 60_000) * 1000);
    let info = Info::parse(&lines, &Endpoint::Unix(String::new()), false).ok();
    let reading = Reading { info, sequence: Some(START as i64 * 1000), ..reading(60_000, Some(first())) };
    assert_eq!(review(&reading, &surprised(2, first())).quiet_until, START + 70_000);
}

#[test]
fn replica_that_has_gone_is_never_forgotten() {
    let seen = review(&Reading { has_replica: true, ..reading(0, None) }, &client(1, None));
    let year = 365 * 24 * 60 * 60 * 1000;
    assert_eq!(review(&reading(year, Some(seen)), &client(2, None)).replica_seen, START);
}

#[test]
fn flush_is_a_loss_even_while_the_anchor_moves() {
    let at = |anchor, flushes| {
        let mut reading = Reading { seat: Some(Seat { node: 7, anchor }), ..reading(60_000, None) };
        reading.info.as_mut().unwrap().flushes = flushes;
        reading
    };
    let mark = review(&Reading { now: START, ..at(100, 0) }, &client(1, None));
    let reviewer = Reviewer { memory: Some(memory(mark, at(100, 0).seat)), ..client(2, None) };
    assert_eq!(review(&at(99, 0), &reviewer).quiet_until, mark.quiet_until);
    assert_eq!(review(&at(99, 1), &reviewer).quiet_until, START + 70_000);
}

/// A client that expects no later time than `START`.
fn surprised(new_id: u64, known: Mark) -> Reviewer {
    Reviewer { latest: START, ..client(new_id, Some(known)) }
}

#[test]
fn each_jump_begins_one_mark_which_keeps_the_replicas() {
    let seen = review(&Reading { has_replica: true, ..reading(0, None) }, &client(1, None));
    let jumped = review(&reading(60_000, Some(seen)), &surprised(2, seen));
    assert_eq!((jumped.cause, jumped.since, jumped.replica_seen), (Cause::Jump, START + 60_000, START));
    assert_eq!(review(&reading(61_000, Some(jumped)), &surprised(3, seen)), jumped);
    assert_eq!(review(&reading(90_000, Some(jumped)), &surprised(3, jumped)).since, START + 90_000);
}

#[test]
fn jump_is_a_rollback_to_a_reader_that_ignores_the_last_number() {
    let jumped = review(&reading(60_000, Some(first())), &surprised(2, first()));
    let text = jumped.to_text();
    assert_eq!(Mark::parse(&text), Some(jumped));
    assert_eq!(Mark::parse(text.strip_suffix("1 ").unwrap()), Some(Mark { cause: Cause::Rollback, ..jumped }));
}

#[test]
fn clock_of_another_node_is_no_jump() {
    let on = |node, after, mark| Reading { seat: Some(Seat { node, anchor: 1 }), ..reading(after, mark) };
    let (old, new) = (review(&on(7, 0, None), &client(1, None)), review(&on(8, 60_000, None), &client(2, None)));
    assert_eq!(review(&on(8, 61_000, Some(new)), &surprised(3, old)).id, new.id);
}
