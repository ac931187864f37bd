//! Every metric, span and event, as an exporter and a subscriber see them.
//!
//! The keeper reports from its own thread, so the recorder and the subscriber are global and this is a binary of
//! its own. Each test has its own templates and keys.

use std::{
    collections::BTreeMap,
    fmt::Debug,
    future::pending,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use futures_util::FutureExt;
use lock_runtime::{
    Builder, FOREVER, Health, LockError, LockInfo, LockManager, Mode, StoreError, distributed_lock,
    store::{Action, Answer, Grant, Link, Page, Profile, Request, Store, async_trait},
    testing,
};
use lock_tests::eventually;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use parking_lot::Mutex;
use tokio::time::sleep;
use tracing::{
    Event, Instrument, Level, Subscriber,
    field::Field,
    span::{Attributes, Id},
};
use tracing_subscriber::{Layer, layer::Context, prelude::*, registry::LookupSpan};

/// A span's start or end, or a warning: its fields, and `what` it is.
type Entry = BTreeMap<&'static str, String>;

static LOG: Mutex<Vec<Entry>> = Mutex::new(Vec::new());
static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(|| {
    tracing_subscriber::registry().with(Logger).init();
    PrometheusBuilder::new().set_buckets(&[1.0]).unwrap().install_recorder().unwrap()
});

struct Logger;

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Logger {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let span = context.span(id).unwrap();
        let parent = span.parent().map_or("", |parent| parent.name());
        let mut entry = Entry::from([("what", format!("{} starts", span.name())), ("parent", parent.to_owned())]);
        attributes.record(&mut |field: &Field, value: &dyn Debug| _ = entry.insert(field.name(), text(value)));
        LOG.lock().push(entry.clone());
        entry.insert("what", format!("{} ends", span.name()));
        span.extensions_mut().insert(entry);
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        LOG.lock().extend(context.span(&id).unwrap().extensions_mut().remove::<Entry>());
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut entry = Entry::new();
        event.record(&mut |field: &Field, value: &dyn Debug| _ = entry.insert(field.name(), text(value)));
        if (*event.metadata().level(), event.metadata().target()) == (Level::WARN, "lock_runtime") {
            entry.insert("what", entry["message"].clone());
            LOG.lock().push(entry);
        }
    }
}

fn text(value: &dyn Debug) -> String {
    format!("{value:?}").trim_matches('"').to_owned()
}

fn logged(key: &str) -> Vec<Entry> {
    LOG.lock().iter().filter(|entry| entry.get("key").is_some_and(|found| found == key)).cloned().collect()
}

fn warnings(key: &str, message: &str) -> Vec<Entry> {
    logged(key).into_iter().filter(|entry| entry["what"] == message).collect()
}

#[track_caller]
fn value(series: &str) -> f64 {
    let page = METRICS.render();
    let found = page.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok());
    found.unwrap_or_else(|| panic!("no {series} in:\n{page}"))
}

