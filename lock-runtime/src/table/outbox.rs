//! The claims that have something to say, by the lane that is to say it.
//!
//! A request is written only when its lane is ready to send. So it is current, its lease counts from
//! the true moment of sending, and a claim that ends before then costs the store nothing.

use std::{collections::VecDeque, task::Waker};

use lock_core::lease::Moment;

use super::{
    Id, Table,
    claims::Stage,
    registry::SPARE,
    timers::{Due, Timer},
};
use crate::store::Request;

pub(crate) type LaneId = u32;

/// The keeper's lane, which is always there.
pub(crate) const KEEPER: LaneId = 0;

pub(super) struct Outbox {
    lane: LaneId,
    /// Releases and renewals. Here and in `asks`, a claim that has ended or changed lanes is skipped.
    urgent: VecDeque<Id>,
    asks: VecDeque<Id>,
    waker: Option<Waker>,
    /// How many requests the lane waits for. Short of that, only `timer` wakes it.
    wanted: usize,
    timer: Timer,
}

impl Outbox {
    pub fn new(lane: LaneId) -> Self {
        Self { lane, urgent: VecDeque::new(), asks: VecDeque::new(), waker: None, wanted: 1, timer: Timer::UNSET }
    }
}

fn find(outboxes: &mut [Outbox], lane: LaneId) -> &mut Outbox {
    outboxes.iter_mut().find(|outbox| outbox.lane == lane).expect("a lane is used only while it is open")
}

impl Table {
    pub fn open_lane(&mut self) -> LaneId {
        let lane = (1..).find(|&lane| self.outboxes.iter().all(|outbox| outbox.lane != lane)).unwrap_or(KEEPER);
        self.outboxes.push(Outbox::new(lane));
        lane
    }

    /// Leaves a lane's unsent requests to the keeper.
    pub fn close_lane(&mut self, lane: LaneId) {
        let Some(mut outbox) = self.outboxes.extract_if(1.., |outbox| outbox.lane == lane).next() else { return };
        self.timers.clear(&mut outbox.timer, Due::Lane(lane));
        self.effects.wakers.extend(outbox.waker);
        self.lane = KEEPER;
        for id in outbox.urgent.into_iter().chain(outbox.asks) {
            if self.claims.get(&id).is_some_and(|claim| claim.posted == Some(lane)) {
                self.post(id);
            }
        }
    }

    /// Has this step's lane send the claim's next request.
    pub(super) fn post(&mut self, id: Id) {
        self.post_on(self.lane, id);
    }

    /// The same for another lane, or for the keeper's if that one has closed.
    pub(super) fn post_on(&mut self, lane: LaneId, id: Id) {
        let index = self.outboxes.iter().position(|outbox| outbox.lane == lane).unwrap_or(0);
        let (claim, outbox) = (self.claims.at(id), &mut self.outboxes[index]);
        if claim.posted.replace(outbox.lane) == Some(outbox.lane) {
            return;
        }
        match claim.stage {
            Stage::Asking { .. } => outbox.asks.push_back(id),
            Stage::Releasing { .. } => {
                self.entries.at(claim.entry).releases.sent_by(outbox.lane);
                outbox.urgent.push_back(id);
            }
            Stage::Held(_) | Stage::Lost => outbox.urgent.push_back(id),
        }
        if outbox.urgent.len() + outbox.asks.len() >= outbox.wanted {
            let task = outbox.waker.take();
            match &mut self.effects.own_lane {
                own @ None if outbox.lane == self.lane => *own = task,
                _ => self.effects.wakers.extend(task),
            }
        }
    }

    /// The waker of this step's lane, if it was to be woken for the only claim that there is.
    pub fn take_lone_turn(&mut self) -> Option<Waker> {
        self.effects.own_lane.take_if(|_| self.claims.len() == 1)
    }

    /// How many requests this step's lane may have to send, and whether any is a release or a renewal.
    pub fn backlog(&mut self) -> (usize, bool) {
        let outbox = find(&mut self.outboxes, self.lane);
        (outbox.urgent.len() + outbox.asks.len(), !outbox.urgent.is_empty())
    }

    /// The next requests of this step's lane, which counts them as sent now.
    pub fn take_batch(&mut self, most: usize) -> Vec<Request> {
        let mut batch = Vec::with_capacity(most.min(self.backlog().0));
        while batch.len() < most {
            let outbox = find(&mut self.outboxes, self.lane);
            let Some(id) = outbox.urgent.pop_front().or_else(|| outbox.asks.pop_front()) else {
                outbox.urgent.shrink_to(SPARE);
                outbox.asks.shrink_to(SPARE);
                break;
            };
            if self.claims.get_mut(&id).and_then(|claim| claim.posted.take_if(|lane| *lane == self.lane)).is_some() {
                batch.extend(self.write_request(id));
            }
        }
        batch
    }

    /// Wakes this step's lane at `until` or when it has `wanted` requests to send.
    pub fn park_lane(&mut self, waker: &Waker, wanted: usize, until: Moment) {
        let outbox = find(&mut self.outboxes, self.lane);
        outbox.wanted = wanted;
        outbox.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
        self.timers.set(&mut outbox.timer, Due::Lane(self.lane), until);
    }

    pub(super) fn lane_due(&mut self, lane: LaneId) {
        let outbox = find(&mut self.outboxes, lane);
        if self.timers.fires(&mut outbox.timer, Due::Lane(lane), self.now) {
            self.effects.wakers.extend(outbox.waker.take());
        }
    }
}
