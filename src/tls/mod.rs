//! TLS towards clients and brokers: configurations built from the files that operators have, and kept fresh.

mod certificate;
mod explain;
mod files;
#[cfg(test)]
mod tests;
mod verifier;
mod watched;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, RootCertStore, ServerConfig};

pub use certificate::{Validity, covers, principal};
pub use explain::{explain_broker_error, explain_client_error};
pub use files::{read_certificates, read_key};
pub use watched::{Expiry, Renewable, Watched};

/// What is wrong with a file, and how to mend it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct Error {
    pub path: PathBuf,
    pub problem: String,
}

impl Error {
    fn new(path: &Path, problem: impl ToString) -> Self {
        Self { path: path.to_owned(), problem: problem.to_string() }
    }
}

/// A certificate chain and its key. They may be one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    fn load(&self) -> Result<CertifiedKey, Error> {
        let mut chain = read_certificates(&self.certificate)?;
        let key = provider().key_provider.load_private_key(read_key(&self.key)?).map_err(|_| {
            Error::new(&self.key, "the key is not usable; use RSA of 2048 to 4096 bits, P-256, P-384 or Ed25519")
        })?;
        let Some(own) = chain.iter().position(|certificate| certificate::belongs_to(certificate, key.as_ref())) else {
            let problem = format!("no certificate in it belongs to the key in {}", self.key.display());
            return Err(Error::new(&self.certificate, problem));
        };
        // Exports from keystores often list the CA first, but a peer reads the first certificate as ours.
        chain[..=own].rotate_right(1);
        Ok(CertifiedKey::new(chain, key))
    }
}

/// The files that a TLS configuration is built from.
pub trait Source: Send + Sync + 'static {
    type Config: Send + Sync + 'static;

    fn identity(&self) -> Option<&Identity>;
    fn authorities(&self) -> Option<&Path>;
    fn build(&self, own: Option<CertifiedKey>) -> Result<Self::Config, Error>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub identity: Identity,
    /// With it, every client must show a certificate from one of these authorities.
    pub client_ca: Option<PathBuf>,
}

impl Source for Server {
    type Config = ServerConfig;

    fn identity(&self) -> Option<&Identity> {
        Some(&self.identity)
    }

    fn authorities(&self) -> Option<&Path> {
        self.client_ca.as_deref()
    }

    fn build(&self, own: Option<CertifiedKey>) -> Result<ServerConfig, Error> {
        let own = own.map_or_else(|| self.identity.load(), Ok)?;
        let verifier = match &self.client_ca {
            Some(path) => WebPkiClientVerifier::builder_with_provider(roots(Some(path))?, provider())
                .build()
                .map_err(|error| Error::new(path, error))?,
            None => WebPkiClientVerifier::no_client_auth(),
        };
        Ok(ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions")
            .with_client_cert_verifier(verifier)
            .with_cert_resolver(Arc::new(SingleCertAndKey::from(own))))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    pub identity: Option<Identity>,
    pub verify_hostname: bool,
}

impl Source for Client {
    type Config = ClientConfig;

    fn identity(&self) -> Option<&Identity> {
        self.identity.as_ref()
    }

    fn authorities(&self) -> Option<&Path> {
        self.ca.as_deref()
    }

    fn build(&self, own: Option<CertifiedKey>) -> Result<ClientConfig, Error> {
        let verifier = WebPkiServerVerifier::builder_with_provider(roots(self.ca.as_deref())?, provider())
            .build()
            .map_err(|error| Error::new(self.ca.as_deref().unwrap_or(Path::new(SYSTEM_ROOTS)), error))?;
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("ring supports the default versions");
        let builder = if self.verify_hostname {
            builder.with_webpki_verifier(verifier)
        } else {
            builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier::AnyName(verifier)))
        };
        Ok(match own {
            Some(own) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))),
            None => builder.with_no_client_auth(),
        })
    }
}

/// A configuration that is read once. Without `ca` it trusts the system's authorities; `identity` is a certificate and
/// its key.
pub fn client_config(ca: Option<&Path>, identity: Option<(&Path, &Path)>) -> Result<Arc<ClientConfig>, Error> {
    let identity = identity.map(|(certificate, key)| Identity { certificate: certificate.into(), key: key.into() });
    let own = identity.as_ref().map(Identity::load).transpose()?;
    Client { ca: ca.map(Path::to_owned), identity, verify_hostname: true }.build(own).map(Arc::new)
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

const SYSTEM_ROOTS: &str = "the system's trust store";

fn roots(path: Option<&Path>) -> Result<Arc<RootCertStore>, Error> {
    let certificates = match path {
        Some(path) => read_certificates(path)?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        let path = path.unwrap_or(Path::new(SYSTEM_ROOTS));
        return Err(Error::new(path, "it holds no usable certificate; name a PEM file with the CA's certificate"));
    }
    Ok(Arc::new(roots))
}
