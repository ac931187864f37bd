//! Where a server listens.

use std::fmt;

/// The address of one server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Endpoint {
    Tcp { host: String, port: u16 },
    Unix(String),
}

impl Endpoint {
    /// Reads a `host:port` that a server gave. One that does not know its own host leaves it out: it is `near`'s.
    pub fn announced(text: &str, near: &Self) -> Option<Self> {
        let (host, port) = text.rsplit_once(':')?;
        let host = match (host.trim_matches(['[', ']']), near) {
            ("", Self::Tcp { host, .. }) => host,
            (host, _) => host,
        };
        Some(Self::Tcp { host: host.to_owned(), port: port.parse().ok()? })
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(f, "{host}:{port}"),
            Self::Unix(path) => f.write_str(path),
        }
    }
}
