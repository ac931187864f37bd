//! A Redis server, and deployments of several.

mod cluster;
mod replicated;
mod sentinel;
mod setup;

use std::{
    env, fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    ops::{Deref, DerefMut},
    process::Command,
    time::Duration,
};

use redis::{Client, Connection, FromRedisValue};

pub use self::{cluster::Cluster, replicated::Replicated, sentinel::Sentinel, setup::Setup};
use crate::{PATIENCE, Port, Server};

/// A running Redis that saves nothing unless told to. It has all that a [`Server`] has.
///
/// The program is `redis-server`, or what `LOCK_TEST_REDIS_SERVER` names, such as `valkey-server`.
pub struct Redis(Server, Option<Port>);

impl Redis {
    /// Starts a server with the default settings.
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// Starts a server with more arguments, such as `["--maxmemory", "2mb"]`.
    pub fn with(arguments: &[&str]) -> Self {
        Self::with_config("", arguments)
    }

    /// Starts a server with these lines in a configuration file that it may rewrite, as `--sentinel` needs.
    pub fn with_config(lines: &str, arguments: &[&str]) -> Self {
        let mut server = Server::new();
        let config = server.dir().join("redis.conf");
        let storage = if arguments.contains(&"--sentinel") { "" } else { "save \"\"\nrepl-diskless-sync-delay 0\n" };
        fs::write(&config, format!("bind 127.0.0.1\nport {}\n{storage}{lines}\n", server.port()))
            .expect("cannot write redis.conf");
        let mut command = Command::new(env::var_os("LOCK_TEST_REDIS_SERVER").unwrap_or_else(|| "redis-server".into()));
        command.arg(config).args(arguments);
        server.launch(command, |address| has_loaded(address).unwrap_or(false));
        Self(server, None)
    }

    /// `redis://127.0.0.1:port`.
    pub fn url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// A new blocking connection, not logged in.
    pub fn connection(&self) -> Connection {
        let connect = || Client::open(self.url()).and_then(|client| client.get_connection());
        // A Sentinel may close it during the greeting.
        let connection = connect().or_else(|_| connect()).expect("Redis is down");
        connection.set_read_timeout(Some(PATIENCE)).expect("cannot set a timeout");
        connection
    }

    /// Runs one command, such as `["PTTL", "lock:a"]`, on a new connection.
    #[track_caller]
    pub fn query<T: FromRedisValue>(&self, words: &[&str]) -> T {
        let ask = || redis::Cmd::new().arg(words).query(&mut self.connection());
        // A Sentinel closes a node's connections when it changes its role.
        match ask().or_else(|cause| if cause.is_connection_dropped() { ask() } else { Err(cause) }) {
            Ok(reply) => reply,
            Err(cause) => panic!("{words:?} failed: {cause}"),
        }
    }

    /// One field of `INFO`, such as `connected_clients`.
    pub fn info<T: FromRedisValue>(&self, field: &str) -> Option<T> {
        self.query::<redis::InfoDict>(&["INFO", "everything"]).get(field)
    }
}

/// Any answer but `LOADING` will do, since the server may want a password.
fn has_loaded(address: SocketAddr) -> io::Result<bool> {
    let mut socket = TcpStream::connect(address)?;
    socket.set_read_timeout(Some(Duration::from_secs(1)))?;
    socket.write_all(b"PING\r\n")?;
    let mut start = [0; 5];
    socket.read_exact(&mut start)?;
    Ok(&start != b"-LOAD")
}

impl Deref for Redis {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.0
    }
}

impl DerefMut for Redis {
    fn deref_mut(&mut self) -> &mut Server {
        &mut self.0
    }
}
