//! What the manager asks of a store, and what the store says.

use std::{fmt, ops::Range, panic::Location, sync::Arc, time::Duration};

use lock_core::{Mode, StoreError};
use uuid::Uuid;

/// How long a waiting claim keeps its place in line after its last request.
pub const PLACE: Duration = Duration::from_secs(1);

/// How many tokens [`Grant::new`] sets aside for the calls that one grant is handed to.
pub const TOKENS_PER_GRANT: i64 = 64;

/// One manager in one process.
#[derive(Clone, Debug)]
pub(crate) struct Client {
    /// Random, and new for each manager.
    pub id: Uuid,
    /// The machine's host name.
    pub host: String,
    /// The process id.
    pub pid: u32,
}

impl Client {
    pub fn new() -> Self {
        let host = gethostname::gethostname().to_string_lossy().into_owned();
        Self { id: Uuid::new_v4(), host, pid: std::process::id() }
    }
}

/// Names one acquisition of one key, everywhere and for ever. It displays as text that a store can keep.
///
/// ```
/// let claim = lock_runtime::store::ClaimId { client: lock_runtime::Uuid::max(), serial: 7 };
/// assert_eq!(claim.to_string(), "ffffffffffffffffffffffffffffffff-7");
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClaimId {
    /// Random, and new for each manager.
    pub client: Uuid,
    /// Rises with each claim of that manager.
    pub serial: u64,
}

impl fmt::Display for ClaimId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.client.simple(), self.serial)
    }
}

/// The code that takes a lock, as `inspect` shows it.
#[derive(Clone, Copy, Debug)]
pub enum Origin {
    /// The path of an annotated function.
    Function(&'static str),
    /// Where `lock` or `lock_all` was called.
    Line(&'static Location<'static>),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Function(path) => f.write_str(path),
            Self::Line(at) => write!(f, "{}:{}", at.file(), at.line()),
        }
    }
}

/// One request about one claim.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// What to do.
    pub action: Action,
    /// The key: 1 to 1,024 bytes of any text, without the manager's prefix.
    pub key: Arc<str>,
    /// The claim. Its key, mode, lease and `fair` never change.
    pub claim: ClaimId,
    /// How the key is to be held.
    pub mode: Mode,
    /// How long a grant lasts from each `Acquire` or `Renew`.
    pub lease: Duration,
    /// What is left of `min_hold`; mostly zero. A grant stays for this long from now, even after a
    /// `Release`, and even if its process dies. The latest request counts, so a `Release` with zero
    /// frees the key. It does nothing for a claim that only waits.
    pub keep: Duration,
    /// Whether the call needs strict order of arrival. A store without a line refuses this.
    pub fair: bool,
    /// The code that holds or waits. It changes when a grant is handed over.
    pub origin: Origin,
}

/// What a [`Request`] asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Grant the key, or keep a place in line. If the claim has the grant already, extend it and
    /// answer with the same tokens and permit.
    Acquire {
        /// Counts this claim's requests from 1.
        attempt: u32,
    },
    /// Extend the grant, if the claim still has it.
    Renew {
        /// The token of the call that has the grant now, for `inspect`.
        token: i64,
        /// The grant's permit index.
        permit: Option<u32>,
        /// How long that call has had it, for `inspect`.
        held_for: Duration,
    },
    /// End the claim, whether it holds, waits or is unknown, and serve the next in line.
    Release {
        /// An earlier request of this claim went unanswered and may still arrive: refuse it then.
        in_doubt: bool,
        /// This release has been sent before, and may have been done in part.
        repeat: bool,
    },
}

impl Action {
    pub(crate) fn is_acquire(self) -> bool {
        matches!(self, Self::Acquire { .. })
    }

    pub(crate) fn is_release(self) -> bool {
        matches!(self, Self::Release { .. })
    }
}

/// A store's answer to one [`Request`].
#[derive(Clone, Debug)]
pub enum Answer {
    /// To `Acquire`: the claim holds the key.
    Granted(Grant),
    /// To `Acquire`: a holder or an earlier waiter is in the way.
    Queued {
        /// When to ask again, if sooner than the slow poll: the store has no pushes for this key, or
        /// the holder's lease ends then.
        retry_after: Option<Duration>,
    },
    /// To `Acquire`: it is not settled yet whether anyone is in the way, so a call that does not wait asks
    /// again too, for up to its `request_timeout`.
    Undecided {
        /// When to ask again.
        retry_after: Duration,
    },
    /// To `Renew`: the grant goes on.
    Renewed {
        /// As [`Grant::valid_for`].
        valid_for: Option<Duration>,
    },
    /// To `Renew`: the claim has no grant. To `Acquire`: this claim is spent; the manager makes another.
    Gone,
    /// To `Renew` or `Acquire`: the grant was revoked, and was not extended.
    Revoked,
    /// To `Release`: the claim is ended.
    Released,
    /// The request failed, and may or may not have taken effect.
    Failed(StoreError),
}

/// A store's yes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    /// One or more tokens, all above those of the key's earlier exclusive grants. The first holder
    /// gets the first, and each hand-over inside the process takes the next.
    pub tokens: Range<i64>,
    /// For [`Mode::Permits`], an index that no other holder has.
    pub permit: Option<u32>,
    /// For how long from when the request was sent nobody else can get the key. `None` if the grant
    /// cannot lapse while its process lives.
    pub valid_for: Option<Duration>,
}

impl Grant {
    /// A grant with the block of tokens for `sequence`, a number that rises with each grant of a key.
    pub fn new(sequence: i64, permit: Option<u32>, valid_for: Option<Duration>) -> Self {
        let first = sequence * TOKENS_PER_GRANT;
        Self { tokens: first..first + TOKENS_PER_GRANT, permit, valid_for }
    }
}

/// A push from a store. A lost, late or repeated one does no harm.
#[derive(Clone, Debug)]
pub enum Notice {
    /// Something changed for this claim: the manager asks again, or renews, now.
    Claim(ClaimId),
    /// The same for every claim on this key.
    Key(Arc<str>),
    /// The same for every claim: pushes were missed, or the store lost data.
    All,
}
