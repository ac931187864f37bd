//! One client's changes to the directory. Nothing here waits for another process.

use std::{
    collections::HashMap,
    io,
    os::unix::net::UnixDatagram,
    path::{Path, PathBuf},
};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;

use super::{
    bell,
    layout::Layout,
    now,
    presence::{Census, Presence},
    record::{self, Record},
};
use crate::store::{
    ClaimId, Client, LockInfo, Page,
    ledger::{Ledger, Micros},
};

/// A listing stops at the first shelf that brings it to this many records.
const PAGE: usize = 512;

pub(super) struct Directory {
    pub layout: Layout,
    pub client: Client,
    pub prefix: String,
    presence: Mutex<Option<Presence>>,
    /// Held while `presence` is made, which waits for the disk.
    joining: Mutex<()>,
    /// Records that will lapse with nobody left to remove them, and when.
    orphans: Mutex<HashMap<PathBuf, Micros>>,
    ringer: OnceCell<UnixDatagram>,
}

impl Directory {
    pub fn new(layout: Layout, client: Client, prefix: String) -> Self {
        let (presence, joining, orphans, ringer) = Default::default();
        Self { layout, client, prefix, presence, joining, orphans, ringer }
    }

    pub fn is_present(&self) -> bool {
        self.presence.lock().as_ref().is_some_and(Presence::stands)
    }

    /// Makes this client known to the others. It blocks.
    pub fn join(&self) -> io::Result<()> {
        let _joining = self.joining.lock();
        if !self.is_present() {
            let presence = Presence::establish(&self.layout, self.client.id)?;
            *self.presence.lock() = Some(presence);
        }
        Ok(())
    }

    /// The next grant's sequence. Draw it under the record's lock, so that a key's tokens rise.
    pub fn draw(&self) -> io::Result<i64> {
        self.presence.lock().as_mut().ok_or(io::ErrorKind::NotConnected)?.counter.draw()
    }

    pub fn census(&self) -> Census<'_> {
        Census::new(&self.layout, self.client.id)
    }

    /// Edits the record of `key`, unless somebody is changing it, and adds whom that lets in to `woken`.
    pub fn try_change<T>(
        &self,
        key: &str,
        create: bool,
        woken: &mut Vec<ClaimId>,
        edit: impl FnOnce(&mut Ledger, Micros) -> T,
    ) -> io::Result<Option<T>> {
        let name = [&self.prefix, key].concat();
        self.try_change_at(&self.layout.record(&name), create.then_some(&name), woken, edit)
    }

    fn try_change_at<T>(
        &self,
        path: &Path,
        create_as: Option<&str>,
        woken: &mut Vec<ClaimId>,
        edit: impl FnOnce(&mut Ledger, Micros) -> T,
    ) -> io::Result<Option<T>> {
        let Some(record) = Record::try_lock(path, create_as.is_some())? else { return Ok(None) };
        let (name, mut ledger) = record.read()?;
        let (next, now): (Vec<_>, _) = (ledger.next().collect(), now());
        ledger.expire(now);
        let value = edit(&mut ledger, now);
        record.write(create_as.unwrap_or(&name), &ledger)?;
        woken.extend(ledger.newly_next(&next));
        self.adopt(path, &ledger);
        Ok(Some(value))
    }

    /// Notes when to come back to a record that has no holder or waiter who would remove it.
    fn adopt(&self, path: &Path, ledger: &Ledger) {
        if let Some(end) = ledger.ends_at().filter(|_| !ledger.is_empty() && ledger.clients().is_empty()) {
            self.orphans.lock().insert(path.to_owned(), end);
        }
    }

    pub fn wake(&self, claims: Vec<ClaimId>) {
        let open = || UnixDatagram::unbound().and_then(|socket| socket.set_nonblocking(true).map(|()| socket));
        if !claims.is_empty()
            && let Ok(socket) = self.ringer.get_or_try_init(open)
        {
            bell::ring(socket, &self.layout, claims);
        }
    }

    /// The lock at `path`, if its key starts with `prefix`.
    pub fn describe(&self, path: &Path, prefix: &str, census: &mut Census<'_>) -> io::Result<Option<LockInfo>> {
        let Some((name, mut ledger)) = record::peek(path)? else { return Ok(None) };
        let Some(key) = name.strip_prefix(&self.prefix).filter(|key| key.starts_with(prefix)) else { return Ok(None) };
        let now = now();
        ledger.expire(now);
        census.bury(&mut ledger, now);
        Ok(ledger.info(key, now))
    }

    /// One page of a listing, from the shelf `first` on. It blocks.
    pub fn list(&self, prefix: &str, first: u8) -> io::Result<Page> {
        let (mut page, mut seen, mut census) = (Page::default(), 0, self.census());
        for shelf in first..=u8::MAX {
            if seen >= PAGE {
                page.cursor = Some(shelf.to_string());
                break;
            }
            for path in self.layout.records(shelf)? {
                page.locks.extend(self.describe(&path, prefix, &mut census)?);
                seen += 1;
            }
        }
        Ok(page)
    }

    /// Removes the records that have lapsed, and what dead clients have left. It blocks.
    pub fn sweep(&self) -> io::Result<()> {
        let (mut census, start) = (self.census(), now());
        let mut dead = self.layout.clients()?;
        dead.retain(|client| census.is_dead(*client));

        let due: Vec<_> = self.orphans.lock().extract_if(|_, end| *end <= start).collect();
        due.iter().for_each(|(path, _)| self.tidy(path, &mut census));
        if !dead.is_empty() {
            for shelf in 0..=u8::MAX {
                self.layout.records(shelf)?.iter().for_each(|path| self.tidy(path, &mut census));
            }
        }
        // These go last, so that a sweep that is cut short is done again.
        for path in dead.into_iter().flat_map(|client| [self.layout.bell(client), self.layout.client(client)]) {
            _ = std::fs::remove_file(path);
        }
        Ok(())
    }

    /// A record that this release cannot read, or may not change, is left to those who can.
    fn tidy(&self, path: &Path, census: &mut Census<'_>) {
        let Ok(found) = record::peek(path) else { return };
        let mut ledger = found.map(|(_, ledger)| ledger).unwrap_or_default();
        ledger.expire(now());
        if !census.bury(&mut ledger, now()) && !ledger.is_empty() {
            return self.adopt(path, &ledger);
        }
        let mut woken = Vec::new();
        if let Ok(None) = self.try_change_at(path, None, &mut woken, |ledger, now| census.bury(ledger, now)) {
            self.orphans.lock().insert(path.to_owned(), 0);
        }
        self.wake(woken);
    }
}
