//! The worker processes of one run, each with its own links to the servers.

use std::{
    env,
    iter::zip,
    net::SocketAddr,
    path::PathBuf,
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use lock_tests::{Process, Proxy, block_until};

pub const WORKERS: usize = 3;

pub struct Member {
    pub process: Process,
    /// One for each server, in the order of the deployment.
    pub links: Vec<Proxy>,
    recipe: Recipe,
}

pub struct Recipe {
    pub index: usize,
    pub url: String,
    pub log: PathBuf,
    pub lease: Duration,
}

impl Recipe {
    fn spawn(&self, seed: u64) -> Process {
        let mut command = Command::new(env::current_exe().expect("this program has no path"));
        command.args(["worker", &self.index.to_string(), &self.url]).arg(&self.log);
        command.args([seed.to_string(), humantime::format_duration(self.lease).to_string()]);
        Process::spawn(command.stdin(Stdio::piped())).expect("cannot start a worker")
    }
}

/// Addresses as a URL lists them.
pub fn hosts(addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    addresses.into_iter().map(|address| address.to_string()).collect::<Vec<_>>().join(",")
}

/// One worker's links, and the hosts for its URL.
pub fn connect(addresses: &[SocketAddr], announced: &[SocketAddr]) -> (Vec<Proxy>, String) {
    let servers = [addresses, announced].concat();
    let links: Vec<_> = servers.iter().copied().map(Proxy::start).collect();
    if !announced.is_empty() {
        // The ways in which Sentinels and a Cluster's nodes write an address.
        let forms = |port| [format!("127.0.0.1:{port}"), format!("127.0.0.1 {port}"), format!("$5\r\n{port}\r\n")];
        let pairs = servers.iter().zip(&links).flat_map(|(server, link)| zip(forms(server.port()), forms(link.port())));
        for (real, proxied) in pairs {
            links.iter().for_each(|link| link.reword(&real, &proxied));
        }
    }
    let hosts = hosts(links[..addresses.len()].iter().map(Proxy::address));
    (links, hosts)
}

impl Member {
    pub fn start(recipe: Recipe, links: Vec<Proxy>, seed: u64) -> Self {
        Self { process: recipe.spawn(seed), links, recipe }
    }

    pub fn restart(&mut self, seed: u64) {
        self.process = self.recipe.spawn(seed);
    }

    /// Asks the worker to shut down, and waits until it has.
    pub fn stop(&mut self) -> ExitStatus {
        let child = self.process.child();
        drop(child.stdin.take());
        block_until("a worker has shut down", || child.try_wait().is_ok_and(|status| status.is_some()));
        child.wait().expect("cannot wait for a worker")
    }
}
