//! A MariaDB or MySQL server.

use std::{
    env, fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{
    Server, accepts,
    database::{follow_clock_file, is_a_server, output, private_copy, unprivileged},
};

/// A running server with the database `app`, where `root` needs no password. It has all that a [`Server`] has.
///
/// It is MariaDB, or the MySQL whose programs are in the directory that `LOCK_TEST_MYSQL_BIN` names.
pub struct MySql(Server);
is_a_server!(MySql);

impl MySql {
    /// Starts a server with the default settings, so commits wait for the disk.
    pub fn start() -> Self {
        Self::with(&[], &[])
    }

    /// Starts a server with more settings, such as `["sql-mode="]`, and settings that name a file.
    pub fn with(settings: &[&str], files: &[(&str, &Path)]) -> Self {
        Self::launch(settings, files, |_, _| {})
    }

    /// Starts a server whose clock is off by what the file `clock` in its directory says, such as `+1h`.
    pub fn with_clock_file() -> Self {
        Self::launch(&[], &[], follow_clock_file)
    }

    /// Starts an asynchronous replica of the server at `source`, which must have a binary log.
    pub fn replica_of(source: SocketAddr) -> Self {
        let replica = Self::with(&["server-id=2", "read-only"], &[]);
        let (source_is, of) =
            if mysql_bin().is_some() { ("REPLICATION SOURCE", "SOURCE") } else { ("MASTER", "MASTER") };
        let port = source.port();
        replica
            .query(&format!("CHANGE {source_is} TO {of}_HOST = '127.0.0.1', {of}_PORT = {port}, {of}_USER = 'root'"));
        replica.query("START REPLICA");
        replica
    }

    fn launch(settings: &[&str], files: &[(&str, &Path)], adjust: fn(&mut Command, &Path)) -> Self {
        let mut server = Server::new();
        let dir = server.dir();
        let storage = [
            "--no-defaults".to_owned(),
            format!("--datadir={}/data", dir.display()),
            format!("--tmpdir={}", dir.display()),
        ];
        let create = dir.join("create.sql");
        fs::write(&create, "CREATE DATABASE app;\n").expect("cannot write create.sql");
        let (mut install, mut command);
        if let Some(bin) = mysql_bin() {
            (install, command) = (unprivileged(bin.join("mysqld"), dir), unprivileged(bin.join("mysqld"), dir));
            install.args(&storage).arg("--initialize-insecure").arg(format!("--init-file={}", create.display()));
        } else {
            (install, command) = (unprivileged("mariadb-install-db", dir), unprivileged("/usr/sbin/mariadbd", dir));
            install.args(&storage).args(["--auth-root-authentication-method=normal", "--skip-test-db"]);
            install.args(["--skip-name-resolve", "--debug-no-sync"]).arg(format!("--extra-file={}", create.display()));
        }
        output(&mut install);

        adjust(&mut command, dir);
        command.args(&storage).args(["--bind-address=127.0.0.1", "--socket=socket", "--loose-mysqlx=off"]);
        command.arg(format!("--port={}", server.port())).arg("--max-connections=600");
        command.args(settings.iter().map(|setting| format!("--{setting}")));
        for (setting, file) in files {
            command.arg(format!("--{setting}={}", private_copy(file, dir).display()));
        }
        server.launch(command, |address| {
            accepts(address)
                && client(address).arg("--execute=USE app").output().is_ok_and(|output| output.status.success())
        });
        Self(server)
    }

    /// `mysql://root@127.0.0.1:port/app`.
    pub fn url(&self) -> String {
        format!("mysql://root@{}/app", self.address())
    }

    /// Runs SQL in `app` as `root`, and returns its rows as lines with tabs between the columns.
    #[track_caller]
    pub fn query(&self, sql: &str) -> String {
        output(client(self.address()).args(["--database=app", "--batch", "--skip-column-names", "--execute", sql]))
    }
}

fn mysql_bin() -> Option<PathBuf> {
    env::var_os("LOCK_TEST_MYSQL_BIN").map(PathBuf::from)
}

fn client(address: SocketAddr) -> Command {
    let mut command = Command::new(mysql_bin().map_or("mariadb".into(), |bin| bin.join("mysql")));
    command.args(["--no-defaults", "--host=127.0.0.1", "--user=root", &format!("--port={}", address.port())]);
    command
}
