//! One key's claims, and the rule of who gets the key, for stores that keep a record per key.
//!
//! A claim is granted when it goes together with the holders *and* with every place ahead of it in
//! line, so nobody is passed and nobody starves. A release grants nothing: the claims that are
//! [`next`](Ledger::next) are woken, and ask again.
//!
//! Nothing here does I/O or reads a clock. A store reads the record, calls [`Ledger::expire`] and
//! [`Ledger::apply_all`], and writes the record back if nobody else has changed it meanwhile.

mod batch;
mod record;
#[cfg(test)]
mod tests;

use std::time::{Duration, SystemTime};

use lock_core::{Occupancy, StoreError};
use smallvec::SmallVec;
use uuid::Uuid;

use self::record::Holder;
pub(crate) use self::record::Ledger;
#[cfg(any(feature = "etcd", feature = "zookeeper"))]
pub(crate) use self::record::{Revoked, StoredClaim, StoredMode};
use super::{ClaimId, Client, HolderInfo, LockInfo, PLACE, Request};

/// Microseconds since 1970, on the store's clock.
pub(crate) type Micros = u64;

/// Where one key's requests stand in a batch. There is at least one.
pub(crate) type Positions = SmallVec<[usize; 2]>;

/// How long the late requests of a claim that was released in doubt are refused.
pub(crate) const REFUSAL: Duration = Duration::from_secs(10);

/// A place is extended by this much more than is due, so that quick polls leave the record as it is.
const PLACE_SLACK: Duration = Duration::from_millis(150);

/// `span` after `time`, rounded up.
pub(crate) fn after(time: Micros, span: Duration) -> Micros {
    time.saturating_add(span.as_nanos().div_ceil(1000).try_into().unwrap_or(Micros::MAX))
}

/// Refuses a new grant to a batch that began `age` ago, if that is so long that a release may have overtaken it
/// and its refusal lapsed.
pub(crate) fn check_age(age: Duration) -> Result<(), StoreError> {
    if age > REFUSAL / 2 { Err(StoreError::unavailable(format!("the request stalled for {age:.0?}"))) } else { Ok(()) }
}

/// Who sends a request, and when.
#[derive(Clone, Copy)]
pub(crate) struct Context<'a> {
    pub client: &'a Client,
    /// What leases count from: no earlier than when the request was sent.
    pub now: Micros,
    /// Whether grants lapse. If not, they last until a release or [`Ledger::bury`].
    pub leases: bool,
    /// Whether only the list of holders will be stored, so that a holder must go on naming the caller that it did.
    pub head_only: bool,
}

