//! What gapwatch reads from a certificate.

use std::net::IpAddr;

use jiff::Timestamp;
use openssl::pkey::PKey;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_parser::asn1_rs::Tag;
use x509_parser::extensions::GeneralName;
use x509_parser::objects::{oid_registry, oid2abbrev};
use x509_parser::parse_x509_certificate;
use x509_parser::x509::AttributeTypeAndValue;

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

/// Whether a client that dials `host` accepts the certificate's names, as Java or libpq would.
pub(super) fn covers(certificate: &CertificateDer<'_>, host: &str) -> bool {
    let ip = host.parse::<IpAddr>().ok();
    names(certificate, ip.is_some()).iter().any(|name| match ip {
        Some(ip) => name.parse() == Ok(ip),
        None => matches_host(name, host),
    })
}

/// Its alternative names, and its most specific CN if none of them is of the kind that was dialled.
pub(super) fn names(certificate: &CertificateDer<'_>, dialled_ip: bool) -> Vec<String> {
    let Ok((_, parsed)) = parse_x509_certificate(certificate) else { return Vec::new() };
    let Ok(alternatives) = parsed.subject_alternative_name() else { return Vec::new() };
    let (mut hosts, mut ips) = (Vec::new(), Vec::new());
    for name in alternatives.iter().flat_map(|extension| &extension.value.general_names) {
        match *name {
            GeneralName::DNSName(host) => hosts.push(host.to_owned()),
            GeneralName::IPAddress(octets) => {
                let ip =
                    <[u8; 4]>::try_from(octets).map(IpAddr::from).or(<[u8; 16]>::try_from(octets).map(IpAddr::from));
                ips.extend(ip.map(|ip| ip.to_string()));
            }
            _ => {}
        }
    }
    if if dialled_ip { ips.is_empty() } else { hosts.is_empty() } {
        hosts.extend(parsed.subject().iter_common_name().last().and_then(|name| name.as_str().ok()).map(str::to_owned));
    }
    [hosts, ips].concat()
}

/// A `*` stands for the first label or, as Java allows, for a part of it.
fn matches_host(name: &str, host: &str) -> bool {
    let [name, host] = [name, host].map(|text| text.trim_end_matches('.').to_ascii_lowercase());
    let (Some((pattern, domain)), Some((label, host_domain))) = (name.split_once('.'), host.split_once('.')) else {
        return name == host;
    };
    domain == host_domain
        && pattern.split_once('*').map_or(pattern == label, |(before, after)| {
            label.strip_prefix(before).is_some_and(|rest| rest.ends_with(after))
        })
}

/// Each part's type and value. Text is the same whichever of the usual encodings a CA chose; any other keeps its tag.
pub(super) type Subject = Vec<Vec<(Vec<u8>, Option<u32>, Vec<u8>)>>;

pub(super) fn subject(certificate: &CertificateDer<'_>) -> Option<Subject> {
    let (_, parsed) = parse_x509_certificate(certificate).ok()?;
    let key = |attribute: &AttributeTypeAndValue<'_>| {
        let tag = attribute.attr_value().tag();
        let is_usual = matches!(tag, Tag::Utf8String | Tag::PrintableString | Tag::Ia5String);
        (attribute.attr_type().as_bytes().to_vec(), (!is_usual).then_some(tag.0), attribute.as_slice().to_vec())
    };
    Some(parsed.subject().iter_rdn().map(|part| part.iter().map(key).collect()).collect())
}

pub(super) fn public_key<'a>(certificate: &'a CertificateDer<'_>) -> Option<&'a [u8]> {
    parse_x509_certificate(certificate).ok().map(|(_, parsed)| parsed.tbs_certificate.subject_pki.raw)
}

pub(super) fn public_key_of(key: &PrivateKeyDer<'_>) -> Option<Vec<u8>> {
    PKey::private_key_from_der(key.secret_der()).and_then(|key| key.public_key_to_der()).ok()
}
