//! Redis, in each way that it is run.

use std::fs;

use lock_tests::{Redis, Server};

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
fn keys<'a>(servers: impl IntoIterator<Item = &'a Redis>) -> Vec<String> {
    let names = servers.into_iter().flat_map(|server| server.query::<Vec<Vec<u8>>>(&["KEYS", "*"]));
    let names = names.filter(|name| !name.starts_with("lock:\u{FFFF}lock:mark".as_bytes()));
    names.map(|name| name.escape_ascii().to_string()).collect()
}

impl<S: Nodes> Scene<S> {
    fn restart_empty(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|node| _ = fs::remove_file(self.servers.node(*node).dir().join("dump.rdb")));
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
    Deployment { url: "redis://{hosts}".into(), addresses, faults, leftovers: |servers| keys(servers), servers }
}
