//! The command line, and how it narrows the plan.

use anyhow::{Result, ensure};
use clap::{Parser, builder::RangedU64ValueParser};

use crate::plan::Plan;

const ROUNDS: usize = 3;
/// The row that `--processes`, `--tasks` and `--keys` change, if none is named.
const AD_HOC: &str = "redis/100-keys";

/// With no arguments, runs everything and rewrites docs/benchmarks.md. Any other run only prints, unless it has --save.
#[derive(Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
pub struct Options {
    /// Groups, such as `redis`, or rows, such as `redis/hot`
    names: Vec<String>,
    /// Only these contenders, such as `attribute,rslock`
    #[arg(short, long, value_delimiter = ',')]
    contenders: Vec<String>,
    /// Measured rounds for each contender
    #[arg(short, long, default_value_t = ROUNDS, value_parser = positive())]
    pub rounds: usize,
    /// The length of a round, in place of each row's own
    #[arg(short, long)]
    seconds: Option<f64>,
    /// The most seconds that a Java contender is first warmed up for
    #[arg(short, long, default_value_t = 30)]
    pub warm_up: u64,
    /// Change the named rows, or redis/100-keys, to this many processes
    #[arg(short, long, value_parser = positive())]
    processes: Option<usize>,
    /// ... to this many tasks in each process
    #[arg(short, long, value_parser = positive())]
    tasks: Option<usize>,
    /// ... to this many shared keys; with 0, each task has its own and there is no body
    #[arg(short, long)]
    keys: Option<u32>,
    /// Run whole groups, and rewrite their parts of the page
    #[arg(long, conflicts_with_all = ["contenders", "rounds", "seconds", "processes", "tasks", "keys"])]
    save: bool,
    /// Run nothing, and rewrite the page from the results in target/bench
    #[arg(long)]
    pub page: bool,
    /// Run nothing, and list the rows with their contenders
    #[arg(long)]
    pub list: bool,
}

fn positive() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..)
}

impl Options {
    pub fn saves(&self) -> bool {
        self.save || std::env::args().len() == 1
    }

    pub fn narrow(&self, plan: &mut Plan) -> Result<()> {
        let ad_hoc = self.processes.is_some() || self.tasks.is_some() || self.keys.is_some();
        let names = if ad_hoc && self.names.is_empty() { vec![AD_HOC.into()] } else { self.names.clone() };
        self.check(plan, &names)?;
        let named = |name: &String| names.is_empty() || names.contains(name);
        let wanted = |name: &String| self.contenders.is_empty() || self.contenders.contains(name);
        plan.groups.retain_mut(|group| {
            group.contenders.retain(wanted);
            group.rows.retain_mut(|row| {
                row.also.retain(wanted);
                let has_contenders = !group.contenders.is_empty() || !row.also.is_empty();
                has_contenders && (named(&group.name) || named(&format!("{}/{}", group.name, row.workload)))
            });
            !group.rows.is_empty() || (group.study.is_some() && named(&group.name))
        });
        for workload in plan.workloads.values_mut() {
            workload.seconds = self.seconds.unwrap_or(workload.seconds);
            workload.processes = self.processes.unwrap_or(workload.processes);
            workload.tasks = self.tasks.unwrap_or(workload.tasks);
            workload.keys = self.keys.unwrap_or(workload.keys);
            if ad_hoc {
                workload.title = format!("{} keys, {} x {} tasks", workload.keys, workload.processes, workload.tasks);
            }
        }
        Ok(())
    }

    fn check(&self, plan: &Plan, names: &[String]) -> Result<()> {
        for name in names {
            let (group, row) = name.split_once('/').map_or((name.as_str(), None), |(group, row)| (group, Some(row)));
            let group = plan.groups.iter().find(|known| known.name == group);
            let known = group.is_some_and(|group| row.is_none_or(|row| group.rows.iter().any(|it| it.workload == row)));
            ensure!(known, "there is no group or row `{name}`; see --list");
            ensure!(!self.save || row.is_none(), "--save takes whole groups, and `{name}` is a row");
        }
        for name in &self.contenders {
            ensure!(plan.contenders.contains_key(name), "there is no contender `{name}`; see --list");
        }
        ensure!(self.seconds.is_none_or(|seconds| (0.01..=3600.0).contains(&seconds)), "--seconds is 0.01 to 3600");
        Ok(())
    }
}
