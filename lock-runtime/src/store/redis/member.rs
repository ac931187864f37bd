//! What Redlock needs of each of its servers, besides [`Store`](crate::store::Store).

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use lock_core::StoreError;

use super::{RedisStore, operator};
use crate::store::LockInfo;

/// The server as of its last review.
#[derive(Clone, Copy)]
pub(super) struct Sighting {
    pub at: Instant,
    /// Its time then, in milliseconds.
    pub time: u64,
    /// Its short `run_id`, or zero.
    pub run: u64,
}

impl RedisStore {
    /// About the server's time, in microseconds.
    pub fn clock(&self) -> Option<i64> {
        self.shared.sighting.lock().map(|seen| seen.time as i64 * 1000 + seen.at.elapsed().as_micros() as i64)
    }

    /// What tells this server's process from all others, if it says.
    pub fn run_id(&self) -> Option<u64> {
        self.shared.sighting.lock().map(|seen| seen.run).filter(|run| *run != 0)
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
