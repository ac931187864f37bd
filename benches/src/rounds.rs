//! Runs a group's rows: each contender is warmed up, and then they take turns, a round at a time.

use std::{
    collections::{BTreeSet, HashMap},
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::{Result, ensure};
use hdrhistogram::Histogram;
use lock_bench::{Job, Report, Store};
use redis::Commands;

use crate::{
    plan::{Class, Group, Plan, Program, Row, Workload},
    results::{Entry, RowResult, Sample},
    stage::Stage,
    usage::{self, CpuMeter},
    worker::Worker,
};

const GRACE: Duration = Duration::from_secs(3);
/// The length of a warm-up round.
const WARM_UP: Duration = Duration::from_millis(200);
/// A JVM is warm once its compiler works for less than this share of a round.
pub const WARM_JVM: f64 = 0.1;
/// The most that a JVM is warmed up for on each row.
const ROW_WARM_UP: Duration = Duration::from_secs(2);

pub struct Runner<'a> {
    plan: &'a Plan,
    rounds: usize,
    /// The most that a Java contender is warmed up for before its first row.
    first_warm_up: Duration,
    /// These serve every Java contender and row, so that they stay warm.
    jvms: Vec<Worker>,
    /// How many of them have run each contender.
    warmed: HashMap<String, usize>,
    /// Each round has keys of its own.
    serial: usize,
}

/// One contender on one row.
struct Cell {
    entry: Entry,
    program: Program,
    workload: Workload,
    /// Its own processes, unless it runs on the JVMs.
    workers: Vec<Worker>,
}

impl<'a> Runner<'a> {
    pub fn new(plan: &'a Plan, rounds: usize, first_warm_up: Duration) -> Self {
        Self { plan, rounds, first_warm_up, jvms: Vec::new(), warmed: HashMap::new(), serial: 0 }
    }

    /// Hands over each row's result as soon as it is known.
    pub fn group(&mut self, group: &Group, mut finished: impl FnMut(RowResult)) -> Result<()> {
        let mut stage = Stage::start(group)?;
        for row in &group.rows {
            finished(self.row(group, row, &mut stage));
        }
        self.jvms.iter_mut().try_for_each(Worker::disconnect)
    }

    fn row(&mut self, group: &Group, row: &Row, stage: &mut Stage) -> RowResult {
        let workload = &self.plan.workloads[&row.workload];
        let mut cells: Vec<_> =
            group.contenders.iter().chain(&row.also).map(|name| self.cell(name, workload)).collect();
        for cell in &mut cells {
            self.attempt(cell, |runner, cell| runner.warm_up(cell, group, stage));
        }
        for round in 0..self.rounds {
            // Each round starts with another contender.
            let first = round % cells.len().max(1);
            let (last, first) = cells.split_at_mut(first);
            for cell in first.iter_mut().chain(last) {
                self.attempt(cell, |runner, cell| {
                    let sample = runner.round(cell, group, stage, Duration::from_secs_f64(workload.seconds))?;
                    cell.entry.samples.push(sample);
                    Ok(())
                });
            }
        }
        RowResult { workload: row.workload.clone(), entries: cells.into_iter().map(|cell| cell.entry).collect() }
    }

    fn cell(&self, name: &str, workload: &Workload) -> Cell {
        let (contender, mut workload) = (&self.plan.contenders[name], workload.clone());
        if contender.class == Class::Ceiling {
            (workload.processes, workload.tasks) = (1, workload.ceiling_tasks.unwrap_or(1));
        }
        let entry = Entry { contender: name.into(), samples: Vec::new(), failure: None };
        Cell { entry, program: contender.program, workload, workers: Vec::new() }
    }

    /// A contender that fails is out of the row, and the others go on.
    fn attempt(&mut self, cell: &mut Cell, step: impl FnOnce(&mut Self, &mut Cell) -> Result<()>) {
        if cell.entry.failure.is_none()
            && let Err(error) = step(self, cell)
        {
            cell.entry.failure = Some(format!("{error:#}"));
            cell.workers.clear();
            if cell.program == Program::Java {
                self.jvms.clear();
                self.warmed.clear();
            }
        }
    }

    fn warm_up(&mut self, cell: &mut Cell, group: &Group, stage: &mut Stage) -> Result<()> {
        if cell.program != Program::Java {
            return self.round(cell, group, stage, WARM_UP).map(drop);
        }
        let usual = &self.plan.jvm_warm_up;
        let processes = cell.workload.processes.max(usual.processes);
        if self.warmed.get(&cell.entry.contender).is_none_or(|&warmed| warmed < processes) {
            // A slow row would take minutes to make the code hot, and a crowded one would starve the compiler.
            let mut busy = self.cell(&cell.entry.contender, &Workload { processes, ..usual.clone() });
            self.until_compiled(&mut busy, group, stage, Duration::from_secs_f64(usual.seconds), self.first_warm_up)?;
            self.warmed.insert(busy.entry.contender, processes);
        }
        self.until_compiled(cell, group, stage, WARM_UP, ROW_WARM_UP)
    }

