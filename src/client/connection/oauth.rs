//! Tokens for SASL/OAUTHBEARER.

use std::path::PathBuf;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use parking_lot::Mutex;
use rustls::pki_types::CertificateDer;
use serde_json::{Map, Value, json};
use ureq::http::Uri;

use crate::client::file::read;

/// For a token that does not say when it expires.
const ASSUMED_LIFETIME_SECONDS: i64 = 300;

pub(in crate::client) struct TokenSource {
    pub grant: Grant,
    pub extensions: Vec<(String, String)>,
    /// The last token, and the second since 1970 that is half way through its life.
    last: Mutex<Option<(String, i64)>>,
}

pub(in crate::client) enum Grant {
    /// Something else keeps a token in this file.
    File(PathBuf),
    /// RFC 6749, section 4.4.
    ClientCredentials {
        url: String,
        id: String,
        secret: String,
        scope: Option<String>,
        ca: Option<Vec<CertificateDer<'static>>>,
    },
    /// The unsigned tokens of development clusters, with these claims.
    Unsecured(Map<String, Value>),
}

impl TokenSource {
    pub fn new(grant: Grant, extensions: Vec<(String, String)>) -> Self {
        Self { grant, extensions, last: Mutex::default() }
    }

    pub(super) fn token(&self, timeout: Duration) -> Result<String, String> {
        let (mut last, now) = (self.last.lock(), Timestamp::now().as_second());
        if let Some((token, _)) = last.as_ref().filter(|(_, renew_at)| now < *renew_at) {
            return Ok(token.clone());
        }
        let (token, lifetime) = self.grant.token(now, timeout)?;
        let assumed = now.saturating_add(lifetime.unwrap_or(ASSUMED_LIFETIME_SECONDS));
        *last = Some((token.clone(), now.midpoint(stated_expiry(&token).unwrap_or(assumed))));
        Ok(token)
    }

    pub(super) fn forget(&self) {
        *self.last.lock() = None;
    }
}

impl Grant {
    /// With its lifetime in seconds, if that was given.
    fn token(&self, now: i64, timeout: Duration) -> Result<(String, Option<i64>), String> {
        match self {
            Self::File(path) => {
                let bytes = read(path).map_err(|message| format!("{}: {message}", path.display()))?;
                Ok((crate::text::decode(&bytes).trim().to_owned(), None))
            }
            Self::ClientCredentials { url, id, secret, scope, ca } => {
                let credentials = STANDARD.encode(format!("{id}:{secret}"));
                let answer = request(url, &credentials, scope.as_deref(), ca.clone(), timeout)?;
                let value = answer["access_token"].as_str().ok_or("the token endpoint's answer has no access_token")?;
                Ok((value.to_owned(), answer["expires_in"].as_i64()))
            }
            Self::Unsecured(claims) => {
                let mut claims = claims.clone();
                claims.extend([("iat".into(), now.into()), ("exp".into(), (now + ASSUMED_LIFETIME_SECONDS).into())]);
                let parts = [json!({"alg": "none"}), claims.into()];
                Ok((parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string()) + ".").concat(), None))
            }
        }
    }
}

fn request(
    url: &str,
    credentials: &str,
    scope: Option<&str>,
    ca: Option<Vec<CertificateDer<'static>>>,
    timeout: Duration,
) -> Result<Value, String> {
    let url: Uri = url.parse().map_err(|_| "sasl.oauthbearer.token.endpoint.url is not a URL")?;
    let mut response = crate::http::agent_trusting(&url, ca, timeout)
        .post(&url)
        .header("Authorization", format!("Basic {credentials}"))
        .send_form([("grant_type", "client_credentials")].into_iter().chain(scope.map(|scope| ("scope", scope))))
        .map_err(|error| format!("cannot reach the token endpoint: {error}"))?;
    // The body is not shown: some servers repeat the credentials in it.
    if !response.status().is_success() {
        return Err(format!("the token endpoint answered {}", response.status()));
    }
    let body = response.body_mut().read_to_vec().map_err(|error| format!("the token endpoint broke off: {error}"))?;
    serde_json::from_slice(&body).map_err(|_| "the token endpoint's answer is not JSON".into())
}

/// The `exp` claim, if the token is a JWT.
fn stated_expiry(token: &str) -> Option<i64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    Some(serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()? as i64)
}
