//! A PostgreSQL server, and PgBouncer in front of one.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Server, Signal, accepts,
    database::{follow_clock_file, is_a_server, output, private_copy, unprivileged},
};

/// A running PostgreSQL. The user `postgres` needs no password, and all others do.
///
/// It has all that a [`Server`] has. Its sessions are processes of their own, which
/// [`pause`](Server::pause) does not stop; use [`crash`](Self::crash) in place of `kill`.
pub struct Postgres(Server);
is_a_server!(Postgres);

impl Postgres {
    /// Starts a server with the default settings, so commits wait for the disk.
    pub fn start() -> Self {
        Self::with(&[], &[])
    }

    /// Starts a server with more settings, such as `["fsync=off"]`, and settings that name a file.
    pub fn with(settings: &[&str], files: &[(&str, &Path)]) -> Self {
        Self::launch(Self::create(settings), settings, files, |_, _| {})
    }

    /// Starts a server whose clock is off by what the file `clock` in its directory says, such as `+1h`.
    pub fn with_clock_file() -> Self {
        Self::launch(Self::create(&[]), &[], &[], follow_clock_file)
    }

    /// Starts an asynchronous streaming replica of the server at `source`.
    pub fn replica_of(source: SocketAddr) -> Self {
        let server = Server::new();
        let mut copy = unprivileged(program("pg_basebackup"), server.dir());
        copy.args(["--host=127.0.0.1", "--username=postgres", &format!("--port={}", source.port())]);
        output(copy.args(["--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]));
        Self::launch(server, &[], &[], |_, _| {})
    }

    fn create(settings: &[&str]) -> Server {
        let server = Server::new();
        let dir = server.dir();
        let options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--username=postgres", "--auth=trust", "data"];
        output(unprivileged(program("initdb"), dir).args(options));
        let mut access = String::from("host all postgres 127.0.0.1/32 trust\n");
        if settings.contains(&"ssl=on") {
            access += "hostssl all client 127.0.0.1/32 cert\n";
        }
        access += "host all all 127.0.0.1/32 scram-sha-256\nhost replication postgres 127.0.0.1/32 trust\n";
        fs::write(dir.join("data/pg_hba.conf"), access).expect("cannot write pg_hba.conf");
        server
    }

    fn launch(mut server: Server, settings: &[&str], files: &[(&str, &Path)], adjust: fn(&mut Command, &Path)) -> Self {
        let dir = server.dir();
        let mut command = unprivileged(program("postgres"), dir);
        adjust(&mut command, dir);
        command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &server.port().to_string()]);
        for setting in ["dynamic_shared_memory_type=mmap", "max_connections=400", "password_encryption=scram-sha-256"]
            .iter()
            .chain(settings)
        {
            command.arg(format!("--{setting}"));
        }
        for (setting, file) in files {
            command.arg(format!("--{setting}={}", private_copy(file, dir).display()));
        }
        server.launch(command, |address| {
            accepts(address) && client("pg_isready", address).output().is_ok_and(|output| output.status.success())
        });
        Self(server)
    }

    /// `postgres://postgres@127.0.0.1:port/postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address())
    }

    /// Runs SQL as `postgres`, and returns its rows as lines with `|` between the columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        output(client("psql", self.address()).args(["-XAtq", "--set=ON_ERROR_STOP=1", "--command", sql]))
    }

    /// Ends all of the server's processes at once, with nothing written. [`Server::restart`] recovers.
    pub fn crash(&mut self) {
        self.process().signal(Signal::QUIT);
        self.process().child().wait().expect("cannot wait for the server");
        self.kill();
    }
}

impl Drop for Postgres {
    /// A server that is killed leaves a segment of shared memory behind.
    fn drop(&mut self) {
        if accepts(self.address()) && !std::thread::panicking() {
            self.resume();
            self.crash();
        }
    }
}

/// A PgBouncer in transaction mode, with few server connections, so that its clients share them.
pub struct PgBouncer(Server);
is_a_server!(PgBouncer);

impl PgBouncer {
    /// Starts one in front of `postgres`.
    pub fn start(postgres: &Postgres) -> Self {
        Self::in_front_of(postgres.port())
    }

    /// Starts one in front of whatever listens on a port of this machine.
    pub fn in_front_of(port: u16) -> Self {
        let mut server = Server::new();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={port} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n\
             pool_mode = transaction\ndefault_pool_size = 8\nmax_client_conn = 800\nserver_round_robin = 1\n",
            server.port(),
        );
        fs::write(server.dir().join("pgbouncer.ini"), config).expect("cannot write pgbouncer.ini");
        let mut command = unprivileged(program("pgbouncer"), server.dir());
        command.arg("pgbouncer.ini");
        server.launch(command, accepts);
        Self(server)
    }

    /// `postgres://postgres@127.0.0.1:port/postgres`.
    pub fn url(&self) -> String {
        format!("postgres://postgres@{}/postgres", self.address())
    }
}

fn client(name: &str, address: SocketAddr) -> Command {
    let mut command = Command::new(program(name));
    command.args(["--host=127.0.0.1", "--username=postgres", "--dbname=postgres"]);
    command.arg(format!("--port={}", address.port())).env("PGSSLMODE", "disable");
    command
}

/// From the directory that `LOCK_TEST_POSTGRES_BIN` names, or else where Debian keeps it, off the `PATH`.
fn program(name: &str) -> PathBuf {
    let chosen = env::var_os("LOCK_TEST_POSTGRES_BIN").map(|bin| Path::new(&bin).join(name));
    if let Some(chosen) = chosen.filter(|path| path.exists()) {
        return chosen;
    }
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let dirs = versions.map(|version| version.path().join("bin")).chain(["/usr/sbin".into()]);
    dirs.map(|dir| dir.join(name)).filter(|path| path.exists()).max().unwrap_or_else(|| name.into())
}
