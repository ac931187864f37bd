//! Every store's tests, in one binary: `cargo test --test stores --features redis redis::` runs one store's.

#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod consensus;
mod file;
mod harness;
