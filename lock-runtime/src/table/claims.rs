//! A claim's life at the store: ask, renew, hand over, release, and when to send each again.
//!
//! A first ask, the ask after a push and the release of a call that returns go by the caller's lane. All else
//! is the keeper's, and so is whatever is late or lost: a blocked or finished runtime delays nobody for long.

use std::{ops::Range, sync::Arc, task::Waker, time::Duration};

use lock_core::lease::{Moment, Term};
use rand::RngExt;

use super::{
    Event, Id, LaneId, Table,
    tickets::State,
    timers::{Due, Timer},
};
use crate::{
    call::Call,
    store::{Action, ClaimId, Request},
};

/// How often a claim in line asks again, and how long an ask may go unanswered, in milliseconds.
pub(super) const SLOW_POLL: Range<u64> = 250..400;
/// How long a normal return waits for its release, and how often an unanswered one is repeated.
const RELEASE_WAIT: Duration = Duration::from_millis(250);
/// For how long after it arrives a grant may be handed over. It is also how soon the store hears of a
/// holder that it has not seen: a short one is gone by then, at no cost.
pub(crate) const HAND_OVER_WINDOW: Duration = Duration::from_millis(50);
/// How many calls one grant serves before other processes get a turn.
const TURNS: u8 = 16;
/// Until a grant is this old it serves as many as it has tokens for: changing processes would cost more than they do.
const SHORT_TENURE: Duration = Duration::from_millis(10);
/// A hold of this many leases is reported.
const LONG_HOLD: u32 = 6;

pub(super) struct Claim {
    /// The latest owner's.
    pub call: Arc<Call>,
    pub entry: Id,
    /// The ticket that it serves, unless it is `Releasing`.
    pub owner: Id,
    pub stage: Stage,
    /// The lane in whose outbox it waits.
    pub posted: Option<LaneId>,
    /// How many requests it has written, how many of them never left, and how many may still arrive.
    pub attempts: u32,
    pub unsent: u32,
    pub unanswered: u32,
    /// Failures since the last answer.
    pub failures: u8,
    pub sent_at: Moment,
    pub heard_at: Moment,
    pub timer: Timer,
}

pub(super) enum Stage {
    Asking {
        /// The store last said `Queued`.
        queued: bool,
        /// The last attempt that may have overtaken a release of this process, or zero. `Queued` to it, or to
        /// an earlier one, proves no rival.
        shadowed: u32,
        /// The lane of the step that made it.
        lane: LaneId,
    },
    Held(Tenure),
    /// No longer renewed, and released when its owner goes.
    Lost,
    Releasing {
        keep_until: Moment,
        /// By then the claim has lapsed by itself.
        give_up_at: Moment,
        /// Whether its call has waited long enough.
        overdue: bool,
        sent: bool,
        waker: Option<Waker>,
    },
}

pub(super) struct Tenure {
    /// `None` if the grant cannot lapse.
    pub term: Option<Term>,
    /// The tokens left for hand-overs.
    pub tokens: Range<i64>,
    pub granted_at: Moment,
    pub hand_overs: u8,
    /// The store's record lags behind: the holder has changed, or its `min_hold`.
    pub outdated: bool,
    pub reported_long: bool,
}

impl Tenure {
    fn can_hand_over(&self, now: Moment) -> bool {
        let window = if self.hand_overs < TURNS - 1 { HAND_OVER_WINDOW } else { SHORT_TENURE };
        !self.tokens.is_empty() && now < self.granted_at + window && is_fresh(self.term, now)
    }

    fn hand_over(&mut self) -> Option<i64> {
        self.hand_overs = self.hand_overs.saturating_add(1);
        self.tokens.next()
    }
}

impl Claim {
    pub fn is_queued(&self) -> bool {
        matches!(self.stage, Stage::Asking { queued: true, .. })
    }

    pub fn term(&self) -> Option<Term> {
        match &self.stage {
            Stage::Held(tenure) => tenure.term,
            _ => None,
        }
    }

    pub fn lost_at(&self) -> Moment {
        self.term().map_or(Moment::NEVER, Term::lost_at)
    }

    /// The term that renewals are timed by. A grant that cannot lapse is renewed to learn of a revocation.
    pub fn schedule(&self) -> Term {
        self.term().unwrap_or(Term::new(self.heard_at, self.call.terms.lease.get()))
    }
}

/// The releases of one entry that the store has not answered.
#[derive(Default)]
pub(super) struct Releases {
    pub count: u32,
    by: Senders,
}

