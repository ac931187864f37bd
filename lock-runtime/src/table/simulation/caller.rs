//! The simulated calls.

use std::{sync::Arc, task::Waker, time::Duration};

use lock_core::{FOREVER, LockError, LossReason, Mode, lease::Moment};
use rand::{RngExt, seq::IndexedRandom};

use super::{KEEPER, REQUEST_TIMEOUT, Weather, World, millis};
use crate::{
    call::{Call, Terms},
    table::{
        Entering, Slot, Slots, Step,
        tests::{Flag, plain},
    },
};

pub(super) const MIN_HOLD: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outcome {
    Finished,
    Dropped,
    Lost,
    Busy,
    Unavailable,
    Conflict,
    Orphaned,
}

pub(super) struct Caller {
    process: usize,
    call: Arc<Call>,
    /// The caller that it is nested under. It may outlive that one, as an heir does.
    outer: Option<usize>,
    /// Filled on entry.
    slots: Slots,
    state: State,
    woken: Arc<Flag>,
    alarm: Moment,
    /// It is not polled before then.
    stalled_until: Moment,
    drop_at: Moment,
}

enum State {
    Entering(Entering),
    Inside { until: Moment },
    Over(Outcome),
}

impl Caller {
    pub fn outcome(&self) -> Option<Outcome> {
        if let State::Over(outcome) = self.state { Some(outcome) } else { None }
    }
}

/// A key, the caller nested under (if any), the caller that stands there, and its mode and permit.
type Standing = (Arc<str>, Option<usize>, usize, Mode, Option<u32>);

impl World {
    pub(super) fn add_caller(&mut self) {
        let inside: Vec<usize> = (0..self.callers.len()).filter(|&index| self.may_run(index)).collect();
        let rng = &mut self.rng;
        let outer = inside.choose(rng).copied().filter(|_| rng.random_bool(0.3));
        let modes = [Mode::Write, Mode::Write, Mode::Write, Mode::Write, Mode::Read, Mode::Read, Mode::Permits(2)];
        let mut mode = if rng.random_bool(0.02) { Mode::Permits(3) } else { modes[rng.random_range(0..modes.len())] };
        let (process, slots) = match outer.map(|outer| &self.callers[outer]) {
            Some(outer) => {
                mode = Some(mode).filter(|&mode| outer.call.terms.mode.covers(mode)).unwrap_or(outer.call.terms.mode);
                let nested = |slot: &Slot| Slot { under: slot.ticket, ..Slot::new(slot.key.clone()) };
                (outer.process, outer.slots.iter().take(rng.random_range(1..3)).map(nested).collect())
            }
            None => {
                let mut keys: Vec<&str> = ["a", "b", "c"].into_iter().filter(|_| rng.random_bool(0.25)).collect();
                keys.extend(keys.is_empty().then_some("a"));
                let slots: Slots = keys.into_iter().map(|key| Slot::new(key.into())).collect();
                (rng.random_range(0..self.processes.len()), slots)
            }
        };
        let troubled = self.weather != Weather::Fair;
        let call = Arc::new(Call::new(Terms {
            mode,
            lease: Duration::from_millis(if rng.random_bool(0.8) { 1500 } else { 400 }).into(),
            min_hold: if mode != Mode::Read && rng.random_bool(0.05) { MIN_HOLD } else { Duration::ZERO }.into(),
            max_hold: if troubled && rng.random_bool(0.1) { millis(rng, 300) } else { Duration::MAX }.into(),
            fair: rng.random_bool(0.15),
            ..plain()
        }));
        let wait = [Duration::ZERO, millis(rng, 100), millis(rng, 3000), FOREVER, FOREVER][rng.random_range(0..5)];
        self.callers.push(Caller {
            process,
            state: State::Entering(Entering::new(call.clone(), slots, self.now, self.now + wait)),
            call,
            outer,
            slots: Slots::new(),
            woken: Arc::default(),
            alarm: Moment::START,
            stalled_until: Moment::START,
            drop_at: if rng.random_bool(0.2) { self.now + millis(rng, 150) } else { Moment::NEVER },
        });
    }

    pub(super) fn step_caller(&mut self, index: usize) {
        let (now, caller) = (self.now, &mut self.callers[index]);
        if caller.outcome().is_some()
            || now < caller.stalled_until
            || now < self.processes[caller.process].blocked_until
        {
            return;
        }
        if self.weather != Weather::Fair && self.rng.random_bool(0.001) {
            caller.stalled_until = now + millis(&mut self.rng, 3000);
        } else if now >= caller.drop_at {
            self.end(index, Outcome::Dropped);
        } else if let State::Inside { until } = caller.state {
            self.step_body(index, until);
        } else if caller.woken.take() || now >= caller.alarm {
            self.poll(index);
        }
    }

