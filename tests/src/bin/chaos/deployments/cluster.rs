//! A Cluster of three primaries, each with a replica. The faults go for the busiest keys' nodes and slots.

use std::time::Duration;

use lock_tests::{Cluster, Redis, Server, Setup};
use rand::{RngExt, seq::IndexedRandom};

use super::redis::keys;
use crate::{
    faults::{Fault, Nodes},
    scene::{Deployment, Scene, settle},
    worker::{HOT, LONG},
};

const NODE_TIMEOUT: Duration = Duration::from_millis(1500);

impl Nodes for Cluster {
    fn node(&mut self, index: usize) -> &mut Server {
        &mut self.nodes[index]
    }
}

/// A busy key's slot, and its nodes.
struct Shard {
    slot: u16,
    primary: usize,
    replica: usize,
}

fn is_well(node: &Redis) -> bool {
    let list: String = node.query(&["CLUSTER", "NODES"]);
    let is_linked = || node.info::<String>("master_link_status").is_none_or(|status| status == "up");
    !list.contains("fail") && list.matches("slave").count() == 3 && is_linked()
}

impl Scene<Cluster> {
    /// Waits until all the nodes are well and agree, and picks a shard.
    fn regroup(&mut self) -> Shard {
        let cluster = &self.servers;
        let slot = cluster.slot_of(&format!("lock:{}", if self.rng.random() { HOT } else { LONG }));
        let primary = settle("the Cluster is well", || {
            let agreed = |owner: &usize| (1..6).all(|asked| cluster.owner(slot, asked) == Some(*owner));
            cluster.owner(slot, 0).filter(|owner| agreed(owner) && cluster.nodes.iter().all(is_well))
        });
        Shard { slot, primary, replica: (primary + 3) % 6 }
    }

    fn replace_dead_primary(&mut self, Shard { primary, replica, .. }: Shard) {
        self.servers.node(primary).kill();
        self.await_promotion(replica);
        self.linger();
        self.drop_snapshot(primary);
        self.revive(&[primary]);
        self.regroup();
    }

    fn await_promotion(&self, replica: usize) {
        let replica = &self.servers.nodes[replica];
        settle("the replica has taken over", || replica.is_primary().then_some(()));
        replica.rejoin();
    }
}

pub fn cluster() -> Deployment<Cluster> {
    let servers = Cluster::start(true, NODE_TIMEOUT, &Setup::default());
    let faults: Vec<Fault<Cluster>> = vec![
        Fault::losing_data("kill a primary", |scene| {
            let shard = scene.regroup();
            scene.replace_dead_primary(shard);
        }),
        Fault::losing_data("kill a primary while its replica lags", |scene| {
            let shard = scene.regroup();
            scene.servers.nodes[shard.replica].leave_primary();
            scene.linger();
            scene.replace_dead_primary(shard);
        }),
        Fault::losing_data("pause a primary until it is replaced", |scene| {
            let Shard { primary, replica, .. } = scene.regroup();
            scene.servers.node(primary).pause();
            scene.await_promotion(replica);
            scene.servers.node(primary).resume();
            scene.regroup();
        }),
        Fault::losing_data("fail over by hand", |scene| {
            let Shard { replica, .. } = scene.regroup();
            scene.servers.fail_over(replica);
            scene.regroup();
        }),
        Fault::losing_data("restart a primary empty", |scene| {
            let Shard { primary, .. } = scene.regroup();
            scene.restart_empty(&[primary]);
            scene.regroup();
        }),
        Fault::of_servers("restart a replica", |scene| {
            let Shard { replica, .. } = scene.regroup();
            scene.restart_empty(&[replica]);
            scene.regroup();
        }),
        Fault::of_servers("move a busy slot", |scene| {
            let Shard { slot, primary: from, .. } = scene.regroup();
            let others: Vec<_> = (0..6).filter(|to| *to != from && scene.servers.nodes[*to].is_primary()).collect();
            let to = *others.choose(&mut scene.rng).expect("there are three primaries");
            scene.servers.begin_move(slot, from, to);
            scene.linger();
            scene.servers.move_keys(slot, from, to);
            scene.linger();
            scene.servers.end_move(slot, from, to);
        }),
    ];
    let mut addresses: Vec<_> = servers.nodes.iter().map(|node| node.address()).collect();
    let (url, announced) = ("redis+cluster://{hosts}", addresses.split_off(3));
    Deployment { announced, ..Deployment::new(servers, url, addresses, faults, |servers| keys(&servers.nodes)) }
}
