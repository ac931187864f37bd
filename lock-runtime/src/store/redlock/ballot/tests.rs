//! The orders of events that real servers rarely produce.

use std::time::{Duration, Instant};

use lock_core::{Mode, StoreError};
use uuid::Uuid;

use super::{Ballot, Verdict};
use crate::store::{Action, Answer, ClaimId, Grant, Origin, Request, TOKENS_PER_GRANT, redlock::seat::Letter};

const LEASE: Duration = Duration::from_secs(1);
const ACQUIRE: Action = Action::Acquire { attempt: 1 };
const RENEW: Action = Action::Renew { token: 7 * TOKENS_PER_GRANT, permit: None, held_for: Duration::ZERO };
const QUEUED: Answer = Answer::Queued { retry_after: None };
const RENEWED: Answer = Answer::Renewed { valid_for: Some(LEASE) };

/// A claim on three servers.
struct Claim {
    ballot: Ballot,
    now: Instant,
    since: u32,
}

fn granted(sequence: i64) -> Answer {
    Answer::Granted(Grant::new(sequence, None, Some(LEASE)))
}

impl Claim {
    fn new() -> Self {
        let request = Request {
            action: ACQUIRE,
            key: "k".into(),
            claim: ClaimId { client: Uuid::nil(), serial: 1 },
            mode: Mode::Write,
            lease: LEASE,
            keep: Duration::ZERO,
            fair: false,
            origin: Origin::Function("test"),
        };
        let now = Instant::now();
        let mut claim = Self { ballot: Ballot::new(request, 3, 0, now), now, since: 0 };
        claim.ask(ACQUIRE);
        claim
    }

    /// One that the first two servers have granted.
    fn holder() -> Self {
        let mut claim = Self::new();
        claim.answer(0, granted(7));
        assert!(matches!(claim.answer(1, granted(7)), Some(Answer::Granted(_))));
        claim
    }

    fn ask(&mut self, action: Action) {
        self.ballot.begin(&Request { action, ..self.ballot.request.clone() }, self.now);
        self.since = self.ballot.round;
    }

    fn write(&mut self, server: usize) -> Vec<Letter> {
        let mut letters = Vec::new();
        self.ballot.write(server, self.now, &mut letters);
        letters
    }

    fn hear(&mut self, server: usize, letter: &Letter, answer: Answer) -> Option<Answer> {
        self.ballot.hear(server, letter, self.now, answer);
        match self.ballot.verdict(self.ballot.request.action, self.since) {
            Verdict::Final(answer) | Verdict::Withdrawn(answer) => Some(answer),
            _ => None,
        }
    }

    /// A whole trip to one server.
    fn answer(&mut self, server: usize, answer: Answer) -> Option<Answer> {
        let letter = self.write(server).pop().unwrap();
        self.hear(server, &letter, answer)
    }
}

#[test]
fn vote_that_was_given_back_does_not_count_when_its_echo_comes() {
    let mut claim = Claim::new();
    let echo = claim.write(0).remove(0);
    claim.ask(ACQUIRE);
    claim.answer(0, granted(7));
    assert!(matches!(claim.answer(1, QUEUED), Some(Answer::Undecided { .. })));
    claim.ask(ACQUIRE);
    claim.since = 1;
    assert_eq!(claim.write(0)[0].request.action, Action::Release { in_doubt: true, repeat: false });
    claim.hear(0, &echo, granted(7));
    assert!(!matches!(claim.answer(2, granted(7)), Some(Answer::Granted(_))));
}

#[test]
fn server_that_drew_a_higher_sequence_cannot_seal_a_lower_one() {
    let mut claim = Claim::new();
    let late = claim.write(2).remove(0);
    claim.answer(0, granted(7));
    assert!(claim.answer(1, granted(8)).is_none());
    claim.hear(2, &late, granted(9));
    assert!(claim.answer(2, RENEWED).is_none());
    assert!(claim.answer(1, RENEWED).is_none());
    assert!(matches!(claim.answer(0, RENEWED), Some(Answer::Granted(it)) if it.tokens.start == 8 * TOKENS_PER_GRANT));
}

