//! Carries out a batch as one change to the ledgers of its keys.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use lock_core::StoreError;

use super::{Files, directory::Round};
use crate::store::{
    Action, Answer, Link, Request, async_trait,
    ledger::{self, Context, Ledger, check_age},
};

#[async_trait]
impl Link for Arc<Files> {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let start = Instant::now();
        let acquires = batch.iter().filter(|request| matches!(request.action, Action::Acquire { .. })).count();
        if acquires > 0 {
            self.join().await?;
        }
        let keys = ledger::by_key(batch);
        let names: Vec<_> = keys.iter().map(|positions| self.directory.name(&batch[positions[0]].key)).collect();
        let mut answers = vec![Answer::Released; batch.len()];
        let unreadable = self.directory.change(&names, |key, ledger, round| {
            for &at in &keys[key] {
                answers[at] = self.apply(ledger, &batch[at], round, acquires, start);
            }
        })?;
        for (key, error) in unreadable {
            keys[key].iter().for_each(|&at| answers[at] = Answer::Failed(error.clone()));
        }
        Ok(answers)
    }
}

impl Files {
    /// The first grant of a round draws the sequences for all of the batch's `acquires`.
    fn apply(
        &self,
        ledger: &mut Ledger,
        request: &Request,
        round: &mut Round<'_>,
        acquires: usize,
        start: Instant,
    ) -> Answer {
        let (directory, Round { now, census, sequences }) = (&self.directory, round);
        let context = Context { client: &directory.client, now: *now, leases: false };
        let mut draw = || loop {
            check_age(start.elapsed())?;
            match sequences.next() {
                Some(sequence) => return Ok(sequence),
                None => *sequences = directory.draw(acquires)?,
            }
        };
        let mut answer = ledger.apply(request, context, &mut draw);
        // Only a claim that meets an obstacle pays for a look at who is still alive.
        if matches!(answer, Answer::Queued { .. } | Answer::Failed(_)) && census.bury(ledger, *now) {
            answer = ledger.apply(request, context, draw);
        }
        // Even with a bell it asks again fairly soon: nobody rings for a holder that dies.
        if let Answer::Queued { retry_after } = &mut answer {
            let slower = if self.deaf.load(Relaxed) { 1 } else { 32 };
            let poll = ledger.poll_after(request.claim, *now).map(|pause| pause * slower);
            *retry_after = retry_after.iter().copied().chain(poll).min();
        }
        answer
    }
}
