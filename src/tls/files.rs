//! Reads certificates, keys and revocation lists: PEM, DER, JKS and PKCS#12.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use openssl::pkey::PKey;
use openssl::x509::X509Crl;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, CertificateRevocationListDer, PrivateKeyDer, PrivatePkcs8KeyDer};

use super::Error;
use crate::{keystore, text};

/// Several times a system's whole trust store, or a large CA's revocation list.
const FILE_BYTES_MAX: u64 = 16 << 20;
const DAMAGED: &str = "a PEM block is damaged or cut short; copy the file again, from its BEGIN line to its END line";
const GIVE_PASSWORD: &str = "see --keystore-password-file";

/// Each is tried on every store and encrypted key, so that no file needs a setting of its own.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Passwords {
    pub given: Option<String>,
    /// One a line.
    pub file: Option<PathBuf>,
}

impl Passwords {
    fn all(&self) -> Result<Vec<String>, Error> {
        let bytes = self.file.as_deref().map(read).transpose()?.unwrap_or_default();
        let text = text::decode(&bytes);
        // Blanks round a password are seldom a part of it, but can be.
        let lines = text.split(['\r', '\n']).flat_map(|line| [line.trim(), line]).filter(|line| !line.is_empty());
        let mut all: Vec<String> = self.given.as_deref().into_iter().chain(lines).map(str::to_owned).collect();
        all.dedup();
        Ok(all)
    }

    /// The first that opens it. If none does, a wrong password is the least telling refusal.
    fn open<T>(
        &self,
        path: &Path,
        open: impl Fn(Option<&str>, &[String]) -> Result<T, keystore::Error>,
    ) -> Result<T, Error> {
        use keystore::Error::{NoPassword, WrongKeyPassword, WrongPassword};

        let (all, mut refusal) = (self.all()?, None);
        for password in all.iter().map(|password| Some(password.as_str())).chain([None]) {
            match open(password, &all) {
                Ok(opened) => return Ok(opened),
                Err(NoPassword | WrongPassword) => {}
                Err(other) => refusal = refusal.or(Some(other)),
            }
        }
        Err(match refusal.unwrap_or(if all.is_empty() { NoPassword } else { WrongPassword }) {
            refusal @ (NoPassword | WrongPassword | WrongKeyPassword) => {
                Error::new(path, format!("{refusal}; {GIVE_PASSWORD}"))
            }
            refusal => Error::new(path, refusal),
        })
    }
}

impl fmt::Debug for Passwords {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Passwords").field("file", &self.file).finish_non_exhaustive()
    }
}

pub(super) type Chain = Vec<CertificateDer<'static>>;

/// What a file has towards an identity. One that is no TLS file has nothing.
#[derive(Default)]
pub(super) struct Contents {
    pub(super) keys: Vec<PrivateKeyDer<'static>>,
    pub(super) chains: Vec<Chain>,
}

pub(super) fn read_contents(path: &Path, passwords: &Passwords) -> Result<Contents, Error> {
    let bytes = read(path)?;
    if !keystore::is_store(&bytes) {
        let chain = Some(plain_certificates(path, &bytes)?).filter(|chain| !chain.is_empty());
        return Ok(Contents {
            keys: Vec::from_iter(plain_key(path, &bytes, passwords)?),
            chains: Vec::from_iter(chain),
        });
    }
    passwords.open(path, |password, all| {
        let mut opened = keystore::identities(&bytes, password, None);
        for key_password in all {
            if matches!(opened, Err(keystore::Error::WrongKeyPassword)) {
                opened = keystore::identities(&bytes, password, Some(key_password));
            }
        }
        let identities =
            opened.or_else(|error| if error == keystore::Error::NoKey { Ok(Vec::new()) } else { Err(error) })?;
        let (keys, chains) = identities.into_iter().map(|identity| (identity.key, identity.chain)).unzip();
        Ok(Contents { keys, chains })
    })
}

/// At least one certificate, from a file that needs no password.
pub fn read_certificates(path: &Path) -> Result<Chain, Error> {
    read_authorities(path, &Passwords::default())
}

pub(super) fn read_authorities(path: &Path, passwords: &Passwords) -> Result<Chain, Error> {
    let bytes = read(path)?;
    if keystore::is_store(&bytes) {
        return passwords.open(path, |password, _| keystore::authorities(&bytes, password));
    }
    Some(plain_certificates(path, &bytes)?).filter(|chain| !chain.is_empty()).ok_or_else(|| no_certificate(path))
}

