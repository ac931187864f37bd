//! The releases that are on their way.
//!
//! Batches take different connections, so an acquire can overtake the release that made room for it, and be
//! told that the key is busy. A release is safe to repeat, so the later batch carries it out too.

use std::sync::{Arc, Weak};

use crate::store::Request;

/// Whether this is a release that leaves no `min_hold` behind.
pub(super) fn frees(request: &Request) -> bool {
    request.action.is_release() && request.keep.is_zero()
}

/// Each batch's, in the order of their keys.
#[derive(Default)]
pub(super) struct Releases(Vec<Weak<[Request]>>);

impl Releases {
    /// Notes the releases among `requests`, which are in the order of their keys, until the result is dropped.
    pub fn note<'a>(&mut self, requests: impl Iterator<Item = &'a Request>) -> Arc<[Request]> {
        // One that keeps its key makes no room, and each repeat would keep the key for longer.
        let releases = requests.filter(|request| frees(request)).cloned().collect();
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::store::{Action, ClaimId, Mode, Origin};

    #[test]
    fn only_a_release_that_frees_its_key_is_carried_out_again() {
        let release = |key: &str, keep| Request {
            action: Action::Release { in_doubt: false, repeat: false },
            key: key.into(),
            claim: ClaimId { client: uuid::Uuid::nil(), serial: 1 },
            mode: Mode::Write,
            lease: Duration::from_secs(1),
            keep: Duration::from_secs(keep),
            fair: false,
            origin: Origin::Function("f"),
        };
        let mut releases = Releases::default();
        let noted = releases.note([release("freed", 0), release("kept", 5)].iter());
        assert_eq!(["freed", "kept"].map(|key| releases.of(key).len()), [1, 0]);
        drop(noted);
        assert!(releases.of("freed").is_empty());
    }
}
