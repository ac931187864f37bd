//! The few connections that the work on one runtime shares. They end with that runtime.

use std::{
    collections::VecDeque,
    ops::{Deref, DerefMut},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::oneshot};

use super::{quiet, server::Server, session::Session};
use crate::store::{StoreError, no_answer};

/// Two batches and a sweep.
const MOST_IDLE: usize = 3;
/// Connecting takes up to a dozen round trips and a request three or four, so it gets this many times `request_timeout`.
const CONNECTING: u32 = 4;

pub(super) struct Pool {
    pub server: Arc<Server>,
    /// Where the connections live, if not on the keeper.
    runtime: Option<Handle>,
    /// Taken in turn, so that the sweep keeps each from being closed as idle, by the server or a firewall.
    idle: Mutex<VecDeque<Box<dyn Session>>>,
}

impl Pool {
    pub fn new(server: &Arc<Server>, runtime: Option<Handle>) -> Arc<Self> {
        Arc::new(Self { server: server.clone(), runtime, idle: Mutex::default() })
    }

    /// A connection that comes too late for the request that asked for it serves the next. Otherwise a server that
    /// takes longer to connect to than `request_timeout` would never be reached again.
    pub async fn take(self: &Arc<Self>) -> Result<Loan<'_>, StoreError> {
        if let Some(session) = self.idle.lock().pop_front() {
            return Ok(Loan { pool: self, session: Some(session) });
        }
        let (started, timeout, keeper) = (Instant::now(), self.server.request_timeout, self.server.keeper.wait().await);
        let (pool, (give, given)) = (self.clone(), oneshot::channel());
        self.runtime.as_ref().unwrap_or(&keeper.0).spawn(async move {
            let connected = tokio::select! {
                connected = pool.connect() => connected,
                () = pool.server.keeper.wait().await.sleep(timeout.saturating_mul(CONNECTING)) => Err(no_answer(timeout)),
            };
            if let Err(Ok((session, _))) = give.send(connected) {
                pool.put(session);
            }
        });
        let (session, round_trip) = given.await.map_err(|_| StoreError::unavailable("connecting was cut short"))??;
        // A request that ran out of time would take the connection with it.
        if started.elapsed() + 2 * round_trip > timeout {
            self.put(session);
            return Err(no_answer(timeout));
        }
        Ok(Loan { pool: self, session: Some(session) })
    }

    /// A new session, and how long it took to review the mark, which also reads the server's clock.
    pub async fn connect(&self) -> Result<(Box<dyn Session>, Duration), StoreError> {
        let mut session = self.server.database.connect(self.server.keeper.wait().await).await?;
        let sent = Instant::now();
        quiet::review(&self.server, &mut *session).await?;
        Ok((session, sent.elapsed()))
    }

    pub fn put(&self, session: Box<dyn Session>) {
        let mut idle = self.idle.lock();
        if idle.len() < MOST_IDLE {
            idle.push_back(session);
        }
    }
}

/// A session in use. One that is not given back has failed or stalled, and takes the idle ones with it.
pub(super) struct Loan<'a> {
    pool: &'a Pool,
    session: Option<Box<dyn Session>>,
}

impl Loan<'_> {
    pub fn give_back(mut self) {
        self.session.take().into_iter().for_each(|session| self.pool.put(session));
    }
}

impl Deref for Loan<'_> {
    type Target = dyn Session;

    fn deref(&self) -> &Self::Target {
        self.session.as_deref().expect("a loan has its session until it is given back")
    }
}

impl DerefMut for Loan<'_> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        self.session.as_deref_mut().expect("a loan has its session until it is given back")
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        if self.session.is_some() {
            self.pool.idle.lock().clear();
        }
    }
}