pub(super) fn read_revocation_lists(path: &Path) -> Result<Vec<X509Crl>, Error> {
    let bytes = read(path)?;
    if let Ok(list) = X509Crl::from_der(&bytes) {
        return Ok(vec![list]);
    }
    let text = tidy(&bytes);
    let lists =
        CertificateRevocationListDer::pem_slice_iter(text.as_bytes()).map(|der| X509Crl::from_der(&der.ok()?).ok());
    match lists.collect::<Option<Vec<_>>>() {
        Some(lists) if lists.is_empty() => Err(Error::new(path, "it has no `-----BEGIN X509 CRL-----` block")),
        lists => lists.ok_or_else(|| Error::new(path, DAMAGED)),
    }
}

/// Whether the file is JKS or PKCS#12, and so holds its key beside its certificates.
pub fn is_key_store(path: &Path) -> bool {
    read(path).is_ok_and(|bytes| keystore::is_store(&bytes))
}

/// What the file is instead.
pub(super) fn no_certificate(path: &Path) -> Error {
    let bytes = read(path).unwrap_or_default();
    let text = tidy(&bytes);
    let problem = if bytes.is_empty() {
        "it is empty".to_owned()
    } else if keystore::is_store(&bytes) {
        "it holds no key with its certificate; is it the trust store?".to_owned()
    } else if text.contains("PRIVATE KEY-----") {
        "it holds a private key and no certificate; are the two files swapped?".to_owned()
    } else if text.contains("CERTIFICATE REQUEST-----") {
        "it is a signing request; use the certificate that the CA issued for it".to_owned()
    } else if text.contains("BEGIN PKCS7-----") {
        format!("it is a PKCS#7 bundle; convert it: openssl pkcs7 -print_certs -in {} -out chain.pem", path.display())
    } else {
        "it has no `-----BEGIN CERTIFICATE-----` block".to_owned()
    };
    Error::new(path, problem)
}

fn plain_certificates(path: &Path, bytes: &[u8]) -> Result<Chain, Error> {
    let parses = |der: &[u8]| x509_parser::parse_x509_certificate(der).is_ok();
    if parses(bytes) {
        return Ok(vec![bytes.to_vec().into()]);
    }
    // The parser stumbles over the headers of an encrypted key in the same file.
    let text: String = tidy(bytes).split_inclusive('\n').filter(|line| !line.contains(':')).collect();
    let chain = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Chain, _>>().ok();
    chain.filter(|chain| chain.iter().all(|der| parses(der))).ok_or_else(|| Error::new(path, DAMAGED))
}

/// PKCS#8, PKCS#1 or SEC1.
fn plain_key(path: &Path, bytes: &[u8], passwords: &Passwords) -> Result<Option<PrivateKeyDer<'static>>, Error> {
    let text = tidy(bytes);
    if text.contains("ENCRYPTED PRIVATE KEY-----") || text.contains("Proc-Type: 4,ENCRYPTED") {
        return passwords.open(path, |password, _| {
            // The binding panics on a NUL.
            let password = password.filter(|password| !password.contains('\0')).ok_or(keystore::Error::NoPassword)?;
            let key = PKey::private_key_from_pem_passphrase(text.as_bytes(), password.as_bytes());
            let der = key.and_then(|key| key.private_key_to_pkcs8()).map_err(|_| keystore::Error::WrongPassword)?;
            Ok(Some(PrivatePkcs8KeyDer::from(der).into()))
        });
    }
    // The parser's own errors can quote the file, so none is passed on.
    match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        Ok(key) => Ok(Some(key)),
        Err(pem::Error::NoItemsFound) => Ok(PrivateKeyDer::try_from(bytes.to_vec()).ok()),
        Err(_) => Err(Error::new(path, DAMAGED)),
    }
}

pub(super) fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::new(path, format!("cannot read it: {error}")))?;
    if bytes.len() as u64 > FILE_BYTES_MAX {
        return Err(Error::new(path, "it is too large to be a certificate or a key"));
    }
    Ok(bytes)
}

/// Undoes what editors, YAML and `cat` do to PEM: indentation, and two files joined with their marks or on one line.
fn tidy(bytes: &[u8]) -> String {
    let text = text::decode(bytes).replace('\u{feff}', "").replace("----------", "-----\n-----");
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}
