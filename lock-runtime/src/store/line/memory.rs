//! The lines that this process is in, as it last saw them.

use std::{
    collections::{BTreeSet, HashMap, HashSet, VecDeque},
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use tokio::task::JoinHandle;
use uuid::Uuid;

use super::{
    entry::{Entry, Front, State, sort},
    server::Connection,
};
use crate::store::ClaimId;

/// How long a line is remembered, and watched, after this process has left it: a hot key's next claim is near.
const LINGER: Duration = Duration::from_secs(1);
/// How many removals are remembered for a read that was on its way when they were reported.
const RECENT_REMOVALS: usize = 32;

/// A task that follows a line's removals, and ends when this is dropped.
pub(super) struct Watch {
    pub task: JoinHandle<Option<()>>,
    pub connection: Weak<dyn Connection>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[derive(Default)]
pub(super) struct Line {
    /// In order.
    pub entries: Vec<Entry>,
    pub watch: Option<Watch>,
    removed: VecDeque<String>,
    /// Its time in [`Memory::visits`].
    visit: Option<Instant>,
}

impl Line {
    /// Takes a new read, and carries over what was known of its entries.
    pub fn absorb(&mut self, mut entries: Vec<Entry>) {
        sort(&mut entries);
        for entry in &mut entries {
            entry.gone = self.removed.iter().any(|name| **name == *entry.name);
            if let Ok(at) = self.entries.binary_search_by(|old| old.place().cmp(&entry.place())) {
                let old = &self.entries[at];
                entry.granted = old.granted;
                entry.gone |= old.gone;
                if old.record.beat == entry.record.beat {
                    let read_at = std::mem::replace(&mut entry.seen, old.seen);
                    entry.overdue = entry.lapses_in(read_at).is_zero();
                }
            }
        }
        self.entries = entries;
    }

    pub fn mark_removed(&mut self, names: Vec<String>) {
        let removed: HashSet<&str> = names.iter().map(|name| &**name).collect();
        self.entries.iter_mut().for_each(|entry| entry.gone |= removed.contains(&*entry.name));
        self.removed.extend(names);
        self.removed.drain(..self.removed.len().saturating_sub(RECENT_REMOVALS));
    }

    pub fn present(&self) -> impl Iterator<Item = &Entry> {
        self.entries.iter().filter(|entry| !entry.gone)
    }

    /// The waiting claims of `client` whose turn has come.
    pub fn next_up(&self, client: Uuid) -> impl Iterator<Item = ClaimId> {
        let waiting = Front::of(self.present()).filter(|entry| entry.record.state == State::Waiting);
        waiting.map(|entry| entry.record.claim).filter(move |claim| claim.client == client)
    }

    /// How long until the first of `client`'s entries lapses.
    fn first_lapse(&self, client: Uuid, now: Instant) -> Option<Duration> {
        self.present().filter(|entry| entry.record.claim.client == client).map(|entry| entry.lapses_in(now)).min()
    }
}

#[derive(Default)]
pub(super) struct Memory {
    pub lines: HashMap<Arc<str>, Line>,
    /// How many batches have begun.
    pub batches: u64,
    /// For each claim with a request under way, the number of the last batch that has one.
    pub latest: HashMap<ClaimId, u64>,
    /// How long the slower of the recent batches took.
    pub latency: Duration,
    /// When to tidy or forget each line.
    visits: BTreeSet<(Instant, Arc<str>)>,
}

impl Memory {
    /// The claims of this process that hold a key.
    pub fn holders(&self) -> impl Iterator<Item = ClaimId> {
        self.lines.values().flat_map(Line::present).filter(|entry| entry.granted).map(|entry| entry.record.claim)
    }

    pub fn note_latency(&mut self, latency: Duration) {
        self.latency = latency.max(self.latency * 3 / 4);
    }

    /// Sets a line's next visit, or forgets it if it is empty. Returns whether that visit is the first of all.
    pub fn schedule(&mut self, key: &Arc<str>, client: Uuid, now: Instant) -> bool {
        let Some(line) = self.lines.get_mut(key) else { return false };
        if let Some(visit) = line.visit.take() {
            self.visits.remove(&(visit, key.clone()));
        }
        if line.entries.is_empty() && line.watch.is_none() {
            self.forget(key);
            return false;
        }
        let visit = *line.visit.insert(now + line.first_lapse(client, now).unwrap_or(LINGER));
        self.visits.insert((visit, key.clone()));
        self.next_visit() == Some(visit)
    }

    fn forget(&mut self, key: &str) {
        self.lines.remove(key);
        let enough = 2 * self.lines.len().max(512);
        if self.lines.capacity() > 4 * enough {
            self.lines.shrink_to(enough);
        }
    }

    pub fn next_visit(&self) -> Option<Instant> {
        self.visits.first().map(|(visit, _)| *visit)
    }

    /// Of the lines whose visit is due, forgets those that `client` has left and returns up to `most` others.
    pub fn due(&mut self, client: Uuid, now: Instant, most: usize) -> Vec<Arc<str>> {
        let mut due = Vec::new();
        while due.len() < most && self.next_visit().is_some_and(|visit| visit <= now) {
            let Some((_, key)) = self.visits.pop_first() else { break };
            match self.lines.get_mut(&key).filter(|line| line.first_lapse(client, now).is_some()) {
                Some(line) => {
                    // In case the server cannot be reached now.
                    self.visits.insert((*line.visit.insert(now + LINGER), key.clone()));
                    due.push(key);
                }
                None => self.forget(&key),
            }
        }
        due
    }
}
