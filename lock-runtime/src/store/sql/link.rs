//! From a batch of requests to edits of their keys' ledgers, and from those to answers.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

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
            let mut known = table.known.lock();
            let job = |job| Job::new(table.name(key(job)), known.guess(key(job), requests(job)));
            (0..keys.len()).map(job).collect()
        };
        let (overtaken, _noted) = {
            let mut releases = table.releases.lock();
            let acquires = |job| requests(job).any(|request| request.action.is_acquire());
            let of = |job| if acquires(job) { releases.of(key(job)) } else { Vec::new() };
            ((0..keys.len()).map(of).collect::<Vec<_>>(), releases.note((0..keys.len()).flat_map(requests)))
        };
        table.server.quiet.lock().note(batch.iter().map(|request| request.lease).max().unwrap_or_default());
        let pushes = table.server.database.pushes();

        let mut answers = vec![Answer::Released; batch.len()];
        let edit = |job: usize, ledger: &mut Ledger, moment: &mut Moment| {
            // A holder's renewal or release can be spliced in, but not together with the key's other requests.
            let granted: BTreeSet<_> = ledger.granted().take_while(|_| moment.outpaced).collect();
            let urgent = |request: &Request| !request.action.is_acquire() && granted.contains(&request.claim);
            let holders_only = requests(job).any(urgent);
            let context = Context { client: &table.client, now: moment.now, leases: true, head_only: holders_only };
            let overtaken = if holders_only { &[] } else { &overtaken[job][..] };
            let chosen = keys[job].iter().copied().filter(|at| !holders_only || urgent(&batch[*at]));
            let all = overtaken.iter().chain(chosen.clone().map(|at| &batch[at]));
            let own = ledger.apply_all(all, context, (!pushes).then_some(1), || moment.draw());
            let mut durable = false;
            for (at, answer) in chosen.zip(own.into_iter().skip(overtaken.len())) {
                durable |= match answer {
                    Answer::Granted(_) | Answer::Renewed { .. } => true,
                    Answer::Released => !batch[at].keep.is_zero(),
                    _ => false,
                };
                answers[at] = answer;
            }
            for &at in keys[job].iter().filter(|_| holders_only) {
                answers[at] = match batch[at].action {
                    Action::Acquire { .. } => Answer::Undecided { retry_after: Duration::ZERO },
                    // A splice leaves out its refusal, so it must come again.
                    Action::Release { in_doubt: true, .. } => Answer::Failed(swap::crowded()),
                    _ if urgent(&batch[at]) => continue,
                    _ => Answer::Failed(swap::crowded()),
                };
            }
            Edit { durable, timed: !requests(job).all(frees), holders_only, woken: Vec::new() }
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
                    if let Some((row, end)) = row.zip(ledger.stake(table.client.id)) {
                        known.remember(key(job).clone(), row, end);
                    }
                }
                Err(error) => keys[job].iter().for_each(|at| answers[*at] = Answer::Failed(error.clone())),
            }
        }
        Ok(answers)
    }
}
