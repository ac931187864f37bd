//! Arguments and output.

use serde_json::json;

use crate::rig::Rig;

#[test]
fn help_and_errors_never_show_the_password() {
    let port = lock_tests::Port::reserve();
    for url in [format!("redis://me:hunter2@{}", port.address()), "nope://me:hunter2@".into(), "hunter2".into()] {
        let rig = Rig::on(&url);
        for args in ["--help", "-h", "run --help", "help list", "list", "doctor", "doctor --json", "run k -- true"] {
            let done = rig.lockctl(&args.split(' ').collect::<Vec<_>>());
            assert!(!format!("{done:?}").contains("hunter2"), "{done:?}");
        }
    }
}

#[test]
fn a_missing_or_useless_store_is_a_usage_error() {
    Rig::on("").lockctl(&["list"]).exits(2).says("--store URL or set LOCK_URL");
    Rig::on("memory://").lockctl(&["run", "k", "--", "true"]).exits(2).says("no other process");
    Rig::on("nope://").lockctl(&["run", "k", "--", "true"]).exits(2).says("nope://");
    Rig::new().lockctl(&[]).exits(2).says("Exit codes");
    Rig::new().lockctl(&["show", ""]).exits(2).says("empty");
}

#[test]
fn the_flag_overrides_the_variable() {
    let rig = Rig::new();
    let _held = rig.hold("k");
    Rig::on("nope://").lockctl(&["show", "k", "--store", &rig.url]).exits(0);
}

#[test]
fn the_table_is_sorted_and_aligned() {
    let rig = Rig::new();
    let _held = ["库存:1", "b", "a-longer-key"].map(|key| rig.hold(key));
    let out = rig.lockctl(&["list"]).exits(0).out;
    let starts = ["KEY           MODE ", "a-longer-key  write ", "b             write ", "库存:1        write "];
    assert_eq!(out.lines().count(), starts.len(), "{out}");
    assert!(out.lines().zip(starts).all(|(line, start)| line.starts_with(start)), "{out}");
}

#[test]
fn an_empty_list_says_so_to_people_only() {
    let rig = Rig::new();
    assert_eq!(rig.lockctl(&["list"]).exits(0).says("no locks").out, "");
    let done = rig.lockctl(&["list", "--json"]).exits(0);
    assert_eq!(done.out + &done.err, "");
    assert_eq!(rig.show("k"), json!({ "key": "k", "waiters": 0, "holders": [] }));
}

#[test]
fn control_characters_never_reach_the_terminal() {
    let (rig, key) = (Rig::new(), "o'x\u{1b}[2J\u{9b}\u{7f}\r\nb\\n");
    let _held = rig.runtime.block_on(rig.manager().lock(key).function("f\u{7}").acquire()).unwrap();
    rig.lockctl(&["list"]).says(r"o'x\u{1b}[2J\u{9b}\u{7f}\r\nb\\n  write").says(r"f\u{7}");
    assert_eq!(rig.show(key)["key"], key);
    let run = ["run", key, "--wait=0s", "--", "true"];
    for args in [&["list"][..], &["list", "--json"], &["show", key], &run, &["release", key]] {
        let done = rig.lockctl(args).says("[2J");
        assert!(!(done.out + &done.err).contains(|c: char| c.is_control() && c != '\n'), "{args:?}");
    }
}

#[test]
fn a_closed_pipe_is_no_error_and_a_full_disk_is() {
    let rig = Rig::new();
    let _held = rig.hold("k");
    for args in ["list", "list --json", "show k", "doctor", "completions bash"] {
        let done = rig.shell(&format!("exec > >(true); wait $!; lockctl {args}")).exits(0);
        assert_eq!(done.err, "");
        rig.shell(&format!("lockctl {args} > /dev/full")).exits(74).says("No space left");
    }
    rig.shell("exec > >(true); wait $!; lockctl show free").exits(1);
}

#[test]
fn bash_completes_subcommands() {
    let complete = "source <(lockctl completions bash); COMP_WORDS=(lockctl do); COMP_CWORD=1; \
                    _lockctl lockctl do lockctl; echo $COMPREPLY";
    assert_eq!(Rig::on("").shell(complete).exits(0).out, "doctor\n");
}
