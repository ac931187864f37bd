//! Redis servers that know nothing of each other: one alone, and five for Redlock.

use std::{fs, time::Duration};

use lock_tests::{Flow, Proxy, Redis, Server};
use rand::seq::IndexedRandom;

use crate::{
    faults::{Fault, Nodes},
    scene::{Deployment, Scene},
};

impl Nodes for Vec<Redis> {
    fn node(&mut self, index: usize) -> &mut Server {
        &mut self[index]
    }
}

/// All the keys but the marks, of which each primary keeps one.
pub fn keys(servers: &[Redis]) -> Vec<String> {
    let names = servers.iter().flat_map(|server| server.query::<Vec<Vec<u8>>>(&["KEYS", "*"]));
    let names = names.filter(|name| !name.starts_with("lock:\u{FFFF}lock:mark".as_bytes()));
    names.map(|name| name.escape_ascii().to_string()).collect()
}

impl<S: Nodes> Scene<S> {
    pub fn drop_snapshot(&mut self, node: usize) {
        _ = fs::remove_file(self.servers.node(node).dir().join("dump.rdb"));
    }

    pub fn restart_empty(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.drop_snapshot(*node));
        self.restart(nodes);
    }
}

impl Scene<Vec<Redis>> {
    fn restart_from_snapshot(&mut self, node: usize) {
        self.servers[node].query::<()>(&["SAVE"]);
        self.linger();
        self.revive(&[node]);
    }
}

pub fn single() -> Deployment<Vec<Redis>> {
    let servers = vec![Redis::start()];
    let faults: Vec<Fault<Vec<Redis>>> = vec![
        Fault::of_servers("pause the server", |scene| scene.pause(&[0])),
        Fault::losing_data("restart the server empty", |scene| scene.restart_empty(&[0])),
        Fault::losing_data("restart the server from an old snapshot", |scene| scene.restart_from_snapshot(0)),
        Fault::losing_data("flush the server", |scene| scene.servers[0].query(&["FLUSHALL"])),
        Fault::of_servers("drop the scripts and the connections", |scene| {
            scene.servers[0].query::<()>(&["SCRIPT", "FLUSH"]);
            for kind in ["normal", "pubsub"] {
                scene.servers[0].query::<()>(&["CLIENT", "KILL", "TYPE", kind]);
            }
        }),
    ];
    let addresses = vec![servers[0].address()];
    Deployment::new(servers, "redis://{hosts}", addresses, faults, |servers| keys(servers))
}

pub fn redlock() -> Deployment<Vec<Redis>> {
    fn some(scene: &mut Scene<Vec<Redis>>, count: usize) -> Vec<usize> {
        rand::seq::index::sample(&mut scene.rng, 5, count).into_vec()
    }
    let servers: Vec<_> = (0..5).map(|_| Redis::start()).collect();
    let faults: Vec<Fault<Vec<Redis>>> = vec![
        Fault::of_servers("pause a minority", |scene| {
            let nodes = some(scene, 2);
            scene.pause(&nodes);
        }),
        Fault::losing_data("restart a minority empty", |scene| {
            let nodes = some(scene, 2);
            scene.restart_empty(&nodes);
        }),
        Fault::losing_data("restart a majority empty", |scene| {
            let nodes = some(scene, 3);
            scene.restart_empty(&nodes);
        }),
        Fault::losing_data("restart a server from an old snapshot", |scene| {
            let node = some(scene, 1)[0];
            scene.restart_from_snapshot(node);
        }),
        Fault::of_servers("leave each worker another majority", |scene| split(scene, Proxy::silence)),
        Fault::of_servers("put one server's tokens ahead, and split the workers", |scene| {
            // As a clock would that is a second fast. The key beside the mark has the last sequence.
            let node = some(scene, 1)[0];
            let leap = "for _, gate in ipairs(redis.call('KEYS', ARGV[1])) do redis.call('INCRBY', gate, 1000000) end";
            scene.servers[node].query::<()>(&["EVAL", leap, "0", "lock:\u{FFFF}lock:mark:*"]);
            split(scene, Proxy::cut);
        }),
        Fault::of_servers("delay each worker's links to another minority", |scene| {
            split(scene, |link| link.delay(Flow::Requests, Duration::from_millis(60)));
        }),
    ];
    let addresses = servers.iter().map(|server| server.address()).collect();
    Deployment::new(servers, "redlock://{hosts}", addresses, faults, |servers| keys(servers))
}

fn split<S>(scene: &mut Scene<S>, strike: fn(&Proxy)) {
    for member in &scene.crew {
        member.links.sample(&mut scene.rng, 2).for_each(strike);
    }
    scene.linger();
    scene.crew.iter().flat_map(|member| &member.links).for_each(Proxy::heal);
}
