//! What all of a manager's connections share, whichever runtime they are on.

use std::time::Duration;

use boot_time::Instant;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::SetOnce};

use super::{
    clock::{Clock, Now},
    quiet::Quiet,
    session::{Database, Rows, Session, Swap},
};
use crate::store::StoreError;

pub(super) struct Server {
    pub database: Box<dyn Database>,
    pub clock: Mutex<Clock>,
    pub quiet: Mutex<Quiet>,
    /// Set as soon as the keeper runs.
    pub keeper: SetOnce<Keeper>,
    pub request_timeout: Duration,
}

impl Server {
    /// The server's time. It is known once a session has been taken.
    pub fn now(&self) -> Now {
        self.clock.lock().at(Instant::now())
    }

    /// Whether it is so far away that a request has no time to connect first.
    pub fn is_far(&self) -> bool {
        let Now { earliest, latest, .. } = self.now();
        // The bounds are as far apart as the quickest round trip is long.
        Duration::from_micros(latest - earliest) > self.request_timeout / 12
    }

    /// Runs [`Session::swap`] and sets the clock by it. Returns the rows that it read, and its [lag](Clock::set).
    pub async fn exchange(&self, session: &mut dyn Session, swap: &Swap<'_>) -> Result<(Rows, Duration), StoreError> {
        let sent = Instant::now();
        let outcome = session.swap(swap).await?;
        let lag = outcome.reading.map(|reading| self.clock.lock().set(reading, sent, Instant::now()));
        Ok((outcome.rows, lag.unwrap_or_default()))
    }

    pub async fn read(&self, session: &mut dyn Session, names: Vec<&[u8]>) -> Result<Rows, StoreError> {
        Ok(self.exchange(session, &Swap { reads: names, ..Swap::default() }).await?.0)
    }
}

/// The keeper's runtime. All timers are its own, since a caller's may be paused or missing.
#[derive(Clone)]
pub(super) struct Keeper(pub Handle);

impl Keeper {
    /// It ends early if the keeper does, where one of its timers would panic on another runtime.
    pub async fn sleep(&self, span: Duration) {
        _ = self.0.spawn(async move { tokio::time::sleep(span).await }).await;
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn sleep_that_outlives_the_keeper_ends_without_a_panic() {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        let keeper = Keeper(runtime.handle().clone());
        let mut sleep = Box::pin(keeper.sleep(Duration::from_secs(60)));
        assert_eq!(sleep.as_mut().now_or_never(), None);
        drop(runtime);
        assert_eq!(sleep.now_or_never(), Some(()));
    }
}
