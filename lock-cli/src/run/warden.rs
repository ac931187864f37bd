//! The process that holds the lock, and releases it only when nothing of the command is left.

use std::{
    os::unix::process::CommandExt,
    panic,
    path::Path,
    process::{self, Command},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use futures_util::{
    FutureExt,
    future::{Either, select},
};
use lock_runtime::{ConnectError, Guard, Held, Lock, LockError, LockManager};
use nix::{
    sys::signal::{Signal, kill},
    unistd::{Pid, getpgrp, getppid, setpgid},
};

use super::{
    family::{End, Family},
    signals::{self, Signals},
};
use crate::{
    args::{Job, Leftovers, Mode, OnLost},
    exit::{self, Failure, Outcome},
    text::say,
};

/// How often the warden checks that the front lives.
const TICK: Duration = Duration::from_millis(100);
/// How long leftovers may run before the user is told why `lockctl` has not returned.
const LINGER: Duration = Duration::from_secs(1);
/// How long a failed release is repeated before the key is left to its lease.
const LAST_RELEASE: Duration = Duration::from_secs(2);

pub fn run(url: &str, job: &Job, front: Pid, command: Command) -> Outcome {
    // `killall -9 lockctl` must not take both processes.
    #[cfg(target_os = "linux")]
    nix::sys::prctl::set_name(c"lock-warden")?;
    // Unwinding would release the lock under a running command.
    panic::set_hook(Box::new(|panic| {
        say(panic);
        process::abort();
    }));
    let signals = Signals::catch()?;
    let runtime = crate::runtime()?;

    // The work is spawned, so that any thread that it starts inherits a mask that blocks the signals.
    let orphaned = runtime.spawn(async move {
        while getppid() == front {
            tokio::time::sleep(TICK).await;
        }
    });
    let entering = runtime.spawn(enter(url, job));
    let entered = signals::exposed(|| runtime.block_on(select(entering, orphaned)))?;
    let Either::Left((Ok(entered), orphaned)) = entered else { return Ok(exit::LOST) };
    orphaned.abort();
    let (locks, guard) = match (entered?, job.on_busy) {
        ((_, Err(LockError::Busy { .. })), Some(code)) => return Ok(code),
        ((locks, Err(error @ LockError::Busy { .. })), None) => return Err(runtime.block_on(busy(&locks, &error))),
        ((locks, guard), _) => (locks, guard?),
    };

    if getppid() != front {
        runtime.block_on(guard.release());
        return Ok(exit::LOST);
    }

    let (sender, events) = mpsc::channel();
    let (held, on_loss) = (guard[0].clone(), sender.clone());
    runtime.spawn(async move { held.lost().map(|_| on_loss.send(None)).await });
    thread::spawn(move || while signals.next().is_ok_and(|received| sender.send(Some(received.signal)).is_ok()) {});

    let end = start(command, &guard[0]).map(|family| Watch { job, held: &guard[0], front, family, events }.run());
    let loss = guard[0].lost().now_or_never();
    drop(guard);
    _ = runtime.block_on(async { tokio::time::timeout(LAST_RELEASE, locks.shutdown(Duration::ZERO)).await });
    runtime.shutdown_background();
    match (end?, loss) {
        (Some(end), _) => Ok(end.code()),
        (None, Some(loss)) => {
            Err(Failure::new(exit::LOST, format!("stopped the command, as the lock was lost: {loss}")))
        }
        (None, None) => Err(Failure::new(exit::LOST, "stopped the command, as lockctl was killed")),
    }
}

type Entered = (LockManager, Result<Guard<Vec<Held>>, LockError>);

fn enter(url: &str, job: &Job) -> impl Future<Output = Result<Entered, ConnectError>> + use<> {
    let (url, job) = (url.to_owned(), job.clone());
    async move {
        let locks = match LockManager::connect(&url).await {
            // The call itself goes on trying until its wait ends.
            Err(ConnectError::Unreachable { .. }) => LockManager::builder(&url).connect_lazy()?,
            connected => connected?,
        };
        let guard = lock(&locks, &job).acquire().await;
        Ok((locks, guard))
    }
}

fn lock(locks: &LockManager, job: &Job) -> Lock<Vec<Held>> {
    fn with<H, T>(lock: Lock<H>, value: Option<T>, option: fn(Lock<H>, T) -> Lock<H>) -> Lock<H> {
        value.into_iter().fold(lock, option)
    }
    // Others see the program's name, but not its arguments, which may hold secrets.
    let program = Path::new(&job.command[0]).file_name().unwrap_or_default().display();
    let mode = job.mode.map(|mode| match mode {
        Mode::Write => lock_runtime::Mode::Write,
        Mode::Read => lock_runtime::Mode::Read,
    });
    let lock = locks
        .lock_all([&job.key].into_iter().chain(&job.also))
        .fair(job.fair)
        .function(format!("lockctl run {program}").leak());
    let lock = with(lock, job.wait, Lock::wait);
    let lock = with(lock, job.lease, Lock::lease);
    let lock = with(lock, job.max_hold, Lock::max_hold);
    let lock = with(lock, job.min_hold, Lock::min_hold);
    let lock = with(lock, job.permits, Lock::permits);
    with(lock, mode, Lock::mode)
}

async fn busy(locks: &LockManager, error: &LockError) -> Failure {
    let holder = locks.inspect(error.key()).await.ok().flatten().and_then(|lock| lock.holders.into_iter().next());
    let known = holder.and_then(|h| Some(format!("; held by {} (pid {} on {})", h.function?, h.pid?, h.host?)));
    Failure::new(exit::BUSY, format!("{error}{}", known.unwrap_or_default()))
}

/// Leaves the job's process group, and starts the command in it.
fn start(mut command: Command, held: &Held) -> Result<Family, Failure> {
    command.process_group(getpgrp().as_raw());
    setpgid(Pid::this(), Pid::this())?;
    command.env("LOCK_KEY", held.key()).env("LOCK_TOKEN", held.token().to_string()).env_remove("LOCK_PERMIT");
    command.envs(held.permit().map(|permit| ("LOCK_PERMIT", permit.to_string())));
    if held.is_lost() {
        return Err(Failure::new(exit::LOST, "the lock was lost before the command could start"));
    }
    Ok(Family::start(&mut command)?)
}

struct Watch<'a> {
    job: &'a Job,
    held: &'a Held,
    front: Pid,
    family: Family,
    /// A signal, or `None` for the loss of the lock.
    events: Receiver<Option<Signal>>,
}

