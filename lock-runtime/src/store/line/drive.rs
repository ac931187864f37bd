//! Carries plans to the server, and follows the lines that claims wait in.
//!
//! A batch is answered as a whole, and a grant that comes late is of no use. So on a slow server a batch
//! [ends early](Deadline), and the claims that it leaves undecided go on from the remembered line in the next.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use lock_core::StoreError;
use smallvec::SmallVec;

use super::{
    LineStore,
    memory::{Line, Memory, Watch},
    plan::{Ask, Round, plan},
    server::{Connection, MAX_WRITES, Step},
};
use crate::store::{Answer, Notice, PLACE, Request};

/// The most exchanges for one batch. A free key takes one, and a key in use two.
pub(super) const MAX_EXCHANGES: usize = 16;

pub(super) fn unsettled() -> StoreError {
    StoreError::unavailable("the key's line kept changing")
}

/// One key's part of a batch.
struct Job<'a> {
    key: Arc<str>,
    asks: Vec<Ask<'a>>,
}

/// A batch under way. A stalled one can go on beside later ones, so each claim has a latest.
struct Batch<'a> {
    store: &'a LineStore,
    requests: &'a [Request],
    number: u64,
}

impl<'a> Batch<'a> {
    fn begin(store: &'a LineStore, requests: &'a [Request]) -> Self {
        let mut memory = store.memory.lock();
        memory.batches += 1;
        let number = memory.batches;
        memory.latest.extend(requests.iter().map(|request| (request.claim, number)));
        Self { store, requests, number }
    }
}

impl Drop for Batch<'_> {
    fn drop(&mut self) {
        let mut memory = self.store.memory.lock();
        for request in self.requests {
            if memory.latest.get(&request.claim) == Some(&self.number) {
                memory.latest.remove(&request.claim);
            }
        }
    }
}

/// How long a batch may take, by the answers that it has so far.
struct Deadline {
    start: Instant,
    request_timeout: Duration,
    limit: Duration,
}

impl Deadline {
    fn new(request_timeout: Duration) -> Self {
        Self { start: Instant::now(), request_timeout, limit: Duration::MAX }
    }

    fn tighten(&mut self, job: &Job, reads: usize) {
        // Some answers take two exchanges in one batch.
        if reads >= 2 || job.asks.iter().any(|ask| ask.answer.is_some()) {
            self.limit = self.limit.min(self.request_timeout / 4 * 3);
        }
        let leases =
            job.asks.iter().filter(|ask| matches!(ask.answer, Some(Answer::Granted(_) | Answer::Renewed { .. })));
        self.limit = leases.map(|ask| ask.request.lease / 4).fold(self.limit, Duration::min);
    }

    fn allows(&self, exchange: Duration) -> bool {
        self.start.elapsed() + exchange <= self.limit
    }
}

impl Job<'_> {
    /// Whether it can be left to a later batch. Only an `Acquire` has an answer for that.
    fn can_wait(&self) -> bool {
        self.asks.iter().all(|ask| ask.answer.is_some() || ask.request.action.is_acquire())
    }

    fn put_off(&mut self) {
        for ask in &mut self.asks {
            ask.answer.get_or_insert(Answer::Undecided { retry_after: Duration::ZERO });
        }
    }

    /// Once there is none, wakes the waiters that the job has made room for.
    fn next_step(&mut self, line: &mut Line, round: Round, notices: &mut Vec<Notice>) -> Option<Step> {
        let unanswered = self.asks.iter().filter(|ask| ask.answer.is_none());
        let asking: SmallVec<[_; 2]> = unanswered.map(|ask| ask.request.claim).collect();
        let writes = plan(&mut line.entries, &mut self.asks, round);
        if round.reads == 0 || !writes.is_empty() || self.asks.iter().any(|ask| ask.answer.is_none()) {
            let known = line.present().map(|entry| entry.name.clone()).collect();
            return Some(Step { key: self.key.clone(), known, writes });
        }
        // A claim that was queued on this very read would only ask in a loop.
        notices.extend(line.next_up(round.client.id).filter(|claim| !asking.contains(claim)).map(Notice::Claim));
        None
    }

    /// An `Acquire` that a later request has overtaken must not write: it could undo that one's grant or
    /// release. Nor may it be granted, since the later one could undo that.
    fn stop_overtaken(&mut self, memory: &Memory, batch: u64) {
        for ask in &mut self.asks {
            let Request { action, claim, .. } = ask.request;
            if action.is_acquire() && memory.latest.get(claim) != Some(&batch) {
                ask.answer = Some(Answer::Undecided { retry_after: PLACE / 4 });
            }
        }
    }
}

