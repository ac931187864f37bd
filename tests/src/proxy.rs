//! A TCP proxy that breaks a link in the ways that a network can.
//!
//! It runs on its own thread, so it works whatever the test does to its runtime. It never reorders or
//! drops bytes inside a stream: what is held stalls all behind it, and once something is swallowed, so
//! is the rest of that direction of that connection. Held bytes still arrive after their sender has hung up.

use std::{
    net::SocketAddr,
    sync::Arc,
    thread::{self, JoinHandle},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, oneshot, watch},
    time::{Instant, sleep_until},
};

use crate::{Port, soon};

/// A direction through the proxy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// From the client to the server.
    Requests,
    /// From the server to the client, pushes included.
    Replies,
}

/// A test of one read's bytes that looks for `text`.
pub fn containing(text: &str) -> impl Fn(&[u8]) -> bool + Send + use<> {
    let text = text.as_bytes().to_vec();
    move |bytes| bytes.windows(text.len()).any(|window| window == text)
}

/// What becomes of one direction of every connection.
#[derive(Clone, Copy, Default)]
struct Weather {
    held: bool,
    swallowed: bool,
    delay: Duration,
}

#[derive(Default)]
struct Faults {
    flows: [Weather; 2],
    refusing: bool,
    /// Connections end when this rises.
    generation: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Set,
    Sprung,
    Released,
}

/// What a [`Trap`] does to the bytes that it catches.
struct Catch {
    swallow: bool,
    stage: watch::Sender<Stage>,
}

type Predicate = dyn Fn(&[u8]) -> bool + Send;

struct Rule {
    watched: Flow,
    matches: Box<Predicate>,
    caught: Flow,
    catch: Catch,
}

#[derive(Default)]
struct Counts {
    requests: usize,
    accepted: usize,
    open: usize,
}

#[derive(Default)]
struct Shared {
    faults: watch::Sender<Faults>,
    rules: Mutex<Vec<Rule>>,
    counts: Mutex<Counts>,
    redirection: Mutex<Option<SocketAddr>>,
    rewordings: Mutex<Vec<(String, String)>>,
}

/// A fault that waits for its bytes, and hits one connection. Dropping it releases what it holds.
#[must_use = "dropping a trap disarms it"]
pub struct Trap(watch::Sender<Stage>);

impl Trap {
    /// Waits until the trap has caught something.
    pub async fn sprung(&self) {
        _ = soon("the proxy's trap springs", self.0.subscribe().wait_for(|stage| *stage == Stage::Sprung)).await;
    }

    /// Whether the trap has caught something.
    pub fn has_sprung(&self) -> bool {
        *self.0.borrow() == Stage::Sprung
    }

    /// Lets what was held go on.
    pub fn release(self) {}
}

impl Drop for Trap {
    fn drop(&mut self) {
        self.0.send_replace(Stage::Released);
    }
}

/// A loopback port that forwards to one server. A fault is in force when its method returns.
pub struct Proxy {
    shared: Arc<Shared>,
    running: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
    port: Port,
}

