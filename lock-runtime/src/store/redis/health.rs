//! Whether the deployment would grant now, and what weakens it.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use futures_util::future::try_join_all;
use lock_core::StoreError;
use redis::{Value, cmd};

use super::{RedisStore, primary::Primary, route::Route, shared::Shared, view::View};
use crate::store::{Health, HealthState, Warning};

/// The longest quiet period that `connect` waits out.
const SETTLE: Duration = Duration::from_secs(3);

/// Waits for the end of a short quiet period, such as a first start's.
pub(super) async fn settle(store: &RedisStore) -> Result<(), StoreError> {
    let deadline = Instant::now() + SETTLE;
    let quiet_until = |route: Arc<dyn Route>| async move {
        // A Cluster with a node down still serves the other slots.
        let primaries: Vec<_> = route.primaries(false).await?.into_iter().flatten().collect();
        let views = try_join_all(primaries.iter().map(|primary| primary.review())).await?;
        Ok(views.iter().filter_map(|view| Some(view.quiet.as_ref()?.until)).max())
    };
    while let Some(until) = store.on_own_route(quiet_until).await?.filter(|&until| until < deadline) {
        tokio::time::sleep_until(until.into()).await;
    }
    Ok(())
}

/// Gives the route back if the connections that it has are alive.
pub(super) async fn reachable(route: Arc<dyn Route>) -> Result<Arc<dyn Route>, StoreError> {
    let primaries: Vec<_> = route.primaries(true).await?.into_iter().flatten().collect();
    try_join_all(primaries.iter().map(|primary| primary.glance())).await?;
    Ok(route)
}

pub(super) async fn check(route: Arc<dyn Route>, shared: &Shared) -> Result<Health, StoreError> {
    let primaries = route.primaries(true).await?.into_iter().collect::<Result<Vec<_>, _>>()?;
    let views = try_join_all(primaries.iter().map(|primary| check_primary(primary, &*route, shared))).await?;

    let mut warnings = Vec::new();
    let mut warn = |problem: String, fix: &str| warnings.push(Warning { problem, fix: fix.to_owned() });
    for (is_off, setting, risk) in [
        (!shared.replica_ack, "replica_ack=off", "a primary that is cut off from its replicas"),
        (!shared.quiet_period, "quiet_period=off", "a restart, failover, flush or eviction"),
        (shared.ignore_evictions, "ignore_evictions=true", "an eviction"),
    ] {
        if is_off {
            warn(format!("with `{setting}`, {risk} can give a lock two holders"), "remove that setting");
        }
    }
    if let Some(cause) = &*shared.no_pushes.lock() {
        warn(
            format!("waiters poll, since pushes are refused: {cause}"),
            "allow SUBSCRIBE, PUBLISH and PING, and the channels under the prefix",
        );
    }
    for (primary, (view, wait_refused)) in primaries.iter().zip(&views) {
        let server = format!("Redis at {}", primary.connection.endpoint);
        let info = view.info.as_ref();
        if info.is_none_or(|info| info.run == 0) {
            let unseen = "evictions go unnoticed, as may a failover or a restart from a snapshot";
            warn(format!("{server} refuses INFO, or hides its `run_id`: {unseen}"), "allow INFO");
        }
        if let Some(policy) = info.and_then(|info| info.eviction.as_ref()) {
            warn(format!("{server} may evict locks (`{policy}`)"), "set `maxmemory-policy noeviction`");
        }
        if *wait_refused {
            warn(format!("{server} refuses WAIT, so no replica can confirm a lock"), "allow WAIT");
        } else if view.replicated && !view.replica_answers {
            warn(
                format!("no replica of {server} answers"),
                "bring a replica back; if all were removed on purpose, restart Redis",
            );
        }
    }

    let quiet = views.iter().filter_map(|(view, _)| view.quiet.as_ref()).max_by_key(|quiet| quiet.until);
    let state = quiet.map_or(HealthState::Ready, |quiet| HealthState::Quiet {
        until: SystemTime::now() + quiet.until.saturating_duration_since(Instant::now()),
        cause: quiet.cause.clone(),
    });
    Ok(Health { state, warnings })
}

/// Fails if the primary would refuse a grant for any cause but a quiet period. Also says whether it refuses `WAIT`.
async fn check_primary(primary: &Primary, route: &dyn Route, shared: &Shared) -> Result<(Arc<View>, bool), StoreError> {
    let (view, connection) = (primary.review().await?, &primary.connection);
    let wait_refused = connection.query_if_allowed::<Value>(cmd("WAIT").arg(0).arg(1)).await?.is_none();
    // This writes nothing, since the key is never there, but is refused as a grant would be.
    let probe = format!("{}:probe", view.helpers.mark);
    if view.quiet.is_none() {
        connection.query::<()>(cmd("SET").arg(probe).arg("").arg("XX")).await?;
    }
    if shared.needs_confirming(&view) && (wait_refused || !view.replica_answers) {
        primary.confirm_otherwise(wait_refused, route.witness()).await?;
    }
    Ok((view, wait_refused))
}
