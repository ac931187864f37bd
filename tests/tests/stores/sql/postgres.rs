//! `postgres://`, directly and behind PgBouncer.

use std::net::SocketAddr;

use lock_tests::{Certificates, Flow, PgBouncer, Postgres, Proxy, containing};

use super::{Database, KEY_ROWS, Pair, assert_quiet, assert_wrong_setting, builder, connect};
use crate::suite::{Fixture, conformance, tools::*};

conformance!(start, processes, leases, links);
sql_cases!(Postgres);

fn start() -> Fixture {
    let server = Postgres::start();
    Fixture::new(server.url()).address(server.address()).entries(move |prefix| server.rows(prefix))
}

impl Database for Postgres {
    const MANUAL: &str = include_str!("../../../../docs/stores/postgres.md");
    const SCHEMA: &str = include_str!("../../../../lock-runtime/src/store/sql/postgres/schema.sql");
    const ADD_USER: &str = "CREATE USER shop PASSWORD 's3cret/@ +'; REVOKE CREATE ON SCHEMA public FROM PUBLIC;";
    const ADD_CERTIFIED_USER: &str = "CREATE USER client SUPERUSER";
    const BAR_USER: &str = "ALTER USER shop NOLOGIN";
    const MAKE_READ_ONLY: &str = "ALTER DATABASE postgres SET default_transaction_read_only = on";
    const PROMOTE: &str = "SELECT pg_promote()";

    fn start() -> Self {
        // Grants must be durable although the application's own writes are not.
        Self::with(&["synchronous_commit=off", "wal_writer_delay=10s"], &[])
    }

    fn with_tls(Certificates { ca, server, .. }: &Certificates) -> Self {
        Self::with(&["ssl=on"], &[("ssl_ca_file", ca), ("ssl_cert_file", &server.cert), ("ssl_key_file", &server.key)])
    }

    fn with_clock_file() -> Self {
        Self::with_clock_file()
    }

    fn primary() -> Self {
        Self::start()
    }

    fn replica_of(source: SocketAddr) -> Self {
        Self::replica_of(source)
    }

    fn url_of(user: &str, hosts: &str) -> String {
        format!("postgresql://{user}@{hosts}/postgres")
    }

    fn url(&self) -> String {
        self.url()
    }

    fn run(&self, sql: &str) -> String {
        self.query(sql)
    }

    fn crash(&mut self) {
        self.crash();
    }
}

#[tokio::test]
async fn waiter_is_woken_by_push_and_does_not_poll_quickly() {
    let server = Postgres::start();
    let proxy = Proxy::start(server.address());
    let (a, b) = join!(connect(server.url()), connect(server.url_through(&proxy)));
    // A place lapses if its waiter stalls for a second, and then no push is due.
    eventually("a release is pushed", async || {
        let guard = a.lock("k").acquire().await.unwrap();
        let waiter = spawn(b.lock("k").run(async {}));
        until_waiting(&a, "k", 1).await;
        // A client that polled would send something every 50 ms.
        until_quiet(&proxy).await;

        let push = proxy.hold_next(Flow::Replies, containing("lock_runtime_"));
        guard.release().await;
        waiter.await.unwrap().unwrap();
        push.has_sprung()
    })
    .await;
}

#[tokio::test]
async fn spare_connections_are_kept_in_use() {
    let server = Postgres::start();
    let manager = connect(server.url() + "?pgbouncer=true").await;
    let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'lock-runtime'";
    eventually("there are three", async || {
        join_all((0..3).map(async |_| manager.inspect("k").await.unwrap())).await;
        server.query(sessions) == "3"
    })
    .await;
    let unused = format!("{sessions} AND query_start < '{}'", server.query("SELECT now()"));
    eventually("each is used again", async || server.query(&unused) == "0").await;
}

#[tokio::test]
async fn grant_that_waited_for_a_sweep_is_above_the_swept_tokens() {
    let server = Arc::new(Postgres::start());
    let manager = connect(server.url()).await;
    // As a clock in the year 2172 would have left it. The manager's own sweep stays away from a held row.
    server.query("INSERT INTO lock_runtime_locks VALUES ('lock:k', 1, 100000000000000, 9000000000000000, '')");
    // It commits once the manager waits for it.
    let sweep = "SET statement_timeout = '60s';
        DELETE FROM lock_runtime_locks; UPDATE lock_runtime_state SET floor = 100000000000000;
        DO $$ BEGIN WHILE NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted) LOOP
            PERFORM pg_sleep(0.01);
        END LOOP; END $$";
    let sweeper = server.clone();
    let sweep = tokio::task::spawn_blocking(move || sweeper.query(sweep));
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    eventually("the sweep is under way", async || server.query(sleeping) == "1").await;
    assert_rising(&[100_000_000_000_000 * 64, assert_enters(manager.lock("k")).await]);
    sweep.await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn contention_fails_no_call_where_transactions_are_serializable() {
    let (server, room) = (Postgres::with(&["default_transaction_isolation=serializable"], &[]), Room::default());
    let managers = join_all((0..4).map(|_| connect(server.url()))).await;
    run_all((0..40).map(|call| managers[call % 4].lock("k").fair(true).run(room.visit(ONCE)))).await;
    assert_eq!(room.most(), 1);
    eventually("the row is swept", async || server.rows("") == 0).await;
    assert!(!server.log().contains("could not serialize"), "{}", server.log());
}

