//! What a run found, as it is saved.

use std::{fs, path::PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{in_repository, targets::Verdict};

/// One contender's round. Times are in seconds.
#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Sample {
    /// Calls a second.
    pub rate: f64,
    pub p50: f64,
    pub p99: f64,
    pub longest: f64,
    /// For each call, as are the next two.
    pub server_cpu: f64,
    pub client_cpu: f64,
    /// Known only where the store is one Redis.
    pub commands: Option<f64>,
    /// Resident bytes of one worker.
    pub memory: f64,
    /// The share of the round in which a just-in-time compiler worked, in the worker where it worked most.
    pub compiling: f64,
}

#[derive(Deserialize, Serialize)]
pub struct Entry {
    pub contender: String,
    pub samples: Vec<Sample>,
    pub failure: Option<String>,
}

#[derive(Deserialize, Serialize)]
pub struct RowResult {
    pub workload: String,
    pub entries: Vec<Entry>,
}

/// What a study found: a table, whose first line is its head, and its verdicts.
#[derive(Deserialize, Serialize)]
pub struct Findings {
    pub table: Vec<Vec<String>>,
    pub verdicts: Vec<Verdict>,
}

#[derive(Deserialize, Serialize)]
pub struct GroupResult {
    pub hardware: String,
    pub rows: Vec<RowResult>,
    pub findings: Option<Findings>,
}

/// The middle and the ends of some measurements.
#[derive(Clone, Copy)]
pub struct Spread {
    pub least: f64,
    pub median: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let (least, most) = (*values.first()?, *values.last()?);
        Some(Self { least, median: values[(values.len() - 1) / 2].midpoint(values[values.len() / 2]), most })
    }
}

impl Entry {
    /// Nothing, for a contender that failed.
    pub fn spread(&self, field: impl Fn(&Sample) -> Option<f64>) -> Option<Spread> {
        Spread::of(self.samples.iter().filter_map(field)).filter(|_| self.failure.is_none())
    }
}

impl GroupResult {
    fn path(group: &str) -> PathBuf {
        in_repository("target/bench").join(format!("{group}.json"))
    }

    pub fn save(&self, group: &str) -> Result<()> {
        fs::create_dir_all(in_repository("target/bench"))?;
        Ok(fs::write(Self::path(group), serde_json::to_vec(self)?)?)
    }

    pub fn load(group: &str) -> Result<Option<Self>> {
        let path = Self::path(group);
        path.exists().then(|| Ok(serde_json::from_slice(&fs::read(path)?)?)).transpose()
    }
}
