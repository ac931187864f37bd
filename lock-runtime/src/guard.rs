//! Owning a lock, and letting it go.

use std::{
    fmt,
    ops::Deref,
    pin::Pin,
    sync::{Arc, atomic::Ordering::SeqCst},
    task::{Context, Poll, Waker},
    time::Duration,
};

use lock_core::LockError;
use smallvec::SmallVec;
use tracing::Span;

use crate::{
    engine::{Engine, Via},
    held::{Frame, Held, Holding},
    run::Body,
    table::{Id, Table},
    telemetry,
};

/// A lock that is held, and renewed, until this is released or dropped.
///
/// It derefs to a [`Held`] or, from [`lock_all`](crate::LockManager::lock_all), to a `Vec` of them in the
/// order written. Code that merely keeps a guard alive is not stopped when the lock is lost and does not
/// re-enter: [`scope`](Self::scope) gives both.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), lock_runtime::LockError> {
/// # let locks = lock_runtime::LockManager::memory();
/// let guard = locks.lock("stock:42").acquire().await?;
/// guard.scope(async { println!("writing with token {}", guard.token()) }).await?;
/// guard.release().await;
/// # Ok(()) }
/// ```
#[must_use = "the lock is released when the guard is dropped"]
pub struct Guard<H = Held> {
    held: H,
    pub(crate) owner: Owner,
}

impl<H: Holding> Guard<H> {
    pub(crate) fn new(frame: Arc<Frame>, written: &[Arc<str>], waited: Duration) -> Self {
        // The owner comes first, so that the keys are freed even if a recorder panics.
        let mut owner = Owner { frame, span: None };
        owner.span = Some(telemetry::entered(&owner.frame, waited)).filter(|span| !span.is_none()).map(Box::new);
        Self { held: H::new(&owner.frame, written), owner }
    }

    /// Runs `body` as the lock's holder: nested calls re-enter, and a loss drops it and returns
    /// [`LockError::Lost`]. The lock stays held afterwards.
    pub fn scope<F: Future>(&self, body: F) -> impl Future<Output = Result<F::Output, LockError>> {
        Body::new(self.owner.frame.clone(), body)
    }

    /// Releases the lock and waits for the store to confirm, for 250 ms at most.
    ///
    /// It cannot fail: the keeper repeats a release that is not confirmed. Dropping the guard does the
    /// same without the wait.
    pub async fn release(self) {
        self.owner.release(None).await;
    }
}

impl<H> Deref for Guard<H> {
    type Target = H;

    fn deref(&self) -> &H {
        &self.held
    }
}

impl<H: fmt::Debug> fmt::Debug for Guard<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.held).finish()
    }
}

/// Frees a call's keys, once: on `release` or on drop.
pub(crate) struct Owner {
    pub frame: Arc<Frame>,
    /// Boxed, since it is large and mostly disabled.
    span: Option<Box<Span>>,
}

impl Owner {
    /// Starts the release. `waker` is that of the task that goes on to await it, if it is known.
    pub fn release(self, waker: Option<&Waker>) -> Release {
        let claims = self.leave(Via::Caller, waker);
        Release { waiting: (!claims.is_empty()).then(|| (self.frame.engine.clone(), claims)) }
    }

    fn leave(&self, via: Via, waker: Option<&Waker>) -> SmallVec<[Id; 1]> {
        let Frame { engine, call, slots, closed, .. } = &*self.frame;
        closed.store(true, SeqCst);
        let now = engine.now();
        let claims = engine.step_at(now, via, |table| {
            let mut claims: SmallVec<[Id; 1]> = slots.iter().filter_map(|slot| table.leave(slot.ticket)).collect();
            Release::skip_finished(&mut claims, table, waker);
            claims
        });
        call.wake_watchers();
        telemetry::left(&self.frame, now - self.frame.entered);
        claims
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        if self.frame.is_open() {
            self.leave(Via::Keeper, None);
        }
    }
}

/// Waits until the store has confirmed a call's releases, or they are overdue. Dropping it stops nothing.
pub(crate) struct Release {
    waiting: Option<(Arc<Engine>, SmallVec<[Id; 1]>)>,
}

impl Release {
    pub fn is_done(&self) -> bool {
        self.waiting.is_none()
    }

    fn skip_finished(claims: &mut SmallVec<[Id; 1]>, table: &mut Table, waker: Option<&Waker>) {
        while claims.last().is_some_and(|&claim| !table.is_releasing(claim, waker)) {
            claims.pop();
        }
    }
}

impl Future for Release {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Some((engine, claims)) = &mut self.waiting else { return Poll::Ready(()) };
        engine.step(Via::Keeper, |table| Self::skip_finished(claims, table, Some(cx.waker())));
        if claims.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    }
}
