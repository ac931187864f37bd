//! The attribute, on the memory store. Its compile errors are in `ui`, and its lints in `downstream`.

#[path = "../../downstream/src/drop_order.rs"]
mod drop_order;
mod keys;
mod options;
mod signatures;
mod transparency;
mod with_other_attributes;

use futures_util::TryStreamExt;
use lock_runtime::{self as runtime, LockError, LockManager};

type Outcome<T = ()> = Result<T, LockError>;

/// Stands for an extractor of a web framework.
struct Path<T>(T);

/// Runs a test with a manager of its own in scope.
async fn with_manager(test: impl AsyncFnOnce(&LockManager)) {
    let manager = LockManager::memory();
    manager.scope(test(&manager)).await;
}

/// The keys that are taken in the store, sorted.
async fn taken(manager: &LockManager) -> Vec<String> {
    let mut keys: Vec<_> = manager.list("").map_ok(|lock| lock.key).try_collect().await.unwrap();
    keys.sort();
    keys
}

/// The first key of the innermost call.
fn current_key() -> Outcome<String> {
    Ok(lock_runtime::current().expect("a lock is held").key().to_owned())
}
