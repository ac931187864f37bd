//! The store, on nodes that are slow or silent.

use std::{
    collections::HashMap,
    future::{pending, ready},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use async_trait::async_trait;
use futures_util::{
    FutureExt, StreamExt,
    future::BoxFuture,
    stream::{self, BoxStream},
};
use lock_core::{Mode, StoreError};
use parking_lot::Mutex;
use tokio::{
    sync::{Notify, mpsc::unbounded_channel},
    time::timeout,
};

use super::{Server, request};
use crate::store::{
    Action, Answer, Client, Credentials, Notice, Request, Store, Warning,
    address::Address,
    config::{Config, Login, Settings},
    line::{Cluster, Connection, Dial, Entry, LineStore, Step},
};

/// Longer than any test takes.
const LONG: Duration = Duration::from_secs(300);

/// A connection to one [`Server`] for each key.
#[derive(Default)]
struct Node {
    lines: Mutex<HashMap<Arc<str>, Server>>,
    /// How long an exchange takes, by the real clock.
    latency: Duration,
    /// Has the next exchange wait for `resume` between its writes and its reads.
    stalls: AtomicBool,
    resume: Notify,
}

#[async_trait]
impl Connection for Node {
    async fn exchange(&self, steps: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError> {
        steps.iter().for_each(|step| self.lines.lock().entry(step.key.clone()).or_default().write(step.writes.clone()));
        std::thread::sleep(self.latency);
        if self.stalls.swap(false, Relaxed) {
            self.resume.notified().await;
        }
        Ok(steps.iter().map(|step| self.lines.lock()[&step.key].read()).collect())
    }

    async fn survey(&self, _: &[Step]) -> Result<Vec<Vec<Entry>>, StoreError> {
        unreachable!()
    }

    async fn keys(&self, _: &str, _: Option<String>) -> Result<(Vec<Arc<str>>, Option<String>), StoreError> {
        unreachable!()
    }

    async fn removals(&self, _: &str) -> Result<BoxStream<'static, String>, StoreError> {
        pending().await
    }

    async fn ring(&self) -> Result<(), StoreError> {
        unreachable!()
    }

    async fn rings(&self) -> Result<BoxStream<'static, ()>, StoreError> {
        Ok(stream::pending().boxed())
    }

    async fn probe(&self) -> Result<(), StoreError> {
        Ok(())
    }

    async fn check(&self) -> Result<Vec<Warning>, StoreError> {
        unreachable!()
    }
}

type Dialing = BoxFuture<'static, Result<Arc<dyn Connection>, StoreError>>;

fn answering(node: &Arc<Node>) -> Dialing {
    ready(Ok(node.clone() as _)).boxed()
}

fn build(client: &Client, request_timeout: Duration, endpoints: &[&str], dial: Dial) -> Arc<dyn Store> {
    let config = Config {
        address: Address::default(),
        settings: Settings::default(),
        client: client.clone(),
        login: Login::Fixed(Credentials::default()),
        prefix: String::new(),
        lease: LONG,
        request_timeout,
    };
    let endpoints = endpoints.iter().map(ToString::to_string).collect();
    LineStore::build(&config, Cluster { name: "test", endpoints, root: String::new(), dial, needs_sweeping: false })
}

/// A store whose first connection is to `node`, and which never gets another.
fn store_on(node: &Arc<Node>, client: &Client, request_timeout: Duration) -> Arc<dyn Store> {
    let first = Mutex::new(Some(answering(node)));
    build(client, request_timeout, &["a"], Box::new(move |_, _| first.lock().take().unwrap_or(pending().boxed())))
}

fn acquire(client: &Client, serial: u64, key: &str, lease: Duration) -> Request {
    Request { key: key.into(), lease, ..request(client, serial, Mode::Write) }
}

#[tokio::test]
async fn stalled_acquire_writes_no_more_once_its_release_has_overtaken_it() {
    let (node, client) = (Arc::new(Node { stalls: true.into(), ..Node::default() }), Client::new());
    let link = store_on(&node, &client, LONG).open().await.unwrap();

    let batch = [acquire(&client, 1, "k", LONG)];
    let (stalled, ()) = tokio::join!(biased; link.send(&batch), async {
        link.send(&[Request { action: Action::Release { in_doubt: false, repeat: false }, ..batch[0].clone() }]).await.unwrap();
        node.resume.notify_one();
    });
    assert!(matches!(stalled.as_deref(), Ok([Answer::Undecided { .. }])), "{stalled:?}");
    assert!(node.lines.lock()["k"].entries.is_empty());
}

#[tokio::test]
async fn on_a_slow_node_a_grant_does_not_wait_for_the_rest_of_its_batch() {
    let short = Duration::from_millis(100);
    for (lease, request_timeout) in [(short, LONG), (LONG, short)] {
        let (node, client, rival) =
            (Arc::new(Node { latency: short / 2, ..Node::default() }), Client::new(), Client::new());
        store_on(&node, &rival, LONG).open().await.unwrap().send(&[acquire(&rival, 1, "busy", LONG)]).await.unwrap();
        let link = store_on(&node, &client, request_timeout).open().await.unwrap();

        let batch = [acquire(&client, 1, "busy", LONG), acquire(&client, 2, "free", lease)];
        let answers = link.send(&batch).await.unwrap();
        assert!(matches!(answers[..], [Answer::Undecided { .. }, Answer::Granted(_)]), "{answers:?}");
        // It goes on from where it was, so one more exchange is enough.
        let answers = link.send(&batch).await.unwrap();
        assert!(matches!(answers[..], [Answer::Queued { .. }, Answer::Granted(_)]), "{answers:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn connection_that_was_only_slow_serves_on_while_no_new_one_comes() {
    let (node, client) = (Arc::new(Node { stalls: true.into(), ..Node::default() }), Client::new());
    let store = store_on(&node, &client, LONG);
    let batch = [acquire(&client, 1, "k", LONG)];
    assert!(store.clone().open().await.unwrap().send(&batch).now_or_never().is_none());

    let answers = store.open().await.unwrap().send(&batch).await.unwrap();
    assert!(matches!(answers[..], [Answer::Granted(_)]), "{answers:?}");
}

#[tokio::test(start_paused = true)]
async fn node_that_was_electing_is_tried_again_while_another_is_silent() {
    let (node, tries) = (Arc::new(Node::default()), AtomicUsize::new(0));
    let dial: Dial = Box::new(move |endpoint, _| match &*endpoint {
        "silent" => pending().boxed(),
        _ if tries.fetch_add(1, Relaxed) < 5 => ready(Err(StoreError::unavailable("no leader"))).boxed(),
        _ => answering(&node),
    });
    let store = build(&Client::new(), LONG, &["silent", "electing"], dial);
    assert!(matches!(timeout(Duration::from_secs(2), store.open()).await, Ok(Ok(_))));
}

#[tokio::test(start_paused = true)]
async fn holder_asks_again_for_revocations_that_came_before_the_watch() {
    let (node, client) = (Arc::new(Node::default()), Client::new());
    let (store, batch) = (store_on(&node, &client, LONG), [acquire(&client, 1, "k", LONG)]);
    store.clone().open().await.unwrap().send(&batch).await.unwrap();

    let (sender, mut pushes) = unbounded_channel();
    tokio::spawn(async move { store.listen(Arc::new(move |notices| _ = sender.send(notices.to_vec()))).await });
    let notices = timeout(Duration::from_secs(1), pushes.recv()).await.unwrap().unwrap();
    assert!(matches!(notices[..], [Notice::Claim(claim)] if claim == batch[0].claim), "{notices:?}");
}
