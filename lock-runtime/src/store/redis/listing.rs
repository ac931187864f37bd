//! Lists the locks, by a `SCAN` of one primary after another.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use lock_core::StoreError;
use redis::cmd;

use super::{operator::locks_on, primary::Primary, route::Route, shared::Shared};
use crate::store::Page;

/// How many of the server's keys one page goes through.
const SCAN_COUNT: usize = 1000;
/// Where a `SCAN` starts and ends.
const EDGE: &str = "0";

/// Names the process that a primary is, since a cursor of `SCAN` means nothing to any other.
fn name(primary: &Primary) -> String {
    let mut hasher = DefaultHasher::new();
    (&primary.connection.endpoint, primary.view().info.as_ref().map(|info| info.run)).hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

/// The cursor is that of `SCAN`, and the names of the primaries that have been begun, from the latest back.
pub(super) async fn page(
    route: Arc<dyn Route>,
    shared: &Shared,
    start: &str,
    cursor: Option<&str>,
) -> Result<Page, StoreError> {
    let mut words = cursor.unwrap_or_default().split_whitespace();
    let (scanned, mut begun) = (words.next().unwrap_or(EDGE), words.map(String::from).collect::<Vec<_>>());
    let primaries = route.primaries(cursor.is_none()).await?;
    let unreachable = primaries.iter().find_map(|primary| primary.as_ref().err());
    let is_next = |primary: &&Arc<Primary>| match scanned {
        EDGE => !begun.contains(&name(primary)),
        _ => begun.first() == Some(&name(primary)),
    };
    let primary = match (primaries.iter().flatten().find(is_next), unreachable) {
        (Some(primary), _) => primary,
        (None, Some(cause)) => return Err(cause.clone()),
        (None, None) if scanned == EDGE => return Ok(Page::default()),
        (None, None) => {
            return Err(StoreError::unavailable("Redis has restarted or failed over in the middle; list again"));
        }
    };
    if scanned == EDGE {
        begun.insert(0, name(primary));
    }

    let mut scan = cmd("SCAN");
    scan.arg(scanned).arg("MATCH").arg(shared.names.pattern(start)).arg("COUNT").arg(SCAN_COUNT);
    let (scanned, names): (String, Vec<Vec<u8>>) = primary.connection.query(scan.arg("TYPE").arg("hash")).await?;
    let keys: Vec<_> = names.iter().filter_map(|name| shared.names.key_of(std::str::from_utf8(name).ok()?)).collect();
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    let locks = if keys.is_empty() { Vec::new() } else { locks_on(primary, shared, &keys).await? };

    let is_begun = |primary: &Arc<Primary>| begun.contains(&name(primary));
    let is_over = scanned == EDGE && primaries.iter().all(|primary| primary.as_ref().is_ok_and(is_begun));
    Ok(Page { locks, cursor: (!is_over).then(|| format!("{scanned} {}", begun.join(" "))) })
}
