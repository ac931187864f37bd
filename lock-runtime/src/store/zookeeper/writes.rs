//! Sends a batch's writes in as few transactions as it can.
//!
//! A multi fails as a whole if one of its operations does. That key's operations are then sent one by
//! one, and the rest again.

use futures_util::{
    FutureExt,
    future::{BoxFuture, join_all, try_join_all},
};
use zookeeper_client::{Error, MultiWriteError};

use super::session::Session;
use crate::store::line::{Step, Write};

/// Half of what the server takes in one request by default.
const MAX_MULTI_BYTES: usize = 512 * 1024;
/// What an operation needs besides its path and data.
const OVERHEAD_BYTES: usize = 200;
const MULTI_TRIES: usize = 3;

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
        Self { line, operations, is_cleared: false }
    }

    fn bytes(&self) -> usize {
        let bytes = |operation: &Operation| match operation {
            Operation::Create(path, data) | Operation::Set(path, data, _) => path.len() + data.len(),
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
        let (mut groups, mut bytes) = (vec![Vec::new()], 0);
        for change in changes.iter_mut().filter(|change| !change.operations.is_empty()) {
            bytes += change.bytes();
            if bytes > MAX_MULTI_BYTES {
                bytes = change.bytes();
                groups.push(Vec::new());
            }
            groups.last_mut().expect("there is a first group").push(change);
        }
        try_join_all(groups.into_iter().map(|group| self.write_group(group))).await.map(drop)
    }

    async fn write_group(&self, mut group: Vec<&mut Change>) -> Result<(), Error> {
        let mut singles = Vec::new();
        for _ in 0..MULTI_TRIES {
            let mut multi = self.zookeeper.new_multi_writer();
            let mut owners = Vec::new();
            for (owner, change) in group.iter().enumerate() {
                owners.extend(change.operations.iter().map(|_| owner));
                for operation in &change.operations {
                    match operation {
                        Operation::Create(path, data) => multi.add_create(path, data, &self.persistent())?,
                        Operation::Set(path, data, version) => multi.add_set_data(path, data, Some(*version))?,
                        Operation::Delete(path, version) => multi.add_delete(path, *version)?,
                    }
                }
            }
            match multi.commit().await {
                Ok(_) => {
                    for change in group.drain(..) {
                        change.is_cleared = matches!(change.operations.last(), Some(Operation::Delete(_, None)));
                    }
                    break;
                }
                Err(MultiWriteError::OperationFailed { index, source }) if is_clash(&source) => {
                    self.send_singly(group.remove(owners[index]), &mut singles);
                }
                Err(error) => return Err(error.into()),
            }
        }
        group.into_iter().for_each(|change| self.send_singly(change, &mut singles));
        let mut failures = join_all(singles).await.into_iter().filter_map(Result::err);
        failures.find(|error| !is_clash(error)).map_or(Ok(()), Err)
    }

    /// The client sends each request when it is made, in order.
    fn send_singly<'a>(&'a self, change: &'a Change, sent: &mut Vec<BoxFuture<'a, Result<(), Error>>>) {
        let create = |path, data| self.zookeeper.create(path, data, &self.persistent()).map(|made| made.map(drop));
        if change.operations.iter().any(|operation| matches!(operation, Operation::Create(..))) {
            sent.push(create(&change.line, &[]).boxed());
        }
        sent.extend(change.operations.iter().filter_map(|operation| match operation {
            Operation::Create(path, _) | Operation::Delete(path, _) if *path == change.line => None,
            Operation::Create(path, data) => Some(create(path, data).boxed()),
            Operation::Set(path, data, version) => {
                Some(self.zookeeper.set_data(path, data, Some(*version)).map(|set| set.map(drop)).boxed())
            }
            Operation::Delete(path, version) => Some(self.zookeeper.delete(path, *version).boxed()),
        }));
    }
}
