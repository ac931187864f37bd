//! From a URL to a connection, and from the client library's errors to ours.

use std::{path::PathBuf, time::Duration};

use mysql_async::{ClientIdentity, Conn, DriverError, Error, OptsBuilder, SslOpts};
use rustls::crypto::CryptoProvider;

use super::Connection;
use crate::store::{
    StoreError, StoreErrorKind,
    config::{Config, Login},
    sql::{
        security::{Level, Security, handshake_error},
        server::Keeper,
        session::first_host,
    },
};

const PORT: u16 = 3306;
/// A wrong, expired or locked login, a missing right, no such database, and a server that insists on TLS.
const WRONG_SETTING: [u16; 12] = [1044, 1045, 1049, 1130, 1142, 1143, 1698, 1820, 1862, 3118, 3159, 4151];

pub(super) struct Connector {
    hosts: Vec<(String, u16)>,
    socket: Option<String>,
    database: String,
    user: Option<String>,
    login: Login,
    security: Security,
    request_timeout: Duration,
}

impl Connector {
    pub fn new(config: &mut Config) -> Result<Self, StoreError> {
        let (address, settings) = (&config.address, &mut config.settings);
        let socket = settings.text("socket");
        let mut hosts: Vec<_> = address.hosts.iter().map(|(host, port)| (host.clone(), port.unwrap_or(PORT))).collect();
        if socket.is_some() {
            hosts = vec![("localhost".into(), PORT)];
        } else {
            address.endpoints(PORT)?;
        }
        let database = address.path.strip_prefix('/').filter(|name| !name.is_empty()).ok_or_else(|| {
            StoreError::setting("the store URL names no database; write it like `mysql://user:password@host/shop`")
        })?;
        // It comes with pasted URLs, and means nothing for binary columns.
        _ = settings.text("charset");
        Ok(Self {
            hosts,
            socket,
            database: database.to_owned(),
            user: settings.text("user"),
            login: config.login.clone(),
            security: Security::take(settings, ["ssl-ca", "ssl-cert", "ssl-key"])?,
            request_timeout: config.request_timeout,
        })
    }

    pub fn place(&self) -> String {
        format!("mysql {:?}", (&self.hosts, &self.socket, &self.database))
    }

    /// A connection to the first host that takes writes.
    pub async fn primary(&self, keeper: &Keeper) -> Result<Connection, StoreError> {
        let credentials = self.login.credentials().await?;
        let options = OptsBuilder::default()
            .user(credentials.username.or_else(|| self.user.clone()))
            .pass(credentials.password)
            .db_name(Some(&self.database))
            .socket(self.socket.as_ref())
            .prefer_socket(false)
            // An access token is sent as it is, so only to a server that has proved who it is.
            .enable_cleartext_plugin(self.security.level >= Level::VerifyCa);
        first_host(&self.hosts, self.request_timeout, keeper, |host, port| {
            self.writable(options.clone().ip_or_hostname(host).tcp_port(port))
        })
        .await
    }

    async fn writable(&self, options: OptsBuilder) -> Result<Connection, StoreError> {
        let mut client = self.secured(options).await?;
        // An administrator could write to a replica, where nobody else would see the lock.
        let (server, _) = super::check(&mut client).await?;
        Ok(Connection { client, server: server.to_string() })
    }

    async fn secured(&self, options: OptsBuilder) -> Result<Conn, StoreError> {
        let level = if self.socket.is_some() { Level::Plain } else { self.security.level };
        if level != Level::Plain {
            match Conn::new(options.clone().ssl_opts(self.tls()?)).await {
                Err(Error::Driver(DriverError::NoClientSslFlagFromServer)) if level == Level::Prefer => {}
                connection => return connection.map_err(failed),
            }
        }
        Conn::new(options).await.map_err(failed)
    }

    fn tls(&self) -> Result<SslOpts, StoreError> {
        let Security { level, tls } = &self.security;
        // The client library reads the files again, but with vaguer errors. It uses the process's provider,
        // and panics if there is none and the program is built with two.
        _ = CryptoProvider::clone(tls.client_config()?.crypto_provider()).install_default();
        let file = |path: &String| PathBuf::from(path).into();
        Ok(SslOpts::default()
            .with_root_certs(tls.ca.iter().map(file).collect())
            .with_disable_built_in_roots(tls.ca.is_some())
            .with_client_identity(tls.identity.as_ref().map(|(cert, key)| ClientIdentity::new(file(cert), file(key))))
            .with_danger_accept_invalid_certs(*level < Level::VerifyCa))
    }
}

pub(super) fn failed(error: Error) -> StoreError {
    let (wrong, text) = match &error {
        Error::Server(refusal) => (WRONG_SETTING.contains(&refusal.code), refusal.message.clone()),
        Error::Driver(DriverError::NoClientSslFlagFromServer) => (true, "the server does not support TLS".into()),
        Error::Driver(cause @ (DriverError::UnknownAuthPlugin { .. } | DriverError::CleartextPluginDisabled)) => {
            (true, cause.to_string())
        }
        Error::Io(cause) => (false, cause.to_string()),
        other => (false, other.to_string()),
    };
    let kind = if wrong { StoreErrorKind::Setting } else { StoreErrorKind::Unavailable };
    handshake_error(&error).unwrap_or_else(|| StoreError::new(kind, format!("MySQL: {text}")))
}
