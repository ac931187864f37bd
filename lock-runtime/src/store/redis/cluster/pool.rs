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
    alarm::Alarm,
    endpoint::Endpoint,
    error::{Refusal, Silence},
    primary::Primary,
    shared::Shared,
};

type Connecting = SharedFuture<BoxFuture<'static, Result<Arc<Primary>, StoreError>>>;

#[derive(Clone)]
struct Entry {
    connecting: Connecting,
    /// Why the node is refused until `connecting` is done.
    silence: Option<StoreError>,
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
        let Entry { connecting, silence } = {
            let mut entries = self.entries.lock();
            let known = entries.get(endpoint);
            match known.map(|entry| (entry, entry.connecting.peek())) {
                Some((_, Some(Ok(primary)))) if !primary.connection.is_closed() => return Ok(primary.clone()),
                Some((entry, None)) => entry.clone(),
                ended => {
                    let entry = self.connect(endpoint, ended.and_then(|(_, outcome)| outcome?.as_ref().err()));
                    entries.insert(endpoint.clone(), entry.clone());
                    entry
                }
            }
        };
        match silence {
            Some(cause) => Err(cause),
            None => connecting.await,
        }
    }

    /// Does `work` on the node, within the limit. A failure other than an error reply ends the connection.
    pub async fn on<T, F>(&self, endpoint: &Endpoint, work: impl FnOnce(Arc<Primary>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let mut connected = false;
        let attempt = async {
            let primary = self.get(endpoint).await?;
            connected = true;
            work(primary).await
        };
        let outcome = Alarm::new(self.limit()).bound(endpoint, attempt).await;
        if let Err(cause) = &outcome
            && connected
            && Refusal::of(cause).is_none()
        {
            self.entries.lock().insert(endpoint.clone(), self.connect(endpoint, Some(cause)));
        }
        outcome
    }

    /// Closes the connections to the nodes that are no longer primaries.
    pub fn keep_only(&self, primaries: &[Endpoint]) {
        self.entries.lock().retain(|endpoint, _| primaries.contains(endpoint));
    }

    fn connect(&self, endpoint: &Endpoint, last_failure: Option<&StoreError>) -> Entry {
        let (shared, endpoint, limit) = (self.shared.clone(), endpoint.clone(), self.limit());
        let connect = async move { Alarm::new(limit).bound(&endpoint, Primary::connect(&shared, &endpoint)).await };
        let connecting = connect.boxed().shared();
        tokio::spawn(connecting.clone());
        Entry { connecting, silence: last_failure.filter(|cause| Silence::lasts(cause)).cloned() }
    }
}
