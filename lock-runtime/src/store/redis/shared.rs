//! What all the connections of one store have in common.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Once,
        atomic::{AtomicBool, AtomicI64, AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use lock_core::StoreError;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{bytes::millis, member::Sighting, names::Names, review::Memory, settings::Options, view::View};

/// Caps the timeouts that the store derives from the manager's, so that a stalled server is still given up.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(10);

/// How the primaries are found, and who can vouch for one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Deployment {
    Single,
    Sentinel,
    Cluster,
}

pub(super) struct Shared {
    pub deployment: Deployment,
    options: Options,
    pub names: Names,

    /// What each primary looked like last, by its Cluster node id. Any other deployment has only the id 0.
    pub memory: Mutex<BTreeMap<u64, Memory>>,
    /// Signalled when a primary turns out to have lost data.
    pub loss: Notify,
    /// Why the server refuses pushes, if it does.
    pub no_pushes: Mutex<Option<StoreError>>,
    pub eviction_warning: Once,
    pub sighting: Mutex<Option<Sighting>>,
    /// What new sequences must be above, though no primary has shown it.
    pub floor: AtomicI64,
    listening: AtomicBool,
    highest: AtomicI64,
    calls: AtomicU32,
    changes: AtomicU32,
    /// For how many more lone releases somebody is expected to be waiting.
    contention: AtomicU32,
    born: Instant,
    /// When the last lease that was asked for ends, in milliseconds from `born`.
    busy_until: AtomicU64,
}

impl Deref for Shared {
    type Target = Options;

    fn deref(&self) -> &Options {
        &self.options
    }
}

impl Shared {
    pub fn new(deployment: Deployment, options: Options) -> Self {
        Self {
            deployment,
            names: Names::new(&options.prefix, options.client.id),
            options: Options { request_timeout: options.request_timeout.min(LONGEST_TIMEOUT), ..options },
            memory: Mutex::default(),
            loss: Notify::new(),
            no_pushes: Mutex::default(),
            eviction_warning: Once::new(),
            sighting: Mutex::default(),
            floor: AtomicI64::new(0),
            listening: AtomicBool::new(false),
            highest: AtomicI64::new(0),
            calls: AtomicU32::new(0),
            changes: AtomicU32::new(0),
            contention: AtomicU32::new(0),
            born: Instant::now(),
            busy_until: AtomicU64::new(0),
        }
    }

    /// The highest sequence that any primary has shown this client. Each new one is higher.
    pub fn highest(&self) -> i64 {
        self.highest.load(Relaxed)
    }

    pub fn saw(&self, sequence: i64) {
        self.highest.fetch_max(sequence, Relaxed);
    }

    /// Whether a grant counts only once a replica has it, or a witness has vouched for the primary.
    pub fn needs_confirming(&self, view: &View) -> bool {
        self.replica_ack && (view.replicated || self.deployment == Deployment::Sentinel)
    }

    /// The longest lease that any primary has been seen to allow.
    pub fn longest_lease(&self) -> Duration {
        self.memory.lock().values().map(|it| Duration::from_millis(it.mark.longest())).fold(self.lease, Duration::max)
    }

    /// The latest time that a primary can have told by now, from its last review on any connection.
    pub fn latest_time(&self, node: u64) -> Option<u64> {
        self.memory.lock().get(&node).map(|memory| memory.forecast.latest())
    }

    pub fn next_call(&self) -> u32 {
        self.calls.fetch_add(1, Relaxed)
    }

    /// Rises whenever a review finds a mark changed. A view from before is then out of date.
    pub fn changes(&self) -> u32 {
        self.changes.load(Relaxed)
    }

    pub fn note_change(&self) {
        self.changes.fetch_add(1, Relaxed);
    }

    pub fn met_a_line(&self) {
        self.contention.store(32, Relaxed);
    }

    /// Whether one more release is likely to have a waiter to wake.
    pub fn expects_a_line(&self) -> bool {
        self.contention.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }

    pub fn is_listening(&self) -> bool {
        self.listening.load(Relaxed)
    }

    pub fn set_listening(&self, listening: bool) {
        self.listening.store(listening, Relaxed);
    }

    pub fn may_hold_for(&self, lease: Duration) {
        self.busy_until.fetch_max(millis(self.born.elapsed() + lease), Relaxed);
    }

    /// Whether this client may hold a lock now.
    pub fn may_hold(&self) -> bool {
        millis(self.born.elapsed()) <= self.busy_until.load(Relaxed)
    }
}
