//! A lock as its holder sees it.

use std::{
    fmt,
    future::poll_fn,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    task::Poll,
    time::Duration,
};

use lock_core::{LockError, LossReason, lease::Moment};
use uuid::Uuid;

use crate::{
    call::Call,
    engine::{Engine, Via},
    table::Slots,
    watch::Watch,
};

/// One call that has entered, with its keys.
pub struct Frame {
    pub(crate) engine: Arc<Engine>,
    pub(crate) call: Arc<Call>,
    pub(crate) slots: Slots,
    /// The slot of the key that was written first.
    pub(crate) first: usize,
    pub(crate) holder: Uuid,
    pub(crate) entered: Moment,
    /// Set when the call returns, before the table hears of it.
    pub(crate) closed: AtomicBool,
}

impl Frame {
    pub(crate) fn find(&self, key: &str) -> Option<usize> {
        self.slots.binary_search_by(|slot| (*slot.key).cmp(key)).ok()
    }

    pub(crate) fn is_open(&self) -> bool {
        !self.closed.load(SeqCst)
    }

    /// The call's loss as of now, by the clock and not only by what the keeper has noticed.
    pub(crate) fn loss(&self) -> Option<&LockError> {
        let safe_until = self.call.safe_until();
        if safe_until != Moment::NEVER && self.call.error().is_none() {
            let now = self.engine.now();
            if now >= safe_until {
                self.engine.step_at(now, Via::Keeper, |table| table.review(&self.call, &self.slots));
            }
        }
        self.call.error()
    }

    /// The loss, once the body must not be polled again.
    pub(crate) fn stop(&self) -> Option<&LockError> {
        self.loss().filter(|_| self.engine.now() >= self.call.stop_at())
    }
}

/// One key of a running call. From `bind`, a [`Guard`](crate::Guard), [`current`](crate::current) or
/// [`held`](crate::held()).
///
/// A clone does not keep the lock: once its call has returned, it counts as lost.
#[derive(Clone)]
pub struct Held {
    pub(crate) frame: Arc<Frame>,
    pub(crate) slot: usize,
}

impl Held {
    /// The key, without the manager's prefix.
    pub fn key(&self) -> &str {
        &self.frame.slots[self.slot].key
    }

    /// The fencing token. It is higher for each new exclusive holder of the key, so a database that
    /// stores it can refuse a write from an earlier one. A nested call has the outer call's.
    pub fn token(&self) -> i64 {
        self.frame.slots[self.slot].token
    }

    /// Names the call chain: the same in all nested calls, and different everywhere else.
    pub fn holder_id(&self) -> Uuid {
        self.frame.holder
    }

    /// 1 for the call that took the key, and one more for each re-entry.
    pub fn depth(&self) -> u32 {
        self.frame.slots[self.slot].depth
    }

    /// With `permits = n`, this holder's index in `0..n`.
    pub fn permit(&self) -> Option<u32> {
        self.frame.slots[self.slot].permit
    }

    /// Whether the call has lost any of its keys. A loss is final.
    pub fn is_lost(&self) -> bool {
        self.reason().is_some()
    }

    /// Completes when the call loses any of its keys.
    ///
    /// If renewals fail, that is when a fifth of the lease is left. The body is dropped when a tenth is.
    pub async fn lost(&self) -> LossReason {
        let mut watch = Watch::new(&*self.frame);
        poll_fn(|cx| {
            watch.register(cx);
            self.reason().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    /// After a loss, how long work that cannot be dropped, such as a child process, has left to stop before
    /// another holder may enter. `None` until the lock is lost.
    pub fn grace(&self) -> Option<Duration> {
        let Frame { call, engine, .. } = &*self.frame;
        self.is_lost().then(|| if self.frame.is_open() { call.grace_until() - engine.now() } else { Duration::ZERO })
    }

    fn reason(&self) -> Option<LossReason> {
        match self.frame.loss() {
            Some(LockError::Lost { reason, .. }) => Some(*reason),
            _ => (!self.frame.is_open()).then_some(LossReason::Released),
        }
    }
}

impl fmt::Debug for Held {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Held")
            .field("key", &self.key())
            .field("token", &self.token())
            .field("depth", &self.depth())
            .field("permit", &self.permit())
            .finish_non_exhaustive()
    }
}

/// What a guard gives access to: a [`Held`] for one key, or a `Vec` of them for several.
///
/// Nothing else can implement it.
pub trait Holding: Send + Sync + Unpin + 'static {
    #[doc(hidden)]
    fn new(frame: &Arc<Frame>, written: &[Arc<str>]) -> Self;
}

impl Holding for Held {
    fn new(frame: &Arc<Frame>, _: &[Arc<str>]) -> Self {
        Self { frame: frame.clone(), slot: 0 }
    }
}

impl Holding for Vec<Held> {
    fn new(frame: &Arc<Frame>, written: &[Arc<str>]) -> Self {
        written.iter().filter_map(|key| frame.find(key)).map(|slot| Held { frame: frame.clone(), slot }).collect()
    }
}

/// For a call whose guard nobody sees.
impl Holding for () {
    fn new(_: &Arc<Frame>, _: &[Arc<str>]) -> Self {}
}
