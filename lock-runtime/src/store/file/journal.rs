//! The records of all keys: a file that every client appends to and reads, with no lock on it.
//!
//! Appends are atomic, so all clients see the entries in one order. A new record counts only if its writer had
//! seen the key's last change; if not, the writer reads on and tries again. Nobody ever waits for another process,
//! so one that is stopped at any point holds nobody up.
//!
//! A file that has grown well past its live records is sealed. Whoever reads the seal writes those records to the
//! file with the next number, unless someone has.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, ErrorKind, Seek, Write},
    ops::Bound,
    os::unix::fs::FileExt,
    path::Path,
};

use uuid::Uuid;

use super::{
    entry::{Entry, Record},
    handle::{self, Handle, MOST_TRIES, restless},
    layout::names,
};
use crate::store::ledger::Ledger;

/// A file is sealed when it has this many bytes more than three times those of its live records.
const SLACK: u64 = 128 * 1024;

/// One client's reading of the journal.
pub(super) struct Journal {
    number: u64,
    handle: Handle,
    /// How far the file has been read: to just after a zero.
    seen: u64,
    sealed: bool,
    /// Each key's ledger, and the end of the entry that wrote it. A freed key stays, empty, until the next file.
    records: BTreeMap<Box<str>, (Box<[u8]>, u64)>,
    /// The bytes of the records that are not empty.
    live: u64,
}

impl Journal {
    /// Reads on to the end of the journal in `dir`, from where `reading` has come to. `None` if there is no journal.
    pub fn catch_up<'a>(reading: &'a mut Option<Self>, dir: &Path) -> io::Result<Option<&'a mut Self>> {
        for _ in 0..MOST_TRIES {
            let Some(mut journal) = reading.take().map_or_else(|| Self::open(dir), |journal| Ok(Some(journal)))? else {
                return Ok(None);
            };
            let Some(length) = journal.handle.length_in_place()?.filter(|length| *length >= journal.seen) else {
                continue;
            };
            journal.read_to(length)?;
            if journal.sealed {
                begin(dir, Some(&journal))?;
            } else if journal.seen > SLACK + 3 * journal.live {
                journal.append(&Entry::Seal)?;
                *reading = Some(journal);
            } else {
                return Ok(Some(reading.insert(journal)));
            }
        }
        Err(restless())
    }

    /// Makes `dir` and an empty journal in it, unless someone has.
    pub fn start(dir: &Path) -> io::Result<()> {
        fs::create_dir_all(dir)?;
        begin(dir, None)
    }

    fn open(dir: &Path) -> io::Result<Option<Self>> {
        let list = || names(dir, |name| Some(name.to_owned()));
        let latest = |names: &[String]| names.iter().filter_map(|name| name.parse::<u64>().ok()).max();
        for _ in 0..MOST_TRIES {
            // A listing that is made while one file replaces another may have neither.
            let Some(number) = latest(&list()?) else {
                match latest(&list()?) {
                    Some(_) => continue,
                    None => return Ok(None),
                }
            };
            let (handle, names) = (Handle::open(dir.join(number.to_string())), list()?);
            // A client that was stopped may bring back a number that has been removed, but never the latest.
            if latest(&names) == Some(number) {
                let handle = handle?;
                names
                    .iter()
                    .filter(|name| is_before(name, number))
                    .for_each(|name| _ = fs::remove_file(dir.join(name)));
                return Ok(Some(Self { number, handle, seen: 0, sealed: false, records: BTreeMap::new(), live: 0 }));
            }
        }
        Err(restless())
    }

    /// The bytes of a key's ledger.
    pub fn get(&self, name: &str) -> &[u8] {
        self.records.get(name).map_or(&[], |(ledger, _)| ledger)
    }

    /// The keys in use from `first` on, in byte order.
    pub fn from(&self, first: &str) -> impl Iterator<Item = Record<'_>> + use<'_> {
        let records = self.records.range::<str, _>((Bound::Included(first), Bound::Unbounded));
        records.map(|(name, (ledger, _))| (&**name, &**ledger)).filter(|(_, ledger)| !ledger.is_empty())
    }

    /// Appends records that were worked out from what has been read, and tells of each whether it counts.
    /// After an error they may count or not.
    pub fn propose(&mut self, records: &[Record<'_>]) -> io::Result<Vec<bool>> {
        let seen = self.seen;
        let length = self.append(&Entry::Changes { seen, records: records.to_vec() })?;
        let end = self.handle.file.stream_position()?;
        if end > seen + length {
            // The first zero of this entry ends the one before it, if that was cut short.
            self.read_to(end - length + 1)?;
        }
        self.seen = end;
        Ok(records.iter().map(|record| self.apply(*record, seen)).collect())
    }

    /// Returns how many bytes the entry has.
    fn append(&mut self, entry: &Entry<'_>) -> io::Result<u64> {
        let bytes = entry.encode();
        // A second write for the rest would be another append.
        if self.handle.file.write(&bytes)? < bytes.len() {
            return Err(ErrorKind::StorageFull.into());
        }
        Ok(bytes.len() as u64)
    }

    /// Takes in the entries that end by the offset `end`.
    fn read_to(&mut self, end: u64) -> io::Result<()> {
        let mut bytes = vec![0; (end - self.seen) as usize];
        self.handle.file.read_exact_at(&mut bytes, self.seen)?;
        for piece in bytes.split_inclusive_mut(|byte| *byte == 0) {
            let length = piece.len() as u64;
            let [inside @ .., 0] = piece else { break };
            let entry = Entry::decode(inside)?;
            self.seen += length;
            match entry {
                Some(Entry::Changes { seen, records }) => {
                    records.into_iter().for_each(|record| _ = self.apply(record, seen));
                }
                Some(Entry::Seal) => self.sealed = true,
                None => {}
            }
        }
        Ok(())
    }

    /// Takes in a record of the entry just read, whose writer had read up to `seen`. Tells whether it counts.
    fn apply(&mut self, (name, ledger): Record<'_>, seen: u64) -> bool {
        let size = |ledger: &[u8]| if ledger.is_empty() { 0 } else { (name.len() + ledger.len()) as u64 };
        match self.records.get_mut(name) {
            _ if self.sealed => return false,
            Some((_, changed)) if *changed > seen => return false,
            Some(record) => {
                self.live -= size(&record.0);
                *record = (ledger.into(), self.seen);
            }
            None => _ = self.records.insert(name.into(), (ledger.into(), self.seen)),
        }
        self.live += size(ledger);
        true
    }
}

