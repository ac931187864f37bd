//! etcd servers.

use std::{env, net::SocketAddr, process::Command};

use crate::{
    Ensemble, Port, Server,
    ensemble::{ask, figure},
};

/// Starts etcd. The program is `etcd`, or what `LOCK_TEST_ETCD` names.
pub struct Etcd;

impl Etcd {
    /// The argument of [`unsynced`](Self::unsynced) nodes.
    pub const NO_SYNC: &str = "--unsafe-no-fsync";

    /// Starts a cluster of this many nodes, and waits until each serves requests.
    pub fn start(nodes: usize) -> Ensemble {
        Self::with(nodes, |_| Vec::new())
    }

    /// As [`start`](Self::start), with nodes that do not wait for the disk, which a busy machine stalls.
    /// What they write still survives a kill.
    pub fn unsynced(nodes: usize) -> Ensemble {
        Self::with(nodes, |_| vec![Self::NO_SYNC.into()])
    }

    /// As [`start`](Self::start), with more arguments for each node. They override the usual ones.
    pub fn with(nodes: usize, arguments: impl Fn(&Server) -> Vec<String>) -> Ensemble {
        let peers: Vec<_> = (0..nodes).map(|_| Port::reserve()).collect();
        let peer_url = |index: usize| format!("http://{}", peers[index].address());
        let members: Vec<_> = (0..nodes).map(|index| format!("node{index}={}", peer_url(index))).collect();
        let start = |index| {
            let mut node = Server::new();
            let client_url = format!("http://{}", node.address());
            let mut command = Command::new(env::var_os("LOCK_TEST_ETCD").unwrap_or_else(|| "etcd".into()));
            command.args(["--name", &format!("node{index}"), "--data-dir", "data", "--logger", "zap"]);
            command.args(["--listen-client-urls", &client_url, "--advertise-client-urls", &client_url]);
            command.args(["--listen-peer-urls", &peer_url(index), "--initial-advertise-peer-urls", &peer_url(index)]);
            command.args(["--initial-cluster", &members.join(","), "--pre-vote"]).args(arguments(&node));
            node.spawn(command, |address| get(address, "/health").contains(r#""health":"true""#));
            node
        };
        let nodes = (0..nodes).map(start).collect();
        let leads = |address| Self::metric(address, "etcd_server_is_leader") == Some(1.0);
        let mut ensemble = Ensemble { nodes, scheme: "etcd", leads, _peer_ports: peers };
        ensemble.wait_until_ready();
        ensemble
    }

    /// One of a node's metrics, such as `etcd_debugging_mvcc_keys_total`.
    pub fn metric(node: SocketAddr, name: &str) -> Option<f64> {
        figure(&get(node, "/metrics"), name)
    }
}

fn get(address: SocketAddr, path: &str) -> String {
    ask(address, &format!("GET {path} HTTP/1.0\r\n\r\n"))
}
