//! Edits many rows by compare-and-swap, in as few statements as it can.
//!
//! Each round edits what the rows are believed to be, and sends the results in one statement. That comes
//! back with the true state of the rows that were otherwise, and those go round again. An edit may
//! therefore run more than once, even on its own result; its last run counts.
//!
//! Waiters write their row several times a second, so a holder that is slower than that would lose every round. Its
//! renewals and releases do not depend on the line, and so are [spliced](Splice) in if the holders are unchanged.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    pool::Pool,
    quiet,
    session::{NEVER, Row, Splice, Swap, Write},
};
use crate::store::{
    ClaimId, HealthState, StoreError, TOKENS_PER_GRANT,
    ledger::{Ledger, Micros, after, check_age},
};

/// How late a write that starts a lease may arrive. The server refuses a later one, since its clock may have
/// jumped, or ours stood still, and the lease would then end early.
const LATENESS: Duration = Duration::from_millis(500);
/// A job that is still losing rounds after this long is [outpaced](Moment::outpaced).
const OUTPACED_AFTER: Duration = Duration::from_millis(50);
/// From this round on, clients that keep meeting on a row wait for a random moment.
const BACK_OFF_FROM: u64 = 5;
const MOST_ROUNDS: u64 = 24;

/// What a row is believed to be.
pub(super) enum Basis {
    Unknown,
    /// Good for a write, which tests it, but not for an answer that changes nothing.
    Guessed(Row),
    Read(Row),
}

pub(super) struct Job {
    name: Vec<u8>,
    basis: Basis,
    /// Whether one of its writes was not made.
    lost: bool,
}

/// What an edit is given besides the ledger.
pub(super) struct Moment {
    /// What new leases count from.
    pub now: Micros,
    /// Others change the row faster than this client can. The edit should keep to the holders if it can.
    pub outpaced: bool,
    /// Why nothing new may be granted.
    quiet: Option<StoreError>,
    started: Instant,
    base: i64,
    sequence: i64,
}

impl Moment {
    /// The sequence for a new grant.
    pub fn draw(&mut self) -> Result<i64, StoreError> {
        self.quiet.clone().map_or(Ok(()), Err)?;
        check_age(self.started.elapsed())?;
        self.sequence = self.base.max(self.sequence + 1);
        Ok(self.sequence)
    }
}

/// What an edit asks for besides its changes.
pub(super) struct Edit {
    /// The row is written even if it has not changed, and survives a crash.
    pub durable: bool,
    /// Something that a call relies on counts from [`Moment::now`], so the write must not be late.
    pub timed: bool,
    /// It makes no grant, depends on the holders alone, and may lose what it changes besides them.
    pub holders_only: bool,
    /// Claims to wake besides those that have become next in line.
    pub woken: Vec<ClaimId>,
}

/// A row as it stands after its edit, unless that was a splice, or why that one row could not be edited.
pub(super) type Edited = Result<(Option<Row>, Ledger), StoreError>;

/// An edit that is not yet known to stand.
struct Draft {
    row: Row,
    ledger: Ledger,
    /// Whether there is something to write.
    writes: bool,
    splice: Option<Splice>,
    edit: Edit,
}

impl Draft {
    fn stands(self) -> (Option<Row>, Ledger) {
        (self.splice.is_none().then_some(self.row), self.ledger)
    }
}

impl Job {
    pub fn new(name: Vec<u8>, basis: Basis) -> Self {
        Self { name, basis, lost: false }
    }
}

