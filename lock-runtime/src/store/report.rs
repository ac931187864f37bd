//! What a store tells an operator.

use std::time::{Duration, SystemTime};

use lock_core::{Mode, StoreError};

/// One key that is in use.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LockInfo {
    /// The key, without the manager's prefix.
    pub key: String,
    /// Who holds it.
    pub holders: Vec<HolderInfo>,
    /// The places in the store's line. All the plain exclusive calls of one process share one.
    pub waiters: usize,
}

/// One holder of a key. What the store does not know, as of another library's lock, is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HolderInfo {
    /// How it holds the key.
    pub mode: Mode,
    /// Its permit index.
    pub permit: Option<u32>,
    /// Its machine.
    pub host: Option<String>,
    /// Its process.
    pub pid: Option<u32>,
    /// The annotated function, or the line that called `lock`.
    pub function: Option<String>,
    /// When it got the key.
    pub since: Option<SystemTime>,
    /// How long the key stays taken if nothing renews it. `None` on a store without leases.
    pub lease_left: Option<Duration>,
    /// Its fencing token.
    pub token: Option<i64>,
    /// Whether `force_release` has revoked it.
    pub revoked: bool,
}

/// Part of a listing.
#[derive(Clone, Debug, Default)]
pub struct Page {
    /// The locks on this page, which may be none.
    pub locks: Vec<LockInfo>,
    /// Where the next page starts, or `None` after the last.
    pub cursor: Option<String>,
}

/// Whether a store can grant locks now, and what weakens it.
#[derive(Clone, Debug, Default)]
pub struct Health {
    /// Whether it grants.
    pub state: HealthState,
    /// Protections that are off or that the server does not let us check, and risky server settings.
    pub warnings: Vec<Warning>,
}

impl Health {
    /// Whether the store grants locks now.
    pub fn is_ready(&self) -> bool {
        matches!(self.state, HealthState::Ready)
    }
}

/// Whether a store grants locks.
#[derive(Clone, Debug, Default)]
pub enum HealthState {
    /// It does.
    #[default]
    Ready,
    /// It may have lost locks, and grants none until their leases are over.
    Quiet {
        /// When it grants again.
        until: SystemTime,
        /// What happened, and the opt-out.
        cause: String,
    },
    /// It cannot be reached, or refuses us.
    Down {
        /// Why.
        cause: StoreError,
    },
}

/// Something that weakens a store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// What is wrong, and what follows from it.
    pub problem: String,
    /// What to do about it.
    pub fix: String,
}
