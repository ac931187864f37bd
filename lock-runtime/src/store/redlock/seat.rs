//! What one claim has on one server.

use std::time::{Duration, Instant};

use lock_core::StoreError;

use crate::store::{Action, Answer, ClaimId, Request, TOKENS_PER_GRANT, redis::Bid};

/// The low bits of the serial that a server sees. A spent serial is refused for far less time than they take
/// to wrap.
const EPOCH_BITS: u32 = 12;

/// The manager's claim behind one that a server names.
pub(super) fn parent(claim: ClaimId) -> ClaimId {
    ClaimId { serial: claim.serial >> EPOCH_BITS, ..claim }
}

/// What makes a grant the same on several servers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Seal {
    pub sequence: i64,
    pub permit: Option<u32>,
}

/// One server's grant.
#[derive(Clone, Copy, Debug)]
pub(super) struct Vote {
    /// What the server has on record.
    pub seal: Seal,
    /// The sequence that it granted with, which is above every token that it had recorded for the key.
    pub drawn: i64,
    /// It lasts until then at least.
    pub until: Instant,
}

/// A server's last answer.
#[derive(Clone, Debug, Default)]
pub(super) enum Word {
    #[default]
    None,
    Yes,
    Queued(Option<Duration>),
    Gone,
    Failed(StoreError),
}

/// A request on its way to a server.
#[derive(Clone, Debug)]
pub(super) struct Letter {
    pub request: Request,
    pub round: u32,
    pub bid: Bid,
}

/// A claim goes by a new name on a server each time it gives a vote back there. So a late request or
/// answer under an old name touches nothing that counts.
#[derive(Clone, Debug, Default)]
pub(super) struct Seat {
    epoch: u64,
    /// Whether the server may know the present name.
    known: bool,
    /// The requests under the present name that may still arrive.
    unanswered: u32,
    /// If the name before is yet to be released: whether in doubt.
    retired: Option<bool>,
    pub vote: Option<Vote>,
    /// Whether the server has pushed that it is this claim's turn, since it was last asked.
    pub offered: bool,
    pub word: Word,
    /// The round of the request that `word` answers.
    pub heard: u32,
    /// The last round that was sent.
    pub written: u32,
}

impl Seat {
    /// Gives up the present name, and its vote. The next letter tells the server.
    pub fn retire(&mut self) {
        let (word, retired) = (std::mem::take(&mut self.word), Some(self.unanswered > 0));
        *self =
            Self { epoch: self.epoch + 1, retired, word, heard: self.heard, written: self.written, ..Self::default() };
    }

    /// Gives up whatever the server may know, as its answer to all rounds up to this one.
    pub fn withdraw(&mut self, round: u32) {
        if self.known {
            self.retire();
        }
        (self.heard, self.word) = (round, Word::Gone);
    }

    /// Whether the server has nothing left to release.
    pub fn is_vacant(&self) -> bool {
        !self.known && self.retired.is_none()
    }

    fn name(claim: ClaimId, epoch: u64) -> ClaimId {
        ClaimId { serial: claim.serial << EPOCH_BITS | epoch & ((1 << EPOCH_BITS) - 1), ..claim }
    }

    /// Writes the release of the name before, if that is still due.
    pub fn write_retired(&self, request: &Request, round: u32, out: &mut Vec<Letter>) {
        if let Some(in_doubt) = self.retired {
            let (action, claim) =
                (Action::Release { in_doubt, repeat: false }, Self::name(request.claim, self.epoch - 1));
            out.push(Letter {
                request: Request { action, claim, keep: Duration::ZERO, ..request.clone() },
                round,
                bid: Bid::default(),
            });
        }
    }

    /// Writes `action`, on the terms of `request`.
    pub fn write(&mut self, request: &Request, mut action: Action, round: u32, bid: Bid, out: &mut Vec<Letter>) {
        self.write_retired(request, round, out);
        match &mut action {
            Action::Release { in_doubt, .. } if self.known => *in_doubt = self.unanswered > 0,
            Action::Release { .. } => return,
            _ => {
                (self.known, self.offered) = (true, false);
                self.unanswered += 1;
            }
        }
        let claim = Self::name(request.claim, self.epoch);
        out.push(Letter { request: Request { action, claim, ..request.clone() }, round, bid });
    }

    /// Takes the answer to a letter that left at `sent`. Returns whether it says that a vote was revoked.
    pub fn hear(&mut self, letter: &Letter, sent: Instant, answer: Answer) -> bool {
        let Letter { request, round, .. } = letter;
        let is_named = |epoch| request.claim == Self::name(parent(request.claim), epoch);
        let (is_present, is_retired) = (is_named(self.epoch), is_named(self.epoch.wrapping_sub(1)));
        if matches!(answer, Answer::Released) && is_retired {
            self.retired = None;
        }
        if !is_present {
            // The name was given up while this was on its way. Its round gets no other answer from this server.
            if *round > self.heard && !request.action.is_release() {
                (self.heard, self.word) = (*round, Word::Gone);
            }
            return false;
        }
        if !request.action.is_release() {
            self.unanswered -= 1;
        }
        if *round < self.heard {
            return false;
        }
        let (until, revoked) = (sent + request.lease, matches!(answer, Answer::Revoked) && self.vote.is_some());
        self.heard = *round;
        self.word = match (answer, request.action) {
            (Answer::Granted(grant), _) => {
                let seal = Seal { sequence: grant.tokens.start / TOKENS_PER_GRANT, permit: grant.permit };
                self.vote = Some(Vote { seal, drawn: seal.sequence, until });
                Word::Yes
            }
            (Answer::Renewed { .. }, Action::Renew { token, permit, .. }) => {
                let seal = Seal { sequence: token / TOKENS_PER_GRANT, permit };
                self.vote = self.vote.map(|vote| Vote { seal, until, ..vote });
                Word::Yes
            }
            (Answer::Queued { retry_after }, _) => {
                self.vote = None;
                Word::Queued(retry_after)
            }
            (Answer::Released, _) => {
                (self.known, self.vote) = (false, None);
                Word::Yes
            }
            (Answer::Failed(cause), _) => Word::Failed(cause),
            _ => {
                self.retire();
                Word::Gone
            }
        };
        revoked
    }

    /// The server could not be asked in this round, or did not answer.
    pub fn miss(&mut self, round: u32, cause: &StoreError) {
        if round > self.heard {
            (self.heard, self.word) = (round, Word::Failed(cause.clone()));
        }
    }
}
