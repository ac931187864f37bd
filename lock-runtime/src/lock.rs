//! A lock that is yet to be taken: its keys and options.

use std::{fmt, marker::PhantomData, time::Duration};

use lock_core::{LockError, Mode, OnLost, Options};

use crate::{
    Guard, Held, LockManager, acquire::Acquire, held::Holding, keys::Keys, run::AcquireAndRun, store::Origin,
    telemetry::Site,
};

/// Keys and options, from [`LockManager::lock`] or [`LockManager::lock_all`]. Nothing is taken until
/// [`run`](Self::run) or [`acquire`](Self::acquire) is awaited.
///
/// The options are those of [the attribute](macro@crate::distributed_lock). One that is out of range, or
/// that conflicts with another, makes the call fail with [`LockError::InvalidOption`].
///
/// ```
/// # use std::time::Duration;
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// # let locks = lock_runtime::LockManager::memory();
/// let left = locks.lock("stock:42").wait(Duration::from_secs(1)).run(async { 99 }).await?;
/// # assert_eq!(left, 99); Ok(()) }
/// ```
#[must_use = "nothing is locked until `run` or `acquire` is awaited"]
pub struct Lock<H = Held> {
    pub(crate) wanted: Wanted,
    shape: PhantomData<fn() -> H>,
}

pub(crate) struct Wanted {
    /// `None` for the scoped or installed one.
    pub manager: Option<LockManager>,
    pub keys: Keys,
    pub options: Options,
    pub site: &'static Site,
    pub origin: Origin,
}

impl<H: Holding> Lock<H> {
    pub(crate) fn new(manager: Option<LockManager>, keys: Keys, site: &'static Site, origin: Origin) -> Self {
        Self { wanted: Wanted { manager, keys, options: Options::default(), site, origin }, shape: PhantomData }
    }

    /// How long to wait for other holders. Zero tries once; [`FOREVER`](crate::FOREVER) also waits
    /// through outages. The default is the manager's, or zero with [`min_hold`](Self::min_hold).
    pub fn wait(mut self, wait: Duration) -> Self {
        self.wanted.options.wait = Some(wait);
        self
    }

    /// How long a dead holder blocks others: 100 ms to 5 minutes. A live holder's lease is always renewed.
    pub fn lease(mut self, lease: Duration) -> Self {
        self.wanted.options.lease = Some(lease);
        self
    }

    /// After this long the lock counts as lost, and renewal stops.
    pub fn max_hold(mut self, max_hold: Duration) -> Self {
        self.wanted.options.max_hold = Some(max_hold);
        self
    }

    /// The key stays taken for this long from entry, through errors, panics and kills.
    pub fn min_hold(mut self, min_hold: Duration) -> Self {
        self.wanted.options.min_hold = Some(min_hold);
        self
    }

    /// [`Mode::Read`] shares the key with other readers. The default is [`Mode::Write`].
    pub fn mode(mut self, mode: Mode) -> Self {
        self.wanted.options.mode = Some(mode);
        self
    }

    /// Lets up to `count` calls hold the key, each with its own [`Held::permit`] in `0..count`.
    pub fn permits(mut self, count: u32) -> Self {
        self.wanted.options.permits = Some(count);
        self
    }

    /// Enters in strict order of arrival at the store, across processes.
    pub fn fair(mut self, fair: bool) -> Self {
        self.wanted.options.fair = fair;
        self
    }

    /// What becomes of the body of [`run`](Self::run) or [`Guard::scope`] if the lock is lost.
    pub fn on_lost(mut self, on_lost: OnLost) -> Self {
        self.wanted.options.on_lost = on_lost;
        self
    }

    /// The `template` label of this call's metrics, such as `"stock:<sku_id>"`. The default is `"unlabelled"`.
    pub fn label(mut self, label: &'static str) -> Self {
        self.wanted.site = Site::labelled(label);
        self
    }

    /// What [`inspect`](LockManager::inspect) shows as the holder's function. The default is the calling line.
    pub fn function(mut self, name: &'static str) -> Self {
        self.wanted.origin = Origin::Function(name);
        self
    }

    /// Takes the lock, runs `body` as its holder, and releases it on every exit.
    ///
    /// Inside `body`, [`current`](crate::current) gives the token, and nested calls re-enter.
    pub fn run<F: Future>(self, body: F) -> impl Future<Output = Result<F::Output, LockError>> + use<F, H> {
        AcquireAndRun::new(Acquire::new(self.wanted, false), body)
    }

    /// Takes the lock until the guard is released or dropped.
    ///
    /// Prefer [`run`](Self::run): a guard cannot stop the code that relies on it, and gives re-entry only
    /// inside [`Guard::scope`].
    pub fn acquire(self) -> impl Future<Output = Result<Guard<H>, LockError>> + Send + 'static {
        Acquire::new(self.wanted, true)
    }
}

impl<H> fmt::Debug for Lock<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Wanted { keys, options, .. } = &self.wanted;
        f.debug_struct("Lock").field("keys", &keys.written()).field("options", options).finish()
    }
}
