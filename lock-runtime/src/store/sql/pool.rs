//! The few connections that batches, sweeps and reports share.

use std::{
    collections::{HashMap, VecDeque},
    ops::{Deref, DerefMut},
    time::Instant,
};

use parking_lot::Mutex;

use super::{
    clock::{Clock, Now},
    session::{Database, Row, Session, Swap},
};
use crate::store::StoreError;

/// Two batches and a sweep.
const MOST_IDLE: usize = 3;

pub(super) struct Pool {
    pub database: Box<dyn Database>,
    /// Taken in turn, so that the sweep keeps each from being closed as idle, by the server or a firewall.
    idle: Mutex<VecDeque<Box<dyn Session>>>,
    clock: Mutex<Clock>,
}

impl Pool {
    pub fn new(database: impl Database) -> Self {
        Self { database: Box::new(database), idle: Mutex::default(), clock: Mutex::default() }
    }

    /// The server's time. It is known once a session has been taken.
    pub fn now(&self) -> Now {
        self.clock.lock().at(Instant::now())
    }

    pub async fn take(&self) -> Result<Loan<'_>, StoreError> {
        if let Some(session) = self.idle.lock().pop_front() {
            return Ok(Loan { pool: self, session: Some(session) });
        }
        let mut loan = Loan { pool: self, session: Some(self.database.connect().await?) };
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
            self.pool.clock.lock().set(reading, sent, Instant::now());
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
