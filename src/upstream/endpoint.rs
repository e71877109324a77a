//! What all the links to one server have in common.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, UnixStream},
    sync::Semaphore,
};

use super::{Health, LinkError, Peers, Wire, audit::Audit};
use crate::{
    config::{Address, Credentials, Limits, Settings},
    resp::Protocol,
    socket::Socket,
    standalone::Standalone,
    telemetry::Throttle,
};

/// A pinned link has no heartbeat, so the kernel notices when its peer has vanished.
const KEEPALIVE: Duration = Duration::from_secs(5);
/// For clients that shake hands before Redis has ever answered: the oldest server supported.
const FIRST_GREETING: &str = "%7\r\n+server\r\n+redis\r\n+version\r\n+7.0.0\r\n+proto\r\n:3\r\n+id\r\n:0\r\n\
    +mode\r\n+standalone\r\n+role\r\n+master\r\n+modules\r\n*0\r\n";

pub(super) struct Endpoint {
    pub address: Address,
    standalone: Option<Standalone>,
    pub limits: Limits,
    pub audit: Audit,
    pub peers: Arc<Peers>,
    pub pinned_permits: Arc<Semaphore>,
    pub outage_log: Throttle,
    pub health: Health,
    /// Whether some rule wants what L1 held before an outage.
    pub keeps_reserves: bool,
    /// The last reply to HELLO.
    pub greeting: Mutex<Bytes>,
}

impl Endpoint {
    pub fn new(settings: &Settings, standalone: Option<Standalone>) -> Arc<Self> {
        let mut cache_rules = settings.rules.iter().filter_map(|rule| rule.cache.as_ref());
        Arc::new(Self {
            address: settings.upstream.address.clone(),
            standalone,
            limits: settings.limits.clone(),
            audit: Audit::default(),
            peers: Arc::default(),
            pinned_permits: Arc::new(Semaphore::new(settings.limits.pinned_links)),
            outage_log: Throttle::default(),
            health: Health::default(),
            keeps_reserves: cache_rules.any(|rule| rule.stale_if_error.is_some()),
            greeting: Bytes::from_static(FIRST_GREETING.as_bytes()).into(),
        })
    }

    /// A host name is resolved anew each time.
    pub async fn connect(&self) -> Result<Wire, LinkError> {
        let socket = match &self.address {
            Address::Tcp { host, port } => {
                let stream = TcpStream::connect((host.as_str(), *port)).await?;
                SockRef::from(&stream).set_tcp_keepalive(
                    &TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE),
                )?;
                Socket::tcp(stream)?
            }
            Address::Standalone { .. } => {
                self.standalone.as_ref().ok_or(LinkError::Closed)?.connect()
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
