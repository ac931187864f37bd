//! What a slot's old owner passes on to its new one: its sequence, since its clock may be faster, its longest
//! lease, and its quiet period. The client carries this over, and asks for no lock in the slot until it has.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use futures_util::future::{join, join_all};
use lock_core::StoreError;
use parking_lot::Mutex;

use super::{map::Map, pool::Pool};
use crate::store::redis::{
    endpoint::Endpoint,
    view::{Needs, View},
};

/// The old owner and the new.
type Move = (Endpoint, Endpoint);

/// How far a client has got with the moves that it has seen.
#[derive(Default)]
pub(super) struct Estate {
    /// The last map up to which all is passed on.
    settled: Mutex<Option<Arc<Map>>>,
    /// When each old owner first failed to answer, since `settled`.
    asked: Mutex<HashMap<Move, Instant>>,
    /// Whether every primary has been asked for its sequence, which stands in for the moves before the first map.
    is_acquainted: AtomicBool,
}

/// The moves since the map `before` for which nothing is passed on yet, and why.
pub(super) struct Pending {
    before: Arc<Map>,
    causes: HashMap<Move, StoreError>,
}

impl Estate {
    /// Takes note of the client's first map.
    pub fn begin(&self, map: &Arc<Map>) {
        self.settled.lock().get_or_insert_with(|| map.clone());
    }

    /// Passes on all that it can for the moves up to `map`.
    pub async fn settle(&self, map: &Arc<Map>, pool: &Pool) -> Option<Pending> {
        let (before, is_acquainted) = (self.settled.lock().clone()?, self.is_acquainted.load(Relaxed));
        if is_acquainted && Arc::ptr_eq(map, &before) {
            return None;
        }
        let strangers = map.primaries.iter().filter(|_| !is_acquainted);
        let greetings = strangers.map(|endpoint| review(pool, endpoint, Needs::default()));
        let bequests = map.moves(&before).into_iter().map(|(from, to)| async move {
            let cause = self.bequeath(pool, from, to).await.err()?;
            Some(((from.clone(), to.clone()), cause))
        });
        let (_, failures) = join(join_all(greetings), join_all(bequests)).await;
        self.is_acquainted.store(true, Relaxed);

        let causes: HashMap<_, _> = failures.into_iter().flatten().collect();
        if causes.is_empty() {
            // Not before: each move is looked at again for as long as any is pending, and would wait anew.
            self.asked.lock().clear();
            *self.settled.lock() = Some(map.clone());
            return None;
        }
        Some(Pending { before, causes })
    }

    async fn bequeath(&self, pool: &Pool, from: &Endpoint, to: &Endpoint) -> Result<(), StoreError> {
        let needs = match review(pool, from, Needs::default()).await {
            Ok(donor) => donor.bequest(),
            Err(cause) => {
                // Whatever locks it has lost are over one lease after the move.
                let asked = *self.asked.lock().entry((from.clone(), to.clone())).or_insert_with(Instant::now);
                let lease = pool.shared.longest_lease();
                if pool.shared.quiet_period && asked.elapsed() < lease {
                    return Err(cause);
                }
                Needs { lease, quiet: Duration::ZERO }
            }
        };
        review(pool, to, needs).await.map(drop)
    }
}

impl Pending {
    /// Fails if no lock in `slot` may be asked of `owner` yet.
    pub fn check(&self, slot: u16, owner: &Endpoint) -> Result<(), StoreError> {
        let Some(from) = self.before.owner(slot).map(|node| &self.before.primaries[node]) else { return Ok(()) };
        let Some(cause) = self.causes.get(&(from.clone(), owner.clone())) else { return Ok(()) };
        Err(StoreError::unavailable(format!(
            "the key's slot has moved to {owner}, which has yet to learn whether {from} had lost locks: {cause}; \
             `quiet_period=off` accepts the risk"
        )))
    }
}

async fn review(pool: &Pool, endpoint: &Endpoint, needs: Needs) -> Result<Arc<View>, StoreError> {
    pool.on(endpoint, |primary| async move { primary.review_for(needs).await }).await
}
