//! An operator's requests: inspect and revoke.

use std::sync::Arc;

use lock_core::StoreError;
use redis::{Cmd, FromRedisValue, Value};

use super::{
    primary::Primary,
    record::{Clock, describe},
    route::Route,
    script::{INSPECT, REVOKE},
    shared::{Deployment, Shared},
};
use crate::store::{LockInfo, TOKENS_PER_GRANT};

/// Whom a revocation is for.
#[derive(Clone, Copy)]
pub(crate) enum Aim {
    /// The grants that have any token from the one to the other, whoever they are handed to.
    Grants(i64, i64),
    /// The one holder with this token.
    Holder(i64),
}

/// The reply of `inspect.lua`.
type Inspection = (u64, u64, Vec<(i64, Vec<Vec<u8>>)>);

/// The arguments of `operator.lua`: the keys that are `declared` to the server, and what it needs of the view.
fn write_start(shared: &Shared, declared: &[&str], primary: &Primary, call: &mut Cmd) {
    let view = primary.view();
    call.arg(declared.len());
    declared.iter().for_each(|key| shared.names.write_lock(key, call));
    call.arg(&view.helpers.mark).arg(view.node as u32);
}

/// For each key: whether it is ours and not another library's, and its lock.
fn read_inspection(keys: &[&str], reply: Value) -> Result<Vec<(bool, Option<LockInfo>)>, StoreError> {
    let (now, node, found) = Inspection::from_redis_value(reply).map_err(StoreError::unavailable)?;
    let clock = Clock { now, node };
    Ok(keys
        .iter()
        .zip(found)
        .map(|(key, (ttl, values))| (!values.is_empty(), describe(key, ttl, &values, clock)))
        .collect())
}

/// In a Cluster, for one key.
pub(super) async fn inspect(
    route: Arc<dyn Route>,
    shared: &Shared,
    keys: &[&str],
) -> Result<Vec<Option<LockInfo>>, StoreError> {
    let reply = route.eval(keys[0], &INSPECT, &|primary, call| write_start(shared, keys, primary, call)).await?;
    Ok(read_inspection(keys, reply)?.into_iter().map(|(_, lock)| lock).collect())
}

/// The locks among `keys` on one primary. Another library's hash may be anything, so it does not count as one.
pub(super) async fn locks_on(primary: &Primary, shared: &Shared, keys: &[&str]) -> Result<Vec<LockInfo>, StoreError> {
    // In a Cluster, the keys that a script declares must share a slot.
    let (declared, rest) = keys.split_at(if shared.deployment == Deployment::Cluster { 0 } else { keys.len() });
    let arguments = |call: &mut Cmd| {
        write_start(shared, declared, primary, call);
        rest.iter().for_each(|key| shared.names.write_lock(key, call));
    };
    let found = read_inspection(keys, primary.connection.eval(&INSPECT, false, arguments).await?)?;
    Ok(found.into_iter().filter_map(|(is_ours, lock)| lock.filter(|_| is_ours)).collect())
}

pub(super) async fn revoke(route: Arc<dyn Route>, shared: &Shared, key: &str, aim: Aim) -> Result<usize, StoreError> {
    let (tokens, offset) = match aim {
        Aim::Grants(low, high) => ([low, high], None),
        Aim::Holder(token) => ([token; 2], Some(token.rem_euclid(TOKENS_PER_GRANT))),
    };
    let arguments = |primary: &Primary, call: &mut Cmd| {
        write_start(shared, &[key], primary, call);
        call.arg(&tokens.map(|token| token.div_euclid(TOKENS_PER_GRANT))).arg(offset);
    };
    usize::from_redis_value(route.eval(key, &REVOKE, &arguments).await?).map_err(StoreError::unavailable)
}
