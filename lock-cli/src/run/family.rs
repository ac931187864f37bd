//! A child and all its descendants.
//!
//! A process group would not do: `timeout`, `sudo` and every daemon leave theirs. On Linux this process adopts
//! orphans, so no descendant gets away.

use std::{
    collections::{HashMap, HashSet},
    io,
    process::Command,
    thread,
    time::Duration,
};

use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
// The `wait` of `nix` loses the status of a child that a real-time signal ended.
use rustix::process::{WaitOptions, wait};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

#[derive(Clone, Copy)]
pub enum End {
    Exited(u8),
    Killed(i32),
}

impl End {
    /// As a shell reports it.
    pub fn code(self) -> u8 {
        match self {
            Self::Exited(code) => code,
            Self::Killed(signal) => 128 + signal as u8,
        }
    }
}

pub struct Family {
    head: Pid,
    end: Option<End>,
    /// The children of a shell that became this process by `exec`.
    strangers: HashSet<Pid>,
}

impl Family {
    /// Call it on the main thread: the command dies with the thread that started it.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        nix::sys::prctl::set_child_subreaper(true)?;
        let mut family = Self { head: Pid::this(), end: None, strangers: HashSet::new() };
        if family.reap() {
            family.strangers = family.members().into_iter().collect();
        }
        family.head = Pid::from_raw(command.spawn()?.id() as i32);
        Ok(family)
    }

    /// The child. Its id is safe to signal until it has an [`end`](Self::end).
    pub fn head(&self) -> Pid {
        self.head
    }

    pub fn end(&self) -> Option<End> {
        self.end
    }

    /// Collects those that have ended, and tells whether this process has a child left.
    pub fn reap(&mut self) -> bool {
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.head.as_raw() && self.end.is_none() => {
                    let exited = status.exit_status().map(|code| End::Exited(code as u8));
                    self.end = exited.or(status.terminating_signal().map(End::Killed));
                }
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Parents come before their children, so that none sees a child die and starts its next step.
    pub fn members(&self) -> Vec<Pid> {
        let mut system = System::new();
        system.refresh_processes_specifics(ProcessesToUpdate::All, true, ProcessRefreshKind::nothing().without_tasks());
        let pid = |pid: sysinfo::Pid| Pid::from_raw(pid.as_u32() as i32);
        let mut children = HashMap::<Pid, Vec<Pid>>::new();
        for process in system.processes().values().filter(|process| !self.strangers.contains(&pid(process.pid()))) {
            children.entry(process.parent().map_or(Pid::from_raw(0), pid)).or_default().push(pid(process.pid()));
        }
        let mut members = children.remove(&Pid::this()).unwrap_or_default();
        let mut next = 0;
        while let Some(parent) = members.get(next) {
            members.extend(children.remove(parent).unwrap_or_default());
            next += 1;
        }
        members
    }

    /// Asks all to end, the stopped ones too.
    pub fn terminate(&self) {
        for member in self.members() {
            _ = kill(member, Signal::SIGTERM);
            _ = kill(member, Signal::SIGCONT);
        }
    }

    /// Returns when none is left. One that we may not kill, or that is stuck in the kernel, is waited for.
    pub fn kill(&mut self) {
        if self.end.is_none() {
            _ = kill(self.head, Signal::SIGKILL);
        }
        let mut pause = Duration::from_millis(1);
        while self.reap() {
            let members = self.members();
            if members.is_empty() && !self.strangers.is_empty() {
                return;
            }
            members.into_iter().for_each(|member| _ = kill(member, Signal::SIGKILL));
            thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(250));
        }
    }
}
