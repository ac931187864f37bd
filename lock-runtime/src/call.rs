//! What one call asks for, and the flags that tell it to stop.

use std::{
    sync::{
        OnceLock,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    task::Waker,
    time::Duration,
};

use lock_core::{LockError, Mode, OnLost, lease::Moment};
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::{store::Origin, telemetry::Site};

/// A duration in half the room, since every held lock has three. It saturates as a [`Moment`] does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct Nanos(Moment);

impl Nanos {
    pub fn get(self) -> Duration {
        self.0 - Moment::START
    }
}

impl From<Duration> for Nanos {
    fn from(span: Duration) -> Self {
        Self(Moment::START + span)
    }
}

/// A call's options, with its manager's defaults filled in.
#[derive(Clone, Copy)]
pub(crate) struct Terms {
    pub mode: Mode,
    pub lease: Nanos,
    /// Zero for none.
    pub min_hold: Nanos,
    /// The longest that there is, for none.
    pub max_hold: Nanos,
    pub fair: bool,
    pub on_lost: OnLost,
    /// Whether the user gets a guard, and not a body that is run.
    pub guard: bool,
    /// Tells apart managers that share a table, so that each shuts down alone.
    pub manager: u32,
    pub origin: Origin,
    pub site: &'static Site,
}

impl Terms {
    /// Whether a claim made on these terms can serve a call on the others.
    pub fn can_hand_to(&self, next: &Self) -> bool {
        let plain = |terms: &Self| terms.mode == Mode::Write && !terms.fair && terms.min_hold.get().is_zero();
        plain(self) && plain(next) && self.lease == next.lease
    }
}

/// One call, shared between its future and the table. A running body reads it without the table's lock.
pub(crate) struct Call {
    pub terms: Terms,
    /// Why the call was refused or, once inside, how it lost a key. Set under the table's lock.
    error: OnceLock<Box<LockError>>,
    /// Until then no key of the call can be lost without `error` being set first.
    safe_until: AtomicU64,
    /// When the body must stop. Set before `error`.
    stop_at: AtomicU64,
    /// After a loss, until when no other holder can enter. Set before `error`.
    grace_until: AtomicU64,
    /// One seat for each future that watches the call.
    watchers: Mutex<SmallVec<[Option<Waker>; 1]>>,
}

impl Call {
    pub fn new(terms: Terms) -> Self {
        Self {
            terms,
            error: OnceLock::new(),
            safe_until: AtomicU64::new(Moment::START.0),
            stop_at: AtomicU64::new(Moment::NEVER.0),
            grace_until: AtomicU64::new(Moment::NEVER.0),
            watchers: Mutex::default(),
        }
    }

    pub fn error(&self) -> Option<&LockError> {
        self.error.get().map(|error| &**error)
    }

    /// Ends the call, and tells whether this is its first error. The caller then wakes the watchers.
    pub fn fail(&self, error: LockError, stop_at: Moment) -> bool {
        self.stop_at.fetch_min(stop_at.0, SeqCst);
        self.error.set(Box::new(error)).is_ok()
    }

    pub fn stop_at(&self) -> Moment {
        Moment(self.stop_at.load(SeqCst))
    }

    pub fn grace_until(&self) -> Moment {
        Moment(self.grace_until.load(SeqCst))
    }

    pub fn limit_grace(&self, moment: Moment) {
        self.grace_until.fetch_min(moment.0, SeqCst);
    }

    pub fn safe_until(&self) -> Moment {
        Moment(self.safe_until.load(SeqCst))
    }

    pub fn set_safe_until(&self, moment: Moment) {
        self.safe_until.store(moment.0, SeqCst);
    }

    /// Takes a seat among the watchers, or updates the one already taken.
    pub fn watch(&self, seat: &mut Option<usize>, waker: &Waker) {
        let mut watchers = self.watchers.lock();
        let index = *seat.get_or_insert_with(|| watchers.iter().position(Option::is_none).unwrap_or(watchers.len()));
        match watchers.get_mut(index) {
            Some(Some(known)) => known.clone_from(waker),
            Some(empty) => *empty = Some(waker.clone()),
            None => watchers.push(Some(waker.clone())),
        }
    }

    pub fn unwatch(&self, seat: usize) {
        let waker = self.watchers.lock()[seat].take();
        drop(waker);
    }

    pub fn wake_watchers(&self) {
        let wakers: SmallVec<[Waker; 1]> = self.watchers.lock().iter().flatten().cloned().collect();
        wakers.into_iter().for_each(Waker::wake);
    }
}
