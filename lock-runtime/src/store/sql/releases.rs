//! The releases that are on their way.
//!
//! Batches take different connections, so an acquire can overtake the release that made room for it, and be
//! told that the key is busy. A release is safe to repeat, so the later batch carries it out too.

use std::sync::{Arc, Weak};

use crate::store::{Action, Request};

/// Each batch's, in the order of their keys.
#[derive(Default)]
pub(super) struct Releases(Vec<Weak<[Request]>>);

impl Releases {
    /// Notes the releases among `requests`, which are in the order of their keys, until the result is dropped.
    pub fn note<'a>(&mut self, requests: impl Iterator<Item = &'a Request>) -> Arc<[Request]> {
        let releases = requests.filter(|request| matches!(request.action, Action::Release { .. })).cloned().collect();
        self.0.retain(|batch| batch.strong_count() > 0);
        self.0.push(Arc::downgrade(&releases));
        releases
    }

    pub fn of(&self, key: &str) -> Vec<Request> {
        let mut found = Vec::new();
        for batch in self.0.iter().filter_map(Weak::upgrade) {
            let from = &batch[batch.partition_point(|release| *release.key < *key)..];
            found.extend(from.iter().take_while(|release| *release.key == *key).cloned());
        }
        found
    }
}
