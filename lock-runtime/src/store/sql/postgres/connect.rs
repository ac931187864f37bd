//! From a URL to a connection, and from the client library's errors to ours.

use std::{
    future::poll_fn,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use tokio::{task::AbortHandle, time::timeout};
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
        server::Keeper,
        session::{causes, first_host},
    },
};

const PORT: u16 = 5432;
const CANCEL_LIMIT: Duration = Duration::from_secs(2);

type OnPush = Box<dyn Fn(Notification) + Send>;

pub(super) struct Connector {
    /// All but the host and the login.
    config: tokio_postgres::Config,
    hosts: Vec<(String, u16)>,
    request_timeout: Duration,
    login: Login,
    security: Security,
}

/// It closes when it is dropped, whatever it waits for.
pub(super) struct Connection {
    pub client: Client,
    /// The server's timeline, which changes with each promotion, if it is known.
    pub timeline: Option<String>,
    /// Whether a write may be running. It is cancelled on drop: a commit that waits for a replica does not
    /// notice that its client has gone, and such sessions would fill the server.
    pub writing: bool,
    /// Whether a commit has stopped waiting for the replica. The server only warns of that, before it answers.
    pub unreplicated: Arc<AtomicBool>,
    tls: MakeRustlsConnect,
    keeper: Keeper,
    driver: AbortHandle,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
        if self.writing {
            let (token, tls) = (self.client.cancel_token(), self.tls.clone());
            self.keeper.0.spawn(async move { timeout(CANCEL_LIMIT, token.cancel_query(tls)).await });
        }
    }
}

impl Connector {
    pub fn new(source: &mut Config) -> Result<Self, StoreError> {
        let (address, settings) = (&source.address, &mut source.settings);
        let mut config = tokio_postgres::Config::new();
        let port = settings.parsed("port", |text| text.parse().map_err(|_| format!("{text:?} is not a port")))?;
        let hosts = if let Some(host) = settings.text("host") {
            vec![(host, port.or(address.hosts.first().and_then(|host| host.1)).unwrap_or(PORT))]
        } else {
            address.endpoints(PORT)?;
            address.hosts.iter().map(|(host, own)| (host.clone(), own.or(port).unwrap_or(PORT))).collect()
        };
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
        let local = hosts[0].0.starts_with('/');
        config.ssl_mode(match security.level {
            _ if local => SslMode::Disable,
            Level::Plain => SslMode::Disable,
            Level::Prefer => SslMode::Prefer,
            _ => SslMode::Require,
        });
        Ok(Self { config, hosts, request_timeout: source.request_timeout, login: source.login.clone(), security })
    }

    pub fn chooses_schema(&self) -> bool {
        self.config
            .get_options()
            .is_some_and(|options| options.to_lowercase().replace('-', "_").contains("search_path"))
    }

    /// The servers and the database, and the user and the options, on which the schema depends.
    pub fn place(&self) -> String {
        let config = &self.config;
        let user = match &self.login {
            Login::Fixed(credentials) => credentials.username.as_deref(),
            Login::Provided(_) => None,
        };
        let user = user.or(config.get_user());
        format!("postgres {:?}", (&self.hosts, config.get_dbname().or(user), user, config.get_options()))
    }

    pub async fn connect(&self, keeper: &Keeper, on_push: Option<OnPush>) -> Result<Connection, StoreError> {
        let (mut config, credentials) = (self.config.clone(), self.login.credentials().await?);
        if let Some(user) = credentials.username {
            config.user(user);
        }
        if let Some(password) = credentials.password {
            config.password(password);
        }
        let tls = MakeRustlsConnect::new(verify::client_config(&self.security)?);
        let try_host = |host: &str, port| {
            let (mut config, tls) = (config.clone(), tls.clone());
            config.host(host).port(port);
            async move { config.connect(tls).await.map_err(failed) }
        };
        let (client, mut connection) = first_host(&self.hosts, self.request_timeout, keeper, try_host).await?;
        let unreplicated = Arc::new(AtomicBool::new(false));
        let warned = unreplicated.clone();
        let driver = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|cx| connection.poll_message(cx)).await {
                match (message, &on_push) {
                    (AsyncMessage::Notification(push), Some(on_push)) => on_push(push),
                    (AsyncMessage::Notice(notice), _) if notice.routine() == Some("SyncRepWaitForLSN") => {
                        warned.store(true, Ordering::SeqCst);
                    }
                    _ => {}
                }
            }
        });
        Ok(Connection {
            client,
            timeline: None,
            writing: false,
            unreplicated,
            tls,
            keeper: keeper.clone(),
            driver: driver.abort_handle(),
        })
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
