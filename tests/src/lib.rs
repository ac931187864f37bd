//! What the tests share: servers, a fault proxy and child processes.
//!
//! Everything listens on loopback, stops when it is dropped, and ends with the test binary however
//! that ends. A failure to set something up is a panic.

#[cfg(feature = "certs")]
mod certs;
mod database;
mod ensemble;
mod etcd;
#[cfg(doctest)]
mod manual;
mod mysql;
mod port;
mod postgres;
mod process;
mod proxy;
mod redis;
mod server;
mod wait;
mod zookeeper;

#[cfg(feature = "certs")]
pub use self::certs::{Certificates, Identity};
pub use self::{
    ensemble::Ensemble,
    etcd::Etcd,
    mysql::MySql,
    port::Port,
    postgres::{PgBouncer, Postgres},
    process::{Process, Scratch, Signal},
    proxy::{Flow, Proxy, Trap, containing},
    redis::{Cluster, Redis, Replicated, Sentinel, Setup},
    server::{Server, accepts},
    wait::{PATIENCE, block_until, eventually, soon},
    zookeeper::ZooKeeper,
};
