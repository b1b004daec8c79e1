//! The blocking HTTP client of the commands.

use std::net::IpAddr;
use std::path::Path;
use std::time::Duration;

use rustls::pki_types::CertificateDer;
use ureq::Agent;
use ureq::http::Uri;
use ureq::tls::{Certificate, RootCerts, TlsConfig};

use crate::tls;

/// An agent for requests to `url`, which trusts `ca` or else the system's authorities. It follows no redirect, since
/// its requests carry credentials, and leaves error statuses to the caller.
pub fn agent(url: &Uri, ca: Option<&Path>, timeout: Duration) -> Result<Agent, tls::Error> {
    Ok(agent_trusting(url, ca.map(tls::read_certificates).transpose()?, timeout))
}

pub fn agent_trusting(url: &Uri, roots: Option<Vec<CertificateDer<'static>>>, timeout: Duration) -> Agent {
    let roots = match roots {
        Some(roots) => roots,
        None if url.scheme_str() == Some("https") => rustls_native_certs::load_native_certs().certs,
        None => Vec::new(),
    };
    let roots: Vec<_> = roots.iter().map(|root| Certificate::from_der(root).to_owned()).collect();
    let tls = TlsConfig::builder()
        .root_certs(RootCerts::new_with_certs(&roots))
        .unversioned_rustls_crypto_provider(tls::provider());
    let mut config = Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(timeout))
        .max_redirects(0)
        .http_status_as_error(false)
        .user_agent(concat!("gapwatch/", env!("CARGO_PKG_VERSION")));
    if url.host().is_some_and(is_loopback) {
        // An HTTP proxy from the environment would reach its own loopback, and be given the token.
        config = config.proxy(None);
    }
    config.build().into()
}

fn is_loopback(host: &str) -> bool {
    let name = host.trim_matches(['[', ']']).trim_end_matches('.').to_ascii_lowercase();
    name == "localhost"
        || name.ends_with(".localhost")
        || name.parse::<IpAddr>().is_ok_and(|address| address.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loopback_is_known_in_each_spelling() {
        for host in ["127.0.0.1", "127.8.0.2", "[::1]", "[::ffff:127.0.0.1]", "LocalHost.", "admin.localhost"] {
            assert!(is_loopback(host), "{host}");
        }
        for host in ["10.0.0.1", "localhost.example", "127.example"] {
            assert!(!is_loopback(host), "{host}");
        }
    }
}
