//! What Redlock needs of each of its servers, besides [`Store`](crate::store::Store).

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use lock_core::StoreError;

use super::{
    Endpoint, RedisStore,
    bytes::millis,
    mark::{Cause, Mark},
    operator,
    primary::{Hop, Primary},
    review::{FIRST_QUIET, Reading},
    shared::Shared,
};
use crate::store::{Answer, LockInfo, Request};

/// The server as of its last review.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    at: Instant,
    /// Its time then, in milliseconds.
    time: u64,
    mark: Mark,
    /// Whether it had granted anything when this client first saw it.
    was_in_use: bool,
}

impl Sighting {
    pub fn record(shared: &Shared, reading: &Reading, mark: &Mark) {
        let mut last = shared.sighting.lock();
        let has_moved = reading.sequence.is_some_and(|sequence| sequence as u64 > (mark.since + 1) * 1000);
        let was_in_use = last.map_or(has_moved, |last| last.was_in_use);
        *last = Some(Self { at: Instant::now(), time: reading.now, mark: *mark, was_in_use });
    }

    /// How long ago the mark was begun, in milliseconds.
    fn age(&self) -> u64 {
        (self.time + millis(self.at.elapsed())).saturating_sub(self.mark.since)
    }
}

/// What an `Acquire` asks of every server alike, so that they agree in whatever order claims reach them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Bid {
    /// Its place in line: the low bits of a time in milliseconds.
    pub rank: u32,
    /// Where the search for a free permit starts.
    pub permit: u32,
    /// Whether no other permit will do.
    pub insists: bool,
}

/// A connection to the server.
pub(crate) struct MemberLink(Arc<Primary>);

impl MemberLink {
    /// `bids` has one for each request.
    pub async fn send(&self, batch: &[&Request], bids: &[Bid]) -> Result<Vec<Answer>, StoreError> {
        self.0.send(batch, bids, Hop::Mapped, None).await
    }
}

impl RedisStore {
    /// Connects to the server, which is at `endpoint`.
    pub async fn connect(&self, endpoint: &Endpoint) -> Result<MemberLink, StoreError> {
        Primary::connect(&self.shared, endpoint).await.map(MemberLink)
    }

    fn sighting(&self) -> Option<Sighting> {
        *self.shared.sighting.lock()
    }

    /// About the server's time, in microseconds.
    pub fn clock(&self) -> Option<i64> {
        self.sighting().map(|seen| seen.time as i64 * 1000 + seen.at.elapsed().as_micros() as i64)
    }

    /// Whether this server passes for new, though `elder` shows that locks were taken before it began, and
    /// their leases may still run. A client that never saw it with data has no other sign of an empty restart.
    pub fn may_have_lost_what(&self, elder: &Self) -> bool {
        self.sighting().zip(elder.sighting()).is_some_and(|(own, elder)| {
            let came_before = elder.mark.cause != Cause::First || elder.age() > own.age() + FIRST_QUIET;
            let is_suspect = own.mark.cause == Cause::First && elder.was_in_use && came_before;
            self.shared.quiet_period && is_suspect && own.age() < elder.mark.longest()
        })
    }

    /// What tells this server's process from all others, if it says.
    pub fn run_id(&self) -> Option<u64> {
        self.sighting().map(|seen| seen.mark.run).filter(|run| *run != 0)
    }

    /// The highest sequence that the server has shown.
    pub fn highest(&self) -> i64 {
        self.shared.highest()
    }

    /// Makes the sequences of later batches higher than `floor`, and the server's mark with them.
    pub fn draw_above(&self, floor: i64) {
        self.shared.floor.fetch_max(floor, Relaxed);
    }

    /// `inspect` for one or more keys, in one round trip.
    pub async fn inspect_all(&self, keys: &[&str]) -> Result<Vec<Option<LockInfo>>, StoreError> {
        self.on_own_route(|route| operator::inspect(route, &self.shared, keys)).await
    }
}
