//! The pure logic behind `lock-runtime`: no I/O, no clock, no async runtime.
//!
//! Programs depend on `lock-runtime`, which re-exports what they need from here.

#![warn(missing_docs)]

mod error;
pub mod lease;
pub mod limits;
mod mode;
mod options;
pub mod template;

pub use error::{LockError, LossReason, StoreError, StoreErrorKind};
pub use mode::{Mode, Occupancy};
pub use options::{FOREVER, OnLost, OptionError, Options, parse_duration, parse_wait};