impl Watch<'_> {
    /// Returns how the command ended, or `None` if it had to be stopped.
    fn run(mut self) -> Option<End> {
        let (mut asked_to_end, mut told_of_loss, mut told_of_leftovers) = (false, false, false);
        let mut last_seen = Instant::now();
        while self.family.reap() {
            let end = self.family.end();
            let lost = self.held.is_lost();
            if end.is_some() && self.job.leftovers == Leftovers::Leave && !asked_to_end {
                break;
            }
            if getppid() != self.front || (lost && self.job.on_lost == OnLost::Cancel) {
                self.stop();
                return None;
            }
            if lost && !std::mem::replace(&mut told_of_loss, true) {
                mention("the lock is lost; the command runs on, unprotected".to_owned());
            }
            match end {
                None => last_seen = Instant::now(),
                Some(End::Exited(_)) if self.job.leftovers == Leftovers::Wait && !asked_to_end => {
                    if last_seen.elapsed() > LINGER && !std::mem::replace(&mut told_of_leftovers, true) {
                        let pids: Vec<_> = self.family.members().iter().take(8).map(Pid::to_string).collect();
                        let pids = pids.join(", ");
                        mention(format!(
                            "holding the key for what the command left running (pid {pids}); see --leftovers"
                        ));
                    }
                }
                Some(_) => {
                    self.stop();
                    break;
                }
            }
            if let Ok(Some(signal)) = self.events.recv_timeout(TICK) {
                asked_to_end |= matches!(signal, Signal::SIGINT | Signal::SIGQUIT | Signal::SIGTERM | signals::TYPED);
                if end.is_none() && signals::PASSED_ON.contains(&signal) {
                    _ = kill(self.family.head(), signal);
                }
            }
        }
        self.family.end()
    }

    /// `SIGTERM`, then `SIGKILL` after `--kill-after`, or halfway through the grace of a lost lock if that is
    /// sooner. On a busy machine, the other half is needed to find the processes and for them to die.
    fn stop(&mut self) {
        let (asked, mut patience) = (Instant::now(), self.job.kill_after);
        let mut left = || {
            patience = self.held.grace().map_or(patience, |grace| patience.min(asked.elapsed() + grace / 2));
            patience.saturating_sub(asked.elapsed())
        };
        if !left().is_zero() {
            self.family.terminate();
        }
        while self.family.reap() && !left().is_zero() {
            _ = self.events.recv_timeout(left().min(TICK));
        }
        self.family.kill();
    }
}

/// A terminal or a pipe that takes no output must not hold up the watch.
fn mention(message: String) {
    thread::spawn(move || say(message));
}
