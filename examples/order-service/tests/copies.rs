//! Three copies of the service, on a real PostgreSQL and a real Redis.

use std::{
    net::SocketAddr,
    process::Command,
    thread::{self, JoinHandle},
};

use lock_runtime::LockManager;
use lock_tests::{Flow, PATIENCE, Postgres, Proxy, Redis, Server, Signal, Trap, accepts, block_until, containing};
use ureq::Agent;

struct Shop {
    copies: [Server; 3],
    /// Between the first copy and the database.
    wire: Proxy,
    redis: Redis,
    db: Postgres,
}

impl Shop {
    /// Starts the copies together on an empty database, and stocks `tea`.
    fn open(settings: &str, stock: u32) -> Self {
        let (db, redis) = (Postgres::with(&["fsync=off"], &[]), Redis::start());
        let wire = Proxy::start(db.address());
        let mut copies = [wire.address(), db.address(), db.address()].map(|database| {
            let mut copy = Server::new();
            let mut command = Command::new(env!("CARGO_BIN_EXE_orders"));
            command.env("DATABASE_URL", format!("postgres://postgres@{database}/postgres"));
            command
                .env("LOCK_URL", format!("{}?request_timeout=30s&{settings}", redis.url()))
                .env("LISTEN", copy.address().to_string());
            copy.spawn(command, accepts);
            copy
        });
        copies.iter_mut().for_each(Server::wait_until_ready);
        assert_eq!(put(copies[1].address(), "stock/tea", &stock.to_string()), 200);
        Self { copies, wire, redis, db }
    }

    /// Sends an order for one tea, and gives its status when joined.
    fn order(&self, copy: usize, id: &str) -> JoinHandle<u16> {
        let (address, path) = (self.copies[copy].address(), format!("orders/{id}"));
        thread::spawn(move || put(address, &path, r#"{"sku": "tea", "quantity": 1}"#))
    }

    /// Sends an order to the first copy, and returns once its write is held back on the wire.
    fn order_with_held_write(&self) -> (JoinHandle<u16>, Trap) {
        // Only the write has both the order's id and the SKU.
        let (id, sku) = (containing("slowpoke"), containing("tea"));
        let write = self.wire.hold_next(Flow::Requests, move |bytes| id(bytes) && sku(bytes));
        let order = self.order(0, "slowpoke");
        block_until("the write is sent", || write.has_sprung());
        (order, write)
    }

    fn get(&self, copy: usize, path: &str) -> (u16, String) {
        let mut response = agent().get(format!("http://{}/{path}", self.copies[copy].address())).call().unwrap();
        (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
    }

    /// What remains, and what was sold.
    fn books(&self) -> String {
        self.db.query("SELECT remaining, (SELECT sum(quantity) FROM orders) FROM stock").trim().to_owned()
    }

    fn tea_is_locked(&self) -> bool {
        self.redis.query(&["EXISTS", "lock:stock:tea"])
    }
}

fn agent() -> Agent {
    Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE * 2)).build().into()
}

fn put(address: SocketAddr, path: &str, json: &str) -> u16 {
    agent().put(format!("http://{address}/{path}")).content_type("application/json").send(json).unwrap().status().into()
}

fn status(order: JoinHandle<u16>) -> u16 {
    order.join().unwrap()
}

#[test]
fn a_rush_sells_exactly_the_stock() {
    let shop = Shop::open("wait=30s", 20);
    let orders: Vec<_> = (0..60).map(|id| shop.order(id % 3, &id.to_string())).collect();
    let statuses: Vec<_> = orders.into_iter().map(status).collect();
    let count = |wanted| statuses.iter().filter(|&&status| status == wanted).count();
    assert_eq!((count(201), count(409)), (20, 40), "{statuses:?}");

    let placed = statuses.iter().position(|&status| status == 201).unwrap();
    assert_eq!(status(shop.order(0, &placed.to_string())), 200, "an order may be repeated");
    assert_eq!(shop.books(), "0|20");
    assert_eq!(put(shop.copies[0].address(), "orders/x", r#"{"sku": "coffee", "quantity": 1}"#), 404);
}

#[test]
fn the_write_of_a_holder_paused_past_its_lease_is_refused() {
    let mut shop = Shop::open("lease=4s&wait=30s", 2);
    let (stale, write) = shop.order_with_held_write();
    shop.copies[0].pause();
    assert_eq!([shop.order(1, "a"), shop.order(2, "b")].map(status), [201, 201]);

    let answer = shop.wire.hold_next(Flow::Replies, containing("INSERT 0 "));
    write.release();
    block_until("PostgreSQL has run the stale write", || answer.has_sprung());
    answer.release();
    assert_eq!(shop.books(), "0|2");

    shop.copies[0].resume();
    assert_eq!(status(stale), 503);
    assert_eq!(status(shop.order(0, "slowpoke")), 409);
    let loss = r#"lock_losses_total{template="stock:<order.sku>",reason="expired"} 1"#;
    block_until("the loss is counted", || shop.get(0, "metrics").1.contains(loss));
}

#[tokio::test]
async fn a_busy_lock_is_429_and_an_outage_503() {
    let mut shop = Shop::open("wait=1s", 1);
    let rival = LockManager::builder(shop.redis.url()).request_timeout(PATIENCE).connect().await.unwrap();
    let _held = rival.lock("stock:tea").acquire().await.unwrap();
    assert_eq!(status(shop.order(0, "a")), 429);
    assert_eq!(shop.get(0, "health").0, 200);

    let (_, metrics) = shop.get(0, "metrics");
    assert!(metrics.contains(r#"lock_calls_total{template="stock:<order.sku>",outcome="busy"} 1"#), "{metrics}");
    assert!(metrics.contains(r#"lock_wait_seconds_bucket{template="stock:<order.sku>",le="60"} 1"#), "{metrics}");

    shop.db.crash();
    assert_eq!(shop.get(1, "health"), (503, "the database is down\n".to_owned()));
    shop.redis.kill();
    assert_eq!(shop.get(1, "health"), (503, "the lock store grants nothing\n".to_owned()));
    assert_eq!(status(shop.order(0, "a")), 503);
}

#[test]
fn sigterm_finishes_the_running_order_refuses_the_waiting_one_and_frees_the_key() {
    let mut shop = Shop::open("lease=5m&wait=1m", 5);
    let (running, write) = shop.order_with_held_write();
    let waiting = shop.order(1, "waiting");
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let locks = runtime.block_on(LockManager::builder(shop.redis.url()).request_timeout(PATIENCE).connect()).unwrap();
    block_until("it waits", || runtime.block_on(locks.inspect("stock:tea")).unwrap().unwrap().waiters == 1);

    shop.copies[..2].iter_mut().for_each(|copy| copy.process().signal(Signal::TERM));
    assert_eq!(status(waiting), 503);
    block_until("it stops listening", || !accepts(shop.copies[0].address()));
    assert!(shop.tea_is_locked());
    write.release();
    assert_eq!(status(running), 201);

    for copy in &mut shop.copies[..2] {
        block_until("it exits", || copy.process().child().try_wait().unwrap().is_some());
        assert!(copy.process().child().wait().unwrap().success(), "{}", copy.log());
    }
    assert!(!shop.tea_is_locked());
    assert_eq!(shop.books(), "4|1");
}
