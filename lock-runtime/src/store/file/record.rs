//! One key's file, which is changed under a short OS lock and exists only while the key is in use.
//!
//! It starts with a header that points to the body. A change writes the new body beside the old one
//! and then the header, so a process that is killed at any point leaves one or the other, whole.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind},
    ops::Range,
    os::unix::fs::{FileExt, MetadataExt},
    path::Path,
};

use crate::store::ledger::Ledger;

/// A mark and a version. Then come the body's offset, length and CRC-32, as little-endian `u32`s.
const MAGIC: [u8; 4] = *b"lkr\x01";
const HEADER: usize = 16;

/// A key's file, locked until this is dropped.
pub(super) struct Record<'a> {
    path: &'a Path,
    /// `None` if there is no file, and none was to be made.
    file: Option<File>,
    bytes: Vec<u8>,
    /// Where the body is in `bytes`. A new file has none, nor has one that a power cut has damaged.
    body: Option<Range<usize>>,
}

impl<'a> Record<'a> {
    /// Locks and reads the file, or returns `None` at once if somebody is changing it.
    pub fn try_lock(path: &'a Path, create: bool) -> io::Result<Option<Self>> {
        let open = || File::options().read(true).write(true).create(create).truncate(false).open(path);
        let file = match open() {
            Err(error) if error.kind() == ErrorKind::NotFound && create => {
                path.parent().map(fs::create_dir_all).transpose()?;
                open()?
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Ok(Some(Self { path, file: None, bytes: Vec::new(), body: None }));
            }
            file => file?,
        };
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => return Ok(None),
            locked => locked?,
        }
        let metadata = file.metadata()?;
        // Whoever had the lock before us has removed the file: the path is another's now, or nobody's.
        if metadata.nlink() == 0 {
            return Ok(None);
        }
        let mut bytes = vec![0; metadata.len() as usize];
        file.read_exact_at(&mut bytes, 0)?;
        let body = find_body(&bytes)?;
        Ok(Some(Self { path, file: Some(file), bytes, body }))
    }

    /// The key with its prefix, and its claims.
    pub fn read(&self) -> io::Result<(String, Ledger)> {
        self.body.clone().map_or(Ok(Default::default()), |body| decode(&self.bytes[body]))
    }

    /// Stores `ledger`, or removes the file if it is empty.
    pub fn write(self, name: &str, ledger: &Ledger) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        if ledger.is_empty() {
            return fs::remove_file(self.path);
        }
        let body = postcard::to_allocvec(&(name, ledger.encode())).map_err(io::Error::other)?;
        let header = |offset: usize| {
            let fields = [offset as u32, body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
            [&MAGIC, fields.as_flattened()].concat()
        };
        match self.body {
            None => file.write_all_at(&[&header(HEADER), &body[..]].concat(), 0).inspect_err(|_| {
                _ = fs::remove_file(self.path);
            }),
            Some(old) if self.bytes[old.clone()] == body => Ok(()),
            Some(old) => {
                let offset = if HEADER + body.len() <= old.start { HEADER } else { old.end };
                file.write_all_at(&body, offset as u64)?;
                file.write_all_at(&header(offset), 0)
            }
        }
    }
}

/// Reads a key's file without its lock, so that looking holds nobody up.
pub(super) fn peek(path: &Path) -> io::Result<Option<(String, Ledger)>> {
    // A read that meets a change fails the checksum.
    for _ in 0..8 {
        let bytes = match fs::read(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => break,
            bytes => bytes?,
        };
        if let Some(body) = find_body(&bytes)? {
            return decode(&bytes[body]).map(Some);
        }
    }
    Ok(None)
}

fn find_body(bytes: &[u8]) -> io::Result<Option<Range<usize>>> {
    let [magic, offset, length, checksum, ..] = bytes.as_chunks::<4>().0 else { return Ok(None) };
    if magic[..3] == MAGIC[..3] && *magic != MAGIC {
        return Err(io::Error::other(format!("it has format {}, which this release does not read", magic[3])));
    }
    let [offset, length] = [offset, length].map(|field| u32::from_le_bytes(*field) as usize);
    let body = offset..offset.saturating_add(length);
    let whole = bytes.get(body.clone()).is_some_and(|body| crc32fast::hash(body).to_le_bytes() == *checksum);
    Ok((*magic == MAGIC && whole).then_some(body))
}

fn decode(body: &[u8]) -> io::Result<(String, Ledger)> {
    let (name, ledger) = postcard::from_bytes(body).map_err(io::Error::other)?;
    Ok((name, Ledger::decode(ledger).map_err(io::Error::other)?))
}
