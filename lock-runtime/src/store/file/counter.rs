//! The number behind the tokens, which all processes draw from without a lock.
//!
//! Appending to a file is atomic, and tells the writer its offset. The file's name, its
//! *generation*, is the high part of the number and that offset the low part. A generation is used only
//! once all earlier ones are full, so every draw is above all that came before it.
//!
//! Appends may be lost in a power cut, but names are synced, and each client begins a new generation.
//! Generations also keep up with the clock, which covers a directory that a reboot empties.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Seek, Write},
    ops::Range,
    path::{Path, PathBuf},
};

use super::{
    handle::{self, Handle, MOST_TRIES, restless},
    layout::names,
    now,
};

/// How many numbers a generation has.
const CAPACITY: u64 = 1 << 18;
/// The microseconds that it takes the clock to reach the next generation.
const TICK: u64 = 16_000;

pub(super) struct Counter {
    dir: PathBuf,
    generation: u64,
    handle: Handle,
}

impl Counter {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let (generation, handle) = advance(&dir, u64::MAX)?;
        Ok(Self { dir, generation, handle })
    }

    /// Up to `count` numbers, each above all that were drawn before.
    pub fn draw(&mut self, count: usize) -> io::Result<Range<i64>> {
        for _ in 0..MOST_TRIES {
            let drawn = self.handle.file.write(&vec![0; count])? as u64;
            let end = self.handle.file.stream_position()?;
            // Nobody can fill a file that has been deleted by hand.
            if end <= CAPACITY && self.handle.length_in_place()?.is_some() {
                let end = self.generation * CAPACITY + end;
                return Ok((end - drawn) as i64..end as i64);
            }
            (self.generation, self.handle) = advance(&self.dir, self.generation)?;
        }
        Err(restless())
    }
}

/// Joins the latest generation if it is after `spent`, and otherwise begins one.
fn advance(dir: &Path, mut spent: u64) -> io::Result<(u64, Handle)> {
    let generations = || names(dir, |name| name.parse::<u64>().ok());
    let path = |generation: u64| dir.join(generation.to_string());
    loop {
        let latest = generations()?.into_iter().max().unwrap_or(0);
        let generation = if latest > spent { latest } else { (latest + 1).max(now() / TICK) };
        if generation != latest {
            fs::create_dir_all(dir)?;
            match handle::create(dir, &generation.to_string()) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
                _ => File::open(dir)?.sync_all()?,
            }
        }
        let handle = Handle::open(path(generation));
        // Whoever begins a later generation after this look will see ours, and fill it.
        let all = generations()?;
        if all.iter().max() != Some(&generation) {
            spent = generation;
            continue;
        }
        for earlier in all.into_iter().filter(|other| *other != generation).map(path) {
            let filled = File::options().write(true).open(&earlier).and_then(|file| file.set_len(CAPACITY));
            match filled.and_then(|()| fs::remove_file(&earlier)) {
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
                _ => {}
            }
        }
        return Ok((generation, handle?));
    }
}
