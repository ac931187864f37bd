//! The worker processes of one run, each with its own links to the servers.

use std::{
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Command, ExitStatus, Stdio},
    time::Duration,
};

use lock_tests::{Process, Proxy, block_until};

pub const WORKERS: usize = 3;

pub struct Member {
    pub process: Process,
    /// One for each address in the URL.
    pub links: Vec<Proxy>,
    recipe: Recipe,
}

struct Recipe {
    index: usize,
    url: String,
    log: PathBuf,
    lease: Duration,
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

impl Member {
    /// In `url`, `{hosts}` stands for this worker's way to `servers`.
    pub fn start(index: usize, url: &str, servers: &[SocketAddr], log: &Path, lease: Duration, seed: u64) -> Self {
        let links: Vec<_> = servers.iter().copied().map(Proxy::start).collect();
        let url = url.replace("{hosts}", &hosts(links.iter().map(Proxy::address)));
        let recipe = Recipe { index, url, log: log.to_owned(), lease };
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
