//! Waiting for something to happen, with a bound that a loaded machine meets.

use std::time::{Duration, Instant};

/// How long a test waits for something that should happen at once.
pub const PATIENCE: Duration = Duration::from_secs(30);

const POLL: Duration = Duration::from_millis(20);

/// Blocks the thread until `done`, and panics with `what` after [`PATIENCE`].
#[track_caller]
pub fn block_until(what: &str, mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "timed out waiting until {what}");
        std::thread::sleep(POLL);
    }
}

/// Waits until `done`, and panics with `what` after [`PATIENCE`].
pub async fn eventually(what: &str, mut done: impl AsyncFnMut() -> bool) {
    soon(what, async {
        while !done().await {
            tokio::time::sleep(POLL).await;
        }
    })
    .await;
}

/// Awaits `event`, and panics with `what` after [`PATIENCE`].
pub async fn soon<T>(what: &str, event: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, event).await.unwrap_or_else(|_| panic!("timed out waiting until {what}"))
}
