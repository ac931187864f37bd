//! What differs between the databases.

use std::{collections::HashMap, error::Error, ops::Range, time::Duration};

use uuid::Uuid;

use super::server::Keeper;
use crate::store::{ClaimId, Notify, StoreError, Warning, async_trait, ledger::Micros};

/// The latest time that a column can hold.
pub(super) const NEVER: Micros = i64::MAX as Micros;

#[async_trait]
pub(super) trait Database: Send + Sync + 'static {
    /// Connects to a server that takes writes, and creates the tables if they are missing.
    async fn connect(&self, keeper: &Keeper) -> Result<Box<dyn Session>, StoreError>;

    /// As [`Store::listen`](crate::store::Store::listen).
    async fn listen(&self, _client: Uuid, _notify: Notify) {}

    /// Whether pushes reach this client now.
    fn pushes(&self) -> bool {
        false
    }

    /// What weakens the store on the client's side.
    fn warning(&self) -> Option<Warning> {
        None
    }
}

/// One connection. After an error it is not used again.
#[async_trait]
pub(super) trait Session: Send {
    /// What tells the server from a promoted replica, but not from itself after a restart, unless it will not say.
    /// If a proxy leads the session to another server, [`swap`](Self::swap) writes nothing and fails.
    fn server(&self) -> Option<&str>;

    /// Writes the rows that are as expected, in order, and reads the rest.
    async fn swap(&mut self, swap: &Swap<'_>) -> Result<Outcome, StoreError>;

    /// The names and records of the first `limit` rows in `names` that end after `now`.
    async fn page(&mut self, names: Range<Vec<u8>>, now: Micros, limit: usize) -> Result<Vec<Listed>, StoreError>;

    /// If no sweep was within `period`: raises the floor over the ended rows, and deletes ended rows under it.
    async fn sweep(&mut self, period: Duration) -> Result<(), StoreError>;

    /// The server's settings that put locks at risk.
    async fn warnings(&mut self) -> Result<Vec<Warning>, StoreError>;
}

/// A row's name and its record.
pub(super) type Listed = (Vec<u8>, Vec<u8>);

/// Rows by their names.
pub(super) type Rows = HashMap<Vec<u8>, Row>;

/// One key's row. The default stands for none.
#[derive(Clone, Default)]
pub(super) struct Row {
    /// Random, so that it is not used twice even if a crash undoes a write. Never zero.
    pub version: i64,
    /// No less than that of any grant of this key.
    pub sequence: i64,
    pub record: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Swap<'a> {
    /// In the order of their names, so that two statements cannot deadlock.
    pub writes: Vec<Write<'a>>,
    pub reads: Vec<&'a [u8]>,
    /// Random. Each write replaces the version that is its own XOR this, so one number tells both. Zero stands
    /// for no row, or one that has ended with a sequence under the base. Any other version is not met by a row that is
    /// gone: the write would bring back claims that were released before a sweep.
    pub mask: i64,
    /// No grant in it has a lower sequence. Nothing is written unless this is above the floor.
    pub base: i64,
    /// Nothing is written unless the server's clock is in this range.
    pub window: Range<Micros>,
    /// Whether the writes must survive a crash of the server.
    pub durable: bool,
}

pub(super) struct Write<'a> {
    pub name: &'a [u8],
    pub row: &'a Row,
    pub ends_at: Micros,
    pub splice: Option<&'a Splice>,
    /// The claims to wake if it is written.
    #[cfg_attr(not(feature = "postgres"), expect(dead_code))]
    pub woken: &'a [ClaimId],
}

/// Lets a write stand whatever the row's version, if its record starts with `old`. Only that part is then replaced,
/// the sequence stays, and the row's end leaves the places and refusals their 10 s. Both parts are a ledger's
/// [head](crate::store::ledger::Ledger::head).
pub(super) struct Splice {
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

#[derive(Default)]
pub(super) struct Outcome {
    /// The rows as they are now, for each read and for each write that is not known to have been made.
    pub rows: Rows,
    /// It may be missing only if all was written.
    pub reading: Option<Reading>,
}

/// The server's clock and the floor, at some time during a statement.
#[derive(Clone, Copy, Default)]
pub(super) struct Reading {
    pub clock: Micros,
    pub floor: i64,
}

/// Tries the hosts in order. One that is down or hangs leaves time for the next.
pub(super) async fn first_host<'a, T, F: Future<Output = Result<T, StoreError>>>(
    hosts: &'a [(String, u16)],
    limit: Duration,
    keeper: &Keeper,
    connect: impl Fn(&'a str, u16) -> F,
) -> Result<T, StoreError> {
    let ((host, port), others) = hosts.split_last().expect("there is a host");
    for (host, port) in others {
        tokio::select! {
            biased;
            outcome = connect(host, *port) => if outcome.is_ok() {
                return outcome;
            },
            () = keeper.sleep(limit / hosts.len() as u32) => {}
        }
    }
    connect(host, *port).await
}

/// An error's causes, from the error itself inwards.
pub(super) fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |error| (*error).source())
}

pub(super) fn cannot_create(cause: &StoreError, page: &str) -> StoreError {
    let fix = format!("have someone who may create tables run the statements in docs/stores/{page}.md");
    StoreError::new(cause.kind(), format!("the lock tables are missing and cannot be created: {cause}; {fix}"))
}
