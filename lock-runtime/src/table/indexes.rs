//! The permit indexes of one key.

use std::{cmp::Reverse, collections::BinaryHeap};

#[derive(Default)]
pub(super) struct Indexes {
    /// No index from here on has been taken.
    end: u32,
    freed: BinaryHeap<Reverse<u32>>,
}

impl Indexes {
    /// The lowest free index, which is below the number of holders.
    pub fn take(&mut self) -> u32 {
        self.freed.pop().map_or_else(
            || {
                self.end += 1;
                self.end - 1
            },
            |Reverse(index)| index,
        )
    }

    /// Returns whether all are free now.
    pub fn give_back(&mut self, index: u32) -> bool {
        self.freed.push(Reverse(index));
        self.freed.len() == self.end as usize
    }
}
