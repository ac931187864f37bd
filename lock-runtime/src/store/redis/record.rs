//! The stored form of a claim, as `record.lua` and `claims.lua` have it, and the pushes about one.

use std::{
    io::Write,
    time::{Duration, SystemTime},
};

use uuid::Uuid;

use super::bytes::{Reader, millis, mode_number, permit, put};
use crate::store::{
    Action, ClaimId, Client, Grant, HolderInfo, LockInfo, Notice, Origin, PLACE, Request, TOKENS_PER_GRANT,
};

const WAITING: u64 = 1;
const OFFERED: u64 = 2;
const KEPT: u64 = 4;
const REVOKED: u64 = 5;

/// The name of a claim's field.
pub(super) fn write_field(claim: ClaimId, out: &mut Vec<u8>) {
    out.extend_from_slice(claim.client.simple().encode_lower(&mut [0; 32]).as_bytes());
    _ = write!(out, "-{}", claim.serial);
}

/// The client's half of a claim's value.
pub(super) fn write_terms(request: &Request, client: &Client, out: &mut Vec<u8>) {
    let detail = match request.action {
        Action::Acquire { attempt } => u64::from(attempt) << 8,
        Action::Renew { token, .. } => token.rem_euclid(TOKENS_PER_GRANT) as u64,
        Action::Release { .. } => 0,
    };
    put(out, 2, mode_number(request.mode));
    put(out, 4, millis(request.lease));
    put(out, 6, millis(request.keep));
    // The attempt, and then which token of the grant's block is in use.
    put(out, 5, detail);
    put(out, 4, client.pid.into());
    out.extend_from_slice(client.host.as_bytes());
    out.push(0);
    match request.origin {
        Origin::Function(path) => out.extend_from_slice(path.as_bytes()),
        origin => _ = write!(out, "{origin}"),
    }
}

/// What an operator sees of a key with this time to live and these values, at the server's time `now`.
pub(super) fn describe(key: &str, ttl: i64, values: &[Vec<u8>], now: u64) -> Option<LockInfo> {
    let mut lock = LockInfo { key: key.to_owned(), holders: Vec::new(), waiters: 0 };
    if values.is_empty() && ttl != -2 {
        let lease_left = u64::try_from(ttl).ok().map(Duration::from_millis);
        lock.holders.push(HolderInfo { lease_left, ..HolderInfo::default() });
    }
    for (state, holder) in values.iter().filter_map(|value| read_claim(value, now)) {
        match state {
            WAITING => lock.waiters += 1,
            _ => lock.holders.push(holder),
        }
    }
    lock.holders.sort_by_key(|holder| holder.token);
    (lock.waiters > 0 || !lock.holders.is_empty()).then_some(lock)
}

/// `None` for a claim that has lapsed, and for the field that only says that one waits.
fn read_claim(value: &[u8], now: u64) -> Option<(u64, HolderInfo)> {
    let mut value = Reader(value.get(2..)?);
    let (state, stamp, since) = (value.number(1)?, value.number(6)?, value.number(6)?);
    let (sequence, index, mode) = (value.sequence()?, value.number(2)?, value.mode()?);
    let (lease, keep, _attempt, offset) = (value.number(4)?, value.number(6)?, value.number(4)?, value.number(1)?);
    let lasts = match state {
        WAITING | OFFERED => millis(PLACE),
        KEPT => keep,
        REVOKED => lease,
        _ => lease.max(keep),
    };
    let holder = HolderInfo {
        mode,
        permit: permit(mode, index),
        pid: Some(value.number(4)? as u32),
        host: Some(value.text()?.into_owned()),
        function: Some(String::from_utf8_lossy(value.0).into_owned()),
        since: Some(SystemTime::UNIX_EPOCH + Duration::from_millis(since)),
        lease_left: Some(Duration::from_millis((stamp + lasts).checked_sub(now)?)),
        token: Some(sequence * TOKENS_PER_GRANT + offset as i64),
        revoked: state == REVOKED,
    };
    Some((state, holder))
}

/// Reads the next entry of a message to `client`, and its sequence. Unless `trusted`, an offer is only a
/// reason to ask.
pub(super) fn read_push(message: &mut Reader, client: Uuid, trusted: bool) -> Option<(Notice, i64)> {
    let (is_offer, attempt, sequence) = (message.number(1)? == 1, message.number(4)? as u32, message.sequence()?);
    let (mode, index, valid_for) = (message.mode()?, message.number(2)?, Duration::from_millis(message.number(2)?));
    let claim = ClaimId { client, serial: message.text()?.parse().ok()? };
    let notice = match is_offer && trusted {
        true => Notice::Offer { claim, attempt, grant: Grant::new(sequence, permit(mode, index), Some(valid_for)) },
        false => Notice::Claim(claim),
    };
    Some((notice, sequence))
}
