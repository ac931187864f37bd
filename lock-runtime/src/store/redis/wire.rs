//! A batch as the arguments of one script call, and its reply as answers. `batch.lua` is the other side.

use std::{ops::Range, sync::atomic::Ordering::Relaxed, time::Duration};

use ahash::AHashSet;
use lock_core::{Mode, StoreError};
use redis::Cmd;

use super::{
    bytes::{Reader, millis, permit, put},
    endpoint::Endpoint,
    error,
    member::Bid,
    record::{write_field, write_terms},
    shared::{Deployment, Shared},
    view::View,
};
use crate::store::{Action, Answer, Grant, Request, TOKENS_PER_GRANT};

/// How often to ask when no push will come, in milliseconds.
const FAST_POLL: Range<u64> = 10..30;
/// The manager asks again within this time by itself.
const SLOW_POLL: Duration = Duration::from_millis(400);

/// One script call.
#[derive(Clone, Copy)]
pub(super) struct Call<'a> {
    pub shared: &'a Shared,
    pub view: &'a View,
    pub batch: &'a [&'a Request],
    /// For Redlock: each request's bid. A batch without an `Acquire` needs none.
    pub bids: &'a [Bid],
    /// Comes back in the reply.
    pub number: u32,
    /// Whether the script checks the gate and may grant. If not, the batch has no `Acquire`.
    pub grants: bool,
    /// The server's time after which the gate counts as gone.
    pub latest: Option<u64>,
    /// Whether some of its releases may have been done already.
    pub repeated: bool,
    /// In a Cluster: the batch is about one key, and the server is to say where that is.
    pub declares_key: bool,
}

/// What a script call came to.
pub(super) enum Reply {
    Answers(Vec<Answer>),
    /// The gate is gone, since the mark is not the one in the view, or the server's time is later than expected.
    /// Some releases may have been done.
    Stale,
    /// The gate could not be written. Some releases may have been done.
    Refused(String),
}

pub(super) fn is_plain_release(request: &Request) -> bool {
    request.action == Action::Release { in_doubt: false, repeat: false } && request.keep.is_zero()
}

fn time_to_live(request: &Request) -> Duration {
    request.lease.max(request.keep)
}

/// The time to live in milliseconds, if all are acquisitions of distinct keys and have the same.
fn plain_time_to_live(requests: &[&Request]) -> Option<u64> {
    let ttl = time_to_live(requests.first()?);
    let is_alike = |request: &&Request| request.action.is_acquire() && time_to_live(request) == ttl;
    let distinct = || requests.iter().map(|request| &*request.key).collect::<AHashSet<_>>().len();
    (requests.iter().all(is_alike) && (requests.len() == 1 || distinct() == requests.len())).then(|| millis(ttl))
}

