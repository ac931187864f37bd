//! Locks on Redis and Valkey: one server, a primary with replicas, Sentinel or Cluster.
//!
//! A batch is one script call on each primary that it touches ([`wire`], and the scripts in `lua/`). A
//! [`primary`] makes the answers safe: it grants only under a [`mark`] that it has [`review`]ed, and has
//! each grant confirmed. A [`route`] finds the primaries. `docs/stores/redis.md` has the stored format.

mod alarm;
mod bytes;
mod cluster;
mod connection;
mod endpoint;
mod error;
mod forecast;
mod health;
mod info;
mod listen;
mod listing;
mod mark;
mod member;
mod names;
mod operator;
mod peers;
mod primary;
mod record;
mod review;
mod route;
mod script;
mod sentinel;
mod settings;
mod shared;
mod view;
mod watch;
mod wire;

use std::sync::Arc;

use async_trait::async_trait;
use lock_core::StoreError;
use parking_lot::Mutex;

pub(super) use self::{
    alarm::Alarm,
    endpoint::Endpoint,
    error::silence,
    member::{Bid, MemberLink},
    operator::Aim,
    settings::{Options, endpoints},
};
use self::{
    cluster::Cluster,
    primary::Primary,
    route::{Direct, Route},
    sentinel::Sentinels,
    shared::{Deployment, Shared},
};
use super::{Health, Link, LockInfo, Notify, Page, Profile, Store, config::Config};

pub(super) const PORT: u16 = 6379;

/// Makes the store for one of the `redis` and `rediss` schemes.
pub(crate) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let address = config.address.clone();
    let (base, kind) = address.scheme.split_once('+').unwrap_or((&address.scheme, ""));
    let (secure, path) = (base == "rediss", address.path.trim_start_matches('/'));
    let store = match kind {
        "sentinel" => {
            let (name, database) = path.split_once('/').unwrap_or((path, ""));
            let options = Options::take(config, database, secure)?;
            RedisStore::new(Servers::Sentinel(Sentinels::new(config, name, &options)?), options)
        }
        "cluster" => {
            let options = Options::take(config, path, secure)?;
            RedisStore::new(Servers::Cluster(Cluster::new(endpoints(&address, PORT)?, &options)?), options)
        }
        "unix" if !address.hosts.is_empty() || path.is_empty() => {
            return Err(StoreError::setting("write a socket's URL with three slashes: `redis+unix:///run/redis.sock`"));
        }
        "unix" => RedisStore::single(Endpoint::Unix(address.path.clone()), Options::take(config, "", false)?),
        _ => match &endpoints(&address, PORT)?[..] {
            [endpoint] => RedisStore::single(endpoint.clone(), Options::take(config, path, secure)?),
            _ => {
                return Err(StoreError::setting(format!(
                    "`{base}://` takes one host; for several, use `{base}+sentinel://`, `{base}+cluster://` or `redlock://`"
                )));
            }
        },
    };
    Ok(Arc::new(store))
}

enum Servers {
    Single(Endpoint),
    Sentinel(Arc<Sentinels>),
    Cluster(Arc<Cluster>),
}

pub(crate) struct RedisStore {
    servers: Servers,
    shared: Arc<Shared>,
    /// The route for the store's own requests, on the keeper's runtime.
    own: Mutex<Option<Arc<dyn Route>>>,
}

impl RedisStore {
    /// The store on the primary at one address.
    pub fn single(endpoint: Endpoint, options: Options) -> Self {
        Self::new(Servers::Single(endpoint), options)
    }

    fn new(servers: Servers, options: Options) -> Self {
        let deployment = match servers {
            Servers::Single(_) => Deployment::Single,
            Servers::Sentinel(_) => Deployment::Sentinel,
            Servers::Cluster(_) => Deployment::Cluster,
        };
        Self { servers, shared: Arc::new(Shared::new(deployment, options)), own: Mutex::default() }
    }

    pub async fn revoke_among(&self, key: &str, aim: Aim) -> Result<usize, StoreError> {
        // Once only: a second try might revoke the next holder.
        let route = self.on_own_route(health::reachable).await?;
        operator::revoke(route, &self.shared, key, aim).await
    }

    async fn route(&self) -> Result<Box<dyn Route>, StoreError> {
        Ok(match &self.servers {
            Servers::Single(endpoint) => {
                Box::new(Direct { primary: Primary::connect(&self.shared, endpoint).await?, overseer: None })
            }
            Servers::Sentinel(sentinels) => Box::new(sentinels.route(&self.shared).await?),
            Servers::Cluster(cluster) => Box::new(cluster.route(&self.shared).await?),
        })
    }

    /// Does `work` over the store's own route. A route that fails, or stalls until this is dropped, is not
    /// used again; if it was an old one, the work is tried once more on a new one.
    async fn on_own_route<T, F>(&self, work: impl Fn(Arc<dyn Route>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        struct Suspect<'a>(&'a RedisStore, Option<Arc<dyn Route>>);
        impl Drop for Suspect<'_> {
            fn drop(&mut self) {
                self.0.own.lock().take_if(|own| self.1.as_ref().is_some_and(|route| Arc::ptr_eq(own, route)));
            }
        }

        let mut old = self.own.lock().clone();
        loop {
            let is_last_try = old.is_none();
            let route = match old.take() {
                Some(route) => route,
                None => {
                    let route = self.route().await?;
                    self.own.lock().insert(route.into()).clone()
                }
            };
            let mut suspect = Suspect(self, Some(route.clone()));
            let outcome = work(route).await;
            if outcome.is_ok() {
                suspect.1 = None;
            }
            if outcome.is_ok() || is_last_try {
                return outcome;
            }
        }
    }
}

#[async_trait]
impl Store for RedisStore {
    fn profile(&self) -> Profile {
        let place = match &self.servers {
            Servers::Single(endpoint) => endpoint.to_string(),
            Servers::Sentinel(sentinels) => sentinels.identity(),
            Servers::Cluster(cluster) => cluster.identity(),
        };
        let identity = format!("redis {place} {} {}", self.shared.dialer.database, self.shared.names.prefix);
        Profile { max_batch: 1024, max_in_flight: 2, on_callers_runtime: true, ..Profile::new(identity) }
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        Ok(self.route().await?)
    }

    async fn settle(&self) -> Result<(), StoreError> {
        health::settle(self).await
    }

    async fn listen(&self, notify: Notify) {
        tokio::join!(listen::run(self, &notify), watch::run(self, &notify));
    }

    async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        Ok(self.inspect_all(&[key]).await?.pop().flatten())
    }

    async fn list(&self, prefix: &str, cursor: Option<String>) -> Result<Page, StoreError> {
        self.on_own_route(|route| listing::page(route, &self.shared, prefix, cursor.as_deref())).await
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, StoreError> {
        self.revoke_among(key, token.map_or(Aim::Grants(0, i64::MAX), Aim::Holder)).await
    }

    async fn health(&self) -> Result<Health, StoreError> {
        self.on_own_route(|route| health::check(route, &self.shared)).await
    }
}
