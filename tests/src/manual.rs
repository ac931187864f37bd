//! The Rust in the README and the manual, as doctests. The attribute's page is tested as its rustdoc.

#[doc = include_str!("../../README.md")]
mod readme {}

#[doc = include_str!("../../docs/operations.md")]
mod operations {}

#[doc = include_str!("../../docs/testing.md")]
mod testing {}

#[doc = include_str!("../../docs/stores/redis.md")]
mod redis {}
