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
        if stray_at && !hosts.is_empty() {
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
        Ok(self.hosts.iter().map(|(name, port)| host_and_port(name, port.unwrap_or(default_port))).collect())
    }
}

/// `host:port`, with an IPv6 address in brackets.
pub(crate) fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::IndexedRandom};

    use super::*;
    use crate::store::config::Settings;

    fn refusal(url: &str) -> Option<String> {
        let unknown = |mut address: Address| {
            address.settings.retain(|name, _| name != "username" && name != "password");
            address.endpoints(1)?;
            Settings::new(address.settings).finish()
        };
        Address::parse(url).and_then(unknown).err().map(|error| error.to_string())
    }

    #[test]
    fn what_users_type_is_taken_apart() {
        let url = " REDIS+Sentinel://app:p%40ss@w+rd@Db1:26379, [::1],db3/main/?Prefix=a+b%26:&wait=3%20s& \n";
        let address = Address::parse(url).unwrap();
        assert_eq!((&*address.scheme, &*address.path), ("redis+sentinel", "/main"));
        assert_eq!(address.endpoints(1).unwrap(), ["db1:26379", "[::1]:1", "db3:1"]);
        let settings: Vec<_> = address.settings.iter().map(|(name, value)| (&**name, &**value)).collect();
        assert_eq!(settings, [("password", "p@ss@w+rd"), ("prefix", "a+b&:"), ("username", "app"), ("wait", "3 s")]);
    }

    #[test]
    fn a_path_is_decoded_and_may_be_the_root() {
        assert_eq!(Address::parse("file:///my locks/a%20b@c/").unwrap().path, "/my locks/a b@c");
        assert_eq!(Address::parse("file:///").unwrap().path, "/");
        assert_eq!(Address::parse("redis://host/").unwrap().path, "");
    }

    #[test]
    fn a_malformed_url_names_its_cause() {
        let cases = [
            ("localhost:6379", "no `scheme://`"),
            ("redis://", "no host"),
            ("redis://host:99999", "invalid port"),
            ("redis://host?lease", "no `=`"),
            ("redis://host?prefix=#", "%23"),
            ("redis://host?laese=1s", "no setting \"laese\""),
        ];
        for (url, cause) in cases {
            assert!(refusal(url).unwrap().contains(cause), "{url}: {:?}", refusal(url));
        }
    }

    #[test]
    fn no_unencoded_password_is_quoted_or_taken_for_an_address() {
        let mut rng = SmallRng::seed_from_u64(7);
        let pieces = ["secret", "secret", "123", "@", "/", "?", "#", "%", "=", "&", ":", ",", " ", "é"];
        for _ in 0..20_000 {
            let password: String = (0..rng.random_range(1..7)).map(|_| *pieces.choose(&mut rng).unwrap()).collect();
            let url = format!("redis://user:{password}@host");
            match refusal(&url) {
                Some(message) => assert!(!message.contains("secret"), "{url}: {message}"),
                None => assert_eq!(Address::parse(&url).unwrap().endpoints(1).unwrap(), ["host:1"], "{url}"),
            }
        }
    }
}
