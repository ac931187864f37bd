//! A lane: the task that sends one outbox of the table to the store, in batches.

use std::{
    panic::AssertUnwindSafe,
    pin::{Pin, pin},
    sync::Arc,
    task::{Context, Poll, Waker},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use lock_core::{StoreError, lease::Moment};
use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::{sync::OnceCell, task::yield_now};

use crate::{
    engine::{Backend, Engine},
    pace::{Load, Move, Pace, Patience},
    store::{Answer, Link, Request, Store, no_answer},
    table::{KEEPER, LaneId, Table},
    telemetry,
};

/// A link, opened by the first batch that needs it.
type LazyLink = Arc<OnceCell<Box<dyn Link>>>;

pub(crate) struct Lane {
    pub id: LaneId,
    /// Locked before the table, and never waited for by a caller.
    route: Mutex<Route>,
}

/// The task of a lane. When it is dropped with its runtime, the keeper takes over.
pub(crate) struct LaneTask {
    pub engine: Arc<Engine>,
    pub lane: Arc<Lane>,
}

#[derive(Default)]
struct Route {
    link: LazyLink,
    /// Oldest first. Some may be on links that have been given up.
    flights: Vec<Flight>,
    patience: Patience,
    pace: Pace,
}

/// A batch on its way.
struct Flight {
    batch: Arc<Vec<Request>>,
    sent: Moment,
    link: LazyLink,
    answers: BoxFuture<'static, Result<Vec<Answer>, StoreError>>,
}

type Landed = (Flight, Result<Vec<Answer>, StoreError>);

/// What a lane does after a step.
enum Next {
    Again,
    Yield,
    Sleep,
}

impl Lane {
    pub fn new(id: LaneId) -> Arc<Self> {
        Arc::new(Self { id, route: Mutex::default() })
    }

    /// Opens the link ahead of the first batch. It must run on the lane's runtime.
    pub async fn open(self: Arc<Self>, store: Arc<dyn Store>) -> Result<(), StoreError> {
        let link = self.route.lock().link.clone();
        link.get_or_try_init(|| store.open()).await.map(drop)
    }

    /// Does the task's work in its place. Waking the task for a lone request would make the chain of
    /// wake-ups so long that tokio rouses a second worker for it.
    pub fn stand_in(&self, engine: &Engine, task: Waker) {
        let polled =
            self.route.try_lock().map(|mut route| route.poll(engine, self.id, &mut Context::from_waker(&task)));
        if polled != Some(Poll::Pending) {
            task.wake();
        }
    }
}

impl Future for LaneTask {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        self.lane.route.lock().poll(&self.engine, self.lane.id, cx)
    }
}

impl Drop for LaneTask {
    fn drop(&mut self) {
        self.engine.close_lane(self.lane.id);
        // The link ends with its runtime, whoever still refers to the lane.
        drop(self.lane.route.try_lock().map(|mut route| std::mem::take(&mut *route)));
    }
}

impl Route {
    fn poll(&mut self, engine: &Engine, id: LaneId, cx: &mut Context<'_>) -> Poll<()> {
        let Some(backend) = &engine.backend else { return Poll::Ready(()) };
        // A store that answers without waiting must still let the callers run. The last round launches
        // nothing: a flight left unpolled on a runtime that then blocks would start long after its time.
        for rounds_left in (0..5).rev() {
            let mut landed = self.land(cx, engine, backend.request_timeout);
            let next = engine.lane_step(id, |table| {
                landed.iter_mut().for_each(|(flight, answers)| self.report(table, flight, answers));
                if rounds_left == 0 { Next::Yield } else { self.launch(table, backend, cx) }
            });
            match next {
                None => return Poll::Ready(()),
                Some(Next::Again) => {}
                Some(Next::Sleep) => return Poll::Pending,
                Some(Next::Yield) => break,
            }
        }
        // Unlike waking itself, this neither rouses another worker nor passes the tasks that are ready.
        _ = pin!(yield_now()).poll(cx);
        Poll::Pending
    }