/// Makes the first file, or the one after a sealed one, whole or not at all, unless it is there.
fn begin(dir: &Path, sealed: Option<&Journal>) -> io::Result<()> {
    let number = sealed.map_or(1, |sealed| sealed.number + 1);
    let (path, draft) = (dir.join(number.to_string()), format!("{number}.{}", Uuid::new_v4().simple()));
    if path.exists() {
        return Ok(());
    }
    let records: Vec<_> = sealed.iter().flat_map(|sealed| sealed.from("")).collect();
    // Nothing else outlives a power cut, which ends every holder.
    let durable = records.iter().any(|(_, ledger)| Ledger::decode(ledger).is_ok_and(|ledger| ledger.has_min_hold()));
    let made = handle::create(dir, &draft).and_then(|mut file| {
        file.write_all(&Entry::Changes { seen: 0, records }.encode())?;
        if durable {
            file.sync_data()?;
        }
        // The directory may have been replaced, and its records are not these. From here on the draft would go too.
        match sealed {
            Some(sealed) if sealed.handle.length_in_place()?.is_none() => Ok(()),
            _ => fs::hard_link(dir.join(&draft), path),
        }
    });
    _ = fs::remove_file(dir.join(draft));
    match made {
        // Another client was first, and may have removed this draft. Or the directory has gone.
        Err(error) if matches!(error.kind(), ErrorKind::AlreadyExists | ErrorKind::NotFound) => Ok(()),
        made => made,
    }
}

/// Whether this names a file before the one with this number, or a draft up to it.
fn is_before(name: &str, number: u64) -> bool {
    match name.split_once('.') {
        Some((draft, _)) => draft.parse().is_ok_and(|draft: u64| draft <= number),
        None => name.parse().is_ok_and(|file: u64| file < number),
    }
}

#[cfg(test)]
mod tests;
