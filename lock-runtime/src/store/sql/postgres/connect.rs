//! From a URL to a connection, and from the client library's errors to ours.

use std::{future::poll_fn, io, time::Duration};

use tokio::{runtime::Handle, task::AbortHandle, time::timeout};
use tokio_postgres::{
    AsyncMessage, Client, Notification,
    config::{ChannelBinding, SslMode, TargetSessionAttrs},
    error::SqlState,
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::verify;
use crate::store::{
    StoreError, StoreErrorKind,
    config::{Config, Login},
    sql::{
        security::{Level, Security, handshake_error},
        session::causes,
    },
};

const PORT: u16 = 5432;
const CANCEL_LIMIT: Duration = Duration::from_secs(2);

type OnPush = Box<dyn Fn(Notification) + Send>;

pub(super) struct Connector {
    config: tokio_postgres::Config,
    login: Login,
    security: Security,
}

/// It closes when it is dropped, whatever it waits for.
pub(super) struct Connection {
    pub client: Client,
    /// Whether a write may be running. It is cancelled on drop: a commit that waits for a replica does not
    /// notice that its client has gone, and such sessions would fill the server.
    pub writing: bool,
    tls: MakeRustlsConnect,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
        if let Some(runtime) = Handle::try_current().ok().filter(|_| self.writing) {
            let (token, tls) = (self.client.cancel_token(), self.tls.clone());
            runtime.spawn(async move { timeout(CANCEL_LIMIT, token.cancel_query(tls)).await });
        }
    }
}

impl Connector {
    pub fn new(source: &mut Config) -> Result<Self, StoreError> {
        let (address, settings) = (&source.address, &mut source.settings);
        let mut config = tokio_postgres::Config::new();
        let port = settings.parsed("port", |text| text.parse().map_err(|_| format!("{text:?} is not a port")))?;
        if let Some(host) = settings.text("host") {
            config.host(host).port(port.or(address.hosts.first().and_then(|host| host.1)).unwrap_or(PORT));
        } else {
            address.endpoints(PORT)?;
            address.hosts.iter().for_each(|(host, own)| _ = config.host(host).port(own.or(port).unwrap_or(PORT)));
        }
        // A host that is down must leave time for the next.
        config.connect_timeout(source.request_timeout / config.get_hosts().len() as u32);
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        config.application_name(settings.text("application_name").as_deref().unwrap_or("lock-runtime"));
        if let Some(database) = settings.text("dbname").or(address.path.strip_prefix('/').map(String::from)) {
            config.dbname(database);
        }
        if let Some(user) = settings.text("user") {
            config.user(user);
        }
        if let Some(options) = settings.text("options") {
            config.options(options);
        }
        let binding = settings.parsed("channel_binding", |text| match text {
            "disable" => Ok(ChannelBinding::Disable),
            "prefer" => Ok(ChannelBinding::Prefer),
            "require" => Ok(ChannelBinding::Require),
            _ => Err(format!("{text:?} is none of `disable`, `prefer` and `require`")),
        })?;
        config.channel_binding(binding.unwrap_or(ChannelBinding::Prefer));
        // These come with pasted URLs. `request_timeout` and the need to write overrule them.
        _ = (settings.text("connect_timeout"), settings.text("target_session_attrs"));

        let security = Security::take(settings, ["sslrootcert", "sslcert", "sslkey"])?;
        let local = config.get_hosts().iter().all(|host| !matches!(host, tokio_postgres::config::Host::Tcp(_)));
        config.ssl_mode(match security.level {
            _ if local => SslMode::Disable,
            Level::Plain => SslMode::Disable,
            Level::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        Ok(Self { config, login: source.login.clone(), security })
    }

    /// The servers and the database, and the options, which may name a schema.
    pub fn place(&self) -> String {
        let config = &self.config;
        let user = match &self.login {
            Login::Fixed(credentials) => credentials.username.as_deref(),
            Login::Provided(_) => None,
        };
        let database = config.get_dbname().or(user).or(config.get_user());
        format!("postgres {:?}", (config.get_hosts(), config.get_ports(), database, config.get_options()))
    }

    pub async fn connect(&self, on_push: Option<OnPush>) -> Result<Connection, StoreError> {
        let (mut config, credentials) = (self.config.clone(), self.login.credentials().await?);
        if let Some(user) = credentials.username {
            config.user(user);
        }
        if let Some(password) = credentials.password {
            config.password(password);
        }
        let tls = MakeRustlsConnect::new(verify::client_config(&self.security)?);
        let (client, mut connection) = config.connect(tls.clone()).await.map_err(failed)?;
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                if let (AsyncMessage::Notification(push), Some(on_push)) = (message, &on_push) {
                    on_push(push);
                }
            }
        });
        Ok(Connection { client, writing: false, tls, driver: driver.abort_handle() })
    }
}

pub(super) fn failed(error: tokio_postgres::Error) -> StoreError {
    let (wrong, text) = match error.as_db_error() {
        Some(refusal) => {
            let code = refusal.code();
            // The classes are: a wrong login, no such database, and no such schema.
            let wrong = matches!(&code.code()[..2], "28" | "3D" | "3F") || *code == SqlState::INSUFFICIENT_PRIVILEGE;
            (wrong, refusal.message().to_owned())
        }
        // What is neither the server's word nor the network's fault is a missing password, or missing TLS.
        None => (
            !error.is_closed() && !causes(&error).any(|cause| cause.is::<io::Error>()),
            causes(&error).map(ToString::to_string).collect::<Vec<_>>().join(": "),
        ),
    };
    let kind = if wrong { StoreErrorKind::Setting } else { StoreErrorKind::Unavailable };
    handshake_error(&error).unwrap_or_else(|| StoreError::new(kind, format!("PostgreSQL: {text}")))
}
