//! Who in this process holds and waits for which key, and what the store must be told.
//!
//! The table is a state machine under one mutex. It does no I/O, reads no clock and wakes nothing: the
//! engine sets the time, calls one method, and carries out the [`Effects`] after unlocking.
//!
//! - A **ticket** is one call's interest in one key ([`tickets`]).
//! - An **entry** is one key's local queue, first come first served. Tickets whose modes go together
//!   leave the queue and become its members.
//! - A **claim** is a member's acquisition at the store ([`claims`], [`answers`]). It passes to the next
//!   ticket where it can, so a process asks once however many of its calls wait.
//! - A **gate** is the entry in which the calls nested under one ticket take turns. It has that ticket's
//!   id. Gates, and all entries of a table without a store, grant by themselves.

mod answers;
mod claims;
mod entering;
mod indexes;
mod loss;
mod outbox;
mod queue;
mod registry;
mod report;
#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
mod tickets;
mod timers;

use std::{sync::Arc, task::Waker, time::Duration};

use lock_core::lease::Moment;
use rand::{SeedableRng, rngs::SmallRng};
use smallvec::SmallVec;
use uuid::Uuid;

use self::{
    claims::Claim,
    indexes::Indexes,
    outbox::Outbox,
    registry::Registry,
    tickets::{Entry, Ticket},
    timers::{Due, Timers},
};
pub(crate) use self::{
    claims::HAND_OVER_WINDOW,
    entering::{Entering, Slot, Slots, Step},
    outbox::{KEEPER, LaneId},
};
use crate::call::Call;

/// Names a ticket, an entry or a claim. Ids rise, so they also give the order of arrival. None is zero.
pub(crate) type Id = u64;

/// What the table needs to know of its store.
pub(crate) struct Remote {
    pub client: Uuid,
    pub request_timeout: Duration,
    pub claims_lapse: bool,
}

pub(crate) struct Table {
    /// The time of the step being taken.
    pub now: Moment,
    /// Where the requests that this step causes are sent from.
    pub lane: LaneId,
    pub effects: Effects,
    remote: Option<Remote>,
    last_id: Id,
    /// The last token of a table without a store.
    last_token: i64,
    /// The managers that are shutting down.
    closing: Vec<u32>,
    /// The entries that are not gates.
    names: Registry<Arc<str>, Id>,
    entries: Registry<Id, Box<Entry>>,
    tickets: Registry<Id, Box<Ticket>>,
    claims: Registry<Id, Box<Claim>>,
    /// For each entry that grants permits by itself, while any is taken.
    permits: Registry<Id, Indexes>,
    outboxes: Vec<Outbox>,
    timers: Timers,
    jitter: SmallRng,
}

/// What must be done once the table is unlocked.
#[derive(Default)]
pub(crate) struct Effects {
    pub wakers: SmallVec<[Waker; 2]>,
    pub events: Vec<Event>,
    /// Joins `wakers` unless the caller takes the lane's turn itself.
    own_lane: Option<Waker>,
}

pub(crate) enum Event {
    /// The call has just lost its first key.
    Lost(Arc<Call>),
    /// The body of a call that lost a key must now stop.
    Stop(Arc<Call>),
    LongHold(Arc<Call>, Arc<str>, Duration),
}

impl Table {
    /// Tokens start above `last_token`, which also seeds the jitter.
    pub fn new(remote: Option<Remote>, last_token: i64) -> Self {
        Self {
            now: Moment::START,
            lane: KEEPER,
            effects: Effects::default(),
            remote,
            last_id: 0,
            last_token,
            closing: Vec::new(),
            names: Registry::default(),
            entries: Registry::default(),
            tickets: Registry::default(),
            claims: Registry::default(),
            permits: Registry::default(),
            outboxes: vec![Outbox::new(KEEPER)],
            timers: Timers::default(),
            jitter: SmallRng::seed_from_u64(last_token.cast_unsigned()),
        }
    }

    /// Does all that has come due.
    pub fn tick(&mut self) {
        let lane = std::mem::replace(&mut self.lane, KEEPER);
        while let Some(due) = self.timers.pop(self.now) {
            match due {
                Due::Ticket(id) => self.ticket_due(id),
                Due::Claim(id) => self.claim_due(id),
                Due::Lane(id) => self.lane_due(id),
            }
        }
        self.lane = lane;
    }

    /// When to tick next. `waker` is woken if something comes due earlier.
    pub fn plan(&mut self, waker: &Waker) -> Moment {
        self.timers.plan(waker)
    }

    /// Ends a step.
    pub fn take_effects(&mut self) -> Option<Effects> {
        for waker in [self.timers.take_alarm(), self.effects.own_lane.take()].into_iter().flatten() {
            self.effects.wakers.push(waker);
        }
        let none = self.effects.wakers.is_empty() && self.effects.events.is_empty();
        (!none).then(|| std::mem::take(&mut self.effects))
    }

    /// Whether nothing is held, wanted or left to release.
    pub fn is_idle(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether more than one call may have something to send.
    pub fn is_crowded(&self) -> bool {
        self.claims.len() > 1
    }

    fn next_id(&mut self) -> Id {
        self.last_id += 1;
        self.last_id
    }

    pub fn request_timeout(&self) -> Duration {
        self.remote.as_ref().map_or(Duration::ZERO, |remote| remote.request_timeout)
    }
}
