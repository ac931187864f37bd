//! Loopback ports that no other test takes.

use std::{
    fmt,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    ops::Range,
};

use tokio::net::TcpSocket;

/// Below the range of outgoing connections, even with the 10,000 that Redis adds for its cluster bus.
const PORTS: Range<u16> = 12_000..22_000;

/// A free TCP port, reserved for as long as this process lives: a manager whose test is over dials its store
/// until its releases lapse, and must not reach another test's.
///
/// The reservation is the UDP port of the same number, which only one process can hold.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
}

impl Port {
    /// Reserves a port that nothing listens on.
    pub fn reserve() -> Self {
        (0..1000).find_map(|_| Self::try_reserve(rand::random_range(PORTS)).ok()).expect("no loopback port is free")
    }

    fn try_reserve(number: u16) -> std::io::Result<Self> {
        let address = (Ipv4Addr::LOCALHOST, number).into();
        let reservation = UdpSocket::bind(address)?;
        // The probe never listens, so a copy of it in a child that is starting cannot block the server.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        std::mem::forget(reservation);
        Ok(Self { address })
    }

    /// The port's number, which is also what it displays as.
    pub fn number(&self) -> u16 {
        self.address.port()
    }

    /// `127.0.0.1` and the port.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.number().fmt(f)
    }
}
