//! One replica leads. The others wait for as long as it takes, and a leader that loses its lock joins them.
//!
//! `LOCK_URL` names the store; the default is `memory://`. The replicas are tasks here, each with its own manager.

use std::{convert::Infallible, env, error::Error, time::Duration};

use lock_runtime::{LockError, LockManager, distributed_lock};
use tokio::time::sleep;

#[distributed_lock(key = "leader", wait = "forever", lease = "3s", bind = lock)]
async fn lead(replica: u32) -> Result<Infallible, LockError> {
    loop {
        // Send the token with each write, so that the receiver can refuse a former leader.
        println!("replica {replica} leads with token {}", lock.token());
        sleep(Duration::from_secs(1)).await;
    }
}

async fn stand_for_leader(replica: u32) {
    loop {
        let Err(error) = lead(replica).await;
        println!("replica {replica}: {error}");
        if !matches!(error, LockError::Lost { .. }) {
            return;
        }
    }
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = env::var("LOCK_URL").unwrap_or("memory://".into());
    for replica in 0..3 {
        let manager = LockManager::connect(&url).await?;
        tokio::spawn(async move { manager.scope(stand_for_leader(replica)).await });
    }

    // An operator deposes the leader, and another replica takes over.
    let operator = LockManager::connect(&url).await?;
    sleep(Duration::from_millis(1500)).await;
    operator.force_release("leader").await?;
    sleep(Duration::from_millis(2500)).await;
    Ok(())
}
