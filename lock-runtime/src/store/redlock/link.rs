//! A batch as one round of each of its claims, and the chores that outlive a batch.

use std::{
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use async_trait::async_trait;
use lock_core::StoreError;
use tokio::sync::mpsc;

use super::{
    Redlock,
    ballot::{Ballot, Verdict},
    courier::{Courier, FULL, Mail},
    majority::{no_majority, quorum},
};
use crate::store::{Action, Answer, Link, Notice, Notify, Request};

/// How often the chores are done, and how long a ballot is left alone before it needs one.
const CHORES: Duration = Duration::from_millis(100);
/// How long past its lease a ballot is kept after the manager's last request.
const MEMORY: Duration = Duration::from_secs(11);

const NO_FAIR: &str = "Redlock's servers share no order of arrival, so it lacks `fair`; without it, \
    calls still enter in about the order in which they came";

/// A courier for each server, on the runtime that made it.
pub(super) struct Couriers {
    store: Arc<Redlock>,
    mailboxes: Vec<mpsc::UnboundedSender<Mail>>,
}

impl Couriers {
    /// Given `connected`, each courier connects at once and reports there.
    fn spawn(store: Arc<Redlock>, connected: Option<mpsc::UnboundedSender<Result<(), StoreError>>>) -> Self {
        let spawn = |server| {
            let (mut courier, connected) = (Courier::new(store.clone(), server), connected.clone());
            let (mailbox, mail) = mpsc::unbounded_channel();
            tokio::spawn(async move {
                if let Some(connected) = connected {
                    _ = connected.send(courier.prepare().await);
                }
                courier.run(mail).await;
            });
            mailbox
        };
        Self { mailboxes: (0..store.members.len()).map(spawn).collect(), store }
    }

    /// Returns once a majority is connected.
    pub async fn open(store: Arc<Redlock>) -> Result<Self, StoreError> {
        let (connected, mut reports) = mpsc::unbounded_channel();
        let (servers, couriers) = (store.members.len(), Self::spawn(store, Some(connected)));
        let (mut missing, mut failures) = (quorum(servers), Vec::new());
        while missing > 0 {
            match reports.recv().await {
                Some(Ok(())) => missing -= 1,
                Some(Err(cause)) if failures.len() < servers - quorum(servers) => failures.push(cause),
                last => return Err(no_majority(servers, failures.iter().chain(&last.and_then(Result::err)))),
            }
        }
        Ok(couriers)
    }

    fn post(&self, rounds: &mut Vec<(u64, u32)>) {
        for mail in rounds.chunks(FULL).map(Mail::from) {
            self.mailboxes.iter().for_each(|mailbox| _ = mailbox.send(mail.clone()));
        }
        rounds.clear();
    }

    /// Starts each request's round, and returns its number. `rounds` gets those that have to be sent.
    fn begin(&self, batch: &[Request], rounds: &mut Vec<(u64, u32)>) -> Vec<u32> {
        let (now, servers) = (Instant::now(), self.mailboxes.len());
        let rank = self.store.propose();
        let mut ballots = self.store.ballots.lock();
        let begin = |request: &Request| {
            let serial = request.claim.serial;
            let is_new = matches!(request.action, Action::Acquire { .. } | Action::Release { in_doubt: true, .. });
            let ballot = match is_new && !request.fair {
                true => Some(ballots.entry(serial).or_insert_with(|| Ballot::new(request.clone(), servers, rank, now))),
                false => ballots.get_mut(&serial),
            };
            let Some(ballot) = ballot else { return 0 };
            ballot.begin(request, now);
            let round = ballot.round;
            if ballot.is_over() {
                ballots.remove(&serial);
            } else {
                rounds.push((serial, round));
            }
            round
        };
        batch.iter().map(begin).collect()
    }
}

#[async_trait]
impl Link for Couriers {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let mut rounds = Vec::with_capacity(batch.len());
        let began = self.begin(batch, &mut rounds);
        let mut answers = vec![None; batch.len()];
        loop {
            let answered = pin!(self.store.answered.notified());
            {
                let mut ballots = self.store.ballots.lock();
                let open = batch.iter().zip(&began).zip(&mut answers).filter(|(_, answer)| answer.is_none());
                for ((request, since), answer) in open {
                    let serial = request.claim.serial;
                    *answer = match (ballots.get_mut(&serial), request.action) {
                        (Some(ballot), action) => match ballot.verdict(action, *since) {
                            Verdict::Final(answer) => Some(answer),
                            Verdict::Withdrawn(answer) => {
                                rounds.push((serial, ballot.round));
                                Some(answer)
                            }
                            Verdict::Open => None,
                            Verdict::Again => {
                                rounds.push((serial, ballot.round));
                                None
                            }
                        },
                        (None, Action::Release { .. }) => Some(Answer::Released),
                        (None, _) if request.fair => Some(Answer::Failed(StoreError::unsupported(NO_FAIR))),
                        (None, _) => Some(Answer::Gone),
                    };
                }
            }
            self.post(&mut rounds);
            if answers.iter().all(Option::is_some) {
                return Ok(answers.into_iter().flatten().collect());
            }
            answered.await;
        }
    }
}

/// Repeats the releases that a minority has missed, has holders mend their grants, and forgets old ballots.
pub(super) async fn do_chores(store: Arc<Redlock>, notify: &Notify) {
    let couriers = Couriers::spawn(store.clone(), None);
    let (mut rounds, mut notices) = (Vec::new(), Vec::new());
    loop {
        tokio::time::sleep(CHORES).await;
        let now = Instant::now();
        {
            let mut ballots = store.ballots.lock();
            ballots.retain(|_, ballot| now < ballot.asked + ballot.request.lease + MEMORY);
            for (serial, ballot) in ballots.iter_mut().filter(|(_, ballot)| now > ballot.asked + CHORES) {
                if ballot.is_released() && !(0..store.members.len()).all(|server| ballot.is_vacant(server)) {
                    ballot.round += 1;
                    rounds.push((*serial, ballot.round));
                } else if ballot.starts_mending(now, CHORES) {
                    notices.push(Notice::Claim(ballot.request.claim));
                }
            }
            let in_use = ballots.len();
            ballots.shrink_to((4 * in_use).max(1024));
        }
        couriers.post(&mut rounds);
        if !notices.is_empty() {
            notify(&std::mem::take(&mut notices));
        }
    }
}
