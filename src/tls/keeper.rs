//! How each client keeps its own identity at the brokers: by a signer, or from a folder.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::ClientConfig;
use rustls::client::Resumption;
use rustls::pki_types::CertificateDer;
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::folder::{self, Folder};
use super::signer::Signer;
use super::{Error, Identity, Loaded, Passwords, Source, Validity, principal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Keeping {
    Signer(Identity, Passwords),
    Folder(PathBuf, Passwords),
}

pub struct Keeper(Way);

enum Way {
    Signer(Signer),
    Folder(Folder),
}

/// Why a client that gapwatch has verified cannot be shown to the brokers.
#[derive(Debug, thiserror::Error)]
pub enum NoIdentity {
    #[error("--upstream-identities has no certificate and key with the subject {0}")]
    Unlisted(String),
    #[error("the entry for {0} in --upstream-identities cannot be used: {1}")]
    Lapsed(String, String),
    #[error("--upstream-signer-cert cannot issue a certificate: {0}")]
    Signer(String),
}

impl Source for Keeping {
    type Config = Keeper;

    fn files(&self) -> Vec<PathBuf> {
        let (files, passwords) = match self {
            Self::Signer(signer, passwords) => (signer.files().to_vec(), passwords),
            Self::Folder(path, passwords) => (folder::list(path).into_iter().flatten().collect(), passwords),
        };
        files.into_iter().chain(passwords.file.clone()).collect()
    }

    fn load(&self) -> Result<Loaded<Keeper>, Error> {
        let (loaded, flaw) = self.reload()?;
        flaw.map_or(Ok(loaded), Err)
    }

    /// A folder is taken as it is, or one bad file would keep a withdrawn identity in use.
    fn reload(&self) -> Result<(Loaded<Keeper>, Option<Error>), Error> {
        let (validity, way, flaw) = match self {
            Self::Signer(identity, passwords) => {
                let signer = Signer::load(identity, passwords)?;
                (signer.validity, Way::Signer(signer), None)
            }
            Self::Folder(path, passwords) => {
                let (folder, flaws) = Folder::load(path, passwords);
                (folder.first_to_expire(), Way::Folder(folder), flaws.into_iter().next())
            }
        };
        Ok(((Keeper(way), validity), flaw))
    }

    /// One lapsed entry of a folder must not hold up the renewal of the others.
    fn own_certificate(&self) -> Option<&std::path::Path> {
        match self {
            Self::Signer(signer, _) => Some(&signer.certificate),
            Self::Folder(..) => None,
        }
    }
}

impl Keeper {
    /// `base`, showing the identity of the client whose verified certificate this is.
    pub fn config_for(&self, base: &ClientConfig, client: &CertificateDer<'_>) -> Result<ClientConfig, NoIdentity> {
        let now = Timestamp::now();
        let own = match &self.0 {
            Way::Signer(signer) => signer.issue(client, now).map_err(NoIdentity::Signer)?,
            Way::Folder(folder) => {
                let name = || principal(client).unwrap_or_default();
                let own = folder.find(client, now).ok_or_else(|| NoIdentity::Unlisted(name()))?;
                if let Some(problem) = Validity::of(&own.cert[0]).and_then(|validity| validity.problem(now)) {
                    return Err(NoIdentity::Lapsed(name(), problem));
                }
                own
            }
        };
        Ok(showing(base, own))
    }

    /// With some identity that it keeps, to try whether the brokers accept them.
    pub fn config_for_trial(&self, base: &ClientConfig) -> ClientConfig {
        let own = match &self.0 {
            Way::Signer(signer) => Some(Arc::clone(&signer.trial)),
            Way::Folder(folder) => folder.last_to_expire(),
        };
        own.map_or_else(|| base.clone(), |own| showing(base, own))
    }
}

fn showing(base: &ClientConfig, own: Arc<CertifiedKey>) -> ClientConfig {
    let mut config = base.clone();
    config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(own));
    // A resumed session has the identity of whoever began it.
    config.resumption = Resumption::disabled();
    config
}
