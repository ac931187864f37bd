//! A primary with replicas, and nobody to fail it over but the test.

use super::{Redis, Setup};
use crate::Proxy;

/// A primary, and replicas that each reach it through a proxy of their own.
pub struct Replicated {
    /// The first is the primary at the start.
    pub nodes: Vec<Redis>,
    links: Vec<Option<Proxy>>,
}

impl Replicated {
    /// Returns once the replicas are in sync.
    pub fn start(replicas: usize, setup: &Setup) -> Self {
        let nodes: Vec<_> = (0..=replicas).map(|_| setup.start("")).collect();
        let mut all = Self { links: nodes.iter().map(|_| None).collect(), nodes };
        (1..=replicas).for_each(|replica| all.follow(replica, 0));
        all.nodes[0].wait_for_replicas(replicas);
        all
    }

    /// How many keys on the primaries start with `prefix`.
    pub fn count_keys(&self, prefix: &str) -> usize {
        super::setup::count_keys_on_primaries(&self.nodes, prefix)
    }

    /// The link from a replica to its primary.
    pub fn link(&self, replica: usize) -> &Proxy {
        self.links[replica].as_ref().expect("that node is not a replica")
    }

    /// Makes one node a replica of another, over a new link.
    pub fn follow(&mut self, replica: usize, primary: usize) {
        let link = Proxy::start(self.nodes[primary].address());
        self.nodes[replica].query::<()>(&["REPLICAOF", "127.0.0.1", &link.port().to_string()]);
        self.links[replica] = Some(link);
    }

    /// Makes a replica a primary. What its link holds back is lost.
    pub fn promote(&mut self, replica: usize) {
        self.nodes[replica].query::<()>(&["REPLICAOF", "NO", "ONE"]);
        self.links[replica] = None;
    }
}
