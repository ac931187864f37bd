//! An operator's requests: inspect, list and revoke.

use std::sync::Arc;

use lock_core::StoreError;
use redis::{Cmd, FromRedisValue, cmd};

use super::{
    primary::Primary,
    record::describe,
    route::Route,
    script::{INSPECT, REVOKE},
    shared::{Deployment, Shared},
};
use crate::store::{LockInfo, Page, TOKENS_PER_GRANT};

/// How many of the server's keys one page of a listing goes through.
const SCAN_COUNT: usize = 1000;

/// The reply of `inspect.lua`.
type Inspection = (u64, Vec<(i64, Vec<Vec<u8>>)>);

fn write_keys(shared: &Shared, keys: &[&str], primary: &Primary, call: &mut Cmd) {
    call.arg(keys.len());
    keys.iter().for_each(|key| shared.names.write_lock(key, call));
    call.arg(&primary.view().helpers.mark);
}

/// In a Cluster, for one key.
pub(super) async fn inspect(
    route: Arc<dyn Route>,
    shared: &Shared,
    keys: &[&str],
) -> Result<Vec<Option<LockInfo>>, StoreError> {
    let reply = route.eval(keys[0], &INSPECT, &|primary, call| write_keys(shared, keys, primary, call)).await?;
    let (now, found) = Inspection::from_redis_value(reply).map_err(StoreError::unavailable)?;
    Ok(keys.iter().zip(found).map(|(key, (ttl, values))| describe(key, ttl, &values, now)).collect())
}

pub(super) async fn revoke(
    route: Arc<dyn Route>,
    shared: &Shared,
    key: &str,
    token: Option<i64>,
) -> Result<usize, StoreError> {
    let arguments = |primary: &Primary, call: &mut Cmd| {
        write_keys(shared, &[key], primary, call);
        call.arg(token.map(|token| token.div_euclid(TOKENS_PER_GRANT)));
    };
    usize::from_redis_value(route.eval(key, &REVOKE, &arguments).await?).map_err(StoreError::unavailable)
}

/// The cursor is the index of a primary, and the cursor of `SCAN` there.
pub(super) async fn list(
    route: Arc<dyn Route>,
    shared: &Shared,
    start: &str,
    cursor: Option<&str>,
) -> Result<Page, StoreError> {
    let position = cursor.and_then(|cursor| cursor.split_once(':'));
    let (index, scanned) = position.map_or((0, "0"), |(index, scanned)| (index.parse().unwrap_or(0), scanned));
    let primaries = route.primaries(cursor.is_none()).await?;
    let Some(primary) = primaries.get(index).cloned().transpose()? else { return Ok(Page::default()) };

    let mut scan = cmd("SCAN");
    scan.arg(scanned).arg("MATCH").arg(shared.names.pattern(start)).arg("COUNT").arg(SCAN_COUNT);
    let (scanned, names): (String, Vec<Vec<u8>>) = primary.connection.query(scan.arg("TYPE").arg("hash")).await?;
    let names: Vec<_> = names.into_iter().filter_map(|name| String::from_utf8(name).ok()).collect();

    let mut locks = Vec::new();
    if !names.is_empty() {
        let view = primary.view();
        let arguments = |call: &mut Cmd| match shared.deployment {
            Deployment::Cluster => _ = call.arg(0).arg(&view.helpers.mark).arg(&names),
            _ => _ = call.arg(names.len()).arg(&names).arg(&view.helpers.mark),
        };
        let (now, found): Inspection = primary.connection.eval(&INSPECT, false, arguments).await?;
        // Another library's hash may be anything, so it is not listed as a lock.
        let ours = names.iter().zip(found).filter(|(_, (_, values))| !values.is_empty());
        locks.extend(ours.filter_map(|(name, (ttl, values))| describe(&shared.names.key_of(name)?, ttl, &values, now)));
    }
    let cursor = match scanned.as_str() {
        "0" => (index + 1 < primaries.len()).then(|| format!("{}:0", index + 1)),
        _ => Some(format!("{index}:{scanned}")),
    };
    Ok(Page { locks, cursor })
}
