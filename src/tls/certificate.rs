//! What gapwatch reads from a certificate.

use jiff::Timestamp;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use rustls::sign::SigningKey;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::parse_x509_certificate;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Validity {
    pub(super) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, parsed) = parse_x509_certificate(certificate).ok()?;
        let validity = parsed.validity();
        // "Never expires" is written as the last second of 9999, which is past jiff's range.
        let time = |second: i64| Timestamp::from_second(second).unwrap_or(Timestamp::MAX);
        Some(Self { from: time(validity.not_before.timestamp()), until: time(validity.not_after.timestamp()) })
    }

    /// Why a peer would refuse the certificate at `now`.
    pub fn problem(&self, now: Timestamp) -> Option<String> {
        if now > self.until {
            return Some(format!("the certificate expired at {}; renew it", self.until));
        }
        (now < self.from).then(|| format!("the certificate is not valid before {}", self.from))
    }
}

/// The subject as Kafka writes a principal: the most specific part first, as in `CN=billing,O=Example`.
pub fn principal(certificate: &CertificateDer<'_>) -> Option<String> {
    let (_, parsed) = parse_x509_certificate(certificate).ok()?;
    let mut parts: Vec<String> = Vec::new();
    for attribute in parsed.subject().iter_attributes() {
        let kind = attribute.attr_type();
        let kind = oid2abbrev(kind, oid_registry()).map_or_else(|_| kind.to_id_string(), str::to_owned);
        let value = attribute.as_str().unwrap_or("?").replace('\\', "\\\\").replace(',', "\\,");
        parts.push(format!("{kind}={value}"));
    }
    parts.reverse();
    (!parts.is_empty()).then(|| parts.join(","))
}

/// Whether a client that dials `host` accepts the certificate's names.
pub fn covers(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let (Ok(parsed), Ok(name)) = (ParsedCertificate::try_from(certificate), ServerName::try_from(host)) else {
        return false;
    };
    rustls::client::verify_server_name(&parsed, &name).is_ok()
}

pub(super) fn belongs_to(certificate: &CertificateDer<'_>, key: &dyn SigningKey) -> bool {
    let (Ok((_, parsed)), Some(public)) = (parse_x509_certificate(certificate), key.public_key()) else { return false };
    parsed.public_key().raw == public.as_ref()
}
