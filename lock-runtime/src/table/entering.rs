//! How one call gets all of its keys.
//!
//! Keys are taken in byte order, which rules out a deadlock between calls. To save round trips, a call
//! asks for a whole window of keys at once, and gives back those past the first that is not free. The
//! window then shrinks, so the work stays linear however many keys are taken.

use std::{sync::Arc, task::Waker};

use lock_core::{LockError, Mode, StoreError, lease::Moment};
use smallvec::SmallVec;

use super::{
    Id, Table,
    tickets::{Entry, PROBE, State},
    timers::Due,
};
use crate::{call::Call, store::no_answer};

const SMALLEST_WINDOW: usize = 8;
/// How often a call past its deadline may go back for an offer that has lapsed. Once is a late poll.
const SETBACKS: u8 = 2;
/// How many members are looked at for a guard to blame.
const SUSPECTS: usize = 64;

/// One key of one call.
pub(crate) struct Slot {
    pub key: Arc<str>,
    /// The enclosing call's ticket for this key, to re-enter; or zero.
    pub under: Id,
    /// Zero until the key is first asked for.
    pub ticket: Id,
    pub token: i64,
    pub permit: Option<u32>,
    pub depth: u32,
}

/// Sorted by key, without duplicates.
pub(crate) type Slots = SmallVec<[Slot; 1]>;

impl Slot {
    pub fn new(key: Arc<str>) -> Self {
        Self { key, under: 0, ticket: 0, token: 0, permit: None, depth: 1 }
    }
}

/// A call on its way in.
pub(crate) struct Entering {
    pub call: Arc<Call>,
    slots: Slots,
    pub deadline: Moment,
    /// The slots before `next` have been offered, and those before `end` asked for.
    next: usize,
    end: usize,
    window: usize,
    window_start: usize,
    /// When the call last asked for keys or was offered one.
    asked_at: Moment,
    /// When its tickets were last all kept alive.
    checked_at: Moment,
    setbacks: u8,
}

pub(crate) enum Step {
    /// The call holds all its keys. After any other step but `Pending` it has no tickets.
    Entered,
    /// A table without a keeper must be polled again by then.
    Pending(Moment),
    /// An enclosing call that was to be re-entered has returned, or lost its lock.
    Orphaned,
    Busy {
        key: Arc<str>,
        own_guard: bool,
    },
    Failed(LockError),
}

impl Entering {
    pub fn new(call: Arc<Call>, slots: Slots, now: Moment, deadline: Moment) -> Self {
        let window = slots.len();
        Self {
            call,
            slots,
            deadline,
            next: 0,
            end: 0,
            window,
            window_start: 0,
            asked_at: now,
            checked_at: now,
            setbacks: 0,
        }
    }

    pub fn has_tickets(&self) -> bool {
        self.end > 0
    }

    /// The slots of a call that has entered. Whoever takes them must leave their tickets.
    pub fn finish(&mut self) -> Slots {
        (self.next, self.end) = (0, 0);
        std::mem::take(&mut self.slots)
    }
}

impl Table {
    /// Takes the call as far as it can go now.
    pub fn enter(&mut self, entering: &mut Entering, waker: &Waker) -> Step {
        if self.remote.is_none() {
            // There is no keeper, so callers fire the timers: all but that of an offer they have come to take.
            let next = entering.slots.get(entering.next).map(|slot| slot.ticket);
            if let Some(id) = next.filter(|id| *id != 0 && self.tickets.contains_key(id)) {
                self.attend(id, waker, Moment::NEVER);
            }
            self.tick();
        }
        let step = self.try_enter(entering, waker).unwrap_or_else(|refusal| refusal);
        if !matches!(step, Step::Entered | Step::Pending(_)) {
            self.withdraw(entering, 0);
        }
        step
    }

    /// Gives back the call's keys from `first` on.
    pub fn withdraw(&mut self, entering: &mut Entering, first: usize) {
        for slot in &entering.slots[first..entering.end] {
            self.leave(slot.ticket);
        }
        entering.end = first;
        entering.next = entering.next.min(first);
    }

