//! Lines as etcd keys: the prefix, the key, the byte `0xFF`, and the entry's name.
//!
//! No text has that byte, so one key's range never holds another key's entries.

use std::{
    collections::{BTreeSet, HashMap},
    mem,
    sync::Arc,
    time::Duration,
};

use async_trait::async_trait;
use etcd_client::{
    Client, Compare, CompareOp, Error, GetOptions, KeyValue, KvClient, LeaseClient, PutOptions, Txn, TxnOp,
    TxnOpResponse, TxnResponse, WatchFilterType, WatchOptions,
};
use futures_util::{
    StreamExt,
    future::try_join_all,
    stream::{self, BoxStream},
};
use lock_core::StoreError;
use tonic::Code;

use super::{failure, leases::Leases, watches::Watches};
use crate::store::{
    Warning,
    line::{Connection, Entry, Record, Step, WRITES_PER_TRANSACTION, Write},
};

const SEPARATOR: u8 = 0xFF;
/// After the prefix, the key that is written when something is revoked.
const BELL: u8 = 0xFE;
/// The server's default limit is 128, of which a nested transaction needs one.
const MAX_OPERATIONS: usize = 127;
const ENTRIES_PER_PAGE: i64 = 500;

pub(super) struct Etcd {
    kv: KvClient,
    lease: LeaseClient,
    watches: Watches,
    leases: Arc<Leases>,
    prefix: String,
}

impl Etcd {
    pub async fn open(client: &Client, prefix: String, leases: Arc<Leases>) -> Result<Self, StoreError> {
        let etcd = Self {
            kv: client.kv_client().max_decoding_message_size(usize::MAX),
            lease: client.lease_client(),
            watches: Watches::new(client.watch_client().max_decoding_message_size(usize::MAX)),
            leases,
            prefix,
        };
        etcd.probe().await?;
        Ok(etcd)
    }

    async fn commit(&self, operations: Vec<TxnOp>) -> Result<TxnResponse, StoreError> {
        let response = self.kv.clone().txn(Txn::new().and_then(operations)).await;
        // The cause may be a lease that etcd no longer has.
        response.inspect_err(|_| self.leases.forget()).map_err(failure)
    }

    fn path(&self, key: &str, name: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), key.as_bytes(), &[SEPARATOR], name.as_bytes()].concat()
    }

    /// Just after the last entry that `key` can have.
    fn end(&self, key: &str) -> Vec<u8> {
        [self.prefix.as_bytes(), key.as_bytes(), &[SEPARATOR; 2]].concat()
    }

    fn bell(&self) -> Vec<u8> {
        [self.prefix.as_bytes(), &[BELL]].concat()
    }
}

/// The prefix and key, and the entry's name. `None` for what is not an entry.
fn split(path: &[u8]) -> Option<(&str, &str)> {
    let at = path.iter().position(|byte| *byte == SEPARATOR)?;
    Some((str::from_utf8(&path[..at]).ok()?, str::from_utf8(&path[at + 1..]).ok()?))
}

fn entry(pair: &KeyValue) -> Option<Entry> {
    Some(Entry::new(split(pair.key())?.1, pair.create_revision(), pair.mod_revision(), pair.lease(), pair.value()))
}

