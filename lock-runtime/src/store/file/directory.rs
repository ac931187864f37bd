//! One client's changes to the keys' ledgers. Nothing here waits for another process.

use std::{fs, io, ops::Range, os::unix::net::UnixDatagram};

use lock_core::StoreError;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    bell,
    journal::Journal,
    layout::Layout,
    now,
    presence::{Census, Presence},
};
use crate::store::{
    ClaimId, Client, LockInfo, Page,
    ledger::{Ledger, Micros},
};

/// The most records that a listing or a sweep reads at a time.
const PAGE: usize = 512;

pub(super) struct Directory {
    pub layout: Layout,
    pub client: Client,
    pub prefix: String,
    /// Locked before `presence`.
    journal: Mutex<Option<Journal>>,
    presence: Mutex<Option<Presence>>,
    /// Held while `presence` is made, which waits for the disk.
    joining: Mutex<()>,
    ringer: OnceCell<UnixDatagram>,
}

/// What one try at a change knows. None of it is older than the ledgers that it edits.
pub(super) struct Round<'a> {
    pub now: Micros,
    pub census: Census<'a>,
    /// Sequences that have been drawn and not used.
    pub sequences: Range<i64>,
}

impl Directory {
    pub fn new(layout: Layout, client: Client, prefix: String) -> Self {
        let (journal, presence, joining, ringer) = Default::default();
        Self { layout, client, prefix, journal, presence, joining, ringer }
    }

    pub fn is_present(&self) -> bool {
        self.presence.lock().as_ref().is_some_and(Presence::stands)
    }

    /// Makes this client known to the others. It blocks.
    pub fn join(&self) -> Result<(), StoreError> {
        let _joining = self.joining.lock();
        if !self.is_present() {
            let presence = Presence::establish(&self.layout, self.client.id);
            *self.presence.lock() = Some(presence.map_err(|cause| self.layout.error(cause))?);
        }
        Ok(())
    }

    /// The sequences for some grants. Draw them inside the change, so that a key's tokens rise.
    pub fn draw(&self, count: usize) -> Result<Range<i64>, StoreError> {
        let drawn = self.presence.lock().as_mut().map(|presence| presence.counter.draw(count));
        drawn.unwrap_or(Err(io::ErrorKind::NotConnected.into())).map_err(|cause| self.layout.error(cause))
    }

    /// A key with its prefix.
    pub fn name(&self, key: &str) -> String {
        [&self.prefix, key].concat()
    }

    /// Edits the ledgers of these distinct names, each again if another process has changed it meanwhile, and wakes
    /// whom that lets in. Returns the positions of those that this release cannot read.
    pub fn change(
        &self,
        names: &[String],
        mut edit: impl FnMut(usize, &mut Ledger, &mut Round<'_>),
    ) -> Result<Vec<(usize, StoreError)>, StoreError> {
        let mut pending: SmallVec<[usize; 4]> = (0..names.len()).collect();
        let (mut unreadable, mut woken) = (Vec::new(), Vec::new());
        while !pending.is_empty() {
            self.read(|journal, round| {
                let mut changes = Vec::with_capacity(pending.len());
                for at in std::mem::take(&mut pending) {
                    let before = journal.get(&names[at]);
                    let Ok(mut ledger) = Ledger::decode(before).map_err(|error| unreadable.push((at, error))) else {
                        continue;
                    };
                    let next: Vec<_> = ledger.next().collect();
                    ledger.expire(round.now);
                    edit(at, &mut ledger, round);
                    let after = ledger.encode();
                    if after != before {
                        changes.push((at, after, ledger.newly_next(next).collect::<Vec<_>>()));
                    }
                }
                if !changes.is_empty() {
                    let records: Vec<_> = changes.iter().map(|(at, after, _)| (&*names[*at], &**after)).collect();
                    for (counts, (at, _, next)) in journal.propose(&records)?.into_iter().zip(changes) {
                        if counts { woken.extend(next) } else { pending.push(at) }
                    }
                }
                Ok(())
            })?;
        }
        self.wake(woken);
        Ok(unreadable)
    }

    /// Does `work` on the journal as it is now.
    fn read<T>(&self, work: impl FnOnce(&mut Journal, &mut Round<'_>) -> io::Result<T>) -> Result<T, StoreError> {
        Journal::catch_up(&mut self.journal.lock(), self.layout.journal())
            .and_then(|journal| {
                work(
                    journal,
                    &mut Round { now: now(), census: Census::new(&self.layout, self.client.id), sequences: 0..0 },
                )
            })
            .map_err(|cause| self.layout.error(cause))
    }

    pub fn wake(&self, claims: Vec<ClaimId>) {
        let open = || UnixDatagram::unbound().and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        if !claims.is_empty()
            && let Ok(socket) = self.ringer.get_or_try_init(open)
        {
            bell::ring(socket, &self.layout, claims);
        }
    }

    pub fn inspect(&self, key: &str) -> Result<Option<LockInfo>, StoreError> {
        self.read(|journal, round| Ok(round.describe(key, journal.get(&self.name(key)))))?
    }

    /// One page of the locks whose keys start with `prefix`, from the key `first` on.
    pub fn list(&self, prefix: &str, first: &str) -> Result<Page, StoreError> {
        let prefix = self.name(prefix);
        self.read(|journal, round| {
            let records = journal.from(&self.name(first)).take_while(|(name, _)| name.starts_with(&prefix));
            let mut records = records.map(|(name, ledger)| (&name[self.prefix.len()..], ledger));
            let locks = records.by_ref().take(PAGE).filter_map(|(key, ledger)| round.describe(key, ledger).transpose());
            let locks = locks.collect::<Result<_, _>>();
            Ok(locks.map(|locks| Page { locks, cursor: records.next().map(|(key, _)| key.to_owned()) }))
        })?
    }

    /// Removes what has lapsed, and what dead clients have left, under any prefix. It blocks.
    pub fn sweep(&self) -> Result<(), StoreError> {
        let mut cursor = Some(String::new());
        while let Some(first) = cursor {
            let names: Vec<String>;
            (names, cursor) = self.read(|journal, _| {
                let mut names = journal.from(&first).map(|(name, _)| name.to_owned());
                Ok((names.by_ref().take(PAGE).collect(), names.next()))
            })?;
            self.change(&names, |_, ledger, round| _ = round.census.bury(ledger, round.now))?;
        }
        let mut census = Census::new(&self.layout, self.client.id);
        let clients = self.layout.clients().map_err(|cause| self.layout.error(cause))?;
        for client in clients.into_iter().filter(|client| census.is_dead(*client)) {
            // The bell goes first, since only the other file leads to it.
            _ = fs::remove_file(self.layout.bell(client));
            _ = fs::remove_file(self.layout.client(client));
        }
        Ok(())
    }
}

impl Round<'_> {
    fn describe(&mut self, key: &str, ledger: &[u8]) -> Result<Option<LockInfo>, StoreError> {
        let mut ledger = Ledger::decode(ledger)?;
        ledger.expire(self.now);
        self.census.bury(&mut ledger, self.now);
        Ok(ledger.info(key, self.now))
    }
}
