//! The client of a running gapwatch's admin API.

use std::convert::Infallible;
use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use clap::Args;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use ureq::http::{HeaderValue, Response, StatusCode, Uri};
use ureq::{Agent, Body, RequestBuilder};

use super::text;
use super::{Exit, Failure};
use crate::incident::Incidents;
use crate::store::{PAGE_MAX, StoredFinding};

const DEFAULT_ADDRESS: &str = "127.0.0.1:9469";
const DEFAULT_PORT: u16 = 9469;
const TIMEOUT: Duration = Duration::from_secs(30);
/// A full page of findings, each with all its evidence, is a few megabytes.
const BODY_BYTES_MAX: u64 = 256 << 20;
/// Escaped, they are up to three times as long, and a URL holds 64 KiB.
const QUERY_BYTES_MAX: usize = 20_000;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "The running gapwatch")]
pub struct Address {
    /// Its admin port, as HOST:PORT or as a URL
    #[arg(long, env = "GAPWATCH_ADMIN", value_name = "HOST:PORT", default_value = DEFAULT_ADDRESS)]
    admin: String,
    /// The authorities to trust there, in PEM. It turns TLS on, as https:// does
    #[arg(long, env = "GAPWATCH_ADMIN_CA", value_name = "FILE")]
    admin_ca: Option<PathBuf>,
    /// Its bearer token. Other users can see a flag, so prefer the variable or the file
    #[arg(long, env = "GAPWATCH_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    admin_token: Option<Token>,
    /// A file with its bearer token
    #[arg(long, env = "GAPWATCH_ADMIN_TOKEN_FILE", value_name = "FILE")]
    admin_token_file: Option<PathBuf>,
}

#[derive(Clone)]
struct Token(String);

pub(super) struct Api {
    agent: Agent,
    base: String,
    authorization: Option<HeaderValue>,
}

