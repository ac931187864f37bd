//! The TLS settings that all stores share: `tls_ca`, `tls_cert` and `tls_key`, each the path of a PEM file.

use std::{
    fmt::Display,
    io,
    sync::{Arc, LazyLock},
};

use lock_core::StoreError;
use rustls::{
    ClientConfig, RootCertStore,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::config::Settings;

static SYSTEM_ROOTS: LazyLock<Arc<RootCertStore>> = LazyLock::new(|| {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    Arc::new(roots)
});

/// Where the certificates are. They are read on every connect, so a renewed one needs no restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tls {
    /// The roots to trust in place of the system's.
    pub ca: Option<String>,
    /// The client's certificate chain and its private key.
    pub identity: Option<(String, String)>,
}

impl Tls {
    pub fn take(settings: &mut Settings) -> Result<Self, StoreError> {
        let ca = settings.text("tls_ca");
        let identity = match (settings.text("tls_cert"), settings.text("tls_key")) {
            (Some(cert), Some(key)) => Some((cert, key)),
            (None, None) => None,
            _ => return Err(StoreError::setting("a client certificate needs both `tls_cert` and `tls_key`")),
        };
        Ok(Self { ca, identity })
    }

    pub fn roots(&self) -> Result<Arc<RootCertStore>, StoreError> {
        let Some(path) = &self.ca else { return Ok(SYSTEM_ROOTS.clone()) };
        let mut roots = RootCertStore::empty();
        for root in certificates("tls_ca", path)? {
            roots.add(root).map_err(|cause| unusable("tls_ca", cause))?;
        }
        Ok(Arc::new(roots))
    }

    pub fn client_config(&self) -> Result<ClientConfig, StoreError> {
        let roots = self.roots()?;
        // A program that wants post-quantum key exchange, or FIPS, installs its own provider.
        #[allow(deprecated, reason = "ring needs no build tool but a C compiler")]
        let ring = || Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(CryptoProvider::get_default().cloned().unwrap_or_else(ring))
            .with_safe_default_protocol_versions()
            .map_err(StoreError::setting)?
            .with_root_certificates(roots);
        let Some((cert, key)) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unusable("tls_key", cause))?;
        builder.with_client_auth_cert(certificates("tls_cert", cert)?, key).map_err(|cause| unusable("tls_key", cause))
    }

    /// Runs the handshake with the server whose certificate must name `host`.
    pub async fn secure(&self, host: &str, stream: TcpStream) -> Result<TlsStream<TcpStream>, StoreError> {
        self.secure_for(&[], host, stream).await
    }

    /// As [`secure`](Self::secure), and offers `protocols` by ALPN.
    pub async fn secure_for(
        &self,
        protocols: &[&str],
        host: &str,
        stream: TcpStream,
    ) -> Result<TlsStream<TcpStream>, StoreError> {
        let name = ServerName::try_from(host.to_owned())
            .map_err(|_| StoreError::setting(format!("{host:?} is not a name that a certificate can have")))?;
        let mut config = self.client_config()?;
        config.alpn_protocols = protocols.iter().map(|protocol| protocol.as_bytes().to_vec()).collect();
        let connector = TlsConnector::from(Arc::new(config));
        connector.connect(name, stream).await.map_err(|cause| handshake_failed(host, &cause))
    }
}

fn certificates(setting: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, StoreError> {
    let found: Vec<_> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unusable(setting, cause))?;
    if found.is_empty() { Err(unusable(setting, "it holds no certificate")) } else { Ok(found) }
}

/// The path is not quoted: someone may have put the key itself there.
fn unusable(setting: &str, cause: impl Display) -> StoreError {
    StoreError::setting(format!("`{setting}` must be the path of a PEM file, and that file cannot be used: {cause}"))
}

fn handshake_failed(host: &str, cause: &io::Error) -> StoreError {
    match cause.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(rustls::Error::InvalidCertificate(_)) => StoreError::setting(format!(
            "the certificate of {host} is not trusted: {cause}; for a private CA, name its PEM file in `tls_ca`"
        )),
        Some(_) => StoreError::setting(format!("the TLS handshake with {host} failed: {cause}")),
        None => StoreError::unavailable(format!("the TLS handshake with {host} failed: {cause}")),
    }
}
