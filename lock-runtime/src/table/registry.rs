//! A hash map whose memory follows what is in it now.

use std::{
    collections::HashMap,
    hash::Hash,
    ops::{Deref, DerefMut},
};

/// Capacity that is kept for the next burst.
pub(super) const SPARE: usize = 1024;

pub(super) struct Registry<K, V>(HashMap<K, V, ahash::RandomState>);

impl<K: Eq + Hash, V> Registry<K, V> {
    pub fn remove(&mut self, key: &K) -> Option<V> {
        let value = self.0.remove(key);
        if self.0.capacity() > SPARE.max(self.0.len() * 8) {
            self.0.shrink_to(self.0.len() * 2);
        }
        value
    }

    /// The value of a key that the table's invariants say is there.
    #[track_caller]
    pub fn at(&mut self, key: K) -> &mut V {
        self.0.get_mut(&key).expect("the table refers only to what it has")
    }
}

impl<K, V> Default for Registry<K, V> {
    fn default() -> Self {
        Self(HashMap::default())
    }
}

impl<K, V> Deref for Registry<K, V> {
    type Target = HashMap<K, V, ahash::RandomState>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<K, V> DerefMut for Registry<K, V> {
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}
