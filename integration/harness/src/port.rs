//! Loopback ports that stay ours while a server is down.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;

use socket2::{Domain, Socket, Type};

/// Below the kernel's ephemeral range, so no outgoing connection takes the port between
/// a stop and a restart.
const RANGE: Range<u16> = 10_000..22_000;

/// A free TCP port, reserved against other tests, in any process, until dropped.
#[derive(Debug)]
pub struct Port {
    addr: SocketAddr,
    /// The UDP port of the same number is the lock.
    _lock: UdpSocket,
}

impl Port {
    pub fn reserve() -> Self {
        RANGE
            .map(|_| SocketAddr::from((Ipv4Addr::LOCALHOST, fastrand::u16(RANGE))))
            .find_map(|addr| {
                let lock = UdpSocket::bind(addr).ok()?;
                check_free(addr).ok()?;
                Some(Self { addr, _lock: lock })
            })
            .expect("a free loopback port")
    }

    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    pub fn number(&self) -> u16 {
        self.addr.port()
    }
}

/// Binds without listening: a listener could linger in a child that another thread is
/// starting, and keep the server from the port.
fn check_free(addr: SocketAddr) -> io::Result<()> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&addr.into())
}
