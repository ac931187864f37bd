//! `postgres://` and `mysql://`: a table with one row for each key in use, on the server's clock.
//!
//! A row holds the key's [`Ledger`]. The client decides, and the server only compares and swaps
//! ([`swap`]): one statement for a whole batch, which commits by itself. So no transaction ever waits for
//! a client, and nothing depends on a session.
//!
//! A release leaves an empty row, which still has the key's last token. One client at a time sweeps such
//! rows away, but only those whose tokens are under the *floor*, which every later token must exceed.

mod clock;
#[cfg(feature = "mysql")]
pub(crate) mod mysql;
mod pool;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
mod releases;
mod security;
mod session;
mod swap;

use std::{
    collections::HashMap,
    sync::{Arc, OnceLock},
    time::Duration,
};

use lock_core::StoreError;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use self::{
    pool::Pool,
    releases::Releases,
    session::{Database, Row},
    swap::{Basis, Edit, Job},
};
use super::{
    Action, Answer, Client, Health, Link, LockInfo, Notice, Notify, Page, Profile, Request, Store, async_trait,
    config::Config,
    ledger::{self, Context, Ledger, Micros},
};

/// The least time between two sweeps, by whichever clients.
const SWEEP_EVERY: Duration = Duration::from_secs(2);
/// After this long a sweep is taken to have lost its connection.
const SWEEP_LIMIT: Duration = Duration::from_secs(20);
/// Timers fire on whole milliseconds, so a poll is planned this much sooner than it is wanted.
const TIMER_LAG: Duration = Duration::from_micros(400);
/// The shortest pause that still waits for a timer.
const NEXT_TICK: Duration = Duration::from_micros(100);
const PAGE: usize = 512;

struct Table {
    pool: Pool,
    identity: String,
    client: Client,
    prefix: String,
    /// The rows on which this client has claims, as last seen, and when those end. A release starts from them.
    known: Mutex<HashMap<Arc<str>, (Row, Micros)>>,
    releases: Mutex<Releases>,
    notify: OnceLock<Notify>,
}

impl Table {
    /// `place` tells this database from every other, and holds no password.
    fn build(config: &Config, place: &str, database: impl Database) -> Arc<dyn Store> {
        Arc::new(Self {
            pool: Pool::new(database),
            identity: format!("{place} {:?}", config.prefix),
            client: config.client.clone(),
            prefix: config.prefix.clone(),
            known: Mutex::default(),
            releases: Mutex::default(),
            notify: OnceLock::new(),
        })
    }

    fn name(&self, key: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), key.as_bytes()].concat()
    }

    /// What to take a key's row for, so that the usual call needs no read.
    fn guess<'a>(&self, key: &str, now: Micros, mut requests: impl Iterator<Item = &'a Request> + Clone) -> Basis {
        let releases = requests.clone().any(|request| matches!(request.action, Action::Release { .. }));
        // A swap would put back a row that is gone: swept after our claims lapsed, or deleted, which a
        // renewal must find out.
        let renews = requests.clone().any(|request| matches!(request.action, Action::Renew { .. }));
        match self.known.lock().remove(key) {
            Some((row, end)) if releases && !renews && end > now => Basis::Guessed(row),
            None if requests.all(|request| request.action == Action::Acquire { attempt: 1 }) => {
                Basis::Guessed(Row::default())
            }
            _ => Basis::Unknown,
        }
    }

    fn describe(&self, key: &str, record: &[u8]) -> Result<Option<LockInfo>, StoreError> {
        let (mut ledger, now) = (Ledger::decode(record)?, self.pool.now());
        ledger.expire(now.earliest);
        Ok(ledger.info(key, now.latest))
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        let mut session = self.pool.take().await?;
        // It also keeps the reading of the server's clock young.
        session.read(Vec::new()).await?;
        session.sweep(SWEEP_EVERY).await?;
        session.give_back();
        Ok(())
    }
}

#[async_trait]
impl Store for Table {
    fn profile(&self) -> Profile {
        // While one batch waits for the disk, the server works on another.
        Profile { max_batch: 1024, max_in_flight: 2, ..Profile::new(&self.identity) }
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        Ok(Box::new(self))
    }

    async fn settle(&self) -> Result<(), StoreError> {
        self.pool.take().await.map(|session| session.give_back())
    }