    fn poll(&mut self, index: usize) {
        let (now, caller) = (self.now, &mut self.callers[index]);
        let process = &mut self.processes[caller.process];
        let State::Entering(entering) = &mut caller.state else { return };
        let waker = Waker::from(caller.woken.clone());
        let outcome = match process.step(now, process.lane, |table| table.enter(entering, &waker)) {
            Step::Entered => {
                caller.slots = entering.finish();
                let longest = if self.rng.random_bool(0.05) { 2500 } else { 12 };
                caller.state = State::Inside { until: now + millis(&mut self.rng, longest) };
                return self.check_tokens(index);
            }
            Step::Pending(wake_at) => {
                if self.weather == Weather::Fair {
                    assert!(now < entering.deadline + REQUEST_TIMEOUT / 2, "a call waited long past its deadline");
                }
                caller.alarm = if self.weather == Weather::Memory { wake_at } else { Moment::NEVER };
                return;
            }
            Step::Orphaned => Outcome::Orphaned,
            Step::Busy { .. } => Outcome::Busy,
            Step::Failed(LockError::Conflict { .. }) => Outcome::Conflict,
            Step::Failed(LockError::Unavailable { .. }) if self.weather == Weather::Foul => Outcome::Unavailable,
            Step::Failed(error) => panic!("{error}"),
        };
        let waited_out = now >= entering.deadline;
        assert!(waited_out || !matches!(outcome, Outcome::Busy | Outcome::Unavailable), "gave up early");
        caller.state = State::Over(outcome);
    }

    fn step_body(&mut self, index: usize, until: Moment) {
        let caller = &self.callers[index];
        if self.now >= caller.call.safe_until() {
            self.processes[caller.process].step(self.now, KEEPER, |table| table.review(&caller.call, &caller.slots));
        }
        if self.now >= caller.call.stop_at() {
            let by_choice = matches!(caller.call.error(), Some(LockError::Lost { reason: LossReason::MaxHold, .. }));
            assert!(by_choice || self.weather == Weather::Foul, "{:?}", caller.call.error());
            self.end(index, Outcome::Lost);
        } else if self.now >= until {
            self.end(index, Outcome::Finished);
        }
    }

    fn end(&mut self, index: usize, outcome: Outcome) {
        let caller = &mut self.callers[index];
        let process = &mut self.processes[caller.process];
        let lane = if outcome == Outcome::Dropped { KEEPER } else { process.lane };
        process.step(self.now, lane, |table| match std::mem::replace(&mut caller.state, State::Over(outcome)) {
            State::Entering(mut entering) => table.withdraw(&mut entering, 0),
            _ => caller.slots.iter().for_each(|slot| _ = table.leave(slot.ticket)),
        });
    }

    /// Whether the body would be polled now without a look at the table, or after one.
    pub(super) fn may_run(&self, index: usize) -> bool {
        let Caller { state, call, slots, process, .. } = &self.callers[index];
        let reviewed = || slots.iter().all(|slot| self.now < self.processes[*process].table.safe_until(slot.ticket));
        matches!(state, State::Inside { .. })
            && self.now < call.stop_at()
            && (call.error().is_some() || self.now < call.safe_until() || reviewed())
    }

    /// Where a caller stands for each of its keys, and where the callers around it do.
    pub(super) fn standings(&self, index: usize) -> Vec<Standing> {
        let mut standings = Vec::new();
        for member in std::iter::successors(Some(index), |&member| self.callers[member].outer) {
            let Caller { outer, call, slots, .. } = &self.callers[member];
            let under_permit = outer.is_some_and(|outer| self.callers[outer].slots[0].permit.is_some());
            let mode = if under_permit { Mode::Write } else { call.terms.mode };
            let shared = slots.iter().filter(|slot| self.callers[index].slots.iter().any(|own| own.key == slot.key));
            standings.extend(shared.map(|slot| (slot.key.clone(), *outer, member, mode, slot.permit)));
        }
        standings
    }

    /// A body never counts on more time than the store has given it.
    pub(super) fn check_validity(&self, index: usize) {
        let Caller { slots, process, call, .. } = &self.callers[index];
        for slot in slots.iter().filter(|_| self.weather != Weather::Memory && call.error().is_none()) {
            let believed = self.processes[*process].table.safe_until(slot.ticket);
            assert!(believed <= self.granted_until(&slot.key, slot.token), "a body may outlast its grant");
        }
    }

    fn check_tokens(&mut self, index: usize) {
        let Caller { outer, call, slots, .. } = &self.callers[index];
        for (at, slot) in slots.iter().enumerate() {
            if let Some(outer) = *outer {
                assert_eq!(slot.token, self.callers[outer].slots[at].token);
            } else if call.terms.mode == Mode::Write {
                assert!(self.tokens.insert(slot.key.clone(), slot.token) < Some(slot.token), "a token did not rise");
            }
        }
        self.check_exclusion();
    }
}
