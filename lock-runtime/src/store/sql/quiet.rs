//! The quiet period: after the database may have lost locks, nothing new is granted until their leases are over.
//!
//! One row, the [`Mark`], names the server that it was written on and the longest lease in use. A client *reviews* it
//! on each new session, with each sweep, and when the server's clock has jumped. A session works only on the
//! [server](Session::server) where it began, so no grant reaches another server ahead of a review.

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use super::{
    clock::{JUMP, Now},
    server::Server,
    session::{NEVER, Row, Rows, Session, Swap, Write},
};
use crate::store::{
    HealthState, StoreError, StoreErrorKind,
    ledger::{Micros, after},
};

/// The mark's row. No key has this name, since no text has the byte.
const NAME: &[u8] = &[0xFF];
/// Goes up with any change to the fields of [`Mark`] or [`Pause`], which are stored in the postcard format.
const VERSION: u8 = 1;
/// A lease stays on record for one or two of these. It is longer than any lease.
const TERM: Duration = Duration::from_secs(600);
const MOST_ROUNDS: usize = 8;

#[derive(Clone, Default, Serialize, Deserialize)]
struct Mark {
    server: Option<String>,
    /// The longest lease in this term, and in the last.
    leases: [Micros; 2],
    term_ends: Micros,
    pause: Pause,
}

/// The latest quiet period.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Pause {
    since: Micros,
    span: Micros,
    /// Whether its cause is a jump of the clock, and not a failover.
    jumped: bool,
}

impl Pause {
    fn end(&self) -> Micros {
        self.since.saturating_add(self.span)
    }

    /// The one that ends later. One from the future began before the clock was set back, and begins again.
    fn or_later(self, other: Self, now: Micros) -> Self {
        let [own, other] =
            [self, other].map(|it| if it.since > after(now, JUMP) { Self { since: now, ..it } } else { it });
        if other.end() > own.end() { other } else { own }
    }
}

/// What one client knows of the mark, and has yet to tell it.
pub(super) struct Quiet {
    /// False under `quiet_period=off`. The client still keeps the mark, for the others.
    pub heeded: bool,
    default_lease: Duration,
    /// The longest lease that was asked for since the last review.
    asked: Duration,
    known: Option<Mark>,
    /// How many of the clock's jumps have been reviewed.
    jumps: u64,
}

impl Quiet {
    pub fn new(heeded: bool, default_lease: Duration) -> Self {
        Self { heeded, default_lease, asked: default_lease, known: None, jumps: 0 }
    }

    pub fn note(&mut self, lease: Duration) {
        self.asked = self.asked.max(lease);
    }

    /// Whether a review must come before a grant through `session`.
    pub fn is_due(&self, session: &dyn Session, now: Now) -> bool {
        let known = self.known.as_ref().and_then(|mark| mark.server.as_deref());
        now.jumps > self.jumps || session.server().is_some_and(|server| Some(server) != known)
    }

    pub fn state(&self, now: Now) -> HealthState {
        let mut pause = self.known.as_ref().map(|mark| mark.pause).unwrap_or_default();
        if now.jumps > self.jumps {
            pause = Pause { since: now.latest, span: after(0, self.asked), jumped: true };
        }
        if !self.heeded || pause.span == 0 || pause.end() <= now.earliest {
            return HealthState::Ready;
        }
        let event =
            if pause.jumped { "the database's clock has jumped forward" } else { "the database had a failover" };
        HealthState::Quiet {
            until: SystemTime::now() + Duration::from_micros(pause.end() - now.earliest),
            cause: format!(
                "{event}, so locks may be lost and their leases must run out first; `quiet_period=off` accepts the risk"
            ),
        }
    }

    /// What the mark should be, given what is `stored` on `server`.
    fn revise(&self, stored: Option<Mark>, server: Option<&str>, Now { latest: now, jumps, .. }: Now) -> Mark {
        let first = Mark { pause: Pause { since: now, ..Pause::default() }, ..Mark::default() };
        let mut mark = stored.or_else(|| self.known.clone()).unwrap_or(first);
        let known = self.known.clone().unwrap_or_else(|| mark.clone());
        let asked = after(0, self.asked);
        let span = mark.leases.into_iter().chain(known.leases).fold(asked, Micros::max);
        let is_foreign = |mark: &Mark| mark.server.as_deref().zip(server).is_some_and(|(old, new)| old != new);
        // Where another client has found it first, that one may not have known of the longest lease.
        let since = |is_on_record| if is_on_record { mark.pause.since } else { now };
        let found = if is_foreign(&mark) || is_foreign(&known) {
            Pause { since: since(!is_foreign(&mark) && mark.pause.since > known.pause.since), span, jumped: false }
        } else if self.heeded && jumps > self.jumps {
            Pause { since: since(mark.pause.jumped && after(mark.pause.since, JUMP) >= now), span, jumped: true }
        } else {
            Pause::default()
        };
        mark.pause = mark.pause.or_later(known.pause, now).or_later(found, now);
        mark.server = server.map(String::from).or(mark.server);
        if now >= mark.term_ends {
            (mark.leases, mark.term_ends) = ([0, mark.leases[0]], after(now, TERM));
        }
        mark.leases[0] = mark.leases[0].max(asked);
        mark
    }

