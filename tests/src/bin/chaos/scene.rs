//! One run: the seeded schedule of faults, and what is checked while it goes on.

use std::{
    collections::BTreeSet,
    fs::{self, File},
    net::SocketAddr,
    thread::sleep,
    time::{Duration, Instant},
};

use lock_runtime::LockManager;
use rand::{RngExt, SeedableRng, rngs::SmallRng, seq::SliceRandom};

use crate::{
    Plan,
    check::{Rule, check},
    crew::{Member, Recipe, WORKERS, connect, hosts},
    faults::{self, Fault, Target},
    log::{Event, Injected, Reader, Time, Writer, entries, now},
    report::Report,
    worker::{HOT, LONG, SHARED},
};

/// How long the workers may take to go on after a fault, and the store to be clean after the last.
const PATIENCE: Duration = Duration::from_secs(45);
/// After how many faults the log is checked, so that a run ends soon after a violation.
const CHECK_EVERY: usize = 10;

/// Running servers, and what can happen to them.
pub struct Deployment<S> {
    /// `{hosts}` stands for `addresses`.
    pub url: String,
    /// Each worker reaches these through proxies of its own.
    pub addresses: Vec<SocketAddr>,
    /// More that the servers tell their clients of. The workers are told of proxies to these instead.
    pub announced: Vec<SocketAddr>,
    /// Besides those of the workers and their links.
    pub faults: Vec<Fault<S>>,
    /// What the servers hold that an idle store should not.
    pub leftovers: fn(&S) -> Vec<String>,
    pub servers: S,
}

impl<S> Deployment<S> {
    pub fn new(
        servers: S,
        url: &str,
        addresses: Vec<SocketAddr>,
        faults: Vec<Fault<S>>,
        leftovers: fn(&S) -> Vec<String>,
    ) -> Self {
        Self { url: url.to_owned(), addresses, announced: Vec::new(), faults, leftovers, servers }
    }
}

/// What a fault works with.
pub struct Scene<S> {
    pub servers: S,
    pub crew: Vec<Member>,
    /// Seeded anew for each fault, so that one fault's timing does not change the next one's choices.
    pub rng: SmallRng,
    pub lease: Duration,
    /// The fault to inject while the present one lingers.
    second: Option<Fault<S>>,
    reader: Reader,
    writer: Writer,
}

impl<S> Scene<S> {
    /// A length for a fault, on either side of the end of a lease.
    pub fn span(&mut self) -> Duration {
        self.lease.mul_f64(self.rng.random_range(0.1..1.6))
    }

    /// Lets a fault last.
    pub fn linger(&mut self) {
        let until = Instant::now() + self.span();
        if let Some(second) = self.second.take() {
            sleep(self.lease.mul_f64(self.rng.random_range(0.0..0.3)));
            self.inject(second, true);
        }
        sleep(until.saturating_duration_since(Instant::now()));
    }

    /// The worker that holds, or last held, one of the two busiest keys.
    pub fn holder(&mut self) -> usize {
        let key = if self.rng.random() { HOT } else { LONG };
        entries(self.reader.events()).rfind(|entry| entry.has(key)).map_or(0, |entry| entry.worker)
    }

    fn inject(&mut self, fault: Fault<S>, combined: bool) {
        let struck = now();
        (fault.inject)(self);
        // A fault that does not linger has had no second.
        let combined = combined && self.second.take().is_none();
        let (name, loses_data) = (fault.name.to_owned(), fault.loses_data);
        self.writer.log(&Event::Fault(Injected { name, struck, healed: now(), loses_data, combined }));
    }

    /// Waits until each worker has had the hot key after `healed`, and each shared key has had a new holder
    /// after `earlier`. Returns what is still stuck.
    fn await_progress(&mut self, healed: Time, earlier: Time) -> Vec<String> {
        outlast(|| {
            let (mut workers, mut keys) = ((0..WORKERS).collect::<BTreeSet<_>>(), BTreeSet::from(SHARED));
            for entry in entries(self.reader.events()).rev().take_while(|entry| entry.entered > earlier) {
                keys.retain(|key| !entry.has(key));
                workers.retain(|worker| !(entry.worker == *worker && entry.polled > healed && entry.has(HOT)));
            }
            let workers = workers.iter().map(|worker| format!("worker {worker}"));
            workers.chain(keys.iter().map(|key| format!("the key {key:?}"))).collect()
        })
    }
}

/// Waits for `problems` to find none, and returns those that it still finds after [`PATIENCE`].
fn outlast(mut problems: impl FnMut() -> Vec<String>) -> Vec<String> {
    let start = Instant::now();
    loop {
        let found = problems();
        if found.is_empty() || start.elapsed() > PATIENCE {
            return found;
        }
        sleep(Duration::from_millis(50).max(start.elapsed() / 10));
    }
}

