//! A certificate chain with its key.

use std::path::{Path, PathBuf};

use rustls::pki_types::PrivateKeyDer;
use rustls::sign::CertifiedKey;

use super::files::{self, Chain};
use super::{Error, Passwords, certificate, provider};

/// The two may be one file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl Identity {
    pub(super) fn files(&self) -> [PathBuf; 2] {
        [self.certificate.clone(), self.key.clone()]
    }

    pub(super) fn load(&self, passwords: &Passwords) -> Result<CertifiedKey, Error> {
        let (chain, key) = self.read(passwords)?;
        certify(chain, key, &self.key)
    }

    /// The first key that has a certificate, and that certificate's chain.
    pub(super) fn read(&self, passwords: &Passwords) -> Result<(Chain, PrivateKeyDer<'static>), Error> {
        let chains = files::read_contents(&self.certificate, passwords)?.chains;
        if chains.is_empty() {
            return Err(files::no_certificate(&self.certificate));
        }
        let beside = files::read_contents(&self.key, passwords)?;
        let problem = match (beside.keys.is_empty(), beside.chains.is_empty()) {
            (true, true) => Error::new(&self.key, "it has no `-----BEGIN PRIVATE KEY-----` block"),
            (true, false) => {
                Error::new(&self.key, "it holds a certificate and no private key; are the two files swapped?")
            }
            (false, _) => Error::new(
                &self.certificate,
                format!("no certificate in it belongs to the key in {}", self.key.display()),
            ),
        };
        let paired = beside.keys.into_iter().find_map(|key| {
            let public = certificate::public_key_of(&key)?;
            Some((chains.iter().find_map(|chain| led_by(chain, &public))?, key))
        });
        paired.ok_or(problem)
    }
}

/// Exports from keystores often list the CA first, but a peer reads the first certificate as ours.
pub(super) fn led_by(chain: &Chain, public_key: &[u8]) -> Option<Chain> {
    let own = chain.iter().position(|link| certificate::public_key(link) == Some(public_key))?;
    let mut chain = chain.clone();
    chain[..=own].rotate_right(1);
    Some(chain)
}

/// `path` is where the key came from.
pub(super) fn certify(chain: Chain, key: PrivateKeyDer<'static>, path: &Path) -> Result<CertifiedKey, Error> {
    let unusable =
        |_| Error::new(path, "the key is not usable; use RSA of 2048 to 8192 bits, P-256, P-384, P-521 or Ed25519");
    Ok(CertifiedKey::new(chain, provider().key_provider.load_private_key(key).map_err(unusable)?))
}
