//! The chaos run can fail: with a protection off, its checker finds a second holder.

use std::process::Command;

use lock_tests::Scratch;

fn finds_a_second_holder(deployment: &str, fault: &str, settings: &str) {
    let logs = Scratch::new();
    let mut chaos = Command::new(env!("CARGO_BIN_EXE_chaos"));
    // The run ends soon after its first violation.
    chaos.args([deployment, "--faults=100", "--only", fault, "--settings", settings, "--logs"]).arg(logs.path());
    let output = chaos.output().expect("cannot start the chaos run");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(report.contains("- SecondHolder: "), "{report}{}", String::from_utf8_lossy(&output.stderr));
    assert!(!output.status.success());
}

#[test]
fn without_the_quiet_period_a_flush_makes_a_second_holder() {
    finds_a_second_holder("redis", "flush", "quiet_period=off");
}

#[test]
fn without_replica_confirmation_a_deposed_primary_makes_a_second_holder() {
    finds_a_second_holder("replicated", "depose", "replica_ack=off");
}
