//! A directory, which has no faults of its own.

use std::fs;

use lock_tests::Scratch;

use crate::scene::Deployment;

pub fn directory() -> Deployment<Scratch> {
    let servers = Scratch::new();
    let leftovers = |dir: &Scratch| {
        let list = |path| fs::read_dir(path).into_iter().flatten().flatten().map(|entry| entry.path());
        let records = list(dir.path().join("lock-runtime/keys")).flat_map(list);
        records.map(|record| record.display().to_string()).collect()
    };
    let url = format!("file://{}", servers.path().display());
    Deployment::new(servers, &url, Vec::new(), Vec::new(), leftovers)
}
