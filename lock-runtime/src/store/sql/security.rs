//! `sslmode` and the certificates, under the names that PostgreSQL's and MySQL's own clients give them.

use crate::store::{StoreError, config::Settings, tls::Tls};

/// How much is asked of a connection, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Level {
    Plain,
    /// TLS if the server has it, with any certificate.
    Prefer,
    /// TLS, with any certificate.
    Require,
    /// TLS, with a certificate from a trusted authority.
    VerifyCa,
    /// The same, and the certificate names the host.
    VerifyFull,
}

pub(super) struct Security {
    pub level: Level,
    pub tls: Tls,
}

impl Security {
    /// `names` are the database's own for the authority, the certificate and the key.
    pub fn take(settings: &mut Settings, names: [&'static str; 3]) -> Result<Self, StoreError> {
        let mut tls = Tls::take(settings)?;
        let [ca, cert, key] = names.map(|name| settings.text(name));
        if cert.is_some() != key.is_some() {
            return Err(StoreError::setting(format!(
                "a client certificate needs both `{}` and `{}`",
                names[1], names[2]
            )));
        }
        tls.identity = tls.identity.or(cert.zip(key));
        tls.ca = tls.ca.or(ca);

        let names_files = tls != Tls::default();
        let level = match settings.parsed("sslmode", level)?.or(settings.parsed("ssl-mode", level)?) {
            None if names_files => Level::VerifyFull,
            None => Level::Prefer,
            Some(Level::Prefer | Level::Require) if tls.ca.is_some() => Level::VerifyCa,
            Some(level) => level,
        };
        // `sslrootcert=system` trusts every public authority, so the name must be checked.
        let system = tls.ca.take_if(|ca| ca == "system").is_some() && level > Level::Plain;
        Ok(Self { level: if system { Level::VerifyFull } else { level }, tls })
    }
}

fn level(text: &str) -> Result<Level, String> {
    match text.to_lowercase().replace('_', "-").as_str() {
        "disable" | "disabled" => Ok(Level::Plain),
        "allow" | "prefer" | "preferred" => Ok(Level::Prefer),
        "require" | "required" => Ok(Level::Require),
        "verify-ca" => Ok(Level::VerifyCa),
        "verify-full" | "verify-identity" => Ok(Level::VerifyFull),
        _ => Err(format!("{text:?} is none of `disable`, `prefer`, `require`, `verify-ca` and `verify-full`")),
    }
}

/// The error for a failed handshake, if `error` comes from one.
pub(super) fn handshake_error(error: &(dyn std::error::Error + 'static)) -> Option<StoreError> {
    let cause = super::session::causes(error).find_map(|cause| match cause.downcast_ref::<std::io::Error>() {
        Some(wrapper) => wrapper.get_ref()?.downcast_ref::<rustls::Error>(),
        None => cause.downcast_ref(),
    })?;
    Some(StoreError::setting(match cause {
        rustls::Error::InvalidCertificate(_) => {
            format!("the server's certificate is not trusted: {cause}; for a private CA, name its PEM file in `tls_ca`")
        }
        _ => format!("the TLS handshake failed: {cause}"),
    }))
}
