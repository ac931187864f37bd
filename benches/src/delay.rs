//! A proxy that holds back each reply, so that a round trip or a push takes that much longer.
//!
//! One thread serves all connections, and sleeps on a `timerfd`, since tokio's timers count in milliseconds.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    os::fd::AsFd,
    sync::Arc,
    time::{Duration, Instant},
};

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream, tcp::OwnedWriteHalf, unix::pipe},
    runtime::{Builder, Runtime},
    sync::{Mutex, mpsc},
};

struct Reply {
    due: Instant,
    bytes: Vec<u8>,
    client: Arc<Mutex<OwnedWriteHalf>>,
}

/// Stops when it is dropped.
pub struct Delay {
    pub address: SocketAddr,
    _runtime: Runtime,
}

impl Delay {
    pub fn start(server: SocketAddr, delay: Duration) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_io().build()?;
        let listener = runtime.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)))?;
        let address = listener.local_addr()?;
        let (replies, queue) = mpsc::unbounded_channel();
        runtime.spawn(async { deliver(queue).await.expect("the delay's timer failed") });
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server, delay, replies.clone()));
            }
        });
        Ok(Self { address, _runtime: runtime })
    }
}

async fn relay(
    client: TcpStream,
    server: SocketAddr,
    delay: Duration,
    replies: mpsc::UnboundedSender<Reply>,
) -> io::Result<()> {
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((mut from_client, client), (mut from_server, mut to_server)) = (client.into_split(), server.into_split());
    tokio::spawn(async move { tokio::io::copy(&mut from_client, &mut to_server).await });
    let (client, mut buffer) = (Arc::new(Mutex::new(client)), vec![0; 1 << 16]);
    while let length @ 1.. = from_server.read(&mut buffer).await? {
        _ = replies.send(Reply { due: Instant::now() + delay, bytes: buffer[..length].into(), client: client.clone() });
    }
    Ok(())
}

/// All replies have the same delay, so they fall due in the order of the queue.
async fn deliver(mut queue: mpsc::UnboundedReceiver<Reply>) -> io::Result<()> {
    let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC)?;
    // Not a pipe, but it reads like one: eight bytes each time that it rings.
    let mut alarm = pipe::Receiver::from_owned_fd_unchecked(timer.as_fd().try_clone_to_owned()?)?;
    while let Some(reply) = queue.recv().await {
        if let Some(rest) = reply.due.checked_duration_since(Instant::now()).filter(|rest| !rest.is_zero()) {
            timer.set(Expiration::OneShot(rest.into()), TimerSetTimeFlags::empty())?;
            alarm.read_u64().await?;
        }
        // A client that has left needs no reply.
        _ = reply.client.lock().await.write_all(&reply.bytes).await;
    }
    Ok(())
}