#[derive(Default, PartialEq)]
enum Senders {
    #[default]
    None,
    One(LaneId),
    Several,
}

impl Releases {
    pub fn sent_by(&mut self, lane: LaneId) {
        self.by = if self.all_precede(lane) { Senders::One(lane) } else { Senders::Several };
    }

    /// Whether they all reach the store before what this lane sends next.
    fn all_precede(&self, lane: LaneId) -> bool {
        self.by == Senders::None || self.by == Senders::One(lane)
    }
}

impl Table {
    /// Starts asking the store for an `Asking` ticket.
    pub(super) fn make_claim(&mut self, owner: Id) {
        let id = self.next_id();
        let ticket = self.tickets.at(owner);
        ticket.claim = Some(id);
        let claim = Claim {
            call: ticket.call.clone(),
            entry: ticket.entry,
            owner,
            stage: Stage::Asking { queued: false, shadowed: 0, lane: self.lane },
            posted: None,
            attempts: 0,
            unsent: 0,
            unanswered: 0,
            failures: 0,
            sent_at: self.now,
            heard_at: Moment::START,
            timer: Timer::UNSET,
        };
        self.claims.insert(id, Box::new(claim));
        self.post(id);
        self.send_again_at(id, self.now + Duration::from_millis(SLOW_POLL.start));
    }

    /// Passes a claim whose owner has gone to the first waiter, if it can serve that call.
    pub(super) fn pass_on(&mut self, id: Id) -> bool {
        let claim = self.claims.at(id);
        let entry = self.entries.at(claim.entry);
        let Some(heir) = entry.queue.front().filter(|_| entry.members.is_empty()) else { return false };
        let ticket = self.tickets.at(heir);
        if !claim.call.terms.can_hand_to(&ticket.call.terms) {
            return false;
        }
        let token = match &mut claim.stage {
            Stage::Asking { .. } => None,
            Stage::Held(tenure) if tenure.can_hand_over(self.now) => tenure.hand_over(),
            _ => return false,
        };
        entry.queue.remove(heir);
        (claim.owner, claim.call, ticket.claim) = (heir, ticket.call.clone(), Some(id));
        self.make_member(heir);
        if let Some(token) = token {
            self.follow_up(id);
            self.offer(heir, token, None);
        }
        true
    }

    /// Whether a body may start on the ticket's grant.
    pub(super) fn is_fresh(&self, ticket: Id) -> bool {
        self.tickets[&ticket].claim.is_none_or(|claim| is_fresh(self.claims[&claim].term(), self.now))
    }

    /// Renews soon, if the grant is still held by then.
    pub(super) fn follow_up(&mut self, id: Id) {
        let claim = self.claims.at(id);
        if let Stage::Held(tenure) = &mut claim.stage {
            tenure.outdated = true;
            let due = claim.timer.due().min(self.now + HAND_OVER_WINDOW);
            self.timers.set(&mut claim.timer, Due::Claim(id), due);
        }
    }

    /// Ends a claim whose owner has gone. The caller advances the entry.
    pub(super) fn release(&mut self, id: Id, keep_until: Moment) {
        self.set_queued(id, false);
        let lapses = self.remote.as_ref().is_some_and(|remote| remote.claims_lapse);
        let timeout = self.request_timeout();
        let claim = self.claims.at(id);
        self.entries.at(claim.entry).releases.count += 1;
        if claim.attempts == claim.unsent {
            return self.remove_claim(id);
        }
        let terms = &claim.call.terms;
        let lapsed_at = (claim.sent_at + timeout + terms.lease.get().max(terms.min_hold.get())).max(self.now + timeout);
        let give_up_at = if lapses { lapsed_at } else { Moment::NEVER };
        claim.stage = Stage::Releasing { keep_until, give_up_at, overdue: false, sent: false, waker: None };
        (claim.posted, claim.failures) = (None, 0);
        self.post(id);
        self.send_again_at(id, self.now + RELEASE_WAIT);
    }

    /// Forgets a claim that was counted as a release. The caller advances the entry.
    pub(super) fn remove_claim(&mut self, id: Id) {
        let Some(mut claim) = self.claims.remove(&id) else { return };
        self.timers.clear(&mut claim.timer, Due::Claim(id));
        let releases = &mut self.entries.at(claim.entry).releases;
        releases.count -= 1;
        if releases.count == 0 {
            releases.by = Senders::None;
        }
        if let Stage::Releasing { waker, .. } = claim.stage {
            self.effects.wakers.extend(waker);
        }
    }

