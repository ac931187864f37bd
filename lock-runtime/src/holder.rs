//! The holder: the locks that the enclosing calls have, as a task-local.
//!
//! It is set only while a body is being polled. So it belongs to that future and not to its task, and two
//! branches of a `join!` never see each other's locks.

use std::sync::Arc;

use lock_core::{LockError, Mode};
use uuid::Uuid;

use crate::{
    LockManager,
    engine::Engine,
    held::{Frame, Held},
    manager::SCOPED,
    table::Slot,
};

tokio::task_local! {
    static HOLDER: Option<Chain>;
}

/// A call and those around it.
#[derive(Clone)]
pub(crate) struct Chain {
    frame: Arc<Frame>,
    outer: Option<Arc<Chain>>,
}

impl Chain {
    /// The chain of a call whose body is about to be polled for the first time.
    pub fn extend(frame: Arc<Frame>) -> Self {
        Self { frame, outer: Self::current().map(Arc::new) }
    }

    /// Calls that have returned are left out, so that heirs of heirs build up no history.
    fn current() -> Option<Self> {
        let open = |link: &&Self| link.frame.is_open();
        let prune = |chain: &Self| {
            if chain.links().all(|link| open(&link)) {
                return Some(chain.clone());
            }
            let links: Vec<_> = chain.links().filter(open).collect();
            links
                .iter()
                .rev()
                .fold(None, |outer, link| Some(Self { frame: link.frame.clone(), outer: outer.map(Arc::new) }))
        };
        HOLDER.try_with(|chain| prune(chain.as_ref()?)).ok()?
    }

    /// Runs `poll` as this holder.
    pub fn scope<R>(&self, poll: impl FnOnce() -> R) -> R {
        HOLDER.sync_scope(Some(self.clone()), poll)
    }

    fn links(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |link| link.outer.as_deref())
    }
}

/// The first answer from the enclosing calls that have not returned, innermost first.
fn search<R>(mut ask: impl FnMut(&Arc<Frame>) -> Option<R>) -> Option<R> {
    let open = |link: &&Chain| link.frame.is_open();
    HOLDER.try_with(|chain| chain.as_ref()?.links().filter(open).find_map(|link| ask(&link.frame))).ok()?
}

/// The first key of the innermost enclosing call, or `None` outside any lock.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// # let locks = lock_runtime::LockManager::memory();
/// let token = locks.lock("stock:42").run(async { lock_runtime::current().map(|lock| lock.token()) }).await?;
/// assert!(token.is_some() && lock_runtime::current().is_none());
/// # Ok(()) }
/// ```
pub fn current() -> Option<Held> {
    search(|frame| (!frame.slots.is_empty()).then(|| Held { frame: frame.clone(), slot: frame.first }))
}

/// This key, if an enclosing call holds it.
pub fn held(key: &str) -> Option<Held> {
    search(|frame| frame.find(key).map(|slot| Held { frame: frame.clone(), slot }))
}

/// Carries the holder and the scoped manager into a future that another task will run.
///
/// A spawned task is otherwise a rival of the call that spawned it. With `inherit`, its calls re-enter
/// for as long as that call runs. One that is inside by then keeps the lock held after the call has
/// returned, and shares its loss; one that comes later acquires afresh.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let locks = lock_runtime::LockManager::memory();
/// let nested = locks.lock("stock:42").run(async { lock_runtime::current().map(|lock| lock.depth()) });
/// let outer = locks.lock("stock:42").run(async { tokio::spawn(lock_runtime::inherit(nested)).await });
/// assert_eq!(outer.await???, Some(2));
/// # Ok(()) }
/// ```
pub fn inherit<F: Future>(future: F) -> impl Future<Output = F::Output> {
    HOLDER.scope(Chain::current(), SCOPED.scope(LockManager::scoped(), future))
}

pub(crate) fn id() -> Option<Uuid> {
    search(|frame| Some(frame.holder))
}

/// The keys that the enclosing calls hold, outermost first.
pub(crate) fn keys() -> Vec<String> {
    let mut keys = Vec::new();
    search(|frame| {
        keys.extend(frame.slots.iter().rev().filter(|slot| slot.under == 0).map(|slot| slot.key.to_string()));
        None::<()>
    });
    keys.reverse();
    keys
}

/// Points each slot that an enclosing call holds at that call's ticket, and returns the engine to use.
///
/// Two managers on one store have separate tables, so a call that re-enters uses the outer call's.
pub(crate) fn reenter(own: &Arc<Engine>, mode: Mode, slots: &mut [Slot]) -> Result<Arc<Engine>, LockError> {
    let mut adopted: Option<Arc<Engine>> = None;
    let conflict = search(|frame| {
        if !own.is_same_store(&frame.engine) || frame.loss().is_some() {
            return None;
        }
        for slot in slots.iter_mut().filter(|slot| slot.under == 0) {
            let Some(outer) = frame.find(&slot.key).map(|index| &frame.slots[index]) else { continue };
            let held = frame.call.terms.mode;
            if !held.covers(mode) {
                let reason = format!("an enclosing call holds it as `{held}`, which does not cover `{mode}`");
                return Some(LockError::Conflict { key: slot.key.to_string(), reason });
            }
            if !Arc::ptr_eq(adopted.get_or_insert_with(|| frame.engine.clone()), &frame.engine) {
                let reason = "enclosing calls took this call's keys through two managers; use clones of one".to_owned();
                return Some(LockError::Conflict { key: slot.key.to_string(), reason });
            }
            (slot.under, slot.depth) = (outer.ticket, outer.depth + 1);
        }
        None
    });
    conflict.map_or_else(|| Ok(adopted.unwrap_or_else(|| own.clone())), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn heirs_of_heirs_keep_no_history() {
        let manager = LockManager::memory();
        let (mut chain, mut parent) = (None, None);
        for generation in 0..10 {
            let guard = manager.lock(generation).acquire().await.unwrap();
            chain = HOLDER.scope(chain, guard.scope(async { Chain::current() })).await.unwrap();
            // Each parent returns only after its heir has entered.
            drop(parent.replace(guard));
        }
        assert_eq!(chain.unwrap().links().count(), 2);
    }
}