    fn try_enter(&mut self, entering: &mut Entering, waker: &Waker) -> Result<Step, Step> {
        // Offers seen in this step need no second look.
        let mut unchecked = entering.next;
        loop {
            if let Some(error) = entering.call.error() {
                return Err(Step::Failed(error.clone()));
            }
            let done = entering.next == entering.slots.len();
            if (done && unchecked > 0) || (entering.end > 1 && self.now >= entering.checked_at + PROBE / 2) {
                self.check_offers(entering, waker)?;
                unchecked = 0;
                continue;
            }
            if done {
                self.take_offers(entering);
                return Ok(Step::Entered);
            }
            if entering.next == entering.end {
                self.ask_window(entering, waker)?;
            }
            let id = entering.slots[entering.next].ticket;
            match self.tickets.get(&id).map(|ticket| ticket.state) {
                Some(State::Offered) if self.is_fresh(id) => {
                    if entering.slots.len() > 1 {
                        self.attend(id, waker, Moment::NEVER);
                    }
                    entering.next += 1;
                    entering.asked_at = self.now;
                }
                Some(State::Waiting | State::Asking) => return self.wait(entering, waker),
                _ => self.go_back(entering, entering.next)?,
            }
        }
    }

    /// Keeps the call's tickets alive, and goes back to the first offer that is gone.
    fn check_offers(&mut self, entering: &mut Entering, waker: &Waker) -> Result<(), Step> {
        entering.checked_at = self.now;
        for index in 0..entering.end {
            let id = entering.slots[index].ticket;
            if self.tickets.contains_key(&id) && self.is_fresh(id) {
                self.attend(id, waker, Moment::NEVER);
            } else if index < entering.next {
                return self.go_back(entering, index);
            }
        }
        Ok(())
    }

    /// Starts again from a key whose ticket is gone, or whose grant is too old to start on.
    fn go_back(&mut self, entering: &mut Entering, index: usize) -> Result<(), Step> {
        self.withdraw(entering, index);
        if self.remote.is_none() || self.now < entering.deadline || entering.call.error().is_some() {
            return Ok(());
        }
        entering.setbacks += 1;
        if entering.setbacks <= SETBACKS {
            return Ok(());
        }
        let cause =
            "its grants kept running out before the call could start; raise `lease`, or lock fewer keys at once";
        Err(Step::Failed(StoreError::unavailable(cause).for_key(&entering.slots[index].key)))
    }

    fn ask_window(&mut self, entering: &mut Entering, waker: &Waker) -> Result<(), Step> {
        (entering.asked_at, entering.window_start) = (self.now, entering.next);
        let several = entering.slots.len() > 1;
        for slot in entering.slots.iter_mut().skip(entering.next).take(entering.window) {
            let (entry, mode) = self.entry_for(slot, &entering.call)?;
            if slot.ticket == 0 {
                slot.ticket = self.next_id();
            }
            self.enqueue(slot.ticket, entry, &entering.call, mode);
            entering.end += 1;
            if several {
                let Some(state) = self.tickets.get(&slot.ticket).map(|ticket| ticket.state) else { return Ok(()) };
                self.attend(slot.ticket, waker, Moment::NEVER);
                if state == State::Waiting {
                    return Ok(());
                }
            }
        }
        entering.window = entering.slots.len().min(entering.window * 2);
        Ok(())
    }

    /// The entry that a slot queues in, and its mode there.
    fn entry_for(&mut self, slot: &Slot, call: &Call) -> Result<(Id, Mode), Step> {
        let mut mode = call.terms.mode;
        let id = if slot.under == 0 {
            if self.closing.contains(&call.terms.manager) {
                return Err(Step::Failed(LockError::ShuttingDown { key: slot.key.to_string() }));
            }
            let fresh = self.next_id();
            *self.names.entry(slot.key.clone()).or_insert(fresh)
        } else {
            let outer = self.tickets.get(&slot.under).filter(|outer| outer.state == State::Holding && !outer.left);
            if outer.ok_or(Step::Orphaned)?.permit.is_some() {
                mode = Mode::Write;
            }
            slot.under
        };
        self.entries.entry(id).or_insert_with(|| Box::new(Entry::new(slot.key.clone(), slot.under != 0)));
        Ok((id, mode))
    }

