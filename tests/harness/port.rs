//! Ports for programs that cannot be handed a socket.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A TCP port that stays ours while its server restarts. It lies below the range that the kernel hands out, and the
/// UDP port of the same number is the lock that keeps other harnesses off it.
pub struct Port {
    pub number: u16,
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        let claim = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self {
                number,
                _lock: lock,
            })
        };
        (0..1000)
            .find_map(|_| claim(fastrand::u16(15000..30000)))
            .expect("no free port on 127.0.0.1")
    }
}
