//! What a Redis URL and its settings say.

use std::time::Duration;

use lock_core::StoreError;

use super::{connection::Dialer, endpoint::Endpoint};
use crate::store::{Client, address::Address, config::Config};

/// All that a store needs besides its servers' addresses.
#[derive(Clone)]
pub(crate) struct Options {
    pub client: Client,
    pub prefix: String,
    pub dialer: Dialer,
    /// The manager's default.
    pub lease: Duration,
    pub request_timeout: Duration,
    pub replica_ack: bool,
    pub quiet_period: bool,
    pub ignore_evictions: bool,
    /// For Redlock: lines are ordered by rank. See [`MemberLink::send`](super::MemberLink::send).
    pub ranked: bool,
}

impl Options {
    /// `database` is the part of the URL's path that may give the database number, without slashes.
    pub fn take(config: &mut Config, database: &str, secure: bool) -> Result<Self, StoreError> {
        let settings = &mut config.settings;
        let number = |text: &str| text.parse::<u32>().map_err(|_| "it is not a database number".to_owned());
        let database = match settings.parsed("db", number)? {
            None if database.is_empty() => 0,
            None => number(database).map_err(|_| {
                StoreError::setting("the end of the store URL's path must be a database number, like `/0`, or nothing")
            })?,
            Some(number) if database.is_empty() || database == number.to_string() => number,
            Some(_) => return Err(StoreError::setting("the store URL's path and the setting `db` differ")),
        };

        #[cfg(feature = "tls")]
        let tls = match crate::store::tls::Tls::take(settings)? {
            tls if secure => Some(tls),
            tls if tls == <_>::default() => None,
            _ => return Err(StoreError::setting("the `tls_` settings need a URL that starts with `rediss`")),
        };
        #[cfg(not(feature = "tls"))]
        if secure {
            let scheme = &config.address.scheme;
            return Err(StoreError::setting(format!("`{scheme}://` needs the Cargo feature `tls` of lock-runtime")));
        }

        Ok(Self {
            client: config.client.clone(),
            prefix: config.prefix.clone(),
            dialer: Dialer {
                login: config.login.clone(),
                database,
                #[cfg(feature = "tls")]
                tls,
            },
            lease: config.lease,
            request_timeout: config.request_timeout,
            replica_ack: settings.switch("replica_ack")?.unwrap_or(true),
            quiet_period: settings.switch("quiet_period")?.unwrap_or(true),
            ignore_evictions: settings.switch("ignore_evictions")?.unwrap_or(false),
            ranked: false,
        })
    }
}

/// The URL's hosts, of which there must be one at least.
pub(crate) fn endpoints(address: &Address, default_port: u16) -> Result<Vec<Endpoint>, StoreError> {
    Ok(address.endpoints(default_port)?.iter().filter_map(|text| Endpoint::parse(text)).collect())
}