    async fn listen(&self, notify: Notify) {
        _ = self.notify.set(notify.clone());
        let sweep = async {
            loop {
                sleep(SWEEP_EVERY.mul_f32(rand::random_range(1.0..1.2))).await;
                if let Ok(Err(error)) = timeout(SWEEP_LIMIT, self.sweep()).await {
                    tracing::debug!(%error, "the lock table was not swept");
                }
                let (now, mut known) = (self.pool.now().earliest, self.known.lock());
                known.retain(|_, (_, end)| *end > now);
                let room = 2 * known.len();
                known.shrink_to(room);
            }
        };
        tokio::join!(self.pool.database.listen(self.client.id, notify), sweep);
    }

    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        let mut session = self.pool.take().await?;
        let row = session.read(vec![&self.name(key)]).await?.into_values().next().unwrap_or_default();
        session.give_back();
        self.describe(key, &row.record)
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        // No text has the byte 0xFF.
        let names = self.name(cursor.as_deref().unwrap_or(prefix))..[self.name(prefix), vec![0xFF]].concat();
        let mut session = self.pool.take().await?;
        let rows = session.page(names, self.pool.now().earliest, PAGE).await?;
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
            Edit { durable: count > 0, woken }
        };
        swap::run(&self.pool, vec![Job::new(self.name(key), Basis::Unknown)], revoke).await?.remove(0)?;
        Ok(count)
    }

    async fn health(&self) -> Result<Health, StoreError> {
        let mut session = self.pool.take().await?;
        let mut warnings = session.warnings().await?;
        session.give_back();
        warnings.extend(self.pool.database.warning());
        Ok(Health { warnings, ..Health::default() })
    }
}

#[async_trait]
impl Link for Arc<Table> {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let (keys, now) = (ledger::by_key(batch), self.pool.now().latest);
        let key = |job: usize| &batch[keys[job][0]].key;
        let requests = |job: usize| keys[job].iter().map(|at| &batch[*at]);
        let job = |job| Job::new(self.name(key(job)), self.guess(key(job), now, requests(job)));
        let (overtaken, _noted) = {
            let mut releases = self.releases.lock();
            let acquires = |job| requests(job).any(|request| matches!(request.action, Action::Acquire { .. }));
            let of = |job| if acquires(job) { releases.of(key(job)) } else { Vec::new() };
            ((0..keys.len()).map(of).collect::<Vec<_>>(), releases.note((0..keys.len()).flat_map(requests)))
        };
        let pushes = self.pool.database.pushes();

        let mut answers = vec![Answer::Released; batch.len()];
        let edit = |job: usize, ledger: &mut Ledger, moment: &mut swap::Moment| {
            let context = Context { client: &self.client, now: moment.now, leases: true };
            for release in &overtaken[job] {
                ledger.apply(release, context, || Ok(moment.draw()));
            }
            let mut durable = false;
            for &at in &keys[job] {
                let request = &batch[at];
                answers[at] = ledger.apply(request, context, || Ok(moment.draw()));
                match &mut answers[at] {
                    Answer::Granted(_) | Answer::Renewed { .. } => durable = true,
                    Answer::Released => durable |= !request.keep.is_zero(),
                    Answer::Queued { retry_after } if !pushes => {
                        let pause = ledger.poll_after(request.claim, context.now);
                        *retry_after = pause.map(|pause| pause.saturating_sub(TIMER_LAG).max(NEXT_TICK));
                    }
                    _ => {}
                }
            }
            Edit { durable, woken: Vec::new() }
        };
        let results = swap::run(&self.pool, (0..keys.len()).map(job).collect(), edit).await?;

        // Without pushes, whatever sees a row wakes this client's other claims on it.
        if let Some(notify) = self.notify.get().filter(|_| !pushes) {
            let next = results.iter().flatten().flat_map(|(_, ledger)| ledger.next());
            let own: Vec<_> = next.filter(|claim| claim.client == self.client.id).map(Notice::Claim).collect();
            if !own.is_empty() {
                notify(&own);
            }
        }
        let mut known = self.known.lock();
        for (job, result) in results.into_iter().enumerate() {
            match result {
                Ok((row, ledger)) => {
                    known.extend(ledger.stake(self.client.id).map(|end| (key(job).clone(), (row, end))))
                }
                Err(error) => keys[job].iter().for_each(|at| answers[*at] = Answer::Failed(error.clone())),
            }
        }
        Ok(answers)
    }
}
