//! One claim's votes, and what they add up to. Nothing here does I/O or reads a clock.
//!
//! Each request of the manager starts a *round*. An answer to that round or a later one counts for it, so a
//! slow server is only ever sent the latest.
//!
//! - **Order.** Every server orders its line by the claim's *rank*: when it first asked. A claim that is short
//!   of a majority gives its votes back and asks again in one step. So the oldest claim keeps its votes and
//!   gets the others', however they were split.
//! - **Sealing.** A grant needs a majority that has one [`Seal`] on record, with a sequence no lower than any
//!   of them drew. The next majority shares a server with it, and so draws a higher one.
//! - **Mending.** A holder asks the servers that it lacks with each renewal, at the head of their lines, so
//!   that it outlives any minority. It gives up a vote for another permit than its own, which nobody could use.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use lock_core::{Mode, StoreError};
use smallvec::{SmallVec, smallvec};

use super::{
    majority::{no_majority, quorum},
    seat::{Letter, Seal, Seat, Vote, Word},
};
use crate::store::{Action, Answer, Grant, Request, TOKENS_PER_GRANT, redis::Bid};

/// How far a holder's rank is ahead of its claim's, in milliseconds.
const HOLDERS_LEAD: u32 = 1 << 30;
/// How many times a claim in a split asks again before it takes the key for busy. The pauses start at a
/// millisecond, and double.
const SPLIT_TRIES: u32 = 7;
/// The same for a claim that has not heard from every server, and so may be in a split.
const UNHEARD_TRIES: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Stage {
    Voting,
    Sealing(Seal),
    Won(Seal),
    Released,
}

pub(super) enum Verdict {
    /// More servers have to answer.
    Open,
    /// A new round has begun, and has to be sent.
    Again,
    Final(Answer),
    /// Final, and a round that only gives votes back has to be sent.
    Withdrawn(Answer),
}

pub(super) struct Ballot {
    /// The manager's latest.
    pub request: Request,
    pub round: u32,
    /// When that request came.
    pub asked: Instant,
    /// Whether a holder has been told to renew early, to mend its grant, and how often.
    mending: bool,
    mends: u32,
    bid: Bid,
    stage: Stage,
    seats: SmallVec<[Seat; 3]>,
    /// Whether the last verdict was a no.
    beaten: bool,
    /// Whether it has had a minority of the votes, and how often it has been told no, since it was last woken.
    split: bool,
    tries: u32,
    /// The last round that only gives votes back.
    withdrawal: u32,
    revoked: bool,
}

impl Ballot {
    /// `rank` is the low bits of the servers' time, in milliseconds.
    pub fn new(request: Request, servers: usize, rank: u32, now: Instant) -> Self {
        Self {
            bid: Bid { rank, permit: any_permit(request.mode), insists: false },
            request,
            round: 0,
            asked: now,
            mending: false,
            mends: 0,
            stage: Stage::Voting,
            seats: smallvec![Seat::default(); servers],
            beaten: false,
            split: false,
            tries: 0,
            withdrawal: 0,
            revoked: false,
        }
    }

    /// Starts a round for a request of the manager.
    pub fn begin(&mut self, request: &Request, now: Instant) {
        let is_release = request.action.is_release();
        if self.stage == Stage::Released && !is_release {
            return;
        }
        if self.round > 0 {
            (self.request, self.asked) = (request.clone(), now);
        }
        self.round += 1;
        if is_release {
            self.stage = Stage::Released;
        } else if std::mem::take(&mut self.beaten) && self.stage == Stage::Voting && !self.is_favoured() {
            self.give_votes_back();
        }
    }

    /// Writes what this round has to say to one server, unless another link has. The link that is ready first
    /// takes it: one that waited for its own round might always find that overtaken.
    pub fn write(&mut self, server: usize, now: Instant, out: &mut Vec<Letter>) {
        let seat = &mut self.seats[server];
        if std::mem::replace(&mut seat.written, self.round) == self.round {
            return;
        }
        if self.withdrawal == self.round {
            return seat.write_retired(&self.request, self.round, out);
        }
        // A server that has just lost its data believes any renewal, so one must not be sent for a lapsed vote.
        let has_lapsed = |vote: Vote| self.stage != Stage::Released && vote.until <= now;
        let is_wrong = |vote: Vote| matches!(self.stage, Stage::Won(seal) if seal.permit != vote.seal.permit);
        if seat.vote.is_some_and(|vote| has_lapsed(vote) || is_wrong(vote)) {
            seat.retire();
        }
        let action = match (self.stage, self.request.action) {
            (Stage::Released, action) => action,
            (Stage::Won(_), renew @ Action::Renew { .. }) if seat.vote.is_some() => renew,
            (Stage::Sealing(seal) | Stage::Won(seal), _) if seat.vote.is_some() => {
                Action::Renew { token: seal.sequence * TOKENS_PER_GRANT, permit: seal.permit, held_for: Duration::ZERO }
            }
            _ => Action::Acquire { attempt: self.round },
        };
        let bid = match self.stage {
            Stage::Won(Seal { permit, .. }) => Bid {
                rank: self.bid.rank.wrapping_sub(HOLDERS_LEAD),
                permit: permit.unwrap_or(0),
                insists: permit.is_some(),
            },
            _ => self.bid,
        };
        seat.write(&self.request, action, self.round, bid, out);
    }

