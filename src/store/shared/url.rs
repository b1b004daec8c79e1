//! The URL of the shared database, with libpq's TLS parameters.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, SignatureScheme};
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode};

use crate::tls;

/// Shown without its user and password, also by `Debug`.
#[derive(Clone, PartialEq)]
pub struct SharedUrl {
    config: Box<Config>,
    verify: bool,
    ca: Option<PathBuf>,
    /// The client's certificate and key.
    identity: Option<(PathBuf, PathBuf)>,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}; the form is postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full")]
pub struct BadUrl(String);

impl SharedUrl {
    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// Read for each connection, so that renewed files are picked up.
    pub(super) fn tls(&self) -> Result<ClientConfig, String> {
        if !self.verify {
            return self.unverified_tls().map_err(|error| error.to_string());
        }
        let identity = self.identity.as_ref().map(|(certificate, key)| (certificate.as_path(), key.as_path()));
        tls::client_config(self.ca.as_deref(), identity).map(Arc::unwrap_or_clone).map_err(|error| error.to_string())
    }

    fn unverified_tls(&self) -> Result<ClientConfig, Box<dyn std::error::Error>> {
        let provider = tls::provider();
        let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
        Ok(match &self.identity {
            Some((certificate, key)) => {
                builder.with_client_auth_cert(tls::read_certificates(certificate)?, tls::read_key(key)?)?
            }
            None => builder.with_no_client_auth(),
        })
    }
}

impl FromStr for SharedUrl {
    type Err = BadUrl;

    fn from_str(text: &str) -> Result<Self, BadUrl> {
        let bad = |problem: &str| BadUrl(problem.to_owned());
        let text = text.trim();
        if !text.starts_with("postgres://") && !text.starts_with("postgresql://") {
            return Err(bad("not a PostgreSQL URL"));
        }
        let after_password = text.find('@').unwrap_or(0);
        let (base, query) =
            text.split_at(text[after_password..].find('?').map_or(text.len(), |at| after_password + at));
        if base.matches('@').count() > 1 {
            return Err(bad("an @ in the user or password must be written %40"));
        }
        let [mut mode, mut ca, mut certificate, mut key] = [const { None::<String> }; 4];
        let mut others = Vec::new();
        for parameter in query.trim_start_matches('?').split('&').filter(|parameter| !parameter.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
            let value = Some(percent_decode_str(value).decode_utf8_lossy().into_owned());
            match name {
                "sslmode" => mode = value,
                "sslrootcert" => ca = value,
                "sslcert" => certificate = value,
                "sslkey" => key = value,
                _ => others.push(parameter),
            }
        }
        let mut config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|error| BadUrl(super::with_causes(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(bad("the URL names no host"));
        }
        let (ssl_mode, verify) = match mode.as_deref() {
            Some("disable") => (SslMode::Disable, false),
            None if ca.is_some() => (SslMode::Require, true),
            None | Some("allow" | "prefer") => (SslMode::Prefer, ca.is_some()),
            Some("require") => (SslMode::Require, ca.is_some()),
            Some("verify-ca" | "verify-full") => (SslMode::Require, true),
            Some(_) => return Err(bad("sslmode must be disable, prefer, require, verify-ca or verify-full")),
        };
        config.ssl_mode(ssl_mode);
        if certificate.is_some() != key.is_some() {
            return Err(bad("sslcert and sslkey go together"));
        }
        Ok(Self {
            config: Box::new(config),
            verify,
            ca: ca.filter(|ca| ca != "system").map(PathBuf::from),
            identity: certificate.map(PathBuf::from).zip(key.map(PathBuf::from)),
        })
    }
}

impl fmt::Display for SharedUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.config.get_hosts().first() {
            Some(Host::Tcp(host)) => formatter.write_str(host)?,
            Some(Host::Unix(path)) => path.display().fmt(formatter)?,
            None => self.config.get_hostaddrs().iter().take(1).try_for_each(|address| address.fmt(formatter))?,
        }
        let port = self.config.get_ports().first().unwrap_or(&5432);
        write!(formatter, ":{port}/{}", self.config.get_dbname().unwrap_or_default())
    }
}

impl fmt::Debug for SharedUrl {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

/// As in libpq, `prefer` and `require` without a CA encrypt and do not ask who answers.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_parameters_mean_what_they_do_in_libpq() {
        for (query, mode, verify) in [
            ("", SslMode::Prefer, false),
            ("?sslmode=disable", SslMode::Disable, false),
            ("?sslmode=require&connect_timeout=3", SslMode::Require, false),
            ("?sslmode=require&sslrootcert=/ca.pem", SslMode::Require, true),
            ("?sslrootcert=system", SslMode::Require, true),
            ("?application_name=a&sslmode=verify-full", SslMode::Require, true),
        ] {
            let url: SharedUrl = format!("postgres://me:se?cret@db.example/kafka{query}").parse().unwrap();
            assert_eq!((url.config.get_ssl_mode(), url.verify), (mode, verify), "{query}");
            assert_eq!(url.config.get_password(), Some(&b"se?cret"[..]));
            assert_eq!(format!("{url:?}"), "db.example:5432/kafka");
        }
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        for (url, problem) in [
            ("mysql://me:secret@db/kafka", "not a PostgreSQL URL"),
            ("postgres://me:p@secret@db/kafka", "%40"),
            ("postgres://me:secret@db:port/kafka", "port"),
            ("postgres://me:secret@db/kafka?sslmode=yes", "sslmode must be"),
            ("postgres://me:secret@db/kafka?sslcert=me.pem", "go together"),
            ("postgres://me:secret@db/kafka?colour=red", "colour"),
            ("postgres:///kafka", "no host"),
        ] {
            let message = url.parse::<SharedUrl>().unwrap_err().to_string();
            assert!(message.contains(problem) && !message.contains("secret"), "{url}: {message}");
        }
    }
}
