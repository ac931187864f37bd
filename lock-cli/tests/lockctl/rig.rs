//! A store, a directory to work in, and `lockctl` processes.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    process::{Command, ExitStatus, Stdio},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use lock_runtime::{Guard, LockManager};
use lock_tests::{PATIENCE, Process, Scratch, Signal, block_until};
use serde_json::Value;
use tokio::runtime::Runtime;

/// A script that says that it has started, and runs until it is stopped.
pub const STAY: &str = "echo $$ > started; sleep 120";

pub struct Rig {
    dir: Scratch,
    pub url: String,
    pub runtime: Runtime,
}

impl Rig {
    /// On the file store.
    pub fn new() -> Self {
        let rig = Self::on("");
        Self { url: format!("file://{}/locks?request_timeout=30s", rig.dir.path().display()), ..rig }
    }

    pub fn on(url: &str) -> Self {
        Self { dir: Scratch::new(), url: url.to_owned(), runtime: Runtime::new().unwrap() }
    }

    /// Starts a program in the directory, with `lockctl` on its path and the store in `LOCK_URL`.
    pub fn spawn(&self, program: &str, args: &[&str]) -> Running<'_> {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let name = COUNT.fetch_add(1, Relaxed).to_string();
        let log = |stream| File::create(self.dir.path().join(format!("{name}.{stream}"))).unwrap();
        let bin = Path::new(env!("CARGO_BIN_EXE_lockctl")).parent().unwrap();
        let mut command = Command::new(program);
        command.args(args).current_dir(self.dir.path()).env("LOCK_URL", &self.url).env("SHELL", "/bin/sh");
        command.env("PATH", format!("{}:/usr/bin:/bin", bin.display()));
        command.stdin(Stdio::piped()).stdout(log("out")).stderr(log("err"));
        Running { rig: self, name, process: Process::spawn(&mut command).unwrap() }
    }

    pub fn lockctl(&self, args: &[&str]) -> Finished {
        self.spawn("lockctl", args).finish()
    }

    pub fn shell(&self, script: &str) -> Finished {
        self.spawn("bash", &["-c", script]).finish()
    }

    /// `lockctl run OPTIONS -- sh -c SCRIPT`, where the options include the key.
    pub fn run(&self, options: &str, script: &str) -> Running<'_> {
        let args: Vec<_> = ["run"].into_iter().chain(options.split(' ')).chain(["--", "sh", "-c", script]).collect();
        self.spawn("lockctl", &args)
    }

    /// As [`run`](Self::run), for a script that writes the file `started`, and waits for that.
    pub fn running(&self, options: &str, script: &str) -> Running<'_> {
        self.remove("started");
        let running = self.run(options, script);
        self.read("started");
        running
    }

    /// Starts a rival that waits for the key `k`, and fails if any of these processes lives when it enters.
    pub fn rival(&self, pids: &str) -> Running<'_> {
        let rival = self.run("k --wait 30s", &format!("for p in {pids}; do ! kill -0 $p 2>&- || exit 9; done"));
        block_until("the rival waits", || self.show("k")["waiters"] == 1);
        rival
    }

    pub fn show(&self, key: &str) -> Value {
        self.lockctl(&["show", "--json", key]).json()
    }

    /// Waits for a line in a file, and returns it.
    pub fn read(&self, file: &str) -> String {
        block_until(&format!("`{file}` is written"), || self.text(file).ends_with('\n'));
        self.text(file).trim_end().to_owned()
    }

    pub fn text(&self, file: &str) -> String {
        fs::read_to_string(self.dir.path().join(file)).unwrap_or_default()
    }

    fn remove(&self, file: &str) {
        _ = fs::remove_file(self.dir.path().join(file));
    }

    pub fn manager(&self) -> LockManager {
        self.runtime.block_on(LockManager::builder(&self.url).request_timeout(PATIENCE).connect()).unwrap()
    }

    /// Holds a key in the test's own process.
    pub fn hold(&self, key: &str) -> Guard {
        self.runtime.block_on(self.manager().lock(key).acquire()).unwrap()
    }
}

pub fn lives(pid: &str) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|stat| !stat.contains(") Z "))
}

pub fn send(signal: Signal, pid: &str) {
    rustix::process::kill_process(rustix::process::Pid::from_raw(pid.parse().unwrap()).unwrap(), signal).unwrap();
}

pub struct Running<'a> {
    rig: &'a Rig,
    name: String,
    pub process: Process,
}

impl Running<'_> {
    pub fn write(&mut self, input: &str) {
        self.process.child().stdin.as_mut().unwrap().write_all(input.as_bytes()).unwrap();
    }

    pub fn out(&self) -> String {
        self.rig.text(&format!("{}.out", self.name))
    }

    pub fn err(&self) -> String {
        self.rig.text(&format!("{}.err", self.name))
    }

    pub fn wait(&mut self) -> Finished {
        block_until("the process ends", || self.process.child().try_wait().unwrap().is_some());
        Finished { status: self.process.child().wait().unwrap(), out: self.out(), err: self.err() }
    }

    /// Also ends whatever it left in its process group.
    pub fn finish(mut self) -> Finished {
        self.wait()
    }
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub out: String,
    pub err: String,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.status.code(), Some(code), "{self:?}");
        self
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(self.out.contains(text) || self.err.contains(text), "no {text:?} in {self:?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }
}
