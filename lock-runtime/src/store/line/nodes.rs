//! Which node of a cluster to talk to.

use std::{
    collections::BTreeMap,
    ops::Deref,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use futures_util::{
    FutureExt, StreamExt,
    future::{BoxFuture, Shared},
    stream::FuturesUnordered,
};
use lock_core::{StoreError, StoreErrorKind};
use tokio::{sync::watch, time::timeout};

use super::server::Connection;
use crate::store::{Credentials, config::Login};

/// How long a node has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(200);

/// Connects to the node at `host:port`, and makes sure that it is part of a majority.
pub(crate) type Dial =
    Box<dyn Fn(String, Credentials) -> BoxFuture<'static, Result<Arc<dyn Connection>, StoreError>> + Send + Sync>;

/// A connection that is open or being opened.
#[derive(Clone)]
pub(super) struct Attempt {
    pub number: usize,
    pub outcome: Shared<BoxFuture<'static, Result<Arc<dyn Connection>, StoreError>>>,
    /// Counts the work that is under way on it.
    borrowers: Arc<AtomicUsize>,
}

/// One connection for the whole store. After a failure or a stall, the next node gets the first try.
pub(super) struct Nodes {
    dialer: Arc<Dialer>,
    pub current: watch::Sender<Option<Attempt>>,
    attempts: AtomicUsize,
}

pub(super) struct Dialer {
    pub endpoints: Vec<String>,
    pub dial: Dial,
    pub login: Login,
    pub patience: Duration,
    /// The endpoint to try first.
    pub next: AtomicUsize,
}

impl Nodes {
    pub fn new(dialer: Dialer) -> Self {
        Self { dialer: Arc::new(dialer), current: watch::Sender::new(None), attempts: AtomicUsize::new(0) }
    }

    /// Connects if need be. That goes on if the caller gives up, so a slow login serves a later request.
    pub async fn borrow(&self) -> Result<Borrowed<'_>, StoreError> {
        self.current.send_if_modified(|current| {
            let is_usable = current.as_ref().is_some_and(|attempt| !matches!(attempt.outcome.peek(), Some(Err(_))));
            if !is_usable {
                let outcome = self.dialer.clone().connect().boxed().shared();
                tokio::spawn(outcome.clone().map(drop));
                *current =
                    Some(Attempt { number: self.attempts.fetch_add(1, Relaxed), outcome, borrowers: Arc::default() });
            }
            !is_usable
        });
        let current = self.current.borrow().clone();
        let Attempt { number, outcome, borrowers } =
            current.ok_or_else(|| StoreError::unavailable("the connection was lost"))?;
        let connection = outcome.await?;
        borrowers.fetch_add(1, Relaxed);
        Ok(Borrowed { connection, number, borrowers, nodes: Some(self) })
    }

    /// Leaves the connection to the work that is under way on it, if there is any.
    pub fn leave_if_busy(&self) {
        self.leave_if(|attempt| attempt.borrowers.load(Relaxed) > 0);
    }

    pub fn leave(&self, number: usize) {
        self.leave_if(|attempt| attempt.number == number);
    }

    fn leave_if(&self, condition: impl FnOnce(&mut Attempt) -> bool) {
        self.current.send_if_modified(|current| current.take_if(condition).is_some());
    }
}

impl Dialer {
    async fn connect(self: Arc<Self>) -> Result<Arc<dyn Connection>, StoreError> {
        let late = |what: &str| StoreError::unavailable(format!("{what} did not answer in {:?}", self.patience));
        let credentials = timeout(self.patience, self.login.credentials()).await;
        let credentials = credentials.map_err(|_| late("the credentials provider"))??;
        let first = self.next.load(Relaxed);
        let mut untried = (first..first + self.endpoints.len()).map(|index| index % self.endpoints.len());
        // A try that is silent may only have lost its packets, so each node can have a second beside it.
        let (mut again, mut is_silent) = (untried.clone(), false);
        let mut tries = FuturesUnordered::new();
        let mut failures = BTreeMap::new();
        loop {
            tries.extend(untried.next().or_else(|| is_silent.then(|| again.next())?).map(|index| {
                let dial = (self.dial)(self.endpoints[index].clone(), credentials.clone());
                timeout(self.patience, dial).map(move |outcome| (index, outcome))
            }));
            let next = timeout(HEAD_START, tries.next()).await;
            is_silent = next.is_err();
            match next {
                Ok(Some((index, outcome))) => match outcome.unwrap_or_else(|_| Err(late("it"))) {
                    Ok(connection) => {
                        self.next.store(index + 1, Relaxed);
                        return Ok(connection);
                    }
                    Err(failure) => drop(failures.insert(&self.endpoints[index], failure)),
                },
                Ok(None) => break,
                Err(_) => {}
            }
        }
        let is_refused = failures.values().any(|failure| failure.kind() == StoreErrorKind::Setting);
        let causes: Vec<_> = failures.iter().map(|(endpoint, failure)| format!("{endpoint}: {failure}")).collect();
        let kind = if is_refused { StoreErrorKind::Setting } else { StoreErrorKind::Unavailable };
        Err(StoreError::new(kind, causes.join("; ")))
    }
}

/// The connection, for one piece of work. Unless that is [`done`](Self::done), the connection is given up.
pub(super) struct Borrowed<'a> {
    pub connection: Arc<dyn Connection>,
    pub number: usize,
    borrowers: Arc<AtomicUsize>,
    nodes: Option<&'a Nodes>,
}

impl Borrowed<'_> {
    pub fn done<T>(mut self, value: T) -> Result<T, StoreError> {
        self.nodes = None;
        Ok(value)
    }
}

impl Deref for Borrowed<'_> {
    type Target = dyn Connection;

    fn deref(&self) -> &Self::Target {
        &*self.connection
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        self.borrowers.fetch_sub(1, Relaxed);
        if let Some(nodes) = self.nodes {
            nodes.leave(self.number);
        }
    }
}