/// Runs `edit` with each job's index and ledger until it stands. The jobs are in the order of their names.
pub(super) async fn run(
    pool: &Arc<Pool>,
    mut jobs: Vec<Job>,
    mut edit: impl FnMut(usize, &mut Ledger, &mut Moment) -> Edit,
) -> Result<Vec<Edited>, StoreError> {
    let (server, started) = (&pool.server, Instant::now());
    let mut session = pool.take().await?;
    let mut results: Vec<Option<Edited>> = jobs.iter().map(|_| None).collect();
    let mut lag = Duration::ZERO;
    for round in 0..MOST_ROUNDS {
        if server.quiet.lock().is_due(&*session, server.now()) {
            quiet::review(server, &mut *session).await?;
        }
        let mut now = server.now();
        let quiet = match server.quiet.lock().state(now) {
            HealthState::Quiet { cause, .. } => Some(StoreError::unavailable(cause)),
            _ => None,
        };
        // On a link that has become slow, leases count from about when the write will arrive.
        now.latest = after(now.latest, lag.saturating_sub(LATENESS / 2));
        // Tokens follow the clock, so they also rise on a server that has lost its latest writes.
        let base = (now.floor + 1).max(now.earliest as i64 / TOKENS_PER_GRANT);
        let mask = rand::random_range(1..=i64::MAX);

        let mut open = Vec::new();
        for (index, (job, result)) in
            jobs.iter().zip(&mut results).enumerate().filter(|(_, (_, result))| result.is_none())
        {
            let (Basis::Guessed(row) | Basis::Read(row)) = &job.basis else {
                open.push((index, None));
                continue;
            };
            let outpaced = job.lost && started.elapsed() > OUTPACED_AFTER;
            // With no row to go by, all that is known of the key's sequences is that they are under the base.
            let sequence = if row.version == 0 { base - 1 } else { row.sequence };
            let moment = Moment { now: now.latest, outpaced, quiet: quiet.clone(), started, base, sequence };
            match draft(row, now.earliest, moment, mask, |ledger, moment| edit(index, ledger, moment)) {
                Ok(draft) if draft.writes => open.push((index, Some(draft))),
                _ if matches!(job.basis, Basis::Guessed(_)) => open.push((index, None)),
                unchanged => *result = Some(unchanged.map(Draft::stands)),
            }
        }
        if open.is_empty() {
            break;
        }

        let timed = open.iter().flat_map(|(_, draft)| draft).any(|draft| draft.edit.timed);
        let end = if timed { after(now.latest, LATENESS) } else { NEVER };
        let mut swap = Swap { mask, base, window: now.earliest..end, ..Swap::default() };
        open.iter().for_each(|(index, draft)| add(&mut swap, &jobs[*index].name, draft.as_ref()));
        let mut rows;
        (rows, lag) = server.exchange(&mut *session, &swap).await?;
        let backs_off = round >= BACK_OFF_FROM && !rows.is_empty() && !swap.writes.is_empty();
        for (index, draft) in open {
            match rows.remove(&jobs[index].name) {
                Some(row) => {
                    jobs[index].lost |= draft.is_some();
                    jobs[index].basis = if backs_off { Basis::Unknown } else { Basis::Read(row) };
                }
                None => results[index] = draft.map(|draft| Ok(draft.stands())),
            }
        }
        if backs_off {
            server.keeper.wait().await.sleep(Duration::from_millis(rand::random_range(0..round))).await;
        }
    }
    session.give_back();
    Ok(results.into_iter().map(|result| result.unwrap_or_else(|| Err(crowded()))).collect())
}

pub(super) fn crowded() -> StoreError {
    StoreError::unavailable("other clients kept changing the key's row")
}

fn draft(
    old: &Row,
    earliest: Micros,
    mut moment: Moment,
    mask: i64,
    edit: impl FnOnce(&mut Ledger, &mut Moment) -> Edit,
) -> Result<Draft, StoreError> {
    let mut ledger = Ledger::decode(&old.record)?;
    let next: Vec<_> = ledger.next().collect();
    let old_head = (moment.outpaced && !old.record.is_empty()).then(|| ledger.head());
    ledger.expire(earliest);
    let mut edit = edit(&mut ledger, &mut moment);
    edit.woken.extend(ledger.newly_next(next));

    let record = ledger.encode();
    let writes = edit.durable || record != old.record;
    let (version, sequence) = if writes { (old.version ^ mask, moment.sequence) } else { (old.version, old.sequence) };
    let splice = old_head.filter(|_| edit.holders_only).map(|old| Splice { old, new: ledger.head() });
    Ok(Draft { row: Row { version, sequence, record }, ledger, writes, splice, edit })
}

fn add<'a>(swap: &mut Swap<'a>, name: &'a [u8], draft: Option<&'a Draft>) {
    let Some(Draft { row, ledger, writes: true, splice, edit }) = draft else { return swap.reads.push(name) };
    let ends_at = ledger.ends_at().unwrap_or(NEVER);
    swap.durable |= edit.durable;
    swap.writes.push(Write { name, row, ends_at, splice: splice.as_ref(), woken: &edit.woken });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::ledger::REFUSAL;

    #[test]
    fn batch_that_may_have_outlived_its_refusal_draws_no_sequence() {
        let draw = |age| {
            Moment { now: 0, outpaced: false, quiet: None, started: Instant::now() - age, base: 7, sequence: 0 }
                .draw()
                .ok()
        };
        assert_eq!([Duration::ZERO, REFUSAL].map(draw), [Some(7), None]);
    }
}
