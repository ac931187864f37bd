//! Redlock: the conformance suite on three servers, and what a minority of five can do.

use std::{collections::BTreeSet, net::SocketAddr};

use futures_util::StreamExt;
use lock_runtime::{Builder, ConnectError, HealthState};
use lock_tests::{Flow, PATIENCE, Port, Proxy, Redis};

use crate::{
    redis::{StoredMark, set_sequence},
    suite::{Fixture, conformance, tools::*},
};

/// For the tests that wait a lease out. Its holder outlives a stall of 2 s.
const LEASE: Duration = Duration::from_secs(5);
/// Each case starts a prefix anew, and so has to be [`trusting`].
const TRUSTING: &str = "?quiet_period=off";

conformance!(three, processes, leases);

fn three() -> Fixture {
    let servers = start(3);
    Fixture::new(url(&servers) + TRUSTING)
        .without_fair()
        .entries(move |prefix| servers.iter().map(|server| server.count_keys(prefix)).max().unwrap())
}

/// With one of three down, the link to another is as good as the link to the store.
mod one_down {
    use super::*;

    conformance!(two_of_three, links);

    fn two_of_three() -> Fixture {
        let (servers, closed) = (start(2), Port::reserve());
        let fixture = Fixture::new(format!("{},{}{TRUSTING}", url(&servers), closed.address()));
        fixture.without_fair().address(servers[0].address()).keep((servers, closed))
    }
}

fn start(count: usize) -> Vec<Redis> {
    (0..count).map(|_| Redis::start()).collect()
}

/// Servers that came into use together, so that none is doubted in a test that cannot be [`trusting`].
async fn start_in_step(count: usize) -> Vec<Redis> {
    for _ in 0..4 {
        let servers = start(count);
        Client::start(&servers, |it| it).await.locks.shutdown(ONCE).await;
        let starts: Vec<_> = servers.iter().map(|server| StoredMark::of(server).unwrap().since).collect();
        if starts.iter().all(|start| start.abs_diff(starts[0]) < 400) {
            return servers;
        }
    }
    panic!("a client never reaches all its servers at once");
}

fn url_of(addresses: impl IntoIterator<Item = SocketAddr>) -> String {
    format!("redlock://{}", addresses.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(","))
}

fn url(servers: &[Redis]) -> String {
    url_of(servers.iter().map(|server| server.address()))
}

fn patient(url: &str) -> Builder {
    LockManager::builder(url).wait(PATIENCE).lease(LONG_LEASE).request_timeout(PATIENCE)
}

/// For tests that need every server at once: one that is first reached a second late would not count for a lease.
fn trusting(builder: Builder) -> Builder {
    builder.quiet_period(false)
}

/// A manager that reaches each server through a proxy of its own.
struct Client {
    locks: LockManager,
    links: Vec<Proxy>,
}

impl Client {
    async fn start(servers: &[Redis], adjust: impl FnOnce(Builder) -> Builder) -> Self {
        let links: Vec<_> = servers.iter().map(|server| Proxy::start(server.address())).collect();
        let locks = adjust(patient(&url_of(links.iter().map(Proxy::address)))).connect().await.unwrap();
        let lacks_one = async || locks.health().await.warnings.iter().any(|it| it.problem.contains("one server less"));
        eventually("every server counts", async || !lacks_one().await).await;
        Self { locks, links }
    }

    /// Opens the connections, and leaves nothing on its way.
    async fn warm_up(&self) {
        self.locks.lock("warm").run(async {}).await.unwrap();
        assert_unused(&self.locks, "warm").await;
        join_all(self.links.iter().map(until_quiet)).await;
    }

    /// A trusting one that only ever reaches these servers.
    async fn reaching(servers: &[Redis], reached: &[usize]) -> Self {
        Self::start(servers, trusting).await.confined_to(reached)
    }

    fn confined_to(self, reached: &[usize]) -> Self {
        (0..self.links.len()).filter(|server| !reached.contains(server)).for_each(|server| self.links[server].cut());
        self
    }
}

