//! The Rust peers on Redis.

use std::{ops::RangeInclusive, time::Duration};

use anyhow::Result;
use distributed_lock_core::traits::{DistributedLock, LockHandle, LockProvider};
use distributed_lock_redis::RedisLockProvider;
use lock_bench::Job;
use redis::{Script, aio::MultiplexedConnection};

use crate::round::{Call, Contender, client, connection};

/// Milliseconds between two attempts.
type Poll = RangeInclusive<u64>;

pub const SLOW_POLL: Poll = 50..=100;
pub const FAST_POLL: Poll = 1..=5;
const LEASE: Duration = Duration::from_secs(10);

async fn pause(poll: &Poll) {
    tokio::time::sleep(Duration::from_millis(rand::random_range(poll.clone()))).await;
}

/// The lock that people write themselves.
pub struct SetNx {
    connection: MultiplexedConnection,
    unlock: Script,
    poll: Poll,
}

impl SetNx {
    pub async fn connect(job: &Job, poll: Poll) -> Result<Self> {
        Ok(Self { connection: connection(job.nodes[0]).await?, unlock: Script::new(include_str!("unlock.lua")), poll })
    }
}

impl Contender for SetNx {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let (mut connection, name, owner) = (self.connection.clone(), call.name(), rand::random::<[u8; 16]>());
        let mut set = redis::cmd("SET");
        set.arg(&name).arg(&owner).arg("NX").arg("PX").arg(LEASE.as_millis() as u64);
        while !set.query_async::<bool>(&mut connection).await? {
            pause(&self.poll).await;
        }
        call.body().await?;
        Ok(self.unlock.key(&name).arg(&owner).invoke_async(&mut connection).await?)
    }
}

pub struct Rslock(rslock::LockManager);

impl Rslock {
    pub fn connect(job: &Job) -> Result<Self> {
        Ok(Self(rslock::LockManager::from_clients(job.nodes.iter().copied().map(client).collect::<Result<_>>()?)))
    }
}

impl Contender for Rslock {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let guard = self.0.acquire(call.name().as_str(), LEASE).await?;
        call.body().await?;
        guard.release().await;
        Ok(())
    }
}

pub struct DistributedLockRedis(RedisLockProvider);

impl DistributedLockRedis {
    pub async fn connect(job: &Job) -> Result<Self> {
        let config = fred::types::RedisConfig::from_url(&job.url)?;
        let client = fred::types::Builder::from_config(config)
            .with_connection_config(|connection| connection.tcp.nodelay = Some(true))
            .build()?;
        fred::interfaces::ClientLike::init(&client).await?;
        Ok(Self(RedisLockProvider::builder().client(client).build().await?))
    }
}

impl Contender for DistributedLockRedis {
    /// Its `acquire` does not wait, so this polls.
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let lock = self.0.create_lock(&call.name());
        loop {
            if let Some(handle) = lock.try_acquire().await? {
                call.body().await?;
                return Ok(handle.release().await?);
            }
            pause(&SLOW_POLL).await;
        }
    }
}
