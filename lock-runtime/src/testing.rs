//! Help for your own tests.
//!
//! Run each test inside [`LockManager::memory`] and [`scope`](LockManager::scope), and tests that run in
//! parallel share no locks. Then, to force an outcome:
//!
//! | Outcome | How |
//! |---|---|
//! | `Busy` | hold the key: `let _rival = locks.lock(key).acquire().await?;` |
//! | `Lost` | `locks.force_release(key).await?;` while the body runs |
//! | `Unavailable` | `let _down = testing::outage(&locks);` |

use std::sync::atomic::Ordering::Relaxed;

use crate::LockManager;

/// Makes the manager's new calls `Unavailable` at once, and its health `Down`, until the result is dropped.
/// Locks that are held stay held, and can be re-entered.
///
/// ```
/// # use lock_runtime::{LockError, LockManager, testing};
/// # #[tokio::main] async fn main() {
/// let locks = LockManager::memory();
/// let _down = testing::outage(&locks);
/// assert!(matches!(locks.lock("a").run(async {}).await, Err(LockError::Unavailable { .. })));
/// # }
/// ```
pub fn outage(manager: &LockManager) -> Outage {
    manager.outages().fetch_add(1, Relaxed);
    Outage(manager.clone())
}

/// An [`outage`], which ends when this is dropped.
#[derive(Debug)]
#[must_use = "the outage ends when this is dropped"]
pub struct Outage(LockManager);

impl Drop for Outage {
    fn drop(&mut self) {
        self.0.outages().fetch_sub(1, Relaxed);
    }
}
