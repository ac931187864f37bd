//! Being woken when a call's lock changes.

use std::{ops::Deref, pin::Pin, task::Context};

use lock_core::lease::Moment;
use tokio::{
    runtime::Handle,
    time::{Sleep, sleep_until},
};

use crate::{engine::Engine, held::Frame};

/// A seat among the watchers of a call, which are woken when it loses a key, must stop, or returns.
pub(crate) struct Watch<F: Deref<Target = Frame>> {
    frame: F,
    seat: Option<usize>,
    alarm: Alarm,
}

impl<F: Deref<Target = Frame>> Watch<F> {
    pub fn new(frame: F) -> Self {
        Self { frame, seat: None, alarm: Alarm::default() }
    }

    pub fn frame(&self) -> &F {
        &self.frame
    }

    /// Look at the frame after this, not only before.
    pub fn register(&mut self, cx: &mut Context<'_>) {
        let Frame { call, engine, .. } = &*self.frame;
        call.watch(&mut self.seat, cx.waker());
        if call.error().is_none() && self.frame.is_open() {
            self.alarm.set(engine, call.safe_until(), cx);
        }
    }
}

impl<F: Deref<Target = Frame>> Drop for Watch<F> {
    fn drop(&mut self) {
        if let Some(seat) = self.seat {
            self.frame.call.unwatch(seat);
        }
    }
}

/// Stands in for the keeper on `memory()`: a timer on the caller's tokio clock.
#[derive(Default)]
pub(crate) struct Alarm(Option<Pin<Box<Sleep>>>);

impl Alarm {
    pub fn set(&mut self, engine: &Engine, at: Moment, cx: &mut Context<'_>) {
        if engine.backend.is_some() || at == Moment::NEVER {
            return;
        }
        assert!(Handle::try_current().is_ok(), "waiting for a lock on `memory()` needs a tokio runtime");
        // Made anew, since the future may have moved to another runtime.
        let sleep = self.0.insert(Box::pin(sleep_until(engine.instant(at))));
        if sleep.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
