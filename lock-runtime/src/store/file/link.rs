//! Carries out a batch, key by key, and comes back to the records that another process is changing.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use lock_core::StoreError;
use tokio::task::spawn_blocking;

use super::{Files, presence::Census};
use crate::store::{
    Action, Answer, Link, Request, async_trait,
    ledger::{self, Context, Ledger, Micros, REFUSAL},
};

/// How long a record may stay locked before the process that changes it is taken to be stopped.
pub(super) const PATIENCE: Duration = Duration::from_millis(300);
/// Every record is tried this often, and one that was stuck a moment ago no more, lest it hold up every batch.
const FEWEST_ROUNDS: u32 = 8;
const STUCK_RETRY: Duration = Duration::from_millis(100);

#[async_trait]
impl Link for Arc<Files> {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let start = Instant::now();
        if batch.iter().any(|request| matches!(request.action, Action::Acquire { .. })) {
            self.join().await?;
        }
        let directory = &self.directory;
        let mut answers = vec![Answer::Released; batch.len()];
        let mut pending = ledger::by_key(batch);
        for round in 0.. {
            let (mut census, mut woken) = (directory.census(), Vec::new());
            pending.retain(|positions| {
                let key = &batch[positions[0]].key;
                let adds = |at: &usize| {
                    matches!(batch[*at].action, Action::Acquire { .. } | Action::Release { in_doubt: true })
                };
                let changed = directory.try_change(key, positions.iter().any(adds), &mut woken, |ledger, now| {
                    // A release may have overtaken this batch so long ago that its refusal has lapsed.
                    let late = start.elapsed() > REFUSAL / 4;
                    for &at in positions {
                        answers[at] = match batch[at].action {
                            Action::Acquire { .. } if late => {
                                Answer::Failed(StoreError::unavailable("the process stalled"))
                            }
                            _ => self.apply(ledger, &batch[at], now, &mut census),
                        };
                    }
                });
                let failure = match changed {
                    Ok(Some(())) => return false,
                    Ok(None) if round < FEWEST_ROUNDS || !self.is_stuck(key, start) => return true,
                    Ok(None) => None,
                    Err(cause) => Some(directory.layout.error(cause)),
                };
                for &at in positions {
                    answers[at] = match (&failure, batch[at].action) {
                        (None, Action::Acquire { .. }) => Answer::Queued { retry_after: Some(STUCK_RETRY) },
                        _ => Answer::Failed(failure.clone().unwrap_or_else(stuck_error)),
                    };
                }
                false
            });
            directory.wake(woken);
            if pending.is_empty() {
                break;
            }
            back_off(round).await;
        }
        Ok(answers)
    }
}

impl Files {
    fn apply(&self, ledger: &mut Ledger, request: &Request, now: Micros, census: &mut Census<'_>) -> Answer {
        let directory = &self.directory;
        let context = Context { client: &directory.client, now, leases: false };
        let draw = || directory.draw().map_err(|cause| directory.layout.error(cause));
        let mut answer = ledger.apply(request, context, draw);
        // Only a claim that meets an obstacle pays for a look at who is still alive.
        if matches!(answer, Answer::Queued { .. } | Answer::Failed(_)) && census.bury(ledger, now) {
            answer = ledger.apply(request, context, draw);
        }
        // Even with a bell it asks again fairly soon: nobody rings for a holder that dies.
        if let Answer::Queued { retry_after } = &mut answer {
            let slower = if self.deaf.load(Relaxed) { 1 } else { 32 };
            let poll = ledger.poll_after(request.claim, now).map(|pause| pause * slower);
            *retry_after = retry_after.iter().copied().chain(poll).min();
        }
        answer
    }

    /// Whether to give up on a record that has been locked since `start`.
    fn is_stuck(&self, key: &Arc<str>, start: Instant) -> bool {
        let mut stuck = self.stuck.lock();
        stuck.retain(|_, seen| seen.elapsed() < 10 * STUCK_RETRY);
        let given_up = stuck.contains_key(key) || start.elapsed() > PATIENCE;
        if given_up {
            stuck.insert(key.clone(), Instant::now());
        }
        given_up
    }
}

/// Gives another process time to finish its change, without the runtime's timers.
pub(super) async fn back_off(round: u32) {
    match round.checked_sub(4) {
        None => thread::yield_now(),
        Some(slow) => _ = spawn_blocking(move || thread::sleep(Duration::from_micros(20 << slow.min(8)))).await,
    }
}

pub(super) fn stuck_error() -> StoreError {
    StoreError::unavailable("another process is stopped in the middle of a change to this key's file")
}