/// Waits for the servers to do something by themselves, which may take them several tries.
pub fn settle<T>(what: &str, mut outcome: impl FnMut() -> Option<T>) -> T {
    let mut found = None;
    outlast(|| {
        found = outcome();
        Vec::from_iter(found.is_none().then(String::new))
    });
    found.unwrap_or_else(|| panic!("timed out waiting until {what}"))
}

/// A manager that has reached the store, if it can at this address.
#[tokio::main(flavor = "current_thread")]
async fn idle_client(url: &str) -> LockManager {
    let manager = LockManager::builder(url).request_timeout(PATIENCE).connect_lazy().expect("the URL is wrong");
    manager.health().await;
    manager
}

/// Every kind comes once in each round. One time in four, a fault of the servers meets one of the workers.
fn schedule<S>(kinds: &[Fault<S>], rng: &mut SmallRng) -> Vec<(Fault<S>, Option<Fault<S>>, u64)> {
    let mut round = kinds.to_vec();
    round.shuffle(rng);
    let with_second = |first: &Fault<S>| {
        let others: Vec<_> =
            kinds.iter().filter(|it| (it.target == Target::Servers) != (first.target == Target::Servers)).collect();
        let second = (!others.is_empty() && rng.random_ratio(1, 4)).then(|| *others[rng.random_range(..others.len())]);
        (*first, second, rng.random())
    };
    round.iter().map(with_second).collect()
}

pub fn run<S>(name: &'static str, deployment: Deployment<S>, plan: &Plan) -> Report {
    let Deployment { mut url, addresses, announced, faults: own, leftovers, servers } = deployment;
    if let Some(settings) = &plan.settings {
        url = format!("{url}{}{settings}", if url.contains('?') { '&' } else { '?' });
    }
    let mut kinds =
        [faults::of_workers(), if addresses.is_empty() { Vec::new() } else { faults::of_links() }, own].concat();
    kinds.retain(|kind| plan.only.is_empty() || plan.only.iter().any(|text| kind.name.contains(text)));
    assert!(!kinds.is_empty(), "{name} has no fault with that in its name");

    let log = plan.logs.join(format!("{name}-{}.log", plan.seed));
    fs::create_dir_all(&plan.logs).and_then(|()| File::create(&log)).expect("cannot make the log");
    let mut rng = SmallRng::seed_from_u64(plan.seed);
    let start = |index| {
        let (links, hosts) = connect(&addresses, &announced);
        let recipe = Recipe { index, url: url.replace("{hosts}", &hosts), log: log.clone(), lease: plan.lease };
        Member::start(recipe, links, rng.random())
    };
    let mut scene = Scene {
        servers,
        crew: (0..WORKERS).map(start).collect(),
        rng: SmallRng::from_rng(&mut rng),
        lease: plan.lease,
        second: None,
        reader: Reader::open(&log),
        writer: Writer::open(&log),
    };

    let (mut last, mut healed) = ("the start", now());
    let mut stuck = scene.await_progress(healed, 0);
    let steps = std::iter::repeat_with(|| schedule(&kinds, &mut rng)).flatten();
    for (count, (fault, second, seed)) in (1..=plan.faults).zip(steps) {
        if !stuck.is_empty() || count % CHECK_EVERY == 0 && !check(scene.reader.events()).violations.is_empty() {
            break;
        }
        (scene.rng, scene.second) = (SmallRng::seed_from_u64(seed), second);
        // The workers have just gone on, and the fault should not always find them at that point.
        sleep(plan.lease.mul_f64(scene.rng.random_range(0.0..0.4)));
        scene.inject(fault, second.is_some());
        let earlier = std::mem::replace(&mut healed, now());
        (last, stuck) = (fault.name, scene.await_progress(healed, earlier));
    }
    if stuck.is_empty() {
        stuck = scene.await_progress(healed, healed);
    }

    let exits: Vec<_> = scene.crew.iter_mut().map(Member::stop).filter(|status| !status.success()).collect();
    let mut verdict = check(scene.reader.events());
    let failure = scene.reader.events().iter().rev().find_map(|event| match event {
        Event::Unavailable { error } => Some(format!("; the last failure: {error}")),
        _ => None,
    });
    let failure = failure.unwrap_or_default();
    for what in stuck {
        verdict.report(Rule::Progress, format!("{what} made no progress after {last:?}{failure}"));
    }
    exits.iter().for_each(|status| verdict.report(Rule::Surprise, format!("a worker ended with {status}")));
    if verdict.violations.is_empty() {
        // Some stores leave the remains of a dead client to the next one that runs.
        let _sweeper = idle_client(&url.replace("{hosts}", &hosts(addresses)));
        outlast(|| leftovers(&scene.servers)).into_iter().for_each(|left| verdict.report(Rule::Leftover, left));
    }
    Report::new(name, log, scene.reader.events(), verdict)
}
