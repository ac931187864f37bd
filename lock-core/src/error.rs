//! Why a call did not get, or did not keep, its lock.

use std::{error::Error, fmt, sync::Arc, time::Duration};

/// Why a call did not get, or did not keep, its lock.
///
/// Only [`Lost`](Self::Lost) means that the body started.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LockError {
    /// A holder or an earlier waiter was seen, and the wait ran out.
    #[error("lock {key:?} is busy: gave up after {waited:.0?}{}", BusyHint(holding, *own_guard))]
    Busy {
        /// The key that was not free.
        key: String,
        /// How long the call waited.
        waited: Duration,
        /// The keys that the enclosing calls hold. Calls that nest in opposite orders show here.
        holding: Vec<String>,
        /// Whether a guard in this process holds the key.
        own_guard: bool,
    },
    /// The store failed, or would not grant, until the wait ran out.
    #[error("the store is unavailable for lock {key:?}: {source}")]
    Unavailable {
        /// The key that was asked for.
        key: String,
        /// The store's last failure.
        source: StoreError,
    },
    /// The lock ended while the body ran, and the body was dropped.
    #[error("lock {key:?} was lost: {reason}{}", source.as_ref().map_or(String::new(), |cause| format!(" ({cause})")))]
    Lost {
        /// The key that was lost.
        key: String,
        /// How it was lost.
        reason: LossReason,
        /// The store's last failure, if one led to the loss.
        source: Option<StoreError>,
    },
    /// A key is empty or too long, or the call has too many keys.
    #[error("lock key {key:?} is invalid: {reason}")]
    InvalidKey {
        /// The key, or its start.
        key: String,
        /// The limit that it breaks.
        reason: String,
    },
    /// An option given at run time is out of range, or makes no sense beside another.
    #[error("lock {key:?} has an invalid option: {reason}")]
    InvalidOption {
        /// The call's first key.
        key: String,
        /// What is wrong, and the fix.
        reason: String,
    },
    /// The key is held in a mode that waiting would not resolve.
    #[error("lock {key:?} is in conflict: {reason}")]
    Conflict {
        /// The key that was asked for.
        key: String,
        /// The two modes that clash.
        reason: String,
    },
    /// This store lacks an option that the call named.
    #[error("lock {key:?} asks for what this store cannot do: {reason}")]
    Unsupported {
        /// The key that was asked for.
        key: String,
        /// What the store lacks.
        reason: String,
    },
    /// The manager is shutting down.
    #[error("lock {key:?} was refused: the lock manager is shutting down")]
    ShuttingDown {
        /// The key that was asked for.
        key: String,
    },
    /// No manager is installed or in scope.
    #[error(
        "lock {key:?} has no lock manager: call `LockManager::connect(url).await?.install()?` at start-up, \
         or run a test inside `LockManager::memory().scope(..)`"
    )]
    NotInstalled {
        /// The key that was asked for.
        key: String,
    },
}

impl LockError {
    /// The key that the error is about.
    pub fn key(&self) -> &str {
        match self {
            Self::Busy { key, .. }
            | Self::Unavailable { key, .. }
            | Self::Lost { key, .. }
            | Self::InvalidKey { key, .. }
            | Self::InvalidOption { key, .. }
            | Self::Conflict { key, .. }
            | Self::Unsupported { key, .. }
            | Self::ShuttingDown { key }
            | Self::NotInstalled { key } => key,
        }
    }

    /// Whether this is [`Busy`](Self::Busy).
    pub fn is_busy(&self) -> bool {
        matches!(self, Self::Busy { .. })
    }
}

struct BusyHint<'a>(&'a [String], bool);

