//! What a server must do to keep lines.

use std::sync::Arc;

use async_trait::async_trait;
use futures_util::stream::BoxStream;
use lock_core::StoreError;

use super::{Entry, Record};
use crate::store::{TOKENS_PER_GRANT, Warning};

/// The most writes to one line in one transaction. Each entry that it creates needs a token of its own.
pub(crate) const WRITES_PER_TRANSACTION: usize = TOKENS_PER_GRANT as usize;
/// The most writes to one line in one exchange. A whole batch fits, so that a long line is read once for it.
pub(super) const MAX_WRITES: usize = 8 * WRITES_PER_TRANSACTION;

/// A change to one entry. One that names a version is skipped if the entry is gone or has another.
#[derive(Clone, Debug)]
pub(crate) enum Write {
    Create { name: Arc<str>, record: Record },
    Update { name: Arc<str>, version: i64, record: Record },
    Delete { name: Arc<str>, version: i64 },
}

impl Write {
    pub fn update(entry: &Entry, record: Record) -> Self {
        Self::Update { name: entry.name.clone(), version: entry.version, record }
    }

    pub fn delete(entry: &Entry) -> Self {
        Self::Delete { name: entry.name.clone(), version: entry.version }
    }
}

/// What to do with one key's line.
pub(crate) struct Step {
    pub key: Arc<str>,
    /// The names that the line is thought to have: a hint, which may be wrong.
    #[cfg_attr(not(feature = "zookeeper"), expect(dead_code))]
    pub known: Vec<Arc<str>>,
    /// Two may share a transaction only if they are in the same chunk of [`WRITES_PER_TRANSACTION`].
    pub writes: Vec<Write>,
}

impl Step {
    pub fn read(key: Arc<str>) -> Self {
        Self { key, known: Vec::new(), writes: Vec::new() }
    }
}

/// A connection to one node. It is dropped after its first error.
#[async_trait]
pub(crate) trait Connection: Send + Sync {
    /// Tries each step's writes, and then reads its line, in any order of entries.
    ///
    /// A write that shows in the line has been committed by a majority, and the server leaves that
    /// entry alone for the record's life. The line shows all that was committed before the write.
    async fn exchange(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError>;

    /// Reads the lines as they are now, with [`Entry::left`].
    async fn survey(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError>;

    /// One page of the keys that have a line and start with `prefix`, and the next page's cursor.
    async fn keys(&self, prefix: &str, cursor: Option<String>) -> Result<(Vec<Arc<str>>, Option<String>), StoreError>;

    /// The names of the entries that leave the line from when this returns.
    async fn removals(&self, key: &str) -> Result<BoxStream<'static, String>, StoreError>;

    /// Tells every client that something was revoked.
    async fn ring(&self) -> Result<(), StoreError>;

    /// An item for each [`ring`](Self::ring) from when this returns.
    async fn rings(&self) -> Result<BoxStream<'static, ()>, StoreError>;

    /// Fails unless the node answers for a majority. It takes one round trip.
    async fn probe(&self) -> Result<(), StoreError>;

    /// Fails unless a majority takes writes.
    async fn check(&self) -> Result<Vec<Warning>, StoreError>;
}
