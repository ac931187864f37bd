//! Exit codes, and the failures that lead to them.

use std::{fmt::Display, io};

use lock_runtime::{ConnectError, LockError, StoreError, StoreErrorKind};

use crate::text::say;

pub const OK: u8 = 0;
pub const NOT_HELD: u8 = 1;
pub const USAGE: u8 = 2;
pub const UNAVAILABLE: u8 = 69;
pub const SYSTEM: u8 = 74;
pub const BUSY: u8 = 75;
pub const LOST: u8 = 76;

pub const HELP: &str = "\
Exit codes:
   0  done
   1  show, release: no such holder
   2  a wrong argument, URL or password
  69  the store is down or grants nothing now
  74  a system call failed, such as a write to the output";

#[cfg(unix)]
pub const RUN_HELP: &str = "\
The command gets LOCK_KEY, its LOCK_TOKEN and, with --permits, LOCK_PERMIT.

Examples:
  lockctl run migrate --wait 5m -- ./migrate.sh
  lockctl run nightly-report --min-hold 10m --on-busy 0 -- ./report.sh

The exit code is the command's, 128 plus the signal that ended it, or:
    2  a wrong argument, URL or password
   69  the store is unavailable; the command did not start
   75  the key is busy; the command did not start
   76  the lock was lost, and the command stopped
  126  the command cannot be run
  127  the command was not found";

/// An exit code, or a failure that has yet to be reported.
pub type Outcome = Result<u8, Failure>;

pub struct Failure {
    code: u8,
    message: Option<String>,
}

impl Failure {
    pub fn new(code: u8, message: impl Display) -> Self {
        Self { code, message: Some(message.to_string()) }
    }

    /// Prints the message, and returns the exit code.
    pub fn report(self) -> u8 {
        self.message.into_iter().for_each(say);
        self.code
    }
}

pub fn of_store(error: &StoreError) -> u8 {
    if error.kind() == StoreErrorKind::Unavailable { UNAVAILABLE } else { USAGE }
}

impl From<LockError> for Failure {
    fn from(error: LockError) -> Self {
        match &error {
            LockError::Busy { .. } => Self::new(BUSY, error),
            LockError::Lost { .. } => Self::new(LOST, error),
            LockError::Unavailable { source, .. } => {
                Self::new(of_store(source), format!("the store is unavailable: {source}"))
            }
            _ => Self::new(USAGE, error),
        }
    }
}

impl From<ConnectError> for Failure {
    fn from(error: ConnectError) -> Self {
        Self::new(if matches!(error, ConnectError::Setting { .. }) { USAGE } else { UNAVAILABLE }, error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // The reader, such as `head`, has all that it wants.
            io::ErrorKind::BrokenPipe => Self { code: OK, message: None },
            _ => Self::new(SYSTEM, error),
        }
    }
}
