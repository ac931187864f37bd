//! The task that carries one link's rounds to one server.
//!
//! It goes on after a majority has answered, so a slow server delays nobody and still hears of each release.
//! Letters are written only when the server is ready for them, so one that lags skips what is out of date.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use lock_core::StoreError;
use tokio::sync::mpsc;

use super::{
    Member, Redlock,
    seat::{Letter, parent},
};
use crate::store::{
    Action, Answer,
    redis::{Alarm, MemberLink},
};

/// How long a server that could not be connected to is left alone.
const REST: Duration = Duration::from_millis(100);
/// No mail has more rounds than this, and a trip takes no more mail once it has as many.
pub(super) const FULL: usize = 512;

/// Each claim's serial, and its round.
pub(super) type Mail = Arc<[(u64, u32)]>;

pub(super) struct Courier {
    store: Arc<Redlock>,
    server: usize,
    link: Option<MemberLink>,
    /// When connecting last failed, and why.
    failure: Option<(Instant, StoreError)>,
    alarm: Alarm,
}

impl Courier {
    pub fn new(store: Arc<Redlock>, server: usize) -> Self {
        let alarm = Alarm::new(store.request_timeout);
        Self { store, server, link: None, failure: None, alarm }
    }

    /// Runs until the link is dropped and its mail is delivered.
    pub async fn run(mut self, mut mailbox: mpsc::UnboundedReceiver<Mail>) {
        while let Some(mail) = mailbox.recv().await {
            let connected = self.connect().await;
            let mut rounds = mail.to_vec();
            while let Some(mail) = (rounds.len() < FULL).then(|| mailbox.try_recv().ok()).flatten() {
                rounds.extend(&*mail);
            }
            if let Err(cause) = async { self.deliver(connected?, &rounds).await }.await {
                let mut ballots = self.store.ballots.lock();
                for (serial, round) in rounds {
                    ballots.entry(serial).and_modify(|ballot| ballot.miss(self.server, round, &cause));
                }
            }
            self.store.answered.notify_waiters();
        }
    }

    /// Connects ahead of the first mail.
    pub async fn prepare(&mut self) -> Result<(), StoreError> {
        self.link = Some(self.connect().await?);
        Ok(())
    }

    async fn connect(&mut self) -> Result<MemberLink, StoreError> {
        if let Some(link) = self.link.take() {
            return Ok(link);
        } else if let Some((_, cause)) = self.failure.as_ref().filter(|(at, _)| at.elapsed() < REST) {
            return Err(cause.clone());
        }
        let Member { endpoint, store } = &self.store.members[self.server];
        let opened = self.alarm.bound(endpoint, store.connect(endpoint)).await;
        let opened = opened.and_then(|link| self.store.check_distinct(self.server).map(|()| link));
        self.failure = opened.as_ref().err().map(|cause| (Instant::now(), cause.clone()));
        opened
    }

    /// Keeps the link only if it works.
    async fn deliver(&mut self, link: MemberLink, rounds: &[(u64, u32)]) -> Result<(), StoreError> {
        let (mut letters, sent) = (Vec::with_capacity(rounds.len()), Instant::now());
        {
            let mut ballots = self.store.ballots.lock();
            for (serial, _) in rounds {
                if let Some(ballot) = ballots.get_mut(serial) {
                    ballot.write(self.server, sent, &mut letters);
                }
            }
        }
        if !letters.is_empty() {
            letters.sort_by_key(|letter| match letter.request.action {
                Action::Release { in_doubt, .. } => u8::from(in_doubt || !letter.request.keep.is_zero()),
                Action::Renew { .. } => 1,
                Action::Acquire { .. } => 2,
            });
            let (batch, bids): (Vec<_>, Vec<_>) = letters.iter().map(|it| (&it.request, it.bid)).unzip();
            let answers = self.alarm.bound(&self.store.members[self.server].endpoint, link.send(&batch, &bids)).await?;
            self.hand_in(letters.into_iter().zip(answers), sent);
        }
        self.link = Some(link);
        Ok(())
    }

    fn hand_in(&self, answers: impl Iterator<Item = (Letter, Answer)>, sent: Instant) {
        let doubt = self.store.doubt(self.server);
        let mut ballots = self.store.ballots.lock();
        for (letter, mut answer) in answers {
            if let (Answer::Granted(_), Some(doubt)) = (&answer, &doubt) {
                answer = Answer::Failed(doubt.clone());
            }
            let serial = parent(letter.request.claim).serial;
            let Some(ballot) = ballots.get_mut(&serial) else { continue };
            ballot.hear(self.server, &letter, sent, answer);
            if ballot.is_over() {
                ballots.remove(&serial);
            }
        }
    }
}
