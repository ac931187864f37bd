//! The benchmark's driver. `scripts/bench` builds and runs it, and `docs/benchmarks.md` has the method.

mod chart;
mod compile;
mod delay;
mod options;
mod page;
mod parked;
mod plan;
mod results;
mod rounds;
mod sizes;
mod stage;
mod targets;
mod text;
mod usage;
mod worker;

use std::{
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use clap::Parser;

use crate::{
    options::Options,
    plan::{Group, Plan, Study},
    results::GroupResult,
    rounds::Runner,
};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

fn main() -> Result<()> {
    let (options, mut plan) = (Options::parse(), Plan::read()?);
    if options.page {
        return page::rewrite(&plan);
    }
    options.narrow(&mut plan)?;
    if options.list {
        list(&plan);
        return Ok(());
    }
    let (mut runner, mut failed) =
        (Runner::new(&plan, options.rounds, Duration::from_secs(options.warm_up)), Vec::new());
    for group in &plan.groups {
        println!("## {}\n", group.name);
        let start = Instant::now();
        match run(&plan, group, &mut runner, options.rounds) {
            Ok(result) => {
                if result.rows.iter().flat_map(|row| &row.entries).any(|entry| entry.failure.is_some()) {
                    failed.push(&group.name);
                }
                if options.saves() {
                    result.save(&group.name)?;
                    page::rewrite(&Plan::read()?)?;
                }
            }
            Err(error) => {
                eprintln!("{error:#}");
                failed.push(&group.name);
            }
        }
        eprintln!("{} took {:.0?}\n", group.name, start.elapsed());
    }
    ensure!(failed.is_empty(), "something failed in {failed:?}");
    Ok(())
}

fn run(plan: &Plan, group: &Group, runner: &mut Runner, rounds: usize) -> Result<GroupResult> {
    let mut result = GroupResult { hardware: usage::hardware()?, rows: Vec::new(), findings: None };
    if let Some(study) = group.study {
        let findings = match study {
            Study::Held => parked::held(group),
            Study::Waiters => parked::waiters(group),
            Study::Sizes => sizes::study(group),
            Study::Compile => compile::study(rounds),
        };
        println!("{}", text::findings(result.findings.insert(findings?)));
    } else {
        runner.group(group, |row| {
            println!("{}", text::figures(plan, &row));
            result.rows.push(row);
        })?;
        println!("{}", text::row_verdicts(plan, group, &result.rows));
    }
    Ok(result)
}

/// `scripts/bench` reads this to learn what it must build.
fn list(plan: &Plan) {
    for group in &plan.groups {
        if group.study.is_some() {
            println!("{}", group.name);
        }
        for row in &group.rows {
            let contenders = [&group.contenders[..], &row.also].concat().join(" ");
            println!("{:30} {contenders}", format!("{}/{}", group.name, row.workload));
        }
    }
}
