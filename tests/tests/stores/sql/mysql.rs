//! `mysql://`, on MariaDB or MySQL.

use std::net::SocketAddr;

use lock_tests::{Certificates, MySql};

use super::{Database, KEY_ROWS, assert_quiet, assert_wrong_setting, builder, connect};
use crate::suite::{Fixture, conformance, tools::*};

conformance!(start, processes, leases, links);
sql_cases!(MySql);

fn start() -> Fixture {
    let server = MySql::start();
    Fixture::new(server.url()).address(server.address()).entries(move |prefix| server.rows(prefix))
}

impl Database for MySql {
    const MANUAL: &str = include_str!("../../../../docs/stores/mysql.md");
    const SCHEMA: &str = include_str!("../../../../lock-runtime/src/store/sql/mysql/schema.sql");
    const ADD_USER: &str = "CREATE USER shop IDENTIFIED BY 's3cret/@ +'; GRANT SELECT ON app.* TO shop;";
    const ADD_CERTIFIED_USER: &str = "CREATE USER client REQUIRE X509; GRANT ALL ON app.* TO client";
    const BAR_USER: &str = "ALTER USER shop ACCOUNT LOCK";
    const MAKE_READ_ONLY: &str = "SET GLOBAL read_only = 1";
    const PROMOTE: &str = "STOP REPLICA; SET GLOBAL read_only = 0";

    fn start() -> Self {
        // A session must undo these, or make do with them.
        Self::with(&["sql-mode=", "autocommit=0", "transaction-isolation=SERIALIZABLE", "max-allowed-packet=1M"], &[])
    }

    fn with_tls(Certificates { ca, server, .. }: &Certificates) -> Self {
        Self::with(&[], &[("ssl-ca", ca), ("ssl-cert", &server.cert), ("ssl-key", &server.key)])
    }

    fn without_tls() -> Self {
        // The first is for MariaDB, and the second for MySQL.
        Self::with(&["loose-skip-ssl", "tls-version="], &[])
    }

    fn with_clock_file() -> Self {
        Self::with_clock_file()
    }

    fn primary() -> Self {
        Self::with(&["log-bin=binlog", "binlog-format=ROW"], &[])
    }

    fn replica_of(source: SocketAddr) -> Self {
        Self::replica_of(source)
    }

    fn url_of(user: &str, hosts: &str) -> String {
        format!("mariadb://{user}@{hosts}/app")
    }

    fn url(&self) -> String {
        self.url()
    }

    fn run(&self, sql: &str) -> String {
        self.query(&format!("SET autocommit = 1; {sql}"))
    }

    fn crash(&mut self) {
        self.kill();
    }
}

#[tokio::test]
async fn url_without_a_database_is_a_wrong_setting() {
    let closed = lock_tests::Port::reserve();
    assert_wrong_setting(builder(format!("mysql://shop:s3cret@{}/", closed.address())), "names no database").await;
}

#[tokio::test]
async fn demoted_primary_grants_nothing_even_to_an_administrator() {
    let server = MySql::start();
    let manager = connect(server.url()).await;
    assert_enters(manager.lock("k")).await;
    server.run(MySql::MAKE_READ_ONLY);
    let refusal = manager.lock("k").wait(ONCE).run(never_runs()).await.unwrap_err();
    assert!(refusal.to_string().contains("read-only"), "{refusal}");
}

#[tokio::test]
async fn open_connection_that_reaches_another_server_is_granted_nothing() {
    let server = MySql::start();
    let manager = connect(server.url()).await;
    assert_enters(manager.lock("k")).await;
    // This is all that a client sees when a proxy moves its connection.
    server.run("SET GLOBAL server_id = 2");
    assert_quiet(&manager, "failover").await;
}

#[tokio::test]
async fn replica_that_only_innodb_calls_read_only_is_passed_over() {
    let (replica, primary) = (MySql::with(&["innodb-read-only"], &[]), MySql::start());
    let manager = connect(MySql::url_of("root", &format!("{},{}", replica.address(), primary.address()))).await;
    let _guard = manager.lock("k").acquire().await.unwrap();
    assert_eq!(primary.rows(""), 1);
}

#[tokio::test]
async fn limits_meant_for_people_at_a_prompt_hide_no_row_and_stop_no_sweep() {
    let server = MySql::start();
    server.run("SET GLOBAL sql_select_limit = 1, GLOBAL sql_safe_updates = 1, GLOBAL max_join_size = 2");
    let (a, b) = join!(connect(server.url()), connect(server.url()));
    let guards = join_all((0..100).map(async |key| a.lock(key).acquire().await.unwrap())).await;
    for refusal in join_all((0..100).map(|key| b.lock(key).wait(ONCE).run(never_runs()))).await {
        assert_matches!(refusal, Err(LockError::Busy { .. }));
    }
    drop(guards);
    let rows = format!("SET sql_big_selects = 1; SELECT count(*) FROM {KEY_ROWS}");
    eventually("the rows are swept", async || server.run(&rows) == "0").await;
}

#[tokio::test]
async fn health_names_a_server_that_does_not_sync() {
    let server = MySql::with(&["innodb-flush-log-at-trx-commit=2", "log-bin=binlog", "sync-binlog=0"], &[]);
    let socket = format!("mysql://root@/app?charset=utf8mb4&socket={}/data/socket", server.dir().display());
    let warnings = connect(socket).await.health().await.warnings;
    assert!(warnings[0].problem.contains("innodb_flush_log_at_trx_commit"), "{warnings:?}");
    assert!(warnings[1].problem.contains("sync_binlog"), "{warnings:?}");
}
