//! From a URL and settings to a manager.

use std::{collections::BTreeMap, error::Error, fmt, path::Path, sync::Arc, time::Duration};

use futures_util::FutureExt;
use lock_core::{Options, StoreError, StoreErrorKind, parse_duration, parse_wait};

use crate::{
    FOREVER, LockManager,
    engine::Engine,
    manager::Defaults,
    store::{
        Client, Credentials, Store,
        address::Address,
        config::{Config, Login, Settings},
        schemes,
    },
};

/// How much longer than a request a store may take to settle.
const SETTLE: Duration = Duration::from_secs(5);
const MAX_PREFIX_BYTES: usize = 256;

/// Why there is no manager. Its text never holds a password.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ConnectError {
    /// The URL, a setting or the password is wrong. Trying again will not help.
    #[error("the lock store is set up wrongly: {source}")]
    Setting {
        /// What is wrong.
        source: StoreError,
    },
    /// The store did not answer. To start without it, use [`Builder::connect_lazy`].
    #[error("the lock store is unreachable: {source}")]
    Unreachable {
        /// How it failed.
        source: StoreError,
    },
}

impl From<StoreError> for ConnectError {
    fn from(source: StoreError) -> Self {
        match source.kind() {
            StoreErrorKind::Unavailable => Self::Unreachable { source },
            _ => Self::Setting { source },
        }
    }
}

