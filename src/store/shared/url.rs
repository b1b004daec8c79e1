//! The URL of the shared database, with libpq's TLS parameters.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use percent_encoding::percent_decode_str;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::MakeTlsConnect;
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::SyncError;
use crate::tls::{self, Check, Identity, Source};

type Connection = tokio_postgres::Connection<Socket, <MakeRustlsConnect as MakeTlsConnect<Socket>>::Stream>;

/// Shown without its user and password, also by `Debug`.
#[derive(Clone, PartialEq)]
pub struct SharedUrl {
    config: Box<Config>,
    mode: Mode,
    /// Without it, libpq's `~/.postgresql/root.crt` if that exists, and otherwise the system's authorities.
    ca: Option<PathBuf>,
    identity: Option<Identity>,
}

/// libpq's `sslmode`.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

/// The value of `sslrootcert` that names no file.
const SYSTEM: &str = "system";

#[derive(Debug, thiserror::Error)]
#[error("{0}; the form is postgres://USER:PASSWORD@HOST:5432/DATABASE?sslmode=verify-full")]
pub struct BadUrl(String);

impl SharedUrl {
    pub(super) fn config(&self) -> &Config {
        &self.config
    }

    /// `config` is this URL's, with any defaults. The files are read each time, so that renewed ones are picked up.
    pub(super) async fn connect(&self, mut config: Config) -> Result<(Client, Connection), SyncError> {
        let ca = self
            .ca
            .clone()
            .or_else(|| Some(std::env::home_dir()?.join(".postgresql/root.crt")).filter(|usual| usual.exists()));
        let ca = ca.filter(|ca| ca.as_os_str() != SYSTEM);
        let check = match (self.mode, &ca) {
            (Mode::Disable, _) | (Mode::Allow | Mode::Prefer | Mode::Require, None) => Check::Nothing,
            // Anybody can get some certificate from one of the system's authorities.
            (Mode::VerifyFull, _) | (Mode::VerifyCa, None) => Check::ChainAndName,
            (_, Some(_)) => Check::Chain,
        };
        let source = tls::Client::new(check, ca, self.identity.clone().filter(|_| self.mode != Mode::Disable));
        let (tls, _) = source.load().map_err(|error| SyncError::Tls(error.to_string()))?;
        let tls = MakeRustlsConnect::new(tls);
        let (first, second) = match self.mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Prefer)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        match (config.ssl_mode(first).connect(tls.clone()).await, second) {
            (Err(error), Some(second)) if depends_on_encryption(&error) => {
                config.ssl_mode(second).connect(tls).await.map_err(|second_error| {
                    SyncError::Tls(format!(
                        "{}; and then {}",
                        super::with_causes(&error),
                        super::with_causes(&second_error)
                    ))
                })
            }
            (outcome, _) => Ok(outcome?),
        }
    }
}

/// A failed handshake, or a refusal by `pg_hba.conf`, whose rules can differ with and without TLS.
fn depends_on_encryption(error: &tokio_postgres::Error) -> bool {
    let io_error = std::error::Error::source(error).and_then(|source| source.downcast_ref::<std::io::Error>());
    error.code().is_some_and(|state| state.code().starts_with("28"))
        || io_error.and_then(std::io::Error::get_ref).is_some_and(|inner| inner.is::<rustls::Error>())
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
        let config: Config =
            format!("{base}?{}", others.join("&")).parse().map_err(|error| BadUrl(super::with_causes(&error)))?;
        if config.get_hosts().is_empty() && config.get_hostaddrs().is_empty() {
            return Err(bad("the URL names no host"));
        }
        let or_variable =
            |given: Option<String>, name| given.or_else(|| std::env::var(name).ok()).filter(|value| !value.is_empty());
        let (mode, ca) = (or_variable(mode, "PGSSLMODE"), or_variable(ca, "PGSSLROOTCERT"));
        let trusts_system = ca.as_deref() == Some(SYSTEM);
        let mode = match mode.as_deref() {
            // libpq would fall back to plaintext, which nobody means who names a CA.
            None if ca.is_some() => Mode::VerifyFull,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) if trusts_system => return Err(bad("sslrootcert=system needs sslmode=verify-full")),
            Some("disable") => Mode::Disable,
            Some("allow") => Mode::Allow,
            None | Some("prefer") => Mode::Prefer,
            Some("require") => Mode::Require,
            Some("verify-ca") => Mode::VerifyCa,
            Some(_) => return Err(bad("sslmode must be disable, allow, prefer, require, verify-ca or verify-full")),
        };
        if certificate.is_some() != key.is_some() {
            return Err(bad("sslcert and sslkey go together"));
        }
        let identity = certificate
            .zip(key)
            .map(|(certificate, key)| Identity { certificate: certificate.into(), key: key.into() });
        Ok(Self { config: Box::new(config), mode, ca: ca.map(PathBuf::from), identity })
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tls_parameters_mean_what_they_do_in_libpq() {
        for (query, mode) in [
            ("", Mode::Prefer),
            ("?sslmode=disable", Mode::Disable),
            ("?sslmode=require&connect_timeout=3", Mode::Require),
            ("?sslrootcert=/ca.pem", Mode::VerifyFull),
            ("?sslrootcert=system", Mode::VerifyFull),
            ("?application_name=a&sslmode=verify-full", Mode::VerifyFull),
        ] {
            let url: SharedUrl = format!("postgres://me:se?cret@db.example/kafka{query}").parse().unwrap();
            assert_eq!(url.mode, mode, "{query}");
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
            ("postgres://me:secret@db/kafka?sslmode=require&sslrootcert=system", "needs sslmode=verify-full"),
            ("postgres://me:secret@db/kafka?sslcert=me.pem", "go together"),
            ("postgres://me:secret@db/kafka?colour=red", "colour"),
            ("postgres:///kafka", "no host"),
        ] {
            let message = url.parse::<SharedUrl>().unwrap_err().to_string();
            assert!(message.contains(problem) && !message.contains("secret"), "{url}: {message}");
        }
    }
}
