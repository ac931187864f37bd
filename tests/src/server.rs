//! A server of any kind, on its own port and directory.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use crate::{Port, Process, Scratch};

const START_TIME: Duration = Duration::from_secs(120);
const LOG: &str = "server.log";
/// How many lines of its log a server shows when its test fails.
const TAIL: usize = 30;

type Probe = dyn Fn(SocketAddr) -> bool + Send + Sync;

/// A server process. Make one, build a command from its [`port`](Self::port) and [`dir`](Self::dir), and
/// [`launch`](Self::launch) that. The command must stay in the foreground and `exec` the server.
pub struct Server {
    process: Option<Process>,
    recipe: Option<(Command, Box<Probe>)>,
    dir: Scratch,
    port: Port,
}

/// Whether something listens at `address`: the simplest test that a server is ready.
pub fn accepts(address: SocketAddr) -> bool {
    TcpStream::connect(address).is_ok()
}

impl Server {
    /// Reserves a port and a directory, and starts nothing.
    pub fn new() -> Self {
        Self { process: None, recipe: None, dir: Scratch::new(), port: Port::reserve() }
    }

    /// Starts `command` in the server's directory, and waits until `ready`.
    pub fn launch(&mut self, command: Command, ready: impl Fn(SocketAddr) -> bool + Send + Sync + 'static) {
        self.spawn(command, ready);
        self.wait_until_ready();
    }

    /// As [`launch`](Self::launch), without the wait: for a node that is only ready once its peers run.
    pub fn spawn(&mut self, command: Command, ready: impl Fn(SocketAddr) -> bool + Send + Sync + 'static) {
        self.recipe = Some((command, Box::new(ready)));
        self.respawn();
    }

    /// Kills the server if it runs, starts it again on the same port and files, and waits until it is ready.
    pub fn restart(&mut self) {
        self.respawn();
        self.wait_until_ready();
    }

    /// As [`restart`](Self::restart), without the wait.
    pub fn respawn(&mut self) {
        self.kill();
        let log = || File::options().create(true).append(true).open(self.dir.path().join(LOG)).expect("no log file");
        let (command, _) = self.recipe.as_mut().expect("the server was never launched");
        command.current_dir(self.dir.path()).stdin(Stdio::null()).stdout(log()).stderr(log());
        self.process = Some(Process::spawn(command).unwrap_or_else(|cause| {
            panic!("cannot start {:?}: {cause}; `scripts/test` installs the servers", command.get_program())
        }));
    }

    /// Waits until the server is ready, and panics with its log if it ends or takes too long.
    pub fn wait_until_ready(&mut self) {
        let start = Instant::now();
        while !self.recipe.as_ref().is_some_and(|(_, ready)| ready(self.address())) {
            if let Ok(Some(status)) = self.process().child().try_wait() {
                panic!("the server ended with {status}:\n{}", self.log());
            }
            assert!(start.elapsed() < START_TIME, "the server did not get ready:\n{}", self.log());
            thread::sleep(Duration::from_millis(25));
        }
    }

    /// Kills the server, if it runs. Its port and files stay.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Stops the process. Its sockets stay open and take data.
    pub fn pause(&mut self) {
        self.process().pause();
    }

    /// Lets a paused server go on.
    pub fn resume(&mut self) {
        self.process().resume();
    }

    /// The running process, for other signals.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the server is not running")
    }

    /// The port that the server is to listen on.
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// `127.0.0.1` and the port.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The directory for its files.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join(LOG)).unwrap_or_default()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(TAIL)..].join("\n");
            eprintln!("--- the end of the log of the server on port {} ---\n{tail}", self.port);
        }
    }
}

impl Default for Server {
    fn default() -> Self {
        Self::new()
    }
}
