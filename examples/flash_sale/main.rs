//! A flash sale: five processes, 100,000 buyers and 100 phones, once without a lock and once with it.
//!
//! ```text
//! cargo run --release --example flash_sale
//! cargo run --release --example flash_sale -- --store redis://127.0.0.1:6379
//! cargo run --release --example flash_sale --features postgres -- --store postgres://shop@127.0.0.1/shop
//! ```
//!
//! The lock is in `shop.rs`. This file starts copies of itself as the shop's processes, and counts what they sell.

mod report;
mod seller;
mod shop;

use std::{
    env,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Command, ExitCode, Stdio},
    thread,
    time::Instant,
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use indicatif::{ProgressBar, ProgressStyle};
use lock_runtime::LockManager;
use url::Url;

use crate::{report::Sale, seller::Visit, shop::Shop};

const PROCESSES: u64 = 5;

/// Sells 100 phones from five processes, without a lock and with one. Fails if the locked sale oversells.
#[derive(Parser)]
struct Arguments {
    /// Where the locks live, such as redis://127.0.0.1:6379 [default: files in a temporary folder]
    #[arg(long, value_name = "URL")]
    store: Option<String>,
    /// How many buyers come; half of them want a phone
    #[arg(long, default_value_t = 100_000)]
    buyers: u64,
    /// Be the shop's process of this number
    #[arg(long, hide = true, requires = "stock")]
    seller: Option<u64>,
    #[arg(long, hide = true)]
    stock: Option<PathBuf>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let Arguments { store, buyers, seller, stock } = Arguments::parse();
    let outcome = match seller.zip(stock) {
        Some((number, stock)) => seller::serve(&stock, store, (number..buyers).step_by(PROCESSES as usize)).await,
        None => compare(store, buyers).await,
    };
    // The lock's errors already tell their causes.
    outcome.inspect_err(|error| eprintln!("error: {error}")).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

async fn compare(store: Option<String>, buyers: u64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let files = Url::from_directory_path(folder.path()).ok().context("the temporary folder's path is relative")?;
    let store = store.unwrap_or(files.into());
    ensure!(!store.starts_with("memory:"), "processes cannot share `memory://`; leave out --store to use files");
    LockManager::connect(&store).await?;

    let stock = folder.path().join("stock");
    let unlocked = hold_sale("no lock", &stock, None, buyers)?;
    let locked = hold_sale("locked", &stock, Some(&store), buyers)?;

    let scheme = store.split(':').next().unwrap_or_default();
    println!("{buyers} buyers, {PROCESSES} processes, locks on {scheme}://\n");
    report::print(&unlocked, &locked);
    ensure!(locked.oversold() == 0, "the locked sale oversold");
    ensure!(locked.lost_updates() == 0, "the locked sale's stock does not add up");
    Ok(())
}

fn hold_sale(title: &'static str, stock: &Path, store: Option<&str>, buyers: u64) -> Result<Sale> {
    Shop::restock(stock)?;
    let mut sellers = Vec::new();
    for number in 0..PROCESSES {
        let mut command = Command::new(env::current_exe()?);
        command.args([format!("--seller={number}"), format!("--buyers={buyers}")]).arg("--stock").arg(stock);
        command.args(store.map(|url| format!("--store={url}")));
        sellers.push(command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    }

    // The doors open together, once every process has said that it is connected.
    let mut outputs: Vec<_> = sellers.iter_mut().flat_map(|seller| seller.stdout.take()).map(BufReader::new).collect();
    for output in &mut outputs {
        ensure!(output.skip_until(b'\n')? > 0, "a process of the shop did not start");
    }
    let style = ProgressStyle::with_template("{msg:8} {wide_bar} {human_pos}/{human_len} buyers")?;
    let progress = ProgressBar::new(buyers).with_style(style).with_message(title);
    let start = Instant::now();
    sellers.iter_mut().flat_map(|seller| seller.stdin.as_mut()).try_for_each(|input| writeln!(input, "open"))?;

    let visits: Result<Vec<Vec<Visit>>> = thread::scope(|scope| {
        let readers = outputs.into_iter().map(|output| {
            scope.spawn(|| output.lines().inspect(|_| progress.inc(1)).map(|line| line?.parse()).collect())
        });
        readers.collect::<Vec<_>>().into_iter().map(|reader| reader.join().expect("a reader panicked")).collect()
    });
    let elapsed = start.elapsed();
    progress.finish_and_clear();
    for mut seller in sellers {
        ensure!(seller.wait()?.success(), "a process of the shop failed");
    }
    Ok(Sale::new(visits?.concat(), elapsed, Shop::open(stock)?.items_left()?))
}
