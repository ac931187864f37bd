//! What both SQL stores must do beyond the conformance suite. Each case has a server of its own.

use std::{
    fs,
    io::Write,
    net::SocketAddr,
    process::{Command, Stdio},
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    thread,
};

use futures_util::FutureExt;
use lock_runtime::{Builder, ConnectError, store::Credentials};
use lock_tests::{Certificates, Flow, PATIENCE, Port, Process, Proxy, Scratch, Server, containing};
use tokio::{runtime, task::spawn_blocking};

use self::quiet::*;
use crate::suite::tools::*;

/// Runs this file's cases on a server.
macro_rules! sql_cases {
    ($server:ty) => {
        sql_cases!(
            $server:
            clients_that_start_together_create_the_tables_once,
            user_who_may_not_create_tables_is_told_and_works_with_the_documented_rights,
            wrong_login_is_a_wrong_setting_and_the_provider_is_asked_on_every_connect,
            sslmode_checks_what_it_says,
            holder_and_tokens_survive_a_crash,
            tokens_rise_after_a_sweep_with_the_clock_set_back,
            row_deleted_under_a_holder_is_a_loss,
            batch_of_new_released_and_held_keys_gets_only_the_free_ones,
            unreadable_record_fails_its_own_key_alone,
            batch_of_the_longest_keys_fits,
            acquire_that_overtakes_its_own_release_is_not_busy,
            release_lands_however_late_it_arrives,
            calls_go_on_when_the_link_becomes_slow,
            late_write_brings_back_no_holder_whose_row_was_swept,
            user_who_may_only_read_can_look,
            slow_writer_erases_no_holder_that_came_after_its_read,
            distant_holder_renews_and_releases_while_a_near_waiter_keeps_changing_its_row,
            server_that_takes_longer_than_a_request_to_connect_to_is_reached,
            clients_whose_clocks_differ_by_minutes_take_turns,
            connections_do_not_grow_with_the_locks,
            connections_do_not_grow_with_the_runtimes,
            paused_clock_skips_no_host,
            first_host_that_takes_writes_is_used,
        );
        sql_cases!(
            $server:
            promoted_replica_that_lacks_a_grant_is_quiet_for_the_longest_lease,
            survivor_lengthens_the_quiet_period_to_a_lease_that_the_replica_never_saw,
            clock_that_jumps_forward_begins_a_quiet_period,
        );
    };
    ($server:ty: $($case:ident,)*) => {$(
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        async fn $case() {
            super::$case::<$server>().await;
        }
    )*};
}

#[cfg(feature = "mysql")]
mod mysql;
#[cfg(feature = "postgres")]
mod postgres;
mod quiet;

/// Percent-encoded in URLs.
const PASSWORD: &str = "s3cret/@ +";

/// Longer than a write that starts a lease may take to reach the server unforeseen.
const LATE: Duration = ms(700);

/// All rows but the mark, which never ends.
const KEY_ROWS: &str = "lock_runtime_locks WHERE ends_at < 9223372036854775807";

/// What the cases need of a server.
trait Database: std::ops::DerefMut<Target = Server> + Sized {
    /// The store's page in the manual.
    const MANUAL: &str;
    const SCHEMA: &str;
    /// Creates the user `shop`, who has [`PASSWORD`] and may log in, but not create tables.
    const ADD_USER: &str;
    /// Creates the user `client`, who needs a certificate and may do anything.
    const ADD_CERTIFIED_USER: &str;
    /// Keeps `shop` from logging in.
    const BAR_USER: &str;
    const MAKE_READ_ONLY: &str;
    /// Makes a replica the primary.
    const PROMOTE: &str;

    fn start() -> Self;
    fn with_tls(certificates: &Certificates) -> Self;
    fn without_tls() -> Self {
        Self::start()
    }
    fn with_clock_file() -> Self;
    /// A server that can have replicas.
    fn primary() -> Self;
    fn replica_of(source: SocketAddr) -> Self;
    fn url_of(user: &str, hosts: &str) -> String;
    fn url(&self) -> String;
    fn run(&self, sql: &str) -> String;
    fn crash(&mut self);

