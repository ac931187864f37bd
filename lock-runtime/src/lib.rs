//! Distributed locks for async Rust, taken by one attribute.

#![warn(missing_docs)]

pub mod store;

pub use lock_core::{FOREVER, LockError, LossReason, Mode, OnLost, StoreError, StoreErrorKind};
