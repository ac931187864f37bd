//! The deployments: for each, its servers, its URL, its faults and what counts as left behind.

mod cluster;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
mod consensus;
mod file;
mod redis;
mod replicated;
mod sentinel;
#[cfg(any(feature = "postgres", feature = "mysql"))]
#[cfg_attr(not(all(feature = "postgres", feature = "mysql")), allow(dead_code))]
mod sql;

use crate::{Plan, report::Report, scene::run};

pub type Run = fn(&'static str, &Plan) -> Report;

pub static DEPLOYMENTS: &[(&str, Run)] = &[
    ("file", |name, plan| run(name, file::directory(), plan)),
    ("redis", |name, plan| run(name, redis::single(), plan)),
    ("replicated", |name, plan| run(name, replicated::replicated(), plan)),
    ("sentinel", |name, plan| run(name, sentinel::sentinel(), plan)),
    ("cluster", |name, plan| run(name, cluster::cluster(), plan)),
    ("redlock", |name, plan| run(name, redis::redlock(), plan)),
    #[cfg(feature = "etcd")]
    ("etcd", |name, plan| run(name, consensus::etcd(), plan)),
    #[cfg(feature = "zookeeper")]
    ("zookeeper", |name, plan| run(name, consensus::zookeeper(), plan)),
    #[cfg(feature = "postgres")]
    ("postgres", |name, plan| run(name, sql::postgres(), plan)),
    #[cfg(feature = "mysql")]
    ("mysql", |name, plan| run(name, sql::mysql(), plan)),
];
