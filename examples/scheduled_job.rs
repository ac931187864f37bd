//! Every replica fires the job on every tick, and it runs once a tick.
//!
//! `min_hold` keeps the key taken after a quick job has ended, so a replica whose clock is late skips the tick too.
//! Choose it longer than the clocks differ and shorter than the period.
//!
//! `LOCK_URL` names the store; the default is `memory://`. The replicas are tasks here, each with its own manager.

use std::{env, error::Error, time::Duration};

use lock_runtime::{LockError, LockManager, distributed_lock};
use tokio::{task::JoinSet, time};

const PERIOD: Duration = Duration::from_secs(1);

#[distributed_lock(key = "job:send-report", min_hold = "800ms", max_hold = "1m", on_busy = Ok(()))]
async fn send_report(replica: u32, tick: u32) -> Result<(), LockError> {
    println!("tick {tick}: replica {replica} sends the report");
    Ok(())
}

async fn schedule(replica: u32, start: time::Instant) -> Result<(), LockError> {
    for tick in 0..3 {
        let lateness = Duration::from_millis(50) * ((replica + tick) % 5);
        time::sleep_until(start + PERIOD * tick + lateness).await;
        send_report(replica, tick).await?;
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("LOCK_URL").unwrap_or("memory://".into());
    let mut managers = Vec::new();
    for _ in 0..5 {
        managers.push(LockManager::connect(&url).await?);
    }

    let (start, mut replicas) = (time::Instant::now(), JoinSet::new());
    for (replica, manager) in (0..).zip(managers) {
        replicas.spawn(async move { manager.scope(schedule(replica, start)).await });
    }
    Ok(replicas.join_all().await.into_iter().collect::<Result<(), _>>()?)
}
