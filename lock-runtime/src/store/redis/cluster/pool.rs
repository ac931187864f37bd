//! One runtime's connections to the primaries of a Cluster.
//!
//! A node that has stalled must not hold up the others. So it is refused at once from then on, until a
//! connection that is made in the background succeeds.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::{
    FutureExt,
    future::{BoxFuture, Shared as SharedFuture},
};
use lock_core::StoreError;
use parking_lot::Mutex;

use crate::store::redis::{
    endpoint::Endpoint,
    error::Refusal,
    primary::Primary,
    shared::{Shared, within},
};

type Connecting = SharedFuture<BoxFuture<'static, Result<Arc<Primary>, StoreError>>>;

struct Entry {
    connecting: Connecting,
    /// Why the node is refused until `connecting` is done.
    failure: Option<StoreError>,
}

pub(super) struct Pool {
    pub shared: Arc<Shared>,
    entries: Mutex<HashMap<Endpoint, Entry>>,
}

impl Pool {
    pub fn new(shared: &Arc<Shared>) -> Self {
        Self { shared: shared.clone(), entries: Mutex::default() }
    }

    /// Leaves the manager time to take the other nodes' answers.
    fn limit(&self) -> Duration {
        self.shared.request_timeout / 5 * 4
    }

    pub async fn get(&self, endpoint: &Endpoint) -> Result<Arc<Primary>, StoreError> {
        let connecting = {
            let mut entries = self.entries.lock();
            let failure = match entries.get(endpoint).map(|entry| (entry, entry.connecting.peek())) {
                Some((_, Some(Ok(primary)))) if !primary.connection.is_closed() => return Ok(primary.clone()),
                Some((Entry { failure: Some(cause), .. }, None)) => return Err(cause.clone()),
                Some((entry, None)) => Err(entry.connecting.clone()),
                Some((_, Some(Err(cause)))) => Ok(Some(cause.clone())),
                _ => Ok(None),
            };
            match failure {
                Err(connecting) => connecting,
                Ok(failure) => {
                    let entry = self.connect(endpoint, failure.clone());
                    let connecting = entry.connecting.clone();
                    entries.insert(endpoint.clone(), entry);
                    failure.map_or(Ok(connecting), Err)?
                }
            }
        };
        connecting.await
    }

    /// Does `work` on the node, within the limit. A failure that is not a redirect ends the connection.
    pub async fn on<T, F>(&self, endpoint: &Endpoint, work: impl FnOnce(Arc<Primary>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut connected = false;
        let outcome = within(self.limit(), endpoint, async {
            let primary = self.get(endpoint).await?;
            connected = true;
            work(primary).await
        })
        .await;
        if let Err(cause) = &outcome
            && connected
            && Refusal::of(cause).is_none()
        {
            self.entries.lock().insert(endpoint.clone(), self.connect(endpoint, Some(cause.clone())));
        }
        outcome
    }

    /// Closes the connections to the nodes that are no longer primaries.
    pub fn keep_only(&self, primaries: &[Endpoint]) {
        self.entries.lock().retain(|endpoint, _| primaries.contains(endpoint));
    }

    fn connect(&self, endpoint: &Endpoint, failure: Option<StoreError>) -> Entry {
        let (shared, endpoint, limit) = (self.shared.clone(), endpoint.clone(), self.limit());
        let connect = async move { within(limit, &endpoint, Primary::connect(&shared, &endpoint)).await };
        let connecting = connect.boxed().shared();
        tokio::spawn(connecting.clone());
        Entry { connecting, failure }
    }
}
