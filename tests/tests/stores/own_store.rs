//! A store of the user's own, which also shows what the manager asks of any store.

use std::collections::HashMap;

use lock_runtime::{
    Builder, Health, LockInfo, StoreError,
    store::{Action, Answer, ClaimId, Grant, Link, Page, Profile, Request, Store, async_trait},
};
use parking_lot::Mutex;

use crate::suite::tools::*;

type Fault = fn(&mut Vec<Answer>);

/// Exclusive locks in a map, with no line and no pushes.
#[derive(Clone, Default)]
struct Map(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    grants: HashMap<Arc<str>, (ClaimId, Grant)>,
    sequence: i64,
    log: Vec<Action>,
    /// Spoils the next batch's answers.
    fault: Option<Fault>,
    on_callers_runtime: bool,
    /// Whether batches are carried out and then reported as failed.
    loses_replies: bool,
    /// How long each batch takes, and each of its requests besides.
    delay: Duration,
    delay_each: Duration,
}

impl State {
    fn delay_for(&self, batch: &[Request]) -> Duration {
        self.delay + self.delay_each * batch.len() as u32
    }

    fn answer(&mut self, request: &Request) -> Answer {
        self.log.push(request.action);
        let (key, valid_for) = (request.key.clone(), Some(request.lease));
        let mine = self.grants.get(&key).map(|(claim, _)| *claim == request.claim);
        match (request.action, mine) {
            (Action::Acquire { .. }, _) if request.mode != Mode::Write => {
                Answer::Failed(StoreError::unsupported("the map has no shared modes"))
            }
            (Action::Acquire { .. }, Some(false)) => Answer::Queued { retry_after: None },
            (Action::Acquire { .. }, _) => {
                self.sequence += 1;
                let grant = Grant::new(self.sequence, None, valid_for);
                Answer::Granted(self.grants.entry(key).or_insert((request.claim, grant)).1.clone())
            }
            (Action::Renew { .. }, Some(true)) => Answer::Renewed { valid_for },
            (Action::Renew { .. }, _) => Answer::Gone,
            (Action::Release { .. }, _) => {
                self.grants.retain(|_, (claim, _)| *claim != request.claim);
                Answer::Released
            }
        }
    }
}

#[async_trait]
impl Store for Map {
    fn profile(&self) -> Profile {
        let mut profile = Profile::new(format!("map at {:p}", self.0));
        profile.on_callers_runtime = self.0.lock().on_callers_runtime;
        profile
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        Ok(Box::new(Self::clone(&self)))
    }

    async fn inspect(&self, _: &str) -> Result<Option<LockInfo>, StoreError> {
        panic!("the store has a bug")
    }

    async fn list(&self, _: &str, _: Option<String>) -> Result<Page, StoreError> {
        Err(StoreError::unsupported("the map cannot list"))
    }

    async fn revoke(&self, _: &str, _: Option<i64>) -> Result<usize, StoreError> {
        Err(StoreError::unsupported("the map cannot revoke"))
    }

    async fn health(&self) -> Result<Health, StoreError> {
        Ok(Health::default())
    }
}

#[async_trait]
impl Link for Map {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let delay = self.0.lock().delay_for(batch);
        sleep(delay).await;
        let mut state = self.0.lock();
        let mut answers = batch.iter().map(|request| state.answer(request)).collect();
        if let Some(fault) = state.fault.take() {
            fault(&mut answers);
        }
        if state.loses_replies { Err(StoreError::unavailable("the reply was lost")) } else { Ok(answers) }
    }
}

impl Map {
    fn manager(&self) -> LockManager {
        let builder = Builder::from_store(self.clone());
        builder.wait(LONG_LEASE).lease(LONG_LEASE).request_timeout(PROMPTLY).connect_lazy().unwrap()
    }

    fn requests(&self) -> usize {
        self.0.lock().log.len()
    }
}

#[tokio::test]
async fn own_store_excludes_and_passes_on_its_refusals() {
    let (map, room) = (Map::default(), Room::default());
    let managers = [LockManager::from_store(map.clone()), map.manager()];
    run_all((0..20).map(|call| managers[call % 2].lock("k").wait(PROMPTLY).run(room.visit(ms(1))))).await;
    assert_eq!(room.most(), 1);
    assert_rising(&room.tokens());

    let refusal = promptly(managers[1].lock("k").mode(Mode::Read).run(never_runs())).await;
    assert_matches!(&refusal, Err(LockError::Unsupported { reason, .. }) if reason.contains("no shared modes"));
    assert_matches!(managers[1].force_release("k").await, Err(LockError::Unsupported { .. }));
}

#[tokio::test]
async fn re_entry_asks_nothing_of_the_store() {
    let map = Map::default();
    let manager = map.manager();
    let body = async {
        for _ in 0..1000 {
            manager.lock("k").run(async {}).await.unwrap();
        }
        // An answer that is slow has its request repeated.
        let log = map.0.lock().log.clone();
        assert_eq!(log.iter().filter(|action| !matches!(action, Action::Acquire { attempt: 2.. })).count(), 1);
    };
    manager.lock("k").run(body).await.unwrap();
}

