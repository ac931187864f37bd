//! Locks in ZooKeeper.
//!
//! Entries are persistent nodes. A session cannot be a lease: the server limits its length, a follower
//! answers pings without a majority, and `min_hold` must outlive it.

mod connection;
mod layout;
mod session;
#[cfg(feature = "tls")]
mod tunnel;
mod writes;

use std::{sync::Arc, time::Duration};

use futures_util::FutureExt;
use lock_core::StoreError;
use zookeeper_client::Error;

use self::{layout::Layout, session::Recipe};
use super::{
    Store,
    config::Config,
    line::{Cluster, LineStore, Transport},
};

const DEFAULT_PORT: u16 = 2181;
const DEFAULT_ROOT: &str = "/lock-runtime";
/// The least that a server with the usual `tickTime` grants.
const MIN_SESSION: Duration = Duration::from_secs(4);
/// Half of what the server takes in one request by default (`jute.maxbuffer`). It hangs up on a larger one.
const MAX_REQUEST_BYTES: usize = 512 * 1024;

pub(super) fn build(config: &mut Config) -> Result<Arc<dyn Store>, StoreError> {
    let root = if config.address.path.is_empty() { DEFAULT_ROOT.to_owned() } else { config.address.path.clone() };
    let recipe = Arc::new(Recipe {
        transport: Transport::take(config)?,
        layout: Layout { root: root.clone(), prefix: config.prefix.clone() },
        client: config.client.id,
        session_timeout: config.lease.max(MIN_SESSION),
    });
    let cluster = Cluster {
        name: "zookeeper",
        endpoints: config.address.endpoints(DEFAULT_PORT)?,
        root,
        dial: Box::new(move |endpoint, credentials| recipe.clone().connect(endpoint, credentials).boxed()),
        needs_sweeping: true,
    };
    Ok(LineStore::build(config, cluster))
}

fn failure(error: Error) -> StoreError {
    let refusal = |fix| StoreError::setting(format!("ZooKeeper says \"{error}\"; {fix}"));
    match error {
        Error::NoAuth | Error::AuthFailed | Error::InvalidAcl => {
            refusal("check the user name and the password, and that the root's ACL gives them `cdrwa`")
        }
        Error::BadArguments(_) => refusal("the URL's path must be a valid ZooKeeper path"),
        Error::Unimplemented => refusal("this store needs ZooKeeper 3.6 or later"),
        Error::NoHosts => StoreError::unavailable("it refuses connections, or is not part of a majority"),
        _ => StoreError::unavailable(error),
    }
}
