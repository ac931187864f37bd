//! Decides what a primary's mark should be, from what the server says and what the client remembers.
//!
//! Any client that finds a sign of loss begins a new mark, quiet until the old leases are over. A client
//! that finds no mark and remembers none cannot tell a first start from a loss. It begins one that is quiet
//! for a moment only, in which every client that does remember lengthens it.

use super::{
    forecast::Forecast,
    info::Info,
    mark::{Cause, Mark},
};

/// How long survivors have to speak. Those that hold a lock look at the mark several times in it.
pub(super) const FIRST_QUIET: u64 = 900;
/// For how long after a promotion the old primary may still be vouched for, until the news has spread.
const FAILOVER_MARGIN: u64 = 2000;
/// The longest lease that there can be.
const ROTATION: u64 = lock_core::limits::LEASE.end().as_secs() * 1000;

/// A primary's place in a Cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seat {
    pub node: u64,
    /// The slot that its helper keys are in. It changes as slots move, and each has a mark of its own.
    pub anchor: u16,
}

/// One look at a primary.
#[derive(Clone, Debug, Default)]
pub(super) struct Reading {
    pub now: u64,
    pub mark: Option<Mark>,
    /// `None` if the gate is missing, as after its eviction.
    pub sequence: Option<i64>,
    /// `None` if the server refuses `INFO`.
    pub info: Option<Info>,
    pub has_replica: bool,
    pub seat: Option<Seat>,
}

/// What a client keeps of its last review.
#[derive(Clone, Copy, Debug)]
pub(super) struct Memory {
    pub mark: Mark,
    pub seat: Option<Seat>,
    pub flushes: u64,
    pub forecast: Forecast,
}

/// The client's side of a review.
#[derive(Clone, Copy, Debug)]
pub(super) struct Reviewer {
    pub memory: Option<Memory>,
    /// The highest sequence that it had seen before the reading.
    pub highest: i64,
    /// What its memory's forecast said once the reading had arrived.
    pub latest: u64,
    /// The longest lease that it is about to use.
    pub lease: u64,
    /// What is left of the quiet period of a node that has given this one slots.
    pub inherited: u64,
    /// The id for a new mark.
    pub new_id: u64,
}

impl Reading {
    pub fn was_promoted(&self) -> bool {
        self.info.as_ref().is_some_and(|info| info.earlier_history != 0)
    }

    /// Whether the server has been the primary, in one process, since it had this mark.
    fn reigns_since(&self, mark: &Mark) -> bool {
        let same_process =
            |info: &Info| info.run == mark.run && [0, mark.earlier_history].contains(&info.earlier_history);
        self.seat.is_none_or(|seat| seat.node == mark.node)
            && self.info.as_ref().is_none_or(|info| info.run == 0 || mark.run == 0 || same_process(info))
    }

    /// Whether the mark is another node's, and has only come here with its slot.
    fn is_stray(&self, mark: &Mark) -> bool {
        self.seat.is_some_and(|seat| seat.node != mark.node)
            && self.info.as_ref().is_some_and(|info| mark.run != 0 && mark.history != info.earlier_history)
    }

    /// Whether the server has forgotten sequences that it gave. The nodes of a Cluster each have their own.
    fn is_behind(&self, highest: i64) -> bool {
        // Only an eviction takes the gate alone, and `INFO` shows that better.
        self.sequence.map_or(self.info.is_none(), |sequence| self.seat.is_none() && sequence < highest)
    }

    /// Whether the server's clock has jumped since the client's last review, and no other client has said so.
    fn shows_new_jump(&self, reviewer: &Reviewer) -> bool {
        let Some(Memory { mark: known, .. }) = reviewer.memory else { return false };
        let tells_of_it = |mark: Mark| mark.id != known.id && matches!(mark.cause, Cause::Jump | Cause::Rollback);
        // Any other process may have another clock.
        self.now > reviewer.latest && self.reigns_since(&known) && !self.mark.is_some_and(tells_of_it)
    }

    /// Whether slots have moved since `memory`, and the node has lost nothing.
    fn has_only_moved(&self, memory: &Memory) -> bool {
        (self.seat != memory.seat || self.mark.is_some_and(|mark| self.is_stray(&mark)))
            && self.reigns_since(&memory.mark)
            && self.info.as_ref().is_none_or(|info| info.flushes == memory.flushes)
    }
}

pub(super) fn review(reading: &Reading, reviewer: &Reviewer) -> Mark {
    let found = reading.mark.filter(|mark| !reading.is_stray(mark));
    let mut mark = match reviewer.memory {
        Some(memory) if reading.has_only_moved(&memory) && !reading.shows_new_jump(reviewer) => {
            carry_over(found.filter(|mark| reading.reigns_since(mark)), &memory.mark)
        }
        _ => check_for_loss(found, reading, reviewer),
    };
    if reviewer.inherited > 0 && reading.now + reviewer.inherited > mark.quiet_until {
        (mark.cause, mark.quiet_until) = (Cause::Inherited, reading.now + reviewer.inherited);
    }
    note_leases(&mut mark, reading.now, reviewer.lease);
    note_server(&mut mark, reading);
    mark
}

