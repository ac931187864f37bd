//! Keeps an eye on every primary's mark, whether or not the client has anything to ask.
//!
//! This is how a survivor speaks in time after a flush, and how a new replica or eviction policy gets into
//! the mark, and from there to every connection.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use lock_core::StoreError;
use tokio::time::{sleep, timeout};

use super::{RedisStore, route::Route, shared::Deployment};
use crate::store::{Notice, Notify};

/// How often a client that may hold a lock reads the marks.
const GLANCE: Duration = Duration::from_millis(250);
/// How often any client asks who the primaries are, and reviews them.
const REVIEW: Duration = Duration::from_secs(2);

pub(super) async fn run(store: &RedisStore, notify: &Notify) {
    let shared = &store.shared;
    // With several servers, each has its own timeout, and one after another may run out.
    let limit = shared.request_timeout * if shared.deployment == Deployment::Single { 1 } else { 3 };
    let look_regularly = async {
        let mut reviewed = Instant::now();
        loop {
            sleep(GLANCE).await;
            let reviews = reviewed.elapsed() >= REVIEW;
            if reviews {
                reviewed = Instant::now();
            }
            if reviews || shared.may_hold() {
                // A failure is the callers' to report, when they meet it.
                _ = timeout(limit, store.on_own_route(|route| look(route, reviews))).await;
            }
        }
    };
    let wake_survivors = async {
        loop {
            shared.loss.notified().await;
            notify(&[Notice::All]);
        }
    };
    tokio::join!(look_regularly, wake_survivors);
}

/// Fails only if no primary answers: a Cluster's route mends its other connections by itself.
async fn look(route: Arc<dyn Route>, reviews: bool) -> Result<(), StoreError> {
    let looks = route.primaries(reviews).await?.into_iter().map(|primary| async move {
        if reviews { primary?.review().await.map(drop) } else { primary?.glance().await }
    });
    join_all(looks).await.into_iter().reduce(Result::or).unwrap_or(Ok(()))
}
