//! What an operator does with a manager: look, revoke, check and shut down.

use std::{
    collections::HashSet,
    future::ready,
    sync::Arc,
    time::{Duration, SystemTime},
};

use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use lock_core::{LockError, StoreError, lease::Moment, limits::check_key};

use crate::{
    LockManager,
    engine::{Backend, Via},
    store::{Health, HealthState, LockInfo, Page, Store},
    table::{HAND_OVER_WINDOW, Table},
};

/// How often `shutdown` looks at what is left.
const DRAIN_POLL: Duration = Duration::from_millis(5);

impl LockManager {
    /// Who holds and waits for `key`, in any process. `None` if nobody does.
    pub async fn inspect(&self, key: &str) -> Result<Option<LockInfo>, LockError> {
        check_key(key)?;
        let Some(backend) = &self.engine().backend else { return Ok(self.inspect_here(key)) };
        let owned = key.to_owned();
        backend.ask(|store| async move { store.inspect(&owned).await }).await.map_err(|error| error.for_key(key))
    }

    /// The locks whose keys start with `prefix`, which is plain text and may be empty.
    ///
    /// It reads a page at a time, so it does not hold up the store, and a lock that comes or goes meanwhile
    /// may be missed. It ends after an error.
    pub fn list(&self, prefix: &str) -> impl Stream<Item = Result<LockInfo, LockError>> + Send + Unpin + use<> {
        let (manager, prefix) = (self.clone(), Arc::<str>::from(prefix));
        let pages = stream::try_unfold(Some(None), move |next: Option<Option<String>>| {
            let (manager, prefix) = (manager.clone(), prefix.clone());
            async move {
                let Some(cursor) = next else { return Ok(None) };
                let page = manager.page(prefix.clone(), cursor).await.map_err(|error| error.for_key(&prefix))?;
                Ok(Some((stream::iter(page.locks).map(Ok), page.cursor.map(Some))))
            }
        });
        // A store may give a key on several pages.
        let (hasher, mut seen) = (ahash::RandomState::new(), HashSet::new());
        pages.try_flatten().try_filter(move |lock: &LockInfo| ready(seen.insert(hasher.hash_one(&lock.key)))).boxed()
    }

    /// Revokes whoever holds `key`, and returns how many holders that was.
    ///
    /// A holder is told and cannot renew. The key is free once it lets go or its lease ends, as after any
    /// other loss. It also ends a `min_hold`.
    pub async fn force_release(&self, key: &str) -> Result<usize, LockError> {
        self.revoke(key, None).await
    }

    /// [`force_release`](Self::force_release), but only of the holder with this token, so that it cannot hit
    /// a later one. It first waits half a second, for a process that has just passed the key among its own
    /// calls to tell the store.
    pub async fn force_release_token(&self, key: &str, token: i64) -> Result<usize, LockError> {
        if let Some(backend) = &self.engine().backend {
            backend.keeper.sleep(HAND_OVER_WINDOW * 10).await;
        }
        self.revoke(key, Some(token)).await
    }

    /// Whether the store grants locks now, and which protections are off or cannot be checked.
    pub async fn health(&self) -> Health {
        let health = match (self.outage(), &self.engine().backend) {
            (Some(outage), _) => Err(outage),
            (None, Some(backend)) => backend.ask(|store| async move { store.health().await }).await,
            (None, None) => Ok(Health::default()),
        };
        health.unwrap_or_else(|cause| Health { state: HealthState::Down { cause }, warnings: Vec::new() })
    }

    /// Stops taking locks, and returns when every key of this manager is free (`min_hold` aside).
    ///
    /// Waiting and new calls get [`LockError::ShuttingDown`]. Running bodies and their re-entries have
    /// `grace` to finish, and then lose their locks. A holder that cannot be stopped, such as a guard or a
    /// body with `on_lost = "finish"`, keeps its key until it lets go, for one more lease at most.
    /// If the store is down, this returns when the leases have run out.
    pub async fn shutdown(&self, grace: Duration) {
        let (engine, id) = (self.engine(), self.id());
        engine.step(Via::Keeper, |table| table.close(id));
        self.drain(engine.now() + grace, |table| table.has_holders(id)).await;
        engine.step(Via::Keeper, |table| table.cancel(id));
        self.drain(Moment::NEVER, |table| table.has_holders(id)).await;
        self.drain(engine.now() + self.defaults().lease, |table| table.has_claims()).await;
    }

    async fn drain(&self, deadline: Moment, busy: impl Fn(&Table) -> bool) {
        let engine = self.engine();
        while engine.now() < deadline && self.look(|table| busy(table)) {
            let pause = DRAIN_POLL.min(deadline - engine.now());
            match &engine.backend {
                Some(backend) => backend.keeper.sleep(pause).await,
                None => tokio::time::sleep(pause).await,
            }
        }
    }

    async fn page(&self, prefix: Arc<str>, cursor: Option<String>) -> Result<Page, StoreError> {
        let Some(backend) = &self.engine().backend else {
            let keys = self.look(|table| table.keys(&prefix));
            return Ok(Page { locks: keys.iter().filter_map(|key| self.inspect_here(key)).collect(), cursor: None });
        };
        backend.ask(|store| async move { store.list(&prefix, cursor).await }).await
    }

    async fn revoke(&self, key: &str, token: Option<i64>) -> Result<usize, LockError> {
        check_key(key)?;
        let Some(backend) = &self.engine().backend else { return Ok(self.look(|table| table.revoke(key, token))) };
        let owned = key.to_owned();
        backend.ask(|store| async move { store.revoke(&owned, token).await }).await.map_err(|error| error.for_key(key))
    }

    fn inspect_here(&self, key: &str) -> Option<LockInfo> {
        self.look(|table| table.inspect(key, &self.engine().client, SystemTime::now()))
    }

    /// A step on a table whose timers are up to date.
    fn look<R>(&self, step: impl FnOnce(&mut Table) -> R) -> R {
        self.engine().step(Via::Keeper, |table| {
            table.tick();
            step(table)
        })
    }
}

impl Backend {
    async fn ask<T: Send + 'static, F>(&self, job: impl FnOnce(Arc<dyn Store>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>> + Send + 'static,
    {
        self.keeper.run(self.request_timeout, job(self.store.clone())).await
    }
}
