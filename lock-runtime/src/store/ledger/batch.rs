//! Carries out one key's requests in a few passes over its ledger, however many they are.
//!
//! Claims keep their positions meanwhile: one that goes is *struck*, by giving it the end zero, and is removed last.

use std::{fmt::Write, time::Duration};

use lock_core::{Mode, Occupancy, StoreError};
use smallvec::SmallVec;

use super::{
    Context, Ledger, Micros, PLACE_SLACK, REFUSAL, after,
    record::{Holder, Place, Refusal, Revoked},
};
use crate::store::{Action, Answer, ClaimId, Grant, PLACE, Request};

/// One for each request, in its position.
type Answers = SmallVec<[Answer; 2]>;

/// The positions of one claim in the ledger's lists.
#[derive(Default)]
struct Standing {
    holder: Option<usize>,
    place: Option<usize>,
    refusal: Option<usize>,
}

struct Batch<'a> {
    ledger: &'a mut Ledger,
    context: Context<'a>,
    /// Each place before this one goes together with the holders and with the others.
    front: usize,
    /// Counts the holders, and the places before `front`.
    occupancy: Occupancy,
    /// A mode that is known to contradict no claim.
    agreed: Option<Mode>,
    /// Some of the lowest permit indexes that no holder has, the lowest last.
    free: Vec<u32>,
    /// Room for the text of a request's origin.
    origin: String,
}

impl Ledger {
    /// Carries out the requests in order. For a new grant, `draw` gives the sequence for [`Grant::new`].
    ///
    /// With `polling`, waiters are told to ask again unprompted, after that many times the [`pause`].
    pub fn apply_all<'a>(
        &mut self,
        requests: impl Iterator<Item = &'a Request> + Clone,
        context: Context<'_>,
        polling: Option<u32>,
        mut draw: impl FnMut() -> Result<i64, StoreError>,
    ) -> Answers {
        let mut claims: SmallVec<[ClaimId; 2]> = requests.clone().map(|request| request.claim).collect();
        claims.sort_unstable();
        claims.dedup();
        let find = |claim: &ClaimId| claims.binary_search(claim).ok();
        let mut standings: SmallVec<[Standing; 2]> = claims.iter().map(|_| Standing::default()).collect();
        for (at, holder) in self.holders.iter().enumerate() {
            find(&holder.claim).into_iter().for_each(|own| standings[own].holder = Some(at));
        }
        for (at, place) in self.line.iter().enumerate() {
            find(&place.claim).into_iter().for_each(|own| standings[own].place = Some(at));
        }
        for (at, refusal) in self.refusals.iter().enumerate() {
            find(&refusal.claim).into_iter().for_each(|own| standings[own].refusal = Some(at));
        }

        let occupancy = self.holders.iter().map(|holder| holder.mode).collect();
        let (agreed, free, origin) = Default::default();
        let mut batch = Batch { ledger: self, context, front: 0, occupancy, agreed, free, origin };
        let (mut answers, mut queued) = (Answers::new(), Vec::new());
        for request in requests {
            let standing = &mut standings[find(&request.claim).expect("each request's claim is listed")];
            let answer = batch.apply(request, standing, &mut draw);
            if let (Answer::Queued { .. }, Some(place)) = (&answer, standing.place) {
                queued.push((place, answers.len()));
            }
            answers.push(answer);
        }
        self.holders.retain(|holder| holder.ends_at() > 0);
        if !queued.is_empty() {
            self.advise(queued, &mut answers, context.now, polling);
        }
        self.line.retain(|place| place.until > 0);
        answers
    }

    /// Tells the claims that are `queued`, as the positions of their places and answers, when to ask again.
    fn advise(&self, mut queued: Vec<(usize, usize)>, answers: &mut [Answer], now: Micros, polling: Option<u32>) {
        queued.sort_unstable();
        let moved = self.holders.iter().map(|holder| holder.since).max().unwrap_or(now);
        let mut first_end = self.holders.iter().map(Holder::ends_at).min().unwrap_or(Micros::MAX);
        let (mut passed, mut ahead) = (0, 0);
        for (at, answer) in queued {
            for place in self.line[passed..at].iter().filter(|place| place.until > 0) {
                (first_end, ahead) = (first_end.min(place.until), ahead + 1);
            }
            passed = at;
            let lapse = Some(Duration::from_micros(first_end.saturating_sub(now).max(1000)));
            let poll = polling.map(|times| times * pause(now.saturating_sub(moved.max(self.line[at].since)), ahead));
            let retry_after = lapse.filter(|wait| *wait < PLACE / 2).into_iter().chain(poll).min();
            answers[answer] = Answer::Queued { retry_after };
        }
    }
}

/// The time between a waiter's polls: short while the line moves and few are `ahead`, and with jitter.
fn pause(still_for: Micros, ahead: u64) -> Duration {
    let pause = (still_for / 16 + ahead * 1000).clamp(500, 50_000);
    Duration::from_micros(rand::random_range(pause / 2..=pause))
}

