//! The test's end of `src/bin/worker.rs`.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use lock_tests::{Process, soon};
use tokio::sync::mpsc;

pub struct Worker {
    pub process: Process,
    lines: mpsc::UnboundedReceiver<String>,
}

/// What a worker's body saw.
pub struct Entry {
    pub token: i64,
    pub permit: u32,
}

impl Worker {
    pub async fn start(url: &str, prefix: &str, lease: Duration) -> Self {
        let mut command = Command::new(env!("CARGO_BIN_EXE_worker"));
        command.args([url, prefix, &format!("{}ms", lease.as_millis())]).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command).unwrap();
        let output = BufReader::new(process.child().stdout.take().unwrap());
        let (sender, lines) = mpsc::unbounded_channel();
        thread::spawn(move || output.lines().map_while(Result::ok).try_for_each(|line| sender.send(line)));
        let mut worker = Self { process, lines };
        assert_eq!(worker.line().await, "ready");
        worker
    }

    /// Starts a call, such as `"k, read, for=1s"`.
    pub fn call(&mut self, call: &str) {
        writeln!(self.process.child().stdin.as_mut().unwrap(), "{call}").unwrap();
    }

    /// Starts a call, and waits until its body runs.
    pub async fn hold(&mut self, call: &str) -> Entry {
        self.call(call);
        let line = self.line().await;
        let ["entered", token, permit] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("the worker did not enter: {line}");
        };
        Entry { token: token.parse().unwrap(), permit: permit.parse().unwrap() }
    }

    /// How the next call to end has ended.
    pub async fn outcome(&mut self) -> String {
        loop {
            let line = self.line().await;
            if !line.starts_with("entered") {
                return line;
            }
        }
    }

    async fn line(&mut self) -> String {
        soon("the worker speaks", self.lines.recv()).await.expect("the worker has ended")
    }
}
