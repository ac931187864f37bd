//! The servers that a group runs on.

use std::{any::Any, net::SocketAddr, time::Duration};

use anyhow::{Context, Result};
use lock_bench::Store;
use lock_tests::{Cluster, Ensemble, Etcd, MySql, Postgres, Redis, Scratch, Setup, ZooKeeper};

use crate::{delay::Delay, plan::Group, usage};

/// Redis's default.
const NODE_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Stage {
    pub url: String,
    pub nodes: Vec<SocketAddr>,
    /// Where workers reach the Redis that bodies use. If the store is one Redis, it is that one.
    pub data: SocketAddr,
    /// The driver's own way to that Redis.
    pub connection: redis::Connection,
    /// The store's processes.
    servers: Vec<i32>,
    commands: u64,
    _running: Box<dyn Any>,
}

/// A store's URL, its servers' addresses, and what keeps them running.
type Started = (String, Vec<SocketAddr>, Box<dyn Any>);

impl Stage {
    pub fn start(group: &Group) -> Result<Self> {
        let mut others = usage::children()?;
        let redis = Redis::start();
        let delay = (group.delay_micros > 0)
            .then(|| Delay::start(redis.address(), Duration::from_micros(group.delay_micros)))
            .transpose()?;
        let data = delay.as_ref().map_or(redis.address(), |delay| delay.address);
        if group.store != Store::Redis {
            others = usage::children()?;
        }
        let (url, nodes, store) = start_store(group.store, data);
        let servers = usage::children()?.into_iter().filter(|pid| !others.contains(pid)).collect();
        let connection = redis.connection();
        Ok(Self { url, nodes, data, connection, servers, commands: 0, _running: Box::new((store, delay, redis)) })
    }

    pub fn cpu_meter(&self) -> Result<usage::CpuMeter> {
        Ok(usage::CpuMeter::start(usage::with_descendants(self.servers.clone())?))
    }

    /// How many commands the data's Redis has run since the last call, those inside scripts included.
    pub fn take_commands(&mut self) -> Result<u64> {
        let stats: redis::InfoDict = redis::cmd("INFO").arg("stats").query(&mut self.connection)?;
        let total: u64 = stats.get("total_commands_processed").context("INFO lacks a field")?;
        // This `INFO` is counted after it has answered.
        Ok(total - std::mem::replace(&mut self.commands, total + 1))
    }
}

fn start_store(store: Store, redis: SocketAddr) -> Started {
    match store {
        Store::Redis => (format!("redis://{redis}"), vec![redis], Box::new(())),
        Store::Replicated => {
            let primary = Redis::start();
            let replica = Redis::with(&["--replicaof", "127.0.0.1", &primary.port().to_string()]);
            primary.wait_for_replicas(1);
            (primary.url(), vec![primary.address(), replica.address()], Box::new([primary, replica]))
        }
        Store::Cluster => {
            let cluster = Cluster::start(true, NODE_TIMEOUT, &Setup::default());
            (cluster.url(), cluster.nodes.iter().map(|node| node.address()).collect(), Box::new(cluster))
        }
        Store::Redlock => {
            let servers = [Redis::start(), Redis::start(), Redis::start()];
            let nodes = servers.each_ref().map(|server| server.address());
            (format!("redlock://{}", nodes.map(|node| node.to_string()).join(",")), nodes.into(), Box::new(servers))
        }
        Store::File => {
            let dir = Scratch::new();
            (format!("file://{}/locks", dir.path().display()), Vec::new(), Box::new(dir))
        }
        Store::Etcd => ensemble(Etcd::start(1)),
        // With the JVM's default settings, in place of those that the tests choose to start it quickly.
        Store::Zookeeper => ensemble(ZooKeeper::with(1, "", &[])),
        Store::Postgres => {
            let server = Postgres::start();
            (server.url(), vec![server.address()], Box::new(server))
        }
        Store::Mysql => {
            let server = MySql::start();
            (server.url(), vec![server.address()], Box::new(server))
        }
    }
}

fn ensemble(ensemble: Ensemble) -> Started {
    (ensemble.url(), ensemble.nodes.iter().map(|node| node.address()).collect(), Box::new(ensemble))
}