    /// Takes in a mark that is stored, and covers these many `jumps` and the lease `asked`.
    fn adopt(&mut self, mut mark: Mark, jumps: u64, asked: Duration, now: Micros) {
        // Reviews run side by side, and an older one may end last.
        if let Some(known) = &self.known {
            mark.pause = mark.pause.or_later(known.pause, now);
            if known.term_ends == mark.term_ends {
                mark.leases = [0, 1].map(|term| mark.leases[term].max(known.leases[term]));
            }
        }
        (self.known, self.jumps) = (Some(mark), self.jumps.max(jumps));
        if self.asked == asked {
            self.asked = self.default_lease;
        }
    }
}

/// Reads the mark and the server's clock, and writes the mark only if it is out of date.
pub(super) async fn review(server: &Server, session: &mut dyn Session) -> Result<(), StoreError> {
    let mut rows = server.read(session, vec![NAME]).await?;
    for _ in 0..MOST_ROUNDS {
        let (old, now) = (rows.remove(NAME).unwrap_or_default(), server.now());
        let (mark, asked) = {
            let quiet = server.quiet.lock();
            (quiet.revise(decode(&old.record)?, session.server(), now), quiet.asked)
        };
        let record = postcard::to_extend(&mark, vec![VERSION]).expect("a mark has nothing that postcard refuses");
        if record != old.record {
            let mask = rand::random_range(1..=i64::MAX);
            let row = Row { version: old.version ^ mask, sequence: 0, record };
            let writes = vec![Write { name: NAME, row: &row, ends_at: NEVER, splice: None, woken: &[] }];
            // It need not be durable: a grant that follows makes it so, and a failover that a crash hides is found again.
            let swap = Swap { writes, mask, base: i64::MAX, window: 0..NEVER, ..Swap::default() };
            rows = match server.exchange(session, &swap).await {
                // A user who may only read can look, and is granted nothing.
                Err(error) if error.kind() == StoreErrorKind::Setting => Rows::new(),
                outcome => outcome?.0,
            };
        }
        if rows.is_empty() {
            server.quiet.lock().adopt(mark, now.jumps, asked, server.now().latest);
            return Ok(());
        }
    }
    Err(StoreError::unavailable("other clients kept changing the lock table's mark"))
}

fn decode(record: &[u8]) -> Result<Option<Mark>, StoreError> {
    let Some((version, body)) = record.split_first() else { return Ok(None) };
    let mark = postcard::from_bytes(body).ok().filter(|_| *version == VERSION);
    mark.map(Some).ok_or_else(|| StoreError::unavailable("the lock table's mark is damaged, or of a newer format"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_lease_stays_on_record_for_a_term_at_least_and_then_lapses() {
        let [short, long] = [10, 300].map(Duration::from_secs);
        let review = |lease, stored, server, terms: u32| {
            let now = Now { latest: after(0, terms * TERM), ..Now::default() };
            Quiet::new(true, lease).revise(stored, Some(server), now)
        };
        let mut mark = review(long, None, "old", 0);
        assert_eq!(mark.pause.span, 0, "a first start is not quiet");
        for (term, lease) in [(1, long), (2, short)] {
            mark = review(short, Some(mark), "old", term);
            assert_eq!(review(short, Some(mark.clone()), "new", term).pause.span, after(0, lease));
        }
    }

    fn at(seconds: u64) -> Now {
        Now { earliest: seconds * 1_000_000, latest: seconds * 1_000_000, ..Now::default() }
    }

    fn client(known: &Mark) -> Quiet {
        Quiet { known: Some(known.clone()), ..Quiet::new(true, Duration::from_secs(10)) }
    }

    #[test]
    fn return_to_a_server_whose_mark_is_older_than_the_failover_is_quiet_too() {
        let old = Quiet::new(true, Duration::from_secs(10)).revise(None, Some("old"), at(0));
        let new = client(&old).revise(Some(old.clone()), Some("new"), at(100));
        assert_eq!(client(&old).revise(Some(new.clone()), Some("new"), at(105)).pause.end(), at(110).latest);
        assert_eq!(client(&new).revise(Some(old), Some("old"), at(200)).pause.end(), at(210).latest);
    }

    #[test]
    fn jump_is_recorded_once_by_a_crowd_and_not_by_a_client_that_has_opted_out() {
        let old = Quiet::new(true, Duration::from_secs(10)).revise(None, Some("one"), at(0));
        let jump =
            |client: Quiet, stored: &Mark, now| client.revise(Some(stored.clone()), None, Now { jumps: 1, ..now });
        let first = jump(client(&old), &old, at(100));
        assert_eq!(jump(client(&old), &first, at(101)).pause.end(), at(110).latest);
        assert_eq!(jump(client(&old), &first, at(102)).pause.end(), at(112).latest);
        assert_eq!(jump(Quiet { heeded: false, ..client(&old) }, &old, at(100)).pause.span, 0);
    }

    #[test]
    fn review_that_ends_last_does_not_forget_a_longer_lease() {
        let short = Quiet::new(true, Duration::from_secs(10)).revise(None, None, at(0));
        let long = Quiet::new(true, Duration::from_secs(300)).revise(Some(short.clone()), None, at(1));
        let mut quiet = client(&long);
        quiet.adopt(short, 0, Duration::ZERO, at(2).latest);
        assert_eq!(quiet.known.unwrap().leases, long.leases);
    }
}