    /// Whether a returning call still waits for this release. If so, it is woken when that ends.
    pub fn is_releasing(&mut self, id: Id, caller: Option<&Waker>) -> bool {
        match self.claims.get_mut(&id).map(|claim| &mut claim.stage) {
            Some(Stage::Releasing { overdue: false, waker, .. }) => *waker = caller.cloned(),
            _ => return false,
        }
        true
    }

    pub(super) fn set_queued(&mut self, id: Id, to: bool) {
        let claim = self.claims.at(id);
        if let Stage::Asking { queued, .. } = &mut claim.stage {
            let entry = self.entries.at(claim.entry);
            entry.queued = entry.queued + u32::from(to) - u32::from(std::mem::replace(queued, to));
        }
    }

    /// Has the keeper send the claim's next request then, unless the grant is lost before.
    pub(super) fn send_again_at(&mut self, id: Id, at: Moment) {
        let claim = self.claims.at(id);
        let due = at.min(claim.lost_at());
        self.timers.set(&mut claim.timer, Due::Claim(id), due);
    }

    pub(super) fn jittered(&mut self, millis: Range<u64>) -> Duration {
        Duration::from_millis(self.jitter.random_range(millis))
    }

    /// The request that the claim sends now.
    pub(super) fn write_request(&mut self, id: Id) -> Option<Request> {
        let client = self.remote.as_ref()?.client;
        let claim = self.claims.at(id);
        let entry = &self.entries[&claim.entry];
        let terms = &claim.call.terms;
        let (action, keep, again) = match &mut claim.stage {
            Stage::Lost => return None,
            Stage::Asking { shadowed, .. } => {
                if !entry.releases.all_precede(self.lane) {
                    *shadowed = claim.attempts + 1;
                }
                let again = Duration::from_millis(SLOW_POLL.end);
                (Action::Acquire { attempt: claim.attempts + 1 }, terms.min_hold.get(), Some(again))
            }
            Stage::Held(tenure) => {
                let ticket = &self.tickets[&claim.owner];
                let (held_for, keep) = match ticket.state {
                    State::Offered => (Duration::ZERO, terms.min_hold.get()),
                    _ => (self.now - ticket.since, ticket.keep_until - self.now),
                };
                // The answer, which may be a revocation, is about this holder. So the grant serves no other.
                (tenure.outdated, tenure.tokens) = (false, 0..0);
                if held_for >= terms.lease.get() * LONG_HOLD && !std::mem::replace(&mut tenure.reported_long, true) {
                    self.effects.events.push(Event::LongHold(claim.call.clone(), entry.key.clone(), held_for));
                }
                let again = claim.schedule().retry_after().min(Duration::from_secs(1));
                (Action::Renew { token: ticket.token, permit: ticket.permit, held_for }, keep, Some(again))
            }
            Stage::Releasing { keep_until, sent, .. } => {
                let (in_doubt, repeat) = (claim.unanswered > 0, std::mem::replace(sent, true));
                (Action::Release { in_doubt, repeat }, *keep_until - self.now, None)
            }
        };
        let request = Request {
            action,
            key: entry.key.clone(),
            claim: ClaimId { client, serial: id },
            mode: terms.mode,
            lease: terms.lease.get(),
            keep,
            fair: terms.fair,
            origin: terms.origin,
        };
        if let Some(again) = again {
            claim.attempts += 1;
            claim.unanswered += 1;
            claim.sent_at = self.now;
            self.send_again_at(id, self.now + again);
        }
        Some(request)
    }

    pub(super) fn claim_due(&mut self, id: Id) {
        let claim = self.claims.at(id);
        if !self.timers.fires(&mut claim.timer, Due::Claim(id), self.now) {
            return;
        }
        if self.now >= claim.lost_at() {
            return self.lose_claim(id, lock_core::LossReason::Expired);
        }
        // The request sets the timer again when it is sent. This one is for if it cannot be.
        let mut again = Moment::NEVER;
        if let Stage::Releasing { give_up_at, overdue, waker, .. } = &mut claim.stage {
            if self.now >= *give_up_at {
                let entry = claim.entry;
                self.remove_claim(id);
                return self.advance(entry);
            }
            *overdue = true;
            self.effects.wakers.extend(waker.take());
            again = self.now + RELEASE_WAIT;
        }
        self.post(id);
        self.send_again_at(id, again);
    }
}

pub(super) fn is_fresh(term: Option<Term>, now: Moment) -> bool {
    term.is_none_or(|term| now < term.stale_at())
}
