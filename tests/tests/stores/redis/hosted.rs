//! Logins, ACLs and servers that refuse commands. The conformance suite here runs without `INFO`, `TIME`,
//! `WAIT` and channels.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use lock_runtime::{ConnectError, store::Credentials};
use lock_tests::{Proxy, Redis, Scratch};

use super::drill::*;
use crate::suite::{Fixture, conformance};

conformance!(start, processes, leases);

const BARE: &str = "resetchannels -info -time -wait -publish -subscribe -ping";

fn start() -> Fixture {
    let (redis, url) = with_user("*case", BARE);
    Fixture::new(url).entries(move |prefix| redis.count_keys(prefix))
}

/// A server, and the URL for a user that has the manual's rules for `prefix`, and then `more`.
fn with_user(prefix: &str, more: &str) -> (Redis, String) {
    let redis = Redis::with_config(&format!("user locks on >secret {} {more}", documented_rules(prefix)), &[]);
    let url = format!("redis://locks:secret@{}", redis.address());
    (redis, url)
}

#[tokio::test(flavor = "multi_thread")]
async fn documented_rules_deny_nothing_that_locks_use() {
    let (redis, url) = with_user("app:", "");
    let (first, second) = join!(builder(&url).prefix("app:").connect(), builder(&url).prefix("app:").connect());
    let (first, second) = (first.unwrap(), second.unwrap());
    let holder = Holder::enter(first.lock("k")).await;
    let rival = Rival::of(&holder, &second);
    until_waiting(&first, "k", 1).await;
    assert_eq!(listed(&first, "").await, ["k"]);
    sleep(LEASE / 2).await;
    first.force_release("k").await.unwrap();
    rival.enters().await;
    assert_eq!(warnings(&first).await, "");
    assert_eq!(redis.query::<Vec<redis::Value>>(&["ACL", "LOG"]), []);
    assert_wrong_setting(builder(&url), "ACL line").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn health_lists_what_the_server_refuses() {
    let (_redis, url) = with_user("lock:", BARE);
    let manager = connect(&url).await;
    eventually("all three are listed", async || {
        let warnings = warnings(&manager).await;
        ["refuses INFO", "refuses WAIT", "waiters poll"].iter().all(|words| warnings.contains(words))
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn holder_survives_a_snapshot_without_info() {
    let (mut redis, url) = with_user("lock:", BARE);
    let manager = connect(&url).await;
    redis.query::<()>(&["SAVE"]);
    let holder = Holder::enter(manager.lock("k").lease(RESTART_LEASE)).await;
    redis.restart();
    assert_refused(&manager, &["older data", "quiet_period=off"]).await;
    let newcomer = connect(&url).await;
    Rival::of(&holder, &newcomer).follows(holder, &newcomer).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn commands_that_were_renamed_away_are_done_without() {
    let lines = ["INFO", "TIME", "WAIT", "PUBLISH", "SUBSCRIBE"].map(|name| format!("rename-command {name} \"\"\n"));
    let redis = Redis::with_config(&lines.concat(), &[]);
    let (first, second) = connect_two(&redis.url()).await;
    let holder = Holder::enter(first.lock("k")).await;
    Rival::of(&holder, &second).follows(holder, &second).await;
    eventually("the missing pushes are listed", async || warnings(&second).await.contains("waiters poll")).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn credentials_are_asked_for_on_every_connect() {
    let redis = Redis::with_config("user app on >token0 ~* &* +@all", &[]);
    let version = Arc::new(AtomicU32::new(0));
    let current = version.clone();
    let provider = move || std::future::ready(Ok(Credentials::new("app", format!("token{}", current.load(SeqCst)))));
    let manager = builder(&redis.url()).credentials(provider).connect().await.unwrap();
    let holder = Holder::enter(manager.lock("k")).await;
    redis.query::<()>(&["ACL", "SETUSER", "app", "resetpass", ">token1"]);
    version.store(1, SeqCst);
    assert!(redis.query::<u32>(&["CLIENT", "KILL", "USER", "app"]) > 0);
    assert_enters(manager.lock("other")).await;
    holder.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn wrong_logins_and_urls_are_named() {
    let (open, closed) = (Redis::start(), Redis::with(&["--requirepass", "p@ss/word"]));
    let (open, closed) = (open.address(), closed.address());
    assert_enters(connect(&format!("redis://:p%40ss%2Fword@{closed}")).await.lock("k")).await;
    for (url, words) in [
        (format!("redis://{closed}"), "give a password"),
        (format!("redis://:hunter2@{closed}"), "refused the username or password"),
        (format!("redis://:hunter2@{open}"), "has no password"),
        (format!("redis://{open}/99"), "database number"),
        (format!("redis://{open}/locks"), "database number"),
        (format!("redis://{open}/1?db=2"), "differ"),
        (format!("redis://{open},{closed}"), "takes one host"),
        (format!("redis://{open}?replica_ack=maybe"), "replica_ack"),
        (format!("redis://{open}?sentinel_password=hunter2"), "no setting \"sentinel_password\""),
        ("redis+unix://redis.sock".to_owned(), "three slashes"),
    ] {
        assert_wrong_setting(builder(&url), words).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn socket_and_port_reach_the_same_locks_and_databases_keep_them_apart() {
    let dir = Scratch::new();
    let socket = dir.path().join("redis.sock").display().to_string();
    let redis = Redis::with(&["--unixsocket", &socket]);
    let urls = [format!("redis+unix://{socket}?db=2"), format!("{}/2", redis.url()), redis.url()];
    let managers = join_all(urls.iter().map(|url| connect(url))).await;
    let holder = Holder::enter(managers[0].lock("k")).await;
    assert_busy(managers[1].lock("k")).await;
    assert_enters(managers[2].lock("k")).await;
    holder.finish().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn server_with_32_bits_is_refused() {
    let redis = Redis::start();
    let proxy = Proxy::start(redis.address());
    proxy.reword("arch_bits:64", "arch_bits:32");
    assert_wrong_setting(builder(&format!("redis://{}", proxy.address())), "32-bit").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn server_with_too_many_clients_is_not_a_wrong_setting() {
    let redis = Redis::start();
    let _only_client = {
        let mut connection = redis.connection();
        redis::cmd("CONFIG").arg(("SET", "maxclients", 1)).exec(&mut connection).unwrap();
        connection
    };
    // Its answer is often lost in the reset that follows it.
    eventually("the server's answer arrives", async || {
        let error = builder(&format!("{}/1", redis.url())).connect().await.unwrap_err();
        assert!(!matches!(error, ConnectError::Setting { .. }), "{error}");
        error.to_string().contains("max number of clients")
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn server_with_too_many_clients_does_not_count_as_refusing_pushes() {
    let redis = Redis::start();
    let (manager, mut admin) = (connect(&redis.url()).await, redis.connection());
    let mut run = |words: &[&str]| redis::Cmd::new().arg(words).query::<redis::Value>(&mut admin).unwrap();
    eventually("it has subscribed", async || redis.info("pubsub_channels") == Some(1)).await;
    run(&["CONFIG", "SET", "maxclients", "1"]);
    run(&["CLIENT", "KILL", "TYPE", "pubsub"]);
    eventually("it has been turned away several times", async || {
        assert_eq!(warnings(&manager).await, "");
        let statistics: redis::InfoDict = redis::from_redis_value(run(&["INFO", "stats"])).unwrap();
        statistics.get("rejected_connections") >= Some(8)
    })
    .await;
}