impl Proxy {
    /// Starts a healthy proxy to `server`.
    pub fn start(server: SocketAddr) -> Self {
        let (port, shared) = (Port::reserve(), Arc::<Shared>::default());
        let listener = std::net::TcpListener::bind(port.address()).expect("cannot listen");
        listener.set_nonblocking(true).expect("cannot set up the listener");
        let (stop, stopped) = oneshot::channel();
        let serving = Arc::clone(&shared).serve(listener, server);
        let thread = thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().expect("no runtime");
            runtime.spawn(serving);
            _ = runtime.block_on(stopped);
        });
        Self { shared, running: Some((stop, thread)), port }
    }

    /// Where clients connect.
    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    /// The port of [`address`](Self::address).
    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// Sends new connections to another server, as a change in DNS would.
    pub fn redirect(&self, server: SocketAddr) {
        *self.shared.redirection.lock() = Some(server);
    }

    /// Replaces a text with another of its length wherever one read of the replies has it, so that a client
    /// which learns of more servers can be told of their proxies.
    pub fn reword(&self, text: &str, replacement: &str) {
        assert_eq!(text.len(), replacement.len(), "a reply must keep its length");
        self.shared.rewordings.lock().push((text.to_owned(), replacement.to_owned()));
    }

    /// Closes the open connections, with whatever they hold. New ones work.
    pub fn disconnect(&self) {
        self.shared.faults.send_modify(|faults| faults.generation += 1);
    }

    /// Closes each new connection at once, until [`heal`](Self::heal). Open ones work.
    pub fn refuse(&self) {
        self.shared.faults.send_modify(|faults| faults.refusing = true);
    }

    /// Closes the open connections and refuses new ones, until [`heal`](Self::heal).
    pub fn cut(&self) {
        self.refuse();
        self.disconnect();
    }

    /// Holds back both directions, as a partition does: nobody is told.
    pub fn silence(&self) {
        self.hold(Flow::Requests);
        self.hold(Flow::Replies);
    }

    /// Holds back `flow` on every connection, until [`release`](Self::release) or [`heal`](Self::heal).
    pub fn hold(&self, flow: Flow) {
        self.shared.faults.send_modify(|faults| faults.flows[flow as usize].held = true);
    }

    /// Undoes [`hold`](Self::hold), and sends what was held.
    pub fn release(&self, flow: Flow) {
        self.shared.faults.send_modify(|faults| faults.flows[flow as usize].held = false);
    }

    /// Swallows `flow` on every connection that uses it before [`heal`](Self::heal).
    pub fn swallow(&self, flow: Flow) {
        self.shared.faults.send_modify(|faults| faults.flows[flow as usize].swallowed = true);
    }

    /// Adds latency to `flow`, until [`heal`](Self::heal).
    pub fn delay(&self, flow: Flow, delay: Duration) {
        self.shared.faults.send_modify(|faults| faults.flows[flow as usize].delay = delay);
    }

    /// Ends every fault but the traps, and sends what was held.
    pub fn heal(&self) {
        self.shared
            .faults
            .send_modify(|faults| *faults = Faults { generation: faults.generation, ..Faults::default() });
    }

    /// Holds back the next read in `flow` that `matches`.
    pub fn hold_next(&self, flow: Flow, matches: impl Fn(&[u8]) -> bool + Send + 'static) -> Trap {
        self.trap(flow, Box::new(matches), flow, false)
    }

    /// Swallows the next read in `flow` that `matches`.
    pub fn swallow_next(&self, flow: Flow, matches: impl Fn(&[u8]) -> bool + Send + 'static) -> Trap {
        self.trap(flow, Box::new(matches), flow, true)
    }

    /// Forwards the next request that `matches`, and holds back its reply.
    pub fn hold_reply_to(&self, matches: impl Fn(&[u8]) -> bool + Send + 'static) -> Trap {
        self.trap(Flow::Requests, Box::new(matches), Flow::Replies, false)
    }

    /// Forwards the next request that `matches`, and swallows its reply.
    pub fn swallow_reply_to(&self, matches: impl Fn(&[u8]) -> bool + Send + 'static) -> Trap {
        self.trap(Flow::Requests, Box::new(matches), Flow::Replies, true)
    }

    fn trap(&self, watched: Flow, matches: Box<Predicate>, caught: Flow, swallow: bool) -> Trap {
        let stage = watch::Sender::new(Stage::Set);
        self.shared.rules.lock().push(Rule {
            watched,
            matches,
            caught,
            catch: Catch { swallow, stage: stage.clone() },
        });
        Trap(stage)
    }

    /// How many reads it has had from clients. Requests that were sent together count once.
    pub fn requests(&self) -> usize {
        self.shared.counts.lock().requests
    }

    /// How many connections it has taken in all, refused ones included.
    pub fn connections(&self) -> usize {
        self.shared.counts.lock().accepted
    }

    /// How many connections are open now.
    pub fn open_connections(&self) -> usize {
        self.shared.counts.lock().open
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.running.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, listener: std::net::TcpListener, server: SocketAddr) {
        let listener = TcpListener::from_std(listener).expect("cannot set up the listener");
        loop {
            let (client, _) = listener.accept().await.expect("the proxy cannot accept");
            self.counts.lock().accepted += 1;
            let faults = self.faults.borrow();
            if !faults.refusing {
                let connection =
                    Connection { shared: Arc::clone(&self), generation: faults.generation, next: <_>::default() };
                tokio::spawn(connection.run(client, self.redirection.lock().unwrap_or(server)));
            }
        }
    }
}

