//! The locks that etcd, PostgreSQL and MySQL have built in.

use anyhow::{Context, Result, ensure};
use deadpool_postgres::{Manager, Pool, tokio_postgres::NoTls};
use etcd_client::{Client, LockOptions};
use lock_bench::Job;
use mysql_async::{Opts, OptsBuilder, PoolConstraints, PoolOpts, prelude::Queryable};
use parking_lot::Mutex;

use crate::round::{Call, Contender};

/// Connections in each process. A holder or a waiter takes one up.
const POOL: usize = 16;
/// Outlasts a row, so that nothing has to renew.
const ETCD_LEASE_SECONDS: i64 = 3600;

pub struct EtcdLock {
    client: Client,
    /// etcd lets in all calls that share a lease, so each takes one from here and puts it back.
    idle_leases: Mutex<Vec<i64>>,
}

impl EtcdLock {
    pub async fn connect(job: &Job) -> Result<Self> {
        let endpoints: Vec<_> = job.nodes.iter().map(ToString::to_string).collect();
        Ok(Self { client: Client::connect(endpoints, None).await?, idle_leases: Mutex::default() })
    }
}

impl Contender for EtcdLock {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let idle = self.idle_leases.lock().pop();
        let lease = match idle {
            Some(lease) => lease,
            None => self.client.lease_client().grant(ETCD_LEASE_SECONDS, None).await?.id(),
        };
        let mut locks = self.client.lock_client();
        let held = locks.lock(call.name(), Some(LockOptions::new().with_lease(lease))).await?;
        call.body().await?;
        locks.unlock(held.key()).await?;
        self.idle_leases.lock().push(lease);
        Ok(())
    }
}

pub struct AdvisoryLock(Pool);

impl AdvisoryLock {
    pub fn connect(job: &Job) -> Result<Self> {
        Ok(Self(Pool::builder(Manager::new(job.url.parse()?, NoTls)).max_size(POOL).build()?))
    }
}

impl Contender for AdvisoryLock {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let (client, name) = (self.0.get().await?, call.name());
        let lock = client.prepare_cached("SELECT pg_advisory_lock(hashtextextended($1, 0))").await?;
        let unlock = client.prepare_cached("SELECT pg_advisory_unlock(hashtextextended($1, 0))").await?;
        client.execute(&lock, &[&name]).await?;
        call.body().await?;
        client.execute(&unlock, &[&name]).await?;
        Ok(())
    }
}

pub struct GetLock(mysql_async::Pool);

impl GetLock {
    pub fn connect(job: &Job) -> Result<Self> {
        let size = PoolConstraints::new(POOL, POOL).context("the pool is empty")?;
        // A reset would cost a round trip for each call, and the prepared statements.
        let pool = PoolOpts::new().with_constraints(size).with_reset_connection(false);
        let options = OptsBuilder::from_opts(Opts::from_url(&job.url)?).pool_opts(pool).prefer_socket(false);
        Ok(Self(mysql_async::Pool::new(options)))
    }
}

impl Contender for GetLock {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        let (mut connection, name) = (self.0.get_conn().await?, call.name());
        let granted: Option<bool> = connection.exec_first("SELECT GET_LOCK(?, 60)", (&name,)).await?;
        ensure!(granted == Some(true), "GET_LOCK timed out");
        call.body().await?;
        Ok(connection.exec_drop("DO RELEASE_LOCK(?)", (&name,)).await?)
    }
}
