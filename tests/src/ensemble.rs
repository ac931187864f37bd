//! Servers that elect a leader among themselves.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    time::Duration,
};

use crate::{Port, Server, block_until};

/// One or more nodes of etcd or ZooKeeper. Each node is a [`Server`], to kill, pause or restart.
///
/// A node is ready once it is part of a majority, so bring back several with `respawn`, and then
/// [`wait_until_ready`](Self::wait_until_ready).
pub struct Ensemble {
    /// The nodes, in the order of the URL.
    pub nodes: Vec<Server>,
    pub(crate) scheme: &'static str,
    pub(crate) leads: fn(SocketAddr) -> bool,
    pub(crate) _peer_ports: Vec<Port>,
}

impl Ensemble {
    /// Each node's `host:port`, with commas between.
    pub fn hosts(&self) -> String {
        self.nodes.iter().map(|node| node.address().to_string()).collect::<Vec<_>>().join(",")
    }

    /// The store URL that names every node.
    pub fn url(&self) -> String {
        format!("{}://{}", self.scheme, self.hosts())
    }

    /// Waits until a node says that it leads, and returns its index.
    pub fn leader(&self) -> usize {
        let mut leader = None;
        block_until("a node leads", || {
            leader = self.nodes.iter().position(|node| (self.leads)(node.address()));
            leader.is_some()
        });
        leader.expect("the wait has ended")
    }

    /// Waits until every node serves requests.
    pub fn wait_until_ready(&mut self) {
        self.nodes.iter_mut().for_each(Server::wait_until_ready);
    }
}

/// Sends `request`, and returns what the server says before it hangs up or falls silent.
pub(crate) fn ask(address: SocketAddr, request: &str) -> String {
    let mut reply = String::new();
    _ = TcpStream::connect(address).and_then(|mut socket| {
        socket.set_read_timeout(Some(Duration::from_secs(2)))?;
        socket.write_all(request.as_bytes())?;
        socket.read_to_string(&mut reply)
    });
    reply
}

/// The value on the line of `report` that starts with `name`.
pub(crate) fn figure(report: &str, name: &str) -> Option<f64> {
    report.lines().filter_map(|line| line.split_once([' ', '\t'])).find(|line| line.0 == name)?.1.parse().ok()
}
