//! Functions whose values log their drop, each bare and locked. Compiled here in edition 2021, and by
//! `tests/attribute` in edition 2024.

use std::{
    future::{Future, pending},
    pin::Pin,
    sync::Arc,
};

use async_trait::async_trait;

use crate::runtime::{LockError, distributed_lock};

/// The key of all the locked functions.
pub const KEY: &str = "drops";

/// Told the name of each value that is dropped.
pub type Log = Arc<dyn Fn(&'static str) + Send + Sync>;
/// A call that has not been polled.
pub type Call = Pin<Box<dyn Future<Output = Result<usize, LockError>> + Send>>;

/// How a body ends.
#[derive(Clone, Copy, Debug)]
pub enum Exit {
    Tail,
    Return,
    Panic,
    Never,
}

impl Exit {
    async fn is_early(self) -> bool {
        match self {
            Self::Tail => false,
            Self::Return => true,
            Self::Panic => std::panic::resume_unwind(Box::new(())),
            Self::Never => pending().await,
        }
    }
}

struct Noisy {
    name: &'static str,
    log: Log,
}

impl Noisy {
    fn child(&self, name: &'static str) -> Self {
        Self { name, log: self.log.clone() }
    }
}

impl Drop for Noisy {
    fn drop(&mut self) {
        (self.log)(self.name);
    }
}

struct Pair {
    first: Noisy,
    _second: Noisy,
}

struct Borrower<'a>(&'a Noisy);

impl Drop for Borrower<'_> {
    fn drop(&mut self) {
        (self.0.log)("temporary");
    }
}

macro_rules! functions {
    ($module:ident $(, #[$lock:meta])*) => {
        pub mod $module {
            use super::{async_trait, Borrower, Call, Exit, LockError, Log, Noisy, Pair};

            struct Owner {
                _used_by_nobody: Noisy,
                used: Noisy,
            }

            impl Owner {
                $(#[$lock])*
                #[allow(clippy::too_many_arguments, clippy::toplevel_ref_arg)]
                async fn inherent(
                    self,
                    exit: Exit,
                    named: Noisy,
                    _unused: Noisy,
                    _: Noisy,
                    (_left, _, _right): (Noisy, Noisy, Noisy),
                    Pair { first, .. }: Pair,
                    Noisy { name, .. }: Noisy,
                    ref by_ref: Noisy,
                ) -> Result<usize, LockError> {
                    let _local = self.used.child("local");
                    if exit.is_early().await {
                        drop(first);
                        return Ok(name.len() + by_ref.name.len());
                    }
                    Ok(Borrower(&named).0.name.len())
                }
            }

            #[async_trait]
            trait Service {
                async fn rewritten(self, exit: Exit, unused: Noisy, ignored: Noisy, pair: Pair) -> Result<usize, LockError>;
            }

            #[async_trait]
            impl Service for Noisy {
                $(#[$lock])*
                async fn rewritten(self, exit: Exit, _unused: Noisy, _: Noisy, Pair { first, .. }: Pair) -> Result<usize, LockError> {
                    let _local = first.child("local");
                    Ok(exit.is_early().await.into())
                }
            }

            /// A call of the inherent method, and one of the `#[async_trait]` method.
            pub const CALLS: [fn(Exit, Log) -> Call; 2] = [
                |exit, log| {
                    let new = |name| Noisy { name, log: log.clone() };
                    let owner = Owner { _used_by_nobody: new("self.0"), used: new("self.1") };
                    let tuple = (new("left"), new("middle"), new("right"));
                    let pair = Pair { first: new("first"), _second: new("second") };
                    Box::pin(owner.inherent(exit, new("named"), new("unused"), new("_"), tuple, pair, new("copied from"), new("ref")))
                },
                |exit, log| {
                    let new = |name| Noisy { name, log: log.clone() };
                    new("self").rewritten(exit, new("unused"), new("_"), Pair { first: new("first"), _second: new("second") })
                },
            ];
        }
    };
}

functions!(bare);
functions!(locked, #[super::distributed_lock(crate = crate::runtime, key = super::KEY)]);
functions!(
    stacked,
    #[super::distributed_lock(crate = crate::runtime, key = "outer")],
    #[super::distributed_lock(crate = crate::runtime, key = super::KEY)]
);
