//! The manager: a handle on one store, and how a call finds it.

use std::{
    fmt::{self, Display},
    panic::Location,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::Duration,
};

use lock_core::StoreError;
use once_cell::sync::OnceCell;

use crate::{
    Builder, ConnectError, Held, Lock,
    engine::Engine,
    keys::{Key, Keys},
    store::{Client, Origin, Store},
    telemetry::Site,
};

static INSTALLED: OnceCell<LockManager> = OnceCell::new();

tokio::task_local! {
    pub(crate) static SCOPED: Option<LockManager>;
}

/// Takes locks in one store. Make one for each process, and clone it freely.
///
/// ```no_run
/// # use lock_runtime::LockManager;
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// LockManager::connect("redis://127.0.0.1:6379").await?.install()?;
/// # Ok(()) }
/// ```
///
/// Its thread and connections end when the last clone is dropped and the last lock released.
#[derive(Clone)]
pub struct LockManager(Arc<Inner>);

struct Inner {
    id: u32,
    engine: Arc<Engine>,
    defaults: Defaults,
    /// How many [`Outage`](crate::testing::Outage)s there are.
    outages: AtomicU32,
}

/// What a call gets for the options that it does not name.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Defaults {
    pub wait: Duration,
    pub lease: Duration,
    pub max_hold: Duration,
}

impl Defaults {
    pub const STANDARD: Self =
        Self { wait: Duration::from_secs(3), lease: Duration::from_secs(10), max_hold: Duration::MAX };
    pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
}

/// [`LockManager::install`] was called a second time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a lock manager is already installed; to use another for some calls, run them inside `manager.scope(..)`")]
pub struct AlreadyInstalled;

impl LockManager {
    pub(crate) fn new(engine: Arc<Engine>, defaults: Defaults) -> Self {
        static LAST_ID: AtomicU32 = AtomicU32::new(0);
        Self(Arc::new(Inner { id: LAST_ID.fetch_add(1, Relaxed), engine, defaults, outages: AtomicU32::new(0) }))
    }

    /// Connects to the store at `url`. [`Builder`] lists the URLs and their settings.
    pub async fn connect(url: impl AsRef<str>) -> Result<Self, ConnectError> {
        Self::builder(url).connect().await
    }

    /// Starts on a manager with settings of its own.
    pub fn builder(url: impl AsRef<str>) -> Builder {
        Builder::new(url.as_ref())
    }

    /// A manager for tests, whose locks only it and its clones see.
    ///
    /// It has no thread and no lease, releases inside `Drop`, and times everything on the caller's tokio
    /// clock, so that tests with paused time are exact.
    pub fn memory() -> Self {
        Self::new(Engine::memory(), Defaults::STANDARD)
    }

    /// A manager on a store of your own, with the default settings. [`Builder::from_store`] takes others.
    ///
    /// # Panics
    ///
    /// If the system cannot start a thread.
    pub fn from_store(store: impl Store) -> Self {
        let engine = Engine::start(Arc::new(store), Client::new(), Defaults::REQUEST_TIMEOUT);
        Self::new(engine.unwrap_or_else(|error| panic!("{error}")), Defaults::STANDARD)
    }

    /// Makes this the manager of every annotated function in the process. It can be done once.
    pub fn install(&self) -> Result<(), AlreadyInstalled> {
        INSTALLED.set(self.clone()).map_err(|_| AlreadyInstalled)
    }

    /// The installed manager.
    pub fn installed() -> Option<Self> {
        INSTALLED.get().cloned()
    }

    /// Runs `future` with this manager in place of the installed one.
    ///
    /// A task that it spawns sees this manager only through [`inherit`](crate::inherit).
    pub fn scope<F: Future>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        SCOPED.scope(Some(self.clone()), future)
    }

    /// A lock on one key, of 1 to 1,024 bytes.
    #[track_caller]
    pub fn lock(&self, key: impl Display) -> Lock {
        let keys = Key::new(format_args!("{key}")).into();
        Lock::new(Some(self.clone()), keys, Site::unlabelled(), Origin::Line(Location::caller()))
    }

    /// A lock on up to 10,000 keys: all are taken, or none. Duplicates count once, and no keys take no lock.
    #[track_caller]
    pub fn lock_all(&self, keys: impl IntoIterator<Item: Display>) -> Lock<Vec<Held>> {
        let mut all = Keys::new();
        all.extend(keys);
        Lock::new(Some(self.clone()), all, Site::unlabelled(), Origin::Line(Location::caller()))
    }

    pub(crate) fn scoped() -> Option<Self> {
        SCOPED.try_with(Clone::clone).ok()?
    }

    /// The manager of a call that names none.
    pub(crate) fn ambient() -> Option<Self> {
        Self::scoped().or_else(Self::installed)
    }

    pub(crate) fn id(&self) -> u32 {
        self.0.id
    }

    pub(crate) fn engine(&self) -> &Arc<Engine> {
        &self.0.engine
    }

    pub(crate) fn defaults(&self) -> &Defaults {
        &self.0.defaults
    }

    pub(crate) fn outages(&self) -> &AtomicU32 {
        &self.0.outages
    }

    /// The failure that a test has asked for.
    pub(crate) fn outage(&self) -> Option<StoreError> {
        (self.0.outages.load(Relaxed) > 0).then(|| StoreError::unavailable("a test has forced an outage"))
    }
}

impl Drop for Inner {
    fn drop(&mut self) {
        if let Some(backend) = &self.engine.backend {
            backend.keeper.dismiss();
        }
    }
}

impl fmt::Debug for LockManager {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let store = self.0.engine.backend.as_ref().map_or("memory", |backend| &backend.profile.identity);
        let Defaults { wait, lease, .. } = &self.0.defaults;
        f.debug_struct("LockManager").field("store", &store).field("wait", wait).field("lease", lease).finish()
    }
}
