//! How to reach one server. Every connection to Redis starts here.

use std::{io, sync::Arc, time::Duration};

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use crate::{
    config::{Address, Upstream},
    socket::Stream,
    standalone::Standalone,
};

/// A pinned link has no heartbeat, so the kernel notices when its peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(5);

pub struct Dialer {
    address: Address,
    standalone: Option<Standalone>,
}

impl Dialer {
    pub fn new(server: &Upstream) -> Arc<Self> {
        let standalone = match server.address {
            Address::Standalone { size } => Some(Standalone::new(size)),
            _ => None,
        };
        Arc::new(Self { address: server.address.clone(), standalone })
    }

    /// For another node of the same cluster, reached in the same way.
    pub fn sibling(&self, address: Address) -> Arc<Self> {
        Arc::new(Self { address, standalone: None })
    }

    pub fn address(&self) -> Address {
        self.address.clone()
    }

    pub fn standalone(&self) -> Option<&Standalone> {
        self.standalone.as_ref()
    }

    /// A host name is resolved anew each time.
    pub async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        Ok(match (&self.address, &self.standalone) {
            (Address::Tcp { host, port }, _) => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                SockRef::from(&stream).set_tcp_keepalive(
                    &TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE),
                )?;
                stream.set_nodelay(true)?;
                Box::new(stream)
            }
            (Address::Unix(path), _) => Box::new(UnixStream::connect(path).await?),
            (Address::Standalone { .. }, server) => {
                Box::new(server.as_ref().ok_or(io::ErrorKind::NotConnected)?.pipe())
            }
        })
    }
}
