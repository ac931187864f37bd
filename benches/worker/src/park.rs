//! Holds many locks, or keeps many tasks waiting, while the driver watches the cost.

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use lock_bench::{Park, READY};
use lock_runtime::{FOREVER, LockManager};
use tokio::task::JoinSet;

use crate::receive;

const AT_ONCE: usize = 256;

pub async fn serve() -> Result<()> {
    let Some(mut park) = receive::<Park>()? else { return Ok(()) };
    let connect = || LockManager::builder(&park.url).lease(park.lease).wait(FOREVER).connect();
    let (holder, rival) = (connect().await?, connect().await?);
    loop {
        let acquisitions = stream::iter(0..park.locks).map(|key| holder.lock(format!("parked:{key}")).acquire());
        let guards: Vec<_> = acquisitions.buffer_unordered(AT_ONCE).try_collect().await?;
        let mut waiters = JoinSet::new();
        for _ in 0..park.waiters {
            let rival = rival.clone();
            waiters.spawn(async move { rival.lock("parked:0").run(async {}).await });
        }
        println!("{READY}");
        receive::<()>()?;
        let lost = guards.iter().filter(|guard| guard.is_lost()).count();
        stream::iter(guards).for_each_concurrent(AT_ONCE, |guard| guard.release()).await;
        waiters.join_all().await.into_iter().collect::<Result<(), _>>()?;
        println!("{lost}");
        let Some(next) = receive()? else { return Ok(()) };
        park = next;
    }
}
