//! The few connections that the work on one runtime shares. They end with that runtime.

use std::{
    collections::{HashMap, VecDeque},
    ops::{Deref, DerefMut},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    server::Server,
    session::{Row, Session, Swap},
};
use crate::store::StoreError;

/// Two batches and a sweep.
const MOST_IDLE: usize = 3;

pub(super) struct Pool {
    pub server: Arc<Server>,
    /// Taken in turn, so that the sweep keeps each from being closed as idle, by the server or a firewall.
    idle: Mutex<VecDeque<Box<dyn Session>>>,
}

impl Pool {
    pub fn new(server: &Arc<Server>) -> Arc<Self> {
        Arc::new(Self { server: server.clone(), idle: Mutex::default() })
    }

    pub async fn take(&self) -> Result<Loan<'_>, StoreError> {
        if let Some(session) = self.idle.lock().pop_front() {
            return Ok(Loan { pool: self, session: Some(session) });
        }
        let session = self.server.database.connect(self.server.keeper.wait().await).await?;
        let mut loan = Loan { pool: self, session: Some(session) };
        loan.read(Vec::new()).await?;
        Ok(loan)
    }
}

/// A session in use. One that is not given back has failed or stalled, and takes the idle ones with it.
pub(super) struct Loan<'a> {
    pool: &'a Pool,
    session: Option<Box<dyn Session>>,
}

impl Loan<'_> {
    pub fn give_back(mut self) {
        let mut idle = self.pool.idle.lock();
        let session = self.session.take().filter(|_| idle.len() < MOST_IDLE);
        idle.extend(session);
    }

    /// Runs [`Session::swap`], sets the clock by it, and returns the rows that it read.
    pub async fn exchange(&mut self, swap: &Swap<'_>) -> Result<HashMap<Vec<u8>, Row>, StoreError> {
        let sent = Instant::now();
        let outcome = self.swap(swap).await?;
        if let Some(reading) = outcome.reading {
            self.pool.server.clock.lock().set(reading, sent, Instant::now());
        }
        Ok(outcome.rows)
    }

    pub async fn read(&mut self, names: Vec<&[u8]>) -> Result<HashMap<Vec<u8>, Row>, StoreError> {
        self.exchange(&Swap { reads: names, ..Swap::default() }).await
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
