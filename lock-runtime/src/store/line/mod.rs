//! Locks on a server that orders writes by consensus: etcd or ZooKeeper.
//!
//! Each claim is an entry in its key's *line*, which the server orders by creation. A request writes the
//! state that its claim hopes for, reads the line back, and writes again if it hoped wrong.
//!
//! - **A grant or a renewal is a write**, read back. So a majority has confirmed it, and it fails if the
//!   entry was removed. It holds if the entry is in the line's [front](entry::Front).
//! - **An entry has a life**: the lease, the rest of `min_hold`, or a waiter's second. Whoever has seen it
//!   unchanged for that long, on its own monotonic clock, deletes that version of it. The server's expiry
//!   is coarser, and serves those who come later.
//! - **Names are never used twice** and writes name a version, so a late request changes nothing that counts.
//! - **Tokens** come from the number of the transaction that created the entry.

mod drive;
mod entry;
mod memory;
mod nodes;
mod plan;
mod server;
#[cfg(test)]
mod tests;
mod transport;
mod upkeep;

use std::{
    collections::HashSet,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use async_trait::async_trait;
use lock_core::StoreError;
use parking_lot::Mutex;

use self::{
    drive::{MAX_EXCHANGES, unsettled},
    entry::{describe, holders, keep_live},
    memory::Memory,
    nodes::{Dialer, Nodes},
    server::MAX_WRITES,
};
pub(super) use self::{
    entry::{Entry, Record, State},
    nodes::Dial,
    server::{Connection, Step, WRITES_PER_TRANSACTION, Write},
    transport::Transport,
};
use super::{
    Answer, Client, Health, HealthState, Link, LockInfo, Notice, Notify, Page, Profile, Request, Store, config::Config,
};

/// What differs between the kinds of server.
pub(super) struct Cluster {
    pub name: &'static str,
    pub endpoints: Vec<String>,
    /// Where on the cluster the locks are, besides the prefix.
    pub root: String,
    pub dial: Dial,
    /// Whether entries stay until a client deletes them.
    pub needs_sweeping: bool,
}

pub(super) struct LineStore {
    itself: Weak<Self>,
    identity: String,
    client: Client,
    nodes: Nodes,
    memory: Mutex<Memory>,
    visit_sooner: tokio::sync::Notify,
    notify: OnceLock<Notify>,
    request_timeout: Duration,
    /// The timeout of work that no call waits for.
    patience: Duration,
    needs_sweeping: bool,
}

impl LineStore {
    pub fn build(config: &Config, cluster: Cluster) -> Arc<dyn Store> {
        let Cluster { name, endpoints, root, dial, needs_sweeping } = cluster;
        let mut sorted = endpoints.clone();
        sorted.sort();
        let patience = config.request_timeout.max(Duration::from_secs(1)).saturating_mul(3);
        Arc::<Self>::new_cyclic(|itself| Self {
            itself: itself.clone(),
            identity: format!("{name}://{}{root}?prefix={}", sorted.join(","), config.prefix),
            client: config.client.clone(),
            nodes: Nodes::new(Dialer { endpoints, dial, login: config.login.clone(), patience, next: 0.into() }),
            memory: Mutex::default(),
            visit_sooner: tokio::sync::Notify::new(),
            notify: OnceLock::new(),
            request_timeout: config.request_timeout,
            patience,
            needs_sweeping,
        })
    }

    fn push(&self, notices: &[Notice]) {
        if let Some(notify) = self.notify.get().filter(|_| !notices.is_empty()) {
            notify(notices);
        }
    }
}

async fn survey(server: &dyn Connection, keys: Vec<Arc<str>>) -> Result<Vec<LockInfo>, StoreError> {
    let steps: Vec<_> = keys.into_iter().map(Step::read).collect();
    let lines = server.survey(&steps).await?;
    Ok(steps.iter().zip(lines).filter_map(|(step, line)| describe(&step.key, line)).collect())
}

fn revocation(entry: &Entry, token: Option<i64>) -> Write {
    let record = &entry.record;
    if record.state == State::Kept {
        return Write::delete(entry);
    }
    // The server's expiry goes on as it was, unless it was set for `min_hold`.
    let stamp = (record.life <= record.lease).then_some(entry.stamp);
    Write::update(entry, Record { revoked: record.revoked.and(token), life: record.lease, stamp, ..record.clone() })
}

async fn revoke(server: Arc<dyn Connection>, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
    let mut line = server.survey(&[Step::read(key.into())]).await?.concat();
    keep_live(&mut line);
    let has_token = |entry: &&Entry| token.is_none_or(|token| token == entry.token());
    let is_ours = |entry: &&Entry| !entry.record.claim.client.is_nil();
    // Fixed now, so that whoever holds the key next is left alone.
    let meant: HashSet<_> = holders(&line).filter(is_ours).filter(has_token).map(|entry| entry.name.clone()).collect();
    for _ in 0..MAX_EXCHANGES + meant.len() / MAX_WRITES {
        let is_unmarked = |entry: &&Entry| entry.record.revoked != entry.record.revoked.and(token);
        let left = line.iter().filter(|entry| meant.contains(&entry.name)).filter(has_token).filter(is_unmarked);
        let writes: Vec<_> = left.take(MAX_WRITES).map(|entry| revocation(entry, token)).collect();
        if writes.is_empty() {
            if !meant.is_empty() {
                server.ring().await?;
            }
            return Ok(meant.len());
        }
        let known = line.iter().map(|entry| entry.name.clone()).collect();
        line = server.exchange(&[Step { key: key.into(), known, writes }]).await?.concat();
    }
    Err(unsettled())
}

#[async_trait]
impl Store for LineStore {
    fn profile(&self) -> Profile {
        Profile::new(&self.identity)
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        // The manager opens a link while another is in use only if that one has stalled.
        self.nodes.doubt_if_busy();
        self.nodes.connect().await?;
        Ok(Box::new(LineLink(self)))
    }

    async fn listen(&self, notify: Notify) {
        self.notify.get_or_init(|| notify);
        tokio::join!(self.visit_lines(), self.sweep(), self.hear_revocations());
    }

    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        self.nodes.with(|server| async move { Ok(survey(&*server, vec![key.into()]).await?.pop()) }).await
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        let page = |server: Arc<dyn Connection>| async move {
            let (keys, cursor) = server.keys(prefix, cursor).await?;
            Ok(Page { locks: survey(&*server, keys).await?, cursor })
        };
        self.nodes.with(page).await
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        self.nodes.with(|server| revoke(server, key, token)).await
    }

    async fn health(&self) -> Result<Health, StoreError> {
        let warnings = self.nodes.with(|server| async move { server.check().await }).await?;
        Ok(Health { state: HealthState::Ready, warnings })
    }
}

/// All links use the store's current connection.
struct LineLink(Arc<LineStore>);

#[async_trait]
impl Link for LineLink {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        self.0.answer(batch).await
    }
}
