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

use super::{layout::names, now};

/// How many numbers a generation has.
const CAPACITY: u64 = 1 << 18;
/// The microseconds that it takes the clock to reach the next generation.
const TICK: u64 = 16_000;

pub(super) struct Counter {
    dir: PathBuf,
    generation: u64,
    file: File,
}

impl Counter {
    pub fn open(dir: PathBuf) -> io::Result<Self> {
        let (generation, file) = advance(&dir, u64::MAX)?;
        Ok(Self { dir, generation, file })
    }

    /// Up to `count` numbers, each above all that were drawn before.
    pub fn draw(&mut self, count: usize) -> io::Result<Range<i64>> {
        loop {
            let drawn = self.file.write(&vec![0; count])? as u64;
            let end = self.file.stream_position()?;
            if end <= CAPACITY {
                let end = self.generation * CAPACITY + end;
                return Ok((end - drawn) as i64..end as i64);
            }
            (self.generation, self.file) = advance(&self.dir, self.generation)?;
        }
    }
}

/// Joins the latest generation if it is after `spent`, and otherwise begins one.
fn advance(dir: &Path, mut spent: u64) -> io::Result<(u64, File)> {
    let generations = || names(dir, |name| name.parse::<u64>().ok());
    let path = |generation: u64| dir.join(generation.to_string());
    fs::create_dir_all(dir)?;
    loop {
        let latest = generations()?.into_iter().max().unwrap_or(0);
        let generation = if latest > spent { latest } else { (latest + 1).max(now() / TICK) };
        let file = File::options().append(true).create(true).open(path(generation))?;
        if generation != latest {
            File::open(dir)?.sync_all()?;
        }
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
        return Ok((generation, file));
    }
}
