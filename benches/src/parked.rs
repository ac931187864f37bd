//! What locks cost while nothing happens: many that are held, and many tasks that wait.

use std::{thread, time::Duration};

use anyhow::Result;
use lock_bench::Park;

use crate::{
    plan::{Group, Program},
    results::Findings,
    stage::Stage,
    targets::Verdict,
    text::{cells, number, time},
    usage::{self, CpuMeter},
    worker::Worker,
};

/// The default.
const LEASE: Duration = Duration::from_secs(10);
const WAIT: Duration = Duration::from_secs(4);
/// Lets every waiter start to wait.
const SETTLE: Duration = Duration::from_millis(500);
/// What counts as the same cost, given the jitter of polls and the noise of CPU times.
const SAME: f64 = 1.25;

struct Cost {
    lost: usize,
    /// How much the process grew.
    bytes: f64,
    /// For each second, as are the next two.
    commands: f64,
    server_cpu: f64,
    client_cpu: f64,
}

fn measure(stage: &mut Stage, locks: usize, waiters: usize, time: Duration) -> Result<Cost> {
    let mut worker = Worker::spawn(Program::Rust, &["park"])?;
    let url = stage.url.clone();
    let park = |worker: &mut Worker, locks, waiters| {
        worker.send(&Park { url: url.clone(), lease: LEASE, locks, waiters })?;
        worker.ready()
    };
    let leave = |worker: &mut Worker| worker.send(&()).and_then(|()| worker.receive(Duration::ZERO));
    // The first lock makes the connections and threads, which are not the cost of a lock.
    park(&mut worker, 1, 1)?;
    leave(&mut worker)?;
    let before = usage::resident_bytes(worker.pid)?;

    park(&mut worker, locks, waiters)?;
    thread::sleep(SETTLE);
    stage.take_commands()?;
    let (server, client) = (stage.cpu_meter()?, CpuMeter::start([worker.pid]));
    thread::sleep(time);
    Ok(Cost {
        server_cpu: server.read().div_duration_f64(time),
        client_cpu: client.read().div_duration_f64(time),
        commands: stage.take_commands()? as f64 / time.as_secs_f64(),
        bytes: usage::resident_bytes(worker.pid)?.saturating_sub(before) as f64,
        lost: leave(&mut worker)?,
    })
}

fn table(what: &str, costs: [(usize, &Cost); 2]) -> Vec<Vec<String>> {
    let lines = costs.map(|(count, cost)| {
        let memory = format!("{} MB", number(cost.bytes / 1e6));
        vec![number(count as f64), number(cost.commands), time(cost.server_cpu), time(cost.client_cpu), memory]
    });
    [cells([what, "Commands/s", "Server CPU/s", "Client CPU/s", "Memory added"])].into_iter().chain(lines).collect()
}

fn at_most(target: &str, value: f64, unit: &str, bound: f64) -> Verdict {
    Verdict { target: target.into(), measured: number(value) + unit, met: Some(value <= bound) }
}

pub fn held(group: &Group) -> Result<Findings> {
    let (mut stage, few, many) = (Stage::start(group)?, 10_000, 100_000);
    let (small, large) = (measure(&mut stage, few, 0, 3 * LEASE)?, measure(&mut stage, many, 0, 3 * LEASE)?);
    let cpu = |cost: &Cost| cost.server_cpu + cost.client_cpu;
    let bytes = (small.bytes / few as f64).max(large.bytes / many as f64);
    let verdicts = vec![
        at_most("none lost in three leases", (small.lost + large.lost) as f64, " lost", 0.0),
        at_most("10x the locks cost about 10x the CPU", cpu(&large) / cpu(&small), "x", 10.0 * SAME),
        at_most("under 1 KB of the client's memory each", bytes, " bytes", 1024.0),
    ];
    Ok(Findings { table: table("Locks", [(few, &small), (many, &large)]), verdicts })
}

pub fn waiters(group: &Group) -> Result<Findings> {
    let (mut stage, few, many) = (Stage::start(group)?, 10, 10_000);
    let (small, large) = (measure(&mut stage, 1, few, WAIT)?, measure(&mut stage, 1, many, WAIT)?);
    let verdicts = vec![at_most("the same store traffic as 10 waiters", large.commands / small.commands, "x", SAME)];
    Ok(Findings { table: table("Waiters", [(few, &small), (many, &large)]), verdicts })
}