impl fmt::Display for BusyHint<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 8;
        let Self(holding, own_guard) = *self;
        if !holding.is_empty() {
            write!(f, "; this call chain holds {:?}", &holding[..holding.len().min(SHOWN)])?;
        }
        if holding.len() > SHOWN {
            write!(f, " and {} more", holding.len() - SHOWN)?;
        }
        if own_guard {
            f.write_str("; a guard in this process holds it, and gives re-entry only inside `guard.scope(..)`")?;
        }
        Ok(())
    }
}

/// How a lock was lost.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, thiserror::Error)]
#[non_exhaustive]
pub enum LossReason {
    /// The lease could not be renewed in time.
    #[error("its lease could not be renewed in time")]
    Expired,
    /// The store no longer has the grant.
    #[error("the store no longer has it")]
    Gone,
    /// Someone called `force_release`.
    #[error("it was revoked by `force_release`")]
    Revoked,
    /// It was held for longer than `max_hold`.
    #[error("it was held for longer than `max_hold`")]
    MaxHold,
    /// The manager shut down.
    #[error("the lock manager shut down")]
    Shutdown,
    /// Its call returned. Only a `Held` that outlives its call reports this.
    #[error("it was released")]
    Released,
}

/// A failure of a store. Its text never holds a password.
#[derive(Clone, Debug)]
pub struct StoreError {
    kind: StoreErrorKind,
    cause: Arc<dyn Error + Send + Sync>,
}

/// What a [`StoreError`] means for the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StoreErrorKind {
    /// The store is down, slow or not granting yet. Calls try again until their wait ends.
    Unavailable,
    /// The store refuses how it was set up, such as a password. `connect` fails at once.
    Setting,
    /// The key is held with another count of permits. The call fails at once.
    Conflict,
    /// The store lacks an option. The call fails at once.
    Unsupported,
}

impl StoreError {
    /// An error of this kind, from a message or another error.
    pub fn new(kind: StoreErrorKind, cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self { kind, cause: cause.into().into() }
    }

    /// An error of the kind [`StoreErrorKind::Unavailable`].
    pub fn unavailable(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(StoreErrorKind::Unavailable, cause)
    }

    /// An error of the kind [`StoreErrorKind::Setting`].
    pub fn setting(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(StoreErrorKind::Setting, cause)
    }

    /// An error of the kind [`StoreErrorKind::Unsupported`].
    pub fn unsupported(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::new(StoreErrorKind::Unsupported, cause)
    }

    /// The refusal of `asked` permits on a key that is in use with `found`.
    pub fn permits_differ(asked: u32, found: u32) -> Self {
        let message = format!("it is in use with `permits = {found}`, and this call names `permits = {asked}`");
        Self::new(StoreErrorKind::Conflict, message)
    }

    /// What the error means for the caller.
    pub fn kind(&self) -> StoreErrorKind {
        self.kind
    }

    /// The message or the client library's error that this was made from.
    pub fn cause(&self) -> &(dyn Error + Send + Sync + 'static) {
        &*self.cause
    }

    /// The error that a call on `key` returns for this failure.
    pub fn for_key(self, key: &str) -> LockError {
        let key = key.to_owned();
        match self.kind {
            StoreErrorKind::Conflict => LockError::Conflict { key, reason: self.to_string() },
            StoreErrorKind::Unsupported => LockError::Unsupported { key, reason: self.to_string() },
            StoreErrorKind::Unavailable | StoreErrorKind::Setting => LockError::Unavailable { key, source: self },
        }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for StoreError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn busy_lists_up_to_eight_of_the_keys_that_the_chain_holds() {
        let message = |count: usize| {
            let holding = (0..count).map(|key| key.to_string()).collect();
            LockError::Busy { key: "k".into(), waited: Duration::from_secs(1), holding, own_guard: false }.to_string()
        };
        assert_eq!(message(0), r#"lock "k" is busy: gave up after 1s"#);
        assert!(message(8).ends_with(r#""6", "7"]"#), "{}", message(8));
        assert!(message(10).ends_with(r#""6", "7"] and 2 more"#), "{}", message(10));
    }
}
