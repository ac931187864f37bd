//! `lockctl run`: a command, and all that it starts, under a lock.
//!
//! ```text
//! lockctl            the front: what the shell waits for and signals
//! └─ lock-warden     holds the lock, in a process group of its own
//!    └─ COMMAND      in the front's group, so the terminal treats it as any other job
//! ```
//!
//! The holder must outlive the command, whichever process is killed or stopped. So the warden is out of
//! reach of signals to the job, such as Ctrl-Z or `kill -9 %1`. If the front dies, the warden stops the
//! command and only then releases. If the warden dies, the kernel kills the command and the front all the rest.
//!
//! All three stages are this program with the same arguments. The third only prepares for `exec`.

mod family;
mod signals;
mod warden;

use std::{
    env, io,
    os::unix::process::CommandExt,
    path::Path,
    process::{self, Command},
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getpgid, getppid},
};

use self::{
    family::{End, Family},
    signals::Signals,
};
use crate::{
    args::Job,
    exit::{self, Failure, Outcome},
};

/// The variable that tells a process its stage and its parent, as in `warden:1234`.
const STAGE: &str = "LOCKCTL_STAGE";
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub fn run(url: &str, job: &Job) -> Outcome {
    let stage = env::var(STAGE).unwrap_or_default();
    let program = env::current_exe()?;
    match stage.split_once(':').and_then(|(name, parent)| Some((name, Pid::from_raw(parent.parse().ok()?)))) {
        Some(("warden", front)) => warden::run(url, job, front, next_stage(&program, "command")),
        Some(("command", warden)) => exec(job, warden),
        _ => front(next_stage(&program, "warden")),
    }
}

fn next_stage(program: &Path, name: &str) -> Command {
    let mut command = Command::new(program);
    command.arg0(format!("lock-{name}")).args(env::args_os().skip(1)).env(STAGE, format!("{name}:{}", process::id()));
    command
}

fn front(mut warden: Command) -> Outcome {
    let signals = Signals::catch()?;
    let mut family = Family::start(&mut warden)?;
    let mut interrupted = false;
    let end = loop {
        let received = signals.next()?;
        interrupted |= received.signal == Signal::SIGINT;
        family.reap();
        match (family.end(), received.signal) {
            (Some(end), _) => break end,
            // Someone may have stopped the warden, which would let the lease end under the command.
            (None, Signal::SIGCHLD) if getpgid(Some(family.head())) == Ok(family.head()) => {
                kill(family.head(), Signal::SIGCONT)?
            }
            (None, Signal::SIGCHLD) => {}
            (None, _) if received.typed => kill(family.head(), signals::TYPED)?,
            (None, signal) => kill(family.head(), signal)?,
        }
    };
    if let End::Killed(signal) = end {
        family.kill();
        if !signals::PASSED_ON.iter().any(|&passed| passed as i32 == signal) {
            return Err(Failure::new(
                exit::LOST,
                format!("the process that held the lock was ended by signal {signal}"),
            ));
        }
    }
    // A shell leaves its loop or script only if the program died of the Ctrl-C.
    if interrupted && end.code() == End::Killed(Signal::SIGINT as i32).code() {
        signal_hook::low_level::emulate_default_handler(Signal::SIGINT as i32)?;
    }
    Ok(end.code())
}

fn exec(job: &Job, warden: Pid) -> Outcome {
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?;
    if getppid() != warden {
        return Ok(exit::LOST);
    }
    signals::restore()?;
    let program = &job.command[0];
    let error = Command::new(program).args(&job.command[1..]).env_remove(STAGE).exec();
    let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    let is_script = code == NOT_FOUND && program.as_encoded_bytes().contains(&b' ');
    let hint = if is_script { "; for a line of shell, put `sh -c` before it" } else { "" };
    Err(Failure::new(code, format!("cannot run {program:?}: {error}{hint}")))
}

impl From<nix::Error> for Failure {
    fn from(error: nix::Error) -> Self {
        io::Error::from(error).into()
    }
}
