//! Sends a batch's writes, and waits for the ensemble's disks twice at most.
//!
//! Lines that are not contested share a multi. That fails as a whole if one of its operations does, and they
//! are then sent as the others are from the start: each operation by itself, without waiting in between.

use futures_util::{
    FutureExt, TryFutureExt,
    future::{BoxFuture, join_all, try_join, try_join_all},
};
use zookeeper_client::{Error, MultiWriteError, MultiWriteResult};

use super::{MAX_REQUEST_BYTES, session::Session};
use crate::store::line::{Step, WRITES_PER_TRANSACTION, Write};

/// What an operation, or an item of its ACL, needs besides its texts and data.
const OVERHEAD_BYTES: usize = 32;

enum Operation {
    Create(String, Vec<u8>),
    Set(String, Vec<u8>, i32),
    Delete(String, Option<i32>),
}

/// One line's operations.
pub(super) struct Change {
    /// The path of the line's node.
    pub line: String,
    /// With those on the line's node, where it is thought to be missing or to become empty.
    operations: Vec<Operation>,
    /// Whether other claims are at work on the line, or one transaction has too few tokens for it.
    goes_singly: bool,
    /// Whether the line is known to have been removed.
    pub is_cleared: bool,
}

impl Change {
    pub fn new(line: String, step: &Step) -> Self {
        let operation = |write: &Write| match write {
            Write::Create { name, record } => Operation::Create(format!("{line}/{name}"), record.encode()),
            Write::Update { name, version, record } => {
                Operation::Set(format!("{line}/{name}"), record.encode(), *version as i32)
            }
            Write::Delete { name, version } => Operation::Delete(format!("{line}/{name}"), Some(*version as i32)),
        };
        let mut operations: Vec<_> = step.writes.iter().map(operation).collect();
        let only_deletes = operations.iter().all(|operation| matches!(operation, Operation::Delete(..)));
        if step.known.is_empty() && !only_deletes {
            operations.insert(0, Operation::Create(line.clone(), Vec::new()));
        } else if only_deletes && !operations.is_empty() && operations.len() == step.known.len() {
            operations.push(Operation::Delete(line.clone(), None));
        }
        let goes_singly = step.known.len() > 1 || step.writes.len() > WRITES_PER_TRANSACTION;
        Self { line, operations, goes_singly, is_cleared: false }
    }

    fn bytes(&self, acl_bytes: usize) -> usize {
        let bytes = |operation: &Operation| match operation {
            Operation::Create(path, data) => path.len() + data.len() + acl_bytes,
            Operation::Set(path, data, _) => path.len() + data.len(),
            Operation::Delete(path, _) => path.len(),
        };
        self.operations.iter().map(|operation| bytes(operation) + OVERHEAD_BYTES).sum()
    }
}

/// Whether the tree was only not as the operation expected.
fn is_clash(error: &Error) -> bool {
    matches!(error, Error::NoNode | Error::NodeExists | Error::BadVersion | Error::NotEmpty)
}

impl Session {
    pub(super) async fn write(&self, changes: &mut [Change]) -> Result<(), Error> {
        let acl_bytes = self.acl.iter().map(|acl| acl.scheme().len() + acl.id().len() + OVERHEAD_BYTES).sum();
        let (mut singles, mut groups, mut bytes) = (Vec::new(), Vec::<Vec<_>>::new(), 0);
        for change in changes.iter_mut().filter(|change| !change.operations.is_empty()) {
            let size = change.bytes(acl_bytes);
            match groups.last_mut() {
                _ if change.goes_singly || size > MAX_REQUEST_BYTES => singles.push(change),
                Some(group) if bytes + size <= MAX_REQUEST_BYTES => {
                    bytes += size;
                    group.push(change);
                }
                _ => {
                    bytes = size;
                    groups.push(vec![change]);
                }
            }
        }
        let multis = try_join_all(groups.into_iter().map(|group| self.write_together(group)));
        try_join(multis, self.write_singly(&singles)).await.map(drop)
    }

    async fn write_together(&self, group: Vec<&mut Change>) -> Result<(), Error> {
        let mut multi = self.zookeeper.new_multi_writer();
        for operation in group.iter().flat_map(|change| &change.operations) {
            match operation {
                Operation::Create(path, data) => multi.add_create(path, data, &self.persistent())?,
                Operation::Set(path, data, version) => multi.add_set_data(path, data, Some(*version))?,
                Operation::Delete(path, version) => multi.add_delete(path, *version)?,
            }
        }
        let results = match multi.commit().await {
            Err(MultiWriteError::OperationFailed { source, .. }) if is_clash(&source) => {
                return self.write_singly(&group).await;
            }
            results => results?,
        };
        // Not every server tells the time of a node that a multi has created.
        for result in &results {
            if let MultiWriteResult::SetData { stat } = result {
                self.set_clock(stat);
            }
        }
        for change in group {
            change.is_cleared = matches!(change.operations.last(), Some(Operation::Delete(_, None)));
        }
        Ok(())
    }

    /// The client sends each request when it is made, in order.
    async fn write_singly(&self, changes: &[&mut Change]) -> Result<(), Error> {
        let create = |path, data| {
            self.zookeeper.create(path, data, &self.persistent()).map_ok(|(stat, _)| self.set_clock(&stat)).boxed()
        };
        let mut sent: Vec<BoxFuture<Result<(), Error>>> = Vec::new();
        for Change { line, operations, .. } in changes.iter().map(|change| &**change) {
            if operations.iter().any(|operation| matches!(operation, Operation::Create(..))) {
                sent.push(create(line, &[]));
            }
            sent.extend(operations.iter().filter_map(|operation| match operation {
                Operation::Create(path, data) => (path != line).then(|| create(path, data)),
                Operation::Set(path, data, version) => Some(
                    self.zookeeper.set_data(path, data, Some(*version)).map_ok(|stat| self.set_clock(&stat)).boxed(),
                ),
                Operation::Delete(path, version) => Some(self.zookeeper.delete(path, *version).boxed()),
            }));
        }
        join_all(sent).await.into_iter().filter_map(Result::err).find(|error| !is_clash(error)).map_or(Ok(()), Err)
    }
}
