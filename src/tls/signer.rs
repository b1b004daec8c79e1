//! Issues, for the brokers, a short-lived certificate with the subject and names of a client's own.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use openssl::asn1::{Asn1Object, Asn1OctetString, Asn1Time};
use openssl::bn::{BigNum, MsbOption};
use openssl::ec::{EcGroup, EcKey};
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::x509::extension::{AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage};
use openssl::x509::{X509, X509Extension, X509Name, X509PurposeId};
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::oid_registry::OID_X509_EXT_SUBJECT_ALT_NAME;

use super::files::Chain;
use super::trust::Trust;
use super::{Error, Identity, Passwords, Validity, identity};

/// A broker looks at a certificate only in the handshake, so connections outlive it.
const LIFETIME: SignedDuration = SignedDuration::from_hours(1);
const REUSED_FOR: SignedDuration = SignedDuration::from_mins(30);
/// For a broker whose clock is behind.
const BACKDATED: SignedDuration = SignedDuration::from_mins(30);
const ISSUED_MAX: usize = 10_000;

pub(super) struct Signer {
    authority: Authority,
    pub(super) validity: Option<Validity>,
    /// For a subject of gapwatch's own.
    pub(super) trial: Arc<CertifiedKey>,
    /// With the time of issue. A client's renewed certificate finds the one that its old one had.
    issued: Mutex<HashMap<Names, (Timestamp, Arc<CertifiedKey>)>>,
}

struct Authority {
    chain: Chain,
    certificate: X509,
    key: PKey<Private>,
    /// Every issued certificate is for this key, which never leaves the process.
    subjects_key: PKey<Private>,
}

/// As they are encoded in the client's certificate.
#[derive(PartialEq, Eq, Hash)]
struct Names {
    subject: Vec<u8>,
    /// With whether the extension is critical.
    alternatives: Option<(bool, Vec<u8>)>,
}

impl Signer {
    pub(super) fn load(files: &Identity, passwords: &Passwords) -> Result<Self, Error> {
        let (chain, key) = files.read(passwords)?;
        let validity = Validity::of(&chain[0]);
        let try_out = || -> Result<_, ErrorStack> {
            let authority = Authority {
                certificate: X509::from_der(&chain[0])?,
                key: PKey::private_key_from_der(key.secret_der())?,
                subjects_key: EcKey::generate(&*EcGroup::from_curve_name(Nid::X9_62_PRIME256V1)?)?.try_into()?,
                chain: chain.clone(),
            };
            let mut subject = X509Name::builder()?;
            subject.append_entry_by_nid(Nid::COMMONNAME, "gapwatch check")?;
            let names = Names { subject: subject.build().to_der()?, alternatives: None };
            let trial = authority.issue(&names, Timestamp::now())?;
            let verdict = Trust::new(vec![authority.certificate.clone()], X509PurposeId::SSL_CLIENT)?
                .accepting_expired_ca(false)
                .verify(&trial[0], &[]);
            let subjects_key = PrivatePkcs8KeyDer::from(authority.subjects_key.private_key_to_pkcs8()?);
            Ok((authority, trial, subjects_key, verdict))
        };
        let (authority, trial, subjects_key, verdict) =
            try_out().map_err(|error| Error::new(&files.key, format!("it cannot sign: {error}")))?;
        // As with any certificate, a lapsed one does not stop the start.
        if let Some(error) =
            verdict.err().filter(|_| validity.is_none_or(|validity| validity.problem(Timestamp::now()).is_none()))
        {
            let problem =
                format!("what it signs would not be trusted ({error}); a signer needs basicConstraints=CA:TRUE");
            return Err(Error::new(&files.certificate, problem));
        }
        let trial = Arc::new(identity::certify(trial, subjects_key.into(), &files.key)?);
        Ok(Self { authority, validity, trial, issued: Mutex::default() })
    }

    /// `client` has been verified in this connection's own handshake.
    pub(super) fn issue(&self, client: &CertificateDer<'_>, now: Timestamp) -> Result<Arc<CertifiedKey>, String> {
        if let Some(problem) = self.validity.and_then(|validity| validity.problem(now)) {
            return Err(problem);
        }
        let names = Names::of(client).ok_or("the client's certificate cannot be read")?;
        let is_fresh = |at: Timestamp| (SignedDuration::ZERO..REUSED_FOR).contains(&now.duration_since(at));
        if let Some((_, own)) = self.issued.lock().get(&names).filter(|(at, _)| is_fresh(*at)) {
            return Ok(Arc::clone(own));
        }
        let chain = self.authority.issue(&names, now).map_err(|error| error.to_string())?;
        let own = Arc::new(CertifiedKey::new(chain, Arc::clone(&self.trial.key)));
        let mut issued = self.issued.lock();
        if issued.len() >= ISSUED_MAX {
            issued.clear();
        }
        issued.insert(names, (now, Arc::clone(&own)));
        Ok(own)
    }
}

impl Authority {
    fn issue(&self, names: &Names, now: Timestamp) -> Result<Chain, ErrorStack> {
        let mut serial = BigNum::new()?;
        serial.rand(127, MsbOption::ONE, false)?;
        let mut builder = X509::builder()?;
        // Counted from 0.
        builder.set_version(2)?;
        builder.set_serial_number(&*serial.to_asn1_integer()?)?;
        builder.set_issuer_name(self.certificate.subject_name())?;
        builder.set_subject_name(&*X509Name::from_der(&names.subject)?)?;
        builder.set_not_before(&*Asn1Time::from_unix(now.as_second() - BACKDATED.as_secs())?)?;
        builder.set_not_after(&*Asn1Time::from_unix(now.as_second() + LIFETIME.as_secs())?)?;
        builder.set_pubkey(&self.subjects_key)?;
        builder.append_extension(BasicConstraints::new().critical().build()?)?;
        builder.append_extension(KeyUsage::new().critical().digital_signature().build()?)?;
        builder.append_extension(ExtendedKeyUsage::new().client_auth().build()?)?;
        if self.certificate.subject_key_id().is_some() {
            let context = builder.x509v3_context(Some(&self.certificate), None);
            let key_id = AuthorityKeyIdentifier::new().keyid(true).build(&context)?;
            builder.append_extension(key_id)?;
        }
        if let Some((critical, der)) = &names.alternatives {
            let (id, der) = (Asn1Object::from_str("subjectAltName")?, Asn1OctetString::new_from_bytes(der)?);
            builder.append_extension(X509Extension::new_from_der(&id, *critical, &der)?)?;
        }
        let hashes_itself = matches!(self.key.id(), Id::ED25519 | Id::ED448);
        builder.sign(&self.key, if hashes_itself { MessageDigest::null() } else { MessageDigest::sha256() })?;
        Ok([builder.build().to_der()?.into()].into_iter().chain(self.chain.iter().cloned()).collect())
    }
}

impl Names {
    fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let alternatives = parsed.get_extension_unique(&OID_X509_EXT_SUBJECT_ALT_NAME).ok()?;
        let alternatives = alternatives.map(|extension| (extension.critical, extension.value.to_vec()));
        Some(Self { subject: parsed.subject().as_raw().to_vec(), alternatives })
    }
}
