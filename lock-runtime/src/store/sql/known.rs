//! The rows on which this client has claims, as last seen, so that the usual call needs no read.

use std::sync::Arc;

use ahash::AHashMap;

use super::{session::Row, swap::Basis};
use crate::store::{Action, Request, ledger::Micros};

/// Each key's row, and when this client's claims on it end.
#[derive(Default)]
pub(super) struct Known(AHashMap<Arc<str>, (Row, Micros)>);

impl Known {
    pub fn remember(&mut self, key: Arc<str>, row: Row, end: Micros) {
        self.0.insert(key, (row, end));
    }

    /// What to take the key's row for. It is forgotten, since `requests` are about to change it.
    pub fn guess<'a>(&mut self, key: &str, mut requests: impl Iterator<Item = &'a Request> + Clone) -> Basis {
        match self.0.remove(key) {
            Some((row, _)) if requests.clone().any(|request| request.action.is_release()) => Basis::Guessed(row),
            None if requests.all(|request| request.action == Action::Acquire { attempt: 1 }) => {
                Basis::Guessed(Row::default())
            }
            _ => Basis::Unknown,
        }
    }

    pub fn forget_ended(&mut self, now: Micros) {
        self.0.retain(|_, (_, end)| *end > now);
        let room = 2 * self.0.len();
        self.0.shrink_to(room);
    }
}