#[tokio::test]
async fn pasted_url_works_and_may_name_a_schema() {
    let certificates = Certificates::generate();
    let server = Postgres::with_tls(&certificates);
    server.query("CREATE SCHEMA locks; CREATE USER shop SUPERUSER PASSWORD 'pw'");
    let url = format!(
        "postgresql:///postgres?host=localhost&port={}&user=shop&password=pw&sslmode=verify-full&sslrootcert={}\
         &channel_binding=require&connect_timeout=10&application_name=shop&options=-c%20search_path%3Dlocks",
        server.port(),
        certificates.ca.display(),
    );
    let _guard = connect(url).await.lock("k").acquire().await.unwrap();
    assert_eq!(server.query(&format!("SELECT encode(name, 'escape') FROM locks.{KEY_ROWS}")), "lock:k");
}

#[tokio::test]
async fn health_names_a_pooler_that_drops_pushes_and_a_server_that_does_not_sync() {
    let server = Postgres::with(&["fsync=off"], &[]);
    let pooler = PgBouncer::start(&server);
    let (direct, pooled) = join!(connect(server.url()), connect(pooler.url()));
    let problems = async |manager: &LockManager| format!("{:?}", manager.health().await.warnings);
    eventually("the pooler is noticed", async || problems(&pooled).await.contains("LISTEN")).await;
    let problems = problems(&direct).await;
    assert!(problems.contains("fsync") && !problems.contains("LISTEN"), "{problems}");
}

#[tokio::test]
async fn nothing_is_granted_and_no_sessions_pile_up_while_the_synchronous_replica_is_down() {
    let server = Postgres::with(&["synchronous_standby_names=absent"], &[]);
    server.query(&format!("SET synchronous_commit = off; {}", Postgres::SCHEMA));
    let manager = builder(server.url()).request_timeout(ms(4000)).connect().await.unwrap();
    for key in [0, 0, 1] {
        assert_matches!(manager.lock(key).wait(ms(1500)).run(never_runs()).await, Err(LockError::Unavailable { .. }));
    }
    // The server ends such a wait with a mere warning.
    let options = "?options=-c%20statement_timeout%3D500%20-c%20client_min_messages%3Derror";
    let impatient = builder(server.url() + options).connect_lazy().unwrap();
    assert_matches!(impatient.lock(2).wait(ms(1500)).run(never_runs()).await, Err(LockError::Unavailable { .. }));
    let waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query LIKE 'CALL%'";
    eventually("no session waits for the replica", async || server.query(waiting) == "0").await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn pooled_connection_that_reaches_a_promoted_replica_is_granted_nothing() {
    let pair = Pair::<Postgres>::start();
    let pooler = PgBouncer::in_front_of(pair.front.port());
    let (direct, pooled) = join!(connect(pair.primary.url()), connect(pooler.url()));
    assert_enters(pooled.lock("other")).await;
    pair.begin_to_lag().await;
    let _guard = direct.lock("k").acquire().await.unwrap();
    pair.fail_over();
    assert_quiet(&pooled, "failover").await;
}

#[tokio::test]
async fn server_that_hides_its_timeline_works_and_health_says_so() {
    let server = Postgres::start();
    server.query(&[Postgres::ADD_USER, Postgres::SCHEMA, super::documented_rights::<Postgres>()].concat());
    server.query("REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC");
    let admin = connect(server.url()).await;
    let shop = connect(Postgres::url_of("shop:s3cret%2F%40%20+", &server.address().to_string())).await;
    assert_enters(shop.lock("k")).await;
    assert!(format!("{:?}", shop.health().await.warnings).contains("timeline"));
    assert!(admin.health().await.is_ready());
}

#[tokio::test]
async fn role_with_its_own_schema_gets_a_second_lock_table_only_on_purpose() {
    let server = Postgres::start();
    for role in ["ann", "bob"] {
        server.query(&format!("CREATE USER {role} PASSWORD 'pw'; CREATE SCHEMA AUTHORIZATION {role}"));
    }
    let url = |role| Postgres::url_of(&format!("{role}:pw"), &server.address().to_string());
    let _ann = connect(url("ann")).await;
    assert_wrong_setting(builder(url("bob")), "search_path%3Dann").await;
    assert_enters(connect(url("bob") + "?options=-c%20search_path%3Dbob").await.lock("k")).await;
}

#[tokio::test]
async fn call_does_not_reenter_through_a_role_that_has_other_tables() {
    let server = Postgres::start();
    let [ann, bob] = ["ann", "bob"].map(|role| {
        server.query(&format!("CREATE USER {role} PASSWORD 'pw'; CREATE SCHEMA AUTHORIZATION {role}"));
        server.query(&format!("SET ROLE {role}; {}", Postgres::SCHEMA));
        Postgres::url_of(&format!("{role}:pw"), &server.address().to_string())
    });
    let (ann, bob, rival) = join!(connect(ann), connect(&bob), connect(&bob));
    let _guard = rival.lock("k").acquire().await.unwrap();
    let inner = ann.lock("k").run(bob.lock("k").wait(ONCE).run(never_runs())).await.unwrap();
    assert_matches!(inner, Err(LockError::Busy { .. }));
}

mod pgbouncer {
    use super::*;

    conformance!(start, processes, leases);

    fn start() -> Fixture {
        let server = Postgres::start();
        let pooler = PgBouncer::start(&server);
        Fixture::new(pooler.url()).keep(pooler).entries(move |prefix| server.rows(prefix))
    }
}