impl Batch<'_> {
    fn apply(
        &mut self,
        request: &Request,
        standing: &mut Standing,
        draw: impl FnOnce() -> Result<i64, StoreError>,
    ) -> Answer {
        let (Context { now, leases, .. }, holders) = (self.context, &self.ledger.holders);
        match (request.action, standing.holder) {
            (Action::Release { in_doubt, .. }, _) => self.release(request, standing, in_doubt),
            (Action::Acquire { .. }, None) if standing.refusal.is_some() => Answer::Gone,
            (Action::Acquire { .. }, None) => self.acquire(request, standing, draw).unwrap_or_else(Answer::Failed),
            (Action::Renew { .. }, None) => Answer::Gone,
            (_, Some(at)) if holders[at].ended => Answer::Gone,
            (action, Some(at)) if holders[at].revoked.covers(action, holders[at].token()) => Answer::Revoked,
            (Action::Acquire { .. }, Some(at)) => self.grant(at, request),
            (Action::Renew { token, held_for, .. }, Some(at)) => {
                let holder = self.extend(at, request);
                holder.revoked = Revoked::No;
                if token > holder.token() && holder.tokens().contains(&token) {
                    holder.hand_overs = token - holder.tokens().start;
                    holder.since = now.saturating_sub(after(0, held_for));
                }
                Answer::Renewed { valid_for: leases.then_some(request.lease) }
            }
        }
    }

    fn acquire(
        &mut self,
        request: &Request,
        standing: &mut Standing,
        draw: impl FnOnce() -> Result<i64, StoreError>,
    ) -> Result<Answer, StoreError> {
        let (claim, mode, now) = (request.claim, request.mode, self.context.now);
        self.check_count(mode)?;
        self.advance_front();
        let line = &mut self.ledger.line;
        let admitted = match standing.place {
            Some(at) => at < self.front,
            None => self.front == line.len() && self.occupancy.admits(mode),
        };
        if !admitted {
            let until = after(now, PLACE + PLACE_SLACK);
            match standing.place.map(|at| &mut line[at]) {
                Some(place) if place.until < after(now, PLACE) => place.until = until,
                Some(_) => {}
                None => {
                    standing.place = Some(line.len());
                    line.push(Place { claim, mode, since: now, until });
                }
            }
            return Ok(Answer::Queued { retry_after: None });
        }

        let sequence = draw()?;
        let permit = matches!(mode, Mode::Permits(_)).then(|| self.free_permit());
        self.leave_line(standing);
        self.occupancy.add(mode);
        let at = *standing.holder.insert(self.ledger.holders.len());
        self.ledger.holders.push(Holder::new(claim, mode, permit, sequence, now));
        Ok(self.grant(at, request))
    }

    /// All permits of a key are of one count.
    fn check_count(&mut self, mode: Mode) -> Result<(), StoreError> {
        if let Mode::Permits(asked) = mode
            && self.agreed != Some(mode)
        {
            let holders = self.ledger.holders.iter().filter(|holder| holder.ends_at() > 0).map(|holder| holder.mode);
            let places = self.ledger.line.iter().filter(|place| place.until > 0).map(|place| place.mode);
            if let Some(Mode::Permits(found)) = holders.chain(places).find(|other| other.contradicts(mode)) {
                return Err(StoreError::permits_differ(asked, found));
            }
            self.agreed = Some(mode);
        }
        Ok(())
    }

    fn advance_front(&mut self) {
        for place in &self.ledger.line[self.front..] {
            match place.until {
                0 => {}
                _ if self.occupancy.admits(place.mode) => self.occupancy.add(place.mode),
                _ => break,
            }
            self.front += 1;
        }
    }

    fn leave_line(&mut self, standing: &mut Standing) {
        if let Some(at) = standing.place.take() {
            self.ledger.line[at].until = 0;
            if at < self.front {
                self.occupancy.remove(self.ledger.line[at].mode);
            }
        }
    }

    /// The lowest index that no holder has.
    fn free_permit(&mut self) -> u32 {
        if self.free.is_empty() {
            // Over half of these are free, so a batch seldom looks again.
            let mut taken = vec![false; 2 * self.ledger.holders.len() + 1];
            for permit in self.ledger.holders.iter().filter_map(|holder| holder.permit) {
                taken.get_mut(permit as usize).into_iter().for_each(|taken| *taken = true);
            }
            self.free.extend((0..taken.len() as u32).rev().filter(|index| !taken[*index as usize]));
        }
        self.free.pop().expect("there are more indexes than holders")
    }

    fn grant(&mut self, at: usize, request: &Request) -> Answer {
        let valid_for = self.context.leases.then_some(request.lease);
        let holder = self.extend(at, request);
        Answer::Granted(Grant::new(holder.sequence, holder.permit, valid_for))
    }

    fn extend(&mut self, at: usize, request: &Request) -> &mut Holder {
        let Context { client, now, leases, head_only } = self.context;
        if !head_only {
            self.origin.clear();
            _ = write!(self.origin, "{}", request.origin);
            self.ledger.holders[at].caller = self.ledger.intern(client, &self.origin);
        }
        let holder = &mut self.ledger.holders[at];
        // A request that was overtaken must not cut short what a later one was promised.
        holder.until = holder.until.max(leases.then(|| after(now, request.lease)));
        holder.keep(request.keep, now);
        holder
    }

    fn release(&mut self, request: &Request, standing: &mut Standing, in_doubt: bool) -> Answer {
        let now = self.context.now;
        self.leave_line(standing);
        if let Some(holder) = standing.holder.map(|at| &mut self.ledger.holders[at]) {
            holder.ended = true;
            holder.keep(if holder.is_revoked() { Duration::ZERO } else { request.keep }, now);
            if holder.ends_at() == 0 {
                (standing.holder, holder.permit, holder.caller) = (None, None, usize::MAX);
                self.occupancy.remove(holder.mode);
                self.free.clear();
            }
        }
        if in_doubt {
            let (refusals, until) = (&mut self.ledger.refusals, after(now, REFUSAL));
            match standing.refusal {
                Some(at) => refusals[at].until = until,
                None => {
                    standing.refusal = Some(refusals.len());
                    refusals.push(Refusal { claim: request.claim, until });
                }
            }
        }
        Answer::Released
    }
}
