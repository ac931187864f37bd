//! The chaos run: workers lock keys while faults strike, and a checker proves from their log that the
//! guarantees held. `scripts/chaos` builds and starts it, and `docs/faults.md` has the method.

mod check;
mod crew;
mod deployments;
mod faults;
mod log;
mod report;
mod scene;
mod worker;

use std::{path::PathBuf, process::ExitCode, thread, time::Duration};

use clap::{Parser, builder::PossibleValuesParser};

use crate::deployments::DEPLOYMENTS;

/// Locks keys from several processes while faults strike, and checks that the guarantees held.
#[derive(Parser)]
#[command(name = "chaos", args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
struct Arguments {
    #[command(subcommand)]
    role: Option<Role>,
    #[command(flatten)]
    plan: Plan,
}

#[derive(clap::Subcommand)]
enum Role {
    #[command(hide = true)]
    Worker(worker::Worker),
}

#[derive(clap::Args)]
struct Plan {
    /// The deployments to run, all at once
    #[arg(required = true, value_parser = PossibleValuesParser::new(DEPLOYMENTS.iter().map(|(name, _)| name)))]
    deployments: Vec<String>,
    /// How many faults each gets, not counting those that come inside another
    #[arg(long, default_value_t = 15)]
    faults: usize,
    /// Decides the faults, their order and their lengths
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// The workers' lease, which the lengths of the faults follow
    #[arg(long, default_value = "1s", value_parser = humantime::parse_duration)]
    lease: Duration,
    /// Only the faults that have one of these texts in their names
    #[arg(long, value_delimiter = ',')]
    only: Vec<String>,
    /// More for the query of the store's URL, such as `quiet_period=off`
    #[arg(long)]
    settings: Option<String>,
    /// The directory for the logs
    #[arg(long, default_value = "target/chaos")]
    logs: PathBuf,
}

fn main() -> ExitCode {
    let Arguments { role, plan } = Arguments::parse();
    if let Some(Role::Worker(worker)) = role {
        worker.run();
        return ExitCode::SUCCESS;
    }
    let passed = thread::scope(|scope| {
        let chosen = DEPLOYMENTS.iter().filter(|(name, _)| plan.deployments.iter().any(|chosen| chosen == name));
        let start = |(name, run): &'static (&str, deployments::Run)| {
            let run = || {
                let report = run(name, &plan);
                println!("{report}");
                report.passed()
            };
            thread::Builder::new().name((*name).to_owned()).spawn_scoped(scope, run).expect("cannot start a thread")
        };
        let runs: Vec<_> = chosen.map(start).collect();
        runs.into_iter().map(|run| run.join().unwrap_or(false)).filter(|passed| !passed).count() == 0
    });
    if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
