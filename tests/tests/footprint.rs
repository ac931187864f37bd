//! What a held lock and a waiter cost. This is one test in its own binary, so that nothing else allocates.

use std::{alloc::System, fs, time::Duration};

use cap::Cap;
use futures_util::{FutureExt, future::join_all};
use lock_runtime::{FOREVER, Guard, LockManager};
use lock_tests::{PATIENCE, Scratch, eventually};
use tokio::{runtime::Handle, time::sleep};

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, usize::MAX);

/// Just past the point where hash maps double, so that they are at their emptiest.
const CALLS: usize = 4000;
/// What a manager may keep for the next burst.
const BUFFERS: usize = 768 * 1024;

#[derive(Clone, Copy, Debug)]
struct Usage {
    bytes: usize,
    tasks: usize,
    /// Connections among them.
    files: usize,
}

impl Usage {
    fn now() -> Self {
        let files = fs::read_dir("/dev/fd").unwrap().count();
        Self { files, tasks: Handle::current().metrics().num_alive_tasks(), bytes: ALLOCATOR.allocated() }
    }

    /// Asserts that each of [`CALLS`] calls has added under `limit` bytes, with its own future, and nothing else.
    fn assert_each_is_under(self, limit: usize, what: &str) {
        let now = Self::now();
        let each = now.bytes.saturating_sub(self.bytes) / CALLS;
        println!("{what}: {each} bytes each");
        assert!(each < limit, "{what}: {each} bytes each");
        assert!(now.tasks <= self.tasks + 2 && now.files <= self.files + 4, "{what}: from {self:?} to {now:?}");
    }
}

async fn measure(url: &str) {
    let store = url.split(':').next().unwrap();
    let builder = LockManager::builder(url).wait(FOREVER).lease(Duration::from_secs(300)).request_timeout(PATIENCE);
    let manager = builder.connect().await.unwrap();
    manager.lock("warm").run(async {}).await.unwrap();
    let take = async |round: usize| {
        let calls = join_all((0..CALLS).map(|key| manager.lock(format!("stock:{round}:{key}")).acquire()));
        calls.await.into_iter().map(Result::unwrap).collect::<Box<[_]>>()
    };
    let start = Usage::now();

    // The links' buffers follow the size of a batch, not the locks held, so the measured ones are taken singly.
    let first = take(0).await;
    let before = Usage::now();
    let mut second = Vec::with_capacity(CALLS);
    for key in 0..CALLS {
        second.push(manager.lock(format!("stock:1:{key}")).acquire().await.unwrap());
    }
    // On files the process is also the store, and has the lock's record.
    let record = if store == "file" { 320 } else { 0 };
    before.assert_each_is_under(1024 + record, &format!("a held lock on {store}"));

    let before = Usage::now();
    let mut waiters: Vec<_> = (0..CALLS).map(|_| Box::pin(manager.lock("stock:0:0").run(async {}))).collect();
    assert!(waiters.iter_mut().all(|waiter| waiter.now_or_never().is_none()));
    sleep(Duration::from_millis(100)).await;
    before.assert_each_is_under(1024, &format!("a waiter on {store}"));

    drop((waiters, first, second));
    let left = || ALLOCATOR.allocated().saturating_sub(start.bytes);
    let churn = async |round| join_all(take(round).await.into_iter().map(Guard::release)).await;
    churn(2).await;
    eventually(&format!("the memory for {store} is given back"), async || left() < BUFFERS).await;

    let settled = left();
    for round in 3..7 {
        churn(round).await;
    }
    // Eight bytes for each key that was used.
    eventually(&format!("{store} keeps nothing for past keys"), async || left() < settled + CALLS * 32).await;
}

#[tokio::test]
async fn locks_and_waiters_cost_under_a_kilobyte_and_only_while_they_last() {
    measure("memory://").await;
    let dir = Scratch::new();
    measure(&format!("file://{}", dir.path().display())).await;
    #[cfg(feature = "redis")]
    {
        let redis = lock_tests::Redis::start();
        measure(&redis.url()).await;
    }
}
