//! A webhook, as a URL alone or with fields. No message may quote it.

use globset::{Glob, GlobSet};
use ureq::http::Uri;

use super::key::Value;
use super::tables::{check_glob, joined, pick};
use super::text::{split, unquote};
use crate::ledger::Verdict;
use crate::webhook::{Format, Webhook};

const FIELDS: [&str; 7] = ["url", "format", "routing-key", "owner", "consumer", "topic", "verdict"];
const PAGERDUTY_URL: &str = "https://events.pagerduty.com/v2/enqueue";

impl Value for Webhook {
    const PLACEHOLDER: &'static str = "URL";
    const SECRET: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let mut fields: Vec<(String, String)> = Vec::new();
        for part in split(text, |character| character == ',') {
            let is_field = |(name, _): &(&str, &str)| {
                name.trim().bytes().all(|byte| byte.is_ascii_alphabetic() || b"-_".contains(&byte))
            };
            match (part.split_once('=').filter(is_field), fields.last_mut()) {
                (Some((name, value)), _) => fields.push((name.trim().to_owned(), unquote(value).to_owned())),
                // A URL may have commas of its own.
                (None, Some((name, url))) if name == "url" && !part.contains("://") => *url = format!("{url},{part}"),
                (None, _) => fields.push(("url".to_owned(), part.to_owned())),
            }
        }
        Self::parse_table(&fields)
    }

    fn parse_table(fields: &[(String, String)]) -> Result<Self, String> {
        let [url, format, routing_key, owner, consumer, topic, verdict] = pick(fields, "webhook", FIELDS)?;
        let url = parse_url(url.as_deref().or(routing_key.as_ref().map(|_| PAGERDUTY_URL)).unwrap_or_default())?;
        let format = match (format, url.host().unwrap_or_default()) {
            (Some(given), _) => (Format::ALL.into_iter().find(|format| format.label().eq_ignore_ascii_case(&given)))
                .ok_or("format: write json, slack or pagerduty")?,
            (None, host) if routing_key.is_some() || host.ends_with(".pagerduty.com") => Format::PagerDuty,
            (None, "hooks.slack.com") => Format::Slack,
            (None, _) => Format::Json,
        };
        let routing_key = routing_key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        if routing_key.is_some() != (format == Format::PagerDuty) {
            return Err("the format pagerduty, and no other, needs the integration's routing-key".to_owned());
        }
        FIELDS[3..]
            .iter()
            .zip([&owner, &consumer, &topic, &verdict])
            .try_for_each(|(name, glob)| check_glob(name, glob))?;
        let verdicts = verdict.as_deref().and_then(|glob| GlobSet::new([Glob::new(glob).ok()?]).ok());
        if verdicts.is_some_and(|glob| !Verdict::ALL.iter().any(|verdict| glob.is_match(verdict.label()))) {
            return Err("verdict: write loss, suspect or notice, or several as {loss,suspect}".to_owned());
        }
        Ok(Self { url, format, routing_key, owner, consumer, topic, verdict })
    }

    fn show(&self) -> String {
        let filters =
            joined(FIELDS[3..].iter().copied().zip([&self.owner, &self.consumer, &self.topic, &self.verdict]));
        format!("url=(hidden),format={},{filters}", self.format.label()).trim_end_matches(',').to_owned()
    }

    fn separates(character: char) -> bool {
        matches!(character, ';' | '\n')
    }
}

/// Where people reach the page.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PageUrl(pub String);

impl Value for PageUrl {
    const PLACEHOLDER: &'static str = "URL";

    fn parse(text: &str) -> Result<Self, String> {
        let page = text.split_once('#').map_or(text, |(page, _)| page);
        parse_url(page).map(|url| Self(url.to_string()))
    }

    fn show(&self) -> String {
        self.0.clone()
    }
}

fn parse_url(text: &str) -> Result<Uri, String> {
    let is_http = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https")) && url.host().is_some_and(|host| !host.is_empty())
    };
    let url = text.trim().parse().ok().filter(is_http);
    url.ok_or_else(|| {
        "give a url that starts with https:// or http://, with %20 for a space and %3B for a semicolon".to_owned()
    })
}
