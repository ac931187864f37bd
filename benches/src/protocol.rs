//! What the driver and its workers say to each other, a line at a time, on the worker's standard streams.
//!
//! 1. The driver sends a [`Job`] as JSON. The worker connects, if it has not yet, and answers [`READY`].
//! 2. The driver sends the end of the round, in microseconds since 1970. Each task calls in a loop until then.
//! 3. The worker answers with a [`Report`] as JSON, and waits for the next job.
//!
//! A worker that meets an error prints it and exits. One that outlives a group's servers is first sent
//! an empty line, on which it disconnects and answers [`READY`].

use std::{net::SocketAddr, time::Duration};

use serde::{Deserialize, Serialize};

pub const READY: &str = "ready";

/// One round's work for one process.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Job {
    /// A contender's name in `rows.toml`.
    pub contender: String,
    pub store: Store,
    /// The store, as `lock-runtime` names it.
    pub url: String,
    /// The store's servers.
    pub nodes: Vec<SocketAddr>,
    /// The Redis that bodies use.
    pub data: SocketAddr,
    /// Whether a call has a body. A writer's does `GET` and then `SET` on `count:` and the name of its first key;
    /// a reader's does `GET`; a permit's does `INCR`, checks the result against the limit, and does `DECR`.
    pub body: bool,
    /// A key's name is this, a colon and its number.
    pub prefix: String,
    /// For each task, the numbers of the keys that it locks in turn.
    pub decks: Vec<Vec<u32>>,
    pub locking: Locking,
    /// How long after the round's end a task may go on waiting before it is given up.
    pub grace_millis: u64,
    /// Which tokio runtime a Rust worker uses.
    pub current_thread: bool,
}

#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Store {
    #[default]
    Redis,
    Replicated,
    Cluster,
    Redlock,
    File,
    Etcd,
    Zookeeper,
    Postgres,
    Mysql,
}

/// How each call locks. The default is one key, exclusively.
#[derive(Clone, Copy, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Locking {
    /// A call takes this many keys, numbered on from the one in its deck.
    pub cart: u32,
    /// One call in this many writes, and the others read.
    pub write_every: usize,
    /// If not 0, the key is a semaphore with this many permits.
    pub permits: u32,
    pub fair: bool,
}

impl Default for Locking {
    fn default() -> Self {
        Self { cart: 1, write_every: 1, permits: 0, fair: false }
    }
}

/// What one process did in one round.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Report {
    /// Calls that finished.
    pub calls: u64,
    /// Those that did so before the round's end.
    pub in_time: u64,
    /// Those that added one to a counter.
    pub writes: u64,
    /// Nanoseconds from a call to its body, and how many calls waited so long. Tasks that were given up count too.
    pub waits: Vec<(u64, u64)>,
    /// How long a just-in-time compiler worked during the round.
    #[serde(default)]
    pub compiling_millis: u64,
}

/// In place of a [`Job`], for a Rust worker started with the argument `park`. It sets this up and answers
/// [`READY`]. On the next line it lets everything go, and answers with the number of locks that it lost.
#[derive(Debug, Deserialize, Serialize)]
pub struct Park {
    pub url: String,
    pub lease: Duration,
    /// How many keys to hold.
    pub locks: usize,
    /// How many tasks wait for the first of them, through a manager of their own.
    pub waiters: usize,
}

/// In place of a [`Job`], for a Rust worker started with the argument `sizes`. It starts `size` calls at once, half
/// on each of two managers, and answers with the time until all have returned.
#[derive(Debug, Deserialize, Serialize)]
pub struct Trial {
    pub url: String,
    pub case: Case,
    pub interface: Interface,
    pub size: u32,
}

/// What the calls of a [`Trial`] lock.
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Case {
    Distinct,
    MaxHold,
    MinHold,
    /// There is one call, with all the keys.
    Cart,
    Hot,
    Fair,
    FewPermits,
    /// Here and in the next, no call returns until all hold the key.
    Permits,
    Readers,
    /// The keys are held, and what is timed is `list`.
    List,
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Interface {
    Attribute,
    Run,
    Guard,
}
