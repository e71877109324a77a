//! Throwaway certificates.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, RootCertStore};
use tempfile::TempDir;

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(Debug)]
struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    path: PathBuf,
    dir: TempDir,
}

/// A private CA and one certificate from it, good for a server or a client, all in PEM files.
#[derive(Clone, Debug)]
pub struct Tls {
    authority: Arc<Authority>,
    pub cert: PathBuf,
    pub key: PathBuf,
}

impl Tls {
    /// A new CA, and a certificate for loopback under each of its names.
    pub fn generate() -> Self {
        let issuer = CertifiedIssuer::self_signed(as_ca(params(&[])), new_key()).expect("a CA");
        let dir = TempDir::new().expect("a directory for certificates");
        let path = save(dir.path(), issuer.pem());
        Self::issue(
            &Arc::new(Authority { issuer, path, dir }),
            params(&LOOPBACK),
        )
    }

    /// Another certificate from the same CA, for these names or IP addresses alone.
    pub fn for_names(&self, names: &[&str]) -> Self {
        Self::issue(&self.authority, params(names))
    }

    /// One for loopback from the same CA, which ran out at the start of 2020.
    pub fn expired(&self) -> Self {
        Self::issue(&self.authority, expired(params(&LOOPBACK)))
    }

    /// One for loopback as `openssl req -x509` makes it: signed by itself, and marked as a CA.
    pub fn self_signed(&self, is_expired: bool) -> Self {
        let (params, key) = (as_ca(params(&LOOPBACK)), new_key());
        let params = if is_expired { expired(params) } else { params };
        let cert = params.self_signed(&key).expect("a certificate");
        Self::saved(&self.authority, cert.pem(), &key)
    }

    pub fn ca(&self) -> &Path {
        &self.authority.path
    }

    /// For a client that trusts the CA, and shows the certificate if asked.
    pub fn client_config(&self) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots
            .add(self.authority.issuer.der().clone())
            .expect("a root");
        let cert = CertificateDer::from_pem_file(&self.cert).expect("a certificate");
        let key = PrivateKeyDer::from_pem_file(&self.key).expect("a key");
        #[allow(deprecated, reason = "only for lacking post-quantum key exchange")]
        let provider = rustls::crypto::ring::default_provider();
        let config = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .and_then(|builder| {
                builder
                    .with_root_certificates(roots)
                    .with_client_auth_cert(vec![cert], key)
            });
        Arc::new(config.expect("a TLS client"))
    }

    fn issue(authority: &Arc<Authority>, params: CertificateParams) -> Self {
        let key = new_key();
        let cert = params
            .signed_by(&key, &authority.issuer)
            .expect("a certificate");
        Self::saved(authority, cert.pem(), &key)
    }

    fn saved(authority: &Arc<Authority>, cert: String, key: &KeyPair) -> Self {
        let [cert, key] = [cert, key.serialize_pem()].map(|pem| save(authority.dir.path(), pem));
        let authority = Arc::clone(authority);
        Self {
            authority,
            cert,
            key,
        }
    }
}

/// The first name is the common name too. A CA has none, and gets one that no other CA has.
fn params(names: &[&str]) -> CertificateParams {
    let names: Vec<_> = names.iter().map(ToString::to_string).collect();
    let common = names
        .first()
        .cloned()
        .unwrap_or_else(|| format!("test {}", fastrand::u64(..)));
    let mut params = CertificateParams::new(names).expect("valid names");
    params.distinguished_name.push(DnType::CommonName, common);
    params
}

fn as_ca(mut params: CertificateParams) -> CertificateParams {
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
}

fn expired(mut params: CertificateParams) -> CertificateParams {
    params.not_after = date_time_ymd(2020, 1, 1);
    params
}

fn new_key() -> KeyPair {
    KeyPair::generate().expect("a key")
}

fn save(dir: &Path, pem: String) -> PathBuf {
    let path = dir.join(format!("{:x}.pem", fastrand::u64(..)));
    fs::write(&path, pem).expect("the PEM file is written");
    path
}
