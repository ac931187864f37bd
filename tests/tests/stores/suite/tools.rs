//! What the cases are written with.

pub use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::TryStreamExt;
pub use futures_util::future::join_all;
pub use lock_runtime::{Held, Lock, LockError, LockManager, LossReason, Mode, current, held, inherit};
use lock_tests::Proxy;
pub use lock_tests::{eventually, soon};
use parking_lot::Mutex;
pub use tokio::{
    join, spawn,
    task::yield_now,
    time::{sleep, timeout},
};
use tokio::{sync::oneshot, task::JoinHandle};

/// The usual lease: so long that a key which comes free was released, and did not lapse.
pub const LONG_LEASE: Duration = Duration::from_secs(60);
/// The bound for what should take milliseconds. It is well below [`LONG_LEASE`] and the usual wait.
pub const PROMPTLY: Duration = Duration::from_secs(10);
/// As a `wait`: try once.
pub const ONCE: Duration = Duration::ZERO;

pub const fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

macro_rules! assert_matches {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern $(if $guard)?)),
        }
    };
}
pub(crate) use assert_matches;

/// A body that must not start.
pub async fn never_runs() {
    panic!("a body ran that must not");
}

/// A body that hangs.
pub async fn hangs() {
    pending().await
}

/// A body that returns its token.
pub async fn token() -> i64 {
    current().unwrap().token()
}

/// Awaits what should take milliseconds.
pub async fn promptly<T>(event: impl Future<Output = T>) -> T {
    timeout(PROMPTLY, event).await.expect("it did not happen promptly")
}

/// Asserts that a stranger to this call chain is refused at its first try.
pub async fn assert_busy(lock: Lock<Held>) {
    assert_matches!(spawn(lock.wait(ONCE).run(token())).await.unwrap(), Err(LockError::Busy { .. }));
}

/// Asserts that a stranger to this call chain gets in promptly, and returns its token.
pub async fn assert_enters(lock: Lock<Held>) -> i64 {
    spawn(lock.wait(PROMPTLY).run(token())).await.unwrap().expect("the key is not free")
}

/// Asserts that the store promptly has no holder and no waiter for `key`.
pub async fn assert_unused(manager: &LockManager, key: &str) {
    let start = Instant::now();
    while let Some(info) = manager.inspect(key).await.unwrap() {
        assert!(start.elapsed() < PROMPTLY, "the key is still in use: {info:?}");
        sleep(ms(20)).await;
    }
}

/// Waits until the store's line for `key` has at least `count` places.
pub async fn until_waiting(manager: &LockManager, key: &str, count: usize) {
    let in_line = async || manager.inspect(key).await.unwrap().map_or(0, |info| info.waiters) >= count;
    eventually(&format!("{count} wait for {key:?}"), in_line).await;
}

/// Waits for a lull in the requests through `proxy`.
pub async fn until_quiet(proxy: &Proxy) {
    eventually("the link is quiet", async || {
        let before = proxy.requests();
        sleep(ms(100)).await;
        proxy.requests() == before
    })
    .await;
}

/// The sorted keys that `list` gives.
pub async fn listed(manager: &LockManager, prefix: &str) -> Vec<String> {
    let mut keys: Vec<_> = manager.list(prefix).map_ok(|info| info.key).try_collect().await.unwrap();
    keys.sort();
    keys
}

#[track_caller]
pub fn assert_rising(tokens: &[i64]) {
    assert!(tokens.is_sorted_by(|a, b| a < b), "tokens do not rise: {tokens:?}");
}

/// Stands for what a lock protects, and records who was inside.
#[derive(Clone, Default)]
pub struct Room(Arc<Mutex<Record>>);

#[derive(Default)]
struct Record {
    inside: usize,
    most: usize,
    tokens: Vec<i64>,
}

/// One stay in a [`Room`], which lasts until it is dropped.
pub struct Stay(Room);

impl Room {
    pub fn enter(&self) -> Stay {
        let mut record = self.0.lock();
        record.inside += 1;
        record.most = record.most.max(record.inside);
        record.tokens.extend(current().map(|held| held.token()));
        Stay(self.clone())
    }

    /// A body that stays for `span`.
    pub fn visit(&self, span: Duration) -> impl Future<Output = ()> + Send + use<> {
        let room = self.clone();
        async move {
            let _stay = room.enter();
            sleep(span).await;
        }
    }

    pub fn inside(&self) -> usize {
        self.0.lock().inside
    }

    /// The most that were inside at once.
    pub fn most(&self) -> usize {
        self.0.lock().most
    }

    /// The visitors' tokens, in order of entry.
    pub fn tokens(&self) -> Vec<i64> {
        self.0.lock().tokens.clone()
    }
}

impl Drop for Stay {
    fn drop(&mut self) {
        (self.0).0.lock().inside -= 1;
    }
}

/// A call in a task of its own, whose body runs until it is told to finish.
pub struct Holder {
    pub held: Held,
    /// The body is in here.
    pub room: Room,
    finish: oneshot::Sender<()>,
    task: JoinHandle<Result<(), LockError>>,
}

impl Holder {
    pub async fn enter(lock: Lock<Held>) -> Self {
        let ((entered, entry), (finish, finished)) = (oneshot::channel(), oneshot::channel());
        let room = Room::default();
        let inside = room.clone();
        let task = spawn(lock.run(async move {
            let _stay = inside.enter();
            _ = entered.send(current().unwrap());
            _ = finished.await;
        }));
        match entry.await {
            Ok(held) => Self { held, room, finish, task },
            Err(_) => panic!("the holder did not enter: {:?}", task.await),
        }
    }

    /// Ends the body, and asserts that it had its lock all along.
    pub async fn finish(self) {
        assert!(!self.held.is_lost(), "the holder lost its lock");
        drop(self.finish);
        self.task.await.unwrap().unwrap();
    }

    /// Waits until the body is cancelled, and tells why.
    pub async fn loss(self) -> LossReason {
        match soon("the holder loses its lock", self.task).await.unwrap() {
            Err(LockError::Lost { reason, .. }) => reason,
            other => panic!("expected a loss, got {other:?}"),
        }
    }
}

/// Spawns each call, and asserts that all succeed.
pub async fn run_all<F>(calls: impl IntoIterator<Item = F>)
where
    F: Future<Output = Result<(), LockError>> + Send + 'static,
{
    for outcome in join_all(calls.into_iter().map(spawn)).await {
        outcome.unwrap().unwrap();
    }
}

/// Tasks that make one call after another, until this is dropped.
pub struct Traffic(tokio::task::JoinSet<()>);

impl Traffic {
    pub fn start<F>(tasks: usize, call: impl Fn(usize) -> F + Clone + Send + 'static) -> Self
    where
        F: Future<Output = Result<(), LockError>> + Send,
    {
        let repeat = |task| {
            let call = call.clone();
            async move {
                loop {
                    call(task).await.unwrap();
                }
            }
        };
        Self((0..tasks).map(repeat).collect())
    }

    /// Asserts that no call has failed, and stops the tasks.
    pub async fn stop(mut self) {
        assert_matches!(self.0.try_join_next(), None);
        self.0.shutdown().await;
    }
}

/// Sets `mode` or `permits`, whichever `mode` stands for.
pub fn in_mode(lock: Lock<Held>, mode: Mode) -> Lock<Held> {
    match mode {
        Mode::Permits(count) => lock.permits(count),
        mode => lock.mode(mode),
    }
}
