//! A primary and its replicas under three Sentinels.

use std::{collections::HashMap, time::Duration};

use super::{Redis, Setup};
use crate::block_until;

const NAME: &str = "main";

/// A Sentinel deployment whose primary is named `main`.
pub struct Sentinel {
    /// The first is the primary at the start.
    pub nodes: Vec<Redis>,
    /// The three Sentinels. Two make a quorum.
    pub sentinels: Vec<Redis>,
    url: String,
}

impl Sentinel {
    /// Returns once a failover could succeed. The Sentinels begin one when the primary is silent for `down_after`,
    /// and give it four times as long.
    pub fn start(replicas: usize, down_after: Duration, setup: &Setup) -> Self {
        let user = "user sentinel on >sentinel ~* &* +@all";
        let mut nodes = vec![setup.start(user)];
        let port = nodes[0].public_port();
        nodes.extend((0..replicas).map(|_| setup.start(&format!("{user}\nreplicaof 127.0.0.1 {port}"))));
        nodes[0].wait_for_replicas(replicas);

        let lines = format!(
            "sentinel monitor {NAME} 127.0.0.1 {port} 2\nsentinel down-after-milliseconds {NAME} {}\n\
             sentinel failover-timeout {NAME} {}\nsentinel auth-user {NAME} sentinel\n\
             sentinel auth-pass {NAME} sentinel",
            down_after.as_millis(),
            down_after.as_millis() * 4
        );
        let sentinels: Vec<_> = (0..3).map(|_| setup.launch(&lines, &["--sentinel"])).collect();
        for sentinel in &sentinels {
            // After a stall of 2 s a Sentinel does nothing for 30 s. Redis 6.2 has no way to change that.
            _ = redis::cmd("SENTINEL").arg(("DEBUG", "tilt-trigger", 60_000)).exec(&mut sentinel.connection());
            block_until("the Sentinels know each other and the replicas", || {
                let state: HashMap<String, String> = sentinel.query(&["SENTINEL", "MASTER", NAME]);
                state["num-other-sentinels"] == "2" && state["num-slaves"] == replicas.to_string()
            });
        }
        Self { url: format!("{}/{NAME}", setup.url("sentinel", &sentinels)), nodes, sentinels }
    }

    /// `redis+sentinel://` with all the Sentinels.
    pub fn url(&self) -> String {
        self.url.clone()
    }

    /// How many keys on the primaries start with `prefix`.
    pub fn count_keys(&self, prefix: &str) -> usize {
        super::setup::count_keys_on_primaries(&self.nodes, prefix)
    }

    /// The index of the node that the first Sentinel names.
    pub fn primary(&self) -> usize {
        let (_, port): (String, u16) = self.sentinels[0].query(&["SENTINEL", "GET-MASTER-ADDR-BY-NAME", NAME]);
        self.nodes.iter().position(|node| node.public_port() == port).expect("the Sentinel names a stranger")
    }

    /// Has the Sentinels give up on the primary `silent` after `down_after`, and returns its successor.
    pub fn replace_silent(&self, silent: usize, down_after: Duration) -> usize {
        let down_after = down_after.as_millis().to_string();
        // Only the first can reach its quorum and stand for election, so the vote is never split.
        for (sentinel, quorum) in self.sentinels.iter().zip(["2", "4", "4"]) {
            sentinel.query::<()>(&["SENTINEL", "SET", NAME, "quorum", quorum, "down-after-milliseconds", &down_after]);
        }
        block_until("the Sentinels have failed over", || self.primary() != silent);
        self.primary()
    }

    /// Replaces a healthy primary, and returns the new one. The old one goes on as a primary for some seconds.
    pub fn fail_over(&self) -> usize {
        let (old, mut connection) = (self.primary(), self.sentinels[0].connection());
        block_until("the Sentinels have failed over", || {
            // A Sentinel gives a failover up if the replica is slow, and does not try again by itself.
            if self.nodes.iter().enumerate().all(|(index, node)| index == old || !node.is_primary()) {
                _ = redis::cmd("SENTINEL").arg("FAILOVER").arg(NAME).exec(&mut connection);
            }
            self.primary() != old
        });
        self.primary()
    }

    /// Makes a node deaf to the Sentinels, or undoes that. Clients still reach it.
    pub fn hide(&self, node: usize, hidden: bool) {
        self.nodes[node].query::<()>(&["ACL", "SETUSER", "sentinel", if hidden { "-@all" } else { "+@all" }]);
    }
}