    fn until_compiled(
        &mut self,
        cell: &mut Cell,
        group: &Group,
        stage: &mut Stage,
        step: Duration,
        limit: Duration,
    ) -> Result<()> {
        let start = Instant::now();
        while self.round(cell, group, stage, step)?.compiling > WARM_JVM && start.elapsed() < limit {}
        Ok(())
    }

    fn round(&mut self, cell: &mut Cell, group: &Group, stage: &mut Stage, time: Duration) -> Result<Sample> {
        let Cell { entry, program, workload, workers } = cell;
        let workers = if *program == Program::Java { &mut self.jvms } else { workers };
        while workers.len() < workload.processes {
            workers.push(Worker::spawn(*program, &[])?);
        }
        let workers = &mut workers[..workload.processes];
        self.serial += 1;
        let prefix = format!("{:x<1$}", format!("sku{}", self.serial), group.key_bytes);
        let mut keys = BTreeSet::<u32>::new();
        for (process, worker) in workers.iter_mut().enumerate() {
            let job = Job {
                contender: entry.contender.clone(),
                store: group.store,
                url: stage.url.clone(),
                nodes: stage.nodes.clone(),
                data: stage.data,
                body: workload.keys > 0,
                prefix: prefix.clone(),
                decks: workload.decks(process),
                locking: workload.locking,
                grace_millis: GRACE.as_millis() as u64,
                current_thread: group.current_thread,
            };
            keys.extend(job.decks.iter().flatten().filter(|_| job.body));
            worker.send(&job)?;
        }
        workers.iter_mut().try_for_each(Worker::ready)?;

        stage.take_commands()?;
        let (servers, clients) = (stage.cpu_meter()?, CpuMeter::start(workers.iter().map(|worker| worker.pid)));
        let start = Instant::now();
        let end = (SystemTime::now() + time).duration_since(UNIX_EPOCH)?.as_micros();
        workers.iter_mut().try_for_each(|worker| worker.send(&end))?;
        let reports: Vec<Report> = workers.iter_mut().map(|worker| worker.receive(time)).collect::<Result<_>>()?;
        let elapsed = start.elapsed().as_secs_f64();
        let (server_cpu, client_cpu, commands) = (servers.read(), clients.read(), stage.take_commands()?);

        let total = |field: fn(&Report) -> u64| reports.iter().map(field).sum::<u64>();
        let counted = take_counters(stage, &prefix, &keys)?;
        if self.plan.contenders[&entry.contender].class != Class::Ceiling {
            let writes = total(|report| report.writes);
            ensure!(counted >= writes, "lost {} of {writes} updates", writes - counted);
        }
        let mut waits = Histogram::<u64>::new(2)?;
        reports.iter().flat_map(|report| &report.waits).try_for_each(|&(wait, count)| waits.record_n(wait, count))?;
        let memory: u64 = workers.iter().map(|worker| usage::resident_bytes(worker.pid)).sum::<Result<_>>()?;
        let (calls, in_time) = (total(|report| report.calls) as f64, total(|report| report.in_time) as f64);
        ensure!(calls > 0.0, "no call finished");
        let compiling = Duration::from_millis(reports.iter().map(|report| report.compiling_millis).max().unwrap_or(0));
        Ok(Sample {
            // The first wrongs slow calls, which the round's end cuts off; the second, polls that end late.
            rate: f64::max(in_time / time.as_secs_f64(), calls / elapsed),
            p50: waits.value_at_quantile(0.5) as f64 / 1e9,
            p99: waits.value_at_quantile(0.99) as f64 / 1e9,
            longest: waits.max() as f64 / 1e9,
            server_cpu: server_cpu.as_secs_f64() / calls,
            client_cpu: client_cpu.as_secs_f64() / calls,
            commands: (group.store == Store::Redis).then_some(commands as f64 / calls),
            memory: memory as f64 / workers.len() as f64,
            compiling: compiling.as_secs_f64() / elapsed,
        })
    }
}

/// Adds up a round's counters, and deletes them.
fn take_counters(stage: &mut Stage, prefix: &str, keys: &BTreeSet<u32>) -> Result<u64> {
    if keys.is_empty() {
        return Ok(0);
    }
    let counters: Vec<_> = keys.iter().map(|key| format!("count:{prefix}:{key}")).collect();
    let counts: Vec<Option<u64>> = stage.connection.mget(&counters)?;
    () = stage.connection.del(&counters)?;
    Ok(counts.into_iter().flatten().sum())
}
