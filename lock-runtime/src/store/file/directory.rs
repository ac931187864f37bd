//! One client's changes to the keys' ledgers. Nothing here waits for another process.

use std::{io, ops::Range, os::unix::net::UnixDatagram};

use lock_core::StoreError;
use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::{
    bell,
    entry::Record,
    journal::Journal,
    layout::Layout,
    now,
    presence::{self, Census, Presence},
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
                    let before = record(journal.as_deref(), &names[at]);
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
                match journal {
                    _ if changes.is_empty() => {}
                    Some(journal) => {
                        let records: Vec<_> = changes.iter().map(|(at, after, _)| (&*names[*at], &**after)).collect();
                        for (counts, (at, _, next)) in journal.propose(&records)?.into_iter().zip(changes) {
                            if counts { woken.extend(next) } else { pending.push(at) }
                        }
                    }
                    // Only an acquire, or the refusal of one, changes an empty ledger and brings a deleted folder back.
                    None => {
                        Journal::start(self.layout.journal())?;
                        pending.extend(changes.iter().map(|(at, ..)| *at));
                    }
                }
                Ok(())
            })?;
        }
        self.wake(woken);
        Ok(unreadable)
    }

    /// Does `work` on the journal as it is now, if there is one.
    fn read<T>(
        &self,
        work: impl FnOnce(Option<&mut Journal>, &mut Round<'_>) -> io::Result<T>,
    ) -> Result<T, StoreError> {
        let round = || Round { now: now(), census: Census::new(&self.layout, self.client.id), sequences: 0..0 };
        Journal::catch_up(&mut self.journal.lock(), self.layout.journal())
            .and_then(|journal| work(journal, &mut round()))
            .map_err(|cause| self.layout.error(cause))
    }

    /// What `pick` makes of one page of the records whose names start with `prefix`, from the name `first` on,
    /// and the first name of the next page.
    fn page<T>(
        &self,
        prefix: &str,
        first: &str,
        mut pick: impl FnMut(Record<'_>, &mut Round<'_>) -> Option<T>,
    ) -> Result<(Vec<T>, Option<String>), StoreError> {
        self.read(|journal, round| {
            let records = journal.iter().flat_map(|journal| journal.from(first));
            let mut records = records.take_while(|(name, _)| name.starts_with(prefix));
            let picked = records.by_ref().take(PAGE).filter_map(|record| pick(record, round)).collect();
            Ok((picked, records.next().map(|(name, _)| name.to_owned())))
        })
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
        self.read(|journal, round| Ok(round.describe(key, record(journal.as_deref(), &self.name(key)))))?
    }

    /// One page of the locks whose keys start with `prefix`, from the key `first` on.
    pub fn list(&self, prefix: &str, first: &str) -> Result<Page, StoreError> {
        let start = self.prefix.len();
        let (locks, next) = self.page(&self.name(prefix), &self.name(first), |(name, ledger), round| {
            round.describe(&name[start..], ledger).transpose()
        })?;
        Ok(Page { locks: locks.into_iter().collect::<Result<_, _>>()?, cursor: next.map(|name| name[start..].into()) })
    }

    /// Removes what has lapsed, and what dead clients have left, under any prefix. It blocks.
    pub fn sweep(&self) -> Result<(), StoreError> {
        let mut cursor = Some(String::new());
        while let Some(first) = cursor {
            let names;
            (names, cursor) = self.page("", &first, |(name, ledger), round| {
                round.tidy(&mut Ledger::decode(ledger).ok()?).then(|| name.to_owned())
            })?;
            self.change(&names, |_, ledger, round| _ = round.tidy(ledger))?;
        }
        presence::clear_away(&self.layout).map_err(|cause| self.layout.error(cause))
    }
}

fn record<'a>(journal: Option<&'a Journal>, name: &str) -> &'a [u8] {
    journal.map_or(&[], |journal| journal.get(name))
}

impl Round<'_> {
    /// Drops what has lapsed and what the dead have left, and says whether there was any.
    pub fn tidy(&mut self, ledger: &mut Ledger) -> bool {
        ledger.expire(self.now) | self.census.bury(ledger, self.now)
    }

    fn describe(&mut self, key: &str, ledger: &[u8]) -> Result<Option<LockInfo>, StoreError> {
        let mut ledger = Ledger::decode(ledger)?;
        self.tidy(&mut ledger);
        Ok(ledger.info(key, self.now))
    }
}
