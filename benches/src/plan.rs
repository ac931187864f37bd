//! What to run: the contents of `rows.toml`.

use std::{collections::BTreeMap, fs};

use anyhow::{Context, Result};
use lock_bench::{Locking, Store};
use rand::{RngExt, SeedableRng, rngs::StdRng};
use rand_distr::Zipf;
use serde::Deserialize;

use crate::{in_repository, targets::Target};

/// How many keys of its own a task goes through.
const OWN_KEYS: u32 = 64;
/// How many shared keys are drawn for a task.
const DRAWS: usize = 512;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    pub contenders: BTreeMap<String, Contender>,
    pub workloads: BTreeMap<String, Workload>,
    /// What makes a new JVM's code hot.
    pub jvm_warm_up: Workload,
    pub targets: BTreeMap<String, Target>,
    pub groups: Vec<Group>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Contender {
    pub label: String,
    pub class: Class,
    #[serde(default)]
    pub program: Program,
}

#[derive(Clone, Copy, Deserialize, PartialEq)]
#[serde(rename_all = "kebab-case")]
pub enum Class {
    Ours,
    Library,
    HandWritten,
    /// No lock, in one process, with as many tasks as a perfect lock would let in.
    Ceiling,
}

#[derive(Clone, Copy, Default, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Program {
    #[default]
    Rust,
    Go,
    Java,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Workload {
    pub title: String,
    pub processes: usize,
    /// In each process.
    pub tasks: usize,
    /// How many keys all tasks share. With 0, each has its own and calls have no body.
    #[serde(default)]
    pub keys: u32,
    #[serde(default)]
    pub zipf: bool,
    #[serde(default)]
    pub locking: Locking,
    /// How many tasks the ceiling has, if not one.
    pub ceiling_tasks: Option<usize>,
    /// The length of a round.
    pub seconds: f64,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Group {
    pub name: String,
    /// For a group that is not made of rows.
    pub study: Option<Study>,
    #[serde(default)]
    pub store: Store,
    /// Added to each round trip.
    #[serde(default)]
    pub delay_micros: u64,
    #[serde(default)]
    pub current_thread: bool,
    /// Keys are padded to about this length.
    #[serde(default)]
    pub key_bytes: usize,
    /// The first is the one that targets are about, unless they name another.
    #[serde(default)]
    pub contenders: Vec<String>,
    #[serde(default)]
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Study {
    Held,
    Waiters,
    Sizes,
    Compile,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Row {
    pub workload: String,
    #[serde(default)]
    pub targets: Vec<String>,
    /// Contenders beside the group's.
    #[serde(default)]
    pub also: Vec<String>,
}

impl Plan {
    pub fn read() -> Result<Self> {
        toml::from_str(&fs::read_to_string(in_repository("benches/rows.toml"))?).context("cannot read rows.toml")
    }
}

impl Workload {
    /// The same keys for every contender and round.
    pub fn decks(&self, process: usize) -> Vec<Vec<u32>> {
        let mut random = StdRng::seed_from_u64(process as u64);
        let zipf = Zipf::new(f64::from(self.keys.max(1)), 1.0).expect("the parameters are in range");
        let deck = |task: usize| match self.keys {
            0 => (0..OWN_KEYS).map(|turn| (task as u32 * OWN_KEYS + turn) * self.locking.cart).collect(),
            _ if self.zipf => (0..DRAWS).map(|_| random.sample(zipf) as u32 - 1).collect(),
            keys => (0..DRAWS).map(|_| random.random_range(0..keys)).collect(),
        };
        (process * self.tasks..(process + 1) * self.tasks).map(deck).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_in_the_plan_is_defined() {
        let plan = Plan::read().unwrap();
        for group in &plan.groups {
            for row in &group.rows {
                assert!(plan.workloads.contains_key(&row.workload), "{}", row.workload);
                row.targets.iter().for_each(|name| assert!(plan.targets.contains_key(name), "{name}"));
                for name in group.contenders.iter().chain(&row.also) {
                    assert!(plan.contenders.contains_key(name), "{name}");
                }
            }
        }
    }

    #[test]
    fn tasks_with_their_own_carts_share_no_key() {
        let workload = Workload { processes: 2, ..Plan::read().unwrap().workloads["cart-1000"].clone() };
        let mut firsts = [workload.decks(0), workload.decks(1)].concat().concat();
        firsts.sort_unstable();
        assert!(firsts.windows(2).all(|pair| pair[1] - pair[0] >= 1000));
    }
}
