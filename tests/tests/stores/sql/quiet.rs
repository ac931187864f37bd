//! The quiet period after a failover, or a jump of the server's clock.

use std::time::SystemTime;

use lock_runtime::store::HealthState;

use super::*;

/// A primary and its asynchronous replica.
pub struct Pair<D> {
    pub primary: D,
    replica: D,
    replication: Proxy,
    /// Leads to whichever is the primary.
    pub front: Proxy,
}

impl<D: Database> Pair<D> {
    pub fn start() -> Self {
        let primary = D::primary();
        let (replication, front) = (Proxy::start(primary.address()), Proxy::start(primary.address()));
        Self { replica: D::replica_of(replication.address()), primary, replication, front }
    }

    fn url(&self) -> String {
        self.primary.url_through(&self.front)
    }

    /// The replica gets all that has been written so far, and nothing more.
    pub async fn begin_to_lag(&self) {
        self.primary.run("CREATE TABLE caught_up (id integer)");
        let tables = "SELECT count(*) FROM information_schema.tables WHERE table_name = 'caught_up'";
        eventually("the replica catches up", async || self.replica.run(tables) == "1").await;
        self.replication.cut();
        eventually("the replica is cut off", async || self.replication.open_connections() == 0).await;
    }

    pub fn fail_over(&self) {
        self.replica.run(D::PROMOTE);
        self.front.redirect(self.replica.address());
        self.front.disconnect();
    }
}

/// Asks for the key `k` until the refusal names `event`. Returns the end of the quiet period.
pub async fn assert_quiet(manager: &LockManager, event: &str) -> SystemTime {
    eventually("the refusal names its cause", async || {
        let refusal = manager.lock("k").wait(ONCE).run(never_runs()).await.unwrap_err();
        assert_matches!(refusal, LockError::Unavailable { .. });
        [event, "quiet_period=off"].iter().all(|text| refusal.to_string().contains(text))
    })
    .await;
    match manager.health().await.state {
        HealthState::Quiet { until, cause } if cause.contains(event) => until,
        other => panic!("{other:?}"),
    }
}

pub async fn promoted_replica_that_lacks_a_grant_is_quiet_for_the_longest_lease<D: Database>() {
    let (pair, lease) = (Pair::<D>::start(), ms(15_000));
    let old = builder(pair.url()).lease(lease).connect().await.unwrap();
    // This holder stays with the old primary, so the newcomer has only the database to go by.
    let stranded = builder(pair.primary.url()).lease(lease).connect().await.unwrap();
    let kept = old.lock("kept").acquire().await.unwrap();
    pair.begin_to_lag().await;
    let lost = stranded.lock("k").acquire().await.unwrap();
    let failed_at = SystemTime::now();
    pair.fail_over();

    let newcomer = builder(pair.url()).lease(ms(3000)).connect().await.unwrap();
    assert!(assert_quiet(&newcomer, "failover").await >= failed_at + lease);
    assert_enters(builder(pair.url()).lease(lease).quiet_period(false).connect().await.unwrap().lock("other")).await;
    assert_rising(&[lost.token(), newcomer.lock("k").wait(lease + PATIENCE).run(token()).await.unwrap()]);
    assert!(SystemTime::now() >= failed_at + lease && newcomer.health().await.is_ready());
    assert!(!kept.is_lost(), "renewals go on");
}

pub async fn survivor_lengthens_the_quiet_period_to_a_lease_that_the_replica_never_saw<D: Database>() {
    let pair = Pair::<D>::start();
    let connect = async || builder(pair.url()).lease(ms(15_000)).connect().await.unwrap();
    let survivor = connect().await;
    let kept = survivor.lock("kept").acquire().await.unwrap();
    pair.begin_to_lag().await;
    let told = Holder::enter(survivor.lock("told").lease(ms(24_000))).await;
    let _lost = survivor.lock("k").lease(2 * LONG_LEASE).acquire().await.unwrap();
    let failed_at = SystemTime::now();
    pair.fail_over();

    let newcomer = connect().await;
    let lengthened = async || assert_quiet(&newcomer, "failover").await >= failed_at + 2 * LONG_LEASE;
    eventually("the newcomer learns of the longer lease", lengthened).await;
    kept.release().await;
    assert_unused(&newcomer, "kept").await;
    assert_eq!(told.loss().await, LossReason::Gone);
}

pub async fn clock_that_jumps_forward_begins_a_quiet_period<D: Database>() {
    let server = D::with_clock_file();
    let set_clock = |offset| {
        fs::write(server.dir().join("draft"), offset).unwrap();
        fs::rename(server.dir().join("draft"), server.dir().join("clock")).unwrap();
    };
    let (a, b) = join!(connect(server.url()), connect(server.url()));
    let _guard = a.lock("k").acquire().await.unwrap();
    set_clock("+10m");
    assert_quiet(&b, "clock").await;
    assert_quiet(&connect(server.url()).await, "clock").await;

    set_clock("+0");
    let shortened = async || match b.health().await.state {
        HealthState::Quiet { until, .. } => until < SystemTime::now() + 2 * LONG_LEASE,
        _ => false,
    };
    eventually("setting the clock right does not add the jump to the quiet period", shortened).await;
}
