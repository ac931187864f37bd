//! The next move on one line: which requests the line as it was read answers, and what to write for the rest.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant, SystemTime},
};

use lock_core::{Mode, StoreError};

use super::{
    entry::{Entry, Front, Record, State, refused},
    server::{MAX_WRITES, WRITES_PER_TRANSACTION, Write},
};
use crate::store::{Action, Answer, ClaimId, Client, Grant, PLACE, Request, ledger::REFUSAL};

/// How many reads a claim whose turn has come waits for a rival to give up a wrong guess at a permit.
const PERMIT_READS: usize = 6;

/// A request on its way to an answer.
pub(super) struct Ask<'a> {
    pub request: &'a Request,
    pub answer: Option<Answer>,
    /// The beat of its latest write. A line that shows it proves the write.
    wrote: Option<u64>,
}

impl<'a> Ask<'a> {
    pub fn new(request: &'a Request) -> Self {
        Self { request, answer: None, wrote: None }
    }
}

/// The circumstances of a plan.
#[derive(Clone, Copy)]
pub(super) struct Round<'a> {
    pub client: &'a Client,
    /// How often the line was read for these requests. At zero it is only remembered, and answers nothing.
    pub reads: usize,
    /// The life of a waiting entry.
    pub place: Duration,
    pub now: Instant,
}

/// Answers what can be answered, and returns the writes that bring the other requests nearer.
pub(super) fn plan(line: &mut [Entry], asks: &mut [Ask], round: Round) -> Vec<Write> {
    let mut requests = HashMap::new();
    let mut open: Vec<_> = asks.iter_mut().filter(|ask| ask.answer.is_none()).collect();
    // A remembered line may be from before the grant, and then `min_hold` would end as if it had only waited.
    let keeps = |request: &Request| request.action.is_release() && !request.keep.is_zero();
    open.retain(|ask| round.reads > 0 || !keeps(ask.request));
    // The requests of one claim take turns.
    open.retain(|ask| std::ptr::eq(*requests.entry(ask.request.claim).or_insert(ask.request), ask.request));

    let mut planner = Planner::new(line, &requests, round);
    for ask in open {
        let answer = match ask.request.action {
            Action::Acquire { .. } => planner.acquire(ask),
            Action::Renew { token, held_for, .. } => planner.renew(ask, token, held_for),
            Action::Release { in_doubt, .. } => planner.release(ask, in_doubt),
        };
        ask.answer = answer.filter(|_| round.reads > 0);
    }

    let mut writes = planner.writes;
    writes.truncate(MAX_WRITES);
    writes.chunks_mut(WRITES_PER_TRANSACTION).for_each(share_tokens);
    writes
}

/// Divides one transaction's block of tokens among the entries that it creates.
fn share_tokens(writes: &mut [Write]) {
    let created = writes.iter_mut().filter_map(|write| match write {
        Write::Create { record, .. } => Some(record),
        _ => None,
    });
    let created: Vec<_> = created.collect();
    let size = WRITES_PER_TRANSACTION / created.len().max(1);
    for (index, record) in created.into_iter().enumerate() {
        record.share = (index * size) as u8..((index + 1) * size) as u8;
    }
}

/// Where one entry stands.
#[derive(Clone, Copy, Default)]
struct Standing {
    /// In the front of the line as it was read. Only this can make a grant.
    in_front: bool,
    /// Gone already, or deleted by this plan.
    leaving: bool,
    /// In the front once those have left.
    has_turn: bool,
    /// How long until the first of the entries ahead lapses.
    next_lapse: Option<Duration>,
}

/// Which permit index a claim is to name.
enum Permit {
    Own(u32),
    Lowest,
    /// After a clash, since rivals that all took the lowest would meet again.
    Any,
}

struct Planner<'a> {
    line: &'a mut [Entry],
    standings: Vec<Standing>,
    /// Each claim's first entry. A later one comes from a request that was repeated.
    entries: HashMap<ClaimId, usize>,
    refused: HashSet<ClaimId>,
    /// The line without the entries that leave, and with those that this plan creates.
    front: Front,
    /// The count of permits that the key is in use with.
    permits: Option<u32>,
    /// How many entries name each permit index, as read.
    named: HashMap<u32, usize>,
    /// The indexes that stay in use, or that this plan takes.
    taken: HashSet<u32>,
    /// All indexes below this one are taken.
    first_free: u32,
    writes: Vec<Write>,
    round: Round<'a>,
}