/// Gives the mark in a new anchor slot what the old one knew.
fn carry_over(found: Option<Mark>, known: &Mark) -> Mark {
    let mut mark = found.unwrap_or(*known);
    if mark.id != known.id && mark.cause == Cause::First || known.quiet_until > mark.quiet_until {
        (mark.cause, mark.since) = (known.cause, known.since);
        (mark.quiet_until, mark.reassert_until) = (known.quiet_until, known.reassert_until);
    }
    mark.evicted_until = mark.evicted_until.max(known.evicted_until);
    mark.earlier_lease = mark.earlier_lease.max(known.longest());
    mark
}

fn check_for_loss(found: Option<Mark>, reading: &Reading, reviewer: &Reviewer) -> Mark {
    let now = reading.now;
    let remembered = reviewer.memory.map(|memory| memory.mark);
    let begin = |cause, since, old: Mark| Mark {
        id: reviewer.new_id,
        cause,
        since,
        quiet_until: if cause == Cause::First { now + FIRST_QUIET } else { 0 },
        reassert_until: if cause == Cause::First { now + FIRST_QUIET } else { now },
        evicted: reading.info.as_ref().map_or(0, |info| info.evicted),
        earlier_lease: old.longest(),
        rotated: now,
        ..Mark::default()
    };
    let mut mark = match found {
        _ if reading.shows_new_jump(reviewer) => {
            let old = found.or(remembered).unwrap_or_default();
            // No lock is put back. The client's clock may have stood still instead, while others held its keys.
            Mark { replica_seen: old.replica_seen, reassert_until: 0, ..begin(Cause::Jump, now, old) }
        }
        None => begin(Cause::First, now, Mark::default()),
        Some(old) if !reading.reigns_since(&old) => match &reading.info {
            Some(info) if !reading.was_promoted() => {
                // The old leases began before this process did, unless the data was copied here later.
                // A clock that has jumped since makes that look longer ago.
                let start = info.started_by.filter(|_| now <= reviewer.latest).map_or(now, |start| start.min(now));
                let is_older = reading.sequence.is_some_and(|sequence| sequence as u64 / 1000 <= start);
                begin(Cause::Restart, if is_older { start } else { now }, old)
            }
            _ => begin(Cause::Promotion, now, old),
        },
        Some(old) if reading.is_behind(reviewer.highest) => begin(Cause::Rollback, now, old),
        Some(mark) => mark,
    };

    let found_loss = mark.id == reviewer.new_id && mark.cause != Cause::First;
    if found_loss || remembered.is_some_and(|known| known.id != mark.id) {
        let known = remembered.unwrap_or_default();
        if mark.cause == Cause::First {
            mark.cause = Cause::Emptied;
        }
        mark.earlier_lease = mark.earlier_lease.max(known.longest());
        let failed_over = mark.cause == Cause::Promotion || reading.was_promoted() || known.replica_seen != 0;
        let margin = if failed_over { FAILOVER_MARGIN } else { 0 };
        mark.quiet_until = mark.quiet_until.max(mark.since + mark.longest().max(reviewer.lease) + margin);
        // A survivor that speaks after grants have resumed stops further ones, but cannot have its lock back.
        if now <= mark.reassert_until {
            mark.reassert_until = mark.quiet_until;
        }
    }
    mark
}

fn note_leases(mark: &mut Mark, now: u64, lease: u64) {
    if now > mark.rotated + ROTATION {
        (mark.earlier_lease, mark.lease, mark.rotated) = (mark.lease, 0, now);
    }
    mark.lease = mark.lease.max(lease);
}

fn note_server(mark: &mut Mark, reading: &Reading) {
    let now = reading.now;
    if reading.has_replica && now > mark.replica_seen + ROTATION {
        mark.replica_seen = now;
    } else if !reading.has_replica && reading.seat.is_some() {
        // A Cluster lists a replica until it is removed. Anywhere else, one that has gone may have been promoted.
        mark.replica_seen = 0;
    }
    mark.node = reading.seat.map_or(0, |seat| seat.node);

    let Some(info) = &reading.info else { return };
    if info.evicted != mark.evicted && mark.run != 0 {
        mark.evicted_until = mark.evicted_until.max(now + mark.longest());
    }
    (mark.may_evict, mark.evicted) = (info.eviction.is_some(), info.evicted);
    (mark.run, mark.history, mark.earlier_history) = (info.run, info.history, info.earlier_history);
}

#[cfg(test)]
mod tests;
