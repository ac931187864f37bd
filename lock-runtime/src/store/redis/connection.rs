//! One logged-in connection to one server. It has no timeouts, and never reconnects.

use lock_core::StoreError;
use redis::{
    AsyncConnectionConfig, Cmd, FromRedisValue, Pipeline, RedisConnectionInfo, RedisError, Value,
    aio::{MultiplexedConnection, PubSub},
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::AbortHandle,
};

use super::{endpoint::Endpoint, error, script::Script};
use crate::store::config::Login;
#[cfg(feature = "tls")]
use crate::store::tls::Tls;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<S: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for S {}

/// How to reach and log in to the servers of one deployment.
#[derive(Clone)]
pub(crate) struct Dialer {
    pub login: Login,
    pub database: u32,
    #[cfg(feature = "tls")]
    pub tls: Option<Tls>,
}

impl Dialer {
    pub(super) async fn connect(&self, endpoint: &Endpoint) -> Result<Connection, StoreError> {
        let greeting = self.greeting().await?;
        let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        let opened = MultiplexedConnection::new_with_config(&greeting, self.stream(endpoint).await?, config).await;
        let (mut commands, driver) = opened.map_err(|cause| self.turned_away(endpoint, &cause))?;
        let (driver, is_secure) = (tokio::spawn(driver).abort_handle(), self.is_secure());
        let connection = Connection { endpoint: endpoint.clone(), is_secure, commands: commands.clone(), driver };
        if is_secure {
            // In TLS 1.3 a server turns a client's certificate down only after the handshake.
            let answer = commands.send_packed_command(&redis::cmd("PING")).await;
            answer.map_err(|cause| self.turned_away(endpoint, &cause))?;
        }
        if self.database != 0 {
            // In the greeting, its error would come without the code that tells a busy server from a wrong number.
            let selected = connection.query::<()>(redis::cmd("SELECT").arg(self.database)).await;
            selected.map_err(|cause| match error::Refusal::rules_out(&cause) {
                true => StoreError::setting(format!("the database number was refused: {cause}")),
                false => cause,
            })?;
        }
        Ok(connection)
    }

    pub(super) async fn subscriber(&self, endpoint: &Endpoint) -> Result<PubSub, StoreError> {
        let greeting = self.greeting().await?;
        PubSub::new(&greeting, self.stream(endpoint).await?).await.map_err(|cause| error::failed(endpoint, &cause))
    }

    fn turned_away(&self, endpoint: &Endpoint, cause: &RedisError) -> StoreError {
        if self.is_secure() && cause.is_io_error() {
            error::shut_out(endpoint, cause)
        } else {
            error::failed(endpoint, cause)
        }
    }

    fn is_secure(&self) -> bool {
        #[cfg(feature = "tls")]
        return self.tls.is_some();
        #[cfg(not(feature = "tls"))]
        false
    }

    async fn greeting(&self) -> Result<RedisConnectionInfo, StoreError> {
        let greeting = RedisConnectionInfo::default().set_skip_set_lib_name();
        let credentials = self.login.credentials().await?;
        Ok(match (credentials.username, credentials.password) {
            (Some(user), password) => greeting.set_username(user).set_password(password.unwrap_or_default()),
            (None, Some(password)) => greeting.set_password(password),
            (None, None) => greeting,
        })
    }

    async fn stream(&self, endpoint: &Endpoint) -> Result<Box<dyn Stream>, StoreError> {
        let unreachable = |cause| StoreError::unavailable(format!("cannot connect to Redis at {endpoint}: {cause}"));
        match endpoint {
            Endpoint::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await.map_err(unreachable)?;
                stream.set_nodelay(true).map_err(unreachable)?;
                #[cfg(feature = "tls")]
                if let Some(tls) = &self.tls {
                    return Ok(Box::new(tls.secure(host, stream).await?));
                }
                Ok(Box::new(stream))
            }
            #[cfg(unix)]
            Endpoint::Unix(path) => Ok(Box::new(tokio::net::UnixStream::connect(path).await.map_err(unreachable)?)),
            #[cfg(not(unix))]
            Endpoint::Unix(_) => Err(StoreError::setting("this system has no Unix sockets")),
        }
    }
}

/// Commands go out in the order of their first polls. Dropping it closes the socket.
pub(super) struct Connection {
    pub endpoint: Endpoint,
    pub is_secure: bool,
    commands: MultiplexedConnection,
    driver: AbortHandle,
}

impl Connection {
    pub async fn query<T: FromRedisValue>(&self, command: &Cmd) -> Result<T, StoreError> {
        self.read(self.commands.clone().send_packed_command(command).await.map_err(|cause| self.failed(&cause))?)
    }

    /// As [`query`](Self::query), for a command that the server may lack or deny: then it is `None`.
    pub async fn query_if_allowed<T: FromRedisValue>(&self, command: &Cmd) -> Result<Option<T>, StoreError> {
        match self.query(command).await {
            Err(cause) if error::Refusal::rules_out(&cause) => Ok(None),
            reply => reply.map(Some),
        }
    }

    /// Runs a script. `arguments` starts with the count of keys. `asking` follows a Cluster's `ASK`.
    pub async fn eval<T: FromRedisValue>(
        &self,
        script: &Script,
        asking: bool,
        arguments: impl Fn(&mut Cmd),
    ) -> Result<T, StoreError> {
        self.read(self.eval_then(script, asking, arguments, None).await?.0)
    }

    /// As [`eval`](Self::eval), with `then` right behind the script in the same round trip. Returns both
    /// replies unread.
    pub async fn eval_then(
        &self,
        script: &Script,
        asking: bool,
        arguments: impl Fn(&mut Cmd),
        then: Option<&Cmd>,
    ) -> Result<(Value, Option<Value>), StoreError> {
        let (mut commands, mut cached) = (self.commands.clone(), true);
        loop {
            let mut call = Cmd::with_capacity(16, 512);
            script.start(cached, &mut call);
            arguments(&mut call);
            let replies = if asking || then.is_some() {
                let mut pipeline = Pipeline::with_capacity(3);
                for command in [asking.then(|| redis::cmd("ASKING")), Some(call), then.cloned()].into_iter().flatten() {
                    pipeline.add_command(command);
                }
                let replies = commands.send_packed_commands(&pipeline, 0, pipeline.len()).await;
                let mut replies = replies.map_err(|cause| self.failed(&cause))?.into_iter().skip(asking.into());
                (replies.next().unwrap_or_default(), replies.next())
            } else {
                (commands.send_packed_command(&call).await.map_err(|cause| self.failed(&cause))?, None)
            };
            match &replies.0 {
                Value::ServerError(refusal) if cached && refusal.code() == "NOSCRIPT" => cached = false,
                _ => return Ok(replies),
            }
        }
    }

    pub fn read<T: FromRedisValue>(&self, reply: Value) -> Result<T, StoreError> {
        match reply {
            Value::ServerError(refusal) => Err(self.failed(&refusal.into())),
            reply => T::from_redis_value(reply).map_err(|_| error::garbled(&self.endpoint)),
        }
    }

    /// Whether the server has hung up, or the runtime that served the connection has ended.
    pub fn is_closed(&self) -> bool {
        self.driver.is_finished()
    }

    fn failed(&self, cause: &RedisError) -> StoreError {
        error::failed(&self.endpoint, cause)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