impl<'a> Planner<'a> {
    fn new(line: &'a mut [Entry], requests: &HashMap<ClaimId, &Request>, round: Round<'a>) -> Self {
        let refused = refused(line);
        let mut planner = Self {
            standings: Vec::with_capacity(line.len()),
            line,
            entries: HashMap::new(),
            refused,
            front: Front::default(),
            permits: None,
            named: HashMap::new(),
            taken: HashSet::new(),
            first_free: 0,
            writes: Vec::new(),
            round,
        };
        let (mut as_read, mut next_lapse) = (Front::default(), None);
        for at in 0..planner.line.len() {
            let entry = &planner.line[at];
            let Record { claim, mode, permit, .. } = entry.record;
            let lapse = entry.lapses_in(round.now);
            let in_front = entry.takes_place() && as_read.join(mode);
            let is_first = entry.takes_place() && *planner.entries.entry(claim).or_insert(at) == at;
            let leaving = entry.gone || planner.must_go(entry, requests.get(&claim).copied(), is_first, in_front);
            if leaving && !entry.gone {
                planner.writes.push(Write::delete(entry));
            }
            if let Some(permit) = permit {
                *planner.named.entry(permit).or_default() += 1;
                planner.taken.extend((!leaving).then_some(permit));
            }
            let has_turn = !leaving && entry.takes_place() && planner.join(mode);
            planner.standings.push(Standing { in_front, leaving, has_turn, next_lapse });
            next_lapse = Some(lapse.min(next_lapse.unwrap_or(lapse)));
        }
        planner
    }

    fn must_go(&self, entry: &Entry, request: Option<&Request>, is_first: bool, in_front: bool) -> bool {
        let record = &entry.record;
        if entry.is_void(&self.refused) {
            return true;
        }
        let Some(request) = request.filter(|_| entry.takes_place()) else {
            return entry.overdue || self.round.reads > 0 && entry.lapses_in(self.round.now).is_zero();
        };
        !is_first
            || match request.action {
                Action::Acquire { .. } => self.round.reads > 0 && self.conflict(record.mode).is_some(),
                Action::Renew { .. } => false,
                Action::Release { .. } => {
                    request.keep.is_zero()
                        || entry.is_revoked_for(request)
                        || record.state == State::Waiting
                        || !in_front
                }
            }
    }

    fn join(&mut self, mode: Mode) -> bool {
        if let Mode::Permits(count) = mode {
            self.permits.get_or_insert(count);
        }
        self.front.join(mode)
    }

    fn conflict(&self, mode: Mode) -> Option<StoreError> {
        let (Mode::Permits(asked), Some(found)) = (mode, self.permits) else { return None };
        (asked != found).then(|| StoreError::permits_differ(asked, found))
    }

    fn acquire(&mut self, ask: &mut Ask) -> Option<Answer> {
        let request = ask.request;
        if self.refused.contains(&request.claim) {
            return Some(Answer::Gone);
        }
        let Some(&at) = self.entries.get(&request.claim) else {
            if let Some(conflict) = self.conflict(request.mode) {
                return Some(Answer::Failed(conflict));
            }
            // A wrong guess stays for its whole life if the process dies now, so `min_hold` makes none.
            let guess = self.join(request.mode) && request.keep.is_zero();
            let record = self.next_record(ask, guess, Permit::Lowest);
            self.create(record);
            return None;
        };

        let (standing, entry) = (self.standings[at], &self.line[at]);
        let Record { state, permit, beat, .. } = entry.record;
        let is_written = ask.wrote == Some(beat);
        let granted = entry.granted;
        // Of two claims that name one index, the later to write it reads the other's.
        let permit_is_own = granted || permit.is_none_or(|permit| self.named[&permit] == 1);
        match state {
            _ if standing.leaving => return None,
            _ if entry.is_revoked_for(request) => return Some(Answer::Revoked),
            State::Kept => return Some(Answer::Gone),
            State::Holding if is_written && standing.in_front && permit_is_own => {
                self.line[at].granted = true;
                let tokens = self.line[at].tokens();
                return Some(Answer::Granted(Grant { tokens, permit, valid_for: Some(request.lease) }));
            }
            State::Waiting if is_written && (!standing.has_turn || self.round.reads > PERMIT_READS) => {
                return Some(Answer::Queued { retry_after: standing.next_lapse.filter(|lapse| *lapse < PLACE / 2) });
            }
            _ => {}
        }
        let permit = match permit {
            Some(own) if permit_is_own => Permit::Own(own),
            None if self.round.reads <= 1 => Permit::Lowest,
            _ => Permit::Any,
        };
        let mut record = self.next_record(ask, standing.has_turn || granted, permit);
        let old = &self.line[at].record;
        record.share = old.share.clone();
        if record.state == old.state {
            (record.since, record.token) = (old.since, old.token);
        }
        self.writes.push(Write::update(&self.line[at], record));
        None
    }

