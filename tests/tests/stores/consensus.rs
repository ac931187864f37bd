//! Cases for the two stores that keep a line of claims on a cluster: etcd and ZooKeeper.

use std::{collections::HashSet, path::Path};

use futures_util::future::try_join_all;
use lock_runtime::{Builder, ConnectError, HealthState};
use lock_tests::{Certificates, Ensemble, PATIENCE, Port};
use tokio::task::block_in_place;

use crate::suite::{Test, tools::*};

/// Runs the cases below that share the store's fixture.
macro_rules! line_cases {
    () => {
        line_cases!(
            waiter_whose_place_lapsed_does_not_start_on_it,
            latecomer_gets_a_dead_holders_key_at_its_first_try,
            permits_that_are_raced_for_are_distinct,
            hundreds_of_the_longest_keys_go_in_one_call,
            hundreds_of_readers_that_come_at_once_have_a_token_each,
            list_goes_through_several_pages,
            short_min_hold_ends_on_time,
            waiter_on_a_slow_link_keeps_its_place,
            connect_that_goes_unanswered_is_tried_again_at_once,
            every_grant_lasts_its_whole_lease,
            waiters_are_woken_by_watches
        );
    };
    ($($case:ident),*) => {$(
        #[test]
        fn $case() {
            crate::suite::Test::run(&FIXTURE, |t| Box::pin(crate::consensus::$case(t)));
        }
    )*};
}
pub(crate) use line_cases;

pub async fn waiter_whose_place_lapsed_does_not_start_on_it(t: &Test<'_>) {
    let (mut worker, (a, b)) = join!(t.worker(), t.rivals());
    let first = Holder::enter(a.lock("k")).await;
    worker.call("k, wait=8s");
    until_waiting(&a, "k", 1).await;
    worker.process.pause();
    first.finish().await;

    let second = Holder::enter(b.lock("k")).await;
    worker.process.resume();
    assert_eq!(worker.outcome().await, "busy");
    second.finish().await;
}

/// As a job that is started anew each time: it never watches the entry for a whole lease.
pub async fn latecomer_gets_a_dead_holders_key_at_its_first_try(t: &Test<'_>) {
    let (mut worker, observer) = join!(t.worker(), t.manager());
    let dead = worker.hold("k").await;
    worker.process.kill();
    eventually("the server gives the holder up", async || observer.inspect("k").await.unwrap().is_none()).await;
    assert_rising(&[dead.token, t.manager().await.lock("k").wait(ONCE).run(token()).await.unwrap()]);
}

pub async fn permits_that_are_raced_for_are_distinct(t: &Test<'_>) {
    let managers = join_all((0..4).map(|_| t.manager())).await;
    for key in 0..10 {
        let calls = managers.iter().flat_map(|manager| [manager; 2]).map(|manager| manager.lock(key).permits(8));
        let guards = join_all(calls.map(|lock| lock.acquire())).await;
        let mut permits: Vec<_> = guards.iter().map(|guard| guard.as_ref().unwrap().permit().unwrap()).collect();
        permits.sort_unstable();
        assert_eq!(permits, [0, 1, 2, 3, 4, 5, 6, 7]);
    }
}

/// More operations and more bytes than the server takes in one request.
pub async fn hundreds_of_the_longest_keys_go_in_one_call(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let keys: Vec<_> = (0..300).map(|key| format!("{key:/>1024}")).collect();
    let guard = a.lock_all(&keys).acquire().await.unwrap();
    assert_busy(b.lock(&keys[299])).await;
    guard.release().await;
    b.lock_all(&keys).run(async {}).await.unwrap();
}

/// More entries than one transaction has tokens for.
pub async fn hundreds_of_readers_that_come_at_once_have_a_token_each(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let guards = try_join_all((0..300).map(|_| a.lock("k").mode(Mode::Read).acquire())).await.unwrap();
    assert_eq!(guards.iter().map(|guard| guard.token()).collect::<HashSet<_>>().len(), guards.len());
    assert_busy(b.lock("k")).await;
    drop(guards);
    b.lock("k").run(async {}).await.unwrap();
}

pub async fn list_goes_through_several_pages(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let mut keys: Vec<_> = (0..400).map(|key| key.to_string()).collect();
    // With three entries for each key, a page of 500 entries ends inside a line.
    let _guards = try_join_all((0..3).map(|_| a.lock_all(&keys).mode(Mode::Read).acquire())).await.unwrap();
    keys.sort();
    assert_eq!(listed(&b, "").await, keys);
}

/// etcd's own expiry would take two seconds.
pub async fn short_min_hold_ends_on_time(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    at_length("a key is free before the server would free it", async || {
        let start = Instant::now();
        a.lock("k").min_hold(ms(200)).wait(PATIENCE).run(async {}).await.unwrap();
        eventually("the key is free", async || b.inspect("k").await.unwrap().is_none()).await;
        assert!(start.elapsed() >= ms(200), "{:?}", start.elapsed());
        start.elapsed() < ms(1500)
    })
    .await;
}

