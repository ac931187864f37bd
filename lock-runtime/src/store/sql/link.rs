//! From a batch of requests to edits of their keys' ledgers, and from those to answers.

use std::sync::Arc;

use super::{
    Table,
    pool::Pool,
    releases::frees,
    swap::{self, Edit, Job, Moment},
};
use crate::store::{
    Action, Answer, Link, Notice, Request, StoreError, async_trait,
    ledger::{self, Context, Ledger},
};

pub(super) struct TableLink {
    pub table: Arc<Table>,
    /// The connections of the runtime that opened it.
    pub pool: Arc<Pool>,
}

#[async_trait]
impl Link for TableLink {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let (table, keys) = (&*self.table, ledger::by_key(batch));
        let key = |job: usize| &batch[keys[job][0]].key;
        let requests = |job: usize| keys[job].iter().map(|at| &batch[*at]);
        let jobs = {
            let (now, mut known) = (table.server.now().latest, table.known.lock());
            let job = |job| Job::new(table.name(key(job)), known.guess(key(job), now, requests(job)));
            (0..keys.len()).map(job).collect()
        };
        let (overtaken, _noted) = {
            let mut releases = table.releases.lock();
            let acquires = |job| requests(job).any(|request| matches!(request.action, Action::Acquire { .. }));
            let of = |job| if acquires(job) { releases.of(key(job)) } else { Vec::new() };
            ((0..keys.len()).map(of).collect::<Vec<_>>(), releases.note((0..keys.len()).flat_map(requests)))
        };
        let pushes = table.server.database.pushes();

        let mut answers = vec![Answer::Released; batch.len()];
        let edit = |job: usize, ledger: &mut Ledger, moment: &mut Moment| {
            let context = Context { client: &table.client, now: moment.now, leases: true };
            let all = overtaken[job].iter().chain(requests(job));
            let own = ledger.apply_all(all, context, (!pushes).then_some(1), || moment.draw());
            let mut durable = false;
            for (&at, answer) in keys[job].iter().zip(own.into_iter().skip(overtaken[job].len())) {
                durable |= match answer {
                    Answer::Granted(_) | Answer::Renewed { .. } => true,
                    Answer::Released => !batch[at].keep.is_zero(),
                    _ => false,
                };
                answers[at] = answer;
            }
            Edit { durable, timed: !requests(job).all(frees), woken: Vec::new() }
        };
        // The keeper's connections outlast a link, and a thread hop is nothing beside such a round trip.
        let pool = if table.server.is_far() { &table.pool } else { &self.pool };
        let results = swap::run(pool, jobs, edit).await?;

        // Without pushes, whatever sees a row wakes this client's other claims on it.
        if let Some(notify) = table.notify.get().filter(|_| !pushes) {
            let next = results.iter().flatten().flat_map(|(_, ledger)| ledger.next());
            let own: Vec<_> = next.filter(|claim| claim.client == table.client.id).map(Notice::Claim).collect();
            if !own.is_empty() {
                notify(&own);
            }
        }
        let mut known = table.known.lock();
        for (job, result) in results.into_iter().enumerate() {
            match result {
                Ok((row, ledger)) => {
                    if let Some(end) = ledger.stake(table.client.id) {
                        known.remember(key(job).clone(), row, end);
                    }
                }
                Err(error) => keys[job].iter().for_each(|at| answers[*at] = Answer::Failed(error.clone())),
            }
        }
        Ok(answers)
    }
}
