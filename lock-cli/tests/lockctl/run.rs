//! `lockctl run`, on the file store: there a dead holder's key is free at once, so no lease hides a fault.

use std::os::unix::process::ExitStatusExt;

use lock_tests::{Signal, block_until};

use crate::rig::{Rig, STAY, lives, send};

/// A command that ignores `SIGTERM`, as do its child and an orphan in another session.
pub const STUBBORN: &str = "trap '' TERM; (setsid sleep 60 & echo $! > orphan); sleep 60 & \
                            echo $$ $! $(cat orphan) > started; wait";

#[test]
fn passes_on_the_streams_and_the_exit_status() {
    let rig = Rig::new();
    let mut running = rig.run("k", "read line; echo got $line; echo oops >&2; exit 42");
    running.write("input\n");
    let done = running.finish().exits(42);
    assert_eq!((&*done.out, &*done.err), ("got input\n", "oops\n"));
    rig.run("k", "kill -KILL $$").finish().exits(137);
    rig.run("k", "kill -40 $$").finish().exits(168);
    rig.shell("trap '' CHLD; exec lockctl run k -- sh -c 'exit 7'").exits(7);
    rig.shell(r#"lockctl run k -- printf %q $'\xff $x' --json"#).exits(0).says(r"$'\377'' $x'--json");
}

#[test]
fn all_from_the_program_s_name_on_is_the_command_s() {
    let done = Rig::new().lockctl(&["run", "k", "--wait", "1s", "echo", "--fair", "--", "--store", "-h"]);
    assert_eq!(done.exits(0).out, "--fair -- --store -h\n");
}

#[test]
fn a_command_that_cannot_start_frees_the_key() {
    let rig = Rig::new();
    rig.lockctl(&["run", "k", "--", "no-such-program"]).exits(127).says("no-such-program");
    rig.lockctl(&["run", "k", "--", "echo hi"]).exits(127).says("sh -c");
    rig.lockctl(&["run", "k", "--", "/"]).exits(126);
    rig.lockctl(&["show", "k"]).exits(1);
}

#[test]
fn wrong_options_name_their_fix() {
    let rig = Rig::new();
    rig.run("k --wait 3", "true").finish().exits(2).says("like \"250ms\"");
    rig.run("k --lease 1h", "true").finish().exits(2).says("100ms to 5m");
    rig.run("k --mode read --permits 2", "true").finish().exits(2).says("a mode of its own");
}

#[test]
fn a_busy_key_names_its_holder_and_runs_nothing() {
    let rig = Rig::new();
    let _holder = rig.running("a --also b", STAY);
    assert_eq!(rig.run("b --wait 0s", "echo ran").finish().exits(75).says("held by lockctl run sh (pid ").out, "");
    let quiet = rig.run("a --wait 0s --on-busy 0", "echo ran").finish().exits(0);
    assert_eq!(quiet.out + &quiet.err, "");
}

#[test]
fn readers_and_permits_share_a_key() {
    let rig = Rig::new();
    let _reader = rig.running("r --mode read", STAY);
    rig.run("r --mode read --wait 0s", "true").finish().exits(0);
    rig.run("r --wait 0s", "true").finish().exits(75);
    let _first = rig.running("p --permits 2", "echo $LOCK_PERMIT > started; sleep 120");
    let second = rig.run("p --permits 2 --fair", "echo $LOCK_PERMIT").finish().out;
    let mut permits = [rig.read("started"), second.trim().to_owned()];
    permits.sort();
    assert_eq!(permits, ["0", "1"]);
}

#[test]
fn a_scheduled_job_runs_once() {
    let rig = Rig::new();
    let copies = [(); 4].map(|()| rig.run("k --min-hold 1m --on-busy 0", "echo ran"));
    assert_eq!(copies.map(|copy| copy.finish().exits(0).out).concat(), "ran\n");
    rig.run("k --min-hold 1m", "true").finish().exits(75);
}

#[test]
fn runs_nest() {
    let rig = Rig::new();
    rig.run("a --permits 1", "lockctl run b -- sh -c 'echo $LOCK_KEY:$LOCK_PERMIT:$LOCKCTL_STAGE.'")
        .finish()
        .says("b::.");
}

#[test]
fn passes_on_signals() {
    let rig = Rig::new();
    let script = "for s in HUP INT QUIT USR1 USR2; do trap \"echo >> $s\" $s; done; trap 'exit 5' TERM; \
                  echo > started; while :; do sleep 0.1; done";
    // The tests' own caller may ignore some of them.
    let mut running = rig.spawn("env", &["--default-signal", "lockctl", "run", "k", "--", "sh", "-c", script]);
    rig.read("started");
    use Signal as S;
    for (signal, name) in [(S::HUP, "HUP"), (S::INT, "INT"), (S::QUIT, "QUIT"), (S::USR1, "USR1"), (S::USR2, "USR2")] {
        running.process.signal(signal);
        rig.read(name);
    }
    running.process.signal(Signal::TERM);
    running.finish().exits(5);
    rig.lockctl(&["show", "k"]).exits(1);
}

#[test]
fn the_command_inherits_ignored_signals_and_no_blocked_ones() {
    // The mask's last digits leave out the two signals that the C library keeps for itself.
    let status = r"sed -nE 's/^Sig(Ign|Blk).*(.{7})$/\1 \2/p' /proc/self/status";
    Rig::new().shell(&format!("trap '' HUP; diff <({status}) <(lockctl run k -- {status})")).exits(0);
}

#[test]
fn a_waiter_that_is_ended_never_runs() {
    let rig = Rig::new();
    let _held = rig.hold("k");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut waiter = rig.run("k --wait forever", "echo ran");
        block_until("it waits", || rig.show("k")["waiters"] == 1);
        waiter.process.signal(signal);
        let done = waiter.wait();
        assert!(done.status.code() == Some(143) || done.status.signal() == Some(9), "{done:?}");
        block_until("it has left the line", || rig.show("k")["waiters"] == 0);
        assert_eq!(done.out, "");
    }
}

