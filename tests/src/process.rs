//! Child processes and directories that do not outlive the test binary.

use std::{
    io,
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, Stdio},
};

pub use rustix::process::Signal;
use rustix::process::{Pid, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid};
use tempfile::TempDir;

/// A shell that leads a new process group, and runs a script once its input closes: that is, when this
/// process ends, even by `SIGKILL`. Dropping it kills the group instead.
#[derive(Debug)]
struct Executor(Child);

impl Executor {
    fn spawn(script: &str, argument: &Path) -> Self {
        let mut shell = Command::new("/bin/sh");
        // The kernel hangs up on an orphaned group that has a stopped member.
        shell.args(["-c", &format!("trap '' HUP; read -r _; {script}"), "sh"]).arg(argument);
        shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Self(shell.spawn().expect("cannot start /bin/sh"))
    }

    fn group(&self) -> Pid {
        Pid::from_child(&self.0)
    }
}

impl Drop for Executor {
    fn drop(&mut self) {
        // The shell is not reaped yet, so the group's id is still ours.
        _ = kill_process_group(self.group(), Signal::KILL);
        _ = self.0.wait();
    }
}

/// A child process. It is killed, with its own children, when this is dropped or the test binary dies.
#[derive(Debug)]
pub struct Process {
    child: Child,
    executor: Option<Executor>,
}

impl Process {
    /// Starts `command` in a process group of its own.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let executor = Executor::spawn("kill -s KILL 0", Path::new(""));
        let child = command.process_group(executor.group().as_raw_nonzero().get()).spawn()?;
        Ok(Self { child, executor: Some(executor) })
    }

    /// The child, for its id, pipes and exit status.
    pub fn child(&mut self) -> &mut Child {
        &mut self.child
    }

    /// Sends a signal to the process, which must be running.
    pub fn signal(&mut self, signal: Signal) {
        let status = self.child.try_wait().expect("cannot wait for the child");
        assert_eq!(status, None, "the process has ended");
        kill_process(Pid::from_child(&self.child), signal).expect("cannot signal the child");
    }

    /// Stops the process, as a long pause would, and returns once it has stopped.
    pub fn pause(&mut self) {
        self.signal(Signal::STOP);
        let changes = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), changes).expect("cannot wait for the child");
    }

    /// Lets a paused process go on.
    pub fn resume(&mut self) {
        self.signal(Signal::CONT);
    }

    /// Kills the process and its children, and returns once it has ended.
    pub fn kill(&mut self) {
        self.executor = None;
        // It may have left the group.
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// A temporary directory. It is removed when this is dropped or the test binary ends, so it may stand in a `static`.
#[derive(Debug)]
pub struct Scratch {
    dir: TempDir,
    _executor: Executor,
}

impl Scratch {
    /// Makes an empty directory.
    pub fn new() -> Self {
        let dir = TempDir::with_prefix("lock-tests-").expect("cannot make a temporary directory");
        // The pause lets the processes that write there die first.
        let executor = Executor::spawn(r#"sleep 1; rm -rf -- "$1""#, dir.path());
        Self { dir, _executor: executor }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        self.dir.path()
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}
