//! A Cluster of three primaries.

use std::time::{Duration, Instant};

use super::{Redis, Setup};
use crate::block_until;

const SLOTS: usize = 16_384;
/// How long a replica is given to take over with its primary's consent.
const ELECTION: Duration = Duration::from_secs(3);

/// A Redis Cluster.
pub struct Cluster {
    /// At the start the first three are the primaries, and node `i + 3` is the replica of node `i`.
    pub nodes: Vec<Redis>,
    ids: Vec<String>,
    url: String,
}

impl Cluster {
    /// Returns once a failover could succeed. A node has failed when it is silent for `node_timeout`.
    pub fn start(with_replicas: bool, node_timeout: Duration, setup: &Setup) -> Self {
        let lines = format!(
            "cluster-enabled yes\ncluster-node-timeout {}\ncluster-replica-validity-factor 0\n\
             cluster-require-full-coverage no\ncluster-allow-replica-migration no",
            node_timeout.as_millis()
        );
        let nodes: Vec<_> = (0..if with_replicas { 6 } else { 3 }).map(|_| setup.start(&lines)).collect();
        let ids: Vec<String> = nodes.iter().map(|node| node.query(&["CLUSTER", "MYID"])).collect();
        for (index, node) in nodes.iter().enumerate() {
            node.query::<()>(&["CLUSTER", "SET-CONFIG-EPOCH", &(index + 1).to_string()]);
            if index < 3 {
                let slots: Vec<_> = (SLOTS * index / 3..SLOTS * (index + 1) / 3).collect();
                redis::cmd("CLUSTER").arg("ADDSLOTS").arg(slots).exec(&mut node.connection()).expect("no slots");
            }
        }
        for (index, node) in nodes.iter().enumerate() {
            for other in &nodes[..index] {
                node.query::<()>(&["CLUSTER", "MEET", "127.0.0.1", &other.public_port().to_string()]);
            }
        }
        let list = |node: &Redis| node.query::<String>(&["CLUSTER", "NODES"]);
        for (replica, primary) in nodes.iter().skip(3).zip(&ids) {
            block_until("the replica knows its primary", || list(replica).contains(primary));
            replica.query::<()>(&["CLUSTER", "REPLICATE", primary]);
        }
        for node in &nodes {
            block_until("the Cluster has formed", || {
                let known = list(node);
                ids.iter().all(|id| known.contains(id))
                    && known.matches("slave").count() == nodes.len() - 3
                    && node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_slots_ok:16384")
                    && node.query::<String>(&["CLUSTER", "INFO"]).contains("cluster_state:ok")
            });
        }
        for replica in &nodes[3..] {
            let link = || replica.info::<String>("master_link_status");
            block_until("the replica has loaded its primary's data", || link().is_some_and(|status| status == "up"));
        }
        nodes[..3].iter().for_each(|primary| primary.wait_for_replicas(with_replicas.into()));
        Self { url: setup.url("cluster", &nodes), nodes, ids }
    }

    /// `redis+cluster://` with all the nodes.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// How many keys on the primaries start with `prefix`.
    pub fn count_keys(&self, prefix: &str) -> usize {
        super::setup::count_keys_on_primaries(&self.nodes, prefix)
    }

    /// The index of the node that has `slot`, according to the node `asked`.
    pub fn owner(&self, slot: u16, asked: usize) -> Option<usize> {
        let covers = |range: &str| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            first.parse().is_ok_and(|first: u16| first <= slot) && last.parse().is_ok_and(|last: u16| slot <= last)
        };
        let list: String = self.nodes[asked].query(&["CLUSTER", "NODES"]);
        let line = list.lines().find(|line| line.split(' ').skip(8).any(covers))?;
        self.ids.iter().position(|id| line.starts_with(id))
    }

    /// The slot of a name in Redis, prefix included. The first node must be running.
    pub fn slot_of(&self, name: &str) -> u16 {
        self.nodes[0].query(&["CLUSTER", "KEYSLOT", name])
    }

    /// Has a replica take over from its healthy primary.
    ///
    /// Redis drops a failover that takes 5 s, and votes again only after twice the node timeout. So a replica that
    /// is not elected soon takes over without a vote.
    pub fn fail_over(&self, replica: usize) {
        let (replica, start) = (&self.nodes[replica], Instant::now());
        // It refuses while it has no link to its primary, and once it is the primary.
        let ask = |how: Option<&str>| redis::cmd("CLUSTER").arg("FAILOVER").arg(how).exec(&mut replica.connection());
        let mut has_begun = false;
        block_until("the replica has taken over", || {
            if start.elapsed() > ELECTION {
                _ = ask(Some("TAKEOVER"));
            } else if !has_begun {
                has_begun = ask(None).is_ok();
            }
            replica.is_primary()
        });
    }

    /// Sets the node timeout on all the nodes but `silent`, waits until `successor` has replaced that, and sets
    /// the timeout back. So a stall of the machine at any other time fails no node.
    pub fn replace_silent(&self, silent: usize, successor: usize, node_timeout: Duration) {
        const SETTING: &str = "cluster-node-timeout";
        let set = |value: &str| {
            let others = self.nodes.iter().enumerate().filter(|(index, _)| *index != silent);
            others.for_each(|(_, node)| node.query(&["CONFIG", "SET", SETTING, value]));
        };
        let (_, before): (String, String) = self.nodes[successor].query(&["CONFIG", "GET", SETTING]);
        set(&node_timeout.as_millis().to_string());
        block_until("the replica has taken over", || self.nodes[successor].is_primary());
        set(&before);
    }

    /// Moves a slot from one primary to another, in all three steps.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize) {
        self.begin_move(slot, from, to);
        self.move_keys(slot, from, to);
        self.end_move(slot, from, to);
    }

    /// From now on, new keys of the slot go to `to`.
    pub fn begin_move(&self, slot: u16, from: usize, to: usize) {
        self.set_slot(to, slot, "IMPORTING", from);
        self.set_slot(from, slot, "MIGRATING", to);
    }

    /// Moves the keys that a moving slot still has at `from`.
    pub fn move_keys(&self, slot: u16, from: usize, to: usize) {
        let mut source = self.nodes[from].connection();
        loop {
            let keys = redis::cmd("CLUSTER").arg("GETKEYSINSLOT").arg(slot).arg(100).query(&mut source);
            let keys: Vec<Vec<u8>> = keys.expect("cannot list the slot's keys");
            if keys.is_empty() {
                return;
            }
            let mut migrate = redis::cmd("MIGRATE");
            migrate.arg(("127.0.0.1", self.nodes[to].public_port(), "", 0, 10_000, "KEYS")).arg(keys);
            migrate.exec(&mut source).expect("cannot move the slot's keys");
        }
    }

    /// Gives a slot whose keys have moved to its new owner.
    pub fn end_move(&self, slot: u16, from: usize, to: usize) {
        self.set_slot(to, slot, "NODE", to);
        self.set_slot(from, slot, "NODE", to);
    }

    fn set_slot(&self, on: usize, slot: u16, state: &str, node: usize) {
        self.nodes[on].query::<()>(&["CLUSTER", "SETSLOT", &slot.to_string(), state, &self.ids[node]]);
    }
}
