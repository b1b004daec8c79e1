//! What rustls asks about a peer: whether its certificate is trusted, and whether it holds that certificate's key.

use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey};
use openssl::rsa::Padding;
use openssl::sign::{RsaPssSaltlen, Verifier};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, PeerMisbehaved, SignatureScheme};

use super::certificate;
use super::trust::Trust;

#[derive(Debug)]
pub(super) struct ServerVerifier {
    /// Without it, the connection is encrypted and anybody may answer.
    pub(super) trust: Option<Trust>,
    pub(super) checks_name: bool,
}

#[derive(Debug)]
pub(super) struct ClientVerifier(pub(super) Trust);

/// The methods that both of rustls's traits have.
macro_rules! signature_checks {
    () => {
        fn verify_tls12_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_signature(message, certificate, signed, &SCHEMES)
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            certificate: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_signature(message, certificate, signed, &SCHEMES[..TLS13_SCHEMES])
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            SCHEMES.iter().map(|(scheme, ..)| *scheme).collect()
        }
    };
}

impl ServerCertVerifier for ServerVerifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.trust.iter().try_for_each(|trust| trust.verify(own, others))?;
        if self.checks_name && !certificate::covers(own, &name.to_str()) {
            let presented = certificate::names(own, matches!(name, ServerName::IpAddress(_)));
            return Err(CertificateError::NotValidForNameContext { expected: name.to_owned(), presented }.into());
        }
        Ok(ServerCertVerified::assertion())
    }

    signature_checks!();
}

impl ClientCertVerifier for ClientVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.0.subjects
    }

    fn verify_client_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        _now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.0.verify(own, others).map(|()| ClientCertVerified::assertion())
    }

    signature_checks!();
}

/// With its kind of key, its digest, and whether RSA pads by PSS.
type Scheme = (SignatureScheme, Id, Option<fn() -> MessageDigest>, bool);

const SCHEMES: [Scheme; 14] = [
    (SignatureScheme::ECDSA_NISTP256_SHA256, Id::EC, Some(MessageDigest::sha256), false),
    (SignatureScheme::ECDSA_NISTP384_SHA384, Id::EC, Some(MessageDigest::sha384), false),
    (SignatureScheme::ECDSA_NISTP521_SHA512, Id::EC, Some(MessageDigest::sha512), false),
    (SignatureScheme::ED25519, Id::ED25519, None, false),
    (SignatureScheme::ED448, Id::ED448, None, false),
    (SignatureScheme::RSA_PSS_SHA256, Id::RSA, Some(MessageDigest::sha256), true),
    (SignatureScheme::RSA_PSS_SHA384, Id::RSA, Some(MessageDigest::sha384), true),
    (SignatureScheme::RSA_PSS_SHA512, Id::RSA, Some(MessageDigest::sha512), true),
    // RFC 8446's rsa_pss_pss, for which rustls has no names.
    (SignatureScheme::Unknown(0x0809), Id::RSA_PSS, Some(MessageDigest::sha256), true),
    (SignatureScheme::Unknown(0x080a), Id::RSA_PSS, Some(MessageDigest::sha384), true),
    (SignatureScheme::Unknown(0x080b), Id::RSA_PSS, Some(MessageDigest::sha512), true),
    (SignatureScheme::RSA_PKCS1_SHA256, Id::RSA, Some(MessageDigest::sha256), false),
    (SignatureScheme::RSA_PKCS1_SHA384, Id::RSA, Some(MessageDigest::sha384), false),
    (SignatureScheme::RSA_PKCS1_SHA512, Id::RSA, Some(MessageDigest::sha512), false),
];
/// TLS 1.3 allows no PKCS#1 padding in a handshake.
const TLS13_SCHEMES: usize = 11;

fn verify_signature(
    message: &[u8],
    certificate: &CertificateDer<'_>,
    signed: &DigitallySignedStruct,
    schemes: &[Scheme],
) -> Result<HandshakeSignatureValid, Error> {
    let scheme = schemes.iter().find(|(scheme, ..)| *scheme == signed.scheme);
    let &(_, kind, digest, pss) = scheme.ok_or(PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme)?;
    let (_, parsed) = x509_parser::parse_x509_certificate(certificate).map_err(|_| CertificateError::BadEncoding)?;
    let verify = || -> Result<bool, ErrorStack> {
        let key = PKey::public_key_from_der(parsed.public_key().raw)?;
        let mut verifier = match digest {
            Some(digest) => Verifier::new(digest(), &key)?,
            None => Verifier::new_without_digest(&key)?,
        };
        if pss {
            verifier.set_rsa_padding(Padding::PKCS1_PSS)?;
            verifier.set_rsa_pss_saltlen(RsaPssSaltlen::DIGEST_LENGTH)?;
        }
        Ok(key.id() == kind && verifier.verify_oneshot(signed.signature(), message)?)
    };
    match verify() {
        Ok(true) => Ok(HandshakeSignatureValid::assertion()),
        Ok(false) | Err(_) => Err(CertificateError::BadSignature.into()),
    }
}
