//! The future that takes a call's keys.

use std::{
    marker::PhantomData,
    pin::Pin,
    sync::{Arc, atomic::AtomicBool},
    task::{Context, Poll, ready},
    time::Duration,
};

use lock_core::{LockError, lease::Moment};
use tokio::task::coop;
use tracing::Span;
use uuid::Uuid;

use crate::{
    Guard, LockManager,
    call::{Call, Terms},
    engine::{Engine, Via},
    held::{Frame, Holding},
    holder,
    keys::Keys,
    lock::Wanted,
    table::{Entering, Step},
    telemetry,
    watch::Alarm,
};

/// Resolves to a guard. Dropped at any point, it gives back all that it has asked for.
#[must_use = "nothing is locked until this is awaited"]
pub struct Acquire<H> {
    state: State,
    shape: PhantomData<fn() -> H>,
}

enum State {
    New { wanted: Wanted, guard: bool },
    Waiting(Waiting),
    Done,
}

struct Waiting {
    manager: LockManager,
    /// The manager's engine, or that of the enclosing call that is re-entered.
    engine: Arc<Engine>,
    keys: Keys,
    entering: Entering,
    started: Moment,
    alarm: Alarm,
    _span: Span,
}

impl<H> Acquire<H> {
    pub(crate) fn new(wanted: Wanted, guard: bool) -> Self {
        Self { state: State::New { wanted, guard }, shape: PhantomData }
    }
}

impl<H: Holding> Future for Acquire<H> {
    type Output = Result<Guard<H>, LockError>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        // A loop of calls that never wait must not starve its runtime.
        let budget = ready!(coop::poll_proceed(cx));
        let mut now = None;
        if matches!(self.state, State::New { .. })
            && let State::New { wanted, guard } = std::mem::replace(&mut self.state, State::Done)
        {
            let site = wanted.site;
            let waiting = Waiting::new(wanted, guard).inspect_err(|error| telemetry::refused(site, error, None))?;
            now = Some(waiting.started);
            self.state = State::Waiting(waiting);
        }
        let State::Waiting(waiting) = &mut self.state else { panic!("a lock call was polled after it had finished") };
        let now = now.unwrap_or_else(|| waiting.engine.now());
        let entered = ready!(waiting.poll(now, cx));
        budget.made_progress();
        let (site, waited) = (waiting.entering.call.terms.site, now - waiting.started);
        let guard = entered.map(|()| waiting.guard(now));
        self.state = State::Done;
        Poll::Ready(guard.inspect_err(|error| telemetry::refused(site, error, Some(waited))))
    }
}

impl Waiting {
    fn new(wanted: Wanted, guard: bool) -> Result<Self, LockError> {
        let Wanted { manager, keys, options, site, origin } = wanted;
        keys.check()?;
        options.check().map_err(|cause| LockError::InvalidOption { key: keys.first(), reason: cause.to_string() })?;
        let manager =
            manager.or_else(LockManager::ambient).ok_or_else(|| LockError::NotInstalled { key: keys.first() })?;

        let defaults = manager.defaults();
        let wait = options.wait.unwrap_or(if options.min_hold.is_some() { Duration::ZERO } else { defaults.wait });
        let call = Arc::new(Call::new(Terms {
            mode: options.resolved_mode(),
            lease: options.lease.unwrap_or(defaults.lease).into(),
            min_hold: options.min_hold.unwrap_or_default().into(),
            max_hold: options.max_hold.unwrap_or(defaults.max_hold).into(),
            fair: options.fair,
            on_lost: options.on_lost,
            guard,
            manager: manager.id(),
            origin,
            site,
        }));
        let started = manager.engine().now();
        let (engine, entering) = plan(&manager, &keys, call, started, started + wait)?;
        let span = telemetry::wait_span(site, keys.written());
        Ok(Self { manager, engine, keys, entering, started, alarm: Alarm::default(), _span: span })
    }

    fn poll(&mut self, now: Moment, cx: &mut Context<'_>) -> Poll<Result<(), LockError>> {
        loop {
            match self.engine.step_at(now, Via::Caller, |table| table.enter(&mut self.entering, cx.waker())) {
                Step::Entered => return Poll::Ready(Ok(())),
                Step::Pending(wake_at) => {
                    self.alarm.set(&self.engine, wake_at, cx);
                    return Poll::Pending;
                }
                Step::Orphaned => {
                    let (call, deadline) = (self.entering.call.clone(), self.entering.deadline);
                    (self.engine, self.entering) = plan(&self.manager, &self.keys, call, now, deadline)?;
                }
                Step::Busy { key, own_guard } => {
                    let (key, waited, holding) = (key.to_string(), now - self.started, holder::keys());
                    return Poll::Ready(Err(LockError::Busy { key, waited, holding, own_guard }));
                }
                Step::Failed(error) => return Poll::Ready(Err(error)),
            }
        }
    }

    fn guard<H: Holding>(&mut self, now: Moment) -> Guard<H> {
        let slots = self.entering.finish();
        let written = self.keys.written();
        let first = written.first().and_then(|first| slots.binary_search_by(|slot| slot.key.cmp(first)).ok());
        let frame = Frame {
            engine: self.engine.clone(),
            call: self.entering.call.clone(),
            slots,
            first: first.unwrap_or(0),
            holder: holder::id().unwrap_or_else(Uuid::new_v4),
            entered: now,
            closed: AtomicBool::new(false),
        };
        Guard::new(Arc::new(frame), written, now - self.started)
    }
}

/// Works out which keys are re-entered and which are asked for.
fn plan(
    manager: &LockManager,
    keys: &Keys,
    call: Arc<Call>,
    now: Moment,
    deadline: Moment,
) -> Result<(Arc<Engine>, Entering), LockError> {
    let mut slots = keys.slots();
    let engine = holder::reenter(manager.engine(), call.terms.mode, &mut slots)?;
    if let Some(outage) = manager.outage()
        && let Some(slot) = slots.iter().find(|slot| slot.under == 0)
    {
        return Err(outage.for_key(&slot.key));
    }
    Ok((engine, Entering::new(call, slots, now, deadline)))
}

impl Drop for Waiting {
    fn drop(&mut self) {
        if self.entering.has_tickets() {
            let now = self.engine.now();
            self.engine.step_at(now, Via::Keeper, |table| table.withdraw(&mut self.entering, 0));
            telemetry::cancelled(self.entering.call.terms.site, now - self.started);
        }
    }
}
