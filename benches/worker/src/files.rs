//! Plain file locks.

use std::{
    fs::{self, File, TryLockError},
    path::{Path, PathBuf},
};

use anyhow::Result;
use lock_bench::Job;
use tokio::task::spawn_blocking;

use crate::round::{Call, Contender};

/// A file for each key, which is never removed. Only a call that must wait leaves its thread.
pub struct Flock(PathBuf);

impl Flock {
    pub fn new(job: &Job) -> Result<Self> {
        let dir = Path::new(job.url.trim_start_matches("file://")).with_file_name("flock");
        fs::create_dir_all(&dir)?;
        Ok(Self(dir))
    }
}

impl Contender for Flock {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let file = File::options().create(true).append(true).open(self.0.join(call.name()))?;
        let _locked = match file.try_lock() {
            Ok(()) => file,
            Err(TryLockError::WouldBlock) => spawn_blocking(|| file.lock().map(|()| file)).await??,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        };
        call.body().await
    }
}
