//! One claim as a server stores it: a version byte, then [`Record`] in the postcard wire format.
//!
//! The order and the types of the record's fields *are* the format. To change one, raise [`VERSION`]
//! and go on reading the old form.

use std::{
    collections::HashSet,
    ops::Range,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use lock_core::{Mode, Occupancy};
use serde::{Deserialize, Serialize};

use crate::store::{
    ClaimId, Grant, HolderInfo, LockInfo, Request,
    ledger::{Revoked, StoredClaim, StoredMode},
};

const VERSION: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum State {
    /// Keeps a place.
    Waiting,
    /// Holds the key if the entries ahead let it. If they do not, its owner is about to say `Waiting`.
    Holding,
    /// Released, and stays for the rest of `min_hold`.
    Kept,
    /// Takes no place, and voids what late requests of its claim create.
    Refusal,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    #[serde(with = "StoredClaim")]
    pub claim: ClaimId,
    pub state: State,
    /// Random, and new with each write by the owner.
    pub beat: u64,
    /// For how long after that write the entry must stay.
    pub life: Duration,
    pub lease: Duration,
    #[serde(with = "StoredMode")]
    pub mode: Mode,
    pub permit: Option<u32>,
    /// Its part of a block of tokens, which entries that were created in one transaction divide.
    pub share: Range<u8>,
    /// The token in use at the last renewal.
    pub token: Option<i64>,
    /// By the owner's clock, from the Unix epoch. Only for display.
    pub since: Duration,
    pub host: String,
    pub pid: u32,
    pub origin: String,
    pub revoked: Revoked,
    /// The [`Entry::stamp`] from before it was revoked, so that revoking does not restart the lease.
    pub stamp: Option<i64>,
}

impl Record {
    pub fn encode(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![VERSION]).expect("a record has nothing that postcard refuses")
    }

    /// What cannot be read counts as an exclusive holder that never lapses.
    fn decode(bytes: &[u8]) -> Self {
        let known = bytes.strip_prefix(&[VERSION]).and_then(|body| postcard::from_bytes(body).ok());
        known.unwrap_or_else(|| Self::new(ClaimId { client: uuid::Uuid::nil(), serial: 0 }, Duration::MAX))
    }

    /// An exclusive holder of which nothing else is known.
    pub fn new(claim: ClaimId, lease: Duration) -> Self {
        Self {
            claim,
            state: State::Holding,
            beat: 0,
            life: lease,
            lease,
            mode: Mode::Write,
            permit: None,
            share: 0..0,
            token: None,
            since: Duration::ZERO,
            host: String::new(),
            pid: 0,
            origin: String::new(),
            revoked: Revoked::No,
            stamp: None,
        }
    }
}

/// A record in a key's line, with what the server and this process know about it.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    /// Never used twice.
    pub name: Arc<str>,
    /// The number of the transaction that created it.
    pub order: i64,
    /// Changes with every write.
    pub version: i64,
    /// What the server's own expiry goes by: a lease id, or the time of the last write.
    pub stamp: i64,
    pub record: Record,
    /// How much of its life is left, where the server was asked.
    pub left: Option<Duration>,
    /// Its life was over when it was read.
    pub overdue: bool,
    /// When this process first saw this beat, which is after the owner sent it.
    pub seen: Instant,
    /// This process has answered `Granted` for it.
    pub granted: bool,
    /// A watch has reported its removal.
    pub gone: bool,
}

impl Entry {
    pub fn new(name: &str, order: i64, version: i64, stamp: i64, bytes: &[u8]) -> Self {
        let record = Record::decode(bytes);
        Self {
            name: name.into(),
            order,
            version,
            stamp: record.stamp.unwrap_or(stamp),
            record,
            left: None,
            overdue: false,
            seen: Instant::now(),
            granted: false,
            gone: false,
        }
    }

