//! The local queue of each key.
//!
//! Tickets are admitted strictly in order of arrival. A grant belongs to a call only once that call is
//! polled: until then it is an offer, which passes on if the call has stopped being polled.

use std::{sync::Arc, task::Waker, time::Duration};

use lock_core::{Mode, Occupancy, StoreError, lease::Moment};
use smallvec::SmallVec;

use super::{
    Event, Id, Table,
    claims::Releases,
    queue::Queue,
    timers::{Due, Timer},
};
use crate::call::Call;

/// How often a waiting call is woken, to show that it is still polled. All the calls that are not, in
/// every process, then lapse together and not one after another.
pub(super) const PROBE: Duration = Duration::from_millis(300);
/// How long after a call's last poll an offer to it passes on.
const LAPSE: Duration = Duration::from_millis(1200);
/// The most claims that one key has waiting at the store.
const MAX_ASKING: u32 = 128;

pub(super) struct Ticket {
    pub call: Arc<Call>,
    pub entry: Id,
    /// The call's mode, but `Write` under a permit: the calls nested there share one index.
    pub mode: Mode,
    pub state: State,
    /// Set while the ticket is a member of an entry that the store grants.
    pub claim: Option<Id>,
    pub token: i64,
    pub permit: Option<u32>,
    /// The call's last poll while it waits, and its entry once it holds.
    pub since: Moment,
    /// The end of `min_hold`.
    pub keep_until: Moment,
    pub waker: Option<Waker>,
    /// Whether the call must hear of an answer that is not a grant.
    pub curious: bool,
    /// Whether the call has returned. The ticket stays while a nested call is inside.
    pub left: bool,
    pub timer: Timer,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// In the entry's queue. In every other state the ticket is a member.
    Waiting,
    /// Its claim waits for the store.
    Asking,
    Offered,
    Holding,
    /// It keeps others out until its call lets go, or until `free_at`.
    Lost {
        free_at: Moment,
        revoked: bool,
    },
    /// Without a store: the call has left, and `min_hold` keeps the key.
    Kept,
}

pub(super) struct Entry {
    pub key: Arc<str>,
    pub is_gate: bool,
    pub queue: Queue,
    /// Sorted.
    pub members: SmallVec<[Id; 2]>,
    /// The modes of all members.
    pub admitted: Occupancy,
    /// The modes of the members past `Asking`.
    pub granted: Occupancy,
    /// How many members are `Asking`, and to how many of those the store last said `Queued`.
    pub asking: u32,
    pub queued: u32,
    /// Whether a ticket in `queue` may be curious.
    pub curious: bool,
    pub releases: Releases,
    /// When the store last granted the key to a member.
    pub granted_at: Moment,
    /// The store's last failure on this key, until it next answers.
    pub failure: Option<Box<Failure>>,
}

pub(super) struct Failure {
    pub error: StoreError,
    pub at: Moment,
    /// Whether it came again on new connections, and so was more than one that had gone stale.
    pub repeated: bool,
}

impl Entry {
    pub fn new(key: Arc<str>, is_gate: bool) -> Self {
        Self {
            key,
            is_gate,
            queue: Queue::default(),
            members: SmallVec::new(),
            admitted: Occupancy::default(),
            granted: Occupancy::default(),
            asking: 0,
            queued: 0,
            curious: false,
            releases: Releases::default(),
            granted_at: Moment::START,
            failure: None,
        }
    }
}

impl Table {
    /// Adds a ticket to an entry, in the place that its id gives it.
    pub(super) fn enqueue(&mut self, id: Id, entry_id: Id, call: &Arc<Call>, mode: Mode) {
        let ticket = Ticket {
            call: call.clone(),
            entry: entry_id,
            mode,
            state: State::Waiting,
            claim: None,
            token: 0,
            permit: None,
            since: Moment::NEVER,
            keep_until: Moment::START,
            waker: None,
            curious: false,
            left: false,
            timer: Timer::UNSET,
        };
        self.tickets.insert(id, Box::new(ticket));
        let entry = self.entries.at(entry_id);
        if entry.members.is_empty() && entry.queue.front().is_none() {
            return self.admit(id);
        }
        entry.queue.insert(id);
        self.refuse_contradiction(id);
        self.advance(entry_id);
    }

    /// Notes that the ticket's call is being polled, and wakes it by `wake_at`.
    pub(super) fn attend(&mut self, id: Id, waker: &Waker, wake_at: Moment) {
        let ticket = self.tickets.at(id);
        ticket.since = self.now;
        ticket.waker.get_or_insert_with(|| waker.clone()).clone_from(waker);
        let due = if ticket.state == State::Offered { self.now + LAPSE } else { wake_at };
        self.timers.set(&mut ticket.timer, Due::Ticket(id), due);
    }

