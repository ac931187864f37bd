//! TLS for `zookeeper-client`, through a port on loopback.
//!
//! The crate only speaks to a TCP address, and its own TLS would link aws-lc and make rustls's default
//! provider ambiguous for the whole program. The port serves one connection, which must show a secret
//! first, so that no other user of the machine gets the client's certificate.

use std::{io, net::Ipv4Addr};

use futures_util::{StreamExt, stream::FuturesUnordered};
use lock_core::StoreError;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, copy_bidirectional},
    net::{TcpListener, TcpStream},
    sync::oneshot,
};
use uuid::Uuid;
use zookeeper_client::{Client, Connector, StateWatcher};

use super::failure;

/// More than the client sends before it waits for an answer, even with a token for a password.
const MAX_GREETING_BYTES: usize = 64 * 1024;

pub(super) async fn connect(
    connector: Connector,
    server: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<Client, StoreError> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(StoreError::unavailable)?;
    let address = listener.local_addr().map_err(StoreError::unavailable)?;
    let secret = Uuid::new_v4();
    let (connected, session) = oneshot::channel::<StateWatcher>();
    tokio::spawn(async move {
        let session_ends = async {
            let Ok(mut session) = session.await else { return };
            while !session.state().is_terminated() {
                session.changed().await;
            }
        };
        // The port stays ours for as long as the client may reconnect to it, with its password.
        let serve = async {
            _ = forward(&listener, secret, server).await;
            while listener.accept().await.is_ok() {}
            std::future::pending().await
        };
        tokio::select! {
            () = session_ends => {}
            () = serve => {}
        }
    });
    // The server ignores the data of the `ip` scheme.
    let client = connector.with_auth("ip", secret.as_bytes()).connect(&address.to_string()).await.map_err(failure)?;
    _ = connected.send(client.state_watcher());
    Ok(client)
}

async fn forward(
    listener: &TcpListener,
    secret: Uuid,
    mut server: impl AsyncRead + AsyncWrite + Unpin,
) -> io::Result<()> {
    let mut greetings = FuturesUnordered::new();
    let (mut client, greeting) = loop {
        tokio::select! {
            accepted = listener.accept() => greetings.push(greeting(accepted?.0, secret)),
            Some(greeted) = greetings.next() => if let Ok(greeted) = greeted { break greeted },
        }
    };
    drop(greetings);
    client.set_nodelay(true)?;
    server.write_all(&greeting).await?;
    server.flush().await?;
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// Reads until `secret` has come, and returns all that was read.
async fn greeting(mut client: TcpStream, secret: Uuid) -> io::Result<(TcpStream, Vec<u8>)> {
    let mut greeting = Vec::with_capacity(512);
    while !greeting.windows(size_of::<Uuid>()).any(|window| window == secret.as_bytes()) {
        if greeting.len() > MAX_GREETING_BYTES || client.read_buf(&mut greeting).await? == 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    }
    Ok((client, greeting))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_connection_with_the_secret_reaches_the_server() {
        let (listener, secret) = (TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap(), Uuid::new_v4());
        let mut clients = Vec::new();
        for greeting in [&[][..], Uuid::new_v4().as_bytes(), secret.as_bytes()] {
            let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
            client.write_all(greeting).await.unwrap();
            clients.push(client);
        }
        let ((near, mut server), mut first) = (tokio::io::duplex(64), [0; 16]);
        tokio::select! {
            end = forward(&listener, secret, near) => panic!("{end:?}"),
            () = tokio::time::sleep(std::time::Duration::from_secs(30)) => panic!("nothing was forwarded"),
            _ = server.read_exact(&mut first) => assert_eq!(&first, secret.as_bytes()),
        }
    }
}