    fn url_through(&self, proxy: &Proxy) -> String {
        self.url().replace(&self.address().to_string(), &proxy.address().to_string())
    }

    fn rows(&self, prefix: &str) -> usize {
        self.run(&format!("SELECT count(*) FROM {KEY_ROWS} AND name LIKE '{prefix}%'")).parse().unwrap()
    }
}

fn builder(url: impl AsRef<str>) -> Builder {
    LockManager::builder(url.as_ref()).wait(PATIENCE).lease(LONG_LEASE).request_timeout(PATIENCE)
}

async fn connect(url: impl AsRef<str>) -> LockManager {
    builder(url).connect().await.unwrap()
}

async fn assert_wrong_setting(builder: Builder, cause: &str) {
    let error = builder.connect().await.map(drop).unwrap_err();
    assert!(matches!(error, ConnectError::Setting { .. }) && error.to_string().contains(cause), "{error:?}");
    assert!(!format!("{error} {error:?}").contains("s3cret"), "{error:?}");
}

/// Matches a statement about the key `key`.
fn naming_the_key() -> impl Fn(&[u8]) -> bool + Send {
    let (plain, hexadecimal) = (containing("lock:key"), containing("6c6f636b3a6b6579"));
    move |bytes| plain(bytes) || hexadecimal(bytes)
}

fn documented_rights<D: Database>() -> &'static str {
    D::MANUAL.split("```sql\n").nth(1).unwrap().split("```").next().unwrap()
}

async fn clients_that_start_together_create_the_tables_once<D: Database>() {
    let (server, room) = (D::start(), Room::default());
    let proxy = Proxy::start(server.address());
    for _ in 0..3 {
        let managers = join_all((0..5).map(|_| connect(server.url_through(&proxy)))).await;
        run_all(managers.iter().map(|manager| manager.lock("k").run(room.visit(ms(5))))).await;
        join_all(managers.iter().map(|manager| manager.shutdown(PATIENCE))).await;
        drop(managers);
        eventually("the clients are gone", async || proxy.open_connections() == 0).await;
        // One at a time, which cannot deadlock with a sweep that the server has yet to finish.
        server.run("DROP TABLE lock_runtime_locks");
        server.run("DROP TABLE lock_runtime_state");
    }
    assert_eq!(room.most(), 1);
    assert_rising(&room.tokens());
}

async fn user_who_may_not_create_tables_is_told_and_works_with_the_documented_rights<D: Database>() {
    let server = D::start();
    server.run(D::ADD_USER);
    let shop = || builder(D::url_of("shop", &server.address().to_string())).password(PASSWORD);
    assert_wrong_setting(shop(), "docs/stores/").await;

    server.run(D::SCHEMA);
    server.run(documented_rights::<D>());
    let manager = shop().connect().await.unwrap();
    assert_enters(manager.lock("k")).await;
    let health = manager.health().await;
    assert!(health.is_ready() && !format!("{health:?}").contains("timeline"), "{health:?}");
    eventually("the row is swept", async || server.rows("") == 0).await;
}

async fn wrong_login_is_a_wrong_setting_and_the_provider_is_asked_on_every_connect<D: Database>() {
    let server = D::start();
    server.run(&[D::ADD_USER, D::SCHEMA, documented_rights::<D>()].concat());
    let proxy = Proxy::start(server.address());
    let url = |user| D::url_of(user, &proxy.address().to_string());
    assert_wrong_setting(builder(url("shop:s3cret")), "shop").await;
    assert_wrong_setting(builder(url("shop")), "password").await;
    assert_wrong_setting(builder(server.url() + "_missing"), "_missing").await;
    assert_enters(connect(url("shop:s3cret%2F%40%20+")).await.lock("k")).await;

    let asked = Arc::new(AtomicUsize::new(0));
    let counter = asked.clone();
    let provider = move || {
        counter.fetch_add(1, Relaxed);
        async { Ok(Credentials::new("shop", PASSWORD)) }
    };
    let manager = builder(url("nobody")).credentials(provider).connect().await.unwrap();
    let before = asked.load(Relaxed);
    proxy.disconnect();
    assert_enters(manager.lock("k")).await;
    assert!(asked.load(Relaxed) > before);

    server.run(D::BAR_USER);
    assert_wrong_setting(builder(url("shop")).password(PASSWORD), "").await;
}

