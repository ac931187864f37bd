//! Each option on each store, through each interface, at one size and at ten times that.

use std::time::Duration;

use anyhow::{Context, Result};
use lock_bench::{Case, Interface, Store, Trial};

use crate::{
    plan::{Group, Program},
    results::{Findings, Spread},
    stage::Stage,
    targets::Verdict,
    text::{number, time},
    worker::Worker,
};

const SIZES: [u32; 2] = [130, 1300];
const PATIENCE: Duration = Duration::from_secs(120);
/// What counts as the same cost for each call, given the noise of single trials.
const SAME: f64 = 2.0;

const STORES: [(Store, &str); 8] = [
    (Store::Redis, "Redis"),
    (Store::Cluster, "Cluster"),
    (Store::Redlock, "Redlock"),
    (Store::File, "Files"),
    (Store::Etcd, "etcd"),
    (Store::Zookeeper, "ZooKeeper"),
    (Store::Postgres, "PostgreSQL"),
    (Store::Mysql, "MariaDB"),
];
const CASES: [(Case, &str); 10] = [
    (Case::Distinct, "Distinct keys"),
    (Case::MaxHold, "`max_hold`"),
    (Case::MinHold, "`min_hold`"),
    (Case::Cart, "Keys of one cart"),
    (Case::Hot, "One key"),
    (Case::Fair, "One fair key"),
    (Case::FewPermits, "7 permits"),
    (Case::Permits, "Permits, all held"),
    (Case::Readers, "Readers, all inside"),
    (Case::List, "Locks listed"),
];
const INTERFACES: [Interface; 3] = [Interface::Attribute, Interface::Run, Interface::Guard];

/// For each size, the seconds for each call through each interface. Nothing if the store lacks the option.
fn measure(worker: &mut Worker, url: &str, case: Case) -> Result<Option<[Vec<f64>; 2]>> {
    let mut trial = |size, interface| -> Result<Option<f64>> {
        worker.send(&Trial { url: url.to_owned(), case, interface, size })?;
        Ok(worker.receive::<Option<Duration>>(PATIENCE)?.map(|time| time.as_secs_f64() / f64::from(size)))
    };
    // The warm-up.
    trial(SIZES[0], Interface::Run)?;
    let [small, large] =
        SIZES.map(|size| INTERFACES.iter().map(|&interface| trial(size, interface)).collect::<Result<Option<_>>>());
    Ok(small?.zip(large?).map(<[_; 2]>::from))
}

fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Spread::of(values).map_or(f64::NAN, |spread| spread.median)
}

pub fn study(group: &Group) -> Result<Findings> {
    let mut table: Vec<_> =
        [""].into_iter().chain(CASES.map(|(_, title)| title)).map(|it| vec![it.to_owned()]).collect();
    let (mut growths, mut shares) = (Vec::new(), [Vec::new(), Vec::new()]);
    for (store, name) in STORES {
        let stage = Stage::start(&Group { store, ..group.clone() })?;
        let mut worker = Worker::spawn(Program::Rust, &["sizes"])?;
        table[0].push(name.to_owned());
        for (line, (case, title)) in table[1..].iter_mut().zip(CASES) {
            let Some(times) = measure(&mut worker, &stage.url, case).with_context(|| format!("{title} on {name}"))?
            else {
                line.push(String::new());
                continue;
            };
            for (share, other) in shares.iter_mut().zip(&times[1][1..]) {
                share.push(other / times[1][0]);
            }
            let [small, large] = times.map(median);
            line.push(format!("{}, {}", time(small), time(large)));
            growths.push((large / small, format!("{title} on {name}")));
        }
    }
    let (growth, worst) = growths.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)).context("nothing was timed")?;
    let mut verdicts = vec![Verdict {
        target: format!("at ten times the size, each call takes at most {SAME}x as long"),
        measured: format!("{}x at worst ({worst})", number(growth)),
        met: Some(growth <= SAME),
    }];
    verdicts.extend(["`run`", "a guard"].into_iter().zip(shares).map(|(name, share)| Verdict {
        target: format!("none: {name}, the median of all cells"),
        measured: format!("{}x the attribute's time", number(median(share))),
        met: None,
    }));
    Ok(Findings { table, verdicts })
}
