//! What the store's answers and pushes do to a claim.
//!
//! Any of them may be late, repeated or out of order. So each is matched against the claim's stage, and
//! a grant counts only from when the request behind it was sent.

use std::{ops::Range, time::Duration};

use lock_core::{
    LossReason, StoreError, StoreErrorKind,
    lease::{Moment, Term},
};

use super::{
    Id, KEEPER, Table,
    claims::{SLOW_POLL, Stage, Tenure, is_fresh},
    tickets::Failure,
};
use crate::store::{Action, Answer, Grant, Notice, Request};

/// How many failures in a row are retried at once: the caller's connection may be stale, and the keeper's.
const QUICK_RETRIES: u8 = 2;
/// How soon later failures are retried, in milliseconds.
const RETRY: Range<u64> = 100..200;
/// How soon a claim asks again that may only have met this process's own release.
const SHADOWED_RETRY: Duration = Duration::from_millis(20);
/// How long a caller's lane has to act on a push, before the keeper does.
const NUDGE_RETRY: Duration = Duration::from_millis(50);

impl Table {
    /// The store's answer to a request that was sent at `sent`.
    pub fn answer(&mut self, request: &Request, sent: Moment, answer: Answer) {
        let id = request.claim.serial;
        let Some(claim) = self.claims.get_mut(&id) else { return };
        if !request.action.is_release() {
            claim.unanswered -= 1;
        }
        if !concerns(&claim.stage, request.action) {
            return;
        }
        let entry = claim.entry;
        match (request.action, answer) {
            (_, Answer::Failed(error)) => self.failed(id, sent, error),
            (Action::Acquire { .. }, Answer::Granted(grant)) => self.granted(id, sent, &grant),
            (Action::Acquire { attempt }, Answer::Queued { retry_after }) => self.queued(id, attempt, retry_after),
            (Action::Acquire { .. }, Answer::Undecided { retry_after }) => {
                self.heard(id);
                self.send_again_at(id, self.now + retry_after);
            }
            (Action::Acquire { .. }, Answer::Gone | Answer::Revoked) => {
                let owner = claim.owner;
                self.release(id, Moment::START);
                self.make_claim(owner);
            }
            (Action::Renew { .. }, Answer::Renewed { valid_for }) => self.renewed(id, sent, valid_for),
            (Action::Renew { .. }, Answer::Gone) => self.lose_claim(id, LossReason::Gone),
            (Action::Renew { .. }, Answer::Revoked) => self.lose_claim(id, LossReason::Revoked),
            (Action::Release { .. }, Answer::Released | Answer::Gone | Answer::Revoked) => {
                self.remove_claim(id);
                self.advance(entry);
            }
            (action, answer) => {
                self.failed(id, sent, StoreError::unavailable(format!("it answered {action:?} with {answer:?}")));
            }
        }
    }

    /// A request got no answer. Unless it never left, it may yet arrive.
    pub fn no_answer(&mut self, request: &Request, sent: Moment, error: &StoreError, never_left: bool) {
        let id = request.claim.serial;
        let Some(claim) = self.claims.get_mut(&id) else { return };
        if never_left && !request.action.is_release() {
            claim.unanswered -= 1;
            claim.unsent += 1;
        }
        if concerns(&claim.stage, request.action) {
            self.failed(id, sent, error.clone());
        }
    }

    /// A push from the store.
    pub fn notice(&mut self, notice: &Notice) {
        let ids: Vec<Id> = match notice {
            Notice::Claim(claim) => {
                if self.remote.as_ref().is_some_and(|remote| remote.client == claim.client) {
                    self.nudge(claim.serial);
                }
                return;
            }
            Notice::Key(key) => {
                let members = self.names.get(key).into_iter().flat_map(|entry| &self.entries[entry].members);
                members.filter_map(|member| self.tickets[member].claim).collect()
            }
            Notice::All => {
                let mut ids: Vec<Id> = self.claims.keys().copied().collect();
                ids.sort_unstable();
                ids
            }
        };
        ids.into_iter().for_each(|id| self.nudge(id));
    }

    /// Asks again, or renews, now.
    fn nudge(&mut self, id: Id) {
        let Some(claim) = self.claims.get(&id) else { return };
        match claim.stage {
            // One that has not asked yet is about to, in its turn.
            Stage::Asking { lane, .. } if claim.attempts > 0 => {
                // Beside the caller, the ask joins a batch and its answer needs no thread hop.
                let due = claim.timer.due().min(self.now + NUDGE_RETRY);
                self.send_again_at(id, due);
                self.post_on(lane, id);
            }
            Stage::Held(_) => self.post(id),
            _ => {}
        }
    }

