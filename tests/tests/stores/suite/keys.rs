//! Any text is a key, within the limits.

use super::{Test, tools::*};

cases! { keys:
    odd_keys_are_distinct_locks,
    key_does_not_block_keys_above_or_below_it,
    keys_past_the_limits_are_refused,
    options_past_the_limits_are_refused,
}

fn odd_keys() -> Vec<String> {
    let groups: [&[&str]; 8] = [
        &["a", "A", "a ", " a", " ", "a\t", "a\n", "a\r\n", "\0", "a\0", "a\0b", "\x1b[2J", "\x7f"],
        &["/", "a/", "/a", "a/b", "a//b", "a\\b", "a%2Fb", "a%2fb", ".", "..", "../a", "./a", "a.", "a.lock", "CON"],
        &["*", "a*", "?", "[a]", "%", "a%", "_", "\\", "'", "\"", "';--", "$1", "%s", "%00"],
        &[
            "{", "}", "{}", "{a}", "{a}b", "}{", "<a>", ":", "a:", ":a", "a:b", "a,b", "a|b", "#", "a=b", "-1", "0",
            "00",
        ],
        &[
            "\u{e9}",
            "e\u{301}",
            "e",
            "\u{df}",
            "ss",
            "锁",
            "🔒",
            "🔑",
            "\u{feff}a",
            "\u{e000}",
            "\u{ffff}",
            "\u{10ffff}",
        ],
        &["mark", "meta", "token", "tokens", "fence", "queue", "lock", "lock:", "zookeeper", ".token", "__meta__"],
        &["a:queue", "a:token", "a:waiters", "a/lock-0000000000", "redisson_lock__channel:{a}"],
        &["\0mark", "\u{ff}mark", "~mark", "!mark", "#mark", ":mark"],
    ];
    let longest = ["x".repeat(1024), "x".repeat(1023) + "y", "x".repeat(1023), "/".repeat(1024), "🔒".repeat(256)];
    groups.concat().into_iter().map(String::from).chain(longest).collect()
}

pub async fn odd_keys_are_distinct_locks(t: &Test<'_>) {
    let ((a, b), mut keys) = (t.rivals().await, odd_keys());
    let mut guards = Vec::new();
    for key in &keys {
        guards.push(a.lock(key).wait(ONCE).acquire().await.unwrap());
    }
    for (key, guard) in keys.iter().zip(&guards) {
        assert_eq!(guard.key(), key);
        assert_busy(b.lock(key)).await;
        let info = b.inspect(key).await.unwrap().unwrap();
        assert_eq!((&info.key, info.holders[0].token), (key, Some(guard.token())));
    }
    keys.sort();
    assert_eq!(listed(&b, "").await, keys);

    drop(guards);
    join_all(keys.iter().map(|key| assert_enters(b.lock(key)))).await;
}

pub async fn key_does_not_block_keys_above_or_below_it(t: &Test<'_>) {
    let (a, b) = t.rivals().await;
    let _guard = a.lock("a/b").acquire().await.unwrap();
    for key in ["a", "a/", "a/b/", "a/b/c", "a/bc"] {
        b.lock(key).wait(ONCE).run(async {}).await.unwrap();
    }
    assert_busy(b.lock("a/b")).await;
}

pub async fn keys_past_the_limits_are_refused(t: &Test<'_>) {
    let manager = t.manager().await;
    for (key, cause) in [(String::new(), "empty"), ("x".repeat(1025), "1024"), ("🔒".repeat(257), "1024")] {
        let refusals = [
            manager.lock(&key).run(never_runs()).await,
            manager.lock_all(["fine", &key]).run(never_runs()).await,
            manager.inspect(&key).await.map(drop),
            manager.force_release(&key).await.map(drop),
        ];
        for refusal in refusals {
            assert_matches!(&refusal, Err(LockError::InvalidKey { reason, .. }) if reason.contains(cause));
        }
    }
    for count in [10_001, u64::MAX] {
        assert_matches!(manager.lock_all(0..count).run(never_runs()).await, Err(LockError::InvalidKey { .. }));
    }
    assert_eq!(listed(&manager, "").await, [""; 0]);
}

pub async fn options_past_the_limits_are_refused(t: &Test<'_>) {
    let manager = t.manager().await;
    let lock = || manager.lock("k");
    let mistakes = [
        ("lease", lock().lease(ms(99))),
        ("lease", lock().lease(ms(300_001))),
        ("permits", lock().permits(0)),
        ("permits", lock().permits(2).mode(Mode::Read)),
        ("max_hold", lock().max_hold(Duration::ZERO)),
        ("min_hold", lock().min_hold(Duration::MAX)),
        ("min_hold", lock().min_hold(ms(2)).max_hold(ms(1))),
    ];
    for (option, lock) in mistakes {
        assert_matches!(&lock.run(never_runs()).await, Err(LockError::InvalidOption { reason, .. }) if reason.contains(option));
    }
    let far = Duration::MAX - ms(1);
    lock().lease(ms(300_000)).wait(far).max_hold(far).permits(10_000).run(yield_now()).await.unwrap();
}
