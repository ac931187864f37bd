//! Where locks live, and the [`Store`] trait for adding a store of your own.
//!
//! A store only grants, renews, releases and lists. Re-entry, the local queue, key order, batching,
//! timeouts, retries, the renewal schedule, loss and telemetry are done for it.
//!
//! # The contract
//!
//! A *claim* is one acquisition of one key, named by a [`ClaimId`] that is never used again.
//!
//! 1. Claims whose modes do not go together ([`Occupancy`]) are never granted at once.
//! 2. Every request is safe to repeat, and requests may arrive in any order, on several links.
//! 3. A claim that cannot be granted keeps a place in line for [`PLACE`] from its last request, and
//!    nobody passes it. The manager asks again every 400 ms at most.
//! 4. A request touches no claim but its own, save to drop lapsed ones and serve the next in line.
//! 5. Nothing stays behind for a key that nobody holds or waits for, and its tokens still rise.

// The other stores each use only a part of these two.
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub(crate) mod address;
#[cfg_attr(not(feature = "redis"), allow(dead_code))]
pub(crate) mod config;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(unix)]
mod file;
#[cfg_attr(not(unix), allow(dead_code))]
pub(crate) mod ledger;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod line;
#[cfg(feature = "redis")]
pub(crate) mod redis;
#[cfg(feature = "redis")]
mod redlock;
mod report;
mod request;
pub(crate) mod schemes;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod sql;
#[cfg(feature = "tls")]
#[cfg_attr(not(all(feature = "etcd", feature = "postgres", feature = "redis")), allow(dead_code))]
pub(crate) mod tls;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::{sync::Arc, time::Duration};

pub use async_trait::async_trait;
pub use lock_core::{Mode, Occupancy, StoreError, StoreErrorKind};

pub(crate) use self::request::Client;
pub use self::{
    config::Credentials,
    report::{Health, HealthState, HolderInfo, LockInfo, Page, Warning},
    request::{Action, Answer, ClaimId, Grant, Notice, Origin, PLACE, Request, TOKENS_PER_GRANT},
};

/// A place where locks live. Implement it with [`macro@async_trait`].
///
/// Every method runs on the manager's keeper thread and must not block it. The manager puts a
/// timeout on each, and may drop its future at any point.
#[async_trait]
pub trait Store: Send + Sync + 'static {
    /// How the manager should drive this store. Read once.
    fn profile(&self) -> Profile;

    /// Opens a way to send requests. A link that fails or stalls is dropped, and another opened.
    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError>;

    /// Run by `connect`, after a link has opened: waits out what would fail the first calls.
    /// It gets five seconds more than a request does.
    async fn settle(&self) -> Result<(), StoreError> {
        Ok(())
    }

    /// Passes pushes to `notify` for as long as the manager lives, reconnecting by itself. It has no
    /// timeout. Without pushes, waiters poll.
    async fn listen(&self, notify: Notify) {
        drop(notify);
    }

    /// Who holds and waits for `key`, if anyone does.
    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError>;

    /// One page of the locks whose keys start with the text `prefix`. `cursor` is the last page's.
    /// A key may be on several pages.
    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError>;

    /// Marks the holders of `key` as revoked, and returns how many there were. A revoked grant stays until
    /// it is released or lapses, is answered with [`Answer::Revoked`], and loses its [`Request::keep`]. One
    /// that was only being kept goes at once.
    ///
    /// With `token`, it marks only the grant that has this token on record. Its process may have handed
    /// that grant on already, so a `Renew` with a later token lifts such a mark.
    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError>;

    /// Whether the store would grant now, and what weakens it. An error means that it is down.
    async fn health(&self) -> Result<Health, StoreError>;
}

/// A way to send requests to a store, such as a connection.
#[async_trait]
pub trait Link: Send + Sync {
    /// Carries out the requests, in order where they share a key, and answers each in its position.
    ///
    /// Releases and renewals come first in a batch. A fault of one request is [`Answer::Failed`] and
    /// leaves the others alone. An error for the whole batch means that any of it may have been done.
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError>;

    /// Overrides [`Profile::max_in_flight`], for a link that knows better once it is open. It must not block.
    fn max_in_flight(&self) -> Option<usize> {
        None
    }
}

/// Takes a store's pushes. It may be called from any thread; pass all that are at hand in one call.
pub type Notify = Arc<dyn Fn(&[Notice]) + Send + Sync>;

/// How the manager drives a store.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Profile {
    /// Equal for two stores that hold the same locks, so that a nested call through another manager
    /// re-enters, and different otherwise. It covers the prefix and holds no password.
    pub identity: String,
    /// The most requests in one batch. The default is 256.
    pub max_batch: usize,
    /// The most batches on their way over one link. The default is 1.
    pub max_in_flight: usize,
    /// Whether each of the callers' runtimes opens and uses a link of its own, which saves a thread
    /// hop. Such a link must not rely on that runtime's timers, which a test may pause. Off by default.
    pub on_callers_runtime: bool,
    /// How many runtimes at a time get such a link. The rest share the keeper's. By default there is no limit.
    pub max_runtimes: usize,
    /// Whether a claim that is not renewed ends by itself while its process lives. If not, a release
    /// is repeated until it is answered. On by default.
    pub claims_lapse: bool,
}

impl Profile {
    /// The defaults, for a store with this [`identity`](Self::identity).
    pub fn new(identity: impl Into<String>) -> Self {
        Self {
            identity: identity.into(),
            max_batch: 256,
            max_in_flight: 1,
            on_callers_runtime: false,
            max_runtimes: usize::MAX,
            claims_lapse: true,
        }
    }
}

/// The failure of a store that was silent for all of `request_timeout`.
pub(crate) fn no_answer(limit: Duration) -> StoreError {
    StoreError::unavailable(format!("it gave no answer in {limit:?} (`request_timeout`)"))
}
