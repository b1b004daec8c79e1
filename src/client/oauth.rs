//! Tokens for SASL/OAUTHBEARER. librdkafka's own OIDC client would bring libcurl with it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use serde_json::Value;
use ureq::http::Uri;

use super::settings::read;

/// For a token that does not say when it expires.
const ASSUMED_LIFETIME_SECONDS: i64 = 300;

#[derive(Clone)]
pub(super) struct TokenSource {
    pub grant: Grant,
    pub extensions: Vec<(String, String)>,
}

#[derive(Clone)]
pub(super) enum Grant {
    /// Something else keeps a token in this file.
    File(PathBuf),
    /// RFC 6749, section 4.4.
    ClientCredentials { url: String, id: String, secret: String, scope: Option<String>, ca: Option<PathBuf> },
}

pub(super) struct Token {
    pub value: String,
    /// In seconds since 1970.
    pub expires: i64,
}

impl Grant {
    pub fn token(&self, timeout: Duration) -> Result<Token, String> {
        let (value, lifetime) = match self {
            Self::File(path) => {
                let bytes = read(path).map_err(|message| format!("{}: {message}", path.display()))?;
                (String::from_utf8_lossy(&bytes).trim().to_owned(), None)
            }
            Self::ClientCredentials { url, id, secret, scope, ca } => {
                let credentials = STANDARD.encode(format!("{id}:{secret}"));
                let answer = request(url, &credentials, scope.as_deref(), ca.as_deref(), timeout)?;
                let value = answer["access_token"].as_str().ok_or("the token endpoint's answer has no access_token")?;
                (value.to_owned(), answer["expires_in"].as_i64())
            }
        };
        let assumed = Timestamp::now().as_second().saturating_add(lifetime.unwrap_or(ASSUMED_LIFETIME_SECONDS));
        Ok(Token { expires: stated_expiry(&value).unwrap_or(assumed), value })
    }
}

fn request(
    url: &str,
    credentials: &str,
    scope: Option<&str>,
    ca: Option<&Path>,
    timeout: Duration,
) -> Result<Value, String> {
    let url: Uri = url.parse().map_err(|_| "sasl.oauthbearer.token.endpoint.url is not a URL")?;
    let mut response = crate::http::agent(&url, ca, timeout)
        .map_err(|error| error.to_string())?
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
