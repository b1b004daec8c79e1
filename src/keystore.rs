//! Java's key stores and trust stores, JKS and PKCS#12, as DER keys and certificates.
//!
//! A store's format is told from its bytes, as Java does: `ssl.*.type` defaults to JKS even where the file is PKCS#12.

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use jks::common::{PRIVATE_KEY_TAG, TRUSTED_CERT_TAG, WHITENER_MESSAGE};
use jks::decoder::Decoder;
use openssl::error::ErrorStack;
use openssl::pkcs12::{ParsedPkcs12_2, Pkcs12};
use openssl::provider::Provider;
use openssl::x509::{X509, X509VerifyResult};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

/// A private key with its certificates, its own first.
pub struct Identity {
    pub alias: String,
    pub key: PrivateKeyDer<'static>,
    pub chain: Vec<CertificateDer<'static>>,
}

/// None of these quotes the file or a password.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is neither JKS nor PKCS#12")]
    NoStore,
    #[error("it needs its password")]
    NoPassword,
    #[error("the password does not open it")]
    WrongPassword,
    #[error("its key has a password of its own, which was not given or is wrong")]
    WrongKeyPassword,
    #[error("it holds no private key with a certificate")]
    NoKey,
    #[error("it holds no certificate")]
    NoCertificate,
    #[error("it is damaged or cut short; copy the file again, as binary")]
    Damaged,
    #[error("it is JCEKS, which only Java reads; convert it with keytool -importkeystore -deststoretype PKCS12")]
    Jceks,
}

enum Format {
    Jks,
    Jceks,
    Pkcs12,
}

/// False for PEM, and for a lone key or certificate in DER.
pub fn is_store(bytes: &[u8]) -> bool {
    format(bytes).is_some()
}

/// At least one: all of a JKS store, in its order, or the first of a PKCS#12 store. A JKS key's password defaults to
/// the store's.
pub fn identities(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Vec<Identity>, Error> {
    let identities: Vec<_> = match format(bytes).ok_or(Error::NoStore)? {
        Format::Jks => {
            let key_password = utf16(key_password.or(password).unwrap_or_default());
            let open = |(alias, entry): (String, jks::PrivateKeyEntry)| {
                let key = jks::keyprotector::decrypt(&entry.private_key, &key_password, <[u8]>::to_vec);
                let key = PrivatePkcs8KeyDer::from(key.map_err(|_| Error::WrongKeyPassword)?).into();
                let chain = entry.certificate_chain.into_iter().map(|link| link.content.into()).collect();
                Ok::<_, Error>(Identity { alias, key, chain })
            };
            read_jks(bytes, password)?.keys.into_iter().map(open).collect::<Result<_, _>>()?
        }
        Format::Pkcs12 => vec![pkcs12_identity(read_pkcs12(bytes, password.or(key_password))?)?],
        Format::Jceks => return Err(Error::Jceks),
    };
    let identities: Vec<_> = identities.into_iter().filter(|identity| !identity.chain.is_empty()).collect();
    if identities.is_empty() { Err(Error::NoKey) } else { Ok(identities) }
}

/// At least one. As in Java, a key's own certificate is trusted and its issuers are not, and a JKS trust store opens with
/// no password.
pub fn authorities(bytes: &[u8], password: Option<&str>) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates: Vec<_> = match format(bytes).ok_or(Error::NoStore)? {
        Format::Jks => {
            let Jks { keys, trusted } = read_jks(bytes, password)?;
            let own = keys.into_iter().flat_map(|(_, entry)| entry.certificate_chain.into_iter().take(1));
            trusted.into_iter().chain(own).map(|certificate| certificate.content.into()).collect()
        }
        Format::Pkcs12 => {
            let store = read_pkcs12(bytes, password)?;
            // OpenSSL drops Java's mark of trust. keytool calls a chain's links by their subjects, as in "CN=...".
            let has_own_alias = |one: &X509| one.alias().is_some_and(|alias| !alias.contains(&b'='));
            let others = store.ca.into_iter().flatten().filter(|one| store.pkey.is_none() || has_own_alias(one));
            others.chain(store.cert).map(|one| der(&one)).collect::<Result<_, _>>()?
        }
        Format::Jceks => return Err(Error::Jceks),
    };
    if certificates.is_empty() { Err(Error::NoCertificate) } else { Ok(certificates) }
}