    /// What a line is sorted by.
    pub fn place(&self) -> (i64, u8, &str) {
        (self.order, self.record.share.start, &self.name)
    }

    pub fn takes_place(&self) -> bool {
        self.record.state != State::Refusal
    }

    /// Whether a late request made it, given the line's [`refused`] claims.
    pub fn is_void(&self, refused: &HashSet<ClaimId>) -> bool {
        matches!(self.record.state, State::Waiting | State::Holding) && refused.contains(&self.record.claim)
    }

    /// How long until anyone may remove it, unless it is written again.
    pub fn lapses_in(&self, now: Instant) -> Duration {
        if self.overdue { Duration::ZERO } else { self.record.life.saturating_sub(now - self.seen) }
    }

    pub fn tokens(&self) -> Range<i64> {
        let first = Grant::new(self.order, None, None).tokens.start;
        first + i64::from(self.record.share.start)..first + i64::from(self.record.share.end)
    }

    /// The token on record.
    pub fn token(&self) -> i64 {
        self.record.token.unwrap_or(self.tokens().start)
    }

    pub fn is_revoked_for(&self, request: &Request) -> bool {
        self.record.revoked.covers(request.action, self.token())
    }

    fn holder_info(&self) -> HolderInfo {
        let record = &self.record;
        if record.claim.client.is_nil() {
            return HolderInfo::default();
        }
        HolderInfo {
            mode: record.mode,
            permit: record.permit,
            host: Some(record.host.clone()),
            pid: Some(record.pid),
            function: Some(record.origin.clone()),
            since: SystemTime::UNIX_EPOCH.checked_add(record.since),
            lease_left: self.left,
            token: Some(self.token()),
            revoked: record.revoked != Revoked::No,
        }
    }
}

/// The front of a line: the entries that go together with all those ahead of them.
///
/// Entries join at the back, so one that is in the front stays there for as long as it exists.
#[derive(Default)]
pub(crate) struct Front {
    occupancy: Occupancy,
    first: Option<Mode>,
    closed: bool,
}

impl Front {
    /// Takes the line's next entry, and tells whether it is in the front.
    pub fn join(&mut self, mode: Mode) -> bool {
        self.closed |= !self.occupancy.admits(mode) || self.first.get_or_insert(mode).contradicts(mode);
        self.occupancy.add(mode);
        !self.closed
    }

    /// The entries in the front of a sorted line.
    pub fn of<'a>(line: impl IntoIterator<Item = &'a Entry>) -> impl Iterator<Item = &'a Entry> {
        let mut front = Self::default();
        line.into_iter().filter(|entry| entry.takes_place()).take_while(move |entry| front.join(entry.record.mode))
    }
}

pub(crate) fn sort(line: &mut [Entry]) {
    line.sort_unstable_by(|a, b| a.place().cmp(&b.place()));
}

/// The claims that were released in doubt.
pub(crate) fn refused(line: &[Entry]) -> HashSet<ClaimId> {
    line.iter().filter(|entry| !entry.takes_place()).map(|entry| entry.record.claim).collect()
}

/// Sorts a line, and leaves out what stands in nobody's way.
pub(crate) fn keep_live(line: &mut Vec<Entry>) {
    let refused = refused(line);
    line.retain(|entry| entry.takes_place() && !entry.overdue && !entry.is_void(&refused));
    sort(line);
}

/// The entries of a sorted line that hold its key.
pub(crate) fn holders(line: &[Entry]) -> impl Iterator<Item = &Entry> {
    Front::of(line).filter(|entry| entry.record.state != State::Waiting)
}

/// What `inspect` shows of a line.
pub(crate) fn describe(key: &str, mut line: Vec<Entry>) -> Option<LockInfo> {
    keep_live(&mut line);
    let holders: Vec<_> = holders(&line).map(Entry::holder_info).collect();
    (!line.is_empty()).then(|| LockInfo { key: key.to_owned(), waiters: line.len() - holders.len(), holders })
}
