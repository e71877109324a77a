//! Handshakes, towards Redis and on the listener. The certificates come with the settings.

mod cause;
mod dates;
mod stream;
mod verifier;

use std::{
    io,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

pub use dates::warn_of_dates;
use parking_lot::RwLock;
use rustls::{ClientConfig, client::Resumption, pki_types::ServerName, sign::SingleCertAndKey};
pub use stream::TlsStream;
use tokio::time::timeout;
use tokio_rustls::{TlsAcceptor, TlsConnector};
use verifier::Verifier;

use crate::{
    config::{ListenTls, TlsSettings, crypto_provider},
    socket::Stream,
};

/// A client that says nothing holds a place among `limits.clients` for no longer than this.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Secures connections to the servers behind one URL.
pub struct Connector {
    /// The hosts in the URL. Cluster nodes and sentinels mostly name servers by IP address, which
    /// few certificates list, and one that is valid for these hosts could pass for them anyway.
    url_hosts: Vec<ServerName<'static>>,
    settings: RwLock<Arc<TlsSettings>>,
}

impl Connector {
    pub fn new<'a>(settings: &TlsSettings, url_hosts: impl IntoIterator<Item = &'a str>) -> Self {
        let url_hosts = url_hosts.into_iter().filter_map(|host| name_of(host).ok()).collect();
        Self { url_hosts, settings: Arc::new(settings.clone()).into() }
    }

    /// For new connections. Those that are open stay as they are.
    pub fn renew(&self, settings: &TlsSettings) {
        // The new settings may be for a plain URL, which takes a restart.
        if !settings.roots.is_empty() {
            *self.settings.write() = Arc::new(settings.clone());
        }
    }

    pub fn has_identity(&self) -> bool {
        self.settings.read().identity.is_some()
    }

    pub async fn connect<S: Stream>(&self, host: &str, stream: S) -> io::Result<TlsStream<S>> {
        let settings = Arc::clone(&self.settings.read());
        let mut names = vec![name_of(host)?];
        names.extend(settings.server_name.iter().chain(&self.url_hosts).cloned());
        // Proxies route by this name, and an IP address is never sent.
        let announced = names.iter().find(|name| matches!(name, ServerName::DnsName(_)));
        let announced = announced.unwrap_or(&names[0]).clone();
        let algorithms = crypto_provider().signature_verification_algorithms;
        let verifier =
            Arc::new(Verifier { settings, names, algorithms, has_seen_certificate: false.into() });
        let config = client_config(Arc::clone(&verifier)).map_err(io::Error::other)?;
        match TlsConnector::from(Arc::new(config)).connect(announced, stream).await {
            Ok(stream) => Ok(TlsStream::new(stream)),
            Err(error) if verifier.has_seen_certificate.load(Relaxed) => {
                Err(cause::of_handshake(error))
            }
            Err(error) => Err(cause::before_certificate(error)),
        }
    }
}

fn name_of(host: &str) -> io::Result<ServerName<'static>> {
    ServerName::try_from(host.to_owned())
        .map_err(|_| io::Error::other(format!("TLS: no certificate can be valid for {host}")))
}

fn client_config(verifier: Arc<Verifier>) -> Result<ClientConfig, rustls::Error> {
    let identity = verifier.settings.identity.clone();
    let builder = ClientConfig::builder_with_provider(crypto_provider())
        .with_safe_default_protocol_versions()?
        .dangerous()
        .with_custom_certificate_verifier(verifier);
    let mut config = match identity {
        Some(identity) => {
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    // Links last long, and a resumed session would show no certificate to check.
    config.resumption = Resumption::disabled();
    Ok(config)
}

pub async fn accept<S: Stream>(settings: &ListenTls, stream: S) -> io::Result<Box<TlsStream<S>>> {
    let handshake = TlsAcceptor::from(Arc::clone(&settings.config)).accept(stream);
    let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await?.map_err(cause::of_handshake)?;
    Ok(Box::new(TlsStream::new(stream)))
}