async fn sslmode_checks_what_it_says<D: Database>() {
    let (ours, strangers) = (Certificates::generate(), Certificates::generate());
    let server = D::with_tls(&ours);
    let with = |query: &str| builder(format!("{}?{query}", server.url()));
    for builder in [
        with(""),
        with("sslmode=require"),
        with("ssl-mode=REQUIRED"),
        with("").tls_ca(&ours.ca),
        with("sslmode=verify-ca").tls_ca(&ours.ca),
        with("ssl-mode=VERIFY_IDENTITY").tls_ca(&ours.ca),
    ] {
        assert_enters(builder.connect().await.unwrap().lock("k")).await;
    }
    for builder in
        [with("sslmode=verify-full"), with("sslmode=verify-ca"), with("sslmode=require").tls_ca(&strangers.ca)]
    {
        assert_wrong_setting(builder, "not trusted").await;
    }
    assert_wrong_setting(with("sslmode=yes"), "verify-full").await;
    assert_wrong_setting(with("").tls_ca(server.dir().join("missing")), "tls_ca").await;

    server.run(D::ADD_CERTIFIED_USER);
    let client = || builder(D::url_of("client", &server.address().to_string())).tls_ca(&ours.ca);
    assert_wrong_setting(client(), "").await;
    assert_enters(client().tls_identity(&ours.client.cert, &ours.client.key).connect().await.unwrap().lock("k")).await;

    let plain = D::without_tls();
    assert_wrong_setting(builder(plain.url() + "?sslmode=require"), "does not support TLS").await;
}

async fn holder_and_tokens_survive_a_crash<D: Database>() {
    let mut server = D::start();
    let (a, b) = join!(connect(server.url()), connect(server.url()));
    let earlier = assert_enters(b.lock("k")).await;
    let holder = Holder::enter(a.lock("k")).await;
    server.crash();
    server.restart();

    let newcomer = connect(server.url()).await;
    assert_busy(newcomer.lock("k")).await;
    assert!(newcomer.health().await.is_ready(), "a restart begins no quiet period");
    let held = holder.held.token();
    holder.finish().await;
    assert_rising(&[earlier, held, assert_enters(b.lock("k")).await]);
}

async fn tokens_rise_after_a_sweep_with_the_clock_set_back<D: Database>() {
    let server = D::start();
    let (a, b) = join!(connect(server.url()), connect(server.url()));
    // As a clock in the year 2172 would have left it.
    let mut tokens = vec![100_000_000_000_000 * 64];
    server.run("INSERT INTO lock_runtime_locks VALUES ('lock:k', 1, 100000000000000, 0, '')");
    for manager in [&a, &b] {
        tokens.extend([assert_enters(manager.lock("k")).await, assert_enters(manager.lock("k")).await]);
        eventually("the row is swept", async || server.rows("") == 0).await;
    }
    assert_rising(&tokens);
}

async fn row_deleted_under_a_holder_is_a_loss<D: Database>() {
    let server = D::start();
    let manager = connect(server.url()).await;
    let holder = Holder::enter(manager.lock("k").lease(ms(12_000))).await;
    // A renewal that has already read the row puts it back.
    eventually("a renewal misses the row", async || {
        if server.rows("") > 0 {
            server.run("DELETE FROM lock_runtime_locks");
        }
        timeout(ms(500), holder.held.lost()).await.is_ok()
    })
    .await;
    assert_eq!(holder.loss().await, LossReason::Gone);
    assert_unused(&manager, "k").await;
}

