//! What a request says, with an error that names the fault. A misspelt filter must not read as "no filter".

use std::fmt::Display;
use std::str::FromStr;

use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use jiff::Timestamp;
use serde::de::DeserializeOwned;

use crate::admin::refusal::Refusal;

/// The query string. A handler takes what it knows, and `finish` refuses the rest.
pub(super) struct Parameters {
    given: Vec<(String, String)>,
    known: Vec<&'static str>,
}

/// The `{id}` of a path.
pub(super) struct Id(pub String);

/// A JSON object. An empty one reads as `{}`.
pub(super) struct Body<T>(pub T);

impl Parameters {
    /// An empty value is a value: `group=` asks for those with no known group.
    pub fn text(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        let index = self.given.iter().position(|(key, _)| key == name)?;
        Some(self.given.remove(index).1)
    }

    pub fn parsed<T: FromStr>(&mut self, name: &'static str, expected: &str) -> Result<Option<T>, Refusal> {
        self.read(name, expected, |value| value.parse().ok())
    }

    pub fn limit(&mut self, default: usize, max: usize) -> Result<usize, Refusal> {
        let within = |value: &str| value.parse().ok().filter(|limit| (1..=max).contains(limit));
        Ok(self.read("limit", format!("a number from 1 to {max}"), within)?.unwrap_or(default))
    }

    pub fn time(&mut self, name: &'static str) -> Result<Option<Timestamp>, Refusal> {
        let expected = "a time such as 2026-12-25T09:30:00Z, or an age such as 90m, 2h or 7d";
        self.read(name, expected, |value| parse_time(value, Timestamp::now()))
    }

    pub fn finish(self) -> Result<(), Refusal> {
        let Some((name, _)) = self.given.first() else { return Ok(()) };
        Err(Refusal::bad_request(match self.known.contains(&name.as_str()) {
            true => format!("`{name}` is given more than once"),
            false => format!("there is no parameter {name:?}: this path takes {}", self.known.join(", ")),
        }))
    }

    pub fn choice<T: Copy>(
        &mut self,
        name: &'static str,
        all: &[T],
        label: fn(T) -> &'static str,
    ) -> Result<Option<T>, Refusal> {
        let labels: Vec<_> = all.iter().copied().map(label).collect();
        let expected = format!("one of {}", labels.join(", "));
        self.read(name, expected, |value| all.iter().copied().find(|&choice| label(choice) == value))
    }

    fn read<T>(
        &mut self,
        name: &'static str,
        expected: impl Display,
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<Option<T>, Refusal> {
        let Some(value) = self.text(name) else { return Ok(None) };
        parse(&value).map(Some).ok_or_else(|| Refusal::bad_request(format!("`{name}` is {value:?}: give {expected}")))
    }
}

fn parse_time(text: &str, now: Timestamp) -> Option<Timestamp> {
    // The `+` of an offset that was pasted into a URL arrives as a space.
    if let Ok(time) = text.parse().or_else(|_| text.replace(' ', "+").parse()) {
        return Some(time);
    }
    now.checked_sub(crate::duration::parse_age(text)?).ok()
}

impl<S: Sync> FromRequestParts<S> for Parameters {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let Query(given) = Query::try_from_uri(&parts.uri).map_err(|error| Refusal::bad_request(error.body_text()))?;
        Ok(Self { given, known: Vec::new() })
    }
}

impl<S: Send + Sync> FromRequestParts<S> for Id {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(id)| Self(id)).map_err(|error| Refusal::bad_request(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let bytes = Bytes::from_request(request, state).await;
        let bytes = bytes.map_err(|error| Refusal::new(error.status(), error.body_text()))?;
        // Serde would fill a struct from an array too.
        if bytes.trim_ascii_start().first().is_some_and(|first| *first != b'{') {
            return Err(Refusal::bad_request("the body must be a JSON object"));
        }
        serde_json::from_slice(if bytes.is_empty() { b"{}" } else { &bytes })
            .map(Self)
            .map_err(|error| Refusal::bad_request(format!("the body is not what this path takes: {error}")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_absolute_or_an_age() {
        let now = "2026-12-25T09:30:00Z".parse().unwrap();
        for (text, expected) in [
            ("2026-12-24T01:00:00Z", "2026-12-24T01:00:00Z"),
            ("2026-12-24T01:00:00 01:00", "2026-12-24T00:00:00Z"),
            ("90m", "2026-12-25T08:00:00Z"),
            ("7d", "2026-12-18T09:30:00Z"),
            ("2h ago", "2026-12-25T07:30:00Z"),
        ] {
            assert_eq!(parse_time(text, now), Some(expected.parse().unwrap()), "{text}");
        }
        for text in ["", "yesterday", "12", "2026-12-24T01:00:00", "99999999999d"] {
            assert_eq!(parse_time(text, now), None, "{text}");
        }
    }
}
