//! How to reach one server. Every connection to Redis starts here.

mod tcp;

use std::{io, sync::Arc};

use tokio::net::UnixStream;

use super::LinkError;
use crate::{
    config::{Address, TlsSettings, Upstream},
    socket::Stream,
    standalone::Standalone,
    tls::Connector,
};

pub struct Dialer {
    address: Address,
    /// Shared with its siblings.
    tls: Option<Arc<Connector>>,
    standalone: Option<Standalone>,
}

impl Dialer {
    pub fn new(server: &Upstream, tls: &TlsSettings) -> Arc<Self> {
        let standalone = match server.address {
            Address::Standalone { size } => Some(Standalone::new(size)),
            _ => None,
        };
        let tls = server.uses_tls.then(|| Arc::new(Connector::new(tls, server.address.hosts())));
        Arc::new(Self { address: server.address.clone(), tls, standalone })
    }

    /// For another node of the same cluster, reached in the same way.
    pub fn sibling(&self, address: Address) -> Arc<Self> {
        Arc::new(Self { address, tls: self.tls.clone(), standalone: None })
    }

    /// Has new connections, its siblings' too, use these certificates.
    pub fn renew(&self, settings: &TlsSettings) {
        self.tls.as_ref().inspect(|tls| tls.renew(settings));
    }

    pub fn address(&self) -> Address {
        self.address.clone()
    }

    pub fn standalone(&self) -> Option<&Standalone> {
        self.standalone.as_ref()
    }

    pub(super) fn shows_certificate(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.has_identity())
    }

    /// A server gives no reason when only one side speaks TLS.
    pub(super) fn hint(&self, error: &LinkError) -> Option<&'static str> {
        let hung_up = match error {
            LinkError::Io(error) => error.kind() == io::ErrorKind::ConnectionReset,
            error => matches!(error, LinkError::Closed | LinkError::Malformed(_)),
        };
        match self.tls {
            Some(_) => matches!(error, LinkError::Silent(_))
                .then_some("if that port does not speak TLS, use redis://"),
            None => hung_up.then_some("if that port speaks TLS, use rediss://"),
        }
    }

    pub async fn dial(&self) -> io::Result<Box<dyn Stream>> {
        Ok(match (&self.address, &self.standalone) {
            (Address::Tcp { host, port }, _) => {
                let stream = tcp::connect(host, *port).await?;
                match &self.tls {
                    Some(tls) => Box::new(Box::pin(tls.connect(host, stream)).await?),
                    None => Box::new(stream),
                }
            }
            (Address::Unix(path), _) => Box::new(UnixStream::connect(path).await?),
            (Address::Standalone { .. }, server) => {
                Box::new(server.as_ref().ok_or(io::ErrorKind::NotConnected)?.pipe())
            }
        })
    }
}
