//! The tickets that wait for one key, in order of arrival.

use std::collections::VecDeque;

use super::Id;

/// Most keys have no waiter, and pay one word for this.
#[derive(Default)]
#[expect(clippy::box_collection, reason = "keeps an entry small")]
pub(super) struct Queue(Option<Box<VecDeque<Id>>>);

impl Queue {
    pub fn front(&self) -> Option<Id> {
        self.iter().next()
    }

    pub fn iter(&self) -> impl Iterator<Item = Id> {
        self.0.iter().flat_map(|ids| ids.iter().copied())
    }

    pub fn len(&self) -> usize {
        self.0.as_ref().map_or(0, |ids| ids.len())
    }

    /// A ticket that was dismissed and comes back gets its old place.
    pub fn insert(&mut self, id: Id) {
        let ids = self.0.get_or_insert_default();
        ids.insert(ids.partition_point(|&earlier| earlier < id), id);
    }

    pub fn remove(&mut self, id: Id) {
        let Some(ids) = &mut self.0 else { return };
        if let Ok(index) = ids.binary_search(&id) {
            ids.remove(index);
        }
        if ids.capacity() > 64.max(ids.len() * 8) {
            ids.shrink_to(ids.len() * 2);
        }
    }
}