    /// Admits whoever can be, and drops the entry if nothing is left of it.
    pub(super) fn advance(&mut self, entry_id: Id) {
        loop {
            let Some(entry) = self.entries.get(&entry_id) else { return };
            let Some(id) = entry.queue.front() else {
                if entry.members.is_empty() && entry.releases.count == 0 {
                    self.remove_entry(entry_id);
                }
                return;
            };
            if self.refuse_contradiction(id) {
                continue;
            }
            let (entry, ticket) = (self.entries.at(entry_id), &self.tickets[&id]);
            // A fair call needs its own place at the store, whatever this process holds.
            let fair = ticket.call.terms.fair && self.remote.is_some() && !entry.is_gate;
            if entry.asking >= MAX_ASKING || !(fair || entry.admitted.admits(ticket.mode)) {
                return;
            }
            entry.queue.remove(id);
            self.admit(id);
        }
    }

    fn admit(&mut self, id: Id) {
        let (entry_id, mode) = self.make_member(id);
        // Only a gate has the id of a ticket.
        let (token, shared_permit) = match self.tickets.get(&entry_id) {
            Some(outer) => (outer.token, outer.permit),
            None if self.remote.is_some() => return self.make_claim(id),
            None => {
                self.last_token += 1;
                (self.last_token, None)
            }
        };
        let permit = shared_permit.or_else(|| self.take_permit(entry_id, mode));
        self.offer(id, token, permit);
    }

    /// Makes a ticket that is out of the queue an `Asking` member.
    pub(super) fn make_member(&mut self, id: Id) -> (Id, Mode) {
        let ticket = self.tickets.at(id);
        let entry = self.entries.at(ticket.entry);
        ticket.state = State::Asking;
        entry.members.insert(entry.members.partition_point(|&earlier| earlier < id), id);
        entry.admitted.add(ticket.mode);
        entry.asking += 1;
        (ticket.entry, ticket.mode)
    }

    /// An index for a member of an entry that grants by itself.
    fn take_permit(&mut self, entry_id: Id, mode: Mode) -> Option<u32> {
        matches!(mode, Mode::Permits(_)).then(|| self.permits.entry(entry_id).or_default().take())
    }

    /// Fails a waiting ticket whose count of permits differs from the members'.
    fn refuse_contradiction(&mut self, id: Id) -> bool {
        let ticket = &self.tickets[&id];
        let Mode::Permits(asked) = ticket.mode else { return false };
        match self.entries[&ticket.entry].members.first().map(|member| self.tickets[member].mode) {
            Some(Mode::Permits(found)) if found != asked => self.refuse(id, StoreError::permits_differ(asked, found)),
            _ => return false,
        }
        true
    }

    /// Fails the call of a ticket that is not inside. The caller sees to its claim and advances the entry.
    pub(super) fn refuse(&mut self, id: Id, error: StoreError) {
        let ticket = &self.tickets[&id];
        ticket.call.fail(error.for_key(&self.entries[&ticket.entry].key), self.now);
        let waker = self.unlink(id).and_then(|ticket| ticket.waker);
        self.effects.wakers.extend(waker);
    }

    /// Gives an `Asking` ticket the key, for its call to take.
    pub(super) fn offer(&mut self, id: Id, token: i64, permit: Option<u32>) {
        let ticket = self.tickets.at(id);
        let entry = self.entries.at(ticket.entry);
        (ticket.state, ticket.token, ticket.permit) = (State::Offered, token, permit);
        entry.asking -= 1;
        entry.granted.add(ticket.mode);
        self.effects.wakers.extend(ticket.waker.take());
        self.timers.set(&mut ticket.timer, Due::Ticket(id), ticket.since + LAPSE);
        let entry_id = ticket.entry;
        if entry.curious && self.is_blocked_here(entry_id) {
            self.wake_curious(entry_id);
        }
    }

    /// Whether a member that has the key keeps the whole queue waiting.
    pub(super) fn is_blocked_here(&self, entry_id: Id) -> bool {
        let entry = &self.entries[&entry_id];
        entry.queue.front().is_some_and(|front| !entry.granted.admits(self.tickets[&front].mode))
    }

    pub(super) fn wake_curious(&mut self, entry_id: Id) {
        let entry = self.entries.at(entry_id);
        if std::mem::take(&mut entry.curious) {
            for id in entry.queue.iter() {
                let ticket = self.tickets.at(id);
                self.effects.wakers.extend(ticket.waker.take_if(|_| ticket.curious));
            }
        }
    }

