//! The keeper: one thread for each manager, with its own runtime, for all that outlives a call.
//!
//! It fires the table's timers, sends renewals, retries and the releases of dropped calls, and takes the
//! store's pushes. So a runtime that is blocked or gone costs no lock.

use std::{future::poll_fn, pin::pin, sync::Arc, task::Poll, time::Duration};

use lock_core::{StoreError, lease::Moment};
use tokio::{
    runtime::{Builder, Handle},
    sync::{Notify, oneshot},
    time::{sleep, timeout},
};

use crate::{
    engine::{Engine, Via},
    lane::{Lane, LaneTask},
    store::{Notice, no_answer},
    table::KEEPER,
};

/// Tokio's timers stand still while the machine is suspended, and leases do not.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

pub(crate) struct Keeper {
    runtime: Handle,
    dismissed: Notify,
    pub lane: Arc<Lane>,
}

impl Keeper {
    /// Starts the thread, and returns with it the function that gives it its engine.
    pub fn spawn() -> Result<(Self, impl FnOnce(Arc<Engine>)), StoreError> {
        let failed = |cause| StoreError::unavailable(format!("the keeper thread could not start: {cause}"));
        let (give_engine, engine) = oneshot::channel();
        let (give_runtime, runtime) = std::sync::mpsc::channel();
        // The runtime is made and dropped on its own thread: neither may happen inside another.
        let thread = move || match Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => {
                _ = give_runtime.send(Ok(runtime.handle().clone()));
                runtime.block_on(async {
                    if let Ok(engine) = engine.await {
                        keep(engine).await;
                    }
                });
                runtime.shutdown_background();
            }
            Err(cause) => _ = give_runtime.send(Err(cause)),
        };
        std::thread::Builder::new().name("lock-keeper".into()).spawn(thread).map_err(failed)?;
        let runtime = runtime.recv().map_err(std::io::Error::other).flatten().map_err(failed)?;
        Ok((Self { runtime, dismissed: Notify::new(), lane: Lane::new(KEEPER) }, |engine| _ = give_engine.send(engine)))
    }

    /// Lets the thread end once nothing is held or left to release.
    pub fn dismiss(&self) {
        self.dismissed.notify_one();
    }

    /// Runs one job on the keeper, by the real clock, for no longer than `limit`.
    pub async fn run<T: Send + 'static>(
        &self,
        limit: Duration,
        job: impl Future<Output = Result<T, StoreError>> + Send + 'static,
    ) -> Result<T, StoreError> {
        let job = self.runtime.spawn(async move { timeout(limit, job).await.map_err(|_| no_answer(limit))? });
        job.await.map_err(StoreError::unavailable)?
    }

    /// Sleeps by the real clock.
    pub async fn sleep(&self, span: Duration) {
        _ = self.runtime.spawn(async move { sleep(span).await }).await;
    }
}

async fn keep(engine: Arc<Engine>) {
    let Some(backend) = &engine.backend else { return };
    let (store, listener) = (backend.store.clone(), Arc::downgrade(&engine));
    let notify = move |notices: &[Notice]| {
        if let Some(engine) = listener.upgrade() {
            engine.step(Via::Keeper, |table| notices.iter().for_each(|notice| table.notice(notice)));
        }
    };
    tokio::spawn(async move { store.listen(Arc::new(notify)).await });
    tokio::spawn(LaneTask { engine: engine.clone(), lane: backend.keeper.lane.clone() });
    tokio::spawn(fire_timers(engine.clone()));

    backend.keeper.dismissed.notified().await;
    while !engine.stop_if_idle() {
        sleep(Duration::from_millis(100)).await;
    }
}

async fn fire_timers(engine: Arc<Engine>) {
    let mut alarm = pin!(sleep(Duration::ZERO));
    poll_fn(|cx| {
        let next = engine.step(Via::Keeper, |table| {
            table.tick();
            table.plan(cx.waker())
        });
        let next = if next == Moment::NEVER { next } else { next.min(engine.now() + LONGEST_SLEEP) };
        alarm.as_mut().reset(engine.instant(next));
        if alarm.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    })
    .await
}
