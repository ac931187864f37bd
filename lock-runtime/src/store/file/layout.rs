//! Where things are in the directory.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use lock_core::{StoreError, StoreErrorKind};
use sha2::{Digest, Sha256};
use uuid::Uuid;

/// The folder `lock-runtime` in the user's directory. Nothing outside it is touched.
pub(super) struct Layout(PathBuf);

impl Layout {
    pub fn new(dir: &str) -> Self {
        Self(Path::new(dir).join("lock-runtime").components().collect())
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    /// The record of a key with its prefix.
    pub fn record(&self, name: &str) -> PathBuf {
        let hash = u128::from_be_bytes(Sha256::digest(name).as_chunks().0[0]);
        self.0.join(format!("keys/{:02x}/{hash:032x}", hash >> 120))
    }

    /// The records whose hashes start with the byte `shelf`.
    pub fn records(&self, shelf: u8) -> io::Result<Vec<PathBuf>> {
        let dir = self.0.join(format!("keys/{shelf:02x}"));
        names(&dir, |name| u128::from_str_radix(name, 16).ok().map(|_| dir.join(name)))
    }

    pub fn tokens(&self) -> PathBuf {
        self.0.join("tokens")
    }

    /// The file that a client keeps locked for as long as it lives.
    pub fn client(&self, client: Uuid) -> PathBuf {
        self.0.join(format!("clients/{}", client.simple()))
    }

    pub fn clients(&self) -> io::Result<Vec<Uuid>> {
        names(&self.0.join("clients"), |name| name.parse().ok())
    }

    /// The socket that wakes a client. Its name is short, since a socket's path has about 100 bytes.
    pub fn bell(&self, client: Uuid) -> PathBuf {
        self.0.join(format!("clients/.{:016x}", client.as_u64_pair().1))
    }

    pub fn error(&self, cause: io::Error) -> StoreError {
        use io::ErrorKind::{
            AlreadyExists, InvalidFilename, InvalidInput, NotADirectory, PermissionDenied, ReadOnlyFilesystem,
        };
        let kind = match cause.kind() {
            AlreadyExists | InvalidFilename | InvalidInput | NotADirectory | PermissionDenied | ReadOnlyFilesystem => {
                StoreErrorKind::Setting
            }
            _ => StoreErrorKind::Unavailable,
        };
        StoreError::new(kind, format!("cannot use the lock directory {:?}: {cause}", self.0))
    }
}

/// What `parse` makes of the names in `dir`, which need not exist.
pub(super) fn names<T>(dir: &Path, parse: impl Fn(&str) -> Option<T>) -> io::Result<Vec<T>> {
    match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        entries => entries?
            .filter_map(|entry| entry.map(|entry| entry.file_name().to_str().and_then(&parse)).transpose())
            .collect(),
    }
}
