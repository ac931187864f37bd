//! Pushes: each client listens on a datagram socket for the serials of its claims that should ask again.

use std::{fs, io, os::unix::net::UnixDatagram, time::Duration};

use tokio::time::timeout;
use uuid::Uuid;

use super::layout::Layout;
use crate::store::{ClaimId, Notice, Notify};

/// The most serials in one datagram, each a little-endian `u64`.
const SERIALS: usize = 128;

/// Rings the bells of the claims' clients. It never blocks: who misses a ring polls.
pub(super) fn ring(socket: &UnixDatagram, layout: &Layout, mut claims: Vec<ClaimId>) {
    claims.sort_unstable();
    for claims in claims.chunk_by(|a, b| a.client == b.client).flat_map(|claims| claims.chunks(SERIALS)) {
        let serials: Vec<u8> = claims.iter().flat_map(|claim| claim.serial.to_le_bytes()).collect();
        _ = socket.send_to(&serials, layout.bell(claims[0].client));
    }
}

pub(super) struct Bell<'a> {
    layout: &'a Layout,
    client: Uuid,
    socket: tokio::net::UnixDatagram,
}

impl<'a> Bell<'a> {
    pub fn hang(layout: &'a Layout, client: Uuid) -> io::Result<Self> {
        _ = fs::remove_file(layout.bell(client));
        Ok(Self { layout, client, socket: tokio::net::UnixDatagram::bind(layout.bell(client))? })
    }

    /// Passes rings on, until the socket fails or is deleted.
    pub async fn listen(self, notify: &Notify) {
        let mut buffer = [0; SERIALS * 8];
        loop {
            match timeout(Duration::from_secs(2), self.socket.recv(&mut buffer)).await {
                Ok(Ok(length)) => {
                    let claim = |serial: &[u8; 8]| ClaimId { client: self.client, serial: u64::from_le_bytes(*serial) };
                    notify(&buffer[..length].as_chunks().0.iter().map(claim).map(Notice::Claim).collect::<Vec<_>>());
                }
                Err(_quiet) if self.layout.bell(self.client).exists() => {}
                _ => return,
            }
        }
    }
}
