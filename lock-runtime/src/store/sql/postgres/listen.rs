//! Pushes. Each client listens on a channel of its own, whose payloads are lists of its claims' serials.
//!
//! A pooler in transaction mode accepts `LISTEN` and then delivers nothing, so a client polls until it has
//! heard a push that it sent to itself over another connection.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    runtime::Handle,
    time::{sleep, timeout},
};
use uuid::Uuid;

use super::connect::{Connection, Connector};
use crate::store::{ClaimId, Notice, Notify, Warning, sql::server::Keeper};

/// How long each step may take, and how often the connection is checked.
const PATIENCE: Duration = Duration::from_secs(5);
const RECONNECT: Duration = Duration::from_secs(1);
/// When to try again after pushes did not arrive.
const RECONSIDER: Duration = Duration::from_secs(600);
/// The most serials that are sure to fit in a payload.
const SERIALS: usize = 256;

fn channel(client: Uuid) -> String {
    format!("lock_runtime_{}", client.simple())
}

/// The channels and payloads that wake `claims`.
pub(super) fn pushes(claims: &[ClaimId]) -> impl Iterator<Item = (String, String)> {
    claims.chunk_by(|a, b| a.client == b.client).flat_map(|claims| claims.chunks(SERIALS)).map(|claims| {
        let serials: Vec<_> = claims.iter().map(|claim| claim.serial.to_string()).collect();
        (channel(claims[0].client), serials.join(" "))
    })
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Off,
    Connecting,
    Hearing,
    Deaf,
}

pub(super) struct Listener(Mutex<State>);

impl Listener {
    pub fn new(wanted: bool) -> Self {
        Self(Mutex::new(if wanted { State::Connecting } else { State::Off }))
    }

    pub fn hears(&self) -> bool {
        *self.0.lock() == State::Hearing
    }

    pub fn warning(&self) -> Option<Warning> {
        (*self.0.lock() == State::Deaf).then(|| Warning {
            problem: "`LISTEN` hears nothing, as behind a pooler in transaction mode, so waiters poll".into(),
            fix: "connect to the server itself for faster hand-overs, or set `pgbouncer=true` to accept this".into(),
        })
    }

    pub async fn run(&self, connector: &Connector, client: Uuid, notify: Notify) {
        if *self.0.lock() == State::Off {
            return;
        }
        loop {
            let state = self.listen(connector, client, notify.clone()).await.unwrap_or(State::Connecting);
            *self.0.lock() = state;
            sleep(if state == State::Deaf { RECONSIDER } else { RECONNECT }).await;
        }
    }

    /// Listens until the connection fails, or proves deaf.
    async fn listen(&self, connector: &Connector, client: Uuid, notify: Notify) -> Option<State> {
        let heard = Arc::new(tokio::sync::Notify::new());
        let tell = heard.clone();
        let on_push = move |push: tokio_postgres::Notification| {
            if push.channel() == channel(client) {
                let serials = push.payload().split(' ').filter_map(|serial| serial.parse().ok());
                notify(&serials.map(|serial| Notice::Claim(ClaimId { client, serial })).collect::<Vec<_>>());
                tell.notify_one();
            }
        };
        let keeper = Keeper(Handle::current());
        let listener = in_time(connector.connect(&keeper, Some(Box::new(on_push)))).await?;
        let run = async |on: &Connection, command: &str| {
            in_time(on.client.batch_execute(&format!("{command} {}", channel(client)))).await
        };
        run(&listener, "LISTEN").await?;
        run(&in_time(connector.connect(&keeper, None)).await?, "NOTIFY").await?;
        if timeout(PATIENCE, heard.notified()).await.is_err() {
            return run(&listener, "UNLISTEN").await.map(|()| State::Deaf);
        }
        *self.0.lock() = State::Hearing;
        loop {
            sleep(PATIENCE).await;
            in_time(listener.client.batch_execute("")).await?;
        }
    }
}

async fn in_time<T, E>(step: impl Future<Output = Result<T, E>>) -> Option<T> {
    timeout(PATIENCE, step).await.ok()?.ok()
}
