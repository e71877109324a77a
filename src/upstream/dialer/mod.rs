//! How to reach one server. Every connection to Redis starts here.

mod sentinel;
mod tcp;
mod tether;
mod verdict;

use std::{io, sync::Arc};

use sentinel::{Lookout, Primary};
use tether::Tethered;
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
    lookout: Option<Lookout>,
}

impl Dialer {
    /// Starts asking the sentinels, if the URL names any.
    pub fn new(server: &Upstream, tls: &TlsSettings) -> Arc<Self> {
        let standalone = match server.address {
            Address::Standalone { size } => Some(Standalone::new(size)),
            _ => None,
        };
        let tls = server.uses_tls.then(|| Arc::new(Connector::new(tls, server.address.hosts())));
        let mut dialer = Self { address: server.address.clone(), tls, standalone, lookout: None };
        if let Address::Sentinel(sentinels) = &server.address {
            let sibling = |address| dialer.sibling(address);
            dialer.lookout = Some(Lookout::start(sentinels, server.credentials.as_ref(), sibling));
        }
        Arc::new(dialer)
    }

    /// For another node of the same cluster, reached in the same way.
    pub fn sibling(&self, address: Address) -> Arc<Self> {
        Arc::new(Self { address, tls: self.tls.clone(), standalone: None, lookout: None })
    }

    /// Has new connections, its siblings' too, use these certificates.
    pub fn renew(&self, settings: &TlsSettings) {
        self.tls.as_ref().inspect(|tls| tls.renew(settings));
    }

    /// Behind sentinels, the primary's once it is known.
    pub fn address(&self) -> Address {
        match self.primary() {
            Some(Primary::At(address)) => address,
            _ => self.address.clone(),
        }
    }

    /// Whether only a primary will do.
    pub(super) fn follows_sentinels(&self) -> bool {
        self.lookout.is_some()
    }

    fn primary(&self) -> Option<Primary> {
        self.lookout.as_ref().map(|lookout| lookout.primary.borrow().clone())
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
        match (&self.address, &self.standalone, &self.lookout) {
            (Address::Tcp { host, port }, ..) => {
                self.secure(host, tcp::connect(host, *port).await?).await
            }
            (Address::Unix(path), ..) => Ok(Box::new(UnixStream::connect(path).await?)),
            (_, Some(server), _) => Ok(Box::new(server.pipe())),
            (_, _, Some(lookout)) => self.dial_primary(lookout).await,
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    async fn dial_primary(&self, lookout: &Lookout) -> io::Result<Box<dyn Stream>> {
        let (Address::Tcp { host, port }, mut primary) = lookout.locate().await? else {
            return Err(io::ErrorKind::AddrNotAvailable.into());
        };
        let stream = tokio::select! {
            stream = tcp::connect(&host, port) => stream?,
            _ = primary.changed() => return Err(tether::moved()),
        };
        self.secure(&host, Tethered::new(stream, primary)).await
    }

    async fn secure(
        &self,
        host: &str,
        stream: impl Stream + 'static,
    ) -> io::Result<Box<dyn Stream>> {
        Ok(match &self.tls {
            // Boxed, or every future that may connect would have room for a handshake.
            Some(tls) => Box::new(Box::pin(tls.connect(host, stream)).await?),
            None => Box::new(stream),
        })
    }
}
