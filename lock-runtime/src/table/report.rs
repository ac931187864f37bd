//! `inspect` and `list` for a table without a store.

use std::{sync::Arc, time::SystemTime};

use super::{Table, tickets::State};
use crate::store::{Client, HolderInfo, LockInfo};

impl Table {
    /// The keys in use that start with `prefix`, in byte order.
    pub fn keys(&self, prefix: &str) -> Vec<Arc<str>> {
        let mut keys: Vec<_> = self.names.keys().filter(|key| key.starts_with(prefix)).cloned().collect();
        keys.sort_unstable();
        keys
    }

    /// `wall` is the time of day at this step.
    pub fn inspect(&self, key: &str, client: &Client, wall: SystemTime) -> Option<LockInfo> {
        let entry = &self.entries[self.names.get(key)?];
        let holders = entry.members.iter().map(|member| {
            let ticket = &self.tickets[member];
            HolderInfo {
                mode: ticket.mode,
                permit: ticket.permit,
                host: Some(client.host.clone()),
                pid: Some(client.pid),
                function: Some(ticket.call.terms.origin.to_string()),
                since: wall.checked_sub(self.now - ticket.since),
                lease_left: (ticket.state == State::Kept).then(|| ticket.keep_until - self.now),
                token: Some(ticket.token),
                revoked: matches!(ticket.state, State::Lost { revoked: true, .. }),
            }
        });
        Some(LockInfo { key: key.to_owned(), holders: holders.collect(), waiters: entry.queue.len() })
    }
}