/// Grants that are made one after another share the server's leases, and none may get less for it.
pub async fn every_grant_lasts_its_whole_lease(t: &Test<'_>) {
    let ((manager, proxy), rival) = join!(t.proxied(|builder| builder), t.manager());
    let (lease, mut grants) = (ms(8000), Vec::new());
    for key in 0..6 {
        grants.push((key, Instant::now(), manager.lock(key).lease(lease).acquire().await.unwrap()));
        sleep(ms(400)).await;
    }
    proxy.cut();
    join_all(grants.iter().map(async |(key, asked, _)| {
        rival.lock(key).run(async {}).await.unwrap();
        assert!(asked.elapsed() >= lease, "{:?}", asked.elapsed());
    }))
    .await;
}

/// A poll comes 250 ms after the last at the soonest, so the quickest of several wake-ups tells.
pub async fn waiters_are_woken_by_watches(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let _others = a.lock_all(0..5).acquire().await.unwrap();
    let _waiters: tokio::task::JoinSet<_> = (0..5).map(|key| b.lock(key).wait(4 * PATIENCE).run(async {})).collect();
    until_waiting(&a, "4", 1).await;
    at_length("a waiter is woken before its poll", async || {
        let (guard, start) = (a.lock("k").acquire().await.unwrap(), Instant::now());
        let waiter = spawn(b.lock("k").run(async move { start.elapsed() }));
        until_waiting(&a, "k", 1).await;
        sleep(ms(40)).await;
        guard.release().await;
        waiter.await.unwrap().unwrap() < ms(240)
    })
    .await;
}

pub async fn connect_that_goes_unanswered_is_tried_again_at_once(t: &Test<'_>) {
    let proxy = t.proxy();
    let trap = proxy.swallow_next(lock_tests::Flow::Requests, |_| true);
    promptly(t.builder_via(proxy.address()).request_timeout(PATIENCE).connect()).await.unwrap();
    assert!(trap.has_sprung());
}

pub async fn waiter_on_a_slow_link_keeps_its_place(t: &Test<'_>) {
    let ((slow, proxy), quick) = join!(t.proxied(|builder| builder.request_timeout(PATIENCE)), t.manager());
    let holder = Holder::enter(quick.lock("k").fair(true)).await;
    proxy.delay(lock_tests::Flow::Replies, ms(900));
    slow.lock("other").run(async {}).await.unwrap();
    let first = spawn(slow.lock("k").fair(true).wait(LONG_LEASE).run(token()));
    until_waiting(&quick, "k", 1).await;
    let second = spawn(quick.lock("k").fair(true).wait(LONG_LEASE).run(token()));
    sleep(ms(7000)).await;
    proxy.heal();
    holder.finish().await;
    assert_rising(&[first.await.unwrap().unwrap(), second.await.unwrap().unwrap()]);
}

fn patient(url: &str) -> Builder {
    LockManager::builder(url).wait(PATIENCE).lease(LONG_LEASE)
}

/// A manager that tries the node `first` before the others.
fn manager_at(ensemble: &Ensemble, first: usize) -> LockManager {
    let mut hosts: Vec<_> = ensemble.nodes.iter().map(|node| node.address().to_string()).collect();
    hosts.rotate_left(first);
    patient(&ensemble.url().replace(&ensemble.hosts(), &hosts.join(","))).connect_lazy().unwrap()
}