#[async_trait]
impl Connection for Etcd {
    async fn exchange(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError> {
        let lives = steps.iter().flat_map(|step| &step.writes).filter_map(|write| match write {
            Write::Create { record, .. } | Write::Update { record, .. } if record.stamp.is_none() => Some(record.life),
            _ => None,
        });
        let leases = self.leases.covering(&self.lease, &lives.collect::<Vec<_>>()).await.map_err(failure)?;
        let put = |path, record: &Record| {
            let lease = record.stamp.unwrap_or_else(|| leases[&record.life]);
            TxnOp::put(path, record.encode(), Some(PutOptions::new().with_lease(lease)))
        };

        let operation = |key: &str, write: &Write| {
            let at_version = |name, version: &i64, operation| {
                let unchanged = Compare::mod_revision(self.path(key, name), CompareOp::Equal, *version);
                TxnOp::txn(Txn::new().when([unchanged]).and_then([operation]))
            };
            match write {
                Write::Create { name, record } => put(self.path(key, name), record),
                Write::Update { name, version, record } => at_version(name, version, put(self.path(key, name), record)),
                Write::Delete { name, version } => at_version(name, version, TxnOp::delete(self.path(key, name), None)),
            }
        };

        let (mut transactions, mut operations) = (Vec::new(), Vec::new());
        for Step { key, writes, .. } in steps {
            let mut chunks = writes.chunks(WRITES_PER_TRANSACTION);
            let last = chunks.next_back().unwrap_or_default();
            // One after another, so that the entries are in the order of their requests.
            for chunk in chunks {
                self.commit(chunk.iter().map(|write| operation(key, write)).collect()).await?;
            }
            if operations.len() + last.len() >= MAX_OPERATIONS {
                transactions.push(mem::take(&mut operations));
            }
            operations.extend(last.iter().map(|write| operation(key, write)));
            operations.push(TxnOp::get(self.path(key, ""), Some(GetOptions::new().with_range(self.end(key)))));
        }
        transactions.extend((!operations.is_empty()).then_some(operations));

        let responses = try_join_all(transactions.into_iter().map(|operations| self.commit(operations))).await?;
        let lines = responses.iter().flat_map(|response| response.op_responses()).filter_map(|result| match result {
            TxnOpResponse::Get(line) => Some(line.kvs().iter().filter_map(entry).collect()),
            _ => None,
        });
        Ok(lines.collect())
    }

    async fn survey(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError> {
        let mut lines = self.exchange(steps).await?;
        let leases: BTreeSet<_> = lines.iter().flatten().map(|entry| entry.stamp).collect();
        let ask = |id| async move { self.lease.clone().time_to_live(id, None).await.map(|lease| (id, lease.ttl())) };
        let ttls: HashMap<_, _> =
            try_join_all(leases.into_iter().map(ask)).await.map_err(failure)?.into_iter().collect();
        for entry in lines.iter_mut().flatten() {
            // etcd rounds down to whole seconds.
            let left = Duration::from_secs((ttls[&entry.stamp] + 1).try_into().unwrap_or(0));
            entry.left = Some(left.min(entry.record.life));
        }
        Ok(lines)
    }

    async fn keys(&self, prefix: &str, cursor: Option<String>) -> Result<(Vec<Arc<str>>, Option<String>), StoreError> {
        let start = match cursor {
            Some(last) => self.end(&last),
            // An empty range key is refused, and no key sorts before this one.
            None => [self.prefix.as_bytes(), prefix.as_bytes(), &[0]].concat(),
        };
        let options = GetOptions::new().with_range(self.end(prefix)).with_keys_only().with_limit(ENTRIES_PER_PAGE);
        let (mut start, mut keys) = (start, Vec::<Arc<str>>::new());
        loop {
            let page = self.kv.clone().get(start, Some(options.clone())).await.map_err(failure)?;
            let found = page.kvs().iter().filter_map(|pair| split(pair.key())?.0.strip_prefix(&self.prefix));
            keys.extend(found.map(Arc::from));
            keys.dedup();
            match (page.kvs().last().filter(|_| page.more()), keys.last()) {
                (None, _) => return Ok((keys, None)),
                (Some(_), Some(last)) => return Ok((keys.clone(), Some(last.to_string()))),
                // The whole page was other data under the same prefix.
                (Some(other), None) => start = [other.key(), &[0]].concat(),
            }
        }
    }

    async fn removals(&self, key: &str) -> Result<BoxStream<'static, String>, StoreError> {
        let options = WatchOptions::new().with_range(self.end(key)).with_filters([WatchFilterType::NoPut]);
        let responses = self.watches.start(self.path(key, ""), options).await.map_err(failure)?;
        let names = responses.flat_map(|response| {
            let names = response.events().iter().filter_map(|event| Some(split(event.kv()?.key())?.1.to_owned()));
            stream::iter(names.collect::<Vec<_>>())
        });
        Ok(names.boxed())
    }

    async fn ring(&self) -> Result<(), StoreError> {
        let leases = self.leases.covering(&self.lease, &[Duration::from_secs(1)]).await.map_err(failure)?;
        let options = leases.into_values().next().map(|lease| PutOptions::new().with_lease(lease));
        self.kv.clone().put(self.bell(), "", options).await.map(drop).map_err(failure)
    }

    async fn rings(&self) -> Result<BoxStream<'static, ()>, StoreError> {
        let options = WatchOptions::new().with_filters([WatchFilterType::NoDelete]);
        Ok(self.watches.start(self.bell(), options).await.map_err(failure)?.map(drop).boxed())
    }

    async fn probe(&self) -> Result<(), StoreError> {
        // A linearizable read, which needs a majority and the right to the prefix.
        self.kv.clone().get(self.bell(), None).await.map(drop).map_err(failure)
    }

    async fn check(&self) -> Result<Vec<Warning>, StoreError> {
        self.lease.clone().grant(1, None).await.map_err(failure)?;
        match self.kv.clone().get(self.bell(), Some(GetOptions::new().with_revision(1))).await {
            Ok(_) => Ok(vec![Warning {
                problem: "etcd has never compacted its history, which grows with every lock until etcd refuses writes"
                    .into(),
                fix: "start etcd with `--auto-compaction-retention=5m`; this warning ends with the first compaction"
                    .into(),
            }]),
            Err(Error::GRpcStatus(status)) if status.code() == Code::OutOfRange => Ok(Vec::new()),
            Err(error) => Err(failure(error)),
        }
    }
}