    /// The call lets go of a key that it holds or wants. Returns the claim that is being released.
    pub fn leave(&mut self, id: Id) -> Option<Id> {
        self.tickets.get_mut(&id)?.left = true;
        if self.entries.contains_key(&id) {
            // The gate takes this ticket with it when its last member leaves.
            self.dismiss_outsiders(id);
            return None;
        }
        let ticket = self.tickets.at(id);
        if ticket.keep_until > self.now && ticket.claim.is_none() {
            ticket.state = State::Kept;
            self.timers.set(&mut ticket.timer, Due::Ticket(id), ticket.keep_until);
            // Without a keeper, the first waiter times the end of it.
            if let Some(front) = self.entries[&ticket.entry].queue.front() {
                self.effects.wakers.extend(self.tickets.at(front).waker.take());
            }
            return None;
        }
        self.remove_ticket(id)
    }

    /// Removes a ticket that is not inside and wakes its call, which asks again or finds out why not.
    pub(super) fn dismiss(&mut self, id: Id) {
        if let Some(ticket) = self.tickets.get_mut(&id) {
            self.effects.wakers.extend(ticket.waker.take());
            self.remove_ticket(id);
        }
    }

    /// Dismisses the tickets of an entry that are not inside, last first so that none is admitted.
    pub(super) fn dismiss_outsiders(&mut self, entry_id: Id) {
        let Some(entry) = self.entries.get(&entry_id) else { return };
        let offered = entry.members.iter().filter(|member| self.tickets[member].state == State::Offered);
        let outsiders: Vec<Id> = offered.copied().chain(entry.queue.iter()).collect();
        outsiders.into_iter().rev().for_each(|id| self.dismiss(id));
    }

    fn unlink(&mut self, id: Id) -> Option<Box<Ticket>> {
        let mut ticket = self.tickets.remove(&id)?;
        self.timers.clear(&mut ticket.timer, Due::Ticket(id));
        let entry = self.entries.at(ticket.entry);
        if ticket.state == State::Waiting {
            entry.queue.remove(id);
        } else {
            entry.members.remove(entry.members.partition_point(|&earlier| earlier < id));
            entry.admitted.remove(ticket.mode);
            if let (Mode::Permits(_), Some(index)) = (ticket.mode, ticket.permit)
                && let Some(indexes) = self.permits.get_mut(&ticket.entry)
                && indexes.give_back(index)
            {
                self.permits.remove(&ticket.entry);
            }
            match ticket.state {
                State::Asking => entry.asking -= 1,
                _ => entry.granted.remove(ticket.mode),
            }
        }
        Some(ticket)
    }

    fn remove_ticket(&mut self, id: Id) -> Option<Id> {
        let ticket = self.unlink(id)?;
        let released = ticket.claim.filter(|&claim| ticket.keep_until > self.now || !self.pass_on(claim));
        if let Some(claim) = released {
            self.release(claim, ticket.keep_until);
        }
        self.advance(ticket.entry);
        if self.entries.get(&ticket.entry).is_some_and(|entry| entry.curious) && self.is_blocked_here(ticket.entry) {
            self.wake_curious(ticket.entry);
        }
        released
    }

    fn remove_entry(&mut self, entry_id: Id) {
        let Some(entry) = self.entries.remove(&entry_id) else { return };
        if !entry.is_gate {
            self.names.remove(&entry.key);
        } else if self.tickets.get(&entry_id).is_some_and(|outer| outer.left) {
            self.leave(entry_id);
        }
    }

    pub(super) fn ticket_due(&mut self, id: Id) {
        let ticket = self.tickets.at(id);
        if !self.timers.fires(&mut ticket.timer, Due::Ticket(id), self.now) {
            return;
        }
        match ticket.state {
            State::Waiting | State::Asking => self.effects.wakers.extend(ticket.waker.take()),
            State::Offered | State::Kept => self.dismiss(id),
            State::Holding => self.lose_now(id, lock_core::LossReason::MaxHold),
            State::Lost { free_at, .. } => {
                self.effects.events.push(Event::Stop(ticket.call.clone()));
                if free_at > self.now {
                    self.timers.set(&mut ticket.timer, Due::Ticket(id), free_at);
                } else {
                    self.evict(id);
                }
            }
        }
    }

    /// Leaves for a lost ticket whose time is up, and for all that are nested under it.
    fn evict(&mut self, id: Id) {
        let nested = self.entries.get(&id).map(|gate| gate.members.clone()).unwrap_or_default();
        nested.into_iter().for_each(|member| self.evict(member));
        self.effects.events.extend(self.tickets.get(&id).map(|ticket| Event::Stop(ticket.call.clone())));
        self.leave(id);
    }
}
