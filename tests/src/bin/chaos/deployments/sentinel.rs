//! A primary with two replicas, under three Sentinels.

use std::{collections::HashMap, time::Duration};

use lock_tests::{Redis, Sentinel, Server, Setup};
use rand::RngExt;

use super::redis::keys;
use crate::{
    faults::{Fault, Nodes},
    scene::{Deployment, Scene, settle},
};

const DOWN_AFTER: Duration = Duration::from_secs(1);

/// The three with data, and then the Sentinels.
impl Nodes for Sentinel {
    fn node(&mut self, index: usize) -> &mut Server {
        if index < 3 { &mut self.nodes[index] } else { &mut self.sentinels[index - 3] }
    }
}

/// The primary's port, if this Sentinel finds it healthy and is not replacing it.
fn opinion(sentinel: &Redis) -> Option<String> {
    let mut state: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", "main"]);
    state.remove("port").filter(|_| state["flags"] == "master")
}

impl Scene<Sentinel> {
    /// Waits for one primary with two replicas, and returns it.
    fn regroup(&mut self) -> usize {
        let Sentinel { nodes, sentinels, .. } = &self.servers;
        // A Sentinel has each node save its settings at a failover, so a restart brings a fault's back.
        for node in nodes {
            node.rejoin();
            node.query::<()>(&["CONFIG", "SET", "replica-priority", "100"]);
        }
        settle("the Sentinels agree on a primary with two replicas", || {
            let port =
                opinion(&sentinels[0]).filter(|port| sentinels.iter().all(|it| opinion(it).as_ref() == Some(port)))?;
            let primary = nodes.iter().position(|node| node.port().to_string() == port && node.is_primary())?;
            // The Sentinels would do this too, but only after eight seconds.
            for node in nodes.iter().filter(|node| node.port().to_string() != port) {
                node.query::<()>(&["REPLICAOF", "127.0.0.1", &port]);
            }
            let replication: String = nodes[primary].query(&["INFO", "replication"]);
            (replication.matches("state=online").count() == 2).then_some(primary)
        })
    }

    fn await_successor(&mut self, old: usize) {
        settle("the Sentinels have failed over", || (self.servers.primary() != old).then_some(()));
    }

    fn replicas(&self, primary: usize) -> impl Iterator<Item = &Redis> {
        [1, 2].into_iter().map(move |offset| &self.servers.nodes[(primary + offset) % 3])
    }

    fn replace_dead_primary(&mut self, old: usize) {
        self.servers.node(old).kill();
        self.replicas(old).for_each(Redis::rejoin);
        self.await_successor(old);
        self.linger();
        self.revive(&[old]);
        self.regroup();
    }
}

pub fn sentinel() -> Deployment<Sentinel> {
    let servers = Sentinel::start(2, DOWN_AFTER, &Setup::default());
    let faults: Vec<Fault<Sentinel>> = vec![
        Fault::losing_data("kill the primary", |scene| {
            let old = scene.regroup();
            scene.replace_dead_primary(old);
        }),
        Fault::losing_data("kill the primary while a replica lags", |scene| {
            let old = scene.regroup();
            scene.replicas(old).take(1).for_each(Redis::leave_primary);
            // The other is not eligible.
            scene.servers.nodes[(old + 2) % 3].query::<()>(&["CONFIG", "SET", "replica-priority", "0"]);
            scene.linger();
            scene.replace_dead_primary(old);
        }),
        Fault::losing_data("pause the primary until it is replaced", |scene| {
            let old = scene.regroup();
            scene.servers.node(old).pause();
            scene.await_successor(old);
            scene.servers.node(old).resume();
            scene.linger();
            scene.regroup();
        }),
        Fault::losing_data("cut the primary off from all but its clients", |scene| {
            let old = scene.regroup();
            scene.replicas(old).for_each(Redis::leave_primary);
            scene.servers.hide(old, true);
            scene.await_successor(old);
            scene.replicas(old).for_each(Redis::rejoin);
            scene.linger();
            scene.servers.hide(old, false);
            scene.regroup();
        }),
        Fault::losing_data("fail over by hand", |scene| {
            scene.regroup();
            scene.servers.fail_over();
            scene.linger();
            scene.regroup();
        }),
        Fault::losing_data("restart the primary empty", |scene| {
            let primary = scene.regroup();
            scene.restart_empty(&[primary]);
            scene.regroup();
        }),
        Fault::of_servers("restart both replicas", |scene| {
            let primary = scene.regroup();
            scene.restart_empty(&[(primary + 1) % 3, (primary + 2) % 3]);
            scene.regroup();
        }),
        Fault::of_servers("restart a Sentinel", |scene| {
            let sentinel = scene.rng.random_range(3..6);
            scene.restart(&[sentinel]);
        }),
    ];
    let [addresses, announced] =
        [&servers.sentinels, &servers.nodes].map(|all| all.iter().map(|it| it.address()).collect());
    let url = "redis+sentinel://{hosts}/main";
    Deployment { announced, ..Deployment::new(servers, url, addresses, faults, |servers| keys(&servers.nodes)) }
}