impl Call<'_> {
    pub fn write(&self, command: &mut Cmd) {
        let Self { shared, view, batch, .. } = *self;
        let releases = batch.iter().take_while(|request| is_plain_release(request)).count();
        let rest = &batch[releases..];
        // A plain grant has the first permit.
        let plain_ttl = plain_time_to_live(rest).filter(|_| !self.bids.iter().any(|bid| bid.insists)).unwrap_or(0);
        let cluster = shared.deployment == Deployment::Cluster;
        let write_keys = |command: &mut Cmd| {
            batch.iter().for_each(|request| shared.names.write_lock(&request.key, command));
            command.arg(&view.helpers.spent).arg(&view.gate);
        };
        match (cluster, self.declares_key) {
            (false, _) => write_keys(command.arg(batch.len() + 2)),
            (true, true) => shared.names.write_lock(&batch[0].key, command.arg(1)),
            (true, false) => _ = command.arg(0),
        }

        let bytes = &mut Vec::with_capacity(160);
        put(bytes, 4, self.number.into());
        put(bytes, 2, batch.len() as u64);
        put(bytes, 2, releases as u64);
        put(bytes, 6, plain_ttl);
        bytes.extend([cluster, shared.names.prefix.is_empty(), self.repeated].map(u8::from));
        // All ones is -1.
        put(bytes, 8, view.evicted.unwrap_or(u64::MAX));
        put(bytes, 8, shared.highest().max(shared.floor.load(Relaxed)) as u64);
        put(bytes, 6, if self.grants { view.gate_ends } else { 0 });
        put(bytes, 6, self.latest.unwrap_or(view.gate_ends));
        put(bytes, 4, view.node);
        put(bytes, 6, view.reassert_until);
        bytes.push(shared.ranked.into());
        bytes.extend(rest.iter().map(|request| match request.action {
            Action::Acquire { .. } => 1,
            Action::Renew { .. } => 2,
            Action::Release { in_doubt, .. } => 3 + u8::from(in_doubt),
        }));
        for position in (releases..batch.len()).filter(|_| shared.ranked) {
            let bid = self.bids.get(position).copied().unwrap_or_default();
            put(bytes, 4, bid.rank.into());
            put(bytes, 2, bid.permit.into());
            bytes.push(bid.insists.into());
        }
        command.arg(&bytes[..]).arg(plain_ttl);

        for request in batch {
            bytes.clear();
            write_field(request.claim, bytes);
            command.arg(&bytes[..]);
        }
        for request in rest {
            bytes.clear();
            if let Action::Renew { token, permit, held_for } = request.action {
                put(bytes, 8, (token / TOKENS_PER_GRANT) as u64);
                put(bytes, 2, permit.unwrap_or(0).into());
                put(bytes, 6, millis(held_for));
            }
            write_terms(request, &shared.client, bytes);
            command.arg(&bytes[..]);
        }
        if cluster {
            write_keys(command);
        }
    }

    /// `None` if the reply is not to this call.
    pub fn read(&self, reply: &[u8], from: &Endpoint) -> Option<Reply> {
        let mut reply = Reader(reply);
        if reply.number(4)? != u64::from(self.number) {
            return None;
        }
        let granted = |request: &Request, sequence, index| {
            Answer::Granted(Grant::new(sequence, permit(request.mode, index), Some(request.lease)))
        };
        let mut highest = reply.sequence()?;
        let yes = |request: &&Request| match request.action {
            Action::Acquire { .. } => granted(request, highest, 0),
            Action::Renew { .. } => Answer::Renewed { valid_for: Some(request.lease) },
            Action::Release { .. } => Answer::Released,
        };
        let mut answers: Vec<_> = self.batch.iter().map(yes).collect();

        let soon = || Some(Duration::from_millis(rand::random_range(FAST_POLL)));
        while !reply.0.is_empty() {
            let (position, code) = (reply.number(2)? as usize, reply.number(1)? as u8);
            let (value, index, text) = (reply.sequence()?, reply.number(2)?, reply.text()?);
            let Some(position) = position.checked_sub(1) else {
                return Some(if code == b'S' { Reply::Stale } else { Reply::Refused(text.into_owned()) });
            };
            let request = self.batch.get(position)?;
            answers[position] = match (code, request.mode) {
                (b'G', _) => {
                    highest = highest.max(value);
                    granted(request, value, index)
                }
                (b'Q', _) if self.shared.is_listening() => {
                    self.shared.met_a_line();
                    let first_end = Duration::from_millis(value as u64 + 2);
                    Answer::Queued { retry_after: (first_end < SLOW_POLL).then_some(first_end) }
                }
                (b'Q' | b'F', _) => Answer::Queued { retry_after: soon() },
                (b'X', _) => Answer::Gone,
                (b'R', _) => Answer::Revoked,
                (b'C', Mode::Permits(asked)) => Answer::Failed(StoreError::permits_differ(asked, value as u32)),
                (b'E', _) => Answer::Failed(error::refused(from, text)),
                _ => return None,
            };
        }
        self.shared.saw(highest);
        Some(Reply::Answers(answers))
    }
}