/// The settings of a [`LockManager`].
///
/// | URL | Store | Cargo feature |
/// |---|---|---|
/// | `memory://`, `memory://name` | one process | always |
/// | `file:///dir` | the processes of one host | always |
/// | `redis://host:6379/0`, `redis+unix:///path` | Redis 6.2+ or Valkey | `redis` (default) |
/// | `redis+sentinel://h1:p,h2:p/name`, `redis+cluster://h1:p,h2:p`, `redlock://h1:p,h2:p,h3:p` | the same, with failover | `redis` |
/// | `rediss://`, `rediss+sentinel://`, `rediss+cluster://`, `rediss+redlock://` | the same, over TLS | `tls` |
/// | `etcd://`, `zookeeper://`, `postgres://`, `mysql://` | | `etcd`, `zookeeper`, `postgres`, `mysql` |
///
/// Every plain setting can also stand in the URL's query, as in `redis://host?prefix=shop:&lease=30s`.
/// A method overrides the URL. A setting that the store does not have is an error.
///
/// ```no_run
/// # use std::time::Duration;
/// # use lock_runtime::LockManager;
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::ConnectError> {
/// let locks = LockManager::builder("redis://127.0.0.1").prefix("shop:").wait(Duration::from_secs(1)).connect().await?;
/// # Ok(()) }
/// ```
#[must_use = "there is no manager until `connect` or `connect_lazy` is called"]
pub struct Builder {
    source: Source,
    settings: BTreeMap<String, String>,
    login: Option<Login>,
}

enum Source {
    Url(String),
    Own(Arc<dyn Store>),
}

impl Builder {
    pub(crate) fn new(url: &str) -> Self {
        Self { source: Source::Url(url.to_owned()), settings: BTreeMap::new(), login: None }
    }

    /// Starts on a manager for a store of your own. It takes `wait`, `lease`, `max_hold` and `request_timeout`.
    pub fn from_store(store: impl Store) -> Self {
        Self { source: Source::Own(Arc::new(store)), settings: BTreeMap::new(), login: None }
    }

    /// Any setting, by the name and in the form that it has in the URL's query.
    pub fn setting(mut self, name: &str, value: impl Into<String>) -> Self {
        self.settings.insert(name.to_lowercase(), value.into());
        self
    }

    /// Goes before every key in the store: up to 256 bytes, or none. The default is `lock:`.
    pub fn prefix(self, prefix: impl Into<String>) -> Self {
        self.setting("prefix", prefix)
    }

    /// How long a call waits for other holders, unless it says. The default is 3 s.
    pub fn wait(self, wait: Duration) -> Self {
        if wait == FOREVER { self.setting("wait", "forever") } else { self.duration("wait", wait) }
    }

    /// How long a dead holder blocks others, unless its call says: 100 ms to 5 minutes. The default is 10 s.
    pub fn lease(self, lease: Duration) -> Self {
        self.duration("lease", lease)
    }

    /// After how long a lock counts as lost, unless its call says. By default, never.
    pub fn max_hold(self, max_hold: Duration) -> Self {
        self.duration("max_hold", max_hold)
    }

    /// How long one request may take, connecting included. A call's first attempt gets this long however
    /// short its `wait` is. The default is 1 s.
    pub fn request_timeout(self, timeout: Duration) -> Self {
        self.duration("request_timeout", timeout)
    }

    /// The user to log in as.
    pub fn username(self, username: impl Into<String>) -> Self {
        self.setting("username", username)
    }

    /// The password as it is, not percent-encoded.
    pub fn password(self, password: impl Into<String>) -> Self {
        self.setting("password", password)
    }

    /// Asks `provider` on every connect, for passwords that rotate and tokens that expire. It takes the
    /// place of `username` and `password`, and its time counts towards `request_timeout`.
    pub fn credentials<F>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, Box<dyn Error + Send + Sync>>> + Send + 'static,
    {
        self.login = Some(Login::Provided(Arc::new(move || provider().boxed())));
        self
    }

    /// Redis: whether a grant counts only once a replica has it. On by default; off, a failover can make
    /// two holders.
    pub fn replica_ack(self, on: bool) -> Self {
        self.setting("replica_ack", on.to_string())
    }

    /// Redis and SQL: whether nothing new is granted after the store may have lost locks, until their leases are
    /// over. On by default; off, a restart or a failover can make two holders.
    pub fn quiet_period(self, on: bool) -> Self {
        self.setting("quiet_period", on.to_string())
    }

    /// Redis: whether to go on granting while it evicts keys. Off by default; on, an eviction can make two
    /// holders.
    pub fn ignore_evictions(self, on: bool) -> Self {
        self.setting("ignore_evictions", on.to_string())
    }

    /// TLS: a PEM file of the authorities to trust, in place of the system's.
    pub fn tls_ca(self, path: impl AsRef<Path>) -> Self {
        self.setting("tls_ca", path.as_ref().to_string_lossy())
    }

    /// TLS: the PEM files of a client certificate and its key. In a URL they are `tls_cert` and `tls_key`.
    pub fn tls_identity(self, certificate: impl AsRef<Path>, key: impl AsRef<Path>) -> Self {
        self.setting("tls_cert", certificate.as_ref().to_string_lossy())
            .setting("tls_key", key.as_ref().to_string_lossy())
    }

    /// Makes the manager, and checks that the store answers and accepts the login.
    pub async fn connect(self) -> Result<LockManager, ConnectError> {
        let manager = self.connect_lazy()?;
        if let Some(backend) = &manager.engine().backend {
            let (store, timeout) = (backend.store.clone(), backend.request_timeout);
            backend.keeper.run(timeout, backend.keeper.lane.clone().open(store.clone())).await?;
            backend.keeper.run(timeout.saturating_add(SETTLE), async move { store.settle().await }).await?;
        }
        Ok(manager)
    }

    /// Makes the manager without waiting for the store, so that a service can start while it is down.
    /// Calls are `Unavailable` until it is up.
    pub fn connect_lazy(self) -> Result<LockManager, ConnectError> {
        let mut address = match &self.source {
            Source::Url(url) => Address::parse(url)?,
            Source::Own(_) => Address::default(),
        };
        let mut settings =
            Settings::new(std::mem::take(&mut address.settings).into_iter().chain(self.settings).collect());
        let defaults = read_defaults(&mut settings)?;
        let request_timeout = settings.parsed("request_timeout", above_zero)?.unwrap_or(Defaults::REQUEST_TIMEOUT);
        let client = Client::new();

        let store = match self.source {
            Source::Own(store) => store,
            Source::Url(_) => {
                let prefix = settings.parsed("prefix", prefix)?.unwrap_or_else(|| "lock:".to_owned());
                if address.scheme == "memory" {
                    settings.finish()?;
                    let name = format!("{:?}", (address.hosts, address.path.trim_matches('/'), prefix));
                    return Ok(LockManager::new(Engine::shared_memory(name), defaults));
                }
                let fixed = Credentials { username: settings.text("username"), password: settings.text("password") };
                let login = self.login.unwrap_or(Login::Fixed(fixed));
                let (client, lease) = (client.clone(), defaults.lease);
                let mut config = Config { address, settings, client, login, prefix, lease, request_timeout };
                let store = schemes::build(&mut config)?;
                settings = config.settings;
                store
            }
        };
        settings.finish()?;
        Ok(LockManager::new(Engine::start(store, client, request_timeout)?, defaults))
    }

    fn duration(self, name: &str, value: Duration) -> Self {
        self.setting(name, format!("{}s {}ns", value.as_secs(), value.subsec_nanos()))
    }
}

fn read_defaults(settings: &mut Settings) -> Result<Defaults, StoreError> {
    let options = Options {
        wait: settings.parsed("wait", parse_wait)?,
        lease: settings.parsed("lease", parse_duration)?,
        max_hold: settings.parsed("max_hold", parse_duration)?,
        ..Options::default()
    };
    options.check().map_err(StoreError::setting)?;
    let Defaults { wait, lease, max_hold } = Defaults::STANDARD;
    Ok(Defaults {
        wait: options.wait.unwrap_or(wait),
        lease: options.lease.unwrap_or(lease),
        max_hold: options.max_hold.unwrap_or(max_hold),
    })
}

fn above_zero(text: &str) -> Result<Duration, String> {
    Some(parse_duration(text)?).filter(|span| !span.is_zero()).ok_or_else(|| "it must be above zero".to_owned())
}

fn prefix(text: &str) -> Result<String, String> {
    let fits = text.len() <= MAX_PREFIX_BYTES;
    fits.then(|| text.to_owned()).ok_or_else(|| format!("it is over {MAX_PREFIX_BYTES} bytes long"))
}

/// Shows only the names of the settings: the URL and the values may hold a password.
impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder").field("settings", &self.settings.keys()).finish_non_exhaustive()
    }
}
