//! The simulated store, and the messages to and from it.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use lock_core::{StoreError, lease::Moment};
use rand::RngExt;

use super::{KEEPER, LaneId, REQUEST_TIMEOUT, Weather, World, millis};
use crate::store::{
    Answer, Notice, Request, TOKENS_PER_GRANT,
    ledger::{Context, Ledger},
};

#[derive(Default)]
pub(super) struct Network {
    /// By time of arrival, then of sending.
    messages: BTreeMap<(Moment, usize), Message>,
    sent: usize,
    /// When the last batch of each lane arrives: a healthy link keeps their order.
    last_arrival: HashMap<(usize, LaneId), Moment>,
    down_until: Moment,
    ledgers: BTreeMap<Arc<str>, Ledger>,
    sequence: i64,
}

#[derive(Clone)]
struct Batch {
    process: usize,
    lane: LaneId,
    sent: Moment,
    requests: Vec<Request>,
}

enum Message {
    /// With whether its answer is still awaited.
    Requests(Batch, bool),
    Answers(Batch, Vec<Answer>),
    Timeout(Batch),
    Push(usize, Notice),
}

impl World {
    pub(super) fn move_messages(&mut self) {
        if self.weather == Weather::Foul {
            self.make_trouble();
        }
        for process in 0..self.processes.len() {
            self.send(process, KEEPER);
            if self.now >= self.processes[process].blocked_until {
                self.send(process, self.processes[process].lane);
            }
        }
        while let Some(next) = self.network.messages.first_entry().filter(|next| next.key().0 <= self.now) {
            match next.remove() {
                Message::Requests(batch, awaited) => self.serve(batch, awaited),
                Message::Answers(batch, answers) => self.processes[batch.process].step(self.now, batch.lane, |table| {
                    batch.requests.iter().zip(answers).for_each(|(ask, answer)| table.answer(ask, batch.sent, answer));
                }),
                Message::Timeout(batch) => self.processes[batch.process].step(self.now, batch.lane, |table| {
                    let error = StoreError::unavailable("no answer");
                    batch.requests.iter().for_each(|request| table.no_answer(request, batch.sent, &error, false));
                }),
                Message::Push(process, notice) => {
                    self.processes[process].step(self.now, KEEPER, |table| table.notice(&notice));
                }
            }
        }
    }

    fn make_trouble(&mut self) {
        if self.rng.random_bool(0.001) {
            self.network.down_until = self.now + millis(&mut self.rng, 3000);
        }
        if self.rng.random_bool(0.002) {
            self.network.ledgers.values_mut().take(1).for_each(|ledger| _ = ledger.revoke(None));
        }
    }

    fn delay(&mut self) -> Duration {
        let late = self.weather == Weather::Foul && self.rng.random_bool(0.05);
        millis(&mut self.rng, if late { 1500 } else { 8 })
    }

    fn is_lost(&mut self) -> bool {
        self.weather == Weather::Foul && (self.now < self.network.down_until || self.rng.random_bool(0.03))
    }

    fn deliver(&mut self, at: Moment, message: Message) {
        self.network.sent += 1;
        self.network.messages.insert((at, self.network.sent), message);
    }

    fn send(&mut self, process: usize, lane: LaneId) {
        let most = self.rng.random_range(4..64);
        let requests = self.processes[process].step(self.now, lane, |table| table.take_batch(most));
        if requests.is_empty() {
            return;
        }
        let batch = Batch { process, lane, sent: self.now, requests };
        let mut arrival = self.now + self.delay();
        if self.weather == Weather::Fair {
            let last = self.network.last_arrival.entry((process, lane)).or_default();
            arrival = arrival.max(*last);
            *last = arrival;
        }
        let (lost, timeout) = (self.is_lost(), self.now + REQUEST_TIMEOUT);
        if lost || arrival >= timeout {
            self.deliver(timeout, Message::Timeout(batch.clone()));
        }
        if !lost {
            self.deliver(arrival, Message::Requests(batch, arrival < timeout));
        }
    }

    fn serve(&mut self, batch: Batch, awaited: bool) {
        let answers = batch.requests.iter().map(|request| {
            let answer = self.apply(batch.process, request);
            self.serve_next(&request.key);
            answer
        });
        let answers = answers.collect();
        let (arrival, timeout) = (self.now + self.delay(), batch.sent + REQUEST_TIMEOUT);
        if awaited && (self.is_lost() || arrival >= timeout) {
            self.deliver(timeout, Message::Timeout(batch));
        } else if awaited {
            self.deliver(arrival, Message::Answers(batch, answers));
        }
    }

    fn apply(&mut self, process: usize, request: &Request) -> Answer {
        let ledger = self.network.ledgers.entry(request.key.clone()).or_default();
        ledger.expire(self.now.0 / 1000);
        let context = Context {
            client: &self.processes[process].client,
            now: self.now.0.div_ceil(1000),
            leases: true,
            head_only: false,
        };
        ledger.apply(request, context, || {
            self.network.sequence += 1;
            Ok(self.network.sequence)
        })
    }

    /// Wakes those who are next.
    fn serve_next(&mut self, key: &str) {
        for claim in self.network.ledgers[key].next().collect::<Vec<_>>() {
            let process = self.processes.iter().position(|process| process.client.id == claim.client).unwrap();
            if !self.is_lost() {
                let arrival = self.now + self.delay();
                self.deliver(arrival, Message::Push(process, Notice::Claim(claim)));
            }
        }
    }

    /// Until when the store keeps others from a grant with this token.
    pub(super) fn granted_until(&self, key: &str, token: i64) -> Moment {
        let holders = self.network.ledgers[key].info(key, self.now.0 / 1000).into_iter().flat_map(|lock| lock.holders);
        let mut own =
            holders.filter(|holder| holder.token.map(|t| t / TOKENS_PER_GRANT) == Some(token / TOKENS_PER_GRANT));
        self.now + own.next().and_then(|holder| holder.lease_left).unwrap_or_default()
    }

    /// Every release was answered, so only a `min_hold` may remain.
    pub(super) fn check_store_is_empty(&mut self) {
        let later = (self.now + super::caller::MIN_HOLD + Duration::from_millis(1)).0 / 1000;
        for (key, ledger) in &mut self.network.ledgers {
            assert!(ledger.clients().is_empty(), "a claim was left on {key}");
            ledger.expire(later);
            assert_eq!(ledger.info(key, later), None);
        }
    }
}
