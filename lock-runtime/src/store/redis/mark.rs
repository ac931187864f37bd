//! The mark: one key on each primary, from which clients tell that it has lost data.
//!
//! Its value is a line of numbers. With it goes a *gate*: a key that has a new name whenever the line changes,
//! and that holds the last sequence. A script grants only through the gate that its client has reviewed, so any
//! change stops every client until it has looked.

/// Why a mark was begun.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Cause {
    /// There was none, and no client has said that there used to be.
    #[default]
    First,
    Emptied,
    Restart,
    Promotion,
    /// It had fallen behind what a client had seen.
    Rollback,
    /// Slots have come from a node that was quiet. This only lengthens a mark's quiet period.
    Inherited,
    /// The server's clock has jumped forward, which ends leases early. It is stored as `Rollback` and a 1 at the
    /// end of the line, which a reader may ignore.
    Jump,
}

/// Times are the server's, in milliseconds. An id is the first 12 hex digits of the server's, or 0 if unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Mark {
    /// The end of the gate's name.
    pub gate: u64,
    /// When the gate expires.
    pub gate_ends: u64,

    /// Random, and new after each loss of data.
    pub id: u64,
    pub cause: Cause,
    /// No lease from before the loss began later than this.
    pub since: u64,
    pub quiet_until: u64,
    /// Nothing has been granted since the loss, nor will be until then, so survivors may take their locks again.
    pub reassert_until: u64,

    /// The Cluster's node id.
    pub node: u64,
    /// `run_id`.
    pub run: u64,
    /// `master_replid`.
    pub history: u64,
    /// `master_replid2`, which a promotion sets.
    pub earlier_history: u64,
    /// When the primary last had a replica, or 0.
    pub replica_seen: u64,

    pub may_evict: bool,
    /// `evicted_keys`.
    pub evicted: u64,
    /// The end of the quiet period after the last eviction.
    pub evicted_until: u64,

    /// No longer lease is granted or renewed under this mark.
    pub lease: u64,
    /// What `lease` was before `rotated`. No lease outlasts two rotations.
    pub earlier_lease: u64,
    pub rotated: u64,
}

const VERSION: u64 = 1;
const CAUSES: [Cause; 6] =
    [Cause::First, Cause::Emptied, Cause::Restart, Cause::Promotion, Cause::Rollback, Cause::Inherited];

impl Mark {
    /// The longest lease that may be running.
    pub fn longest(&self) -> u64 {
        self.lease.max(self.earlier_lease)
    }

    pub fn to_text(self) -> String {
        let gate = [VERSION, self.gate, self.gate_ends];
        let (cause, jump) = if self.cause == Cause::Jump { (Cause::Rollback, &[1][..]) } else { (self.cause, &[][..]) };
        let loss = [self.id, cause as u64, self.since, self.quiet_until, self.reassert_until];
        let server = [self.node, self.run, self.history, self.earlier_history, self.replica_seen];
        let eviction = [self.may_evict.into(), self.evicted, self.evicted_until];
        let leases = [self.lease, self.earlier_lease, self.rotated];
        [&gate[..], &loss, &server, &eviction, &leases, jump]
            .concat()
            .iter()
            .map(|number| format!("{number:x} "))
            .collect()
    }

    /// `None` if this release does not know the format.
    pub fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let mut next = || u64::from_str_radix(words.next()?, 16).ok().filter(|&number| number < 1 << 53);
        next().filter(|&version| version == VERSION)?;
        let mark = Self {
            gate: next()?,
            gate_ends: next()?,
            id: next()?,
            cause: *CAUSES.get(next()? as usize)?,
            since: next()?,
            quiet_until: next()?,
            reassert_until: next()?,
            node: next()?,
            run: next()?,
            history: next()?,
            earlier_history: next()?,
            replica_seen: next()?,
            may_evict: next()? == 1,
            evicted: next()?,
            evicted_until: next()?,
            lease: next()?,
            earlier_lease: next()?,
            rotated: next()?,
        };
        Some(if next() == Some(1) { Self { cause: Cause::Jump, ..mark } } else { mark })
    }
}

/// Shortens one of the server's ids for a mark.
pub(super) fn short_id(id: &str) -> u64 {
    id.get(..12).and_then(|start| u64::from_str_radix(start, 16).ok()).unwrap_or(0)
}