    /// The record of a claim that holds if it has its turn and a permit is free, and waits otherwise.
    fn next_record(&mut self, ask: &mut Ask, has_turn: bool, permit: Permit) -> Record {
        let request = ask.request;
        let permit = match request.mode {
            Mode::Permits(count) if has_turn => self.pick(permit, count),
            _ => None,
        };
        self.taken.extend(permit);
        if has_turn && (permit.is_some() || !matches!(request.mode, Mode::Permits(_))) {
            Record { permit, ..self.record(ask, State::Holding, request.lease.max(request.keep)) }
        } else {
            self.record(ask, State::Waiting, self.round.place)
        }
    }

    fn pick(&mut self, permit: Permit, count: u32) -> Option<u32> {
        while self.taken.contains(&self.first_free) {
            self.first_free += 1;
        }
        let start = match permit {
            Permit::Own(own) => return Some(own),
            _ if self.first_free >= count => return None,
            Permit::Lowest => self.first_free,
            Permit::Any => rand::random_range(self.first_free..count),
        };
        Some((start..count).find(|index| !self.taken.contains(index)).unwrap_or(self.first_free))
    }

    fn renew(&mut self, ask: &mut Ask, token: i64, held_for: Duration) -> Option<Answer> {
        let request = ask.request;
        let holds = |entry: &&Entry| entry.record.state == State::Holding && entry.tokens().contains(&token);
        let Some(entry) = self.staying(request.claim).filter(holds) else { return Some(Answer::Gone) };
        if entry.is_revoked_for(request) {
            return Some(Answer::Revoked);
        }
        if ask.wrote == Some(entry.record.beat) {
            return Some(Answer::Renewed { valid_for: Some(request.lease) });
        }
        let new = self.record(ask, State::Holding, request.lease.max(request.keep));
        let (permit, share) = (entry.record.permit, entry.record.share.clone());
        let record = Record { permit, share, token: Some(token), since: new.since.saturating_sub(held_for), ..new };
        self.writes.push(Write::update(entry, record));
        None
    }

    fn release(&mut self, ask: &mut Ask, in_doubt: bool) -> Option<Answer> {
        let request = ask.request;
        let kept = self.staying(request.claim);
        if let Some(entry) = kept.filter(|entry| ask.wrote != Some(entry.record.beat)) {
            let beat = *ask.wrote.insert(rand::random());
            let record = Record { state: State::Kept, beat, life: request.keep, ..entry.record.clone() };
            // A refusal would void the entry as it is now, so that comes afterwards.
            self.writes.push(Write::update(entry, record));
            return None;
        }
        let is_cleared = kept.is_some() || !self.entries.contains_key(&request.claim);
        if in_doubt && !self.refused.contains(&request.claim) {
            let record = Record { state: State::Refusal, beat: rand::random(), ..Record::new(request.claim, REFUSAL) };
            self.create(record);
            return None;
        }
        is_cleared.then_some(Answer::Released)
    }

    fn staying(&self, claim: ClaimId) -> Option<&Entry> {
        self.entries.get(&claim).filter(|at| !self.standings[**at].leaving).map(|at| &self.line[*at])
    }

    fn record(&self, ask: &mut Ask, state: State, life: Duration) -> Record {
        let request = ask.request;
        Record {
            state,
            beat: *ask.wrote.insert(rand::random()),
            life,
            mode: request.mode,
            since: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            host: self.round.client.host.clone(),
            pid: self.round.client.pid,
            origin: request.origin.to_string(),
            ..Record::new(request.claim, request.lease)
        }
    }

    /// Every try has a name of its own, so a late write can never hit a later entry of the same claim.
    fn create(&mut self, record: Record) {
        self.writes.push(Write::Create { name: format!("{}-{:x}", record.claim, record.beat).into(), record });
    }
}
