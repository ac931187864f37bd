//! What all of a manager's connections share, whichever runtime they are on.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::SetOnce, time::Sleep};

use super::{
    clock::{Clock, Now},
    session::Database,
};

pub(super) struct Server {
    pub database: Box<dyn Database>,
    pub clock: Mutex<Clock>,
    /// Set as soon as the keeper runs.
    pub keeper: SetOnce<Keeper>,
    pub request_timeout: Duration,
}

impl Server {
    /// The server's time. It is known once a session has been taken.
    pub fn now(&self) -> Now {
        self.clock.lock().at(Instant::now())
    }
}

/// The keeper's runtime. All timers are its own, since a caller's may be paused or missing.
#[derive(Clone)]
pub(super) struct Keeper(pub Handle);

impl Keeper {
    pub fn sleep(&self, span: Duration) -> Sleep {
        let _context = self.0.enter();
        tokio::time::sleep(span)
    }
}
