//! `file:///dir`: the processes of one machine, with no server.
//!
//! Each key in use has a small [`record`] of its claims. There are no leases: a claim counts for as long
//! as its client's [`presence`] does, so a held lock needs no descriptor of its own. No thread ever waits
//! for an OS lock, since a stopped process may hold it.

mod bell;
mod counter;
mod directory;
mod layout;
mod link;
mod presence;
mod record;

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant, SystemTime},
};

use lock_core::StoreError;
use parking_lot::Mutex;
use tokio::{task::spawn_blocking, time::sleep};

use self::{
    bell::Bell,
    directory::Directory,
    layout::Layout,
    link::{PATIENCE, back_off, stuck_error},
};
use super::{
    Health, Link, LockInfo, Notify, Page, Profile, Store, Warning, async_trait,
    config::Config,
    ledger::{self, Ledger, Micros},
};

const SWEEP_EVERY: Duration = Duration::from_secs(3);

pub(crate) fn build(config: &Config) -> Result<Arc<dyn Store>, StoreError> {
    let address = &config.address;
    if address.path.is_empty() || address.hosts.iter().any(|(host, _)| host != "localhost") {
        return Err(StoreError::setting(
            "a `file://` URL takes an absolute path, so it has three slashes, as in `file:///var/lock/shop`",
        ));
    }
    let directory = Directory::new(Layout::new(&address.path), config.client.clone(), config.prefix.clone());
    Ok(Arc::new(Files { directory: Arc::new(directory), deaf: AtomicBool::new(false), stuck: Mutex::default() }))
}

fn now() -> Micros {
    ledger::after(0, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

struct Files {
    directory: Arc<Directory>,
    /// Whether this client could not hang its bell, and so must poll.
    deaf: AtomicBool,
    /// The keys whose records were found stuck, and when last.
    stuck: Mutex<HashMap<Arc<str>, Instant>>,
}

impl Files {
    /// Runs work that may wait for the disk, or reads many files.
    async fn off_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Directory) -> io::Result<T> + Send + 'static,
    ) -> Result<T, StoreError> {
        let directory = self.directory.clone();
        let result = spawn_blocking(move || work(&directory)).await.map_err(StoreError::unavailable)?;
        result.map_err(|cause| self.directory.layout.error(cause))
    }

    async fn join(&self) -> Result<(), StoreError> {
        if self.directory.is_present() { Ok(()) } else { self.off_thread(Directory::join).await }
    }
}

#[async_trait]
impl Store for Files {
    fn profile(&self) -> Profile {
        let identity = format!("file://{:?} {:?}", self.directory.layout.root(), self.directory.prefix);
        Profile {
            max_batch: 64,
            max_in_flight: 4,
            on_callers_runtime: true,
            claims_lapse: false,
            ..Profile::new(identity)
        }
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        Ok(Box::new(self))
    }

    async fn settle(&self) -> Result<(), StoreError> {
        self.join().await
    }

    async fn listen(&self, notify: Notify) {
        let answer_the_bell = async {
            loop {
                if self.join().await.is_ok() {
                    let bell = Bell::hang(&self.directory.layout, self.directory.client.id);
                    self.deaf.store(bell.is_err(), Relaxed);
                    if let Ok(bell) = bell {
                        bell.listen(&notify).await;
                    }
                }
                sleep(Duration::from_secs(1)).await;
            }
        };
        let sweep = async {
            loop {
                if let Err(error) = self.off_thread(Directory::sweep).await {
                    tracing::debug!(%error, "the lock directory was not swept");
                }
                sleep(SWEEP_EVERY).await;
            }
        };
        tokio::join!(answer_the_bell, sweep);
    }

    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        let directory = &self.directory;
        let path = directory.layout.record(&[&directory.prefix, key].concat());
        directory.describe(&path, "", &mut directory.census()).map_err(|cause| directory.layout.error(cause))
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        let first = cursor.map_or(Ok(0), |shelf| shelf.parse()).map_err(StoreError::unavailable)?;
        let prefix = prefix.to_owned();
        self.off_thread(move |directory| directory.list(&prefix, first)).await
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        let (directory, start, mut woken) = (&self.directory, Instant::now(), Vec::new());
        for round in (0..).take_while(|_| start.elapsed() < PATIENCE) {
            let revoke = |ledger: &mut Ledger, now| {
                directory.census().bury(ledger, now);
                ledger.revoke(token)
            };
            let changed = directory.try_change(key, false, &mut woken, revoke);
            if let Some(revoked) = changed.map_err(|cause| directory.layout.error(cause))? {
                directory.wake([&revoked[..], &woken].concat());
                return Ok(revoked.len());
            }
            back_off(round).await;
        }
        Err(stuck_error())
    }

    async fn health(&self) -> Result<Health, StoreError> {
        self.join().await?;
        let deaf = self.deaf.load(Relaxed).then(|| Warning {
            problem: "no socket can be made in the lock directory, so waiters poll and hand-overs are slower".into(),
            fix: "use a directory with a path of under 60 bytes, on a local file system".into(),
        });
        Ok(Health { warnings: deaf.into_iter().collect(), ..Health::default() })
    }
}