    /// Decides what becomes of a call whose next key is not on offer.
    fn wait(&mut self, entering: &mut Entering, waker: &Waker) -> Result<Step, Step> {
        let id = entering.slots[entering.next].ticket;
        let overdue = self.now >= entering.deadline;
        let ahead = entering.end > entering.next + 1;
        let mut curious = overdue || ahead;
        // While the store is granting this call's keys, or this key to those ahead, it is not silent.
        let progress = entering.asked_at.max(self.entries[&self.tickets[&id].entry].granted_at);
        let last_chance = entering.deadline.max(progress) + self.request_timeout();
        if curious {
            match self.obstacle(id, entering.asked_at) {
                Some(obstacle) if overdue => return Err(obstacle),
                Some(_) => {
                    self.withdraw(entering, entering.next + 1);
                    entering.window = SMALLEST_WINDOW.max(2 * (entering.next - entering.window_start));
                    curious = false;
                }
                None if self.now >= last_chance => {
                    let key = &entering.slots[entering.next].key;
                    return Err(Step::Failed(no_answer(self.request_timeout()).for_key(key)));
                }
                None => {}
            }
        }
        let mut wake_at = (self.now + PROBE).min(if overdue { last_chance } else { entering.deadline });
        self.attend(id, waker, wake_at);
        let ticket = self.tickets.at(id);
        ticket.curious = curious;
        let entry = self.entries.at(ticket.entry);
        entry.curious |= curious && ticket.state == State::Waiting;
        if self.remote.is_none() && entry.queue.front() == Some(id) {
            wake_at = entry.members.iter().map(|member| self.tickets[member].timer.due()).fold(wake_at, Moment::min);
        }
        Ok(Step::Pending(wake_at))
    }

    /// What is known to keep a ticket out. `None` while a first answer is on its way.
    fn obstacle(&self, id: Id, asked_at: Moment) -> Option<Step> {
        let ticket = &self.tickets[&id];
        let entry = &self.entries[&ticket.entry];
        let rival = match ticket.claim {
            Some(claim) => self.claims[&claim].is_queued(),
            None => entry.queued > 0 || self.is_blocked_here(ticket.entry),
        };
        if rival {
            let mut members = entry.members.iter().take(SUSPECTS).map(|member| &self.tickets[member]);
            let own_guard = members.any(|member| member.call.terms.guard && member.state == State::Holding);
            return Some(Step::Busy { key: entry.key.clone(), own_guard });
        }
        let failure = entry.failure.as_ref()?;
        let tried = (failure.repeated && failure.at >= asked_at) || self.now >= asked_at + self.request_timeout();
        tried.then(|| Step::Failed(failure.error.clone().for_key(&entry.key)))
    }

    fn take_offers(&mut self, entering: &mut Entering) {
        let terms = &entering.call.terms;
        let mut safe_until = Moment::NEVER;
        for slot in &mut entering.slots {
            let ticket = self.tickets.at(slot.ticket);
            (ticket.state, ticket.since, ticket.waker) = (State::Holding, self.now, None);
            (slot.token, slot.permit) = (ticket.token, ticket.permit);
            self.timers.set(&mut ticket.timer, Due::Ticket(slot.ticket), self.now + terms.max_hold.get());
            if !terms.min_hold.get().is_zero() {
                self.keep(slot.ticket, self.now + terms.min_hold.get());
            }
            safe_until = safe_until.min(self.safe_until(slot.ticket));
        }
        entering.call.set_safe_until(safe_until);
    }

    /// Keeps the key of a holding ticket taken until then.
    fn keep(&mut self, id: Id, until: Moment) {
        let outermost = self.enclosing(id).last().map_or(id, |(id, _)| id);
        let ticket = self.tickets.at(outermost);
        ticket.keep_until = ticket.keep_until.max(until);
        if let Some(claim) = ticket.claim {
            self.follow_up(claim);
        }
    }
}