    pub fn hear(&mut self, server: usize, letter: &Letter, sent: Instant, answer: Answer) {
        // The permit that it was refused may be free soon: another holder is giving up a wrong vote for it.
        self.mending &= !matches!(answer, Answer::Gone);
        // A seal's letter has the grant's first token, whose holder may have handed it on.
        let is_for_holder = match (letter.request.action, self.request.action) {
            (Action::Renew { token, .. }, Action::Renew { token: latest, .. }) => token == latest,
            _ => false,
        };
        self.revoked |= self.seats[server].hear(letter, sent, answer) && is_for_holder;
    }

    pub fn miss(&mut self, server: usize, round: u32, cause: &StoreError) {
        self.seats[server].miss(round, cause);
    }

    /// Takes a server's word that the claim's turn has come. Returns whether the manager should act.
    pub fn pushed(&mut self, server: usize) -> bool {
        self.seats[server].offered = true;
        match self.stage {
            Stage::Voting if self.is_favoured() => {
                (self.split, self.tries) = (false, 0);
                true
            }
            Stage::Won(_) => self.mending,
            _ => false,
        }
    }

    /// Whether the holder should renew now, since some server lacks its grant or has other terms for it.
    /// It rests for `pause` first, and for twice as long each time.
    pub fn starts_mending(&mut self, now: Instant, pause: Duration) -> bool {
        let lacks = |seal| self.seats.iter().any(|seat| !has(seat, seal));
        let is_due = !self.mending && now > self.asked + pause * (1 << self.mends.min(16));
        let starts = is_due && matches!(self.stage, Stage::Won(seal) if lacks(seal));
        self.mending |= starts;
        self.mends += u32::from(starts);
        starts
    }

    pub fn is_released(&self) -> bool {
        self.stage == Stage::Released
    }

    pub fn is_vacant(&self, server: usize) -> bool {
        self.seats[server].is_vacant()
    }

    /// Whether it is released everywhere, and no late request of the manager has to be refused.
    pub fn is_over(&self) -> bool {
        matches!(self.request.action, Action::Release { in_doubt: false, .. }) && self.seats.iter().all(Seat::is_vacant)
    }

    /// What the answers so far mean for the manager's `action`, which began the round `since`.
    pub fn verdict(&mut self, action: Action, since: u32) -> Verdict {
        match (action, self.stage) {
            (Action::Release { .. }, _) => self.release(since),
            (Action::Acquire { .. }, Stage::Voting) => self.count(since),
            (_, Stage::Won(_)) if self.revoked => Verdict::Final(Answer::Revoked),
            (Action::Acquire { .. }, Stage::Sealing(seal) | Stage::Won(seal)) => self.confirm(seal, since),
            (Action::Renew { .. }, Stage::Won(seal)) => self.renew(seal, since),
            _ => Verdict::Final(Answer::Gone),
        }
    }

    fn count(&mut self, since: u32) -> Verdict {
        let seals: SmallVec<[_; 5]> = self.votes(since).map(|vote| vote.seal).collect();
        let quorum = self.quorum();
        if seals.len() >= quorum {
            let agreed = seals.iter().find(|seal| seals.iter().filter(|other| other == seal).count() >= quorum);
            let Some(&seal) = agreed else {
                self.stage = Stage::Sealing(choose(&seals));
                self.round += 1;
                return Verdict::Again;
            };
            return self.win(seal);
        }
        let failed = self.failures(since).count();
        if failed > self.seats.len() - quorum {
            self.beaten = true;
            self.fail(since)
        } else if self.words(since).count() - failed >= quorum {
            Verdict::Final(self.lose(since))
        } else {
            Verdict::Open
        }
    }

    fn confirm(&mut self, seal: Seal, since: u32) -> Verdict {
        // A server that drew a higher sequence may have had another holder in between.
        let counts = |vote: &Vote| vote.drawn <= seal.sequence;
        let is_sealed = |seat: &Seat| seat.heard >= since && matches!(seat.word, Word::Yes) && has(seat, seal);
        let voters = self.seats.iter().filter(|seat| seat.vote.as_ref().is_some_and(counts));
        if voters.clone().filter(|seat| is_sealed(seat)).count() >= self.quorum() {
            self.win(seal)
        } else if voters.filter(|seat| is_sealed(seat) || seat.heard < self.round).count() >= self.quorum() {
            Verdict::Open
        } else if self.stage == Stage::Won(seal) {
            Verdict::Final(Answer::Gone)
        } else {
            // The votes go back now, and not with the next ask: claims that each kept a different permit on
            // each server while they paused would block one another for ever.
            let answer = self.lose(since);
            // Servers that have missed different holders can each lack the index that another offers.
            (self.stage, self.bid.permit) = (Stage::Voting, any_permit(self.request.mode));
            self.round += 1;
            self.withdrawal = self.round;
            self.seats.iter_mut().for_each(|seat| seat.withdraw(self.round));
            Verdict::Withdrawn(answer)
        }
    }

