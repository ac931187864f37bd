//! Carries out a batch as one change to the ledgers of its keys.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use lock_core::StoreError;

use super::{Files, directory::Round};
use crate::store::{
    Answer, Link, Request, async_trait,
    ledger::{self, Context, check_age},
};

#[async_trait]
impl Link for Arc<Files> {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let start = Instant::now();
        let acquires = batch.iter().filter(|request| request.action.is_acquire()).count();
        if acquires > 0 {
            self.join().await?;
        }
        let keys = ledger::by_key(batch);
        let names: Vec<_> = keys.iter().map(|positions| self.directory.name(&batch[positions[0]].key)).collect();
        let mut answers = vec![Answer::Released; batch.len()];
        // Even with a bell a waiter asks again fairly soon: nobody rings for a holder that dies.
        let polling = Some(if self.deaf.load(Relaxed) { 1 } else { 32 });
        let unreadable = self.directory.change(&names, |key, ledger, Round { now, census, sequences }| {
            let context = Context { client: &self.directory.client, now: *now, leases: false, head_only: false };
            // The first grant of a round draws the sequences for all of the batch's acquires.
            let mut draw = || loop {
                check_age(start.elapsed())?;
                match sequences.next() {
                    Some(sequence) => return Ok(sequence),
                    None => *sequences = self.directory.draw(acquires)?,
                }
            };
            let requests = keys[key].iter().map(|at| &batch[*at]);
            let mut own = ledger.apply_all(requests.clone(), context, polling, &mut draw);
            // Only a claim that meets an obstacle pays for a look at who is still alive.
            let is_hindered = |answer: &Answer| matches!(answer, Answer::Queued { .. } | Answer::Failed(_));
            if own.iter().any(is_hindered) && census.bury(ledger, *now) {
                own = ledger.apply_all(requests, context, polling, draw);
            }
            keys[key].iter().zip(own).for_each(|(at, answer)| answers[*at] = answer);
        })?;
        for (key, error) in unreadable {
            keys[key].iter().for_each(|&at| answers[at] = Answer::Failed(error.clone()));
        }
        Ok(answers)
    }
}
