//! The tables `[tls]` and `[listen_tls]`. Their files are read here, so that `check` and a reload
//! find a bad one before anything uses it.

use std::{fmt, path::Path, sync::Arc};

use rustls::{
    Error, InconsistentKeys, RootCertStore, ServerConfig,
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
    server::WebPkiClientVerifier,
    sign::{CertifiedKey, SingleCertAndKey},
};

use super::{
    ConfigError, Invalid, file::read_text, section::Section, trust::ClientVerifier, values,
};

/// Towards Redis, lock nodes and sentinels.
#[derive(Clone)]
pub struct TlsSettings {
    /// Empty if no URL asks for TLS.
    pub roots: Arc<RootCertStore>,
    /// What `ca` holds. With nothing here, the roots are the system's.
    pub private_ca: Vec<CertificateDer<'static>>,
    pub identity: Option<Arc<CertifiedKey>>,
    /// Accepted on a certificate, besides the host that was dialled.
    pub server_name: Option<ServerName<'static>>,
    pub verify_name: bool,
}

/// Towards apps, on every TCP listener.
#[derive(Clone)]
pub struct ListenTls {
    pub config: Arc<ServerConfig>,
    pub identity: Arc<CertifiedKey>,
    pub verifies_clients: bool,
}

pub fn crypto_provider() -> Arc<CryptoProvider> {
    #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
    Arc::new(rustls::crypto::ring::default_provider())
}

impl TlsSettings {
    /// `is_used` if some URL asks for TLS.
    pub(super) fn read(mut section: Section, is_used: bool) -> Result<Self, ConfigError> {
        let (ca, cert) = (section.get("ca", values::text)?, section.get("cert", values::text)?);
        let key = section.get("key", values::text)?;
        let server_name = section.get("server_name", server_name)?;
        let verify_name = section.get("verify_name", values::switch)?.unwrap_or(true);
        section.finish()?;

        let given = [
            ("ca", ca.is_some()),
            ("cert", cert.is_some()),
            ("server_name", server_name.is_some()),
        ];
        if let Some((name, _)) = given.iter().find(|(_, is_given)| *is_given && !is_used) {
            return Err(section.error(name, "is set, but no URL asks for TLS; use rediss://"));
        }
        if !verify_name && ca.is_none() {
            let why = "can be false only with tls.ca: anyone can get a public CA's certificate";
            return Err(section.error("verify_name", why));
        }
        let (private_ca, roots) = match ca {
            Some(ca) => authorities(&ca).map_err(|why| section.error("ca", why))?,
            None if is_used => (Vec::new(), system_roots()?),
            None => (Vec::new(), RootCertStore::empty()),
        };
        let identity = identity(&section, cert, key)?.map(Arc::new);
        Ok(Self { roots: Arc::new(roots), private_ca, identity, server_name, verify_name })
    }
}

impl ListenTls {
    pub(super) fn read(mut section: Section) -> Result<Option<Self>, ConfigError> {
        let (cert, key) = (section.get("cert", values::text)?, section.get("key", values::text)?);
        let client_ca = section.get("client_ca", values::text)?;
        section.finish()?;

        let Some(identity) = identity(&section, cert, key)?.map(Arc::new) else {
            return match client_ca {
                Some(_) => Err(section.error("client_ca", "needs listen_tls.cert as well")),
                None => Ok(None),
            };
        };
        let clients = match &client_ca {
            None => WebPkiClientVerifier::no_client_auth(),
            Some(ca) => {
                let (client_ca, roots) =
                    authorities(ca).map_err(|why| section.error("client_ca", why))?;
                let chains =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider())
                        .build()
                        .map_err(|why| section.error("client_ca", why))?;
                Arc::new(ClientVerifier { chains, client_ca })
            }
        };
        let config = ServerConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .map_err(|why| section.error("cert", why))?
            .with_client_cert_verifier(clients)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(Arc::clone(&identity))));
        Ok(Some(Self { config: Arc::new(config), identity, verifies_clients: client_ca.is_some() }))
    }
}

