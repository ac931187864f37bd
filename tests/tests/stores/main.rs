//! Every store's tests, in one binary: `cargo test --test stores --features redis redis::` runs one store's.

mod file;
mod harness;