async fn batch_of_new_released_and_held_keys_gets_only_the_free_ones<D: Database>() {
    let server = D::start();
    let (a, b) = join!(connect(server.url()), connect(server.url()));
    // Each mix of six keys, since a server's one reply for all must not hide a refusal.
    for mix in 0..64 {
        let state = |index: u32| (mix >> (index / 2 * 2)) % 4;
        let key = |index| format!("{mix}:{index}");
        let mut guards = Vec::new();
        for index in 0..6 {
            match state(index) {
                0 => guards.push(a.lock(key(index)).acquire().await.unwrap()),
                1 => {
                    a.lock(key(index)).run(async {}).await.unwrap();
                    // A call does not wait for a slow release.
                    assert_unused(&a, &key(index)).await;
                }
                _ => {}
            }
        }
        let entered = join_all((0..6).map(async |index| b.lock(key(index)).wait(ONCE).run(async {}).await.is_ok()));
        assert_eq!(entered.await, (0..6).map(|index| state(index) != 0).collect::<Vec<_>>());
    }
}

async fn unreadable_record_fails_its_own_key_alone<D: Database>() {
    let server = D::start();
    let manager = connect(server.url()).await;
    server.run("INSERT INTO lock_runtime_locks VALUES ('lock:3', 1, 1, 9000000000000000, 'Z')");
    for (key, outcome) in
        join_all((0..8).map(|key| manager.lock(key).wait(ONCE).run(async {}))).await.iter().enumerate()
    {
        assert_eq!(
            outcome.as_ref().err().map(|error| error.to_string().contains("format 90")),
            (key == 3).then_some(true)
        );
    }
}

async fn batch_of_the_longest_keys_fits<D: Database>() {
    let server = D::start();
    let connect = async || builder(server.url()).prefix("p".repeat(256)).connect().await.unwrap();
    let (a, b) = join!(connect(), connect());
    // Random digits, since a server may compress what it indexes.
    let digits = |_| (0..64).map(|_| format!("{:016x}", rand::random::<u64>())).collect();
    let keys: Vec<String> = (0..2048).map(digits).collect();
    let inside = async {
        assert_eq!(listed(&b, "").await.len(), keys.len());
        assert_busy(b.lock(&keys[0])).await;
    };
    a.lock_all(&keys).wait(ONCE).run(inside).await.unwrap();
}

async fn acquire_that_overtakes_its_own_release_is_not_busy<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    // A manager sends a second batch beside the first only to a server that is some way off.
    proxy.delay(Flow::Replies, ms(1));
    let manager = connect(server.url_through(&proxy) + "?sslmode=disable").await;
    // The first rounds open the connections, without which the acquire is too slow to overtake.
    for _ in 0..5 {
        let guard = manager.lock("key").acquire().await.unwrap();
        let release = proxy.hold_next(Flow::Requests, naming_the_key());
        // The release goes on without its future.
        _ = guard.release().now_or_never();
        release.sprung().await;
        manager.lock("key").wait(ONCE).run(async {}).await.unwrap();
    }
}

async fn release_lands_however_late_it_arrives<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let (a, b) = join!(connect(server.url_through(&proxy) + "?sslmode=disable"), connect(server.url()));
    let guard = a.lock("key").acquire().await.unwrap();
    let release = proxy.hold_next(Flow::Requests, naming_the_key());
    _ = guard.release().now_or_never();
    release.sprung().await;
    // Without replies there is no second try.
    proxy.hold(Flow::Replies);
    sleep(LATE).await;
    release.release();
    assert_unused(&b, "key").await;
}

async fn calls_go_on_when_the_link_becomes_slow<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let (a, b) = join!(connect(server.url_through(&proxy)), connect(server.url()));
    let earlier = a.lock("earlier").acquire().await.unwrap();
    proxy.delay(Flow::Requests, LATE);
    let (guard, ()) = join!(a.lock("k").acquire(), earlier.release());
    let guard = guard.unwrap();
    assert_busy(b.lock("k")).await;
    guard.release().await;
    join!(assert_unused(&b, "earlier"), assert_unused(&b, "k"));
}

