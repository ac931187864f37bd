//! The same night on call, on every store.

use std::time::{Duration, SystemTime};

use crate::{rig::Rig, run::STUBBORN};

fn finds_and_frees_a_stuck_job(rig: &Rig) {
    let earlier: i64 = rig.run("k --wait 20s", "echo $LOCK_TOKEN").finish().exits(0).out.trim().parse().unwrap();
    assert_eq!(rig.lockctl(&["doctor", "--json"]).exits(0).json()["state"], "ready");
    let mut stuck =
        rig.running("k --wait 20s --lease 6s --kill-after 1m", &format!("echo $LOCK_TOKEN > token; {STUBBORN}"));
    let token = rig.read("token");
    assert!(token.parse::<i64>().unwrap() > earlier);
    let _other = rig.hold("other");
    let rival = rig.rival(&rig.read("started"));

    let lock = rig.lockctl(&["list", "k", "--json"]).exits(0).json();
    let holder = &lock["holders"][0];
    assert_eq!(
        [&lock["key"], &holder["mode"], &holder["token"], &holder["function"]],
        ["k", "write", &token, "lockctl run sh"]
    );
    let since = humantime::parse_rfc3339(holder["since"].as_str().unwrap()).unwrap();
    assert!(SystemTime::now().duration_since(since).unwrap() < Duration::from_secs(60), "{lock}");
    rig.lockctl(&["list"]).exits(0).says(holder["host"].as_str().unwrap()).says(&token).says("other");
    rig.lockctl(&["list", "*"]).exits(0).says("no key starts with");
    rig.lockctl(&["show", "k"]).exits(0).says(&format!("pid       {}", holder["pid"]));

    rig.lockctl(&["release", "k", "--token", &earlier.to_string()]).exits(1).says("no holder has that token");
    rig.lockctl(&["release", "k", "--token", &token]).exits(0).says("is revoked");
    stuck.wait().exits(76).says("revoked");
    rival.finish().exits(0);
    rig.lockctl(&["release", "k"]).exits(1).says("nobody holds it");
}

#[test]
fn file() {
    finds_and_frees_a_stuck_job(&Rig::new());
}

#[cfg(feature = "test-postgres")]
#[test]
fn postgres() {
    let server = lock_tests::Postgres::start();
    finds_and_frees_a_stuck_job(&Rig::on(&server.url()));
}

#[cfg(feature = "test-mysql")]
#[test]
fn mysql() {
    let server = lock_tests::MySql::start();
    finds_and_frees_a_stuck_job(&Rig::on(&server.url()));
}

#[cfg(feature = "test-etcd")]
#[test]
fn etcd() {
    let server = lock_tests::Etcd::unsynced(1);
    finds_and_frees_a_stuck_job(&Rig::on(&server.url()));
}

#[cfg(feature = "test-zookeeper")]
#[test]
fn zookeeper() {
    let server = lock_tests::ZooKeeper::start(1);
    finds_and_frees_a_stuck_job(&Rig::on(&server.url()));
}

#[cfg(feature = "test-redis")]
mod redis {
    use lock_tests::{Cluster, PATIENCE, Port, Redis, Sentinel, Setup};

    use super::*;

    #[test]
    fn single() {
        let redis = Redis::start();
        finds_and_frees_a_stuck_job(&Rig::on(&redis.url()));
    }

    #[test]
    fn sentinel() {
        let sentinel = Sentinel::start(1, PATIENCE, &Setup::default());
        finds_and_frees_a_stuck_job(&Rig::on(&sentinel.url()));
    }

    #[test]
    fn cluster() {
        let cluster = Cluster::start(false, PATIENCE, &Setup::default());
        finds_and_frees_a_stuck_job(&Rig::on(&cluster.url()));
    }

    #[test]
    fn redlock() {
        let servers = [(); 3].map(|()| Redis::start());
        let hosts = servers.each_ref().map(|server| server.address().to_string());
        finds_and_frees_a_stuck_job(&Rig::on(&format!("redlock://{}", hosts.join(","))));
    }

    #[test]
    fn a_command_that_is_cut_off_is_gone_before_the_rival_enters() {
        let redis = Redis::start();
        let rig = Rig::on(&redis.url());
        let proxy = lock_tests::Proxy::start(redis.address());
        let options = format!("k --wait 20s --lease 15s --kill-after 1m --store redis://{}", proxy.address());
        let mut running = rig.running(&options, STUBBORN);
        let rival = rig.rival(&rig.read("started"));
        proxy.silence();
        rival.finish().exits(0);
        running.wait().exits(76).says("could not be renewed");
    }

    #[test]
    fn a_store_that_is_down_is_told_from_a_wrong_password() {
        let port = Port::reserve();
        let redis = Redis::with(&["--requirepass", "right"]);
        for (url, code) in [(format!("redis://{}", port.address()), 69), (redis.url() + "?password=wrong", 2)] {
            let rig = Rig::on(&url);
            for args in [&["list"][..], &["show", "k"], &["release", "k"], &["run", "k", "--", "true"]] {
                rig.lockctl(args).exits(code);
            }
            rig.lockctl(&["doctor"]).exits(code).says("down: ").says("fix: ");
        }
    }

    #[test]
    fn a_wait_outlasts_an_outage() {
        let mut redis = Redis::start();
        let rig = Rig::on(&redis.url());
        redis.kill();
        let waiter = rig.run("k --wait forever", "echo ran");
        rig.run("k --wait 1s", "true").finish().exits(69);
        redis.restart();
        waiter.finish().exits(0).says("ran");
    }

    #[test]
    fn doctor_warns_of_eviction() {
        let redis = Redis::with(&["--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru"]);
        let rig = Rig::on(&redis.url());
        rig.manager();
        rig.lockctl(&["doctor"]).exits(0).says("warning: ").says("noeviction");
    }

    #[test]
    fn lists_a_hundred_thousand_locks() {
        let redis = Redis::start();
        let rig = Rig::on(&(redis.url() + "?lease=5m&wait=1m&request_timeout=10s"));
        let locks = rig.manager();
        let hold = |part| locks.lock_all((0..10_000).map(|index| format!("{part}:{index}"))).acquire();
        let _held: Vec<_> = (0..10).map(|part| rig.runtime.block_on(hold(part)).unwrap()).collect();
        let sent = || redis.info::<u64>("total_net_output_bytes").unwrap();
        let hash_reads = || {
            let stats = redis.info::<String>("cmdstat_hvals").unwrap_or_default();
            stats.split(['=', ',']).nth(1).map_or(0, |calls| calls.parse::<u32>().unwrap())
        };
        let start = sent();
        let listing = rig.spawn("lockctl", &["list"]);
        // The whole takes many seconds of a busy machine, so the patience is for each tenth.
        for tenths in 1..=10 {
            lock_tests::block_until("it reads on", || hash_reads() >= tenths * 10_000);
        }
        assert_eq!(listing.finish().exits(0).out.lines().count(), 100_001);
        let whole = sent();
        let done = rig.shell("set -o pipefail; lockctl list | head -n 2").exits(0);
        assert_eq!((done.out.lines().count(), &*done.err), (2, ""));
        assert!(sent() - whole < (whole - start) / 5, "it read on after the pipe had closed");
    }
}
