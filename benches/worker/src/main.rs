//! Runs one Rust contender for the driver.

mod files;
mod ours;
mod park;
mod redis_peers;
mod round;
mod sizes;
#[cfg(feature = "stores")]
mod store_peers;
mod telemetry;

use std::{env, io};

use anyhow::{Result, bail};
use lock_bench::Job;
use serde::de::DeserializeOwned;
use tokio::runtime::{Builder, Runtime};

use crate::round::{NoLock, serve};

fn main() -> Result<()> {
    match env::args().nth(1).as_deref() {
        Some("park") => return Runtime::new()?.block_on(park::serve()),
        Some("sizes") => return Runtime::new()?.block_on(sizes::serve()),
        _ => {}
    }
    let Some(job) = receive::<Job>()? else { return Ok(()) };
    let mut runtime = if job.current_thread { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    runtime.enable_all().build()?.block_on(async {
        match job.contender.as_str() {
            "attribute" => serve(ours::Attribute::connect(&job.url).await?, job).await,
            "memory" => serve(ours::Attribute::install(lock_runtime::LockManager::memory())?, job).await,
            "reentry" => serve(ours::Reentry(ours::Attribute::connect(&job.url).await?), job).await,
            "run" => serve(ours::Run(ours::connect(&job.url).await?), job).await,
            "guard" => serve(ours::Guard(ours::connect(&job.url).await?), job).await,
            "idle-telemetry" => serve(telemetry::IdleTelemetry, job).await,
            "no-lock" => serve(NoLock, job).await,
            "set-nx" => serve(redis_peers::SetNx::connect(&job, redis_peers::SLOW_POLL).await?, job).await,
            "set-nx-fast" => serve(redis_peers::SetNx::connect(&job, redis_peers::FAST_POLL).await?, job).await,
            "rslock" => serve(redis_peers::Rslock::connect(&job)?, job).await,
            "distributed-lock" => serve(redis_peers::DistributedLockRedis::connect(&job).await?, job).await,
            "flock" => serve(files::Flock::new(&job)?, job).await,
            #[cfg(feature = "stores")]
            "etcd-lock" => serve(store_peers::EtcdLock::connect(&job).await?, job).await,
            #[cfg(feature = "stores")]
            "advisory-lock" => serve(store_peers::AdvisoryLock::connect(&job)?, job).await,
            #[cfg(feature = "stores")]
            "get-lock" => serve(store_peers::GetLock::connect(&job)?, job).await,
            other => bail!("this build has no contender `{other}`"),
        }
    })
}

/// The driver's next line, or nothing once it has hung up.
fn receive<T: DeserializeOwned>() -> Result<Option<T>> {
    io::stdin().lines().next().map(|line| Ok(serde_json::from_str(&line?)?)).transpose()
}
