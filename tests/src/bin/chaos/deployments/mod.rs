//! The deployments: for each, its servers, its URL, its faults and what counts as left behind.

mod file;
mod redis;

use crate::{Plan, report::Report, scene::run};

pub type Run = fn(&'static str, &Plan) -> Report;

pub static DEPLOYMENTS: &[(&str, Run)] = &[
    ("file", |name, plan| run(name, file::directory(), plan)),
    ("redis", |name, plan| run(name, redis::single(), plan)),
];
