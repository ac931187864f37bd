//! The driver's end of a worker process.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    process::{ChildStdin, Command, Stdio},
    sync::mpsc,
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use lock_bench::READY;
use lock_tests::Process;
use serde::{Serialize, de::DeserializeOwned};

use crate::{in_repository, plan::Program};

/// How long a worker may stay silent, beyond the length of a round.
const PATIENCE: Duration = Duration::from_secs(60);

/// Killed when it is dropped.
pub struct Worker {
    pub pid: i32,
    input: ChildStdin,
    output: mpsc::Receiver<String>,
    _process: Process,
}

impl Worker {
    /// `scripts/bench` builds the programs.
    pub fn spawn(program: Program, arguments: &[&str]) -> Result<Self> {
        let beside_driver = |name| env::current_exe().map(|driver| driver.with_file_name(name));
        let mut command = match program {
            Program::Rust => Command::new(beside_driver("bench-worker")?),
            Program::Go => Command::new(in_repository("benches/peers/go/target/worker")),
            Program::Java => {
                let mut java = Command::new("java");
                java.current_dir(in_repository("benches/peers/java/target"));
                java.args(["-Xmx1g", "-cp", "classes:dependency/*", "lockbench.Worker"]);
                java
            }
        };
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut process = Process::spawn(&mut command).with_context(|| format!("cannot start {command:?}"))?;
        let child = process.child();
        let (input, stdout) = child.stdin.take().zip(child.stdout.take()).context("the worker has no pipes")?;
        let (lines, output) = mpsc::channel();
        thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| lines.send(line))
        });
        Ok(Self { pid: child.id() as i32, input, output, _process: process })
    }

    pub fn send(&mut self, message: &impl Serialize) -> Result<()> {
        self.send_line(serde_json::to_string(message)?)
    }

    pub fn disconnect(&mut self) -> Result<()> {
        self.send_line(String::new())?;
        self.ready()
    }

    pub fn ready(&mut self) -> Result<()> {
        let line = self.line(Duration::ZERO)?;
        ensure!(line == READY, "the worker said {line:?}");
        Ok(())
    }

    /// The answer to work that takes `time`.
    pub fn receive<T: DeserializeOwned>(&mut self, time: Duration) -> Result<T> {
        Ok(serde_json::from_str(&self.line(time)?)?)
    }

    fn send_line(&mut self, line: String) -> Result<()> {
        self.input.write_all((line + "\n").as_bytes()).context("the worker has ended")
    }

    fn line(&mut self, time: Duration) -> Result<String> {
        self.output.recv_timeout(time + PATIENCE).context("the worker ended or hung")
    }
}
