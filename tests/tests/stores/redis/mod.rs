//! Redis. The conformance suite here runs on a single server.

mod single;

use lock_tests::Redis;

use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases, links);

fn start() -> Fixture {
    let redis = Redis::start();
    Fixture::new(redis.url())
        .address(redis.address())
        .entries(move |prefix| redis.query::<Vec<Vec<u8>>>(&["KEYS", &format!("{prefix}*")]).len())
}
