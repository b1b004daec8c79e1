//! TLS towards clients and brokers: configurations built from the files that operators have, and kept fresh.

mod certificate;
mod explain;
mod files;
mod folder;
mod identity;
mod keeper;
mod signer;
#[cfg(test)]
mod tests;
mod trust;
mod verifier;
mod watched;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use openssl::x509::X509PurposeId;
use rustls::crypto::CryptoProvider;
use rustls::server::NoServerSessionStorage;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, ServerConfig};

pub use certificate::{Validity, principal};
pub use explain::{explain_broker_error, explain_client_error};
pub use files::{Passwords, is_key_store, read_certificates};
pub use identity::Identity;
pub use keeper::{Keeper, Keeping, NoIdentity};
pub use watched::{Expiry, Renewable, Watched};

use self::trust::Trust;
use self::verifier::{ClientVerifier, ServerVerifier};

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

/// A configuration, and the validity of the certificate that it shows.
pub type Loaded<C> = (C, Option<Validity>);

/// The files that a configuration is built from.
pub trait Source: Send + Sync + 'static {
    type Config: Send + Sync + 'static;

    fn files(&self) -> Vec<PathBuf>;
    fn load(&self) -> Result<Loaded<Self::Config>, Error>;
    /// For a running proxy. Beside the configuration, what is wrong with a file that was left out of it.
    fn reload(&self) -> Result<(Loaded<Self::Config>, Option<Error>), Error> {
        Ok((self.load()?, None))
    }
    /// A renewal in which this one has lapsed is refused.
    fn own_certificate(&self) -> Option<&Path>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub identity: Identity,
    /// With it, every client must show a certificate from one of these authorities.
    pub client_ca: Option<PathBuf>,
    pub client_crl: Option<PathBuf>,
    pub passwords: Passwords,
}

impl Server {
    pub fn new(identity: Identity) -> Self {
        Self { identity, client_ca: None, client_crl: None, passwords: Passwords::default() }
    }

    /// Whether a client that dials `host` accepts the certificate's names.
    pub fn covers(&self, host: &str) -> bool {
        self.identity.read(&self.passwords).is_ok_and(|(chain, _)| certificate::covers(&chain[0], host))
    }

    fn configure(&self, own: CertifiedKey) -> Result<ServerConfig, Error> {
        let builder = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions");
        let own = Arc::new(SingleCertAndKey::from(own));
        let Some(client_ca) = &self.client_ca else { return Ok(builder.with_no_client_auth().with_cert_resolver(own)) };
        let mut trust = Trust::load(Some(client_ca), &self.passwords, X509PurposeId::SSL_CLIENT)?;
        trust.revoked = self.client_crl.as_deref().map(files::read_revocation_lists).transpose()?.unwrap_or_default();
        let mut config = builder.with_client_cert_verifier(Arc::new(ClientVerifier(trust))).with_cert_resolver(own);
        // A resumed session shows no certificate, so it would outlast the expiry of the one that began it.
        (config.session_storage, config.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
        Ok(config)
    }
}

impl Source for Server {
    type Config = ServerConfig;

    fn files(&self) -> Vec<PathBuf> {
        let others = [&self.client_ca, &self.client_crl, &self.passwords.file];
        self.identity.files().into_iter().chain(others.into_iter().flatten().cloned()).collect()
    }

    fn load(&self) -> Result<Loaded<ServerConfig>, Error> {
        let own = self.identity.load(&self.passwords)?;
        let validity = Validity::of(&own.cert[0]);
        Ok((self.configure(own)?, validity))
    }

    fn own_certificate(&self) -> Option<&Path> {
        Some(&self.identity.certificate)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Client {
    pub check: Check,
    /// Without it, the system's authorities are trusted.
    pub ca: Option<PathBuf>,
    /// As Java does with a certificate in its trust store.
    pub accepts_expired_ca: bool,
    pub identity: Option<Identity>,
    pub passwords: Passwords,
}

/// What a client checks of a server's certificate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    Nothing,
    Chain,
    ChainAndName,
}

impl Client {
    pub fn new(check: Check, ca: Option<PathBuf>, identity: Option<Identity>) -> Self {
        Self { check, ca, accepts_expired_ca: false, identity, passwords: Passwords::default() }
    }
}

impl Source for Client {
    type Config = ClientConfig;

    fn files(&self) -> Vec<PathBuf> {
        let others = [&self.ca, &self.passwords.file];
        self.identity.iter().flat_map(Identity::files).chain(others.into_iter().flatten().cloned()).collect()
    }

    fn load(&self) -> Result<Loaded<ClientConfig>, Error> {
        let trust = (self.check != Check::Nothing)
            .then(|| Trust::load(self.ca.as_deref(), &self.passwords, X509PurposeId::SSL_SERVER));
        let trust = trust.transpose()?.map(|trust| trust.accepting_expired_ca(self.accepts_expired_ca));
        let verifier = ServerVerifier { trust, checks_name: self.check == Check::ChainAndName };
        let builder = ClientConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()
            .expect("the provider supports the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let Some(identity) = &self.identity else { return Ok((builder.with_no_client_auth(), None)) };
        let own = identity.load(&self.passwords)?;
        let validity = Validity::of(&own.cert[0]);
        Ok((builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(own))), validity))
    }

    fn own_certificate(&self) -> Option<&Path> {
        self.identity.as_ref().map(|identity| identity.certificate.as_path())
    }
}

pub fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::aws_lc_rs::default_provider())
}