async fn until_held_on(servers: &[Redis], key: &str) {
    let has_it = |server: &Redis| server.query::<bool>(&["EXISTS", &format!("lock:{key}")]);
    eventually("each server has the lock", async || servers.iter().all(has_it)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn silent_minority_delays_no_call() {
    let mut servers = start(5);
    let (url, room) = (url(&servers), Room::default());
    let connect = async || trusting(patient(&url)).connect().await.unwrap();
    let (one, other) = (connect().await, connect().await);
    servers[..2].iter_mut().for_each(|server| server.pause());

    let calls = (0..40).map(|call| [&one, &other][call % 2].lock("k").run(room.visit(ms(1))));
    promptly(run_all(calls)).await;
    assert_eq!(room.most(), 1);
    assert_rising(&room.tokens());
    let holder = promptly(Holder::enter(one.lock("k"))).await;
    promptly(assert_busy(other.lock("k"))).await;
    holder.finish().await;

    // They catch up, and keep nothing.
    servers[..2].iter_mut().for_each(|server| server.resume());
    eventually("no server has the key", async || servers.iter().all(|server| server.count_keys("lock:k") == 0)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_outlives_a_minority_but_not_a_majority() {
    let mut servers = start(5);
    let locks = patient(&url(&servers)).lease(LEASE).connect().await.unwrap();
    let holder = Holder::enter(locks.lock("k")).await;
    until_held_on(&servers, "k").await;
    servers[..2].iter_mut().for_each(|server| server.kill());
    sleep(LEASE * 3 / 2).await;
    assert!(!holder.held.is_lost());
    let health = locks.health().await;
    assert!(health.is_ready());
    assert_eq!(health.warnings.iter().filter(|it| it.problem.contains("one server less")).count(), 2, "{health:?}");

    servers[2].kill();
    assert_eq!(holder.loss().await, LossReason::Expired);
    let refusal = locks.lock("k").wait(ms(300)).run(never_runs()).await.unwrap_err();
    assert_matches!(&refusal, LockError::Unavailable { .. });
    assert!(refusal.to_string().contains("needs 3 of its 5 servers"), "{refusal}");
    assert_matches!(locks.health().await.state, HealthState::Down { .. });
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_takes_the_servers_that_come_back_and_so_outlives_the_next_minority() {
    let servers = start(3);
    let client = Client::reaching(&servers, &[0, 1]).await;
    let holder = Holder::enter(client.locks.lock("k").lease(LEASE)).await;
    client.links[2].heal();
    until_held_on(&servers, "k").await;
    client.links[0].cut();
    sleep(LEASE * 3 / 2).await;
    holder.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn lone_holder_takes_its_own_permit_on_a_server_that_comes_back() {
    let servers = start(3);
    let clients = join_all([(); 2].map(|()| Client::reaching(&servers, &[0, 1]))).await;
    let first = Holder::enter(clients[0].locks.lock("k").permits(2)).await;
    let (client, holder) = (&clients[1], Holder::enter(clients[1].locks.lock("k").permits(2).lease(LEASE)).await);
    assert_eq!(holder.held.permit(), Some(1));
    first.finish().await;
    client.links[2].heal();
    until_held_on(&servers, "k").await;
    let third = trusting(patient(&servers[2].url())).connect().await.unwrap();
    assert_eq!(third.inspect("k").await.unwrap().unwrap().holders[0].permit, Some(1));
    holder.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn three_way_split_has_one_winner_even_if_nobody_waits() {
    let servers = start(3);
    let clients = join_all((0..3).map(|_| Client::start(&servers, trusting))).await;
    for round in 0..5 {
        let key = format!("k{round}");
        // Each gets the vote of one server before the others hear of it.
        for (index, client) in clients.iter().enumerate() {
            client.warm_up().await;
            [1, 2].iter().for_each(|other| client.links[(index + other) % 3].silence());
        }
        let calls: Vec<_> = clients.iter().map(|client| spawn(client.locks.lock(&key).wait(ONCE).acquire())).collect();
        until_held_on(&servers, &key).await;
        clients.iter().flat_map(|client| &client.links).for_each(Proxy::heal);

        let outcomes: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();
        assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1, "{outcomes:?}");
        assert!(outcomes.iter().all(|outcome| outcome.as_ref().err().is_none_or(LockError::is_busy)), "{outcomes:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn waiters_enter_by_age_though_the_servers_heard_of_them_in_other_orders() {
    let servers = start(3);
    let clients = join_all((0..4).map(|_| Client::start(&servers, trusting))).await;
    let holder = Holder::enter(clients[3].locks.lock("k")).await;
    until_held_on(&servers, "k").await;
    let claims = |server: &Redis| server.query::<usize>(&["HLEN", "lock:k"]);
    let mut calls = Vec::new();
    for (index, client) in clients[..3].iter().enumerate() {
        client.warm_up().await;
        [1, 2].iter().for_each(|other| client.links[(index + other) % 3].silence());
        calls.push(spawn(client.locks.lock("k").run(token())));
        eventually("one server has it in line", async || claims(&servers[index]) > 1).await;
        // A client knows the servers' time only to within the delay of a reply.
        sleep(ms(1000)).await;
    }
    clients.iter().rev().flat_map(|client| &client.links).for_each(Proxy::heal);
    until_waiting(&clients[3].locks, "k", 3).await;
    holder.finish().await;
    assert_rising(&promptly(join_all(calls)).await.into_iter().map(|it| it.unwrap().unwrap()).collect::<Vec<_>>());
}

#[tokio::test(flavor = "multi_thread")]
async fn token_from_one_server_is_known_to_the_next_majority() {
    let servers = start(3);
    let (first, second) = (Client::reaching(&servers, &[0, 1]).await, Client::reaching(&servers, &[1, 2]).await);
    // The client must learn of the jump from a vote, and not when it connects.
    first.warm_up().await;
    // This is as if its clock had once been an hour ahead.
    let hour_ahead = std::time::UNIX_EPOCH.elapsed().unwrap().as_micros() as u64 + 3_600_000_000;
    set_sequence(&servers[0], hour_ahead);

    let high = assert_enters(first.locks.lock("k")).await;
    assert!(high / 64 > hour_ahead as i64);
    assert!(assert_enters(second.locks.lock("k")).await > high);
}

#[tokio::test(flavor = "multi_thread")]
async fn permits_are_distinct_though_each_server_has_missed_a_holder() {
    let servers = start(3);
    let mut holders = Vec::new();
    for reached in [[0, 1], [1, 2], [0, 2]] {
        let client = Client::reaching(&servers, &reached).await;
        holders.push((promptly(Holder::enter(client.locks.lock("k").permits(4))).await, client));
    }
    // Each server now counts two holders, and offers an index that is taken.
    let last = Client::start(&servers, trusting).await;
    holders.push((soon("the last permit is found", Holder::enter(last.locks.lock("k").permits(4))).await, last));
    let mut permits: Vec<_> = holders.iter().map(|(holder, _)| holder.held.permit().unwrap()).collect();
    permits.sort_unstable();
    assert_eq!(permits, [0, 1, 2, 3]);

    let fifth = trusting(patient(&url(&servers))).connect().await.unwrap();
    assert_matches!(fifth.lock("k").permits(4).wait(ms(1000)).run(never_runs()).await, Err(LockError::Busy { .. }));
    assert_eq!(fifth.inspect("k").await.unwrap().unwrap().holders.len(), 4);
}

#[tokio::test(flavor = "multi_thread")]
async fn crowds_that_reach_the_servers_in_different_orders_agree_on_their_permits() {
    let servers = start(3);
    let clients = join_all((0..3).map(|_| Client::start(&servers, trusting))).await;
    for (client, turn) in clients.iter().zip(0..) {
        client.links.iter().zip(turn..).for_each(|(link, turn)| link.delay(Flow::Requests, ms(turn % 3 * 5)));
    }
    // The second crowd takes the very last permit, and must not need its holders' first renewals for that.
    for count in [1000, 300] {
        let lock = |call: usize| clients[call % 3].locks.lock(count).permits(count).lease(4 * PATIENCE);
        let guards = join_all((0..300).map(|call| lock(call).acquire())).await;
        let permits: BTreeSet<_> = guards.iter().map(|guard| guard.as_ref().unwrap().permit()).collect();
        assert_eq!(permits.len(), 300);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn server_that_restarts_empty_makes_no_second_majority() {
    let mut servers = start_in_step(3).await;
    let first = Client::start(&servers, |it| it).await.confined_to(&[0, 1]);
    let second = Client::start(&servers, |it| it).await.confined_to(&[1, 2]);
    let holder = Holder::enter(first.locks.lock("k")).await;
    first.links[1].cut();
    servers[1].restart();
    assert_matches!(second.locks.lock("k").wait(ms(3000)).run(never_runs()).await, Err(LockError::Unavailable { .. }));
    assert_matches!(second.locks.health().await.state, HealthState::Quiet { .. });
    holder.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn newcomer_tells_an_empty_restart_from_the_other_servers() {
    let mut servers = start_in_step(3).await;
    let first = Client::start(&servers, |it| it).await;
    // All three have granted something, and then only two have the lock.
    let warm = first.locks.lock("warm").acquire().await.unwrap();
    until_held_on(&servers, "warm").await;
    warm.release().await;
    first.links[2].cut();
    let holder = Holder::enter(first.locks.lock("k")).await;
    first.links[1].cut();
    sleep(ms(100)).await;
    servers[1].restart();

    let newcomer = patient(&url(&servers)).connect().await.unwrap();
    assert!(newcomer.lock("k").wait(ms(2000)).run(never_runs()).await.is_err());
    assert_enters(newcomer.lock("other")).await;
    holder.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn force_release_counts_readers_that_have_different_majorities() {
    let servers = start(3);
    let (a, b) = join!(Client::reaching(&servers, &[0, 1]), Client::reaching(&servers, &[1, 2]));
    let _readers = join_all([&a, &b].map(|client| Holder::enter(client.locks.lock("k").mode(Mode::Read)))).await;
    assert_eq!(Client::start(&servers, trusting).await.locks.force_release("k").await.unwrap(), 2);
}

#[tokio::test(flavor = "multi_thread")]
async fn revocation_that_reaches_one_server_late_spares_the_next_holder() {
    let servers = start(3);
    let (client, operator) = join!(Client::start(&servers, trusting), Client::start(&servers, trusting));
    let first = Holder::enter(client.locks.lock("k")).await;
    operator.links[2].delay(Flow::Requests, ms(700));
    let (revoked, next) = join!(operator.locks.force_release("k"), Holder::enter(client.locks.lock("k")));
    assert_eq!((revoked.unwrap(), first.loss().await), (1, LossReason::Revoked));
    sleep(ms(1000)).await;
    next.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn list_has_each_lock_once_whichever_majority_has_it() {
    let mut servers = start(3);
    let (mut guards, mut keys) = (Vec::new(), Vec::new());
    for (group, reached) in [&[0, 1][..], &[1, 2], &[0, 2], &[0, 1, 2]].into_iter().enumerate() {
        let client = Client::reaching(&servers, reached).await;
        let own: Vec<_> = (0..600).map(|key| format!("{group}:{key:03}")).collect();
        guards.push((client.locks.lock_all(&own).acquire().await.unwrap(), client));
        keys.extend(own);
    }
    let operator = trusting(patient(&url(&servers))).connect().await.unwrap();
    assert_eq!(listed(&operator, "").await, keys);
    servers[0].kill();
    assert_eq!(listed(&operator, "").await, keys);
}

#[tokio::test(flavor = "multi_thread")]
async fn list_has_a_lock_that_reaches_a_server_only_after_that_was_read() {
    let servers = start(3);
    let (holder, operator) = join!(Client::start(&servers, trusting), Client::start(&servers, trusting));
    let _guard = holder.locks.lock_all(["early", "late"]).acquire().await.unwrap();
    join!(until_held_on(&servers, "early"), until_held_on(&servers, "late"));
    servers[0].query::<()>(&["RENAME", "lock:late", "on its way"]);
    operator.links[1..].iter().for_each(|link| link.delay(Flow::Replies, ms(200)));

    let mut keys = operator.locks.list("").map(|lock| lock.unwrap().key);
    let first = keys.next().await;
    servers[0].query::<()>(&["RENAME", "on its way", "lock:late"]);
    let mut keys: Vec<_> = first.into_iter().chain(keys.collect::<Vec<_>>().await).collect();
    keys.sort();
    assert_eq!(keys, ["early", "late"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn releases_that_a_server_has_missed_reach_it_in_batches() {
    let servers = start(3);
    let client = Client::start(&servers, trusting).await;
    let guard = client.locks.lock_all((0..3000).map(|key| format!("k{key}"))).acquire().await.unwrap();
    eventually("the last server has them all", async || servers[2].count_keys("lock:k") == 3000).await;
    client.links[2].cut();
    guard.release().await;
    eventually("the others have none", async || servers[..2].iter().all(|it| it.count_keys("lock:k") == 0)).await;
    // They are all overdue after 100 ms.
    sleep(ms(500)).await;
    servers[2].query::<()>(&["CONFIG", "SET", "slowlog-max-len", "100000"]);
    servers[2].query::<()>(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    client.links[2].heal();
    eventually("the last server has none", async || servers[2].count_keys("lock:k") == 0).await;

    type Logged = (u64, u64, u64, Vec<Vec<u8>>, String, String);
    let log: Vec<Logged> = servers[2].query(&["SLOWLOG", "GET", "100000"]);
    let scripts = log.iter().map(|entry| &entry.3).filter(|words| words[0].starts_with(b"EVAL"));
    let most_keys = scripts.map(|words| String::from_utf8_lossy(&words[2]).parse::<usize>().unwrap()).max();
    assert_matches!(most_keys, Some(100..1100));
}

#[tokio::test]
async fn url_must_name_three_or_more_different_servers() {
    let servers = start(2);
    let (two, port) = (url(&servers), servers[0].port());
    for (url, cause) in [
        (two.clone(), "takes 3 to 9"),
        (format!("{two},127.0.0.1:{port}"), "twice"),
        (format!("{two},localhost:{port}"), "are the same Redis"),
    ] {
        let refusal = patient(&url).connect().await.unwrap_err();
        assert_matches!(&refusal, ConnectError::Setting { .. });
        assert!(refusal.to_string().contains(cause), "{refusal}");
    }
}

#[tokio::test]
async fn password_must_fit_every_server() {
    let servers = ["s3cret", "s3cret", "s3cret", "other"].map(|password| Redis::with(&["--requirepass", password]));
    assert_enters(patient(&url(&servers[..3])).password("s3cret").connect().await.unwrap().lock("k")).await;
    let refusal = patient(&url(&servers[1..])).password("s3cret").connect().await.unwrap_err();
    assert_matches!(&refusal, ConnectError::Setting { .. });
    let message = refusal.to_string();
    assert!(message.contains(&servers[3].address().to_string()) && !message.contains("s3cret"), "{message}");
}

#[cfg(feature = "tls")]
#[tokio::test]
async fn works_over_tls() {
    let certificates = lock_tests::Certificates::generate();
    let setup = lock_tests::Setup::default().tls(&certificates);
    let servers = [(); 3].map(|()| setup.start(""));
    let url = format!("rediss+{}", url_of(servers.iter().map(|server| ([127, 0, 0, 1], server.public_port()).into())));
    let client = &certificates.client;
    let builder = patient(&url).tls_ca(&certificates.ca).tls_identity(&client.cert, &client.key);
    assert_enters(builder.connect().await.unwrap().lock("k")).await;
    assert!(patient(&url).connect().await.is_err());
}
