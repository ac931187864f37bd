//! The etcd leases that remove the entries of a dead process.
//!
//! None is ever kept alive. A lease lasts its TTL from when it was asked for, a majority has confirmed
//! that, and a new leader can only lengthen it. Writes share a lease while it outlasts them, and a
//! renewal moves its entry to a later one, so an entry that is not renewed goes, whatever the others do.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use etcd_client::{Error, LeaseClient};
use futures_util::future::try_join_all;
use parking_lot::Mutex;

/// The least time for which a new lease serves further writes of the same life.
const SHARED_FOR: Duration = Duration::from_millis(250);
/// What etcd raises a shorter TTL to, by default.
const MIN_TTL: u64 = 2;

/// Lease ids, by the time that each is sure to last until.
#[derive(Default)]
pub(super) struct Leases(Mutex<BTreeMap<Instant, i64>>);

impl Leases {
    pub fn forget(&self) {
        self.0.lock().clear();
    }

    /// For each of `lives`, a lease that lasts that long from now, and not much longer.
    pub async fn covering(&self, client: &LeaseClient, lives: &[Duration]) -> Result<BTreeMap<Duration, i64>, Error> {
        let now = Instant::now();
        let mut found = BTreeMap::new();
        let mut missing = BTreeMap::<u64, Vec<Duration>>::new();
        {
            let mut leases = self.0.lock();
            while leases.first_entry().filter(|lease| *lease.key() < now).map(|lease| lease.remove()).is_some() {}
            for &life in lives {
                let ttl = ((life + SHARED_FOR).as_secs() + 1).max(MIN_TTL);
                match leases.range(now + life..=now + Duration::from_secs(ttl)).next() {
                    Some((_, &id)) => drop(found.insert(life, id)),
                    None => missing.entry(ttl).or_default().push(life),
                }
            }
        }
        let grant = |&ttl: &u64| async move { client.clone().grant(ttl.cast_signed(), None).await };
        let granted = try_join_all(missing.keys().map(grant)).await?;
        for ((ttl, lives), lease) in missing.into_iter().zip(granted) {
            self.0.lock().insert(now + Duration::from_secs(ttl), lease.id());
            found.extend(lives.into_iter().map(|life| (life, lease.id())));
        }
        Ok(found)
    }
}
