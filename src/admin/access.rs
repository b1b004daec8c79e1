//! Who may read, and who may change things.
//!
//! Loopback is no protection from a browser on the same machine: any site's page can send it a form, or point its own
//! DNS name at 127.0.0.1 and then read the answers too.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, header};

use super::Settings;
use super::refusal::Refusal;

/// `loopback` is about the address that the port is bound to. A peer's address proves nothing, since sidecars and
/// port forwards make every peer look local.
pub(super) fn check(method: &Method, headers: &HeaderMap, settings: &Settings, loopback: bool) -> Result<(), Refusal> {
    let changes = !matches!(*method, Method::GET | Method::HEAD);
    let has_token = settings.token.as_deref().is_some_and(|token| bears(headers, token));
    if changes {
        check_origin(headers)?;
    }
    if !has_token {
        check_tokenless(changes, headers, settings, loopback)?;
    }
    if changes && !is_json(headers) {
        // A browser sends this type to another site only if that site agrees, and this one never does.
        return Err(Refusal::new(StatusCode::UNSUPPORTED_MEDIA_TYPE, "send `Content-Type: application/json`"));
    }
    Ok(())
}

fn check_tokenless(changes: bool, headers: &HeaderMap, settings: &Settings, loopback: bool) -> Result<(), Refusal> {
    if settings.private || (changes && settings.token.is_some()) {
        let reason = match headers.contains_key(header::AUTHORIZATION) {
            true => "the admin token is wrong",
            false => "this needs the admin token: send `Authorization: Bearer TOKEN`",
        };
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, reason));
    }
    if changes && !loopback {
        return Err(forbidden(
            "the admin port is not bound to loopback, so changes need a token: start gapwatch with --admin-token-file",
        ));
    }
    match text(headers, "host") {
        Some(host) if loopback && !is_own_name(host, &settings.hosts) => Err(forbidden(format!(
            "the admin port is on loopback and does not answer to {host:?}: use localhost, or allow it with --admin-host"
        ))),
        _ => Ok(()),
    }
}

fn check_origin(headers: &HeaderMap) -> Result<(), Refusal> {
    // Sec-Fetch-Site stays right behind a reverse proxy that rewrites Host, but plain HTTP off loopback has only Origin.
    let own = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin.split_once("://").is_some_and(|(_, host)| Some(host) == text(headers, "host")),
        (None, None) => true,
    };
    if own { Ok(()) } else { Err(forbidden("another site's page may not change anything here")) }
}

/// Whether no outsider's DNS can stand behind `host`.
fn is_own_name(host: &str, allowed: &[String]) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host();
    name.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || name.eq_ignore_ascii_case("localhost")
        || allowed.iter().any(|allowed| allowed.eq_ignore_ascii_case(name) || allowed.eq_ignore_ascii_case(host))
}

fn bears(headers: &HeaderMap, token: &str) -> bool {
    let Some((scheme, given)) = text(headers, "authorization").and_then(|value| value.split_once(' ')) else {
        return false;
    };
    // How long it takes to compare digests says nothing about the token.
    scheme.eq_ignore_ascii_case("bearer")
        && digest(&SHA256, given.trim().as_bytes()).as_ref() == digest(&SHA256, token.as_bytes()).as_ref()
}

fn is_json(headers: &HeaderMap) -> bool {
    text(headers, "content-type")
        .and_then(|value| value.split(';').next())
        .is_some_and(|essence| essence.trim().eq_ignore_ascii_case("application/json"))
}

/// A header that is not UTF-8 reads as one that matches nothing, and not as a missing one.
fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| std::str::from_utf8(value.as_bytes()).unwrap_or("\u{fffd}"))
}

fn forbidden(reason: impl Into<String>) -> Refusal {
    Refusal::new(StatusCode::FORBIDDEN, reason)
}

#[cfg(test)]
mod tests {
    use super::*;

    const JSON: (&str, &str) = ("content-type", "application/json; charset=utf-8");
    const LOCAL: (&str, &str) = ("host", "127.0.0.1:9469");
    const TOKEN: (&str, &str) = ("authorization", "Bearer sesame");

    fn status(method: Method, headers: &[(&'static str, &str)], settings: &Settings, loopback: bool) -> u16 {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        check(&method, &headers, settings, loopback).map_or_else(|refusal| refusal.status.as_u16(), |()| 200)
    }

    fn with_token() -> Settings {
        Settings { token: Some("sesame".into()), ..Settings::default() }
    }

    #[test]
    fn with_no_token_changes_work_only_on_loopback() {
        let open = Settings::default();
        assert_eq!(status(Method::POST, &[LOCAL, JSON], &open, true), 200);
        assert_eq!(status(Method::POST, &[LOCAL, JSON], &open, false), 403);
        assert_eq!(status(Method::POST, &[LOCAL, JSON, ("authorization", "Bearer ")], &open, false), 403);
        assert_eq!(status(Method::GET, &[("host", "gapwatch.internal")], &open, false), 200);
    }

    #[test]
    fn a_token_guards_every_change() {
        for loopback in [true, false] {
            assert_eq!(status(Method::POST, &[LOCAL, JSON], &with_token(), loopback), 401);
            assert_eq!(status(Method::POST, &[LOCAL, JSON, TOKEN], &with_token(), loopback), 200);
            assert_eq!(status(Method::GET, &[LOCAL], &with_token(), loopback), 200);
        }
        for wrong in ["Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame", "Bearer"] {
            assert_eq!(status(Method::POST, &[LOCAL, JSON, ("authorization", wrong)], &with_token(), true), 401);
        }
    }

    #[test]
    fn a_private_port_guards_reads_too() {
        let private = Settings { private: true, ..with_token() };
        assert_eq!(status(Method::GET, &[LOCAL], &private, true), 401);
        assert_eq!(status(Method::GET, &[LOCAL, TOKEN], &private, true), 200);
    }

    #[test]
    fn another_site_changes_nothing() {
        let post = |headers: &[_]| status(Method::POST, headers, &Settings::default(), true);
        assert_eq!(post(&[LOCAL, JSON, ("origin", "http://127.0.0.1:9469")]), 200);
        assert_eq!(post(&[LOCAL, JSON, ("origin", "https://ops.example"), ("sec-fetch-site", "same-origin")]), 200);
        for origin in ["http://other.example", "http://127.0.0.1:3000", "null", "http://127.0.0.1:9469.example"] {
            assert_eq!(post(&[LOCAL, JSON, ("origin", origin)]), 403, "{origin}");
        }
        assert_eq!(post(&[LOCAL, JSON, ("sec-fetch-site", "same-site")]), 403);
        assert_eq!(post(&[LOCAL]), 415);
        assert_eq!(post(&[LOCAL, ("content-type", "text/plain; x=application/json")]), 415);
    }

    #[test]
    fn a_rebound_name_reads_nothing() {
        let settings = Settings { hosts: vec!["ops.example".into()], ..Settings::default() };
        let get = |host| status(Method::GET, &[("host", host)], &settings, true);
        for own in ["localhost:9469", "LOCALHOST", "[::1]:9469", "127.0.0.1", "ops.example:443"] {
            assert_eq!(get(own), 200, "{own}");
        }
        for foreign in ["other.example:9469", "localhost.other.example", "127.0.0.1.other.example", ""] {
            assert_eq!(get(foreign), 403, "{foreign}");
        }
        let rebound = [("host", "other.example"), ("origin", "http://other.example"), JSON];
        assert_eq!(status(Method::POST, &rebound, &settings, true), 403);
    }
}
