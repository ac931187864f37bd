//! Redis. The conformance suite here runs on a single server.

mod clock;
mod cluster;
mod crowds;
mod data_loss;
mod drill;
mod hosted;
mod moves;
mod neighbours;
mod pushes;
mod replicated;
mod sentinel;
mod single;
#[cfg(feature = "tls")]
mod tls;

use lock_tests::Redis;

pub use self::drill::{StoredMark, set_sequence};
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases, links);

fn start() -> Fixture {
    let redis = Redis::start();
    Fixture::new(redis.url()).address(redis.address()).entries(move |prefix| redis.count_keys(prefix))
}
