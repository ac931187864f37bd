//! Metrics and tracing. Nothing here runs under the table's lock.
//!
//! Metrics are labelled by template and never by key. Their keys are built once for each template, so
//! that without a recorder each costs one empty call.

use std::{collections::HashMap, sync::Arc, time::Duration};

use lock_core::{LockError, LossReason, StoreError};
use metrics::{Key, Label, Level, Metadata, Unit, with_recorder};
use once_cell::sync::{Lazy, OnceCell};
use parking_lot::RwLock;
use tracing::Span;

use crate::{
    call::Call,
    held::Frame,
    store::{Action, Answer, Request},
};

const TARGET: &str = "lock_runtime";
static METADATA: Metadata<'static> = Metadata::new(TARGET, Level::INFO, Some(TARGET));

const WAIT: &str = "lock_wait_seconds";
const HOLD: &str = "lock_hold_seconds";
const DEPTH: &str = "lock_reentry_depth";
const CALLS: &str = "lock_calls_total";
const HELD: &str = "lock_held";
const LOSSES: &str = "lock_losses_total";
const RENEWALS: &str = "lock_renewals_total";
const RENEWAL_FAILURES: &str = "lock_renewal_failures_total";
const RELEASE_FAILURES: &str = "lock_release_failures_total";

const OUTCOMES: [&str; 3] = ["busy", "unavailable", "cancelled"];
const REASONS: [LossReason; 5] =
    [LossReason::Expired, LossReason::Gone, LossReason::Revoked, LossReason::MaxHold, LossReason::Shutdown];

/// A place in the user's code that takes locks.
pub struct Site {
    template: &'static str,
    function: &'static str,
    keys: OnceCell<Box<SiteKeys>>,
}

struct SiteKeys {
    wait: Key,
    hold: Key,
    depth: Key,
    held: Key,
    acquired: Key,
    reentered: Key,
}

impl Site {
    /// The site of an annotated function.
    pub const fn new(template: &'static str, function: &'static str) -> Self {
        Self { template, function, keys: OnceCell::new() }
    }

    pub(crate) fn function(&self) -> &'static str {
        self.function
    }

    pub(crate) fn unlabelled() -> &'static Self {
        static SITE: Site = Site::new("unlabelled", "");
        &SITE
    }

    pub(crate) fn labelled(label: &'static str) -> &'static Self {
        static SITES: Lazy<RwLock<HashMap<&str, &Site, ahash::RandomState>>> = Lazy::new(RwLock::default);
        let known = SITES.read().get(label).copied();
        known
            .unwrap_or_else(|| *SITES.write().entry(label).or_insert_with(|| Box::leak(Box::new(Self::new(label, "")))))
    }

    fn keys(&self) -> &SiteKeys {
        self.keys.get_or_init(|| {
            self.announce();
            Box::new(SiteKeys {
                wait: self.key(WAIT, None),
                hold: self.key(HOLD, None),
                depth: self.key(DEPTH, None),
                held: self.key(HELD, None),
                acquired: self.outcome("acquired"),
                reentered: self.outcome("reentered"),
            })
        })
    }

    fn key(&self, name: &'static str, extra: Option<(&'static str, &'static str)>) -> Key {
        let labels = [("template", self.template)].into_iter().chain(extra);
        Key::from_parts(name, labels.map(|(name, value)| Label::from_static_parts(name, value)).collect::<Vec<_>>())
    }

    fn outcome(&self, outcome: &'static str) -> Key {
        self.key(CALLS, Some(("outcome", outcome)))
    }

    fn loss(&self, reason: LossReason) -> Key {
        let reason = match reason {
            LossReason::Expired => "expired",
            LossReason::Revoked => "revoked",
            LossReason::MaxHold => "max_hold",
            LossReason::Shutdown => "shutdown",
            _ => "gone",
        };
        self.key(LOSSES, Some(("reason", reason)))
    }

    /// Describes the metrics, and starts the counters of rare events at zero: a series that first appears
    /// at 1 shows no increase, and would raise no alert.
    fn announce(&self) {
        metrics::describe_histogram!(WAIT, Unit::Seconds, "How long calls waited for their locks.");
        metrics::describe_histogram!(HOLD, Unit::Seconds, "How long calls held their locks.");
        metrics::describe_histogram!(DEPTH, "How deeply nested the calls were that re-entered.");
        metrics::describe_counter!(CALLS, "Lock calls, by how their wait ended.");
        metrics::describe_gauge!(HELD, "Keys that calls in this process hold now.");
        metrics::describe_counter!(LOSSES, "Calls that lost a lock while they held it.");
        metrics::describe_counter!(RENEWALS, "Renewals that the store confirmed.");
        metrics::describe_counter!(RENEWAL_FAILURES, "Renewals that failed or went unanswered.");
        metrics::describe_counter!(RELEASE_FAILURES, "Releases that failed or went unanswered.");
        let own = OUTCOMES.map(|outcome| self.outcome(outcome)).into_iter().chain(REASONS.map(|r| self.loss(r)));
        let shared = [RENEWALS, RENEWAL_FAILURES, RELEASE_FAILURES].map(Key::from_static_name);
        own.chain(shared).for_each(|key| count(&key, 0));
    }
}