fn format(bytes: &[u8]) -> Option<Format> {
    match bytes {
        [0xfe, 0xed, 0xfe, 0xed, ..] => Some(Format::Jks),
        [0xce, 0xce, 0xce, 0xce, ..] => Some(Format::Jceks),
        // A SEQUENCE, in any of its length forms, that opens with PKCS#12's version 3.
        [0x30, 0..=0x80, 2, 1, 3, ..]
        | [0x30, 0x81, _, 2, 1, 3, ..]
        | [0x30, 0x82, _, _, 2, 1, 3, ..]
        | [0x30, 0x83, _, _, _, 2, 1, 3, ..] => Some(Format::Pkcs12),
        _ => None,
    }
}

#[derive(Default)]
struct Jks {
    /// By alias, and still encrypted.
    keys: Vec<(String, jks::PrivateKeyEntry)>,
    trusted: Vec<jks::Certificate>,
}

/// The crate trusts the counts in a key's entry, so those are read only once the store's checksum has matched.
fn read_jks(bytes: &[u8], password: Option<&str>) -> Result<Jks, Error> {
    let (mut body, checksum) = bytes.split_last_chunk::<SHA1_OUTPUT_LEN>().ok_or(Error::Damaged)?;
    let signed = [&utf16(password.unwrap_or_default()), WHITENER_MESSAGE, body].concat();
    let is_sound = digest(&SHA1_FOR_LEGACY_USE_ONLY, &signed).as_ref() == checksum;
    if password.is_some() && !is_sound {
        return Err(Error::WrongPassword);
    }
    let mut decoder = Decoder::new(&mut body);
    let (_magic, version, count) = (decoder.read_u32()?, decoder.read_u32()?, decoder.read_u32()?);
    let mut store = Jks::default();
    for _ in 0..count {
        match (decoder.read_u32()?, decoder.read_string()?) {
            (PRIVATE_KEY_TAG, _) if !is_sound => return Err(Error::NoPassword),
            (PRIVATE_KEY_TAG, alias) => store.keys.push((alias, decoder.read_private_key_entry(version)?)),
            (TRUSTED_CERT_TAG, _) => store.trusted.push(decoder.read_trusted_certificate_entry(version)?.certificate),
            _ => return Err(Error::Damaged),
        }
    }
    Ok(store)
}

fn read_pkcs12(bytes: &[u8], password: Option<&str>) -> Result<ParsedPkcs12_2, Error> {
    let store = Pkcs12::from_der(bytes)?;
    let refusal = if password.is_some() { Error::WrongPassword } else { Error::NoPassword };
    // The binding panics on a NUL.
    let password = Some(password.unwrap_or_default()).filter(|password| !password.contains('\0')).ok_or(refusal)?;
    let opened = store.parse2(password).or_else(|_| {
        // keytool before Java 12 encrypts certificates with RC2, which OpenSSL 3 keeps in a provider of its own.
        let _legacy = Provider::try_load(None, "legacy", true)?;
        store.parse2(password)
    });
    opened.map_err(|_| refusal)
}

/// PKCS#12 keeps certificates in no order, and trusted ones among those of the chain.
fn pkcs12_identity(store: ParsedPkcs12_2) -> Result<Identity, Error> {
    let (key, own) = store.pkey.zip(store.cert).ok_or(Error::NoKey)?;
    let others: Vec<X509> = store.ca.into_iter().flatten().collect();
    let issuer = |link: &&X509| others.iter().find(|other| other != link && other.issued(link) == X509VerifyResult::OK);
    Ok(Identity {
        alias: String::from_utf8_lossy(own.alias().unwrap_or_default()).into(),
        key: PrivatePkcs8KeyDer::from(key.private_key_to_pkcs8()?).into(),
        chain: std::iter::successors(Some(&own), issuer).take(others.len() + 1).map(der).collect::<Result<_, _>>()?,
    })
}

fn der(certificate: &X509) -> Result<CertificateDer<'static>, Error> {
    Ok(certificate.to_der()?.into())
}

/// JKS hashes a password as Java holds it.
fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

impl From<jks::KeyStoreError> for Error {
    fn from(_: jks::KeyStoreError) -> Self {
        Self::Damaged
    }
}