#[test]
fn lapsed_vote_is_asked_for_anew_and_does_not_bring_an_old_token_back() {
    let mut claim = Claim::holder();
    claim.now += LEASE;
    claim.ask(ACQUIRE);
    for server in 0..3 {
        let letter = claim.write(server).pop().unwrap();
        assert!(matches!(letter.request.action, Action::Acquire { .. }));
        assert!(!matches!(claim.hear(server, &letter, granted(9)), Some(Answer::Granted(_))));
    }
}

#[test]
fn revocation_that_comes_after_the_majority_ends_the_next_renewal() {
    let mut claim = Claim::holder();
    claim.ask(RENEW);
    claim.answer(0, RENEWED);
    assert!(matches!(claim.answer(2, granted(9)), Some(Answer::Renewed { .. })));
    claim.answer(1, Answer::Revoked);
    claim.ask(RENEW);
    assert!(matches!(claim.answer(0, RENEWED), Some(Answer::Revoked)));
}

#[test]
fn late_revocation_of_an_earlier_token_does_not_end_the_next_holder() {
    let mut claim = Claim::new();
    claim.answer(2, granted(8));
    assert!(claim.answer(0, granted(7)).is_none());
    let late = claim.write(2).remove(0);
    claim.answer(0, RENEWED);
    claim.answer(1, granted(8));
    claim.ask(Action::Renew { token: 8 * TOKENS_PER_GRANT + 1, permit: None, held_for: Duration::ZERO });
    claim.hear(2, &late, Answer::Revoked);
    claim.answer(0, RENEWED);
    assert!(matches!(claim.answer(1, RENEWED), Some(Answer::Renewed { .. })));
}

#[test]
fn holder_is_gone_only_if_a_majority_says_so() {
    let mut claim = Claim::holder();
    claim.ask(RENEW);
    claim.answer(2, QUEUED);
    assert!(claim.answer(0, Answer::Gone).is_none());
    assert!(matches!(claim.answer(1, Answer::Failed(StoreError::unavailable("down"))), Some(Answer::Failed(_))));

    let mut claim = Claim::holder();
    claim.ask(RENEW);
    claim.answer(0, Answer::Gone);
    assert!(matches!(claim.answer(1, Answer::Gone), Some(Answer::Gone)));
}

#[test]
fn release_is_in_doubt_only_where_a_request_is_unanswered() {
    let mut claim = Claim::holder();
    claim.write(2);
    claim.ask(Action::Release { in_doubt: false, repeat: false });
    let actions = [0, 2].map(|server| claim.write(server)[0].request.action);
    assert_eq!(actions, [false, true].map(|in_doubt| Action::Release { in_doubt, repeat: false }));
}

#[test]
fn round_ends_though_its_answer_comes_under_a_name_that_was_given_up() {
    let mut claim = Claim::new();
    claim.answer(0, granted(7));
    claim.ask(ACQUIRE);
    let late = claim.write(0).remove(0);
    claim.since = 1;
    assert!(claim.answer(1, QUEUED).is_some());
    claim.ask(ACQUIRE);
    claim.since = 2;
    assert!(matches!(claim.hear(0, &late, granted(7)), Some(Answer::Undecided { .. })));
}

#[test]
fn broken_seal_gives_its_votes_back_before_it_pauses() {
    let mut claim = Claim::new();
    claim.answer(0, granted(7));
    assert!(claim.answer(1, granted(8)).is_none());
    assert!(matches!(claim.answer(0, Answer::Gone), Some(Answer::Undecided { .. })));
    for server in [0, 1] {
        let actions: Vec<_> = claim.write(server).iter().map(|letter| letter.request.action).collect();
        assert_eq!(actions, [Action::Release { in_doubt: false, repeat: false }]);
    }
}
