//! In traits, beside `#[instrument]`, and stacked.

use std::fmt::Display;

use async_trait::async_trait;
use lock_runtime::{LockError, LockManager, distributed_lock};
use tracing::instrument;

use crate::{Outcome, Path, taken, with_manager};

/// The keys that are taken after the body has been suspended once.
async fn taken_later(manager: &LockManager) -> Outcome<Vec<String>> {
    tokio::task::yield_now().await;
    Ok(taken(manager).await)
}

/// Checks that `call` takes nothing until it is polled, `keys` while its body runs, and nothing afterwards.
async fn assert_spans(manager: &LockManager, call: impl Future<Output = Outcome<Vec<String>>> + Send, keys: &[&str]) {
    assert!(taken_later(manager).await.unwrap().is_empty());
    assert_eq!(call.await.unwrap(), keys);
    assert!(taken(manager).await.is_empty());
}

struct Shop {
    name: &'static str,
    locks: LockManager,
}

struct NotDebug;

#[async_trait]
trait Rewritten: Sync {
    fn locks(&self) -> &LockManager;

    #[distributed_lock(key = "provided:<id>", manager = self.locks())]
    async fn provided(&self, id: u32) -> Outcome<Vec<String>> {
        taken_later(self.locks()).await
    }

    async fn required(&self, count: u32, path: Path<String>, other: NotDebug) -> Outcome<Vec<String>>;
    async fn traced_above(&self, path: Path<u32>) -> Outcome<Vec<String>>;
    async fn traced_below(&self, path: Path<u32>) -> Outcome<Vec<String>>;
    async fn coerced(&self, early: bool) -> Box<dyn Display + Send>;
    async fn unit(&self, ran: &mut bool);
}

#[async_trait]
impl Rewritten for Shop {
    fn locks(&self) -> &LockManager {
        &self.locks
    }

    #[distributed_lock(key = "<self.name>:<id>:<count>", manager = self.locks, wait = "0s", on_busy = Ok(vec![id]))]
    async fn required(&self, mut count: u32, Path(id): Path<String>, _: NotDebug) -> Outcome<Vec<String>> {
        count += 1;
        assert_eq!(count, 2);
        taken_later(&self.locks).await
    }

    #[instrument(skip_all)]
    #[distributed_lock(key = "above:<id>", manager = self.locks)]
    async fn traced_above(&self, Path(id): Path<u32>) -> Outcome<Vec<String>> {
        taken_later(&self.locks).await
    }

    #[distributed_lock(key = "below:<id>", manager = self.locks)]
    #[distributed_lock(key = "second:<id>", manager = self.locks)]
    #[instrument(skip_all)]
    async fn traced_below(&self, Path(id): Path<u32>) -> Outcome<Vec<String>> {
        taken_later(&self.locks).await
    }

    #[distributed_lock(key = "k", manager = self.locks, wait = "0s", on_busy = Box::new('b'), on_error = |error| Box::new(error))]
    async fn coerced(&self, early: bool) -> Box<dyn Display + Send> {
        if early {
            return Box::new(1);
        }
        Box::new("late")
    }

    #[distributed_lock(key = "k", manager = self.locks, wait = "0s", on_error = drop)]
    async fn unit(&self, ran: &mut bool) {
        *ran = true;
    }
}

#[tokio::test]
async fn the_lock_spans_the_body_under_async_trait() {
    let shop: &dyn Rewritten = &Shop { name: "shop", locks: LockManager::memory() };
    assert_spans(shop.locks(), shop.provided(1), &["provided:1"]).await;
    assert_spans(shop.locks(), shop.required(1, Path("a".into()), NotDebug), &["shop:a:1"]).await;
    assert_spans(shop.locks(), shop.traced_above(Path(1)), &["above:1"]).await;
    assert_spans(shop.locks(), shop.traced_below(Path(1)), &["below:1", "second:1"]).await;
}

#[tokio::test]
async fn returns_and_fallbacks_keep_their_types_under_async_trait() {
    let shop = Shop { name: "shop", locks: LockManager::memory() };
    let outcomes = async || {
        let mut ran = false;
        shop.unit(&mut ran).await;
        format!("{} {} {ran}", shop.coerced(true).await, shop.coerced(false).await)
    };
    assert_eq!(outcomes().await, "1 late true");
    let _rival = shop.locks.lock_all(["k", "shop:a:1"]).acquire().await.unwrap();
    assert_eq!(outcomes().await, "b b false");
    assert_eq!(shop.required(1, Path("a".into()), NotDebug).await.unwrap(), ["a"]);
}

#[tokio::test]
async fn the_lock_spans_the_body_of_a_native_trait_method() {
    trait Native {
        #[distributed_lock(key = "provided:<id>")]
        async fn default(manager: &LockManager, id: u32) -> Outcome<Vec<String>> {
            taken_later(manager).await
        }

        fn own(&self) -> impl Future<Output = Outcome<Vec<String>>> + Send;
    }
    impl Native for Shop {
        #[distributed_lock(key = "<self.name>")]
        async fn own(&self) -> Outcome<Vec<String>> {
            taken_later(&self.locks).await
        }
    }
    with_manager(async |manager| {
        assert_spans(manager, Shop::default(manager, 1), &["provided:1"]).await;
        assert_spans(manager, Shop { name: "shop", locks: manager.clone() }.own(), &["shop"]).await;
    })
    .await;
}

#[tokio::test]
async fn instrument_sees_the_parameters_as_written_in_either_order() {
    #[instrument(skip(manager, secret), fields(next = id + 1), err)]
    #[distributed_lock(key = "above:<id>")]
    async fn above(manager: &LockManager, Path((id, secret)): Path<(u32, u32)>, _: NotDebug) -> Outcome<Vec<String>> {
        assert_eq!(secret, 2);
        taken_later(manager).await
    }
    #[distributed_lock(key = "below:<id>")]
    #[instrument(skip(manager, secret), fields(next = id + 1), err)]
    async fn below(manager: &LockManager, Path((id, secret)): Path<(u32, u32)>, _: NotDebug) -> Outcome<Vec<String>> {
        assert_eq!(secret, 2);
        taken_later(manager).await
    }
    #[distributed_lock(key = "plain:<id>")]
    #[instrument(skip(manager))]
    async fn plain(manager: &LockManager, id: u32) -> Outcome<Vec<String>> {
        taken_later(manager).await
    }
    with_manager(async |manager| {
        assert_spans(manager, above(manager, Path((1, 2)), NotDebug), &["above:1"]).await;
        assert_spans(manager, below(manager, Path((1, 2)), NotDebug), &["below:1"]).await;
        assert_spans(manager, plain(manager, 1), &["plain:1"]).await;
    })
    .await;
}

#[tokio::test]
async fn stacked_locks_are_taken_from_the_top_down() {
    #[distributed_lock(key = "top:<id>", wait = "0s", bind = top)]
    #[inline]
    #[lock_runtime::distributed_lock(key = "bottom:<id>", wait = "0s", bind = bottom)]
    async fn call(manager: &LockManager, Path(id): Path<u32>) -> Outcome<Vec<String>> {
        assert_eq!([top.key(), bottom.key()], ["top:1", "bottom:1"]);
        taken_later(manager).await
    }
    with_manager(async |manager| {
        assert_spans(manager, call(manager, Path(1)), &["bottom:1", "top:1"]).await;
        let _rival = manager.lock("bottom:1").acquire().await.unwrap();
        let Err(LockError::Busy { holding, .. }) = call(manager, Path(1)).await else { panic!("it is busy") };
        assert_eq!(holding, ["top:1"]);
    })
    .await;
}
