//! Reads certificates and keys, and recognises the formats that must be converted first.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};

use super::Error;

/// Several times a system's whole trust store.
const FILE_BYTES_MAX: u64 = 4 << 20;
const DAMAGED: &str = "a PEM block is damaged or cut short; copy the file again, from its BEGIN line to its END line";

/// At least one certificate, from PEM or DER.
pub fn read_certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let bytes = read_convertible(path)?;
    if x509_parser::parse_x509_certificate(&bytes).is_ok() {
        return Ok(vec![bytes.into()]);
    }
    let text = tidy(&bytes);
    let certificates: Vec<CertificateDer<'static>> = CertificateDer::pem_slice_iter(text.as_bytes())
        .collect::<Result<_, _>>()
        .map_err(|_| Error::new(path, DAMAGED))?;
    if certificates.iter().any(|certificate| x509_parser::parse_x509_certificate(certificate).is_err()) {
        return Err(Error::new(path, DAMAGED));
    }
    if !certificates.is_empty() {
        return Ok(certificates);
    }
    let problem = if text.contains("PRIVATE KEY-----") {
        "it holds a private key and no certificate; are the two files swapped?".to_owned()
    } else if text.contains("CERTIFICATE REQUEST-----") {
        "it is a signing request; use the certificate that the CA issued for it".to_owned()
    } else if text.contains("BEGIN PKCS7-----") {
        format!("it is a PKCS#7 bundle; convert it: openssl pkcs7 -print_certs -in {} -out chain.pem", path.display())
    } else {
        "it has no `-----BEGIN CERTIFICATE-----` block".to_owned()
    };
    Err(Error::new(path, problem))
}

/// A PKCS#8, PKCS#1 or SEC1 key, from PEM or DER.
pub fn read_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let bytes = read_convertible(path)?;
    let text = tidy(&bytes);
    if text.contains("ENCRYPTED PRIVATE KEY-----") || text.contains("Proc-Type: 4,ENCRYPTED") {
        let problem = format!("the key is encrypted; decrypt it: openssl pkey -in {} -out plain.key", path.display());
        return Err(Error::new(path, problem));
    }
    // The parser's own errors can quote the file, so none is passed on.
    match PrivateKeyDer::from_pem_slice(text.as_bytes()) {
        Ok(key) => Ok(key),
        Err(pem::Error::NoItemsFound) if text.contains("BEGIN CERTIFICATE-----") => {
            Err(Error::new(path, "it holds a certificate and no private key; are the two files swapped?"))
        }
        Err(pem::Error::NoItemsFound) => PrivateKeyDer::try_from(bytes)
            .map_err(|_| Error::new(path, "it has no `-----BEGIN PRIVATE KEY-----` block")),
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

fn read_convertible(path: &Path) -> Result<Vec<u8>, Error> {
    let bytes = read(path)?;
    let name = path.display();
    let problem = match bytes.as_slice() {
        [] => "it is empty".to_owned(),
        [0xfe, 0xed, 0xfe, 0xed, ..] | [0xce, 0xce, 0xce, 0xce, ..] => format!(
            "it is a Java keystore; convert it to PEM: keytool -importkeystore -srckeystore {name} \
             -destkeystore store.p12 -deststoretype PKCS12 && openssl pkcs12 -in store.p12 -nodes -out store.pem"
        ),
        // A SEQUENCE, in any of its length forms, that opens with PKCS#12's version 3.
        [0x30, 0x80, 2, 1, 3, ..] | [0x30, 0x82, _, _, 2, 1, 3, ..] | [0x30, 0x83, _, _, _, 2, 1, 3, ..] => {
            format!("it is a PKCS#12 keystore; convert it to PEM: openssl pkcs12 -in {name} -nodes -out store.pem")
        }
        _ => return Ok(bytes),
    };
    Err(Error::new(path, problem))
}

/// Undoes what editors, YAML and `cat` do to PEM: a byte-order mark, indentation, and two blocks on one line.
fn tidy(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace('\u{feff}', "").replace("----------", "-----\n-----");
    text.lines().flat_map(|line| [line.trim(), "\n"]).collect()
}
