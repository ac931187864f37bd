//! The client's subscription to its own channel.

use std::{sync::Arc, time::Duration};

use futures_util::StreamExt;
use lock_core::{StoreError, StoreErrorKind};
use rand::seq::IndexedRandom;
use redis::{Value, aio::PubSub};
use tokio::time::{sleep, timeout};

use super::{
    RedisStore,
    endpoint::Endpoint,
    error::{self, Refusal},
    record::read_push,
    route::Route,
};
use crate::store::{Notice, Notify};

/// How often the subscription is checked for a silent link, and for a primary that has been replaced.
const PING: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(20);
const LAST_RETRY: Duration = Duration::from_millis(500);
/// How long a server that refuses the subscription is left alone.
const REFUSED_RETRY: Duration = Duration::from_secs(10);

pub(super) async fn run(store: &RedisStore, notify: &Notify) {
    let (shared, mut pause) = (&store.shared, FIRST_RETRY);
    loop {
        match timeout(shared.request_timeout, subscribe(store)).await {
            Ok(Ok((subscription, endpoint))) => {
                *shared.no_pushes.lock() = None;
                shared.set_listening(true);
                notify(&[Notice::All]);
                receive(store, subscription, &endpoint, notify).await;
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

async fn endpoints(route: Arc<dyn Route>) -> Result<Vec<Endpoint>, StoreError> {
    let primaries = route.primaries(false).await?.into_iter().flatten();
    Ok(primaries.map(|primary| primary.connection.endpoint.clone()).collect())
}

/// In a Cluster any node will do, since each passes on what the others publish.
async fn subscribe(store: &RedisStore) -> Result<(PubSub, Endpoint), StoreError> {
    let candidates = endpoints(store.on_own_route(super::health::reachable).await?).await?;
    let endpoint = candidates.choose(&mut rand::rng()).cloned();
    let endpoint = endpoint.ok_or_else(|| StoreError::unavailable("no primary is in reach"))?;
    let mut subscription = store.shared.dialer.subscriber(&endpoint).await?;
    let subscribed = subscription.subscribe(store.shared.names.channel()).await;
    subscribed.map_err(|cause| error::failed(&endpoint, &cause))?;
    Ok((subscription, endpoint))
}

/// Returns when the subscription is no longer of use.
async fn receive(store: &RedisStore, subscription: PubSub, endpoint: &Endpoint, notify: &Notify) {
    let shared = &store.shared;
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
            let current = timeout(shared.request_timeout, store.on_own_route(endpoints)).await;
            if matches!(current, Ok(Ok(primaries)) if !primaries.contains(endpoint)) {
                return;
            }
        }
    };
    tokio::select! {
        () = pass_on => {}
        () = check => {}
    }
}