async fn distant_holder_renews_and_releases_while_a_near_waiter_keeps_changing_its_row<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let (far, near) = join!(connect(server.url_through(&proxy)), connect(server.url()));
    let guard = far.lock("k").lease(ms(24_000)).acquire().await.unwrap();
    let waiter = spawn(near.lock("k").wait(2 * PATIENCE).run(token()));
    until_waiting(&near, "k", 1).await;
    [Flow::Requests, Flow::Replies].into_iter().for_each(|flow| proxy.delay(flow, ms(300)));

    let mut last = Duration::MAX;
    eventually("the lease is renewed", async || {
        let holder = near.inspect("k").await.unwrap().unwrap().holders.remove(0);
        assert_eq!(holder.token, Some(guard.token()), "the lease ran out");
        let left = holder.lease_left.unwrap();
        left.saturating_sub(std::mem::replace(&mut last, left)) > ms(3000)
    })
    .await;
    let held = guard.token();
    assert!(!guard.is_lost());
    guard.release().await;
    let next = timeout(PROMPTLY + PROMPTLY / 2, waiter).await.expect("the release did not land");
    assert_rising(&[held, next.unwrap().unwrap()]);
}

async fn slow_writer_erases_no_holder_that_came_after_its_read<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let (slow, quick) = join!(connect(server.url_through(&proxy) + "?sslmode=disable"), connect(server.url()));
    let read = async || quick.lock("key").mode(Mode::Read).acquire().await.unwrap();
    let mut readers = vec![read().await];
    // Slow enough to be outpaced from its first lost write on.
    proxy.delay(Flow::Requests, ms(60));
    let mut statement = proxy.hold_next(Flow::Requests, naming_the_key());
    let token = readers[0].token();
    let revocation = spawn(async move { slow.force_release_token("key", token).await });
    for _ in 0..6 {
        statement.sprung().await;
        readers.push(read().await);
        statement = proxy.hold_next(Flow::Requests, naming_the_key());
    }
    statement.release();

    assert_eq!(revocation.await.unwrap().unwrap(), 1);
    let holders = quick.inspect("key").await.unwrap().unwrap().holders;
    let found: Vec<_> = holders.iter().map(|holder| (holder.token.unwrap(), holder.revoked)).collect();
    assert_eq!(found, readers.iter().map(|reader| (reader.token(), reader.token() == token)).collect::<Vec<_>>());
}

async fn late_write_brings_back_no_holder_whose_row_was_swept<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let (slow, quick) = join!(connect(server.url_through(&proxy) + "?sslmode=disable"), connect(server.url()));
    let first = quick.lock("key").mode(Mode::Read).acquire().await.unwrap();
    let second = slow.lock("key").mode(Mode::Read).acquire().await.unwrap();
    // This write has the first reader in it.
    let release = proxy.hold_next(Flow::Requests, naming_the_key());
    _ = second.release().now_or_never();
    release.sprung().await;
    first.release().await;
    eventually("a repeat of the release has landed, and the row is swept", async || server.rows("") == 0).await;
    release.release();
    until_quiet(&proxy).await;
    sleep(LATE).await;
    assert_eq!(quick.inspect("key").await.unwrap(), None);
    assert_enters(quick.lock("key")).await;
}

async fn user_who_may_only_read_can_look<D: Database>() {
    let server = D::start();
    let service = builder(server.url()).lease(LONG_LEASE / 2).connect().await.unwrap();
    let _guard = service.lock("k").acquire().await.unwrap();
    server.run(D::ADD_USER);
    server.run("GRANT SELECT ON lock_runtime_locks TO shop; GRANT SELECT ON lock_runtime_state TO shop");
    // Its lease is longer than any on record.
    let operator = builder(D::url_of("shop", &server.address().to_string())).password(PASSWORD);
    let operator = operator.connect().await.unwrap();
    assert_eq!(listed(&operator, "").await, ["k"]);
    assert!(operator.health().await.is_ready());
    assert_matches!(operator.lock("other").wait(ONCE).run(never_runs()).await, Err(LockError::Unavailable { .. }));
}

async fn server_that_takes_longer_than_a_request_to_connect_to_is_reached<D: Database>() {
    let server = D::start();
    let (near, proxy) = (connect(server.url()).await, Proxy::start(server.address()));
    [Flow::Requests, Flow::Replies].into_iter().for_each(|flow| proxy.delay(flow, ms(300)));
    let far = builder(server.url_through(&proxy)).request_timeout(ms(3000)).connect_lazy().unwrap();
    let guard = far.lock("k").acquire().await.unwrap();
    assert_busy(near.lock("k")).await;
    guard.release().await;
    eventually("the key is free", async || near.inspect("k").await.unwrap().is_none()).await;
}