fn count(key: &Key, by: u64) {
    with_recorder(|recorder| recorder.register_counter(key, &METADATA).increment(by));
}

fn record(key: &Key, span: Duration) {
    with_recorder(|recorder| recorder.register_histogram(key, &METADATA).record(span));
}

/// Spans last as long as the wait and the hold, but are never entered: the body's own span stays current.
pub(crate) fn wait_span(site: &Site, keys: &[Arc<str>]) -> Span {
    let key = keys.first().map(|key| &**key);
    tracing::info_span!(target: TARGET, "lock.wait", template = site.template, key, keys = keys.len())
}

/// Returns the span of the hold.
pub(crate) fn entered(frame: &Frame, waited: Duration) -> Span {
    let site = frame.call.terms.site;
    let keys = site.keys();
    let first = frame.slots.get(frame.first);
    let depth = frame.slots.iter().map(|slot| slot.depth).min().unwrap_or(1);
    with_recorder(|recorder| {
        recorder.register_histogram(&keys.wait, &METADATA).record(waited);
        recorder.register_gauge(&keys.held, &METADATA).increment(taken(frame));
        recorder.register_counter(if depth > 1 { &keys.reentered } else { &keys.acquired }, &METADATA).increment(1);
        if depth > 1 {
            recorder.register_histogram(&keys.depth, &METADATA).record(depth);
        }
    });
    let (key, token) = (first.map(|slot| &*slot.key), first.map(|slot| slot.token));
    tracing::info_span!(target: TARGET, "lock.hold", template = site.template, key, keys = frame.slots.len(), token, depth)
}

pub(crate) fn left(frame: &Frame, held_for: Duration) {
    let keys = frame.call.terms.site.keys();
    with_recorder(|recorder| {
        recorder.register_histogram(&keys.hold, &METADATA).record(held_for);
        recorder.register_gauge(&keys.held, &METADATA).decrement(taken(frame));
    });
}

/// How many keys a call took, and did not re-enter.
fn taken(frame: &Frame) -> f64 {
    frame.slots.iter().filter(|slot| slot.depth == 1).count() as f64
}

/// `waited` is `None` for a call that was refused before it could wait.
pub(crate) fn refused(site: &Site, error: &LockError, waited: Option<Duration>) {
    let outcome = match error {
        LockError::Busy { .. } => "busy",
        LockError::Unavailable { .. } => "unavailable",
        LockError::Conflict { .. } => "conflict",
        LockError::Unsupported { .. } => "unsupported",
        LockError::ShuttingDown { .. } => "shutting_down",
        LockError::NotInstalled { .. } => "not_installed",
        _ => "invalid",
    };
    let keys = site.keys();
    count(&site.outcome(outcome), 1);
    if let Some(waited) = waited {
        record(&keys.wait, waited);
    }
}

/// A call was dropped while it waited.
pub(crate) fn cancelled(site: &Site, waited: Duration) {
    record(&site.keys().wait, waited);
    count(&site.outcome("cancelled"), 1);
}

pub(crate) fn lost(call: &Call) {
    let Some(LockError::Lost { key, reason, source }) = call.error() else { return };
    let (site, function) = (call.terms.site, call.terms.origin);
    count(&site.loss(*reason), 1);
    let cause = source.as_ref().map(tracing::field::display);
    tracing::warn!(target: TARGET, template = site.template, key, %function, %reason, cause, "lock lost");
}

pub(crate) fn long_hold(call: &Call, key: &str, held_for: Duration) {
    let (template, function) = (call.terms.site.template, call.terms.origin);
    tracing::warn!(target: TARGET, template, key, %function, ?held_for, "lock held for unusually long");
}

/// Counts a batch's renewals and failures, with one event at most for each kind of failure.
pub(crate) fn batch(batch: &[Request], answers: &Result<Vec<Answer>, StoreError>) {
    let (mut renewed, mut renewals, mut releases) = (0, Failures::default(), Failures::default());
    for (index, request) in batch.iter().enumerate() {
        match (request.action, answers.as_ref().map(|answers| &answers[index])) {
            (Action::Renew { .. }, Ok(Answer::Renewed { .. })) => renewed += 1,
            (Action::Renew { .. }, Ok(Answer::Failed(cause)) | Err(cause)) => renewals.add(request, cause),
            (Action::Release { .. }, Ok(Answer::Failed(cause)) | Err(cause)) => releases.add(request, cause),
            _ => {}
        }
    }
    if renewed > 0 {
        count(&Key::from_static_name(RENEWALS), renewed);
    }
    renewals.report(RENEWAL_FAILURES, "lock renewal failed");
    releases.report(RELEASE_FAILURES, "lock release failed");
}

#[derive(Default)]
struct Failures<'a> {
    count: u64,
    first: Option<(&'a str, &'a StoreError)>,
}

impl<'a> Failures<'a> {
    fn add(&mut self, request: &'a Request, cause: &'a StoreError) {
        self.count += 1;
        self.first.get_or_insert((&request.key, cause));
    }

    fn report(self, metric: &'static str, message: &str) {
        let Some((key, cause)) = self.first else { return };
        count(&Key::from_static_name(metric), self.count);
        tracing::warn!(target: TARGET, key, locks = self.count, %cause, "{message}");
    }
}
