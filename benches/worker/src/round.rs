//! The loop, the body and the counting that all Rust contenders share.

use std::{
    net::SocketAddr,
    process,
    sync::Arc,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result, ensure};
use hdrhistogram::Histogram;
use lock_bench::{Job, READY, Report};
use parking_lot::Mutex;
use redis::{
    AsyncCommands, AsyncConnectionConfig, Client, IntoConnectionInfo, aio::MultiplexedConnection, io::tcp::TcpSettings,
};
use tokio::{task::JoinSet, time::timeout_at};

use crate::receive;

pub trait Contender: Send + Sync + 'static {
    /// Takes the call's lock, runs [`Call::body`] and releases the lock.
    fn call(&self, call: &Call<'_>) -> impl Future<Output = Result<()>> + Send;

    /// Wraps all the calls of the task whose first call is given.
    fn around(
        &self,
        _first: &Call<'_>,
        calls: impl Future<Output = Result<()>> + Send,
    ) -> impl Future<Output = Result<()>> + Send {
        calls
    }
}

/// The ceiling: the body alone.
pub struct NoLock;

impl Contender for NoLock {
    async fn call(&self, call: &Call<'_>) -> Result<()> {
        call.body().await
    }
}

pub struct Call<'a> {
    pub job: &'a Job,
    pub key: u32,
    pub writes: bool,
    round: &'a Round,
    task: usize,
}

impl Call<'_> {
    pub fn name(&self) -> String {
        format!("{}:{}", self.job.prefix, self.key)
    }

    /// This call, on the key of its task's first call.
    pub fn with_first_key(&self) -> Self {
        Self { key: self.job.decks[self.task][0], ..*self }
    }

    pub async fn body(&self) -> Result<()> {
        self.round.tally.lock().stop_waiting(self.task);
        // Boxed, so that a call with no body does not carry this future's size.
        if self.job.body { Box::pin(self.count()).await } else { Ok(()) }
    }

    async fn count(&self) -> Result<()> {
        let (mut data, counter) = (self.round.data.clone(), format!("count:{}", self.name()));
        if self.job.locking.permits > 0 {
            let inside: u32 = data.incr(&counter, 1).await?;
            ensure!(inside <= self.job.locking.permits, "{inside} holders at once");
            return Ok(data.decr(&counter, 1).await?);
        }
        let value: Option<u64> = data.get(&counter).await?;
        if self.writes {
            () = data.set(&counter, value.unwrap_or(0) + 1).await?;
            self.round.tally.lock().report.writes += 1;
        }
        Ok(())
    }
}

struct Tally {
    /// When each task asked for the lock that it still waits for.
    asked: Vec<Option<Instant>>,
    waits: Histogram<u64>,
    report: Report,
}

impl Tally {
    fn stop_waiting(&mut self, task: usize) {
        if let Some(asked) = self.asked[task].take() {
            self.waits += asked.elapsed().as_nanos() as u64;
        }
    }
}

struct Round {
    job: Job,
    end: Instant,
    data: MultiplexedConnection,
    tally: Mutex<Tally>,
}

impl Round {
    fn call(&self, task: usize, turn: usize) -> Call<'_> {
        let (job, deck) = (&self.job, &self.job.decks[task]);
        let writes = (turn + task).is_multiple_of(job.locking.write_every);
        Call { job, key: deck[turn % deck.len()], writes, round: self, task }
    }

    async fn calls(&self, contender: &impl Contender, task: usize) -> Result<()> {
        self.tally.lock().asked[task] = Some(Instant::now());
        for turn in 0.. {
            contender.call(&self.call(task, turn)).await?;
            let now = Instant::now();
            let mut tally = self.tally.lock();
            tally.report.calls += 1;
            if now >= self.end {
                break;
            }
            tally.report.in_time += 1;
            tally.asked[task] = Some(now);
        }
        Ok(())
    }

    async fn run(self: Arc<Self>, contender: &Arc<impl Contender>) -> Report {
        let mut tasks = JoinSet::new();
        for task in 0..self.job.decks.len() {
            let (round, contender) = (self.clone(), contender.clone());
            tasks.spawn(async move {
                if let Err(error) = contender.around(&round.call(task, 0), round.calls(&*contender, task)).await {
                    eprintln!("{}: {error:#}", round.job.contender);
                    process::exit(1);
                }
            });
        }
        let given_up = self.end + Duration::from_millis(self.job.grace_millis);
        _ = timeout_at(given_up.into(), tasks.join_all()).await;
        let mut tally = self.tally.lock();
        (0..self.job.decks.len()).for_each(|task| tally.stop_waiting(task));
        let waits = tally.waits.iter_recorded().map(|bar| (bar.value_iterated_to(), bar.count_at_value())).collect();
        Report { waits, ..std::mem::take(&mut tally.report) }
    }
}

/// Runs `first`, and then each job that the driver sends.
pub async fn serve(contender: impl Contender, first: Job) -> Result<()> {
    let (contender, data) = (Arc::new(contender), connection(first.data).await?);
    let mut next = Some(first);
    while let Some(job) = next {
        let tally = Tally { asked: vec![None; job.decks.len()], waits: Histogram::new(2)?, report: Report::default() };
        println!("{READY}");
        let end = UNIX_EPOCH + Duration::from_micros(receive()?.context("the driver hung up")?);
        let end = Instant::now() + end.duration_since(SystemTime::now()).unwrap_or_default();
        let round = Arc::new(Round { job, end, data: data.clone(), tally: Mutex::new(tally) });
        println!("{}", serde_json::to_string(&round.run(&contender).await)?);
        next = receive()?;
    }
    Ok(())
}

/// A client with `TCP_NODELAY`, which redis-rs leaves off.
pub fn client(address: SocketAddr) -> Result<Client> {
    let settings = TcpSettings::default().set_nodelay(true);
    Ok(Client::open(format!("redis://{address}").into_connection_info()?.set_tcp_settings(settings))?)
}

pub async fn connection(address: SocketAddr) -> Result<MultiplexedConnection> {
    let config = AsyncConnectionConfig::new().set_response_timeout(None).set_connection_timeout(None);
    Ok(client(address)?.get_multiplexed_async_connection_with_config(&config).await?)
}
