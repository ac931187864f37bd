//! The stored form of a claim, as `record.lua` and `claims.lua` have it, and the pushes about one.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use super::{
    bytes::{Reader, millis, mode_number, permit, put},
    names::Names,
};
use crate::store::{Action, ClaimId, Client, HolderInfo, LockInfo, Notice, Origin, PLACE, Request, TOKENS_PER_GRANT};

const WAITING: u64 = 1;
const KEPT: u64 = 3;
const REVOKED: u64 = 4;
/// A field's name that no claim has. See `record.lua`.
pub(super) const FLAG: &[u8] = b"\xFF";

/// The name of a claim's field.
pub(super) fn write_field(claim: ClaimId, out: &mut Vec<u8>) {
    out.extend_from_slice(claim.client.simple().encode_lower(&mut [0; 32]).as_bytes());
    _ = write!(out, "-{}", claim.serial);
}

/// The client's half of a claim's value.
pub(super) fn write_terms(request: &Request, client: &Client, out: &mut Vec<u8>) {
    // Which token of the grant's block is in use.
    let offset = if let Action::Renew { token, .. } = request.action { token.rem_euclid(TOKENS_PER_GRANT) } else { 0 };
    put(out, 2, mode_number(request.mode));
    put(out, 4, millis(request.lease));
    put(out, 6, millis(request.keep));
    out.push(offset as u8);
    put(out, 4, client.pid.into());
    out.extend_from_slice(client.host.as_bytes());
    out.push(0);
    match request.origin {
        Origin::Function(path) => out.extend_from_slice(path.as_bytes()),
        origin => _ = write!(out, "{origin}"),
    }
}

/// A server's time, in milliseconds, and which node's it is.
#[derive(Clone, Copy)]
pub(super) struct Clock {
    pub now: u64,
    pub node: u64,
}

/// What an operator sees of a key with this time to live and these values.
pub(super) fn describe(key: &str, ttl: i64, values: &[Vec<u8>], clock: Clock) -> Option<LockInfo> {
    let mut lock = LockInfo { key: key.to_owned(), holders: Vec::new(), waiters: 0 };
    if values.is_empty() && ttl != -2 {
        let lease_left = u64::try_from(ttl).ok().map(Duration::from_millis);
        lock.holders.push(HolderInfo { lease_left, ..HolderInfo::default() });
    }
    for (state, holder) in values.iter().filter_map(|value| read_claim(value, ttl, clock)) {
        match state {
            WAITING => lock.waiters += 1,
            _ => lock.holders.push(holder),
        }
    }
    lock.holders.sort_by_key(|holder| holder.token);
    (lock.waiters > 0 || !lock.holders.is_empty()).then_some(lock)
}

/// `None` for a claim that has lapsed, and for the field that only says that one waits.
fn read_claim(value: &[u8], ttl: i64, clock: Clock) -> Option<(u64, HolderInfo)> {
    let mut value = Reader(value.get(2..)?);
    let (state, ends, sequence, node) = (value.number(1)?, value.number(6)?, value.sequence()?, value.number(4)?);
    let (since, index, mode) = (value.number(6)?, value.number(2)?, value.mode()?);
    // Another node's times mean nothing here. See `claims.lua`.
    let left = |span: u64| match node == clock.node {
        true => ends.checked_sub(clock.now),
        false => Some(u64::try_from(ttl).map_or(span, |ttl| ttl.min(span))),
    };
    if state == WAITING {
        return left(millis(PLACE)).map(|_| (state, HolderInfo::default()));
    }
    let (lease, keep, offset) = (value.number(4)?, value.number(6)?, value.number(1)?);
    let left = left(match state {
        KEPT => keep,
        REVOKED => lease,
        _ => lease.max(keep),
    })?;
    let holder = HolderInfo {
        mode,
        permit: permit(mode, index),
        pid: Some(value.number(4)? as u32),
        host: Some(value.text()?.into_owned()),
        function: Some(String::from_utf8_lossy(value.0).into_owned()),
        since: Some(SystemTime::UNIX_EPOCH + Duration::from_millis(since)),
        lease_left: Some(Duration::from_millis(left)),
        token: Some(sequence * TOKENS_PER_GRANT + offset as i64 % TOKENS_PER_GRANT),
        revoked: state == REVOKED,
    };
    Some((state, holder))
}

/// A message is `!` and the name of a lock that was revoked, or `-` and the serial of each claim whose turn it is.
pub(super) fn read_push(message: &str, names: &Names, notices: &mut Vec<Notice>) {
    match message.strip_prefix('!') {
        Some(name) => notices.extend(names.key_of(name).map(|key| Notice::Key(key.into()))),
        None => {
            let serials = message.split('-').filter_map(|serial| serial.parse().ok());
            notices.extend(serials.map(|serial| Notice::Claim(ClaimId { client: names.client, serial })));
        }
    }
}
