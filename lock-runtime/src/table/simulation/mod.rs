//! A seeded simulation of several tables on one store, on a virtual clock.
//!
//! Calls ask, nest, time out, stall and are dropped at random, while the network delays, reorders and
//! loses. A call is polled only when it has been woken, so a missed wake-up shows as a call that never
//! ends. After every step no two bodies may overlap; at the end nothing may be left anywhere.

mod caller;
mod network;

use std::{collections::HashMap, sync::Arc, time::Duration};

use lock_core::{Mode, Occupancy, lease::Moment};
use rand::{RngExt, SeedableRng, rngs::SmallRng};

use self::{
    caller::{Caller, Outcome},
    network::Network,
};
use super::{KEEPER, LaneId, Remote, Table};
use crate::store::Client;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(1);
const CALLS: usize = 60;

#[derive(Clone, Copy, PartialEq)]
enum Weather {
    /// One table without a store.
    Memory,
    /// Answers come soon, and every call is polled when woken.
    Fair,
    /// Messages are late and lost, lanes block, and grants are revoked.
    Foul,
}

struct Process {
    table: Table,
    client: Client,
    /// A caller's lane, beside the keeper's, and until when its runtime is blocked.
    lane: LaneId,
    blocked_until: Moment,
}

impl Process {
    fn step<R>(&mut self, now: Moment, lane: LaneId, step: impl FnOnce(&mut Table) -> R) -> R {
        (self.table.now, self.table.lane) = (now, lane);
        let result = step(&mut self.table);
        self.table.take_effects().into_iter().for_each(crate::engine::carry_out);
        result
    }
}

struct World {
    weather: Weather,
    rng: SmallRng,
    now: Moment,
    processes: Vec<Process>,
    callers: Vec<Caller>,
    network: Network,
    /// The token of each key's last exclusive holder.
    tokens: HashMap<Arc<str>, i64>,
}

fn millis(rng: &mut SmallRng, most: u64) -> Duration {
    Duration::from_micros(rng.random_range(0..=most * 1000))
}

impl World {
    fn new(seed: u64, weather: Weather) -> Self {
        let process = |index| {
            let client = Client::new();
            let remote = Remote { client: client.id, request_timeout: REQUEST_TIMEOUT, claims_lapse: true };
            let mut table = Table::new((weather != Weather::Memory).then_some(remote), index);
            Process { lane: table.open_lane(), table, client, blocked_until: Moment::START }
        };
        Self {
            weather,
            rng: SmallRng::seed_from_u64(seed),
            now: Moment::START + Duration::from_secs(1),
            processes: (0..if weather == Weather::Memory { 1 } else { 3 }).map(process).collect(),
            callers: Vec::new(),
            network: Network::default(),
            tokens: HashMap::new(),
        }
    }

    fn run(mut self) -> Vec<Outcome> {
        let give_up = self.now + Duration::from_secs(300);
        let pace = self.rng.random_range(0.02..0.9);
        while !self.is_over() {
            assert!(self.now < give_up, "a call never ended, or a table never emptied");
            self.now = self.now + millis(&mut self.rng, 6);
            if self.callers.len() < CALLS && self.rng.random_bool(pace) {
                self.add_caller();
            }
            self.keep();
            self.move_messages();
            for _ in 0..self.callers.len() {
                let index = self.rng.random_range(0..self.callers.len());
                self.step_caller(index);
            }
            self.check_exclusion();
        }
        for Process { table, .. } in &self.processes {
            assert!(table.names.is_empty() && table.tickets.is_empty() && table.claims.is_empty());
            assert!(table.permits.is_empty());
        }
        if self.weather == Weather::Fair {
            self.check_store_is_empty();
        }
        self.callers.iter().filter_map(Caller::outcome).collect()
    }

    fn is_over(&self) -> bool {
        self.callers.len() == CALLS
            && self.callers.iter().all(|caller| caller.outcome().is_some())
            && self.processes.iter().all(|process| process.table.is_idle())
    }

    /// The keepers' turn. Without a store there is none, but for the next call that would come.
    fn keep(&mut self) {
        let calls_left = self.callers.iter().any(|caller| caller.outcome().is_none());
        for process in &mut self.processes {
            if self.weather != Weather::Memory || !calls_left {
                process.step(self.now, KEEPER, Table::tick);
            }
            if self.weather == Weather::Foul && self.rng.random_bool(0.001) {
                process.blocked_until = self.now + millis(&mut self.rng, 2500);
            }
        }
    }

    /// Bodies that may still run go together, among the calls nested under any one call and at top level.
    /// A nested call counts at top level too, for the outer call that it keeps the key for.
    fn check_exclusion(&self) {
        let mut inside: HashMap<_, HashMap<_, _>> = HashMap::new();
        for index in (0..self.callers.len()).filter(|&index| self.may_run(index)) {
            self.check_validity(index);
            for (key, outer, member, mode, permit) in self.standings(index) {
                inside.entry((key, outer)).or_default().insert(member, (mode, permit));
            }
        }
        for (place, members) in inside {
            let (mut occupancy, mut permits) = (Occupancy::default(), Vec::new());
            for &(mode, permit) in members.values() {
                assert!(occupancy.admits(mode), "two holders of {place:?}: {members:?}");
                occupancy.add(mode);
                if let Mode::Permits(count) = mode {
                    assert!(permit.is_some_and(|index| index < count) && !permits.contains(&permit), "{members:?}");
                    permits.push(permit);
                }
            }
        }
    }
}

/// Runs many seeds, and checks that they reached each of these outcomes.
fn explore(weather: Weather, expected: &[Outcome]) {
    let seeds = std::env::var("SIMULATION_SEEDS").map_or(60, |count| count.parse().expect("a number of seeds"));
    let mut seen = Vec::new();
    for seed in 0..seeds {
        let outcomes = std::panic::catch_unwind(|| World::new(seed, weather).run());
        seen.extend(outcomes.unwrap_or_else(|_| panic!("seed {seed} failed")));
    }
    for outcome in expected {
        assert!(seen.contains(outcome), "no call ended as {outcome:?}");
    }
}

#[test]
fn races_without_a_store_keep_exclusion_and_leave_nothing() {
    explore(Weather::Memory, &[Outcome::Finished, Outcome::Busy, Outcome::Dropped, Outcome::Lost, Outcome::Orphaned]);
}

#[test]
fn races_on_a_healthy_store_lose_no_lock_and_leave_nothing() {
    explore(Weather::Fair, &[Outcome::Finished, Outcome::Busy, Outcome::Dropped, Outcome::Orphaned]);
}

#[test]
fn races_on_a_failing_store_keep_exclusion() {
    explore(Weather::Foul, &[Outcome::Finished, Outcome::Busy, Outcome::Unavailable, Outcome::Lost]);
}
