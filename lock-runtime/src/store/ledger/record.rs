//! The stored form of a ledger: a version byte, then [`Ledger`] in the postcard wire format.
//!
//! The order and the types of the fields in this file *are* the format. To change one, raise
//! [`VERSION`] and go on reading the old form.

use std::{ops::Range, time::Duration};

use lock_core::{Mode, StoreError};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Micros, after};
use crate::store::{Action, ClaimId, Client, Grant};

const VERSION: u8 = 1;

/// Who holds one key, and who waits for it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(super) holders: Vec<Holder>,
    /// In order of arrival.
    pub(super) line: Vec<Place>,
    pub(super) refusals: Vec<Refusal>,
    /// What holders share, written once. Entries that no holder names are reused.
    pub(super) callers: Vec<Caller>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Holder {
    #[serde(with = "StoredClaim")]
    pub claim: ClaimId,
    #[serde(with = "StoredMode")]
    pub mode: Mode,
    pub permit: Option<u32>,
    pub sequence: i64,
    /// How far into the grant's tokens its process had come at the last renewal.
    pub hand_overs: i64,
    pub since: Micros,
    /// The end of the lease, on a store that has leases.
    pub until: Option<Micros>,
    /// The end of `min_hold`, or zero.
    pub kept_until: Micros,
    /// Released, lapsed or dead: only `kept_until` keeps it here.
    pub ended: bool,
    pub revoked: Revoked,
    /// An index into [`Ledger::callers`].
    pub caller: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Revoked {
    No,
    /// Whichever call has the grant.
    Grant,
    /// Only the call whose token is on record. Its process may have handed the grant on already.
    Token,
}

impl Revoked {
    /// What one more revocation, for this token or for any, makes of it.
    pub fn and(self, token: Option<i64>) -> Self {
        if token.is_none() || self == Self::Grant { Self::Grant } else { Self::Token }
    }

    /// Whether it is for the call that asks for `action`, given the token on record.
    pub fn covers(self, action: Action, on_record: i64) -> bool {
        match (self, action) {
            (Self::Token, Action::Renew { token, .. }) => token <= on_record,
            _ => self != Self::No,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Place {
    #[serde(with = "StoredClaim")]
    pub claim: ClaimId,
    #[serde(with = "StoredMode")]
    pub mode: Mode,
    pub since: Micros,
    pub until: Micros,
}

/// A claim that was released in doubt.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Refusal {
    #[serde(with = "StoredClaim")]
    pub claim: ClaimId,
    pub until: Micros,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Caller {
    pub host: String,
    pub pid: u32,
    pub origin: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ClaimId")]
pub(crate) struct StoredClaim {
    #[serde(with = "uuid::serde::compact")]
    client: Uuid,
    serial: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Mode")]
pub(crate) enum StoredMode {
    Write,
    Read,
    Permits(u32),
}

impl Ledger {
    /// The bytes to store: none for an empty ledger.
    pub fn encode(&self) -> Vec<u8> {
        if self.is_empty() {
            return Vec::new();
        }
        let mut bytes = Vec::with_capacity(128 + 56 * self.holders.len() + 40 * self.line.len());
        bytes.push(VERSION);
        postcard::to_extend(self, bytes).expect("a ledger has nothing that postcard refuses")
    }

    /// The part of a record that lists the holders. Two records start with one head only if their holders are equal.
    #[cfg(any(test, feature = "mysql", feature = "postgres"))]
    pub fn head(&self) -> Vec<u8> {
        postcard::to_extend(&self.holders, vec![VERSION]).expect("a ledger has nothing that postcard refuses")
    }

    /// A record that cannot be read is an error, never a free key.
    pub fn decode(bytes: &[u8]) -> Result<Self, StoreError> {
        match bytes.split_first() {
            None => Ok(Self::default()),
            Some((&VERSION, body)) => postcard::from_bytes(body)
                .map_err(|cause| StoreError::unavailable(format!("the key's record is damaged: {cause}"))),
            Some((version, _)) => Err(StoreError::unavailable(format!(
                "the key's record has format {version}, and this release of lock-runtime reads format {VERSION}"
            ))),
        }
    }

    /// The index of a caller, which is added if it is new.
    pub(super) fn intern(&mut self, Client { host, pid, .. }: &Client, origin: &str) -> usize {
        let is_known = |known: &Caller| known.pid == *pid && known.origin == origin && known.host == *host;
        if let Some(at) = self.callers.iter().position(is_known) {
            return at;
        }
        let caller = Caller { host: host.clone(), pid: *pid, origin: origin.to_owned() };
        match (0..self.callers.len()).find(|at| self.holders.iter().all(|holder| holder.caller != *at)) {
            Some(unused) => {
                self.callers[unused] = caller;
                unused
            }
            None => {
                self.callers.push(caller);
                self.callers.len() - 1
            }
        }
    }
}

impl Holder {
    /// A holder that has no lease and no caller yet.
    pub fn new(claim: ClaimId, mode: Mode, permit: Option<u32>, sequence: i64, since: Micros) -> Self {
        let (until, caller) = (None, usize::MAX);
        Self {
            claim,
            mode,
            permit,
            sequence,
            hand_overs: 0,
            since,
            until,
            kept_until: 0,
            ended: false,
            revoked: Revoked::No,
            caller,
        }
    }

    /// When it stops being in the way: [`Micros::MAX`] while it holds without a lease.
    pub fn ends_at(&self) -> Micros {
        if self.ended { self.kept_until } else { self.until.unwrap_or(Micros::MAX).max(self.kept_until) }
    }

    pub fn is_revoked(&self) -> bool {
        self.revoked != Revoked::No
    }

    pub fn keep(&mut self, keep: Duration, now: Micros) {
        self.kept_until = if keep.is_zero() { 0 } else { after(now, keep) };
    }

    pub fn tokens(&self) -> Range<i64> {
        Grant::new(self.sequence, None, None).tokens
    }

    pub fn token(&self) -> i64 {
        self.tokens().start + self.hand_overs
    }
}