impl LineStore {
    pub(super) async fn answer(&self, requests: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let batch = &Batch::begin(self, requests);
        let mut jobs = Vec::new();
        let mut job_of = HashMap::new();
        let mut places = Vec::with_capacity(requests.len());
        for request in requests {
            let job = *job_of.entry(&request.key).or_insert_with(|| {
                jobs.push(Job { key: request.key.clone(), asks: Vec::new() });
                jobs.len() - 1
            });
            places.push((job, jobs[job].asks.len()));
            jobs[job].asks.push(Ask::new(request));
        }

        let deadline = Deadline::new(self.request_timeout);
        let work = |server: Arc<dyn Connection>| async move {
            let start = Instant::now();
            self.drive(&*server, &mut jobs, batch.number, deadline).await?;
            self.memory.lock().note_latency(start.elapsed());
            for job in &mut jobs {
                job.stop_overtaken(&self.memory.lock(), batch.number);
                if job.asks.iter().any(|ask| matches!(ask.answer, Some(Answer::Queued { .. }))) {
                    self.watch(&server, &job.key);
                }
            }
            let answers = places.into_iter().map(|(job, ask)| jobs[job].asks[ask].answer.take());
            Ok(answers.map(|answer| answer.unwrap_or_else(|| Answer::Failed(unsettled()))).collect())
        };
        self.nodes.with(work).await
    }

    /// Reads the lines of `keys`, and removes what has lapsed.
    pub(super) async fn tidy(&self, server: &dyn Connection, keys: Vec<Arc<str>>) -> Result<(), StoreError> {
        let mut jobs: Vec<_> = keys.into_iter().map(|key| Job { key, asks: Vec::new() }).collect();
        self.drive(server, &mut jobs, 0, Deadline::new(self.request_timeout)).await
    }

    async fn drive(
        &self,
        server: &dyn Connection,
        jobs: &mut [Job<'_>],
        batch: u64,
        mut deadline: Deadline,
    ) -> Result<(), StoreError> {
        let (mut open, start) = (jobs.iter_mut().collect::<Vec<_>>(), Instant::now());
        let (mut lines, mut last_exchange) = (Vec::new().into_iter(), Duration::ZERO);
        for reads in 0..=MAX_EXCHANGES {
            let (mut steps, mut notices, mut is_sooner) = (Vec::new(), Vec::new(), false);
            {
                let (mut memory, now) = (self.memory.lock(), Instant::now());
                open.retain_mut(|job| {
                    job.stop_overtaken(&memory, batch);
                    // A waiter asks again only after its answer, so on a slow server its place must last longer.
                    let place = (3 * memory.latency.max(now - start)).clamp(PLACE, 5 * PLACE);
                    let round = Round { client: &self.client, reads, place, now };
                    let line = memory.lines.entry(job.key.clone()).or_default();
                    if let Some(entries) = lines.next() {
                        line.absorb(entries);
                    }
                    let step = job.next_step(line, round, &mut notices);
                    deadline.tighten(job, reads);
                    is_sooner |= memory.schedule(&job.key, self.client.id, now);
                    step.map(|step| steps.push(step)).is_some()
                });
            }
            if is_sooner {
                self.visit_sooner.notify_one();
            }
            self.push(&notices);
            if steps.is_empty() || reads == MAX_EXCHANGES {
                break;
            }
            if reads > 0 && !deadline.allows(last_exchange) && open.iter().all(|job| job.can_wait()) {
                open.into_iter().for_each(Job::put_off);
                break;
            }
            let sent = Instant::now();
            lines = server.exchange(&steps).await?.into_iter();
            last_exchange = sent.elapsed();
        }
        Ok(())
    }

    fn watch(&self, server: &Arc<dyn Connection>, key: &Arc<str>) {
        let mut memory = self.memory.lock();
        let Some(Line { watch, .. }) = memory.lines.get_mut(key) else { return };
        let connection = Arc::downgrade(server);
        if watch.as_ref().is_some_and(|watch| watch.connection.ptr_eq(&connection) && !watch.task.is_finished()) {
            return;
        }
        let task = tokio::spawn(follow(self.itself.clone(), server.clone(), key.clone()));
        *watch = Some(Watch { task, connection });
    }
}

/// Wakes the claims whose turn comes. If it fails, their next poll starts it again.
async fn follow(store: Weak<LineStore>, server: Arc<dyn Connection>, key: Arc<str>) -> Option<()> {
    let mut removals = server.removals(&key).await.ok()?.ready_chunks(MAX_WRITES);
    // For what left before the watch began.
    store.upgrade()?.tidy(&*server, vec![key.clone()]).await.ok()?;
    drop(server);
    loop {
        let names = removals.next().await?;
        let store = store.upgrade()?;
        let notices: Vec<_> = {
            let mut memory = store.memory.lock();
            let line = memory.lines.get_mut(&key)?;
            line.mark_removed(names);
            line.next_up(store.client.id).map(Notice::Claim).collect()
        };
        store.push(&notices);
    }
}
