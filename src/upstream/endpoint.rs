//! What all the links to one server have in common.

use std::sync::Arc;

use tokio::{
    net::{TcpStream, UnixStream},
    sync::Semaphore,
};

use super::{LinkError, Peers, Wire, audit::Audit};
use crate::{
    config::{Address, Credentials, Limits},
    resp::Protocol,
    socket::Socket,
    telemetry::Throttle,
};

pub(super) struct Endpoint {
    pub address: Address,
    pub limits: Limits,
    pub audit: Audit,
    pub peers: Arc<Peers>,
    pub pinned_permits: Arc<Semaphore>,
    pub outage_log: Throttle,
}

impl Endpoint {
    pub fn new(address: Address, limits: Limits, peers: Arc<Peers>) -> Arc<Self> {
        let pinned_permits = Arc::new(Semaphore::new(limits.pinned_links));
        let (audit, outage_log) = Default::default();
        Arc::new(Self { address, limits, audit, peers, pinned_permits, outage_log })
    }

    /// A host name is resolved anew each time.
    pub async fn connect(&self) -> Result<Wire, LinkError> {
        let socket = match &self.address {
            Address::Tcp { host, port } => {
                Socket::tcp(TcpStream::connect((host.as_str(), *port)).await?)?
            }
            Address::Unix(path) => Socket::new(UnixStream::connect(path).await?),
        };
        Ok(Wire::new(socket))
    }

    /// Gives an exchange with Redis the time that a link may be silent.
    pub async fn in_time<T>(
        &self,
        exchange: impl Future<Output = Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        let timeout = self.limits.timeout;
        tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(LinkError::Silent(timeout)))
    }
}

/// HELLO needs no rights, and both authenticates and sets the protocol.
pub(super) fn hello(protocol: Protocol, credentials: Option<&Credentials>) -> Vec<&[u8]> {
    let mut command = vec![b"HELLO", protocol.version()];
    if let Some(Credentials { user, password }) = credentials {
        command.extend([b"AUTH", &user[..], &password[..]]);
    }
    command
}
