//! Flags and values that several commands share.

use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::Offset;
use jiff::{Timestamp, civil};

use super::api::Query;
use crate::ledger::{Kind, Verdict};

#[derive(Debug, Args)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only this topic. Every name may be a glob, such as 'orders-*'
    #[arg(long, value_name = "GLOB")]
    topic: Option<String>,
    /// Only this consumer
    #[arg(long, value_name = "GLOB")]
    consumer: Option<String>,
    /// Only this owner's consumers
    #[arg(long, value_name = "GLOB")]
    owner: Option<String>,
    /// Only this consumer group
    #[arg(long, value_name = "GLOB")]
    group: Option<String>,
    /// Only this client id
    #[arg(long, value_name = "GLOB")]
    client_id: Option<String>,
    /// Only this login
    #[arg(long, value_name = "GLOB")]
    principal: Option<String>,
    /// Only this verdict
    #[arg(long, value_parser = verdict())]
    verdict: Option<Verdict>,
    /// Only this kind
    #[arg(long, value_parser = Kind::ALL.map(Kind::label))]
    kind: Option<String>,
    /// First found at or after this: an age (2h, 7d), a date, or a time (in UTC unless it has an offset)
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub since: Option<Timestamp>,
    /// First found before this
    #[arg(long, value_name = "WHEN", value_parser = moment)]
    pub until: Option<Timestamp>,
}

/// An incident or a finding, and the consumer if it came as a link to that one's part.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Link {
    pub id: String,
    pub consumer: Option<String>,
}

impl Filter {
    /// All but the period.
    pub(super) fn subjects(&self) -> Query {
        let verdict = self.verdict.map(|verdict| verdict.label().to_owned());
        [
            ("topic", &self.topic),
            ("consumer", &self.consumer),
            ("owner", &self.owner),
            ("group", &self.group),
            ("client_id", &self.client_id),
            ("principal", &self.principal),
            ("verdict", &verdict),
            ("kind", &self.kind),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.clone()?)))
        .collect()
    }
}

pub(super) fn period(since: Option<Timestamp>, until: Option<Timestamp>) -> Result<Query, super::Failure> {
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| since >= until) {
        let message = format!("the period is empty: it would start at {since:.0} and end at {until:.0}");
        return Err(super::Failure::new(super::Exit::Usage, message));
    }
    Ok([("since", since), ("until", until)]
        .into_iter()
        .filter_map(|(name, at)| Some((name, at?.to_string())))
        .collect())
}

pub(super) fn verdict() -> impl TypedValueParser<Value = Verdict> {
    PossibleValuesParser::new(Verdict::ALL.map(Verdict::label))
        .try_map(|label| Verdict::ALL.into_iter().find(|verdict| verdict.label() == label).ok_or("no such verdict"))
}

/// An id, or the permalink that ends in one. Nothing that it gives needs escaping in a URL.
pub(super) fn id(text: &str) -> Result<String, &'static str> {
    link(text).map(|link| link.id)
}

pub(super) fn link(text: &str) -> Result<Link, &'static str> {
    let (path, query) = text.trim().rsplit_once('?').filter(|(path, _)| path.contains('/')).unwrap_or((text, ""));
    let id = path.trim().trim_end_matches('/').rsplit('/').next().unwrap_or_default();
    if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_') {
        return Err("an id looks like 3f9c2a7d41b0");
    }
    let consumer = form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == "consumer");
    Ok(Link { id: id.to_ascii_lowercase(), consumer: consumer.map(|(_, value)| value.into_owned()) })
}

pub(super) fn duration(text: &str) -> Result<Duration, &'static str> {
    crate::duration::parse_age(text).ok_or("write a length of time such as 30s, 2h or 7d")
}

fn moment(text: &str) -> Result<Timestamp, &'static str> {
    let text = text.trim();
    let in_utc = || Offset::UTC.to_timestamp(text.trim_end_matches(" UTC").parse::<civil::DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(duration(text).ok()?).ok();
    (text.parse().ok()).or_else(in_utc).or_else(ago).ok_or(
        "write an age such as 2h or 7d, or a time such as 2026-12-25, \"2026-12-25 09:30\" or 2026-12-25T10:30+01:00",
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_moment_is_a_time_in_utc_or_an_age() {
        let wanted: Timestamp = "2026-12-25T00:00:00Z".parse().unwrap();
        for text in ["2026-12-25", "2026-12-25 00:00", "2026-12-25 00:00:00 UTC", "2026-12-25T01:00+01:00"] {
            assert_eq!(moment(text), Ok(wanted), "{text}");
        }
        for text in ["1d 12h", "36 hours ago"] {
            let then = moment(text).unwrap();
            assert_eq!(Timestamp::now().duration_since(then).as_hours(), 36);
        }
        for text in ["01/02/2026", "5", "1 month", ""] {
            assert!(moment(text).is_err(), "{text}");
        }
    }

    #[test]
    fn an_id_may_be_pasted_as_a_permalink() {
        assert_eq!(id("http://host:9469/#/incidents/3F9C2A7D41B0"), Ok("3f9c2a7d41b0".into()));
        let part = Link { id: "inc-3f9c".into(), consumer: Some("a b/é?".into()) };
        assert_eq!(link("http://host/#/incidents/inc-3f9c?consumer=a+b%2F%C3%A9%3F"), Ok(part));
        assert!(id("a?b").is_err() && id("..").is_err() && id("").is_err());
    }
}
