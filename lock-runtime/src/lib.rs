//! Distributed locks for async Rust, taken by one attribute.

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