    fn granted(&mut self, id: Id, sent: Moment, grant: &Grant) {
        let term = grant.valid_for.map(|length| Term::new(sent, length));
        if !is_fresh(term, self.now) {
            let late = format!("its grant took {:.0?} to arrive, over half of the lease", self.now - sent);
            return self.failed(id, sent, StoreError::unavailable(late));
        }
        self.set_queued(id, false);
        self.heard(id);
        let claim = self.claims.at(id);
        let first = grant.tokens.start;
        let tokens = first + 1..grant.tokens.end;
        claim.stage = Stage::Held(Tenure {
            term,
            tokens,
            granted_at: self.now,
            hand_overs: 0,
            outdated: false,
            reported_long: false,
        });
        claim.posted = None;
        let (owner, entry, renew_at) = (claim.owner, claim.entry, claim.schedule().renew_at());
        self.entries.at(entry).granted_at = self.now;
        self.send_again_at(id, renew_at);
        self.offer(owner, first, grant.permit);
        self.advance(entry);
    }

    fn queued(&mut self, id: Id, attempt: u32, retry_after: Option<Duration>) {
        let mut again = self.jittered(SLOW_POLL).min(retry_after.unwrap_or(Duration::MAX));
        self.heard(id);
        if matches!(self.claims[&id].stage, Stage::Asking { shadowed, .. } if attempt <= shadowed) {
            again = again.min(SHADOWED_RETRY);
        } else {
            self.set_queued(id, true);
            self.tell_curious(id);
        }
        self.send_again_at(id, self.now + again);
    }

    fn renewed(&mut self, id: Id, sent: Moment, valid_for: Option<Duration>) {
        if self.now >= self.claims[&id].lost_at() {
            return self.lose_claim(id, LossReason::Expired);
        }
        self.heard(id);
        let claim = self.claims.at(id);
        let Stage::Held(tenure) = &mut claim.stage else { return };
        // Terms only ever grow: running bodies have been told how long they are safe.
        if let Some(known) = tenure.term {
            let term = valid_for.map(|length| Term::new(sent, length));
            tenure.term = term.map(|term| std::cmp::max_by_key(known, term, |term| term.lost_at()));
        }
        let outdated = tenure.outdated;
        let schedule = claim.schedule();
        self.send_again_at(id, schedule.renew_at().max(self.now + schedule.retry_after() / 2));
        if outdated {
            self.follow_up(id);
        }
    }

    fn heard(&mut self, id: Id) {
        let claim = self.claims.at(id);
        (claim.heard_at, claim.failures) = (self.now, 0);
        self.entries.at(claim.entry).failure = None;
    }

    fn failed(&mut self, id: Id, sent: Moment, error: StoreError) {
        let claim = self.claims.at(id);
        let asking = matches!(claim.stage, Stage::Asking { .. });
        if asking && matches!(error.kind(), StoreErrorKind::Conflict | StoreErrorKind::Unsupported) {
            // Its ticket goes and it is released: no other call may inherit the refusal.
            let (owner, entry) = (claim.owner, claim.entry);
            self.release(id, Moment::START);
            self.refuse(owner, error);
            return self.advance(entry);
        }
        if sent < claim.heard_at {
            return;
        }
        claim.failures = claim.failures.saturating_add(1);
        let repeated = claim.failures > QUICK_RETRIES;
        if !matches!(claim.stage, Stage::Releasing { .. }) {
            self.entries.at(claim.entry).failure = Some(Box::new(Failure { error, at: self.now, repeated }));
        }
        if !repeated {
            self.post_on(KEEPER, id);
        } else if asking {
            let again = self.jittered(RETRY);
            self.send_again_at(id, self.now + again);
        }
        if asking {
            self.set_queued(id, false);
            self.tell_curious(id);
        }
    }

    /// Wakes the calls that wait to learn what is in an asking claim's way.
    fn tell_curious(&mut self, id: Id) {
        let claim = &self.claims[&id];
        let ticket = self.tickets.at(claim.owner);
        self.effects.wakers.extend(ticket.waker.take_if(|_| ticket.curious));
        self.wake_curious(claim.entry);
    }
}

/// Whether a claim is still at the stage in which it sent a request.
fn concerns(stage: &Stage, action: Action) -> bool {
    matches!(
        (stage, action),
        (Stage::Asking { .. }, Action::Acquire { .. })
            | (Stage::Held(_), Action::Renew { .. })
            | (Stage::Releasing { .. }, Action::Release { .. })
    )
}
