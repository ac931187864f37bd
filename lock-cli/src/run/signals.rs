//! Signals are blocked and read, never handled, so the command inherits what its caller ignores, as under `nohup`.

use std::{io, sync::Arc};

use nix::sys::signal::{
    SigSet,
    Signal::{self, SIGALRM, SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTTOU, SIGUSR1, SIGUSR2},
};

/// What the command gets when `lockctl` does.
pub const PASSED_ON: [Signal; 6] = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2];
/// From the front to the warden: the user typed Ctrl-C or Ctrl-\, which the terminal gave to the command too.
pub const TYPED: Signal = SIGALRM;

pub struct Received {
    pub signal: Signal,
    /// Whether the terminal sent it, to the whole job.
    pub typed: bool,
}

pub struct Signals {
    #[cfg(target_os = "linux")]
    queue: nix::sys::signalfd::SignalFd,
}

fn caught() -> SigSet {
    PASSED_ON.into_iter().chain([TYPED, SIGCHLD]).collect()
}

/// With `SIGTTOU` blocked, the warden may write to the terminal from outside the job.
fn blocked() -> SigSet {
    caught() | SIGTTOU
}

impl Signals {
    /// Call it before any thread starts.
    pub fn catch() -> io::Result<Self> {
        blocked().thread_block()?;
        // If our caller ignores `SIGCHLD`, the kernel discards exit statuses until there is a handler.
        signal_hook::flag::register(SIGCHLD as i32, Arc::default())?;
        Ok(Self {
            #[cfg(target_os = "linux")]
            queue: nix::sys::signalfd::SignalFd::with_flags(&caught(), nix::sys::signalfd::SfdFlags::SFD_CLOEXEC)?,
        })
    }

    #[cfg(target_os = "linux")]
    pub fn next(&self) -> nix::Result<Received> {
        let info = self.queue.read_signal()?.ok_or(nix::Error::EAGAIN)?;
        let signal = Signal::try_from(info.ssi_signo as i32)?;
        Ok(Received { signal, typed: info.ssi_code == nix::libc::SI_KERNEL && matches!(signal, SIGINT | SIGQUIT) })
    }

    #[cfg(not(target_os = "linux"))]
    pub fn next(&self) -> nix::Result<Received> {
        Ok(Received { signal: caught().wait()?, typed: false })
    }
}

/// Runs `work` while signals end this process as they would any other.
pub fn exposed<T>(work: impl FnOnce() -> T) -> nix::Result<T> {
    let set = SigSet::from_iter(PASSED_ON);
    set.thread_unblock()?;
    let value = work();
    set.thread_block()?;
    Ok(value)
}

/// Undoes the blocking, which a program would inherit.
pub fn restore() -> nix::Result<()> {
    blocked().thread_unblock()
}
