//! A store's URL, taken apart.

use std::collections::BTreeMap;

use lock_core::StoreError;
use percent_encoding::percent_decode_str;
use url::{Host, Url};

/// The parts of `scheme://user:password@host:port,host:port/path?name=value`, decoded.
///
/// It has no `Debug`, and its errors quote nothing that could be part of a password.
#[derive(Clone, Default)]
pub(crate) struct Address {
    /// In lower case.
    pub scheme: String,
    /// Lower-case names or IP addresses, without brackets, in the order written.
    pub hosts: Vec<(String, Option<u16>)>,
    /// Empty, or with a leading slash. It has no trailing slash, unless it is the root of `file:///`.
    pub path: String,
    /// The query, and the user information as `username` and `password`.
    pub settings: BTreeMap<String, String>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, StoreError> {
        let malformed = |cause: &dyn std::fmt::Display| {
            StoreError::setting(format!(
                "the store URL is malformed: {cause}; it looks like `redis://user:password@host:6379`, \
                 with any of `/ ? # %` in the password percent-encoded"
            ))
        };
        let decode = |part| percent_decode_str(part).decode_utf8().map(String::from).map_err(|e| malformed(&e));

        let (scheme, rest) = text.trim().split_once("://").ok_or_else(|| malformed(&"it has no `scheme://`"))?;
        // `Url` takes one host, so the list is cut out and each host goes through it alone.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (user, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let scheme = Url::parse(&format!("{scheme}://host")).map_err(|_| malformed(&"its scheme is not a word"))?;
        let url = Url::parse(&format!("store://{user}@host{tail}")).map_err(|e| malformed(&e))?;
        if url.fragment().is_some() {
            return Err(malformed(&"it has a `#`; write that as `%23`"));
        }
        let stray_at = url.path().contains('@') || url.query_pairs().any(|(name, _)| name.contains('@'));
        if stray_at && user.is_empty() && !hosts.is_empty() {
            return Err(malformed(&"it has an `@` after the host"));
        }

        let mut address = Self { scheme: scheme.scheme().to_owned(), ..Self::default() };
        for host in hosts.split(',').map(str::trim).filter(|host| !host.is_empty()) {
            let url = Url::parse(&format!("store://{host}")).map_err(|e| malformed(&e))?;
            let name = match url.host().ok_or_else(|| malformed(&"a host is empty"))? {
                Host::Ipv6(ip) => ip.to_string(),
                name => name.to_string().to_lowercase(),
            };
            address.hosts.push((name, url.port()));
        }
        address.path = decode(url.path().trim_end_matches('/'))?;
        if address.path.is_empty() && address.hosts.is_empty() && !url.path().is_empty() {
            address.path.push('/');
        }
        for (name, value) in [("username", url.username()), ("password", url.password().unwrap_or(""))] {
            if !value.is_empty() {
                address.settings.insert(name.to_owned(), decode(value)?);
            }
        }
        // Not `query_pairs`: it would turn the `+` of a password or a prefix into a space.
        for pair in url.query().unwrap_or("").split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').ok_or_else(|| malformed(&"a setting in its query has no `=`"))?;
            address.settings.insert(decode(name)?.to_lowercase(), decode(value)?);
        }
        Ok(address)
    }

    /// The hosts as `name:port`, or an error if there is none.
    pub fn endpoints(&self, default_port: u16) -> Result<Vec<String>, StoreError> {
        if self.hosts.is_empty() {
            let scheme = &self.scheme;
            return Err(StoreError::setting(format!(
                "the store URL has no host; write it like `{scheme}://127.0.0.1:{default_port}`"
            )));
        }
        let endpoint = |(name, port): &(String, Option<u16>)| match port.unwrap_or(default_port) {
            port if name.contains(':') => format!("[{name}]:{port}"),
            port => format!("{name}:{port}"),
        };
        Ok(self.hosts.iter().map(endpoint).collect())
    }
}
