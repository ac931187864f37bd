//! What the deployment tests are written with.

use lock_runtime::{Builder, ConnectError, FOREVER, store::HealthState};
use lock_tests::{PATIENCE, Redis};
use tokio::task::JoinHandle;

pub use crate::suite::tools::*;

/// The usual lease, whose holder outlives a stall of 2 s. A quiet period is as long.
pub const LEASE: Duration = Duration::from_secs(5);
/// Long enough for a holder to outlive a restart on a busy machine.
pub const RESTART_LEASE: Duration = Duration::from_secs(10);
/// The same for a failover.
pub const FAILOVER_LEASE: Duration = Duration::from_secs(20);

pub fn builder(url: &str) -> Builder {
    LockManager::builder(url).lease(LEASE).wait(PATIENCE * 2).request_timeout(PATIENCE)
}

pub async fn connect(url: &str) -> LockManager {
    builder(url).connect().await.unwrap()
}

/// A manager that gives a request up after 2 s, for the tests in which a server or a link stalls.
pub async fn connect_hasty(url: &str) -> LockManager {
    let start = Instant::now();
    loop {
        match builder(url).request_timeout(ms(2000)).connect().await {
            Ok(manager) => return manager,
            Err(error @ ConnectError::Setting { .. }) => panic!("{error}"),
            Err(error) => assert!(start.elapsed() < PATIENCE, "{error}"),
        }
        sleep(ms(50)).await;
    }
}

/// Two managers, which meet only in the store.
pub async fn connect_two(url: &str) -> (LockManager, LockManager) {
    join!(connect(url), connect(url))
}

/// A call for the key of a [`Holder`], which fails the test if it enters while that is inside.
pub struct Rival(JoinHandle<()>);

impl Rival {
    pub fn of(holder: &Holder, manager: &LockManager) -> Self {
        let (room, earlier) = (holder.room.clone(), holder.held.token());
        let call = manager.lock(holder.held.key()).wait(FOREVER).run(async move {
            assert_eq!(room.inside(), 0, "the lock has two holders");
            assert_rising(&[earlier, token().await]);
        });
        Self(spawn(async { call.await.unwrap() }))
    }

    pub async fn enters(self) {
        soon("the rival enters", self.0).await.unwrap();
    }

    /// Asserts that the holder keeps its lock until other keys are granted again and beyond, and then hands it on.
    pub async fn follows(self, survivor: Holder, manager: &LockManager) {
        manager.lock("another key").run(async {}).await.unwrap();
        until_waiting_or_done(manager, survivor.held.key(), &self.0).await;
        survivor.finish().await;
        self.enters().await;
    }
}

async fn until_waiting_or_done(manager: &LockManager, key: &str, rival: &JoinHandle<()>) {
    let waits = async || matches!(manager.inspect(key).await, Ok(Some(info)) if info.waiters > 0);
    eventually("the rival is in line", async || rival.is_finished() || waits().await).await;
}

/// Plays a scene in which a survivor has 0.9 s to speak, and again if a busy machine has kept it from that.
/// The scene returns whether it [spoke in time](spoke_in_time).
pub async fn with_prompt_survivor(scene: impl AsyncFn() -> bool) {
    for _ in 0..4 {
        if scene().await {
            return;
        }
    }
    panic!("the survivor never speaks in time");
}

/// Plays a scene that a stall of `stall` can spoil, each time with a fresh key. A fault that it returns fails the
/// test, unless the scene took long enough for such a stall.
pub async fn unless_stalled(stall: Duration, scene: impl AsyncFn(&str) -> Result<(), String>) {
    let mut faults = Vec::new();
    for round in 0..8 {
        let start = Instant::now();
        let Err(fault) = scene(&format!("key{round}")).await else { return };
        assert!(start.elapsed() >= stall, "{fault}");
        faults.push(fault);
    }
    panic!("the scene fails every time: {faults:?}");
}

