//! The table's deadlines.
//!
//! Most deadlines move later several times and never fire. So a timer is filed again only when it moves
//! earlier, or when its old time comes.

use std::{collections::BTreeSet, task::Waker};

use lock_core::lease::Moment;

use super::{Id, LaneId};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Due {
    Claim(Id),
    Ticket(Id),
    Lane(LaneId),
}

/// The deadline of one ticket, claim or lane.
pub(super) struct Timer {
    due: Moment,
    /// Where it stands in [`Timers`]: never after `due`.
    filed: Moment,
}

impl Timer {
    pub const UNSET: Self = Self { due: Moment::NEVER, filed: Moment::NEVER };

    pub fn due(&self) -> Moment {
        self.due
    }
}

#[derive(Default)]
pub(super) struct Timers {
    filed: BTreeSet<(Moment, Due)>,
    /// The keeper, and when it wakes by itself.
    sleeper: Option<(Waker, Moment)>,
    alarm: Option<Waker>,
}

impl Timers {
    pub fn set(&mut self, timer: &mut Timer, owner: Due, due: Moment) {
        if due < timer.filed {
            self.clear(timer, owner);
            timer.filed = due;
            self.filed.insert((due, owner));
            if let Some((waker, _)) = self.sleeper.take_if(|(_, planned)| due < *planned) {
                self.alarm = Some(waker);
            }
        }
        timer.due = due;
    }

    pub fn clear(&mut self, timer: &mut Timer, owner: Due) {
        if timer.filed != Moment::NEVER {
            self.filed.remove(&(timer.filed, owner));
        }
        *timer = Timer::UNSET;
    }

    /// The next owner whose timer may be due. It must be passed to [`Self::fires`].
    pub fn pop(&mut self, now: Moment) -> Option<Due> {
        self.filed.first().filter(|(at, _)| *at <= now)?;
        self.filed.pop_first().map(|(_, owner)| owner)
    }

    /// Whether a popped timer is due. If so it is now unset, and otherwise filed again.
    pub fn fires(&mut self, timer: &mut Timer, owner: Due, now: Moment) -> bool {
        let due = std::mem::replace(timer, Timer::UNSET).due;
        if due > now {
            self.set(timer, owner, due);
        }
        due <= now
    }

    pub fn plan(&mut self, waker: &Waker) -> Moment {
        let next = self.filed.first().map_or(Moment::NEVER, |(at, _)| *at);
        self.sleeper = Some((waker.clone(), next));
        self.alarm = None;
        next
    }

    pub fn take_alarm(&mut self) -> Option<Waker> {
        self.alarm.take()
    }
}
