//! A file that is kept open, and how a new one is made.

use std::{
    fs::{self, File, Metadata},
    io::{self, ErrorKind},
    os::unix::fs::{MetadataExt, fchown},
    path::{Path, PathBuf},
};

/// How often a file that is not in place is opened anew, before the call fails.
pub(super) const MOST_TRIES: usize = 100;

pub(super) fn restless() -> io::Error {
    io::Error::other("its files keep being replaced, or its file system has no stable inode numbers")
}

/// A file that is open for reading and appending, with the path at which others look for it.
pub(super) struct Handle {
    pub file: File,
    path: PathBuf,
    identity: (u64, u64),
}

impl Handle {
    pub fn open(path: PathBuf) -> io::Result<Self> {
        Self::new(File::options().read(true).append(true).open(&path)?, path)
    }

    pub fn new(file: File, path: PathBuf) -> io::Result<Self> {
        Ok(Self { identity: identity(&file.metadata()?), file, path })
    }

    /// Its length, unless it has been deleted, moved or replaced, and so is no longer the one that others use.
    pub fn length_in_place(&self) -> io::Result<Option<u64>> {
        match fs::metadata(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            found => found.map(|found| (identity(&found) == self.identity).then_some(found.len())),
        }
    }
}

fn identity(file: &Metadata) -> (u64, u64) {
    (file.dev(), file.ino())
}

/// Makes a file that must not exist yet. Root gives it to the folder's owner, who would
/// otherwise be locked out by one `sudo lockctl`.
pub(super) fn create(dir: &Path, name: &str) -> io::Result<File> {
    let (folder, file) = (dir.metadata()?, File::create_new(dir.join(name))?);
    _ = fchown(&file, Some(folder.uid()), Some(folder.gid()));
    Ok(file)
}