#[tokio::test]
async fn ten_thousand_waiters_ask_no_more_than_one() {
    let map = Map::default();
    let (manager, holder, start) = (map.manager(), Holder::enter(map.manager().lock("k")).await, Instant::now());
    let waiters: Vec<_> = (0..10_000).map(|_| spawn(manager.lock("k").run(never_runs()))).collect();
    sleep(ms(1000)).await;
    let (requests, polls) = (map.requests(), start.elapsed().as_millis() as usize / 250);
    assert!((2..=polls + 2).contains(&requests), "{requests} requests in {polls} periods of the slow poll");
    drop((waiters, holder));
}

#[tokio::test]
async fn nothing_is_renewed_after_a_release() {
    let map = Map::default();
    let renewed = async || map.0.lock().log.iter().any(|action| matches!(action, Action::Renew { .. }));
    let manager = map.manager();
    manager.lock("k").lease(ms(6000)).run(eventually("the lease is renewed", renewed)).await.unwrap();
    sleep(ms(2500)).await;
    let log = map.0.lock().log.clone();
    let release = log.iter().position(|action| matches!(action, Action::Release { .. }));
    assert!(log[release.unwrap()..].iter().all(|action| matches!(action, Action::Release { .. })), "{log:?}");
}

#[tokio::test]
async fn bug_in_a_store_neither_stops_renewal_nor_strands_a_call() {
    let map = Map::default();
    let manager = map.manager();
    let holder = Holder::enter(manager.lock("held").lease(ms(6000))).await;
    assert_matches!(manager.inspect("k").await, Err(LockError::Unavailable { .. }));

    let faults: [Fault; 3] = [|_| panic!("the store has a bug"), Vec::clear, |answers| answers.fill(Answer::Released)];
    for fault in faults {
        map.0.lock().fault = Some(fault);
        assert_enters(manager.lock("k")).await;
    }
    sleep(ms(6500)).await;
    holder.finish().await;
    eventually("every key is free", async || map.0.lock().grants.is_empty()).await;
}

#[tokio::test]
async fn dropped_manager_lets_go_of_its_store() {
    let map = Map::default();
    let guard = map.manager().lock("k").acquire().await.unwrap();
    drop(guard);
    eventually("the keeper has ended", async || Arc::strong_count(&map.0) == 1).await;
    assert!(map.0.lock().grants.is_empty());
}

#[tokio::test]
async fn call_that_tries_once_goes_on_while_a_slow_store_grants_its_keys() {
    let map = Map::default();
    map.0.lock().delay = ms(100);
    let manager = Builder::from_store(map).lease(LONG_LEASE).request_timeout(ms(2000)).connect_lazy().unwrap();
    manager.lock_all(0..7000).wait(ONCE).run(async {}).await.unwrap();
}

#[tokio::test]
async fn call_with_more_keys_than_its_lease_allows_gives_up() {
    let map = Map::default();
    map.0.lock().delay = ms(30);
    let call = map.manager().lock_all(0..1000).lease(ms(200)).wait(ms(500)).run(never_runs());
    assert_matches!(timeout(PROMPTLY * 2, call).await, Ok(Err(LockError::Unavailable { .. })));
}

#[tokio::test]
async fn call_returns_once_its_release_is_confirmed_or_overdue() {
    let map = Map::default();
    map.0.lock().delay = ms(20);
    let (manager, is_done) =
        (map.manager(), |left: Instant| map.0.lock().grants.is_empty() || left.elapsed() >= ms(250));
    assert!(is_done(manager.lock("k").run(async { Instant::now() }).await.unwrap()));
    let (guard, left) = (manager.lock("k").acquire().await.unwrap(), Instant::now());
    guard.release().await;
    assert!(is_done(left));
}

#[tokio::test]
async fn batch_that_is_never_answered_is_given_up_for_another() {
    let map = Map::default();
    map.0.lock().delay = LONG_LEASE;
    let manager = Builder::from_store(map.clone()).wait(LONG_LEASE).connect_lazy().unwrap();
    let call = spawn(manager.lock("k").run(async {}));
    sleep(ms(300)).await;
    map.0.lock().delay = Duration::ZERO;
    promptly(call).await.unwrap().unwrap();
}

#[tokio::test]
async fn store_that_cannot_answer_a_full_batch_in_time_gets_smaller_ones() {
    let map = Map::default();
    map.0.lock().delay_each = ms(5);
    let manager = Builder::from_store(map).wait(PROMPTLY * 3).lease(LONG_LEASE).connect_lazy().unwrap();
    assert!(join_all((0..300).map(|key| manager.lock(key).acquire())).await.iter().all(Result::is_ok));
}

#[tokio::test]
async fn call_that_never_hears_of_its_grant_releases_it() {
    let map = Map::default();
    map.0.lock().loses_replies = true;
    assert_matches!(map.manager().lock("k").wait(ONCE).run(never_runs()).await, Err(LockError::Unavailable { .. }));
    eventually("the key is free", async || map.0.lock().grants.is_empty()).await;
}

#[test]
fn link_of_a_runtime_ends_with_that_runtime() {
    let map = Map::default();
    map.0.lock().on_callers_runtime = true;
    let manager = map.manager();
    for _ in 0..10 {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(manager.lock("k").run(async {})).unwrap();
    }
    // This map, the store, and the keeper's link if it had to step in.
    lock_tests::block_until("no other link is left", || Arc::strong_count(&map.0) <= 3);
}