pub(super) type Query = Vec<(&'static str, String)>;

#[derive(Deserialize)]
struct Page {
    findings: Vec<StoredFinding>,
    next: Option<String>,
}

impl Address {
    #[cfg(feature = "client")]
    pub(super) fn of(admin: &str, admin_ca: Option<PathBuf>) -> Self {
        Self { admin: admin.to_owned(), admin_ca, admin_token: None, admin_token_file: None }
    }

    #[cfg(feature = "client")]
    pub(super) fn with_token(self, token: Option<String>) -> Self {
        Self { admin_token: token.map(Token), ..self }
    }

    pub(super) fn open(&self) -> Result<Api, Failure> {
        let usage = |message: String| Failure::new(Exit::Usage, message);
        let base = base_url(&self.admin, self.admin_ca.is_some());
        let url = base.as_deref().and_then(|base| base.parse::<Uri>().ok());
        let (Some(base), Some(url)) = (base, url) else {
            return Err(usage("--admin must be HOST:PORT, or an http:// or https:// URL with no password".into()));
        };
        let agent = crate::http::agent(&url, self.admin_ca.as_deref(), TIMEOUT)
            .map_err(|error| usage(format!("--admin-ca: {error}")))?;
        let token = match (&self.admin_token, &self.admin_token_file) {
            (Some(Token(token)), _) if !token.is_empty() => Some(token.clone()),
            (_, Some(path)) => Some(
                std::fs::read(path)
                    .map(|bytes| crate::text::decode(&bytes).into_owned())
                    .map_err(|error| usage(format!("--admin-token-file: cannot read {}: {error}", path.display())))?,
            ),
            _ => None,
        };
        let header = |token: String| HeaderValue::try_from(format!("Bearer {}", token.trim()));
        let odd =
            "the admin token is wrong: it has a line break, a curly quote or another character beyond plain ASCII";
        let authorization = token.map(header).transpose().map_err(|_| usage(odd.into()))?;
        Ok(Api { agent, base, authorization })
    }

    /// The flags that lead another command to the same gapwatch, each after a space.
    pub(super) fn flags(&self) -> String {
        let admin = Some(self.admin.clone()).filter(|admin| admin != DEFAULT_ADDRESS);
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        [("admin", admin), ("admin-ca", path(&self.admin_ca)), ("admin-token-file", path(&self.admin_token_file))]
            .into_iter()
            .filter_map(|(flag, value)| Some(text::flag(flag, &value?)))
            .collect()
    }
}

impl Api {
    pub fn get<T: DeserializeOwned>(&self, path: &str, query: &Query) -> Result<T, Failure> {
        if query.iter().map(|(_, value)| value.len()).sum::<usize>() > QUERY_BYTES_MAX {
            let message = format!("the filters are too long: together they may have {QUERY_BYTES_MAX} bytes");
            return Err(Failure::new(Exit::Usage, message));
        }
        let request = self.agent.get(format!("{}/api/v1/{path}", self.base)).query_pairs(query.iter().cloned());
        self.read(self.authorized(request).call())
    }

    pub fn post<T: DeserializeOwned>(&self, path: &str, body: &serde_json::Value) -> Result<T, Failure> {
        let request = self.agent.post(format!("{}/api/v1/{path}", self.base)).content_type("application/json");
        self.read(self.authorized(request).send(body.to_string()))
    }

    pub fn finding(&self, id: &str) -> Result<StoredFinding, Failure> {
        self.get(&format!("findings/{id}"), &Query::new())
    }

    /// The newest `limit` that match, and whether there are more.
    pub fn findings(&self, filter: &Query, limit: usize) -> Result<(Vec<StoredFinding>, bool), Failure> {
        let mut findings = Vec::new();
        let mut cursor = None;
        loop {
            let mut query = filter.clone();
            query.push(("limit", limit.saturating_sub(findings.len()).min(PAGE_MAX).to_string()));
            query.extend(cursor.map(|cursor| ("cursor", cursor)));
            let page: Page = self.get("findings", &query)?;
            let is_last = page.next.is_none() || page.findings.is_empty();
            findings.extend(page.findings);
            if is_last || findings.len() >= limit {
                return Ok((findings, !is_last));
            }
            cursor = page.next;
        }
    }

    /// The first `limit` that match, with the totals of all.
    pub fn incidents(&self, filter: &Query, limit: usize) -> Result<Incidents, Failure> {
        let page = |wanted: usize, cursor: Option<String>| {
            let mut query = filter.clone();
            query.push(("limit", wanted.min(PAGE_MAX).to_string()));
            query.extend(cursor.map(|cursor| ("cursor", cursor)));
            self.get::<Incidents>("incidents", &query)
        };
        let mut all = page(limit, None)?;
        while all.next.is_some() && all.incidents.len() < limit {
            let more = page(limit - all.incidents.len(), all.next.take())?;
            all.incidents.extend(more.incidents);
            (all.next, all.truncated) = (more.next, more.truncated);
        }
        Ok(all)
    }

    pub fn permalink(&self, id: &str) -> String {
        format!("{}/#/incidents/{id}", self.base)
    }

    fn authorized<B>(&self, request: RequestBuilder<B>) -> RequestBuilder<B> {
        match &self.authorization {
            Some(value) => request.header("Authorization", value),
            None => request,
        }
    }

    fn read<T: DeserializeOwned>(&self, sent: Result<Response<Body>, ureq::Error>) -> Result<T, Failure> {
        let base = &self.base;
        let unreachable = |error: ureq::Error| {
            let hint = match error.to_string() {
                text if text.contains("certificate") => {
                    "Give its authority with --admin-ca, and a name that it covers."
                }
                text if text.contains("refused") => "Is it running? --admin gives its admin port.",
                _ if base.starts_with("https") => "Is that its admin port, and does it use TLS?",
                _ => "Is that its admin port? If it uses TLS, write https:// before it.",
            };
            Failure::new(Exit::Failed, format_args!("cannot reach gapwatch at {base}: {error}\n{hint}"))
        };
        let mut response = sent.map_err(unreachable)?;
        let status = response.status();
        let body = response.body_mut().with_config().limit(BODY_BYTES_MAX).read_to_vec().map_err(unreachable)?;
        if status.is_success() {
            return serde_json::from_slice(&body).map_err(|error| {
                Failure::new(
                    Exit::Failed,
                    format_args!("{base} does not answer as this version of gapwatch does: {error}"),
                )
            });
        }
        let body: serde_json::Value = serde_json::from_slice(&body).unwrap_or_default();
        Err(match (status, body["error"].as_str()) {
            (StatusCode::NOT_FOUND, Some(message)) => Failure::new(Exit::NotFound, message),
            (StatusCode::BAD_REQUEST, Some(message)) => Failure::new(Exit::Usage, message),
            (StatusCode::UNAUTHORIZED, _) => Failure::new(
                Exit::Failed,
                format_args!(
                    "{base} needs its token: give the right one in GAPWATCH_ADMIN_TOKEN or --admin-token-file"
                ),
            ),
            (_, Some(message)) => Failure::new(Exit::Failed, format_args!("{base} answered {status}: {message}")),
            (_, None) => {
                Failure::new(Exit::Failed, format_args!("{base} answered {status}. Is that gapwatch's admin port?"))
            }
        })
    }
}

/// Takes what `gapwatch run` listens on, since both read one variable, and what a browser's address bar shows.
fn base_url(text: &str, has_ca: bool) -> Option<String> {
    let text = text.trim().split(['#', '?']).next()?.trim_end_matches('/');
    let (scheme, rest) = match text.split_once("://") {
        Some((scheme, rest)) => (Some(scheme.to_ascii_lowercase()), rest),
        None => (None, text),
    };
    let (authority, prefix) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    let (host, port) = match authority.rsplit_once(':') {
        _ if authority.is_empty() || authority.contains('@') => return None,
        Some((host, port)) if !port.ends_with(']') => (host, Some(port.parse::<u16>().ok()?)),
        _ if authority.bytes().all(|byte| byte.is_ascii_digit()) => ("", Some(authority.parse().ok()?)),
        _ => (authority, scheme.is_none().then_some(DEFAULT_PORT)),
    };
    let host = match host {
        "" | "0.0.0.0" => "127.0.0.1",
        "[::]" => "[::1]",
        host => host,
    };
    let scheme = scheme.as_deref().unwrap_or(if has_ca { "https" } else { "http" });
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    matches!(scheme, "http" | "https").then(|| format!("{scheme}://{host}{port}{prefix}"))
}

impl FromStr for Token {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.to_owned()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("(hidden)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_admin_port_is_found_from_each_way_of_writing_it() {
        for (text, wanted) in [
            ("host", "http://host:9469"),
            ("0.0.0.0:80", "http://127.0.0.1:80"),
            (":80", "http://127.0.0.1:80"),
            ("80", "http://127.0.0.1:80"),
            ("[::]:80", "http://[::1]:80"),
            ("[::1]", "http://[::1]:9469"),
            (" HTTPS://host/gapwatch/#/incidents/3f9c ", "https://host/gapwatch"),
        ] {
            assert_eq!(base_url(text, false).as_deref(), Some(wanted));
        }
        assert_eq!(base_url("host:1", true).as_deref(), Some("https://host:1"));
        for text in ["", "ftp://host", "host:http", "http://user:password@host", "99999"] {
            assert_eq!(base_url(text, false), None, "{text}");
        }
    }
}
