//! `lock-runtime`, in each way that it can be called.

use std::time::Duration;

use anyhow::Result;
use lock_runtime::{LockManager, Mode, distributed_lock};

use crate::round::{Call, Contender};

/// The default settings, but for a wait that outlasts a round.
pub async fn connect(url: &str) -> Result<LockManager> {
    Ok(LockManager::builder(url).wait(Duration::from_secs(60)).connect().await?)
}

#[distributed_lock(key = "<call.job.prefix>:<call.key>")]
async fn locked(call: &Call<'_>) -> Result<()> {
    call.body().await
}

pub struct Attribute(LockManager);

impl Attribute {
    pub async fn connect(url: &str) -> Result<Self> {
        Self::install(connect(url).await?)
    }

    pub fn install(manager: LockManager) -> Result<Self> {
        manager.install()?;
        Ok(Self(manager))
    }
}

impl Contender for Attribute {
    fn call(&self, call: &Call<'_>) -> impl Future<Output = Result<()>> + Send {
        locked(call)
    }
}

/// Calls, over and over, for a key that an enclosing call holds.
pub struct Reentry(pub Attribute);

impl Contender for Reentry {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        locked(&call.with_first_key()).await
    }

    async fn around(&self, first: &Call<'_>, calls: impl Future<Output = Result<()>> + Send) -> Result<()> {
        self.0.0.lock(first.name()).run(calls).await?
    }
}

/// `Lock::run`, with whatever options the job has.
pub struct Run(pub LockManager);

impl Contender for Run {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let (prefix, locking) = (&call.job.prefix, call.job.locking);
        if locking.cart > 1 {
            let keys = (call.key..call.key + locking.cart).map(|key| format!("{prefix}:{key}"));
            return self.0.lock_all(keys).run(call.body()).await?;
        }
        let mut lock = self.0.lock(call.name()).fair(locking.fair);
        if locking.permits > 0 {
            lock = lock.permits(locking.permits);
        }
        if !call.writes {
            lock = lock.mode(Mode::Read);
        }
        lock.run(call.body()).await?
    }
}

pub struct Guard(pub LockManager);

impl Contender for Guard {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let guard = self.0.lock(call.name()).acquire().await?;
        call.body().await?;
        guard.release().await;
        Ok(())
    }
}
