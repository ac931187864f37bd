//! What a store tells the suite about itself, and what each case is given.

use std::{
    any::Any,
    cell::Cell,
    fmt::Debug,
    net::SocketAddr,
    sync::atomic::{AtomicU32, Ordering},
    time::Duration,
};

use futures_util::future::LocalBoxFuture;
use lock_runtime::{Builder, LockError, LockManager};
use lock_tests::{PATIENCE, Proxy};

use super::{tools::*, worker::Worker};

type Count = dyn Fn(&str) -> usize + Send + Sync;

/// A running store.
pub struct Fixture {
    url: String,
    short_lease: Duration,
    address: Option<SocketAddr>,
    fair: bool,
    entries: Option<Box<Count>>,
    servers: Vec<Box<dyn Any + Send + Sync>>,
}

#[allow(dead_code, reason = "which of these are used depends on the stores that are built")]
impl Fixture {
    /// The URL is the whole configuration, but for `prefix`, `wait`, `lease` and `request_timeout`.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), short_lease: ms(5000), address: None, fair: true, entries: None, servers: Vec::new() }
    }

    /// Keeps a server running for as long as the tests do.
    pub fn keep(mut self, server: impl Any + Send + Sync) -> Self {
        self.servers.push(Box::new(server));
        self
    }

    /// The lease for cases that wait one out. The default, 5 s, survives a server that a busy machine stalls for 2 s.
    pub fn short_lease(self, short_lease: Duration) -> Self {
        Self { short_lease, ..self }
    }

    /// The server's address as it stands in the URL, for the `links` group.
    pub fn address(self, address: SocketAddr) -> Self {
        Self { address: Some(address), ..self }
    }

    /// The store has no line, so `fair` must be `Unsupported`.
    pub fn without_fair(self) -> Self {
        Self { fair: false, ..self }
    }

    /// How to count all that the store keeps under a prefix, helper data included.
    pub fn entries(self, count: impl Fn(&str) -> usize + Send + Sync + 'static) -> Self {
        Self { entries: Some(Box::new(count)), ..self }
    }
}

/// One case's view of a store.
pub struct Test<'a> {
    fixture: &'a Fixture,
    pub prefix: String,
    /// The lease of [`short_lived`](Self::short_lived) managers.
    pub lease: Duration,
}

impl<'a> Test<'a> {
    pub fn new(fixture: &'a Fixture) -> Self {
        static CASES: AtomicU32 = AtomicU32::new(0);
        Self { fixture, prefix: format!("case{}:", CASES.fetch_add(1, Ordering::Relaxed)), lease: fixture.short_lease }
    }

    pub fn run(fixture: &'a Fixture, case: for<'t> fn(&'t Test<'t>) -> LocalBoxFuture<'t, ()>) {
        let test = Self::new(fixture);
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap();
        runtime.block_on(async { tokio::time::timeout(4 * PATIENCE, case(&test)).await.expect("the case hangs") });
    }

    /// A builder with so much patience that a busy machine fails no call.
    pub fn builder(&self) -> Builder {
        self.builder_at(&self.fixture.url)
    }

    /// A builder that looks for the store at `address`, and gives up on a request after a second.
    pub fn builder_via(&self, address: SocketAddr) -> Builder {
        let server = self.server().to_string();
        assert!(self.fixture.url.contains(&server), "the fixture's address is not in its URL");
        self.builder_at(&self.fixture.url.replace(&server, &address.to_string())).request_timeout(ms(1000))
    }

    fn builder_at(&self, url: &str) -> Builder {
        LockManager::builder(url).prefix(&self.prefix).wait(PATIENCE).lease(LONG_LEASE).request_timeout(PATIENCE)
    }

    fn server(&self) -> SocketAddr {
        self.fixture.address.expect("the `links` group needs `Fixture::address`")
    }

    pub async fn manager(&self) -> LockManager {
        self.builder().connect().await.unwrap()
    }

    /// Two managers, which meet only in the store, as two processes do.
    pub async fn rivals(&self) -> (LockManager, LockManager) {
        tokio::join!(self.manager(), self.manager())
    }

    /// A manager with the short lease.
    pub async fn short_lived(&self) -> LockManager {
        self.builder().lease(self.lease).connect().await.unwrap()
    }

    pub fn proxy(&self) -> Proxy {
        Proxy::start(self.server())
    }

    /// A manager behind its own proxy, which has made one call, so that its connections are open.
    pub async fn proxied(&self, adjust: impl FnOnce(Builder) -> Builder) -> (LockManager, Proxy) {
        let proxy = self.proxy();
        let manager = adjust(self.builder_via(proxy.address())).connect_lazy().unwrap();
        manager.lock(format!("warm{}", proxy.port())).run(async {}).await.unwrap();
        until_quiet(&proxy).await;
        (manager, proxy)
    }

    /// The store's URL with this case's prefix and patience, for a program that takes nothing else.
    pub fn url(&self) -> String {
        let Self { fixture: Fixture { url, .. }, prefix, .. } = self;
        let separator = if url.contains('?') { '&' } else { '?' };
        format!(
            "{url}{separator}prefix={prefix}&lease={}s&request_timeout={}s",
            LONG_LEASE.as_secs(),
            PATIENCE.as_secs()
        )
    }

    /// Another process, with the short lease.
    pub async fn worker(&self) -> Worker {
        Worker::start(&self.fixture.url, &self.prefix, self.lease).await
    }

    /// Whether the store has `fair`. If not, this checks that it says so.
    pub async fn has_fair(&self) -> bool {
        if !self.fixture.fair {
            let refusal = self.manager().await.lock("k").fair(true).run(never_runs()).await;
            assert_matches!(refusal, Err(LockError::Unsupported { .. }));
        }
        self.fixture.fair
    }

    /// Asserts what `case` gives for a fresh key. A waiter rightly loses its place, and the keys that it has so far, if
    /// this process or the store stalls for most of a second. Only after such a stall is there another try.
    pub async fn assert_unless_stalled<T: PartialEq + Debug>(&self, expected: T, case: impl AsyncFn(&str) -> T) {
        let observer = self.manager().await;
        for key in ["first try", "second try", "third try", "fourth try"] {
            let (probed, longest) = (Cell::new(Instant::now()), Cell::new(Duration::ZERO));
            let note = || longest.set(longest.get().max(probed.replace(Instant::now()).elapsed()));
            let probe = async {
                loop {
                    spawn(observer.lock("probe").run(sleep(ms(50)))).await.unwrap().unwrap();
                    note();
                }
            };
            let found = tokio::select! { found = case(key) => found, never = probe => never };
            note();
            if found == expected || longest.get() < ms(400) {
                return assert_eq!(found, expected);
            }
        }
        panic!("each try went wrong, and stalled");
    }

    /// How much the store keeps under this case's prefix, if the fixture can tell.
    pub fn entries(&self) -> Option<usize> {
        self.fixture.entries.as_ref().map(|count| count(&self.prefix))
    }
}
