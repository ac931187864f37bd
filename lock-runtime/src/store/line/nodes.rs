//! Which node of a cluster to talk to.

use std::{
    collections::{BTreeMap, VecDeque},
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
use tokio::{
    sync::watch,
    time::{Instant, timeout, timeout_at},
};

use super::server::Connection;
use crate::store::{Credentials, config::Login};

/// How long a node has to itself before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(200);
/// Keeps a deadline in the clock's range, whatever `request_timeout` is.
const LONGEST_ATTEMPT: Duration = Duration::from_secs(3600);

/// Connects to the node at `host:port`, and makes sure that it is part of a majority.
pub(crate) type Dial =
    Box<dyn Fn(String, Credentials) -> BoxFuture<'static, Result<Arc<dyn Connection>, StoreError>> + Send + Sync>;

/// A connection that is open or being opened.
#[derive(Clone)]
pub(super) struct Attempt {
    pub number: usize,
    pub outcome: Shared<BoxFuture<'static, Result<Arc<dyn Connection>, StoreError>>>,
    /// Counts the work that is under way on it.
    users: Arc<AtomicUsize>,
    /// Some work on it has stalled, or was given up.
    is_doubted: bool,
}

/// One connection for the whole store. After a failure or a stall, the next node gets the first try.
///
/// One that has only stalled races against the new ones. A new connection costs a cluster several writes,
/// so if that is merely slow, changing connections would keep it from ever catching up.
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

    /// Runs `work` on the connection, which is given up if that fails, and doubted if it is dropped.
    pub async fn with<T, F>(&self, work: impl FnOnce(Arc<dyn Connection>) -> F) -> Result<T, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let Attempt { number, outcome, users, .. } = self.attempt();
        let connection = outcome.await?;
        users.fetch_add(1, Relaxed);
        let mut usage = Usage { nodes: self, number, users, is_finished: false };
        let outcome = work(connection).await;
        usage.is_finished = true;
        outcome.inspect_err(|_| self.leave(number))
    }

    /// Connects if need be.
    pub async fn connect(&self) -> Result<(), StoreError> {
        self.attempt().outcome.await.map(drop)
    }

    /// A new attempt goes on if its caller gives up, so a slow login serves a later request.
    fn attempt(&self) -> Attempt {
        let current = self.current.borrow().clone();
        let doubted = match current.as_ref().map(|attempt| (attempt, attempt.outcome.peek())) {
            Some((attempt, Some(Ok(connection)))) if attempt.is_doubted => Some(connection.clone()),
            Some((attempt, None | Some(Ok(_)))) => return attempt.clone(),
            Some((_, Some(Err(_)))) | None => None,
        };
        let outcome = self.dialer.clone().replace(doubted).boxed().shared();
        tokio::spawn(outcome.clone().map(drop));
        let number = self.attempts.fetch_add(1, Relaxed);
        let attempt = Attempt { number, outcome, users: Arc::default(), is_doubted: false };
        self.current.send_replace(Some(attempt.clone()));
        attempt
    }

    pub fn doubt_if_busy(&self) {
        self.doubt_if(|attempt| attempt.users.load(Relaxed) > 0);
    }

    fn doubt_if(&self, condition: impl FnOnce(&Attempt) -> bool) {
        // Its watches go on, so nobody is told.
        self.current.send_if_modified(|current| {
            if let Some(attempt) = current {
                attempt.is_doubted |= condition(attempt);
            }
            false
        });
    }

    pub fn leave(&self, number: usize) {
        self.current.send_if_modified(|current| current.take_if(|attempt| attempt.number == number).is_some());
    }
}

impl Dialer {
    async fn replace(self: Arc<Self>, doubted: Option<Arc<dyn Connection>>) -> Result<Arc<dyn Connection>, StoreError> {
        let cleared = async {
            let doubted = doubted?;
            doubted.probe().await.ok().map(|()| doubted)
        };
        tokio::select! {
            biased;
            Some(connection) = cleared => Ok(connection),
            outcome = self.connect() => outcome,
        }
    }

    async fn connect(&self) -> Result<Arc<dyn Connection>, StoreError> {
        let late = |what: &str| StoreError::unavailable(format!("{what} did not answer in {:?}", self.patience));
        let credentials = timeout(self.patience, self.login.credentials()).await;
        let credentials = credentials.map_err(|_| late("the credentials provider"))??;
        let first = self.next.load(Relaxed);
        let mut untried = (first..first + self.endpoints.len()).map(|index| index % self.endpoints.len());
        // A try that is silent may only have lost its packets, so each node can have a second beside it.
        let (mut again, mut is_silent) = (untried.clone().collect::<VecDeque<_>>(), false);
        let deadline = Instant::now() + self.patience.min(LONGEST_ATTEMPT);
        let mut tries = FuturesUnordered::new();
        let mut failures = BTreeMap::new();
        loop {
            tries.extend(untried.next().or_else(|| is_silent.then(|| again.pop_front())?).map(|index| {
                let dial = (self.dial)(self.endpoints[index].clone(), credentials.clone());
                timeout_at(deadline, dial).map(move |outcome| (index, outcome))
            }));
            let next = timeout(HEAD_START, tries.next()).await;
            is_silent = next.is_err();
            match next {
                Ok(Some((index, outcome))) => match outcome.unwrap_or_else(|_| Err(late("it"))) {
                    Ok(connection) => {
                        self.next.store(index + 1, Relaxed);
                        return Ok(connection);
                    }
                    Err(failure) => {
                        // It may be electing a successor to the node that is silent.
                        again.extend((failure.kind() != StoreErrorKind::Setting).then_some(index));
                        failures.insert(&self.endpoints[index], failure);
                    }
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

/// One piece of work on a connection.
struct Usage<'a> {
    nodes: &'a Nodes,
    number: usize,
    users: Arc<AtomicUsize>,
    is_finished: bool,
}

impl Drop for Usage<'_> {
    fn drop(&mut self) {
        self.users.fetch_sub(1, Relaxed);
        if !self.is_finished {
            self.nodes.doubt_if(|attempt| attempt.number == self.number);
        }
    }
}
