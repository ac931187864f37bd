//! `postgres://` and `mysql://`: a table with one row for each key in use, on the server's clock.
//!
//! A row holds the key's [`Ledger`]. The client decides, and the server only compares and swaps
//! ([`swap`]): one statement for a whole batch, which commits by itself. So no transaction ever waits for
//! a client, and nothing depends on a session.
//!
//! A release leaves an empty row, which still has the key's last token. One client at a time sweeps such
//! rows away, but only those whose tokens are under the *floor*, which every later token must exceed.

mod clock;
mod known;
mod link;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod quiet;
mod releases;
mod security;
mod server;
mod session;
mod swap;

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use lock_core::StoreError;
use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    sync::SetOnce,
    time::{sleep, timeout},
};

use self::{
    known::Known,
    link::TableLink,
    pool::Pool,
    quiet::Quiet,
    releases::Releases,
    server::{Keeper, Server},
    session::Database,
    swap::{Basis, Edit, Job},
};
use super::{
    Client, Health, Link, LockInfo, Notify, Page, Profile, Store, Warning, async_trait, config::Config, ledger::Ledger,
};

/// The least time between two sweeps, by whichever clients.
const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// After this long a sweep is taken to have lost its connection.
const SWEEP_LIMIT: Duration = Duration::from_secs(20);
const PAGE: usize = 512;

struct Table {
    server: Arc<Server>,
    /// The keeper's connections.
    pool: Arc<Pool>,
    identity: String,
    client: Client,
    prefix: String,
    known: Mutex<Known>,
    releases: Mutex<Releases>,
    notify: OnceLock<Notify>,
}

impl Table {
    /// `place` tells this database from every other, and holds no password.
    fn build(config: &mut Config, place: &str, database: impl Database) -> Result<Arc<dyn Store>, StoreError> {
        let heeded = config.settings.switch("quiet_period")?.unwrap_or(true);
        let server = Arc::new(Server {
            database: Box::new(database),
            clock: Mutex::default(),
            quiet: Mutex::new(Quiet::new(heeded, config.lease)),
            keeper: SetOnce::new(),
            request_timeout: config.request_timeout,
        });
        Ok(Arc::new(Self {
            pool: Pool::new(&server, None),
            server,
            identity: format!("{place} {:?}", config.prefix),
            client: config.client.clone(),
            prefix: config.prefix.clone(),
            known: Mutex::default(),
            releases: Mutex::default(),
            notify: OnceLock::new(),
        }))
    }

    fn name(&self, key: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), key.as_bytes()].concat()
    }

    fn describe(&self, key: &str, record: &[u8]) -> Result<Option<LockInfo>, StoreError> {
        let (mut ledger, now) = (Ledger::decode(record)?, self.server.now());
        ledger.expire(now.earliest);
        Ok(ledger.info(key, now.latest))
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let mut session = self.pool.take().await?;
        // It also keeps the reading of the server's clock young.
        quiet::review(&self.server, &mut *session).await?;
        session.sweep(SWEEP_EVERY).await?;
        session.give_back();
        Ok(())
    }
}

#[async_trait]
impl Store for Table {
    fn profile(&self) -> Profile {
        Profile {
            max_batch: 1024,
            // While one batch waits for the disk, the server works on another.
            max_in_flight: 2,
            on_callers_runtime: true,
            // Most programs have one, and a database has too few connections for one runtime on each core.
            max_runtimes: 1,
            ..Profile::new(&self.identity)
        }
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        let on_keeper = self.server.keeper.wait().await.0.id() == Handle::current().id();
        let pool = if on_keeper { self.pool.clone() } else { Pool::new(&self.server, Some(Handle::current())) };
        Ok(Box::new(TableLink { table: self, pool }))
    }

    async fn settle(&self) -> Result<(), StoreError> {
        self.pool.connect().await.map(|(session, _)| self.pool.put(session))
    }

    async fn listen(&self, notify: Notify) {
        _ = self.server.keeper.set(Keeper(Handle::current()));
        _ = self.notify.set(notify.clone());
        let sweep = async {
            loop {
                sleep(SWEEP_EVERY.mul_f32(rand::random_range(1.0..1.2))).await;
                if let Ok(Err(error)) = timeout(SWEEP_LIMIT, self.sweep()).await {
                    tracing::debug!(%error, "the lock table was not swept");
                }
                self.known.lock().forget_ended(self.server.now().earliest);
            }
        };
        tokio::join!(self.server.database.listen(self.client.id, notify), sweep);
    }

    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        let mut session = self.pool.take().await?;
        let rows = self.server.read(&mut *session, vec![&self.name(key)]).await?;
        session.give_back();
        self.describe(key, &rows.into_values().next().unwrap_or_default().record)
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        // No text has the byte 0xFF.
        let names = self.name(cursor.as_deref().unwrap_or(prefix))..[self.name(prefix), vec![0xFF]].concat();
        let mut session = self.pool.take().await?;
        let rows = session.page(names, self.server.now().earliest, PAGE).await?;
        session.give_back();

        let key = |name: &[u8]| String::from_utf8_lossy(&name[self.prefix.len()..]).into_owned();
        let locks = rows.iter().filter_map(|(name, record)| self.describe(&key(name), record).transpose());
        Ok(Page {
            locks: locks.collect::<Result<_, _>>()?,
            cursor: rows.get(PAGE - 1).map(|(name, _)| key(name) + "\0"),
        })
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        let mut count = 0;
        let revoke = |_, ledger: &mut Ledger, _: &mut swap::Moment| {
            let woken = ledger.revoke(token);
            count = woken.len();
            Edit { durable: count > 0, timed: false, holders_only: true, woken }
        };
        swap::run(&self.pool, vec![Job::new(self.name(key), Basis::Unknown)], revoke).await?.remove(0)?;
        Ok(count)
    }

    async fn health(&self) -> Result<Health, StoreError> {
        let mut session = self.pool.take().await?;
        let mut warnings = session.warnings().await?;
        quiet::review(&self.server, &mut *session).await?;
        session.give_back();
        warnings.extend(self.server.database.warning());
        let (now, quiet) = (self.server.now(), self.server.quiet.lock());
        warnings.extend((!quiet.heeded).then(|| Warning {
            problem: "with `quiet_period=off`, a failover or a jump of the clock can give a lock two holders".into(),
            fix: "remove that setting".into(),
        }));
        Ok(Health { state: quiet.state(now), warnings })
    }
}
