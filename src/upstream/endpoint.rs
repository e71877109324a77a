//! What all the links to one server have in common.

use std::sync::{Arc, OnceLock, Weak, atomic::AtomicUsize};

use bytes::Bytes;
use parking_lot::Mutex;

use super::{Commons, Dialer, Health, Link, LinkError, NodeId, audit::Audit};
use crate::{
    admission::Admission, clock::AtomicTime, config::Credentials, resp::Protocol,
    telemetry::Throttle,
};

/// For clients that shake hands before Redis has ever answered: the oldest server supported.
const FIRST_GREETING: &str = "%7\r\n+server\r\n+redis\r\n+version\r\n+7.0.0\r\n+proto\r\n:3\r\n+id\r\n:0\r\n\
    +mode\r\n+standalone\r\n+role\r\n+master\r\n+modules\r\n*0\r\n";

pub(super) struct Endpoint {
    pub id: NodeId,
    pub dialer: Arc<Dialer>,
    pub commons: Arc<Commons>,
    pub admission: Arc<Admission>,
    pub housekeeping: OnceLock<Weak<Link>>,
    pub audit: Audit,
    pub outage_log: Throttle,
    pub pinning_log: Throttle,
    pub health: Health,
    /// When a heartbeat was last answered, on any link.
    pub heard_at: AtomicTime,
    pub pinned_links: AtomicUsize,
    /// The last reply to HELLO.
    pub greeting: Mutex<Bytes>,
}

impl Endpoint {
    pub fn new(
        id: NodeId,
        dialer: Arc<Dialer>,
        commons: Arc<Commons>,
        admission: Arc<Admission>,
    ) -> Arc<Self> {
        Arc::new(Self {
            id,
            dialer,
            commons,
            admission,
            housekeeping: OnceLock::new(),
            audit: Audit::default(),
            outage_log: Throttle::default(),
            pinning_log: Throttle::default(),
            health: Health::new(id),
            heard_at: AtomicTime::default(),
            pinned_links: 0.into(),
            greeting: Bytes::from_static(FIRST_GREETING.as_bytes()).into(),
        })
    }

    /// Gives an exchange with Redis the time that a link may be silent.
    pub async fn in_time<T>(
        &self,
        exchange: impl Future<Output = Result<T, LinkError>>,
    ) -> Result<T, LinkError> {
        in_time(self.commons.timeout(), exchange).await
    }
}

pub async fn in_time<T>(
    timeout: std::time::Duration,
    exchange: impl Future<Output = Result<T, LinkError>>,
) -> Result<T, LinkError> {
    tokio::time::timeout(timeout, exchange).await.unwrap_or(Err(LinkError::Silent(timeout)))
}

/// HELLO needs no rights, and both authenticates and sets the protocol.
pub fn hello(protocol: Protocol, credentials: Option<&Credentials>) -> Vec<&[u8]> {
    let mut command = vec![b"HELLO", protocol.version()];
    if let Some(Credentials { user, password }) = credentials {
        command.extend([b"AUTH", &user[..], &password[..]]);
    }
    command
}
