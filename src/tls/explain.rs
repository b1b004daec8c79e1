//! TLS failures, with the setting that mends each.

use std::io::{self, ErrorKind};

use rustls::{AlertDescription, CertificateError, Error};

/// For a failed handshake with a broker, or a TLS error after it.
pub fn explain_broker_error(error: &io::Error) -> String {
    const PLAIN: &str = "it looks like a plaintext listener that was sent TLS; drop --upstream-tls or use its TLS port";
    let mend = match tls_error(error) {
        // A plaintext broker reads a ClientHello as a 369 MB frame, and hangs up.
        None if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => PLAIN,
        Some(Error::InvalidMessage(_)) => PLAIN,
        Some(Error::InvalidCertificate(CertificateError::UnknownIssuer | CertificateError::BadSignature)) => {
            "give the brokers' CA with --upstream-ca"
        }
        Some(Error::InvalidCertificate(
            CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. },
        )) => "dial a name that the certificate lists, or set --upstream-verify-hostname false",
        Some(Error::AlertReceived(alert)) if refuses_certificate(*alert) => {
            "the broker wants a client certificate that it trusts; see --upstream-cert, --upstream-signer-cert or --upstream-identities"
        }
        _ => return error.to_string(),
    };
    format!("{error}: {mend}")
}

/// For a failed handshake with a client.
pub fn explain_client_error(error: &io::Error) -> String {
    let mend = match tls_error(error) {
        Some(Error::NoCertificatesPresented) => {
            "--tls-client-ca demands a client certificate from one of its authorities"
        }
        Some(Error::InvalidCertificate(CertificateError::Revoked)) => "--tls-client-crl lists the client's certificate",
        Some(Error::InvalidCertificate(_) | Error::Other(_)) => {
            "the client's certificate does not pass --tls-client-ca"
        }
        Some(Error::AlertReceived(alert)) if refuses_certificate(*alert) => {
            "the client does not trust --tls-cert, or dialled a name that it does not list"
        }
        _ => return error.to_string(),
    };
    format!("{error}: {mend}")
}

fn tls_error(error: &io::Error) -> Option<&Error> {
    error.get_ref()?.downcast_ref()
}

fn refuses_certificate(alert: AlertDescription) -> bool {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, CertificateUnknown, UnknownCA};
    matches!(alert, BadCertificate | CertificateExpired | CertificateRequired | CertificateUnknown | UnknownCA)
}
