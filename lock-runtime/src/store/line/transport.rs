//! TCP, with TLS for a scheme that ends in `+tls`.

use lock_core::StoreError;
use tokio::io::{AsyncRead, AsyncWrite};

use crate::store::config::Config;
#[cfg(feature = "tls")]
use crate::store::tls::Tls;

#[cfg_attr(not(any(feature = "tls", feature = "etcd")), allow(dead_code))]
pub(crate) trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

#[derive(Clone, Default)]
pub(crate) struct Transport {
    #[cfg(feature = "tls")]
    tls: Option<Tls>,
}

impl Transport {
    pub fn take(config: &mut Config) -> Result<Self, StoreError> {
        let scheme = &config.address.scheme;
        if !scheme.ends_with("+tls") {
            return match ["tls_ca", "tls_cert", "tls_key"].into_iter().find_map(|name| config.settings.text(name)) {
                Some(_) => Err(StoreError::setting(format!("TLS settings need the scheme `{scheme}+tls://`"))),
                None => Ok(Self::default()),
            };
        }
        #[cfg(feature = "tls")]
        return Ok(Self { tls: Some(Tls::take(&mut config.settings)?) });
        #[cfg(not(feature = "tls"))]
        Err(StoreError::setting(format!("`{scheme}://` needs the Cargo feature `tls` of lock-runtime")))
    }

    #[cfg(all(feature = "tls", feature = "zookeeper"))]
    pub fn is_secure(&self) -> bool {
        self.tls.is_some()
    }

    /// Connects to `host:port`. `protocols` are offered in the TLS handshake.
    #[cfg(any(feature = "tls", feature = "etcd"))]
    #[cfg_attr(not(feature = "tls"), expect(unused_variables))]
    pub async fn connect(&self, endpoint: &str, protocols: &[&str]) -> Result<Box<dyn Socket>, StoreError> {
        let socket = tokio::net::TcpStream::connect(endpoint).await.map_err(StoreError::unavailable)?;
        socket.set_nodelay(true).map_err(StoreError::unavailable)?;
        #[cfg(feature = "tls")]
        if let Some(tls) = &self.tls {
            let host = endpoint.rsplit_once(':').map_or(endpoint, |(host, _)| host).trim_matches(['[', ']']);
            return Ok(Box::new(tls.secure_for(protocols, host, socket).await?));
        }
        Ok(Box::new(socket))
    }
}
