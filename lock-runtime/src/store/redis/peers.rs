//! Asks several servers one question at once: the Sentinels, or the nodes of a Cluster.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream::FuturesUnordered};
use lock_core::StoreError;
use parking_lot::Mutex;

use super::{
    alarm::Alarm,
    connection::{Connection, Dialer},
    endpoint::Endpoint,
};

/// The connections that are kept for it. They are not the ones that batches use, which a `WAIT` may block.
pub(super) struct Peers {
    dialer: Dialer,
    limit: Duration,
    open: Mutex<HashMap<Endpoint, Arc<Connection>>>,
}

impl Peers {
    /// `limit` is for an answer, and twice that if a connection has to be made first.
    pub fn new(dialer: Dialer, limit: Duration) -> Arc<Self> {
        Arc::new(Self { dialer, limit, open: Mutex::default() })
    }

    /// Yields the answers as they come. The caller may stop early: each question still runs to its end, so
    /// that a silent connection is found out and a slow one is kept.
    pub fn ask_all<T, F, Q>(
        self: &Arc<Self>,
        endpoints: &BTreeSet<Endpoint>,
        question: Q,
    ) -> impl Stream<Item = (Endpoint, Result<T, StoreError>)> + Unpin + use<T, F, Q>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, StoreError>> + Send,
        Q: Fn(Arc<Connection>) -> F + Clone + Send + 'static,
    {
        self.open.lock().retain(|_, connection| !connection.is_closed());
        let ask = |endpoint: &Endpoint| {
            let (peers, endpoint, question) = (self.clone(), endpoint.clone(), question.clone());
            tokio::spawn(async move {
                let kept = peers.open.lock().get(&endpoint).cloned();
                let limit = if kept.is_some() { peers.limit } else { peers.limit * 2 };
                let (peers, to) = (&peers, &endpoint);
                let asking = async move {
                    let connection = match kept {
                        Some(connection) => connection,
                        None => Arc::new(peers.dialer.connect(to).await?),
                    };
                    peers.open.lock().insert(to.clone(), connection.clone());
                    question(connection).await
                };
                let answer = Alarm::new(limit).bound(to, asking).await;
                if answer.is_err() {
                    peers.open.lock().remove(to);
                }
                (endpoint, answer)
            })
        };
        endpoints.iter().map(ask).collect::<FuturesUnordered<_>>().filter_map(|task| std::future::ready(task.ok()))
    }
}