    fn win(&mut self, seal: Seal) -> Verdict {
        self.stage = Stage::Won(seal);
        Verdict::Final(Answer::Granted(Grant::new(seal.sequence, seal.permit, Some(self.request.lease))))
    }

    /// If all the claims of a split gave up at once, none would get the free key. So each goes on for a while.
    fn lose(&mut self, since: u32) -> Answer {
        let has_vote = self.seats.iter().any(|seat| seat.vote.is_some() || matches!(seat.word, Word::Gone));
        let unheard = self.seats.iter().any(|seat| seat.heard == 0);
        let pause = Duration::from_millis(1 << self.tries.min(9));
        (self.beaten, self.split, self.tries) = (true, self.split || has_vote, self.tries.saturating_add(1));
        if self.split && self.tries <= SPLIT_TRIES || unheard && self.tries <= UNHEARD_TRIES {
            return Answer::Undecided { retry_after: pause };
        }
        let advice = self.words(since).filter_map(|word| if let Word::Queued(wait) = word { *wait } else { None });
        Answer::Queued { retry_after: advice.chain(has_vote.then_some(pause)).min() }
    }

    /// A new vote counts too: nobody else can have had a majority while the last term lasts.
    fn renew(&self, seal: Seal, since: u32) -> Verdict {
        let held = self.votes(since).filter(|vote| vote.seal.permit == seal.permit).count();
        let gone = self.words(since).filter(|word| matches!(word, Word::Gone)).count();
        let (open, spare) = (self.seats.len() - self.words(since).count(), self.seats.len() - self.quorum());
        if held >= self.quorum() {
            Verdict::Final(Answer::Renewed { valid_for: Some(self.request.lease) })
        } else if gone > spare {
            Verdict::Final(Answer::Gone)
        } else if held + open >= self.quorum() || gone > 0 && gone + open > spare {
            Verdict::Open
        } else {
            self.fail(since)
        }
    }

    fn release(&self, since: u32) -> Verdict {
        let (vacant, taken): (SmallVec<[_; 5]>, SmallVec<[_; 5]>) = self.seats.iter().partition(|it| it.is_vacant());
        let told = vacant.iter().filter(|seat| seat.heard >= since && matches!(seat.word, Word::Yes)).count();
        if told < self.quorum() && taken.iter().any(|seat| seat.heard < since) {
            Verdict::Open
        } else if vacant.len() >= self.quorum() {
            Verdict::Final(Answer::Released)
        } else {
            self.fail(since)
        }
    }

    fn fail(&self, since: u32) -> Verdict {
        Verdict::Final(Answer::Failed(no_majority(self.seats.len(), self.failures(since))))
    }

    fn give_votes_back(&mut self) {
        self.seats.iter_mut().filter(|seat| seat.vote.is_some()).for_each(Seat::retire);
    }

    /// Whether a majority has voted for it or would.
    fn is_favoured(&self) -> bool {
        self.seats.iter().filter(|seat| seat.vote.is_some() || seat.offered).count() >= self.quorum()
    }

    fn quorum(&self) -> usize {
        quorum(self.seats.len())
    }

    fn words(&self, since: u32) -> impl Iterator<Item = &Word> {
        self.seats.iter().filter(move |seat| seat.heard >= since).map(|seat| &seat.word)
    }

    fn votes(&self, since: u32) -> impl Iterator<Item = Vote> {
        let said_yes = move |seat: &&Seat| seat.heard >= since && matches!(seat.word, Word::Yes);
        self.seats.iter().filter(said_yes).filter_map(|seat| seat.vote)
    }

    fn failures(&self, since: u32) -> impl Iterator<Item = &StoreError> {
        self.words(since).filter_map(|word| if let Word::Failed(cause) = word { Some(cause) } else { None })
    }
}

/// The highest sequence, and the permit that most servers have offered.
fn choose(seals: &[Seal]) -> Seal {
    let permits = seals.iter().filter_map(|seal| seal.permit);
    let permit = permits.clone().max_by_key(|index| (permits.clone().filter(|other| other == index).count(), *index));
    Seal { sequence: seals.iter().map(|seal| seal.sequence).max().unwrap_or(0), permit }
}

fn any_permit(mode: Mode) -> u32 {
    if let Mode::Permits(count) = mode { rand::random_range(0..count) } else { 0 }
}

fn has(seat: &Seat, seal: Seal) -> bool {
    seat.vote.is_some_and(|vote| vote.seal == seal)
}
