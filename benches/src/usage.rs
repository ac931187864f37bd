//! What processes cost, as Linux counts it.

use std::{collections::HashMap, process, time::Duration};

use anyhow::{Context, Result};
use nix::{time::clock_getcpuclockid, unistd::Pid};
use procfs::{CpuInfo, Current, Meminfo, process::Process};

/// The CPU time that some processes had used at one moment.
pub struct CpuMeter(Vec<(i32, Duration)>);

impl CpuMeter {
    pub fn start(pids: impl IntoIterator<Item = i32>) -> Self {
        Self(pids.into_iter().filter_map(|pid| Some((pid, cpu_time(pid)?))).collect())
    }

    /// What those that still run have used since.
    pub fn read(&self) -> Duration {
        self.0.iter().filter_map(|&(pid, before)| cpu_time(pid)?.checked_sub(before)).sum()
    }
}

fn cpu_time(pid: i32) -> Option<Duration> {
    Some(clock_getcpuclockid(Pid::from_raw(pid)).ok()?.now().ok()?.into())
}

/// Heaps and stacks. The pages of the program's own file would count every contender that is linked in.
pub fn resident_bytes(pid: i32) -> Result<u64> {
    Ok(Process::new(pid)?.status()?.rssanon.context("the process has ended")? * 1024)
}

/// The processes that this one has started.
pub fn children() -> Result<Vec<i32>> {
    Ok(families()?.remove(&(process::id() as i32)).unwrap_or_default())
}

/// These processes, and all that they have started.
pub fn with_descendants(mut pids: Vec<i32>) -> Result<Vec<i32>> {
    let (mut families, mut all) = (families()?, Vec::new());
    while let Some(pid) = pids.pop() {
        pids.extend(families.remove(&pid).unwrap_or_default());
        all.push(pid);
    }
    Ok(all)
}

fn families() -> Result<HashMap<i32, Vec<i32>>> {
    let mut families = HashMap::<_, Vec<_>>::new();
    for stat in procfs::process::all_processes()?.filter_map(|process| process.ok()?.stat().ok()) {
        families.entry(stat.ppid).or_default().push(stat.pid);
    }
    Ok(families)
}

pub fn hardware() -> Result<String> {
    let (cpu, gibibytes) = (CpuInfo::current()?, Meminfo::current()?.mem_total as f64 / f64::from(1 << 30));
    Ok(format!("{} cores ({}), {gibibytes:.0} GiB", cpu.num_cores(), cpu.model_name(0).unwrap_or("unknown model")))
}
