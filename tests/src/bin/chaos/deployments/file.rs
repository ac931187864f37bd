//! A directory, which has no faults of its own.

use std::fs;

use lock_tests::Scratch;

use crate::scene::Deployment;

pub fn directory() -> Deployment<Scratch> {
    let servers = Scratch::new();
    let leftovers = |dir: &Scratch| {
        let size = |folder| {
            let entries = fs::read_dir(dir.path().join("lock-runtime").join(folder)).into_iter().flatten().flatten();
            entries
                .flat_map(|entry| entry.metadata())
                .fold((0, 0), |(files, bytes), file| (files + 1, bytes + file.len()))
        };
        // The client that sweeps has two files of its own.
        let (clients, journal) = (size("clients"), size("journal"));
        let clean = clients.0 <= 2 && journal.0 == 1 && journal.1 <= 128 * 1024;
        Vec::from_iter((!clean).then(|| format!("files and bytes: {clients:?} of clients, {journal:?} of the journal")))
    };
    let url = format!("file://{}", servers.path().display());
    Deployment::new(servers, &url, Vec::new(), Vec::new(), leftovers)
}