fn server_name(text: &str) -> Result<ServerName<'static>, Invalid> {
    ServerName::try_from(text.trim().to_owned()).or(Err(Invalid("expected a host name")))
}

/// A setting names a file, or holds the text itself where only variables can be set.
fn pem(setting: &str) -> Result<String, String> {
    let text = match setting.contains("-----BEGIN ") {
        true => setting.replace("\\n", "\n"),
        false => read_text(Path::new(setting.trim()))
            .map_err(|error| format!("cannot be read as a PEM file: {error}"))?,
    };
    Ok(text.trim_start_matches('\u{feff}').lines().flat_map(|line| [line.trim(), "\n"]).collect())
}

/// The parser's own errors are not shown, since they may quote a line of a key.
fn certificates(setting: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    match CertificateDer::pem_slice_iter(pem(setting)?.as_bytes()).collect::<Result<Vec<_>, _>>() {
        Ok(found) if found.is_empty() => Err("holds no -----BEGIN CERTIFICATE----- block".into()),
        Ok(found) => Ok(found),
        Err(_) => Err("holds a damaged PEM block".into()),
    }
}

fn private_key(setting: &str) -> Result<PrivateKeyDer<'static>, String> {
    let text = pem(setting)?;
    if text.contains("ENCRYPTED PRIVATE KEY") || text.contains("4,ENCRYPTED") {
        return Err("has a passphrase; remove it with `openssl pkey`".into());
    }
    PrivateKeyDer::from_pem_slice(text.as_bytes())
        .or(Err("holds no complete -----BEGIN PRIVATE KEY----- block".into()))
}

fn authorities(setting: &str) -> Result<(Vec<CertificateDer<'static>>, RootCertStore), String> {
    let (certificates, mut roots) = (certificates(setting)?, RootCertStore::empty());
    match roots.add_parsable_certificates(certificates.iter().cloned()) {
        (0, _) => Err("holds no certificate that can be parsed".into()),
        _ => Ok((certificates, roots)),
    }
}

fn system_roots() -> Result<RootCertStore, ConfigError> {
    let mut roots = RootCertStore::empty();
    match roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs) {
        (0, _) => {
            Err(ConfigError::at("tls.ca", "is required, since the system has no CA certificates"))
        }
        _ => Ok(roots),
    }
}

/// With no `key`, the key is looked for beside the certificate, in the same file.
fn identity(
    section: &Section,
    cert: Option<String>,
    key: Option<String>,
) -> Result<Option<CertifiedKey>, ConfigError> {
    let Some(cert) = cert else {
        return key.map_or(Ok(None), |_| Err(section.error("key", "needs cert as well")));
    };
    let chain = certificates(&cert).map_err(|why| section.error("cert", why))?;
    let key = match key {
        Some(key) => private_key(&key).map_err(|why| section.error("key", why))?,
        None => private_key(&cert)
            .map_err(|why| section.error("cert", format!("{why} (key is not set)")))?,
    };
    CertifiedKey::from_der(chain, key, &crypto_provider()).map(Some).map_err(|error| match error {
        Error::InconsistentKeys(InconsistentKeys::KeyMismatch) => {
            section.error("key", "is not the key of the first certificate in cert")
        }
        Error::InvalidCertificate(_) => {
            section.error("cert", "is damaged, or older than X.509 version 3")
        }
        _ => section.error("key", "must be RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519"),
    })
}

impl fmt::Debug for TlsSettings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TlsSettings")
            .field("trusted_cas", &self.roots.len())
            .field("has_private_ca", &!self.private_ca.is_empty())
            .field("has_cert", &self.identity.is_some())
            .field("server_name", &self.server_name)
            .field("verify_name", &self.verify_name)
            .finish()
    }
}

impl fmt::Debug for ListenTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListenTls").field("verifies_clients", &self.verifies_clients).finish()
    }
}
