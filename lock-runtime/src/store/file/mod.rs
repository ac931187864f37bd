//! `file:///dir`: the processes of one machine, with no server.
//!
//! Each key in use has a ledger of its claims in the [`journal`]. There are no leases: a claim counts for as long
//! as its client's [`presence`] does, so a held lock needs no descriptor of its own.

mod bell;
mod counter;
mod directory;
mod entry;
mod handle;
mod journal;
mod layout;
mod link;
mod presence;

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use lock_core::StoreError;
use tokio::{
    sync,
    task::spawn_blocking,
    time::{sleep, timeout},
};

use self::{bell::Bell, directory::Directory, layout::Layout};
use super::{
    Health, Link, LockInfo, Notify, Page, Profile, Store, Warning, async_trait,
    config::Config,
    ledger::{self, Micros},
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
    Ok(Arc::new(Files { directory: Arc::new(directory), deaf: AtomicBool::new(false), joined: sync::Notify::new() }))
}

fn now() -> Micros {
    ledger::after(0, SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default())
}

struct Files {
    directory: Arc<Directory>,
    /// Whether this client could not hang its bell, and so must poll.
    deaf: AtomicBool,
    /// Tells the listener that there is a folder to hang the bell in.
    joined: sync::Notify,
}

impl Files {
    /// Runs work that may wait for the disk, or takes long.
    async fn off_thread(&self, work: fn(&Directory) -> Result<(), StoreError>) -> Result<(), StoreError> {
        let directory = self.directory.clone();
        spawn_blocking(move || work(&directory)).await.map_err(StoreError::unavailable)?
    }

    async fn join(&self) -> Result<(), StoreError> {
        if !self.directory.is_present() {
            self.off_thread(Directory::join).await?;
            self.joined.notify_one();
        }
        Ok(())
    }
}

#[async_trait]
impl Store for Files {
    fn profile(&self) -> Profile {
        let identity = format!("file://{:?} {:?}", self.directory.layout.real_root(), self.directory.prefix);
        Profile { max_in_flight: 4, on_callers_runtime: true, claims_lapse: false, ..Profile::new(identity) }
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
                if self.directory.is_present() {
                    let bell = Bell::hang(&self.directory.layout, self.directory.client.id);
                    self.deaf.store(bell.is_err(), Relaxed);
                    if let Ok(bell) = bell {
                        bell.listen(&notify).await;
                    }
                }
                _ = timeout(Duration::from_secs(1), self.joined.notified()).await;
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
        self.directory.inspect(key)
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        self.directory.list(prefix, cursor.as_deref().unwrap_or(prefix))
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        let mut revoked = Vec::new();
        let mut unreadable = self.directory.change(&[self.directory.name(key)], |_, ledger, round| {
            round.tidy(ledger);
            revoked = ledger.revoke(token);
        })?;
        let count = revoked.len();
        self.directory.wake(revoked);
        unreadable.pop().map_or(Ok(count), |(_, error)| Err(error))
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
