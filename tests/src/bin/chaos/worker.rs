//! A worker process: a few paced tasks, each with its own kind of call.

use std::{cell::Cell, future::poll_fn, io, path::PathBuf, pin::pin, time::Duration};

use futures_util::future::join_all;
use lock_runtime::{LockError, LockManager, Mode};
use rand::{RngExt, SeedableRng, rngs::SmallRng};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use crate::log::{Entry, Event, Share, Time, Writer, micros, now};

/// Always in demand, and held briefly.
pub const HOT: &str = "hot";
/// Always in demand, and held through renewals, so that every fault meets a holder.
pub const LONG: &str = "long";
/// The keys that every worker keeps asking for, on every store.
pub const SHARED: [&str; 7] = [HOT, LONG, "item:0", "shelf", "pool", "job", "hung"];

const STEP: Duration = Duration::from_millis(40);
const PERMITS: u32 = 3;

#[derive(Clone, Copy)]
enum Task {
    Hot,
    Long,
    Cold,
    Cart,
    Shelf,
    Pool,
    Fair,
    Job,
    Hung,
}

const TASKS: [Task; 12] = {
    use Task::*;
    [Hot, Hot, Long, Cold, Cart, Shelf, Shelf, Pool, Pool, Fair, Job, Hung]
};

#[derive(Default)]
struct Call {
    keys: Vec<String>,
    mode: Mode,
    fair: bool,
    min_hold: Option<Duration>,
    max_hold: Option<Duration>,
    /// How long the body takes.
    work: Duration,
}

impl Task {
    fn next_call(self, rng: &mut SmallRng, lease: Duration) -> Call {
        let (brief, fraction) = (Duration::from_millis(rng.random_range(0..50)), rng.random::<f64>());
        let on = |key: &str, work| Call { keys: vec![key.to_owned()], work, ..Call::default() };
        let mut mostly = |mode| if rng.random_ratio(1, 6) { Mode::Write } else { mode };
        match self {
            Self::Hot => on(HOT, brief),
            Self::Long => on(LONG, lease.mul_f64(0.3 + 1.7 * fraction)),
            Self::Cold => on(&format!("cold:{}", rng.random_range(0..10_000)), brief),
            Self::Cart => {
                let keys = (0..3).map(|_| format!("item:{}", rng.random_range(0..6))).collect();
                Call { keys, work: brief * 4, ..Call::default() }
            }
            Self::Shelf => Call { mode: mostly(Mode::Read), ..on("shelf", brief * 10) },
            Self::Pool => Call { mode: mostly(Mode::Permits(PERMITS)), ..on("pool", brief * 10) },
            Self::Fair => Call { fair: true, ..on("line", brief * 5) },
            // Longer than a lease, or a killed holder would keep the key that long anyway.
            Self::Job => Call { min_hold: Some(lease * 3 / 2), ..on("job", brief) },
            Self::Hung => Call { max_hold: Some(lease / 2), ..on("hung", lease * 60) },
        }
    }
}

#[derive(clap::Args)]
pub struct Worker {
    index: usize,
    url: String,
    log: PathBuf,
    seed: u64,
    #[arg(value_parser = humantime::parse_duration)]
    lease: Duration,
}

impl Worker {
    /// Works until its input closes, and then shuts down.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) {
        let builder = LockManager::builder(&self.url).lease(self.lease).wait(self.lease * 4);
        let (locks, log) = (builder.connect_lazy().expect("the URL is wrong"), Writer::open(&self.log));
        let mut rng = SmallRng::seed_from_u64(self.seed);
        let tasks = TASKS.map(|task| self.repeat(task, SmallRng::from_rng(&mut rng), &locks, &log));
        let stop = async {
            _ = tokio::task::spawn_blocking(|| io::stdin().lines().count()).await;
            locks.shutdown(self.lease / 4).await;
        };
        tokio::join!(join_all(tasks), stop);
    }

    async fn repeat(&self, task: Task, mut rng: SmallRng, locks: &LockManager, log: &Writer) {
        loop {
            sleep(Duration::from_millis(rng.random_range(0..300))).await;
            let call = task.next_call(&mut rng, self.lease);
            // Some calls are dropped: on their way in, in line or inside.
            let limit =
                if rng.random_ratio(1, 10) { Duration::from_millis(rng.random_range(0..30)) } else { Duration::MAX };
            let Ok(Err(error)) = timeout(limit, self.call(&call, locks, log)).await else { continue };
            match error {
                LockError::ShuttingDown { .. } => return,
                LockError::Unsupported { .. } if call.fair => return,
                LockError::Busy { .. } => {}
                LockError::Unavailable { .. } => log.log(&Event::Unavailable { error: error.to_string() }),
                LockError::Lost { .. } if call.max_hold.is_some() => {}
                LockError::Lost { .. } => log.log(&Event::Lost { error: error.to_string() }),
                _ => log.log(&Event::Surprise { error: error.to_string() }),
            }
        }
    }

    async fn call(&self, call: &Call, locks: &LockManager, log: &Writer) -> Result<(), LockError> {
        let mut lock = locks.lock_all(&call.keys).fair(call.fair);
        lock = if let Mode::Permits(count) = call.mode { lock.permits(count) } else { lock.mode(call.mode) };
        if let Some(span) = call.min_hold {
            lock = lock.min_hold(span);
        }
        if let Some(span) = call.max_hold {
            lock = lock.max_hold(span);
        }

        let (id, asked, polled) = (rand::random(), now(), Cell::new(0));
        let mut run = pin!(lock.run(async {
            log.log(&Event::Enter(self.entry(call, id, asked, polled.get())));
            let end = Instant::now() + call.work;
            while Instant::now() < end {
                sleep_until(end.min(Instant::now() + STEP)).await;
                log.log(&Event::Step { call: id, polled: polled.get() });
            }
            if call.mode == Mode::Write {
                log.log(&Event::Write { call: id });
            }
        }));
        poll_fn(|cx| {
            polled.set(now());
            run.as_mut().poll(cx)
        })
        .await
    }

    fn entry(&self, call: &Call, id: u64, asked: Time, polled: Time) -> Entry {
        let held = |key: &String| lock_runtime::held(key).expect("a body lacks one of its keys");
        let mut keys: Vec<_> = call.keys.iter().map(|key| (key.clone(), held(key).token())).collect();
        keys.sort();
        keys.dedup();
        let share = match call.mode {
            Mode::Write => Share::Write,
            Mode::Read => Share::Read,
            Mode::Permits(of) => Share::Permit { index: held(&call.keys[0]).permit().unwrap_or(of), of },
        };
        let (min_hold, max_hold) = (call.min_hold.map(micros), call.max_hold.map(micros));
        Entry { call: id, worker: self.index, keys, share, asked, polled, entered: now(), min_hold, max_hold }
    }
}
