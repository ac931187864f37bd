//! Every store's tests, in one binary: `cargo test --test stores --features redis redis::` runs one store's.

#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod consensus;
#[cfg(feature = "etcd")]
mod etcd;
mod file;
mod harness;
mod memory;
mod own_store;
#[cfg(feature = "redis")]
mod redis;
#[cfg(feature = "redis")]
mod redisson;
#[cfg(feature = "redis")]
mod redlock;
mod settings;
#[cfg(any(feature = "mysql", feature = "postgres"))]
mod sql;
// The groups for stores with a server go unused when none is tested.
#[cfg_attr(not(feature = "redis"), allow(dead_code, unused_imports, unused_macros))]
mod suite;
#[cfg(feature = "zookeeper")]
mod zookeeper;
