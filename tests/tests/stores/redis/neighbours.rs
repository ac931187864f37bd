//! Other libraries' locks on the same names. `scripts/interop` has the real Redisson.

use lock_tests::{PATIENCE, Redis};

use super::drill::*;

async fn unprefixed(redis: &Redis) -> LockManager {
    builder(&redis.url()).prefix("").connect().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn foreign_lock_is_waited_for_and_never_written() {
    let redis = Redis::start();
    let manager = unprefixed(&redis).await;
    redis.query::<()>(&["SET", "string", "theirs", "PX", "60000"]);
    redis.query::<()>(&["HSET", "hash", "a3f0:1", "1"]);
    for key in ["string", "hash"] {
        let before: Vec<u8> = redis.query(&["DUMP", key]);
        assert_busy(manager.lock(key)).await;
        let waiter = spawn(manager.lock(key).run(async {}));
        sleep(ms(200)).await;
        assert_eq!(manager.force_release(key).await.unwrap(), 0);
        let holder = manager.inspect(key).await.unwrap().unwrap().holders.remove(0);
        assert_eq!((holder.token, holder.lease_left.is_some()), (None, key == "string"));
        assert_eq!(listed(&manager, "").await, [""; 0]);
        assert_eq!(redis.query::<Vec<u8>>(&["DUMP", key]), before);
        assert!(!waiter.is_finished());
        redis.query::<()>(&["DEL", key]);
        promptly(waiter).await.unwrap().unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn our_lock_excludes_set_nx_and_its_release_wakes_redisson() {
    let redis = Redis::start();
    let manager = unprefixed(&redis).await;
    let mut connection = redis.connection();
    let mut listener = connection.as_pubsub();
    listener.set_read_timeout(Some(PATIENCE)).unwrap();
    for (key, channel) in [("job", "redisson_lock__channel:{job}"), ("{a}b", "redisson_lock__channel:{a}b")] {
        let holder = Holder::enter(manager.lock(key)).await;
        assert_eq!(redis.query::<Option<String>>(&["SET", key, "theirs", "NX"]), None);
        assert!(redis.query::<i64>(&["PTTL", key]) > 0);
        listener.subscribe(channel).unwrap();
        holder.finish().await;
        assert_eq!(listener.get_message().unwrap().get_payload::<String>().unwrap(), "0");
        assert!(!redis.query::<bool>(&["EXISTS", key]));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn names_are_text_and_no_key_reaches_a_helper() {
    let redis = Redis::start();
    let (manager, _other) = join!(unprefixed(&redis), builder(&redis.url()).connect());
    let mut marks: Vec<String> = redis.query(&["KEYS", "*mark"]);
    marks.sort();
    assert_eq!(marks.len(), 2);
    let guard = manager.lock_all(&marks).wait(ONCE).acquire().await.unwrap();
    assert_eq!(listed(&manager, "").await, marks);
    assert_eq!(listed(&manager, "\u{FFFF}").await, marks[1..]);
    guard.release().await;
}
