//! Where a server listens.

use std::fmt;

use crate::store::address::host_and_port;

/// The address of one server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(String),
}

impl Endpoint {
    /// Reads `host:port`. An IPv6 address may have brackets or not.
    pub fn parse(text: &str) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        Some(Self::Tcp { host: host.trim_matches(['[', ']']).to_owned(), port: port.parse().ok()? })
    }

    /// Reads a `host:port` that a server gave. One that does not know its own host leaves it out: it is `near`'s.
    pub fn announced(text: &str, near: &Self) -> Option<Self> {
        Some(match (Self::parse(text)?, near) {
            (Self::Tcp { host, port }, Self::Tcp { host: own, .. }) if host.is_empty() => {
                Self::Tcp { host: own.clone(), port }
            }
            (endpoint, _) => endpoint,
        })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } => f.write_str(&host_and_port(host, *port)),
            Self::Unix(path) => f.write_str(path),
        }
    }
}
