//! Where things are in the directory.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use lock_core::{StoreError, StoreErrorKind};
use uuid::Uuid;

/// The folder `lock-runtime` in the user's directory. Nothing outside it is touched.
pub(super) struct Layout {
    root: PathBuf,
    journal: PathBuf,
}

impl Layout {
    pub fn new(dir: &str) -> Self {
        let root: PathBuf = Path::new(dir).join("lock-runtime").components().collect();
        Self { journal: root.join("journal"), root }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The root with no symbolic link in the part of it that exists.
    pub fn real_root(&self) -> PathBuf {
        let resolve = |part: &Path| Some(part.canonicalize().ok()?.join(self.root.strip_prefix(part).ok()?));
        self.root.ancestors().find_map(resolve).map_or_else(|| self.root.clone(), |path| path.components().collect())
    }

    pub fn journal(&self) -> &Path {
        &self.journal
    }

    pub fn tokens(&self) -> PathBuf {
        self.root.join("tokens")
    }

    pub fn client_folder(&self) -> PathBuf {
        self.root.join("clients")
    }

    /// The file that a client keeps locked for as long as it lives.
    pub fn client(&self, client: Uuid) -> PathBuf {
        self.client_folder().join(client.simple().to_string())
    }

    pub fn clients(&self) -> io::Result<Vec<Uuid>> {
        names(&self.client_folder(), |name| name.parse().ok())
    }

    /// The socket that wakes a client. Its name is short, since a socket's path has about 100 bytes.
    pub fn bell(&self, client: Uuid) -> PathBuf {
        self.client_folder().join(format!(".{:016x}", client.as_u64_pair().1))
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
        StoreError::new(kind, format!("cannot use the lock directory {:?}: {cause}", self.root))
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
