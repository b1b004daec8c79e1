//! Whether a chain leads to a trusted authority.
//!
//! OpenSSL judges, as it does for libpq and librdkafka. rustls's own checker refuses certificates that Java and they
//! accept: those of X.509 version 1, and a self-signed one that is its own CA.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::stack::Stack;
use openssl::x509::store::{X509Store, X509StoreBuilder};
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{CrlStatus, X509, X509Crl, X509PurposeId, X509StoreContext, X509VerifyResult};
use rustls::pki_types::CertificateDer;
use rustls::{CertificateError, DistinguishedName, OtherError};

use super::{Error, Passwords, files};

const SYSTEM_ROOTS: &str = "the system's trust store";
/// As in Java's `jdk.certpath.disabledAlgorithms`. OpenSSL's own levels have no step that allows SHA-1 and bars MD5.
const RSA_BITS_MIN: u32 = 1024;
const CURVE_BITS_MIN: u32 = 224;
const BROKEN_DIGESTS: [Nid; 3] = [Nid::MD2, Nid::MD4, Nid::MD5];
/// OpenSSL's `X509_V_ERR_CERT_HAS_EXPIRED`.
const HAS_EXPIRED: i32 = 10;

pub(super) struct Trust {
    store: X509Store,
    /// The same authorities, with no check of dates. Java checks none of a trust anchor, where libpq does.
    undated: Option<X509Store>,
    /// By these a client with several certificates chooses one.
    pub(super) subjects: Vec<DistinguishedName>,
    /// They can only refuse, so each counts whoever signed it and however old it is.
    pub(super) revoked: Vec<X509Crl>,
}

impl Trust {
    /// Without a file, the system's authorities.
    pub(super) fn load(path: Option<&Path>, passwords: &Passwords, purpose: X509PurposeId) -> Result<Self, Error> {
        let certificates = match path {
            Some(path) => files::read_authorities(path, passwords)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let path = path.unwrap_or(Path::new(SYSTEM_ROOTS));
        let authorities: Vec<X509> = certificates.iter().filter_map(|der| X509::from_der(der).ok()).collect();
        if authorities.is_empty() {
            return Err(Error::new(path, "it holds no usable certificate; name a PEM file with the CA's certificate"));
        }
        Self::new(authorities, purpose).map_err(|error| Error::new(path, error))
    }

    pub(super) fn new(authorities: Vec<X509>, purpose: X509PurposeId) -> Result<Self, ErrorStack> {
        let store = |flags: X509VerifyFlags| {
            let mut store = X509StoreBuilder::new()?;
            // As in a Java trust store, each certificate is an anchor, whether or not it is a root.
            store.set_flags(X509VerifyFlags::PARTIAL_CHAIN | flags)?;
            store.set_purpose(purpose)?;
            authorities.iter().try_for_each(|authority| store.add_cert(authority.clone()))?;
            Ok::<_, ErrorStack>(store.build())
        };
        let subjects = authorities.iter().map(|authority| authority.subject_name().to_der().map(Into::into));
        Ok(Self {
            store: store(X509VerifyFlags::empty())?,
            undated: Some(store(X509VerifyFlags::NO_CHECK_TIME)?),
            subjects: subjects.collect::<Result<_, _>>()?,
            revoked: Vec::new(),
        })
    }

    pub(super) fn accepting_expired_ca(self, accepts: bool) -> Self {
        Self { undated: self.undated.filter(|_| accepts), ..self }
    }

    pub(super) fn verify(&self, own: &CertificateDer<'_>, others: &[CertificateDer<'_>]) -> Result<(), rustls::Error> {
        let chain = self.build_chain(own, others).map_err(|_| CertificateError::BadEncoding)?.map_err(refusal)?;
        let is_revoked = |link| self.revoked.iter().any(|list| matches!(list.get_by_cert(link), CrlStatus::Revoked(_)));
        if chain.iter().any(is_revoked) {
            return Err(CertificateError::Revoked.into());
        }
        let is_signed_weakly = |certificate: &X509| {
            let algorithms = certificate.signature_algorithm().object().nid().signature_algorithms();
            algorithms.is_some_and(|algorithms| BROKEN_DIGESTS.contains(&algorithms.digest))
        };
        let has_weak_key = |certificate: &X509| {
            certificate.public_key().is_ok_and(|key| {
                key.bits()
                    < if matches!(key.id(), Id::RSA | Id::RSA_PSS | Id::DSA) { RSA_BITS_MIN } else { CURVE_BITS_MIN }
            })
        };
        // Nothing rests on the anchor's own signature.
        if chain.iter().rev().skip(1).any(is_signed_weakly) || chain.iter().any(has_weak_key) {
            return Err(refused("it rests on MD5, or on a key that is too small"));
        }
        Ok(())
    }

    /// From the peer's own certificate to the anchor.
    fn build_chain(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
    ) -> Result<Result<Vec<X509>, X509VerifyResult>, ErrorStack> {
        let (own, mut untrusted) = (X509::from_der(own)?, Stack::new()?);
        others.iter().try_for_each(|other| untrusted.push(X509::from_der(other)?))?;
        let build = |store: &X509Store| {
            X509StoreContext::new()?.init(store, &own, &untrusted, |context| {
                Ok(match (context.verify_cert()?, context.chain()) {
                    (true, Some(chain)) => Ok(chain.iter().map(ToOwned::to_owned).collect::<Vec<X509>>()),
                    _ => Err(context.error()),
                })
            })
        };
        // Dates come first, since by them OpenSSL chooses between an authority's old and renewed certificates.
        let (error, undated) = match (build(&self.store)?, &self.undated) {
            (Err(error), Some(undated)) if error.as_raw() == HAS_EXPIRED => (error, undated),
            (outcome, _) => return Ok(outcome),
        };
        let now = Asn1Time::days_from_now(0)?;
        let is_current = |link: &X509| link.not_before() <= now && link.not_after() > now;
        Ok(build(undated)?.and_then(|chain| {
            // The peer's own certificate must be current even where it is the anchor.
            let is_anchor_alone = is_current(&own) && chain.iter().rev().skip(1).all(is_current);
            if is_anchor_alone { Ok(chain) } else { Err(error) }
        }))
    }
}

impl fmt::Debug for Trust {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Trust({} authorities)", self.subjects.len())
    }
}

/// In rustls's terms, which decide the alert that the peer gets. The numbers are OpenSSL's `X509_V_ERR_*`.
fn refusal(result: X509VerifyResult) -> rustls::Error {
    match result.as_raw() {
        2 | 18..=21 => CertificateError::UnknownIssuer.into(),
        7 => CertificateError::BadSignature.into(),
        9 => CertificateError::NotValidYet.into(),
        HAS_EXPIRED => CertificateError::Expired.into(),
        26 => CertificateError::InvalidPurpose.into(),
        _ => refused(result.error_string()),
    }
}

fn refused(why: &str) -> rustls::Error {
    let why: Box<dyn std::error::Error + Send + Sync> = format!("the certificate is refused: {why}").into();
    rustls::Error::Other(OtherError(Arc::from(why)))
}