#[test]
fn holds_the_key_until_leftovers_end() {
    let rig = Rig::new();
    let running = rig.running("k", "setsid sleep 60 & echo $! > started; exit 3");
    let leftover = rig.read("started");
    block_until("it says why it waits", || running.err().contains(&format!("left running (pid {leftover})")));
    let rival = rig.rival(&leftover);
    send(Signal::TERM, &leftover);
    running.finish().exits(3);
    rival.finish().exits(0);
}

#[test]
fn stops_or_leaves_leftovers_if_told() {
    let rig = Rig::new();
    for (action, survives) in [("stop", false), ("leave", true)] {
        let mut running = rig.running(&format!("k --leftovers {action}"), "sleep 60 & echo $! > started; exit 3");
        running.wait().exits(3);
        assert_eq!(lives(&rig.read("started")), survives);
    }
}

#[test]
fn sigterm_also_ends_what_the_command_leaves() {
    let rig = Rig::new();
    let mut running = rig.running("k --kill-after 1s", "(trap '' TERM; exec sleep 60) & echo $! > started; wait");
    let rival = rig.rival(&rig.read("started"));
    running.process.signal(Signal::TERM);
    running.wait().exits(143);
    rival.finish().exits(0);
}

#[test]
fn a_lost_lock_lets_the_command_clean_up() {
    let rig = Rig::new();
    let script = "trap 'sleep 0.2; echo cleaned; exit' TERM; echo > started; sleep 60 & wait";
    rig.run("k --max-hold 3s --lease 1m", script).finish().exits(76).says("cleaned").says("max_hold");
}

#[test]
fn a_lost_lock_kills_every_descendant_before_the_lease_ends() {
    let rig = Rig::new();
    let mut running = rig.running("k --lease 6s --kill-after 1m", STUBBORN);
    let rival = rig.rival(&rig.read("started"));
    rig.lockctl(&["release", "k"]).exits(0);
    running.wait().exits(76).says("revoked");
    rival.finish().exits(0);
}

#[test]
fn on_lost_finish_lets_the_command_run_on() {
    let rig = Rig::new();
    let mut running = rig.run("k --max-hold 2s --on-lost finish", "read _; exit 4");
    block_until("it warns", || running.err().contains("unprotected"));
    running.write("\n");
    running.finish().exits(4);
}

#[test]
fn a_killed_lockctl_keeps_the_key_until_the_command_is_gone() {
    let rig = Rig::new();
    for whole_group in [false, true] {
        let mut running = rig.running("k --kill-after 1s", STUBBORN);
        let rival = rig.rival(&rig.read("started"));
        if whole_group {
            running.process.kill()
        } else {
            running.process.signal(Signal::KILL)
        }
        rival.finish().exits(0);
    }
}

#[test]
fn a_killed_holder_takes_the_command_with_it() {
    let rig = Rig::new();
    let mut running = rig.running("k", STUBBORN);
    send(Signal::KILL, &rig.show("k")["holders"][0]["pid"].to_string());
    running.wait().exits(76).says("signal 9");
    assert!(!rig.read("started").split(' ').any(lives));
}

#[test]
fn the_command_dies_even_if_both_processes_do() {
    let rig = Rig::new();
    let mut running = rig.running("k", STAY);
    running.process.pause();
    send(Signal::KILL, &rig.show("k")["holders"][0]["pid"].to_string());
    running.process.signal(Signal::KILL);
    block_until("the command has ended", || !lives(&rig.read("started")));
}

#[test]
fn a_killed_holder_spares_the_children_of_the_calling_shell() {
    let rig = Rig::new();
    let script = format!("sleep 60 & echo $! > stranger; exec lockctl run k -- sh -c '{STAY}'");
    let mut running = rig.spawn("sh", &["-c", &script]);
    rig.read("started");
    send(Signal::KILL, &rig.show("k")["holders"][0]["pid"].to_string());
    running.wait().exits(76);
    assert!(lives(&rig.read("stranger")));
}

#[test]
fn a_stopped_holder_is_continued() {
    let rig = Rig::new();
    let mut running = rig.running("k --lease 2s", STAY);
    send(Signal::STOP, &rig.show("k")["holders"][0]["pid"].to_string());
    rig.lockctl(&["release", "k"]).exits(0);
    running.wait().exits(76).says("revoked");
}
