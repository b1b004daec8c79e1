//! A message's body, in each format.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::news::{Event, News};
use super::{Format, Webhook};
use crate::incident::{Incident, Part};
use crate::ledger::Verdict;

/// Characters of a name or a note in a sentence. With these, PagerDuty's summary stays within its 1,024 characters, and a
/// text of Slack's within its 3,000 even if each is escaped.
const WORDS_MAX: usize = 150;
/// Partitions that a message lists. PagerDuty takes 512 KB.
const PARTITIONS_MAX: usize = 1000;
/// Past this, a link leads to the whole incident.
const LINK_BYTES_MAX: usize = 2000;
const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) fn body(webhook: &Webhook, news: &News, page_url: &str) -> Value {
    let incident = &news.sent.incident;
    let Some(part) = incident.consumers.first() else { return Value::Null };
    let (summary, link) = (summary(news, part), link(page_url, incident, part));
    let acknowledgement = part.acknowledgement.as_ref().filter(|_| news.state == "acknowledged");
    let fields = json!({
        "event": news.event,
        "state": news.state,
        "key": news.sent.key,
        "summary": summary,
        "link": link,
        "incident": incident.id,
        "verdict": incident.verdict,
        "kinds": incident.kinds,
        "consumer": part.consumer,
        "owner": part.owner,
        "topic": incident.topic,
        "partitions": Vec::from_iter(incident.partitions.iter().take(PARTITIONS_MAX)),
        "records_min": part.records.records_min,
        "records_max": part.records.records_max,
        "records_recoverable": part.records.records_recoverable,
        "records_new": part.records.records_new,
        "time": part.time,
        "last_time": part.last_time,
        "note": acknowledgement.map(|given| &given.note),
        "by": acknowledgement.map(|given| &given.by),
    });
    match (webhook.format, news.event) {
        (Format::Json, _) => fields,
        (Format::Slack, _) => slack(&summary, &detail(news, part), &link),
        // Not `acknowledge`: PagerDuty would then stay silent when more is lost.
        (Format::PagerDuty, Event::Closed) => {
            json!({"routing_key": webhook.routing_key, "event_action": "resolve", "dedup_key": news.sent.key})
        }
        (Format::PagerDuty, _) => json!({
            "routing_key": webhook.routing_key,
            "event_action": "trigger",
            "dedup_key": news.sent.key,
            "client": "gapwatch",
            "links": [{"href": link, "text": "The incident in gapwatch"}],
            "payload": {
                "summary": summary,
                "source": words(&incident.topic),
                "severity": match incident.verdict {
                    Verdict::Loss => "critical",
                    Verdict::Suspect => "warning",
                    Verdict::Notice => "info",
                },
                "component": words(&part.consumer),
                "class": incident.title,
                "custom_details": fields,
            },
        }),
    }
}

/// Names stand only where Slack reads no markup, so none can mention a channel or forge a link.
fn slack(summary: &str, detail: &str, link: &str) -> Value {
    let escaped = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let plain =
        |text| json!({"type": "section", "text": {"type": "plain_text", "text": escaped(text), "emoji": false}});
    let link = json!({"type": "mrkdwn", "text": format!("<{}|Open the incident>", escaped(link)), "verbatim": true});
    json!({
        "text": escaped(summary),
        "mrkdwn": false,
        "blocks": [plain(summary), plain(detail), {"type": "section", "text": link}],
    })
}

fn summary(news: &News, part: &Part) -> String {
    let incident = &news.sent.incident;
    let lead = match (news.event, news.state) {
        (Event::Opened, _) => "",
        (Event::Grown, _) => "Grown: ",
        (_, "acknowledged") => "Acknowledged: ",
        (_, "ignored") => "Ignored by a rule: ",
        (_, "raised") => "Now a loss: ",
        _ => "Withdrawn: ",
    };
    let count = match (part.records.records_min, part.records.records_max) {
        (1, 1) => "1 record".to_owned(),
        (_, 0) => "records".to_owned(),
        (min, max) if min == max => format!("{max} records"),
        (_, max) => format!("up to {max} records"),
    };
    let verb = match incident.verdict {
        Verdict::Loss => "lost",
        Verdict::Suspect => "may have lost",
        Verdict::Notice => "has a notice on",
    };
    format!("{lead}{} {verb} {count} of {}", words(&part.consumer), words(&incident.topic))
}

fn detail(news: &News, part: &Part) -> String {
    let recoverable = part.records.records_recoverable;
    let sentences = [
        Some(format!("{}.", news.sent.incident.title)),
        part.owner.as_ref().map(|owner| format!("Owner: {}.", words(owner))),
        (news.sent.is_open && recoverable > 0)
            .then(|| format!("Up to {recoverable} could be recovered when the log was last seen.")),
        (part.acknowledgement.as_ref())
            .filter(|given| news.state == "acknowledged" && !given.note.is_empty())
            .map(|given| format!("{}: {}", words(given.by.as_deref().unwrap_or("Note")), words(&given.note))),
    ];
    sentences.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

fn link(page_url: &str, incident: &Incident, part: &Part) -> String {
    let whole = format!("{}/#/incidents/{}", page_url.trim_end_matches('/'), incident.id);
    let own = format!("{whole}?consumer={}", utf8_percent_encode(&part.consumer, IN_QUERY));
    if own.len() <= LINK_BYTES_MAX { own } else { whole }
}

/// On one line, and of bounded length.
fn words(text: &str) -> String {
    let is_hidden = |character: char| {
        character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    let mut shown = text.chars().map(|character| if is_hidden(character) { ' ' } else { character });
    let kept: String = shown.by_ref().take(WORDS_MAX).collect();
    if shown.next().is_some() { kept + "…" } else { kept }
}
