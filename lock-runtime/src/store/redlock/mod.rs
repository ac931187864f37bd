//! Locks on a majority of independent Redis servers.
//!
//! Each server is a Redis store of its own, with its own line and its own quiet period. A claim's [`ballot`]
//! counts their votes, and a [`courier`] for each carries the requests.

mod ballot;
mod courier;
mod link;
mod majority;
mod operator;
mod seat;

use std::{
    ops::RangeInclusive,
    sync::{Arc, Weak},
    time::Duration,
};

use ahash::AHashMap;
use async_trait::async_trait;
use futures_util::future::join_all;
use lock_core::{StoreError, StoreErrorKind};
use parking_lot::Mutex;
use smallvec::SmallVec;

use self::{ballot::Ballot, link::Couriers, majority::Poll};
use super::{
    Health, Link, LockInfo, Notice, Notify, Page, Profile, Store,
    config::Config,
    redis::{Endpoint, Options, PORT, RedisStore, endpoints},
};

const SERVERS: RangeInclusive<usize> = 3..=9;
/// How far a proposed sequence is ahead of the servers' clocks, in microseconds, so that it still is on arrival.
const LEAD: i64 = 250_000;

/// Makes the store for `redlock://` and `rediss+redlock://`.
pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let address = config.address.clone();
    let mut endpoints = endpoints(&address, PORT)?;
    if !SERVERS.contains(&endpoints.len()) {
        return Err(StoreError::setting(format!(
            "Redlock takes {} to {} independent servers, like `redlock://h1:6379,h2:6379,h3:6379`, and the URL has {}",
            SERVERS.start(),
            SERVERS.end(),
            endpoints.len(),
        )));
    }
    endpoints.sort();
    if let Some(pair) = endpoints.windows(2).find(|pair| pair[0] == pair[1]) {
        return Err(StoreError::setting(format!("the URL names {} twice; Redlock needs independent servers", pair[0])));
    }
    let options = Options::take(config, address.path.trim_start_matches('/'), address.scheme.starts_with("rediss"))?;
    let options = Options { ranked: true, ..options };
    let member = |endpoint: Endpoint| Member {
        store: Arc::new(RedisStore::single(endpoint.clone(), options.clone())),
        endpoint,
    };
    Ok(Arc::new_cyclic(|this| Redlock {
        this: this.clone(),
        members: endpoints.into_iter().map(member).collect(),
        request_timeout: config.request_timeout,
        ballots: Mutex::default(),
        answered: tokio::sync::Notify::new(),
    }))
}

struct Member {
    endpoint: Endpoint,
    store: Arc<RedisStore>,
}

struct Redlock {
    this: Weak<Self>,
    members: Vec<Member>,
    request_timeout: Duration,
    /// By the serial of the manager's claim. All links share them, since a claim's requests take any.
    ballots: Mutex<AHashMap<u64, Ballot>>,
    /// Signalled when a ballot has heard from a server.
    answered: tokio::sync::Notify,
}

impl Redlock {
    /// Has all the servers draw the same sequence next, unless another client is quicker, which spares a round
    /// of sealing. Returns the rank of a claim that starts now.
    fn propose(&self) -> u32 {
        let mut clocks: SmallVec<[_; 5]> = self.members.iter().filter_map(|member| member.store.clock()).collect();
        clocks.sort_unstable();
        let now = clocks.get(clocks.len() / 2).copied().unwrap_or(0);
        let floor = self.members.iter().map(|member| member.store.highest()).fold(now + LEAD, i64::max);
        self.members.iter().for_each(|member| member.store.draw_above(floor));
        (now / 1000) as u32
    }

    /// Refuses a server that the URL also names by another address.
    fn check_distinct(&self, server: usize) -> Result<(), StoreError> {
        let Member { endpoint, store } = &self.members[server];
        let Some(run) = store.run_id() else { return Ok(()) };
        match self.members.iter().find(|other| other.endpoint != *endpoint && other.store.run_id() == Some(run)) {
            Some(twin) => Err(StoreError::setting(format!(
                "{endpoint} and {} are the same Redis; Redlock needs independent servers",
                twin.endpoint
            ))),
            None => Ok(()),
        }
    }

    /// Why a server's votes cannot count yet, though it gives them.
    fn doubt(&self, server: usize) -> Option<StoreError> {
        let Member { endpoint, store } = &self.members[server];
        self.members.iter().any(|other| store.may_have_lost_what(&other.store)).then(|| {
            StoreError::unavailable(format!(
                "Redis at {endpoint} is emptier than the other servers, so locks may be lost and their leases \
                 must run out first; `quiet_period=off` accepts the risk"
            ))
        })
    }

    /// How long an operator's request waits for the other servers, once a majority has answered.
    fn grace(&self) -> Duration {
        self.request_timeout / 10
    }

    async fn poll<'a, T, F>(&'a self, ask: impl Fn(&'a Member) -> F) -> Result<Poll<T>, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        Poll::take(self.members.iter().map(ask).collect(), self.grace()).await
    }

    /// Turns one server's pushes into the manager's. No single server's offer is a grant.
    fn relay(&self, server: usize, notices: &[Notice], notify: &Notify) {
        let mut ballots = self.ballots.lock();
        let translate = |notice: &Notice| match notice {
            Notice::Claim(claim) => {
                let claim = seat::parent(*claim);
                ballots.get_mut(&claim.serial)?.pushed(server).then_some(Notice::Claim(claim))
            }
            notice => Some(notice.clone()),
        };
        let notices: SmallVec<[_; 4]> = notices.iter().filter_map(translate).collect();
        drop(ballots);
        if !notices.is_empty() {
            notify(&notices);
        }
    }
}

#[async_trait]
impl Store for Redlock {
    fn profile(&self) -> Profile {
        let members: Vec<_> = self.members.iter().map(|member| member.store.profile().identity).collect();
        Profile { max_batch: 512, on_callers_runtime: true, ..Profile::new(format!("redlock {members:?}")) }
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        Ok(Box::new(Couriers::open(self).await?))
    }

    /// A server may be down, but not be set up wrongly: it would never count.
    async fn settle(&self) -> Result<(), StoreError> {
        let poll = self.poll(|member| member.store.settle()).await?;
        if let Some(cause) = poll.failures().find(|cause| cause.kind() == StoreErrorKind::Setting) {
            return Err(cause.clone());
        }
        (0..self.members.len()).try_for_each(|server| self.check_distinct(server))
    }

    async fn listen(&self, notify: Notify) {
        let Some(this) = self.this.upgrade() else { return };
        let listeners = self.members.iter().enumerate().map(|(server, member)| {
            let (this, notify) = (this.clone(), notify.clone());
            member.store.listen(Arc::new(move |notices| this.relay(server, notices, &notify)))
        });
        tokio::join!(join_all(listeners), link::do_chores(this.clone(), &notify));
    }

    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        Ok(self.look_at(&[key]).await?.pop())
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        self.page(prefix, cursor).await
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        self.revoke_holders(key, token).await
    }

    async fn health(&self) -> Result<Health, StoreError> {
        self.check().await
    }
}
