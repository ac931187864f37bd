//! URLs and settings, right and wrong.

use std::error::Error;

use lock_runtime::{Builder, ConnectError, Credentials};
use lock_tests::Port;

use crate::suite::tools::*;

pub const PASSWORD: &str = "hunter2";

/// Asserts that the error names `cause`, and that no way of printing it shows [`PASSWORD`].
#[track_caller]
pub fn assert_names(error: &(dyn Error + 'static), cause: &str) {
    assert!(error.to_string().contains(cause), "{cause:?} is not in: {error}");
    for error in std::iter::successors(Some(error), |error| (*error).source()) {
        let text = format!("{error} {error:?}");
        assert!(!text.contains(PASSWORD), "the password is in: {text}");
    }
}

#[track_caller]
fn assert_refused(builder: Builder, cause: &str) {
    assert!(!format!("{builder:?}").contains(PASSWORD));
    let Err(error) = builder.connect_lazy() else { panic!("a mistake about {cause:?} was accepted") };
    assert_matches!(&error, ConnectError::Setting { .. });
    assert_names(&error, cause);
}

#[test]
fn wrong_url_names_its_cause_and_hides_its_password() {
    let port = Port::reserve();
    let mistakes = [
        ("", "scheme://"),
        ("HOST", "scheme://"),
        ("app:hunter2@HOST", "scheme://"),
        ("app:hunter2@redis://HOST", "scheme"),
        ("reddis://app:hunter2@HOST", "reddis"),
        ("redis://", "no host"),
        ("redis://app:hunter2@", "no host"),
        ("redis://app:hunter2", "port"),
        ("redis://app:hunter2@127.0.0.1:70000", "port"),
        ("redis://app:hunter2/x@HOST", "percent-encoded"),
        ("redis://app:x/hunter2@HOST", "percent-encoded"),
        ("redis://app:x?hunter2@HOST", "percent-encoded"),
        ("redis://app:x#hunter2@HOST", "%23"),
        ("redis://app:hunter2%ff@HOST", "percent-encoded"),
        ("redis://app:hunter2@HOST/zero", "database"),
        ("redis://app:hunter2@HOST?leese=3s", "leese"),
        ("redis://HOST?passwort=hunter2", "passwort"),
        ("redis://HOST?password=x&hunter2", "no `=`"),
        ("redis://app:hunter2@HOST?lease=3", "\"3s\""),
        ("redis://app:hunter2@HOST?lease=6m", "100ms to 5m"),
        ("redis://app:hunter2@HOST?wait=soon", "forever"),
        ("redis://app:hunter2@HOST?request_timeout=0s", "above zero"),
        ("redis://app:hunter2@HOST?replica_ack=maybe", "`on`"),
        ("memory://?quiet_period=off", "quiet_period"),
    ];
    for (url, cause) in mistakes {
        println!("{url}");
        assert_refused(LockManager::builder(url.replace("HOST", &port.address().to_string())), cause);
    }
}

#[test]
fn wrong_builder_setting_names_its_cause() {
    let builder = || LockManager::builder("memory://");
    assert_refused(builder().lease(ms(99)), "100ms to 5m");
    assert_refused(builder().max_hold(Duration::ZERO), "max_hold");
    assert_refused(builder().prefix("x".repeat(257)), "256 bytes");
    assert_refused(builder().password(PASSWORD), "password");
}

#[test]
fn debug_output_hides_the_password() {
    let port = Port::reserve();
    let manager = LockManager::builder(format!("redis://app:{PASSWORD}@{}", port.address())).connect_lazy().unwrap();
    let text = format!("{manager:?} {:?} {:?}", manager.lock("k"), Credentials::new("app", PASSWORD));
    assert!(!text.contains(PASSWORD), "{text}");
}

#[tokio::test(start_paused = true)]
async fn query_is_a_whole_configuration_and_the_builder_overrides_it() {
    const URL: &str = "memory://settings?prefix=shop:&wait=1m%2030s&max_hold=1h";
    let from_url = LockManager::connect(URL).await.unwrap();
    let overridden = LockManager::builder(URL).wait(ms(7000)).connect().await.unwrap();
    let same_prefix = LockManager::builder("memory://settings").prefix("shop:").connect().await.unwrap();

    let guard = same_prefix.lock("k").acquire().await.unwrap();
    for (manager, wait) in [(&from_url, ms(90_000)), (&overridden, ms(7000)), (&same_prefix, ms(3000))] {
        let start = Instant::now();
        let refusal = manager.lock("k").run(never_runs()).await;
        assert_matches!(refusal, Err(LockError::Busy { waited, .. }) if waited == wait);
        assert!(start.elapsed() < wait, "the wait took real time");
    }
    drop(guard);
    assert_matches!(from_url.lock("k").run(hangs()).await, Err(LockError::Lost { reason: LossReason::MaxHold, .. }));
}
