//! `lockctl run` in an interactive shell, on the terminal that `script` makes.

use std::fs;

use lock_tests::{Signal, block_until};

use crate::rig::{Rig, Running, lives, send};

fn terminal<'a>(rig: &'a Rig, line: &str) -> Running<'a> {
    let mut terminal = rig.spawn("script", &["-qfec", "env --default-signal HISTFILE= bash --norc -i", "/dev/null"]);
    terminal.write(&format!("{line}\n"));
    terminal
}

#[test]
fn the_command_reads_the_terminal_and_gets_ctrl_c_once() {
    let rig = Rig::new();
    let script =
        r#"trap "echo INT >> got" INT; echo > started; read line || read line || read line; echo $line >> got"#;
    // The inner shell has no job control, so the job keeps the terminal while `lockctl` is stopped.
    let job = "trap : INT; sh -c 'echo $$ > front; exec lockctl run k -- sh -c \"$0\"' \"$0\"; echo $? > status";
    let mut terminal = terminal(&rig, &format!("sh -c '{}' '{script}'", job.replace('\'', r"'\''")));
    rig.read("started");
    // A second signal that came at once could merge with the first.
    let front = rig.read("front");
    send(Signal::STOP, &front);
    block_until("it has stopped", || state(&front) == "T");
    terminal.write("\x03");
    rig.read("got");
    send(Signal::CONT, &front);
    rig.run("k --wait 500ms", "true").finish().exits(75);
    terminal.write("typed\n");
    assert_eq!(rig.read("status"), "0");
    assert_eq!(rig.read("got"), "INT\ntyped");
}

#[test]
fn ctrl_c_ends_a_loop_and_the_command_s_background_jobs() {
    let rig = Rig::new();
    let job = "lockctl run k -- sh -c 'sleep 60 & echo $! >> started; wait'";
    let mut terminal = terminal(&rig, &format!("for i in 1 2; do {job}; done"));
    let background = rig.read("started");
    terminal.write("\x03");
    block_until("the key is free", || rig.show("k")["holders"][0].is_null());
    terminal.write("echo $? > status\n");
    assert_eq!(rig.read("status"), "130");
    assert_eq!(rig.read("started"), background);
    assert!(!lives(&background));
}

#[test]
fn ctrl_c_ends_the_wait() {
    let rig = Rig::new();
    let _held = rig.hold("k");
    let mut terminal = terminal(&rig, "lockctl run k --wait forever -- true");
    block_until("it waits", || rig.show("k")["waiters"] == 1);
    terminal.write("\x03");
    block_until("it has left the line", || rig.show("k")["waiters"] == 0);
    terminal.write("echo $? > status\n");
    assert_eq!(rig.read("status"), "130");
}

#[test]
fn ctrl_z_stops_the_command_but_not_the_renewal() {
    let rig = Rig::new();
    let mut terminal = terminal(&rig, "lockctl run k -- sh -c 'echo $$ > started; read _; exit 6'");
    let command = rig.read("started");
    terminal.write("\x1a");
    block_until("the shell is back", || terminal.out().contains("Stopped") && state(&command) == "T");
    assert_ne!(state(&rig.show("k")["holders"][0]["pid"].to_string()), "T");
    terminal.write("fg; echo $? > status\n");
    block_until("the command goes on", || state(&command) != "T");
    terminal.write("\n");
    assert_eq!(rig.read("status"), "6");
}

/// A process's state, as the letter that `ps` shows.
fn state(pid: &str) -> String {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    stat.rsplit_once(") ").unwrap().1.split(' ').next().unwrap().to_owned()
}