impl Ledger {
    /// Whether the record can be deleted.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    fn len(&self) -> usize {
        self.holders.len() + self.line.len() + self.refusals.len()
    }

    /// Whether a grant is to outlast its holder.
    pub fn has_min_hold(&self) -> bool {
        self.holders.iter().any(|holder| holder.kept_until > 0)
    }

    /// When the record will be empty if nobody touches it, or `None` if a grant has no lease.
    #[cfg(any(test, feature = "mysql", feature = "postgres"))]
    pub fn ends_at(&self) -> Option<Micros> {
        let others = self.line.iter().map(|place| place.until).chain(self.refusals.iter().map(|refusal| refusal.until));
        let end = self.holders.iter().map(Holder::ends_at).chain(others).max().unwrap_or(0);
        (end != Micros::MAX).then_some(end)
    }

    /// Drops what has lapsed by `now`, which must not be ahead of the store's clock. Tells whether anything went.
    pub fn expire(&mut self, now: Micros) -> bool {
        let before = self.len();
        self.holders.retain_mut(|holder| {
            holder.ended |= holder.until.is_some_and(|until| until <= now);
            holder.ends_at() > now
        });
        // A place from the far future was made before the clock was set back.
        self.line.retain(|place| place.until > now && place.until < after(now, 60 * PLACE));
        self.refusals.retain(|refusal| refusal.until > now);
        self.len() < before
    }

    /// The clients that hold the key or wait for it, each once.
    pub fn clients(&self) -> Vec<Uuid> {
        let holders = self.holders.iter().filter(|holder| !holder.ended).map(|holder| holder.claim.client);
        let mut clients: Vec<_> = holders.chain(self.line.iter().map(|place| place.claim.client)).collect();
        clients.sort_unstable();
        clients.dedup();
        clients
    }

    /// Until when the grants and places of `client` keep the record from being empty.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub fn stake(&self, client: Uuid) -> Option<Micros> {
        let holders = self.holders.iter().filter(|holder| holder.claim.client == client && !holder.ended);
        let places = self.line.iter().filter(|place| place.claim.client == client);
        holders.map(Holder::ends_at).chain(places.map(|place| place.until)).max()
    }

    /// The claims that have a grant, or keep one.
    #[cfg(any(feature = "mysql", feature = "postgres"))]
    pub fn granted(&self) -> impl Iterator<Item = ClaimId> {
        self.holders.iter().map(|holder| holder.claim)
    }

    /// Ends the claims of a client that is known to be dead. What it asked to keep stays.
    pub fn bury(&mut self, client: Uuid, now: Micros) {
        self.holders.iter_mut().for_each(|holder| holder.ended |= holder.claim.client == client);
        self.line.retain(|place| place.claim.client != client);
        self.refusals.retain(|refusal| refusal.claim.client != client);
        self.expire(now);
    }

    /// [`apply_all`](Self::apply_all) for one request.
    #[cfg(test)]
    pub fn apply(
        &mut self,
        request: &Request,
        context: Context<'_>,
        draw: impl FnMut() -> Result<i64, StoreError>,
    ) -> super::Answer {
        self.apply_all([request].into_iter(), context, None, draw).remove(0)
    }

    /// The waiting claims that would be granted if they asked now, in order.
    pub fn next(&self) -> impl Iterator<Item = ClaimId> {
        let mut occupancy: Occupancy = self.holders.iter().map(|holder| holder.mode).collect();
        self.line.iter().map_while(move |place| {
            let admitted = occupancy.admits(place.mode);
            occupancy.add(place.mode);
            admitted.then_some(place.claim)
        })
    }

    /// The claims that are next now, and were not among those that were next `before` a change.
    pub fn newly_next(&self, mut before: Vec<ClaimId>) -> impl Iterator<Item = ClaimId> {
        before.sort_unstable();
        self.next().filter(move |claim| before.binary_search(claim).is_err())
    }

    /// Does what [`Store::revoke`](super::Store::revoke) says, and returns the claims that it hit.
    pub fn revoke(&mut self, token: Option<i64>) -> Vec<ClaimId> {
        let mut revoked = Vec::new();
        self.holders.retain_mut(|holder| {
            if token.is_none_or(|token| token == holder.token()) {
                (holder.revoked, holder.kept_until) = (holder.revoked.and(token), 0);
                revoked.push(holder.claim);
            }
            !(holder.is_revoked() && holder.ended)
        });
        revoked
    }

    /// What `inspect` shows, if anyone holds or waits.
    pub fn info(&self, key: &str, now: Micros) -> Option<LockInfo> {
        let describe = |holder: &Holder| {
            let (caller, end) = (self.callers.get(holder.caller), holder.ends_at());
            HolderInfo {
                mode: holder.mode,
                permit: holder.permit,
                host: caller.map(|caller| caller.host.clone()),
                pid: caller.map(|caller| caller.pid),
                function: caller.map(|caller| caller.origin.clone()),
                since: SystemTime::UNIX_EPOCH.checked_add(Duration::from_micros(holder.since)),
                lease_left: (end != Micros::MAX).then(|| Duration::from_micros(end.saturating_sub(now))),
                token: Some(holder.token()),
                revoked: holder.is_revoked(),
            }
        };
        let (holders, waiters): (Vec<_>, _) = (self.holders.iter().map(describe).collect(), self.line.len());
        (holders.len() + waiters > 0).then(|| LockInfo { key: key.to_owned(), holders, waiters })
    }
}

/// The positions of a batch's requests, key by key. Keys are in byte order, and each key's requests in theirs.
pub(crate) fn by_key(batch: &[Request]) -> Vec<Positions> {
    let mut order: Vec<usize> = (0..batch.len()).collect();
    order.sort_by_key(|at| &batch[*at].key);
    order.chunk_by(|a, b| batch[*a].key == batch[*b].key).map(Positions::from_slice).collect()
}
