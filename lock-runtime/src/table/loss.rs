//! How a holder loses its key: by its lease, the store, `max_hold`, `force_release` or shutdown.
//!
//! A loss is final. It tells the call and all that are nested under it, and stops the renewal. The key
//! stays taken until the call lets go or the lease is over, so a loss never makes a second holder.

use lock_core::{
    LockError, LossReason, StoreError,
    lease::{Moment, Term},
};

use super::{
    Event, Id, Slot, Table,
    claims::Stage,
    tickets::{State, Ticket},
    timers::Due,
};
use crate::call::Call;

struct Loss {
    reason: LossReason,
    source: Option<StoreError>,
    stop_at: Moment,
    grace_until: Moment,
    free_at: Moment,
}

impl Table {
    /// A ticket, then the tickets that it is nested under, innermost first.
    pub(super) fn enclosing(&self, id: Id) -> impl Iterator<Item = (Id, &Ticket)> {
        // Only a gate has the id of a ticket.
        let get = |id| self.tickets.get(&id).map(|ticket| (id, &**ticket));
        std::iter::successors(get(id), move |(_, ticket)| get(ticket.entry))
    }

    /// When the passing of time alone could first cost a holding ticket its key.
    pub(super) fn safe_until(&self, id: Id) -> Moment {
        let ends = self.enclosing(id).map(|(_, ticket)| {
            let lost_at = ticket.claim.map_or(Moment::NEVER, |claim| self.claims[&claim].lost_at());
            lost_at.min(ticket.since + ticket.call.terms.max_hold.get())
        });
        ends.min().unwrap_or(Moment::NEVER)
    }

    /// Brings a running call up to date, without relying on the keeper: after a pause it may run later.
    pub fn review(&mut self, call: &Call, slots: &[Slot]) {
        self.tick();
        call.set_safe_until(slots.iter().map(|slot| self.safe_until(slot.ticket)).min().unwrap_or(Moment::NEVER));
    }

    pub(super) fn lose_claim(&mut self, id: Id, reason: LossReason) {
        let claim = self.claims.at(id);
        let owner = claim.owner;
        if self.tickets[&owner].state == State::Offered {
            claim.stage = Stage::Lost;
            return self.dismiss(owner);
        }
        self.lose_now(owner, reason);
    }

    /// Takes the key from a holding ticket.
    pub(super) fn lose_now(&mut self, id: Id, reason: LossReason) {
        let ticket = &self.tickets[&id];
        let last = Term::new(self.now, ticket.call.terms.lease.get());
        let mut loss =
            Loss { reason, source: None, stop_at: self.now, grace_until: last.stop_at(), free_at: last.ends_at() };
        if let Some(claim_id) = ticket.claim {
            let claim = self.claims.at(claim_id);
            if let Some(term) = claim.term() {
                (loss.grace_until, loss.free_at) = (term.stop_at(), term.ends_at());
                if reason == LossReason::Expired {
                    loss.stop_at = term.stop_at();
                    loss.source = self.entries[&claim.entry].failure.as_ref().map(|failure| failure.error.clone());
                }
            }
            claim.stage = Stage::Lost;
            self.timers.clear(&mut claim.timer, Due::Claim(claim_id));
        }
        self.lose(id, &loss);
    }

    fn lose(&mut self, id: Id, loss: &Loss) {
        let Some(ticket) = self.tickets.get_mut(&id) else { return };
        ticket.call.limit_grace(if loss.reason == LossReason::Gone { self.now } else { loss.grace_until });
        let revoked = loss.reason == LossReason::Revoked;
        if revoked {
            ticket.keep_until = Moment::START;
        }
        match &mut ticket.state {
            State::Holding => ticket.state = State::Lost { free_at: loss.free_at, revoked },
            State::Lost { revoked: known, .. } => return *known |= revoked,
            _ => return,
        }
        let key = self.entries[&ticket.entry].key.to_string();
        let error = LockError::Lost { key, reason: loss.reason, source: loss.source.clone() };
        // The time that a failing lease leaves a body does not reach past its `max_hold`.
        let stop_at = loss.stop_at.min(ticket.since + ticket.call.terms.max_hold.get());
        let event = if ticket.call.fail(error, stop_at) { Event::Lost } else { Event::Stop };
        self.effects.events.push(event(ticket.call.clone()));
        self.timers.set(&mut ticket.timer, Due::Ticket(id), stop_at);

        self.dismiss_outsiders(id);
        let nested = self.entries.get(&id).map(|gate| gate.members.clone()).unwrap_or_default();
        nested
            .into_iter()
            .for_each(|member| self.lose(member, &Loss { stop_at, source: loss.source.clone(), ..*loss }));
    }

    /// `force_release` on a table without a store. Returns how many holders there were.
    pub fn revoke(&mut self, key: &str, token: Option<i64>) -> usize {
        let mut holders = self.names.get(key).map(|entry| self.entries[entry].members.clone()).unwrap_or_default();
        holders.retain(|id| token.is_none_or(|token| token == self.tickets[id].token));
        for &id in &holders {
            match self.tickets[&id].state {
                State::Holding | State::Lost { .. } => self.lose_now(id, LossReason::Revoked),
                _ => self.dismiss(id),
            }
        }
        holders.len()
    }

    /// Refuses a manager's waiting and future calls, but for re-entries.
    pub fn close(&mut self, manager: u32) {
        if !self.closing.contains(&manager) {
            self.closing.push(manager);
        }
        let outside = |ticket: &Ticket| matches!(ticket.state, State::Waiting | State::Asking | State::Offered);
        self.outermost(manager, outside).into_iter().rev().for_each(|id| self.dismiss(id));
    }

    /// Takes the keys from a manager's running calls.
    pub fn cancel(&mut self, manager: u32) {
        for id in self.outermost(manager, |ticket| ticket.state == State::Holding) {
            self.lose_now(id, LossReason::Shutdown);
        }
    }

    /// Whether a call of this manager is inside.
    pub fn has_holders(&self, manager: u32) -> bool {
        self.tickets.values().any(|ticket| ticket.call.terms.manager == manager && ticket.state != State::Kept)
    }

    /// Whether the store has yet to hear of a release.
    pub fn has_claims(&self) -> bool {
        !self.claims.is_empty()
    }

    /// A manager's tickets that are not nested, in order of arrival.
    fn outermost(&self, manager: u32, wanted: impl Fn(&Ticket) -> bool) -> Vec<Id> {
        let own = |ticket: &Ticket| ticket.call.terms.manager == manager && !self.entries[&ticket.entry].is_gate;
        let mut ids: Vec<Id> = self.tickets.iter().filter(|(_, t)| own(t) && wanted(t)).map(|(id, _)| *id).collect();
        ids.sort_unstable();
        ids
    }
}