struct Connection {
    shared: Arc<Shared>,
    generation: u64,
    /// For each direction, the trap that catches its next read.
    next: Mutex<[Option<Catch>; 2]>,
}

impl Connection {
    async fn run(self, mut client: TcpStream, server: SocketAddr) {
        let Ok(mut server) = TcpStream::connect(server).await else { return };
        _ = (client.set_nodelay(true), server.set_nodelay(true));
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let both = async {
            tokio::join!(
                self.pump(Flow::Requests, from_client, to_server),
                self.pump(Flow::Replies, from_server, to_client)
            )
        };
        let mut faults = self.shared.faults.subscribe();
        self.shared.counts.lock().open += 1;
        tokio::select! {
            biased;
            _ = faults.wait_for(|faults| faults.generation != self.generation) => {}
            _ = both => {}
        }
        self.shared.counts.lock().open -= 1;
    }

    async fn pump(&self, flow: Flow, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>) {
        let (queue, mut queued) = mpsc::unbounded_channel();
        let read = async move {
            let (mut buffer, mut swallowing) = (vec![0; 64 * 1024], false);
            while let Ok(length @ 1..) = from.read(&mut buffer).await {
                if flow == Flow::Replies {
                    self.reword(&mut buffer[..length]);
                }
                let catch = self.catch(flow, &buffer[..length]);
                let weather = self.shared.faults.borrow().flows[flow as usize];
                swallowing |= weather.swallowed || catch.as_ref().is_some_and(|catch| catch.swallow);
                if !swallowing {
                    _ = queue.send((buffer[..length].to_vec(), Instant::now(), weather.delay, catch));
                }
            }
        };
        let write = async {
            while let Some((bytes, read_at, delay, catch)) = queued.recv().await {
                if !delay.is_zero() {
                    sleep_until(read_at + delay).await;
                }
                if let Some(catch) = catch {
                    _ = catch.stage.subscribe().wait_for(|stage| *stage == Stage::Released).await;
                }
                self.passable(flow).await;
                _ = to.write_all(&bytes).await;
            }
            self.passable(flow).await;
            _ = to.shutdown().await;
        };
        tokio::join!(read, write);
    }

    fn reword(&self, bytes: &mut [u8]) {
        for (text, replacement) in &*self.shared.rewordings.lock() {
            while let Some(start) = memchr::memmem::find(bytes, text.as_bytes()) {
                bytes[start..start + text.len()].copy_from_slice(replacement.as_bytes());
            }
        }
    }

    async fn passable(&self, flow: Flow) {
        let open = |faults: &Faults| faults.generation == self.generation && !faults.flows[flow as usize].held;
        _ = self.shared.faults.subscribe().wait_for(open).await;
    }

    /// Counts one read, and springs the trap that it falls into.
    fn catch(&self, flow: Flow, bytes: &[u8]) -> Option<Catch> {
        self.shared.counts.lock().requests += usize::from(flow == Flow::Requests);
        let (mut rules, mut next) = (self.shared.rules.lock(), self.next.lock());
        rules.retain(|rule| *rule.catch.stage.borrow() == Stage::Set);
        if let Some(index) = rules.iter().position(|rule| rule.watched == flow && (rule.matches)(bytes)) {
            let rule = rules.remove(index);
            next[rule.caught as usize] = Some(rule.catch);
        }
        next[flow as usize].take().filter(|catch| {
            catch.stage.send_if_modified(|stage| {
                let set = *stage == Stage::Set;
                if set {
                    *stage = Stage::Sprung;
                }
                set
            })
        })
    }
}
