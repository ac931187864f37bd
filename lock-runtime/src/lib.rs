//! Distributed locks for async Rust, taken by one attribute.
//!
//! ```
//! use lock_runtime::{LockError, LockManager, distributed_lock};
//!
//! #[distributed_lock(key = "stock:<sku_id>", wait = "3s")]
//! async fn deduct(sku_id: u64, count: u32) -> Result<(), LockError> {
//!     // One call at a time for each SKU, in all the processes that share the store.
//!     Ok(())
//! }
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let url = "memory://";
//! LockManager::connect(url).await?.install()?; // such as "redis://127.0.0.1:6379"
//! deduct(42, 1).await?;
//! # Ok(()) }
//! ```
//!
//! The lock is renewed while the body runs, re-entered by nested calls, and released on every exit. If it is
//! lost, the body is dropped at its current `.await`: put its writes in one transaction, and commit inside it.
//!
//! | For | See |
//! |---|---|
//! | Options and key templates | [`macro@distributed_lock`] |
//! | Stores, URLs and settings | [`Builder`] |
//! | Locking without the attribute | [`LockManager::lock`], [`Guard`] |
//! | The fencing token, and loss | [`Held`], [`current`] |
//! | Spawned tasks | [`inherit`] |
//! | Your own tests, and your own store | [`testing`], [`store`] |

#![warn(missing_docs)]

mod acquire;
mod builder;
mod call;
mod engine;
mod expansion;
mod guard;
mod held;
mod holder;
mod keeper;
mod keys;
mod lane;
mod lock;
mod manager;
mod operate;
mod pace;
mod run;
pub mod store;
mod table;
mod telemetry;
pub mod testing;
mod watch;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;

pub use lock_core::{FOREVER, LockError, LossReason, Mode, OnLost, StoreError, StoreErrorKind};
pub use uuid::Uuid;

pub use self::{
    builder::{Builder, ConnectError},
    guard::Guard,
    held::{Held, Holding},
    holder::{current, held, inherit},
    lock::Lock,
    manager::{AlreadyInstalled, LockManager},
    store::{Credentials, Health, HealthState, HolderInfo, LockInfo, Warning},
};
/// Runs an async function under a distributed lock.
///
#[doc = include_str!("attribute.md")]
pub use lock_macros::distributed_lock;