async fn clients_whose_clocks_differ_by_minutes_take_turns<D: Database>() {
    let (server, scratch) = (D::start(), Scratch::new());
    let (log, output) = (scratch.path().join("log"), scratch.path().join("output"));
    let _workers = ["-10m", "+0", "+10m"].map(|skew| {
        let mut command = Command::new("faketime");
        command.args([
            "-m",
            "--exclude-monotonic",
            "-f",
            skew,
            env!("CARGO_BIN_EXE_worker"),
            &server.url(),
            "lock:",
            "10s",
        ]);
        command.stdin(Stdio::piped()).stdout(fs::File::options().create(true).append(true).open(&output).unwrap());
        let mut worker = Process::spawn(&mut command).unwrap();
        // Fair calls are not handed over inside a process, so each goes to the server.
        let calls = format!("k, fair, for=50ms, log={}\n", log.display()).repeat(15);
        worker.child().stdin.as_mut().unwrap().write_all(calls.as_bytes()).unwrap();
        worker
    });
    let outcomes = || -> Vec<String> {
        let is_outcome = |line: &&str| *line != "ready" && !line.starts_with("entered");
        fs::read_to_string(&output).unwrap().lines().filter(is_outcome).map(String::from).collect()
    };
    for call in 0..45 {
        eventually(&format!("call {call} ends"), async || outcomes().len() > call).await;
    }
    assert_eq!(outcomes(), ["done"; 45]);
    let tokens: Vec<i64> = fs::read_to_string(&log).unwrap().lines().flat_map(str::parse).collect();
    assert_eq!(tokens.len(), 45, "an update was lost");
    assert_rising(&tokens);
}

async fn connections_do_not_grow_with_the_locks<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let manager = connect(server.url_through(&proxy)).await;
    let guards = join_all((0..3000).map(async |key| manager.lock(key).acquire().await.unwrap())).await;
    assert_eq!(listed(&manager, "").await.len(), 3000);
    eventually("six connections are enough", async || proxy.open_connections() <= 6).await;
    drop(guards);
    eventually("the rows are swept", async || server.rows("") == 0).await;
    assert!(proxy.connections() < 40, "{} connections were made", proxy.connections());
}

async fn connections_do_not_grow_with_the_runtimes<D: Database>() {
    let server = D::start();
    let proxy = Proxy::start(server.address());
    let manager = connect(server.url_through(&proxy)).await;
    let (entered, mut entries) = tokio::sync::mpsc::unbounded_channel();
    let (_running, end) = tokio::sync::watch::channel(());
    for key in 0..12 {
        let (manager, entered, mut end) = (manager.clone(), entered.clone(), end.clone());
        thread::spawn(move || {
            runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
                _ = entered.send(manager.lock(key).run(async {}).await);
                _ = end.changed().await;
            });
        });
        soon("a call ends", entries.recv()).await.unwrap().unwrap();
    }
    eventually("six connections are enough", async || proxy.open_connections() <= 6).await;
}

async fn paused_clock_skips_no_host<D: Database>() {
    let server = D::start();
    let second = Proxy::start(server.address());
    let hosts = format!("{},{}", server.address(), second.address());
    let manager = connect(server.url().replace(&server.address().to_string(), &hosts)).await;
    let call = move || {
        let runtime = runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        runtime.block_on(manager.lock("k").run(async {}))
    };
    spawn_blocking(call).await.unwrap().unwrap();
    assert_eq!(second.connections(), 0);
}

async fn first_host_that_takes_writes_is_used<D: Database>() {
    let (closed, replica, primary) = (Port::reserve(), D::start(), D::start());
    replica.run(D::MAKE_READ_ONLY);
    assert_matches!(builder(replica.url()).connect().await.map(drop), Err(ConnectError::Unreachable { .. }));
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let hosts =
        format!("{},{},{},{}", closed.address(), mute.local_addr().unwrap(), replica.address(), primary.address());
    let _guard =
        connect(primary.url().replace(&primary.address().to_string(), &hosts)).await.lock("k").acquire().await.unwrap();
    assert_eq!(primary.rows(""), 1);
}