#[track_caller]
fn of(template: &str, metric: &str) -> f64 {
    value(&format!(r#"{metric}{{template="{template}"}}"#))
}

#[track_caller]
fn calls(template: &str, outcome: &str) -> f64 {
    value(&format!(r#"lock_calls_total{{template="{template}",outcome="{outcome}"}}"#))
}

#[track_caller]
fn losses(template: &str, reason: &str) -> f64 {
    value(&format!(r#"lock_losses_total{{template="{template}",reason="{reason}"}}"#))
}

fn memory() -> LockManager {
    LazyLock::force(&METRICS);
    LockManager::memory()
}

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

#[tokio::test(start_paused = true)]
async fn waits_and_holds_are_timed_by_template_and_never_by_key() {
    #[distributed_lock(key = "timed:<id>", wait = "1m")]
    async fn work(id: &str) -> Result<(), LockError> {
        sleep(seconds(2)).await;
        Ok(())
    }
    memory().scope(async { tokio::try_join!(work("sku-1"), work("sku-1"), work("sku-2")) }).await.unwrap();
    let totals =
        ["lock_wait_seconds_count", "lock_wait_seconds_sum", "lock_hold_seconds_count", "lock_hold_seconds_sum"];
    assert_eq!(totals.map(|metric| of("timed:<id>", metric)), [3.0, 2.0, 3.0, 6.0]);
    assert_eq!(calls("timed:<id>", "acquired"), 3.0);
    assert!(!METRICS.render().contains("sku-"));
}

#[tokio::test]
async fn a_call_without_a_label_does_not_use_its_key() {
    memory().lock("customer-7").run(async {}).await.unwrap();
    assert!(calls("unlabelled", "acquired") >= 1.0);
    assert!(!METRICS.render().contains("customer-7"));
}

#[tokio::test]
async fn the_gauge_counts_keys_and_falls_on_every_exit() {
    let locks = memory();
    let lock = || locks.lock_all(["a", "b", "a"]).label("gauge");
    let guard = lock().acquire().await.unwrap();
    assert_eq!(guard.scope(lock().run(async { of("gauge", "lock_held") })).await.unwrap().unwrap(), 2.0);
    drop(guard);
    assert!(lock().run(pending::<()>()).now_or_never().is_none());
    assert!(tokio::spawn(lock().run(async { panic!("on purpose") })).await.is_err());
    assert_eq!([of("gauge", "lock_held"), of("gauge", "lock_hold_seconds_count")], [0.0, 4.0]);
}

#[tokio::test]
async fn re_entries_are_counted_with_their_depth() {
    let locks = memory();
    let lock = || locks.lock("k").label("nested");
    lock().run(lock().run(lock().run(async {}))).await.unwrap().unwrap().unwrap();
    assert_eq!([calls("nested", "acquired"), calls("nested", "reentered")], [1.0, 2.0]);
    assert_eq!([of("nested", "lock_reentry_depth_count"), of("nested", "lock_reentry_depth_sum")], [2.0, 5.0]);
}

#[tokio::test(start_paused = true)]
async fn each_refusal_has_its_outcome() {
    #[distributed_lock(key = "refused")]
    async fn without_a_manager() -> Result<(), LockError> {
        Ok(())
    }
    let locks = memory();
    let lock = |key| locks.lock(key).label("refused");
    let reader = locks.lock("k").mode(Mode::Read).acquire().await.unwrap();
    lock("k").wait(seconds(5)).acquire().await.unwrap_err();
    tokio::time::timeout(seconds(7), lock("k").wait(FOREVER).acquire()).await.unwrap_err();
    assert_eq!(of("refused", "lock_wait_seconds_sum"), 12.0);
    reader.scope(lock("k").acquire()).await.unwrap().unwrap_err();
    drop(reader);
    lock("").acquire().await.unwrap_err();
    without_a_manager().await.unwrap_err();
    let down = testing::outage(&locks);
    lock("k").acquire().await.unwrap_err();
    drop(down);
    locks.shutdown(Duration::ZERO).await;
    lock("k").acquire().await.unwrap_err();
    for outcome in ["busy", "cancelled", "conflict", "invalid", "not_installed", "unavailable", "shutting_down"] {
        assert_eq!(calls("refused", outcome), 1.0, "{outcome}");
    }
}

#[tokio::test(start_paused = true)]
async fn each_loss_is_counted_and_logged_once() {
    let locks = memory();
    let hold = |key| locks.lock(key).label("losing");
    hold("max_hold").max_hold(seconds(1)).run(pending::<()>()).await.unwrap_err();
    _ = tokio::join!(biased; hold("revoked").run(pending::<()>()), locks.force_release("revoked"));
    _ = tokio::join!(biased; hold("shutdown").run(pending::<()>()), locks.shutdown(seconds(1)));
    for (reason, words) in [("max_hold", "max_hold"), ("revoked", "force_release"), ("shutdown", "shut down")] {
        assert_eq!(losses("losing", reason), 1.0, "{reason}");
        let [event] = &warnings(reason, "lock lost")[..] else { panic!("{:?}", logged(reason)) };
        assert_eq!(event["template"], "losing");
        assert!(event["reason"].contains(words) && event["function"].contains("telemetry.rs"), "{event:?}");
    }
    assert_eq!(of("losing", "lock_held"), 0.0);
}

#[tokio::test]
async fn spans_cover_the_wait_and_the_hold_under_the_caller_s_span() {
    let locks = memory();
    let steps = || Vec::from_iter(logged("spanned").into_iter().map(|entry| entry["what"].clone()));
    let rival = locks.lock_all(["other", "spanned"]).acquire().await.unwrap();
    let body = async { (lock_runtime::current().unwrap().token(), tracing::Span::current(), steps()) };
    let mut call = Box::pin(locks.lock("spanned").label("spans").run(body).instrument(tracing::info_span!("request")));
    assert!((&mut call).now_or_never().is_none());
    assert_eq!(steps(), ["lock.wait starts"]);
    drop(rival);

    let (token, current, mut inside) = call.await.unwrap();
    assert_eq!(current.metadata().unwrap().name(), "request");
    inside.sort();
    assert_eq!(inside, ["lock.hold starts", "lock.wait ends", "lock.wait starts"]);
    let log = logged("spanned");
    assert!(
        log.iter().all(|entry| [&entry["template"], &entry["parent"], &entry["keys"]] == ["spans", "request", "1"])
    );
    assert_eq!([&log[3]["what"], &log[3]["token"], &log[3]["depth"]], ["lock.hold ends", &token.to_string(), "1"]);
}

/// Grants every key, and then fails in the way that the key names, once `failing` is set.
#[derive(Clone, Default)]
struct Moody {
    failing: Arc<AtomicBool>,
}

#[async_trait]
impl Link for Moody {
    async fn send(&self, batch: &[Request]) -> Result<Vec<Answer>, StoreError> {
        let answer = |request: &Request| {
            // Only this grant can lapse, so that a stall costs no other.
            let valid_for = (&*request.key == "expired").then_some(request.lease);
            match (request.action, if self.failing.load(SeqCst) { &*request.key } else { "" }) {
                (Action::Acquire { .. }, "unsupported") => Answer::Failed(StoreError::unsupported("no such mode")),
                (Action::Acquire { .. }, _) => Answer::Granted(Grant::new(1, None, valid_for)),
                (Action::Renew { .. }, "gone") => Answer::Gone,
                (Action::Renew { .. }, "expired") | (Action::Release { .. }, "unreleased") => {
                    Answer::Failed(StoreError::unavailable("out of order"))
                }
                (Action::Renew { .. }, _) => Answer::Renewed { valid_for },
                (Action::Release { .. }, _) => Answer::Released,
            }
        };
        Ok(batch.iter().map(answer).collect())
    }
}

#[async_trait]
impl Store for Moody {
    fn profile(&self) -> Profile {
        Profile::new("moody")
    }

    async fn open(self: Arc<Self>) -> Result<Box<dyn Link>, StoreError> {
        Ok(Box::new(Self::clone(&self)))
    }

    async fn inspect(&self, _: &str) -> Result<Option<LockInfo>, StoreError> {
        Ok(None)
    }

    async fn list(&self, _: &str, _: Option<String>) -> Result<Page, StoreError> {
        Ok(Page::default())
    }

    async fn revoke(&self, _: &str, _: Option<i64>) -> Result<usize, StoreError> {
        Ok(0)
    }

    async fn health(&self) -> Result<Health, StoreError> {
        Ok(Health::default())
    }
}

/// The counters of renewals and releases have no label, so the tests that fail those take turns.
static FAILING: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

async fn moody() -> (LockManager, Moody) {
    LazyLock::force(&METRICS);
    let store = Moody::default();
    (Builder::from_store(store.clone()).lease(seconds(2)).connect().await.unwrap(), store)
}

#[tokio::test]
async fn failed_renewals_and_releases_are_counted_and_logged() {
    let _turn = FAILING.lock().await;
    let (locks, store) = moody().await;
    let hold = async |key| locks.lock(key).lease(seconds(6)).label("moody").acquire().await.unwrap();
    let (gone, expired, unreleased) = (hold("gone").await, hold("expired").await, hold("unreleased").await);
    let failures = || ["lock_renewal_failures_total", "lock_release_failures_total"].map(value);
    let before = failures();

    store.failing.store(true, SeqCst);
    unreleased.release().await;
    tokio::join!(gone.lost(), expired.lost());
    locks.lock("unsupported").label("moody").acquire().await.unwrap_err();
    let messages =
        [("expired", "lock renewal failed"), ("unreleased", "lock release failed"), ("expired", "lock lost")];
    for (key, message) in messages {
        eventually(message, async || warnings(key, message).iter().any(|event| event["cause"] == "out of order")).await;
    }
    assert!(failures().iter().zip(before).all(|(now, before)| *now > before));
    assert_eq!([losses("moody", "gone"), losses("moody", "expired"), calls("moody", "unsupported")], [1.0; 3]);
}

#[tokio::test]
async fn a_long_hold_is_renewed_and_reported_once() {
    let (locks, _) = moody().await;
    let start = std::time::Instant::now();
    let _guard = locks.lock("long").label("long").acquire().await.unwrap();
    let before = value("lock_renewals_total");
    let reports = || warnings("long", "lock held for unusually long");
    eventually("the hold is reported", async || !reports().is_empty()).await;
    assert!(start.elapsed() >= seconds(12), "six leases are not over");

    let renewals = value("lock_renewals_total");
    assert!(renewals >= before + 6.0);
    eventually("it is renewed twice more", async || value("lock_renewals_total") >= renewals + 2.0).await;
    let [report] = &reports()[..] else { panic!("{:?}", reports()) };
    assert!(report["template"] == "long" && report["held_for"].ends_with('s'), "{report:?}");
}

#[cfg(feature = "redis")]
#[tokio::test]
async fn a_quiet_period_is_logged_with_its_opt_out() {
    let _turn = FAILING.lock().await;
    LazyLock::force(&METRICS);
    let redis = lock_tests::Redis::start();
    let locks = LockManager::builder(redis.url()).request_timeout(lock_tests::PATIENCE).connect().await.unwrap();
    locks.lock("before").run(async {}).await.unwrap();
    redis.query::<()>(&["FLUSHALL"]);
    locks.lock("after").wait(Duration::ZERO).acquire().await.unwrap_err();
    let is_quiet =
        |entry: &Entry| entry["what"].contains("no lock is granted") && entry["what"].contains("quiet_period");
    eventually("it is logged", async || LOG.lock().iter().any(is_quiet)).await;
}

/// A counter that first appears at 1 shows no increase, and would raise no alert.
#[tokio::test]
async fn what_the_alerts_and_the_manual_name_is_exported_from_the_first_call() {
    let locks = memory();
    let lock = || locks.lock("k").label("first");
    lock().run(lock().run(async {})).await.unwrap().unwrap();
    assert_eq!(["busy", "unavailable"].map(|outcome| calls("first", outcome)), [0.0; 2]);
    assert_eq!(["expired", "gone", "max_hold"].map(|reason| losses("first", reason)), [0.0; 3]);

    let page = METRICS.render();
    let exported: Vec<_> = page.lines().filter_map(|line| line.strip_prefix("# HELP ")?.split(' ').next()).collect();
    assert_eq!(exported.len(), 9, "{page}");
    assert!(exported.iter().all(|name| include_str!("../../docs/operations.md").contains(&format!("`{name}`"))));
    let words = include_str!("../../docs/alerts.yml").split(|c: char| !c.is_alphanumeric() && c != '_');
    for name in words.filter(|word| word.starts_with("lock_")) {
        assert!(page.lines().any(|line| line.split(['{', ' ']).next() == Some(name)), "{name} is not exported");
    }
}