impl From<ErrorStack> for Error {
    fn from(_: ErrorStack) -> Self {
        Self::Damaged
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use std::time::SystemTime;

    use openssl::pkey::PKey;
    use rcgen::{CertificateParams, DnType, Issuer, KeyPair};

    use super::*;

    /// A key in PKCS#8, its certificate, and that of its authority.
    pub fn issued() -> (Vec<u8>, [Vec<u8>; 2]) {
        let named = |name: &str| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let (authority_key, key) = (KeyPair::generate().unwrap(), KeyPair::generate().unwrap());
        let authority = named("authority").self_signed(&authority_key).unwrap();
        let own = named("app").signed_by(&key, &Issuer::new(named("authority"), authority_key)).unwrap();
        (key.serialize_der(), [own.der().to_vec(), authority.der().to_vec()])
    }

    /// With no key, it is a trust store. The passwords are ASCII.
    pub fn jks_of(key: Option<(&[u8], &str)>, chain: &[Vec<u8>], password: &str) -> Vec<u8> {
        let creation_time = SystemTime::UNIX_EPOCH;
        let chain = chain.iter().map(|der| jks::Certificate { cert_type: "X.509".into(), content: der.clone() });
        let mut store = jks::KeyStore::new();
        if let Some((key, password)) = key {
            let entry =
                jks::PrivateKeyEntry { creation_time, private_key: key.into(), certificate_chain: chain.collect() };
            store.set_private_key_entry("app", entry, password.as_bytes()).unwrap();
        } else {
            for (alias, certificate) in chain.enumerate() {
                let entry = jks::TrustedCertificateEntry { creation_time, certificate };
                store.set_trusted_certificate_entry(&alias.to_string(), entry).unwrap();
            }
        }
        let mut bytes = Vec::new();
        store.store(&mut bytes, password.as_bytes()).unwrap();
        bytes
    }

    pub fn pkcs12_of(key: &[u8], chain: &[Vec<u8>], password: &str) -> Vec<u8> {
        let (key, own) = (PKey::private_key_from_pkcs8(key).unwrap(), X509::from_der(&chain[0]).unwrap());
        let mut others = openssl::stack::Stack::new().unwrap();
        chain[1..].iter().for_each(|der| others.push(X509::from_der(der).unwrap()).unwrap());
        Pkcs12::builder().name("app").pkey(&key).cert(&own).ca(others).build2(password).unwrap().to_der().unwrap()
    }

    fn is_key(identity: &Identity, key: &[u8]) -> bool {
        let [one, other] = [identity.key.secret_der(), key].map(|der| PKey::private_key_from_pkcs8(der).unwrap());
        one.public_eq(&other)
    }

    #[test]
    fn both_formats_give_the_key_and_its_chain() {
        let (key, chain) = issued();
        for store in [jks_of(Some((&key, "changeit")), &chain, "changeit"), pkcs12_of(&key, &chain, "changeit")] {
            let [identity] = &identities(&store, Some("changeit"), None).unwrap()[..] else { panic!("not one") };
            assert!(identity.alias == "app" && is_key(identity, &key));
            assert_eq!(identity.chain, chain.clone().map(CertificateDer::from));
            assert_eq!(authorities(&store, Some("changeit")).unwrap(), identity.chain[..1]);
            assert_eq!(identities(&store, Some("hunter2"), None).err(), Some(Error::WrongPassword));
            assert_eq!(identities(&store, None, None).err(), Some(Error::NoPassword));
        }
        assert!(!is_store(&key) && !is_store(&chain[0]));
    }

    #[test]
    fn a_jks_key_may_have_its_own_password_and_a_trust_store_needs_none() {
        let (key, chain) = issued();
        let store = jks_of(Some((&key, "another")), &chain, "changeit");
        assert_eq!(identities(&store, Some("changeit"), None).err(), Some(Error::WrongKeyPassword));
        assert_eq!(identities(&store, Some("changeit"), Some("another")).unwrap()[0].key.secret_der(), key);

        let trust = jks_of(None, &chain[1..], "changeit");
        assert_eq!(authorities(&trust, None).unwrap(), [CertificateDer::from(chain[1].clone())]);
        assert_eq!(identities(&trust, Some("changeit"), None).err(), Some(Error::NoKey));
    }

    #[test]
    fn a_store_that_is_cut_anywhere_is_refused() {
        let (key, chain) = issued();
        let stores =
            [(jks_of(None, &chain, "changeit"), None), (pkcs12_of(&key, &chain, "changeit"), Some("changeit"))];
        for (store, password) in stores {
            for length in 8..store.len() {
                assert_eq!(authorities(&store[..length], password).err(), Some(Error::Damaged), "{length}");
            }
        }
    }
}
