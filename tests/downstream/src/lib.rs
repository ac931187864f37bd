//! Most of this crate's test is that it compiles and passes Clippy. `tests/attribute` runs the rest.

pub mod drop_order;
pub mod lints;
pub mod rewritten;
pub mod shadowed;

use locks as runtime;
