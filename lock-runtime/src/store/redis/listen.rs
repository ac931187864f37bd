//! The client's subscriptions to its own channel, one on each primary.
//!
//! A Cluster passes what one node publishes on to all the others, but often 40 ms late. So each node has a
//! channel of its own name, which is heard there and only there.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use futures_util::{
    StreamExt,
    future::{select_all, try_join_all},
};
use lock_core::{StoreError, StoreErrorKind};
use redis::{Value, aio::PubSub};
use tokio::time::{sleep, timeout};

use super::{
    RedisStore,
    endpoint::Endpoint,
    error::{self, Refusal},
    record::read_push,
    route::Route,
    shared::Shared,
};
use crate::store::{Notice, Notify};

/// How often the subscriptions are checked for a silent link, and for a primary that has been replaced.
const PING: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(500);
/// How long a server that refuses the subscription is left alone.
const REFUSED_RETRY: Duration = Duration::from_secs(10);

pub(super) async fn run(store: &RedisStore, notify: &Notify) {
    let (shared, mut pause) = (&store.shared, FIRST_RETRY);
    loop {
        match timeout(shared.request_timeout, subscribe(store)).await {
            Ok(Ok((subscriptions, sources))) => {
                *shared.no_pushes.lock() = None;
                shared.set_listening(true);
                notify(&[Notice::All]);
                let receivers = subscriptions.into_iter().map(|it| Box::pin(receive(shared, it, notify)));
                tokio::select! {
                    _ = select_all(receivers) => {}
                    () = until_replaced(store, &sources) => {}
                }
                shared.set_listening(false);
                pause = FIRST_RETRY;
            }
            Ok(Err(cause)) if Refusal::rules_out(&cause) => {
                *shared.no_pushes.lock() = Some(cause);
                pause = REFUSED_RETRY;
            }
            Ok(Err(cause)) if cause.kind() == StoreErrorKind::Setting => pause = REFUSED_RETRY,
            _ => pause = LAST_RETRY.min(pause * 2),
        }
        sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

/// A primary, and the node that it is.
type Source = (Endpoint, u32);

/// Those that are in reach.
async fn sources(route: Arc<dyn Route>) -> Result<BTreeSet<Source>, StoreError> {
    let primaries = route.primaries(false).await?.into_iter().flatten();
    Ok(primaries.map(|primary| (primary.connection.endpoint.clone(), primary.view().node as u32)).collect())
}

async fn subscribe(store: &RedisStore) -> Result<(Vec<PubSub>, BTreeSet<Source>), StoreError> {
    let sources = sources(store.on_own_route(super::health::reachable).await?).await?;
    if sources.is_empty() {
        return Err(StoreError::unavailable("no primary is in reach"));
    }
    let subscriptions = sources.iter().map(|(endpoint, node)| async move {
        let mut subscription = store.shared.dialer.subscriber(endpoint).await?;
        let subscribed = subscription.subscribe(store.shared.names.channel(*node)).await;
        subscribed.map(|()| subscription).map_err(|cause| error::failed(endpoint, &cause))
    });
    Ok((try_join_all(subscriptions).await?, sources))
}

async fn until_replaced(store: &RedisStore, subscribed: &BTreeSet<Source>) {
    loop {
        sleep(PING).await;
        let current = timeout(store.shared.request_timeout, store.on_own_route(sources)).await;
        if matches!(current, Ok(Ok(current)) if current != *subscribed) {
            return;
        }
    }
}

/// Returns when the link has failed.
async fn receive(shared: &Shared, subscription: PubSub, notify: &Notify) {
    let (mut commands, messages) = subscription.split();
    let pass_on = async {
        let (mut at_hand, mut notices) = (messages.ready_chunks(256), Vec::new());
        while let Some(messages) = at_hand.next().await {
            for message in &messages {
                read_push(&String::from_utf8_lossy(message.get_payload_bytes()), &shared.names, &mut notices);
            }
            notify(&notices);
            notices.clear();
        }
    };
    let check = async {
        loop {
            sleep(PING).await;
            match timeout(shared.request_timeout, commands.ping::<Value>()).await {
                Ok(Ok(_)) => {}
                // A refusal shows as well that the link is alive.
                Ok(Err(cause)) if cause.code().is_some() => {}
                _ => return,
            }
        }
    };
    tokio::select! {
        () = pass_on => {}
        () = check => {}
    }
}