/// Waits until a client has said that `redis` used to have data, and tells whether it was still granting nothing.
pub async fn spoke_in_time(redis: &Redis) -> bool {
    eventually("the survivor speaks", async || StoredMark::of(redis).is_some_and(|mark| !mark.is_first)).await;
    StoredMark::of(redis).is_some_and(|mark| mark.reassert_until == mark.quiet_until)
}

/// The mark of the only prefix in use. Times are the server's, in milliseconds.
pub struct StoredMark {
    is_first: bool,
    pub since: u64,
    quiet_until: u64,
    reassert_until: u64,
    pub replica_seen: u64,
}

impl StoredMark {
    pub fn of(redis: &Redis) -> Option<Self> {
        let names: Vec<String> = redis.query(&["KEYS", "*lock:mark*"]);
        // A gate's name is its mark's, and more.
        let text: String = redis.query(&["GET", names.iter().min()?]);
        let numbers: Vec<_> = text.split_whitespace().map(|word| u64::from_str_radix(word, 16).unwrap()).collect();
        Some(Self {
            is_first: numbers[4] == 0,
            since: numbers[5],
            quiet_until: numbers[6],
            reassert_until: numbers[7],
            replica_seen: numbers[12],
        })
    }
}

/// Asserts that a call is soon `Unavailable`, with all of `words` in the message.
pub async fn assert_refused(manager: &LockManager, words: &[&str]) {
    let start = Instant::now();
    loop {
        let error = manager.lock("refused").wait(ONCE).run(never_runs()).await.unwrap_err();
        assert_matches!(&error, LockError::Unavailable { .. });
        if words.iter().all(|word| error.to_string().contains(word)) {
            return;
        }
        assert!(start.elapsed() < PROMPTLY, "not all of {words:?} are in: {error}");
        sleep(ms(50)).await;
    }
}

/// Asserts that `connect` reports a wrong setting, with `words` in the message and no password.
pub async fn assert_wrong_setting(builder: Builder, words: &str) {
    let error = builder.connect().await.expect_err("it connected");
    assert_matches!(&error, ConnectError::Setting { .. });
    assert!(error.to_string().contains(words), "{words:?} is not in: {error}");
    assert!(!format!("{error} {error:?}").contains("hunter2"), "a password is in: {error:?}");
}

/// Asserts that the store is ready, and returns its warnings.
pub async fn warnings(manager: &LockManager) -> String {
    let health = manager.health().await;
    assert_matches!(health.state, HealthState::Ready);
    health.warnings.iter().map(|warning| format!("{}: {}\n", warning.problem, warning.fix)).collect()
}

/// Many calls on distinct keys at full speed. Returns the highest token.
pub async fn burst(manager: &LockManager) -> i64 {
    let tasks = (0..3000).map(|key| spawn(manager.lock(format!("burst{key}")).run(token())));
    join_all(tasks).await.into_iter().map(|token| token.unwrap().unwrap()).max().unwrap()
}

/// How often the server has run `command`, in scripts too.
pub fn calls(redis: &Redis, command: &str) -> u32 {
    let statistics = redis.info::<String>(&format!("cmdstat_{command}"));
    statistics.map_or(0, |line| line.split([',', '=']).nth(1).unwrap().parse().unwrap())
}

/// Sets the last sequence of the only prefix in use, as a clock that was ahead would have.
pub fn set_sequence(redis: &Redis, sequence: u64) {
    let (gate,): (String,) = redis.query(&["KEYS", "*lock:mark*:*"]);
    redis.query::<()>(&["SET", &gate, &sequence.to_string(), "KEEPTTL"]);
}

/// The ACL rules that the manual gives, for locks under `prefix`.
pub fn documented_rules(prefix: &str) -> String {
    let manual = include_str!("../../../../docs/stores/redis.md");
    let (_, rules) = manual.split_once("ACL SETUSER locks on >secret ").expect("the manual has no ACL line");
    rules.lines().next().unwrap().replace("lock:", prefix)
}
