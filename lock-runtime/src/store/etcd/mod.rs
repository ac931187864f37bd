//! Locks in etcd.

mod connection;
mod leases;
mod watches;

use std::{error::Error as _, future::ready, io, sync::Arc, time::Duration};

use etcd_client::{Channel, Client, ConnectOptions, Error};
use futures_util::FutureExt;
use hyper_util::rt::TokioIo;
use lock_core::StoreError;
use tonic::{Code, transport::Endpoint};

use self::{connection::Etcd, leases::Leases};
use super::{
    Credentials, Store,
    config::Config,
    line::{Cluster, Connection, LineStore, Transport},
};

const DEFAULT_PORT: u16 = 2379;
/// Load balancers forget an idle connection without a word, and etcd's own pings are two hours apart.
/// It hangs up on a client that pings more often than every five seconds.
const PING_EVERY: Duration = Duration::from_secs(15);

pub(super) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    if !config.address.path.is_empty() {
        return Err(StoreError::setting("an etcd URL has no path; to keep locks under one, add `?prefix=/the/path/`"));
    }
    let (transport, prefix) = (Transport::take(config)?, config.prefix.clone());
    let leases = Arc::new(Leases::default());
    let cluster = Cluster {
        name: "etcd",
        endpoints: config.address.endpoints(DEFAULT_PORT)?,
        root: String::new(),
        dial: Box::new(move |endpoint, login| {
            connect(transport.clone(), endpoint, login, prefix.clone(), leases.clone()).boxed()
        }),
        needs_sweeping: false,
    };
    Ok(LineStore::build(config, cluster))
}

async fn connect(
    transport: Transport,
    endpoint: String,
    credentials: Credentials,
    prefix: String,
    leases: Arc<Leases>,
) -> Result<Arc<dyn Connection>, StoreError> {
    // The channel gets one socket. When that closes, the store picks a node and logs in again.
    let mut socket = Some(TokioIo::new(transport.connect(&endpoint, &["h2"]).await?));
    let connector = tower::service_fn(move |_| ready(socket.take().ok_or(io::Error::other("etcd hung up"))));
    let target = Endpoint::from_shared(format!("http://{endpoint}")).map_err(StoreError::setting)?;
    let channel =
        target.http2_keep_alive_interval(PING_EVERY).keep_alive_while_idle(true).connect_with_connector_lazy(connector);

    let mut options = ConnectOptions::new().with_require_leader(true);
    match (credentials.username, credentials.password) {
        (Some(username), password) => options = options.with_user(username, password.unwrap_or_default()),
        (None, Some(_)) => return Err(StoreError::setting("etcd needs a user name with the password")),
        (None, None) => {}
    }
    let client = Client::from_channel(Channel::Tonic(channel), Some(options)).await.map_err(failure)?;
    Ok(Arc::new(Etcd::open(&client, prefix, leases).await?))
}

fn failure(error: Error) -> StoreError {
    let Error::GRpcStatus(status) = error else { return StoreError::unavailable(error) };
    let message = status.message();
    let refusal = |fix| StoreError::setting(format!("{message}; {fix}"));
    match status.code() {
        Code::PermissionDenied => refusal("the user needs `readwrite` on the keys that start with the prefix"),
        _ if message.contains("authentication failed") => refusal("check the user name and the password"),
        _ if message.contains("user name is empty") => refusal("this etcd needs a user name and a password"),
        _ if message.contains("authentication is not enabled") => refusal("leave out the user name and the password"),
        _ if message.contains("too many operations") => refusal("`--max-txn-ops` must be 128 or more"),
        _ if message.contains("database space exceeded") => StoreError::unavailable(format!(
            "{message}; compact and defragment etcd, disarm its alarm, and set `--auto-compaction-retention`"
        )),
        _ => match std::iter::successors(status.source(), |&cause| cause.source()).last() {
            Some(cause) => StoreError::unavailable(format!("{message}: {cause}")),
            None => StoreError::unavailable(message),
        },
    }
}
