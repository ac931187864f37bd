//! What templates and key expressions render to.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::RangeFrom,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
};

use lock_runtime::{Held, LockError, distributed_lock};

use crate::{Outcome, Path, current_key, taken, with_manager};

struct Item {
    sku: u32,
    r#type: &'static str,
}

struct Request(Item);

impl Request {
    fn get_ref(&self) -> &Item {
        &self.0
    }
}

fn keys_of(locks: &[Held]) -> Outcome<Vec<String>> {
    Ok(locks.iter().map(|lock| lock.key().to_owned()).collect())
}

#[tokio::test]
async fn placeholders_reach_fields_methods_and_patterns() {
    struct Shop {
        tenant: String,
    }
    impl Shop {
        #[distributed_lock(key = "<self.tenant>:<req.get_ref().sku>:<req.0.type>:<pair.1.0>:<id>:<ref.trim().len()>")]
        async fn key(&self, req: Request, pair: (u8, (u8,)), Path(id): Path<String>, r#ref: &str) -> Outcome<String> {
            current_key()
        }
    }
    with_manager(async |_| {
        let (shop, request) = (Shop { tenant: "acme".into() }, Request(Item { sku: 7, r#type: "phone" }));
        assert_eq!(shop.key(request, (1, (2,)), Path("x".into()), " abc ").await.unwrap(), "acme:7:phone:2:x:3");
    })
    .await;
}

#[tokio::test]
async fn text_and_values_go_in_as_they_are() {
    #[distributed_lock(key = "{<name>}:<<<name>>>:{}:%s:库存")]
    async fn key(name: &str) -> Outcome<String> {
        current_key()
    }
    with_manager(async |_| assert_eq!(key("<a>:{b}").await.unwrap(), "{<a>:{b}}:<<a>:{b}>:{}:%s:库存")).await;
}

#[tokio::test]
async fn an_expression_key_is_borrowed_and_is_no_template() {
    const FIXED: &str = "fixed:<name>";
    async fn look_up(id: u32) -> String {
        format!("found:{id}")
    }
    #[distributed_lock(key = [name, FIXED, format!("user:{id}"), look_up(id).await, id + 1], bind = locks)]
    async fn keys(name: String, Path(id): Path<u32>) -> Outcome<Vec<String>> {
        drop(name);
        keys_of(locks)
    }
    #[distributed_lock(key = name)]
    async fn key(name: String) -> Outcome<String> {
        drop(name);
        current_key()
    }
    with_manager(async |_| {
        assert_eq!(keys("n".into(), Path(4)).await.unwrap(), ["n", "fixed:<name>", "user:4", "found:4", "5"]);
        assert_eq!(key("n".into()).await.unwrap(), "n");
    })
    .await;
}

#[tokio::test]
async fn names_in_patterns_have_their_own_types_in_expressions() {
    struct Sku {
        id: u32,
    }
    fn text(Sku { id }: Sku, borrowed: &String) -> String {
        format!("{id}:{borrowed}")
    }
    #[distributed_lock(key = [text(Sku { id }, borrowed), Some(1).map_or(0, |id| id + 1)], bind = locks)]
    async fn keys((mut id, ref borrowed, _): (u32, String, String)) -> Outcome<Vec<String>> {
        id += 1;
        assert_eq!(id, 2);
        keys_of(locks)
    }
    with_manager(async |_| assert_eq!(keys((1, "b".into(), "c".into())).await.unwrap(), ["1:b", "2"])).await;
}

#[tokio::test]
async fn a_list_takes_all_its_keys_and_binds_them_in_the_order_written() {
    #[distributed_lock(key = ["acct:<from>", "acct:<to>"], bind = locks)]
    async fn transfer(from: u32, to: u32, inside: impl Future<Output = ()>) -> Outcome<Vec<String>> {
        inside.await;
        keys_of(locks)
    }
    with_manager(async |manager| {
        let both_taken = async { assert_eq!(taken(manager).await, ["acct:1", "acct:2"]) };
        assert_eq!(transfer(2, 1, both_taken).await.unwrap(), ["acct:2", "acct:1"]);
        assert_eq!(transfer(3, 3, async {}).await.unwrap(), ["acct:3", "acct:3"]);
        assert!(taken(manager).await.is_empty());
    })
    .await;
}

#[tokio::test]
async fn each_goes_through_any_collection() {
    #[distributed_lock(
        key = ["v:<owned[*].sku>", "s:<slice[*]>", "m:<unique[*]>", "a:<shared[*]>", "t:<set[*]>", "k:<map.keys()[*]>",
               "e:<map[*].1>", "o:<maybe[*]>"],
        bind = locks
    )]
    async fn keys(
        owned: Vec<Item>,
        slice: &[u32],
        unique: &mut Vec<u32>,
        shared: &Arc<Box<[u32]>>,
        Path(set): Path<BTreeSet<u32>>,
        map: &BTreeMap<u32, u32>,
        maybe: Option<u32>,
    ) -> Outcome<Vec<String>> {
        unique.push(0);
        drop(owned);
        keys_of(locks)
    }
    with_manager(async |_| {
        let items = [2, 1].map(|sku| Item { sku, r#type: "" }).into();
        let keys =
            keys(items, &[3], &mut vec![4], &Arc::new([5].into()), Path([6].into()), &[(7, 8)].into(), Some(9)).await;
        assert_eq!(keys.unwrap(), ["v:2", "v:1", "s:3", "m:4", "a:5", "t:6", "k:7", "e:8", "o:9"]);
    })
    .await;
}

#[tokio::test]
async fn values_beside_each_are_evaluated_once() {
    struct Counter(AtomicU32);
    impl Counter {
        fn next(&self) -> String {
            self.0.fetch_add(1, Ordering::Relaxed).to_string()
        }
    }
    #[distributed_lock(key = "<counter.next()>:<ids[*].to_string()>:<counter.next()>", bind = locks)]
    async fn keys(counter: &Counter, ids: &[u32]) -> Outcome<Vec<String>> {
        keys_of(locks)
    }
    with_manager(async |_| {
        assert_eq!(keys(&Counter(0.into()), &[7, 8]).await.unwrap(), ["0:7:1", "0:8:1"]);
        assert!(keys(&Counter(0.into()), &[]).await.unwrap().is_empty());
    })
    .await;
}

#[tokio::test]
async fn keys_past_the_limits_are_refused_before_the_body() {
    #[distributed_lock(key = "<name>")]
    async fn one(name: &str) -> Outcome {
        unreachable!()
    }
    #[distributed_lock(key = "id:<ids.clone()[*]>")]
    async fn endless(ids: RangeFrom<u64>) -> Outcome {
        unreachable!()
    }
    with_manager(async |_| {
        for refused in [one("").await, one(&"k".repeat(1025)).await, endless(0..).await] {
            assert!(matches!(refused, Err(LockError::InvalidKey { .. })), "{refused:?}");
        }
    })
    .await;
}

#[tokio::test]
async fn a_template_passed_through_a_macro_is_still_a_template() {
    macro_rules! locked {
        ($name:ident, $key:expr, $wait:literal, $type:ty) => {
            #[distributed_lock(key = $key, wait = $wait)]
            async fn $name(id: $type) -> Outcome<String> {
                current_key()
            }
        };
    }
    locked!(one, "stock:<id>", "1s", u32);
    locked!(list, ["stock:<id>"], "1s", &str);
    with_manager(async |_| assert_eq!([one(1).await.unwrap(), list("2").await.unwrap()], ["stock:1", "stock:2"])).await;
}
