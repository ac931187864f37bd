//! How long `cargo check` takes over many annotated functions.

use std::{fs, path::Path, process::Command, time::Instant};

use anyhow::{Context, Result, ensure};

use crate::{
    in_repository,
    results::{Findings, Spread},
    targets::Verdict,
    text::{cells, number, time},
};

const FUNCTIONS: usize = 200;
/// Ours, the rival, and the floor: each one's label and attribute.
const VARIANTS: [(&str, &str); 3] = [
    ("`#[distributed_lock]`", r#"#[lock_runtime::distributed_lock(key = "stock:<sku>", wait = "3s")]"#),
    ("`#[tracing::instrument]`", "#[tracing::instrument]"),
    ("no attribute", ""),
];

fn source(attribute: &str) -> String {
    let function = |n| {
        format!(
            "{attribute}\npub async fn deduct_{n}(sku: u64, count: u32) -> Result<u64, lock_runtime::LockError> {{
                Ok(std::future::ready(sku).await + u64::from(count) + {n})\n}}\n"
        )
    };
    (0..FUNCTIONS).map(function).collect::<String>() + "fn main() {}\n"
}

fn check(dir: &Path, attribute: &str) -> Result<f64> {
    fs::write(dir.join("src/main.rs"), source(attribute))?;
    let mut cargo = Command::new("cargo");
    cargo.args(["check", "--quiet"]).current_dir(dir).env("CARGO_INCREMENTAL", "0");
    let start = Instant::now();
    ensure!(cargo.status()?.success(), "`cargo check` failed in {}", dir.display());
    Ok(start.elapsed().as_secs_f64())
}

pub fn study(rounds: usize) -> Result<Findings> {
    let dir = in_repository("target/bench/annotated");
    fs::create_dir_all(dir.join("src"))?;
    fs::write(dir.join("Cargo.toml"), include_str!("annotated.toml"))?;
    fs::copy(in_repository("Cargo.lock"), dir.join("Cargo.lock"))?;
    // This one builds the dependencies.
    check(&dir, "")?;
    let mut times = VARIANTS.map(|_| Vec::new());
    for _ in 0..rounds {
        for ((_, attribute), times) in VARIANTS.iter().zip(&mut times) {
            times.push(check(&dir, attribute)?);
        }
    }
    let spreads: Vec<_> = times.into_iter().map(Spread::of).collect::<Option<_>>().context("no rounds")?;
    let mut table = vec![cells(["200 functions with", "`cargo check`", "Spread"])];
    for ((label, _), spread) in VARIANTS.iter().zip(&spreads) {
        table.push(cells([label, &time(spread.median), &format!("{} to {}", time(spread.least), time(spread.most))]));
    }
    let ratio = spreads[0].median / spreads[1].median;
    let target = format!("no slower than {}", VARIANTS[1].0);
    let verdict = Verdict { target, measured: format!("{}x the time", number(ratio)), met: Some(ratio <= 1.0) };
    Ok(Findings { table, verdicts: vec![verdict] })
}
