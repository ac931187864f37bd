//! What the SQL servers share.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{
        fs::{PermissionsExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::geteuid;

const NOBODY: u32 = 65_534;

/// A command that works in `dir`, and not as root, which database servers refuse.
pub(crate) fn unprivileged(program: impl AsRef<OsStr>, dir: &Path) -> Command {
    let mut command = Command::new(program);
    command.current_dir(dir);
    if geteuid().is_root() {
        hand_over(dir);
        command.uid(NOBODY).gid(NOBODY);
    }
    command
}

/// Runs `command` on a wall clock that is off by what the file `clock` in `dir` says, such as `+1h`.
pub(crate) fn follow_clock_file(command: &mut Command, dir: &Path) {
    let file = dir.join("clock");
    fs::write(&file, "+0").expect("cannot write the clock's file");
    command.env("LD_PRELOAD", output(Command::new("faketime").args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"])));
    command.env("FAKETIME_TIMESTAMP_FILE", file).env("FAKETIME_NO_CACHE", "1").env("DONT_FAKE_MONOTONIC", "1");
}

/// Copies a certificate or a key to where only the server can read it.
pub(crate) fn private_copy(file: &Path, dir: &Path) -> PathBuf {
    let copy = dir.join(file.file_name().expect("not a file"));
    fs::copy(file, &copy).expect("cannot copy a file for the server");
    fs::set_permissions(&copy, PermissionsExt::from_mode(0o600)).expect("cannot make the copy private");
    hand_over(&copy);
    copy
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).expect("cannot give a file to the server");
    }
}

/// Runs a command to its end, and returns what it printed, trimmed.
#[track_caller]
pub(crate) fn output(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(cause) => panic!("cannot start {:?}: {cause}; `scripts/test` installs the servers", command.get_program()),
    };
    assert!(output.status.success(), "{command:?} failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// Lets a type that wraps a [`Server`](crate::Server) be used as one.
macro_rules! is_a_server {
    ($name:ty) => {
        impl std::ops::Deref for $name {
            type Target = crate::Server;

            fn deref(&self) -> &crate::Server {
                &self.0
            }
        }

        impl std::ops::DerefMut for $name {
            fn deref_mut(&mut self) -> &mut crate::Server {
                &mut self.0
            }
        }
    };
}
pub(crate) use is_a_server;
