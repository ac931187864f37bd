//! Running a body under a lock.
//!
//! These futures are written by hand so that each holds its body once. An `async fn` that took the body
//! as an argument would hold it twice, and so double in size with each level of nesting.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll, ready},
};

use lock_core::{LockError, OnLost};
use pin_project_lite::pin_project;

use crate::{
    acquire::Acquire,
    guard::{Owner, Release},
    held::Frame,
    holder::Chain,
    watch::Watch,
};

/// Polls a body as the holder, for as long as the lock is valid.
struct Driver {
    watch: Watch<Arc<Frame>>,
    chain: Option<Chain>,
}

impl Driver {
    fn new(frame: Arc<Frame>) -> Self {
        Self { watch: Watch::new(frame), chain: None }
    }

    /// The body is dropped by the time this is ready.
    fn poll<F: Future>(
        &mut self,
        mut body: Pin<&mut Option<F>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<F::Output, LockError>> {
        let chain = self.chain.get_or_insert_with(|| Chain::extend(self.watch.frame().clone()));
        let cancels = self.watch.frame().call.terms.on_lost == OnLost::Cancel;
        if self.watch.frame().stop().is_none() || !cancels {
            let running = body.as_mut().as_pin_mut().expect("a locked body was polled after it had finished");
            // A body that finished returns its own value, whatever has become of the lock.
            if let Poll::Ready(value) = chain.scope(|| running.poll(cx)) {
                body.set(None);
                return Poll::Ready(Ok(value));
            }
            self.watch.register(cx);
        }
        match self.watch.frame().stop().filter(|_| cancels) {
            Some(loss) => {
                body.set(None);
                Poll::Ready(Err(loss.clone()))
            }
            None => Poll::Pending,
        }
    }
}

pin_project! {
    /// A body under a lock that someone else owns.
    pub(crate) struct Body<F> {
        #[pin]
        body: Option<F>,
        driver: Driver,
    }
}

impl<F> Body<F> {
    pub fn new(frame: Arc<Frame>, body: F) -> Self {
        Self { body: Some(body), driver: Driver::new(frame) }
    }
}

impl<F: Future> Future for Body<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.driver.poll(this.body, cx)
    }
}

/// From a lock that is held to the end of its release.
enum Tenancy<T> {
    Running(Driver, Owner),
    Releasing(Release, Result<T, LockError>),
    Done,
}

impl<T> Tenancy<T> {
    fn new(owner: Owner) -> Self {
        Self::Running(Driver::new(owner.frame.clone()), owner)
    }

    fn poll(
        &mut self,
        body: Pin<&mut Option<impl Future<Output = T>>>,
        cx: &mut Context<'_>,
    ) -> Poll<Result<T, LockError>> {
        let finished = match self {
            Self::Running(driver, _) => Some(ready!(driver.poll(body, cx))),
            Self::Releasing(release, _) => {
                ready!(Pin::new(release).poll(cx));
                None
            }
            Self::Done => None,
        };
        match (std::mem::replace(self, Self::Done), finished) {
            (Self::Running(driver, owner), Some(result)) => {
                drop(driver);
                let release = owner.release(Some(cx.waker()));
                if release.is_done() {
                    return Poll::Ready(result);
                }
                *self = Self::Releasing(release, result);
                Poll::Pending
            }
            (Self::Releasing(_, result), _) => Poll::Ready(result),
            _ => panic!("a lock call was polled after it had finished"),
        }
    }
}

pin_project! {
    /// A body, then the release of its lock. The body is declared first, so it is dropped first.
    #[must_use = "the body does not run until this is awaited"]
    pub struct Run<F: Future> {
        #[pin]
        body: Option<F>,
        tenancy: Tenancy<F::Output>,
    }
}

impl<F: Future> Run<F> {
    pub(crate) fn new(owner: Owner, body: F) -> Self {
        Self { body: Some(body), tenancy: Tenancy::new(owner) }
    }
}

impl<F: Future> Future for Run<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        this.tenancy.poll(this.body, cx)
    }
}

enum Phase<T> {
    Acquiring(Acquire<()>),
    Inside(Tenancy<T>),
}

pin_project! {
    /// [`Run`], after taking the lock.
    pub(crate) struct AcquireAndRun<F: Future> {
        #[pin]
        body: Option<F>,
        phase: Phase<F::Output>,
    }
}

impl<F: Future> AcquireAndRun<F> {
    pub fn new(acquire: Acquire<()>, body: F) -> Self {
        Self { body: Some(body), phase: Phase::Acquiring(acquire) }
    }
}

impl<F: Future> Future for AcquireAndRun<F> {
    type Output = Result<F::Output, LockError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        loop {
            match this.phase {
                Phase::Acquiring(acquire) => {
                    let guard = ready!(Pin::new(acquire).poll(cx))?;
                    *this.phase = Phase::Inside(Tenancy::new(guard.owner));
                }
                Phase::Inside(tenancy) => return tenancy.poll(this.body, cx),
            }
        }
    }
}
