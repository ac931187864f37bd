//! What goes on for as long as the manager lives.

use std::{
    future::pending,
    time::{Duration, Instant},
};

use futures_util::StreamExt;
use lock_core::StoreError;
use tokio::time::{sleep, timeout, timeout_at};

use super::LineStore;
use crate::store::Notice;

const LINES_PER_VISIT: usize = 256;
/// How many holders renew at once for what a new watch may have missed. More would hold up a slow server.
const CATCH_UP: usize = 256;

impl LineStore {
    /// Removes this process's entries when they lapse, so that nobody has to wait and see them do so.
    pub(super) async fn visit_lines(&self) {
        loop {
            let keys = self.memory.lock().due(self.client.id, Instant::now(), LINES_PER_VISIT);
            if !keys.is_empty() {
                self.in_background(self.nodes.with(|server| async move { self.tidy(&*server, keys).await })).await;
                continue;
            }
            let next = self.memory.lock().next_visit();
            match next {
                Some(next) => _ = timeout_at(next.into(), self.visit_sooner.notified()).await,
                None => self.visit_sooner.notified().await,
            }
        }
    }

    /// Removes what dead processes left on keys that nobody asks for, a page at a time.
    pub(super) async fn sweep(&self) {
        if !self.needs_sweeping {
            return;
        }
        let mut cursor = None;
        loop {
            sleep(Duration::from_millis(rand::random_range(2_000..10_000))).await;
            if self.nodes.current.borrow().is_none() {
                continue;
            }
            let cursor = &mut cursor;
            self.in_background(self.nodes.with(|server| async move {
                let (keys, next) = server.keys("", cursor.take()).await?;
                *cursor = next;
                self.tidy(&*server, keys).await
            }))
            .await;
        }
    }

    /// Has every claim ask again when anything is revoked. A holder that misses it learns at its next renewal.
    ///
    /// The watch also shows when the connection breaks.
    pub(super) async fn hear_revocations(&self) {
        let mut current = self.nodes.current.subscribe();
        loop {
            let attempt = current.borrow_and_update().clone();
            let hear = async {
                if let Some(attempt) = attempt
                    && let Ok(server) = attempt.outcome.await
                    && let Ok(mut rings) = server.rings().await
                {
                    let holders: Vec<_> = self.memory.lock().holders().take(CATCH_UP).map(Notice::Claim).collect();
                    self.push(&holders);
                    while rings.next().await.is_some() {
                        self.push(&[Notice::All]);
                    }
                    self.nodes.leave(attempt.number);
                    if !self.memory.lock().lines.is_empty() {
                        _ = self.nodes.connect().await;
                    }
                }
                pending::<()>().await;
            };
            tokio::select! {
                () = hear => {}
                _ = current.changed() => {}
            }
        }
    }

    /// Pauses after a failure, since what has lapsed is due again at once.
    async fn in_background(&self, work: impl Future<Output = Result<(), StoreError>>) {
        if let Ok(Err(cause)) = timeout(self.patience, work).await {
            tracing::debug!(%cause, "could not remove lapsed claims");
            sleep(Duration::from_secs(1)).await;
        }
    }
}
