//! All of a connection's watches, on one gRPC stream: servers and proxies limit the number of streams.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use etcd_client::{Error, WatchClient, WatchOptions, WatchResponse};
use futures_util::{Stream, stream::unfold};
use parking_lot::Mutex;
use tokio::{
    sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel},
    task::JoinHandle,
};

enum Command {
    Start { id: i64, key: Vec<u8>, options: WatchOptions, responses: UnboundedSender<WatchResponse> },
    Stop { id: i64 },
}

pub(super) struct Watches {
    commands: UnboundedSender<Command>,
    next_id: AtomicI64,
    task: JoinHandle<Option<()>>,
}

impl Watches {
    pub fn new(client: WatchClient) -> Self {
        let (commands, receiver) = unbounded_channel();
        Self { commands, next_id: AtomicI64::new(1), task: tokio::spawn(serve(client, receiver)) }
    }

    /// The responses from now on, and not from a revision: etcd serves a watch on the past up to 100 ms late.
    pub async fn start(
        &self,
        key: Vec<u8>,
        options: WatchOptions,
    ) -> Result<impl Stream<Item = WatchResponse> + use<>, Error> {
        let (id, (responses, receiver)) = (self.next_id.fetch_add(1, Relaxed), unbounded_channel());
        _ = self.commands.send(Command::Start { id, key, options: options.with_watch_id(id), responses });
        let mut watch = Watch { id, receiver, commands: self.commands.clone() };
        watch.receiver.recv().await.ok_or_else(|| Error::WatchError("etcd did not start the watch".into()))?;
        Ok(unfold(watch, |mut watch| async { Some((watch.receiver.recv().await?, watch)) }))
    }
}

impl Drop for Watches {
    fn drop(&mut self) {
        self.task.abort();
    }
}

struct Watch {
    id: i64,
    receiver: UnboundedReceiver<WatchResponse>,
    commands: UnboundedSender<Command>,
}

impl Drop for Watch {
    fn drop(&mut self) {
        _ = self.commands.send(Command::Stop { id: self.id });
    }
}

/// Runs until the stream breaks, which ends every watch.
async fn serve(mut client: WatchClient, mut commands: UnboundedReceiver<Command>) -> Option<()> {
    // A stream is opened by its first watch.
    let Command::Start { id, key, options, responses } = commands.recv().await? else { return None };
    let watches = Mutex::new(HashMap::from([(id, responses)]));
    let (mut requests, mut stream) = client.watch(key, Some(options)).await.ok()?.split();
    let send = async {
        loop {
            match commands.recv().await? {
                Command::Start { id, key, options, responses } => {
                    watches.lock().insert(id, responses);
                    requests.watch(key, Some(options)).await.ok()?;
                }
                Command::Stop { id } => {
                    watches.lock().remove(&id);
                    requests.cancel(id).await.ok()?;
                }
            }
        }
    };
    let receive = async {
        loop {
            let response = stream.message().await.ok()??;
            if response.canceled() {
                watches.lock().remove(&response.watch_id());
            } else if let Some(watch) = watches.lock().get(&response.watch_id()) {
                _ = watch.send(response);
            }
        }
    };
    tokio::select! {
        end = send => end,
        end = receive => end,
    }
}