    /// Takes out the flights that are answered, have failed or are out of time.
    fn land(&mut self, cx: &mut Context<'_>, engine: &Engine, limit: Duration) -> SmallVec<[Landed; 2]> {
        let mut landed = SmallVec::new();
        let now = engine.now();
        let mut index = 0;
        while let Some(flight) = self.flights.get_mut(index) {
            let answers = match flight.answers.poll_unpin(cx) {
                Poll::Ready(answers) => answers,
                Poll::Pending if now >= flight.sent + limit => Err(no_answer(limit)),
                Poll::Pending => {
                    index += 1;
                    continue;
                }
            };
            telemetry::batch(&flight.batch, &answers);
            landed.push((self.flights.remove(index), answers));
        }
        landed
    }

    fn report(&mut self, table: &mut Table, flight: &Flight, answers: &mut Result<Vec<Answer>, StoreError>) {
        match answers {
            Ok(answers) => {
                self.patience.answered(table.now - flight.sent);
                self.pace.answered(table.now - flight.sent, table.request_timeout());
                for (request, answer) in flight.batch.iter().zip(answers.drain(..)) {
                    table.answer(request, flight.sent, answer);
                }
            }
            Err(error) => {
                let never_left = !flight.link.initialized();
                if !never_left {
                    self.pace.failed(flight.batch.len());
                }
                flight.batch.iter().for_each(|request| table.no_answer(request, flight.sent, error, never_left));
                if Arc::ptr_eq(&flight.link, &self.link) {
                    self.link = LazyLink::default();
                }
            }
        }
    }

    /// Starts the next flight if there is room and something to send, and otherwise parks the lane.
    fn launch(&mut self, table: &mut Table, backend: &Backend, cx: &Context<'_>) -> Next {
        let mut wake_at = self.flights.first().map_or(Moment::NEVER, |flight| flight.sent + backend.request_timeout);
        // A renewal cannot wait for a dead link to time out. The old flights go on beside the new link.
        let oldest = self.on_link().next().map(|flight| flight.sent).filter(|_| table.lane == KEEPER);
        if let Some(stalled_at) = oldest.map(|sent| sent + self.patience.limit()) {
            if table.now < stalled_at {
                wake_at = wake_at.min(stalled_at);
            } else if table.backlog().1 {
                self.patience.stalled(backend.request_timeout);
                self.link = LazyLink::default();
            } else {
                wake_at = wake_at.min(table.now + Patience::LEAST / 4);
            }
        }
        let load = Load {
            backlog: table.backlog().0,
            crowded: table.is_crowded(),
            in_flight: self.on_link().count(),
            max_in_flight: self
                .link
                .get()
                .and_then(|link| link.max_in_flight())
                .unwrap_or(backend.profile.max_in_flight),
            max_batch: backend.profile.max_batch,
        };
        let batch = match self.pace.next(load) {
            Move::Send(most) => table.take_batch(most),
            Move::Wait(wanted) => {
                table.park_lane(cx.waker(), wanted, wake_at);
                return Next::Sleep;
            }
            Move::Yield => {
                table.park_lane(cx.waker(), usize::MAX, wake_at);
                return Next::Yield;
            }
        };
        if batch.is_empty() {
            return Next::Again;
        }
        let batch = Arc::new(batch);
        let answers = send(backend.store.clone(), self.link.clone(), batch.clone()).boxed();
        self.flights.push(Flight { batch, sent: table.now, link: self.link.clone(), answers });
        Next::Again
    }

    fn on_link(&self) -> impl Iterator<Item = &Flight> {
        self.flights.iter().filter(|flight| Arc::ptr_eq(&flight.link, &self.link))
    }
}

async fn send(store: Arc<dyn Store>, link: LazyLink, batch: Arc<Vec<Request>>) -> Result<Vec<Answer>, StoreError> {
    let exchange = async { link.get_or_try_init(|| store.open()).await?.send(&batch).await };
    let answers = AssertUnwindSafe(exchange).catch_unwind().await;
    let answers = answers.map_err(|_| StoreError::unavailable("its code panicked"))??;
    if answers.len() != batch.len() {
        return Err(StoreError::unavailable(format!("it gave {} answers to {} requests", answers.len(), batch.len())));
    }
    Ok(answers)
}