/// One cluster goes through all the faults in turn, since it is costly to start.
pub async fn three_nodes_survive_their_faults(mut ensemble: Ensemble) {
    let mut tokens = Vec::new();

    for stop in [lock_tests::Server::kill, lock_tests::Server::pause] {
        let leader = block_in_place(|| ensemble.leader());
        let (a, b) = (manager_at(&ensemble, leader), manager_at(&ensemble, (leader + 1) % 3));
        let lease = ms(20_000);
        let (holder, entered) = (Holder::enter(a.lock("k").lease(lease)).await, Instant::now());
        let waiter = spawn(b.lock("k").wait(4 * PATIENCE).run(token()));
        tokens.push(holder.held.token());
        stop(&mut ensemble.nodes[leader]);

        // The other two go on, and the holder renews through them.
        a.lock("other").run(async {}).await.unwrap();
        sleep(lease.saturating_sub(entered.elapsed()) + ms(1500)).await;
        assert!(!waiter.is_finished());
        holder.finish().await;
        tokens.push(waiter.await.unwrap().unwrap());
        block_in_place(|| ensemble.nodes[leader].restart());
    }

    // A follower that is cut off answers reads and pings for a while, and must confirm nothing.
    let survivor = (block_in_place(|| ensemble.leader()) + 1) % 3;
    let others = [1, 2].map(|step| (survivor + step) % 3);
    let manager = manager_at(&ensemble, survivor);
    manager.lock("job").min_hold(10 * LONG_LEASE).wait(PATIENCE).run(async {}).await.unwrap();
    let holder = Holder::enter(manager.lock("k").lease(ms(2000))).await;
    tokens.push(holder.held.token());
    others.iter().for_each(|other| ensemble.nodes[*other].pause());
    let (refusal, loss) = join!(manager.lock("free").wait(ms(2000)).run(never_runs()), holder.loss());
    assert_matches!((refusal, loss), (Err(LockError::Unavailable { .. }), LossReason::Expired));
    assert_matches!(manager.health().await.state, HealthState::Down { .. });

    block_in_place(|| {
        ensemble.nodes.iter_mut().for_each(|node| node.kill());
        ensemble.nodes.iter_mut().for_each(|node| node.respawn());
        ensemble.wait_until_ready();
    });
    tokens.push(manager.lock("k").run(token()).await.unwrap());
    let is_kept = async || manager.lock("job").wait(ms(3000)).run(never_runs()).await.unwrap_err().is_busy();
    eventually("the nodes say that the job's key is busy", is_kept).await;
    assert_rising(&tokens);
}

/// The text and the `Debug` form of the refusal to connect, with all its causes.
pub async fn refusal(builder: Builder) -> String {
    match builder.request_timeout(PATIENCE).connect().await {
        Err(error @ ConnectError::Setting { .. }) => format!("{error} {error:?}"),
        other => panic!("expected a refusal, got {:?}", other.map(drop)),
    }
}

async fn assert_works(builder: Builder) {
    let manager = builder.request_timeout(PATIENCE).connect().await.unwrap();
    let holder = Holder::enter(manager.lock("k")).await;
    assert_eq!(listed(&manager, "").await, ["k"]);
    assert_eq!(manager.force_release("k").await.unwrap(), 1);
    assert_eq!(promptly(holder.loss()).await, LossReason::Revoked);
    assert_enters(manager.lock("k")).await;
    assert!(manager.health().await.is_ready());
}

/// `url` admits only the user `app` with the password `s3cr/et`.
pub async fn only_the_right_password_works(url: &str) {
    assert_works(patient(&url.replace("://", "://app:s3cr%2Fet@"))).await;
    assert_works(patient(url).credentials(|| async { Ok(lock_runtime::Credentials::new("app", "s3cr/et")) })).await;
    for builder in [patient(url), patient(url).username("app").password("s3cr/it"), patient(url).password("s3cr/et")] {
        let text = refusal(builder).await;
        assert!(text.contains("password") && !text.contains("s3cr"), "{text}");
    }
}

/// `port` speaks TLS, and asks for a client's certificate.
pub async fn tls_checks_both_sides(scheme: &str, port: &Port, certificates: &Certificates) {
    eventually("the TLS port is open", async || lock_tests::accepts(port.address())).await;
    let url = format!("{scheme}+tls://{}", port.address());
    let client =
        |url, ca: &Path| patient(url).tls_ca(ca).tls_identity(&certificates.client.cert, &certificates.client.key);
    assert_works(client(&url, &certificates.ca)).await;

    let text = refusal(client(&url, &Certificates::generate().ca)).await;
    assert!(text.contains("not trusted"), "{text}");
    let plain = url.replace("+tls", "");
    let text = refusal(client(&plain, &certificates.ca)).await;
    assert!(text.contains("+tls://"), "{text}");
    assert!(patient(&url).tls_ca(&certificates.ca).connect().await.is_err());
}

/// Leaves two managers idle, after they have held, waited, revoked and given up.
pub async fn use_and_leave(url: &str) -> [LockManager; 2] {
    let connect = || patient(url).lease(ms(10_000)).request_timeout(PATIENCE).connect_lazy().unwrap();
    let (a, b) = (connect(), connect());
    let holder = Holder::enter(a.lock("k")).await;
    assert!(b.lock("k").wait(ms(500)).run(never_runs()).await.unwrap_err().is_busy());
    b.force_release("k").await.unwrap();
    holder.loss().await;
    b.lock_all(["k", "a/b"]).min_hold(ms(300)).wait(PATIENCE).run(async {}).await.unwrap();
    [a, b]
}

/// As `eventually`, for what takes several timers, or a moment in which the machine is not busy.
pub async fn at_length(what: &str, mut done: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !done().await {
        assert!(start.elapsed() < 3 * PATIENCE, "timed out waiting until {what}");
        sleep(ms(100)).await;
    }
}

/// Runs `work` from a fixture's counter, which is not async.
pub fn wait_for<T>(work: impl Future<Output = T>) -> T {
    block_in_place(|| tokio::runtime::Handle::current().block_on(work))
}
