//! Asking all the servers, and going by most of them.

use std::time::Duration;

use futures_util::{StreamExt, stream::FuturesUnordered};
use lock_core::{StoreError, StoreErrorKind};
use tokio::time::{Instant, timeout_at};

pub(super) fn quorum(servers: usize) -> usize {
    servers / 2 + 1
}

/// The error for too many servers having failed.
pub(super) fn no_majority<'a>(servers: usize, causes: impl IntoIterator<Item = &'a StoreError>) -> StoreError {
    let causes: Vec<_> = causes.into_iter().collect();
    if let Some(conflict) = causes.iter().find(|cause| cause.kind() == StoreErrorKind::Conflict) {
        return (*conflict).clone();
    }
    let is_set_up_wrongly = causes.iter().any(|cause| cause.kind() == StoreErrorKind::Setting);
    let kind = if is_set_up_wrongly { StoreErrorKind::Setting } else { StoreErrorKind::Unavailable };
    let start = format!("Redlock needs {} of its {servers} servers to agree", quorum(servers));
    StoreError::new(kind, causes.iter().fold(start, |message, cause| format!("{message}; {cause}")))
}

/// Each server's outcome, or `None` if it came too late. A majority are successes.
pub(super) struct Poll<T>(pub Vec<Option<Result<T, StoreError>>>);

impl<T> Poll<T> {
    /// Waits for a majority of the requests, one for each server, and then for `grace` more for the rest.
    pub async fn take<F>(requests: Vec<F>, grace: Duration) -> Result<Self, StoreError>
    where
        F: Future<Output = Result<T, StoreError>>,
    {
        let numbered = |(server, request): (usize, F)| async move { (server, request.await) };
        let mut requests: FuturesUnordered<_> = requests.into_iter().enumerate().map(numbered).collect();
        let servers = requests.len();
        let (mut poll, mut deadline) = (Self((0..servers).map(|_| None).collect()), None);
        while let Some((server, outcome)) = match deadline {
            Some(deadline) => timeout_at(deadline, requests.next()).await.unwrap_or(None),
            None => requests.next().await,
        } {
            poll.0[server] = Some(outcome);
            if poll.failures().count() > servers - quorum(servers) {
                return Err(no_majority(servers, poll.failures()));
            } else if poll.answers().count() >= quorum(servers) {
                deadline.get_or_insert_with(|| Instant::now() + grace);
            }
        }
        Ok(poll)
    }

    /// Each with its server's index.
    pub fn answers(&self) -> impl Iterator<Item = (usize, &T)> {
        self.0.iter().enumerate().filter_map(|(server, outcome)| Some((server, outcome.as_ref()?.as_ref().ok()?)))
    }

    pub fn failures(&self) -> impl Iterator<Item = &StoreError> {
        self.0.iter().flatten().filter_map(|outcome| outcome.as_ref().err())
    }

    /// How many of the answers must have something for a majority to have it, if all the other servers do.
    pub fn enough(&self) -> usize {
        quorum(self.0.len()) + self.answers().count() - self.0.len()
    }

    /// The highest of `values` that [`enough`](Self::enough) reach.
    pub fn agreed<V: Ord>(&self, values: impl Iterator<Item = V>) -> Option<V> {
        let mut values: Vec<_> = values.collect();
        values.sort_unstable();
        values.into_iter().nth_back(self.enough() - 1)
    }
}
