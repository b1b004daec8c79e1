//! `gapwatch incidents`, `gapwatch ack` and `gapwatch reopen`

use std::io::{self, Write};
use std::num::NonZeroUsize;

use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::api::{Address, Api, Query};
use super::arguments::{self, Filter, Link};
use super::text::{self, printable};
use super::{Exit, Failure, tell, write_json};
use crate::incident::{Detail, Incident, Part, State};

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 listed, 2 wrong usage, 3 gapwatch did not answer")]
pub struct ListArguments {
    /// Only in this state
    #[arg(long, value_parser = ["open", "acknowledged", "ignored"])]
    state: Option<String>,
    /// List at most this many incidents
    #[arg(long, value_name = "COUNT", default_value = "50")]
    limit: NonZeroUsize,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    address: Address,
}

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 acknowledged, 1 more has happened and stays open, 2 wrong usage, \
                        3 gapwatch did not answer or refused, 4 no such incident or consumer")]
pub struct AckArguments {
    #[command(flatten)]
    pub note: NoteArguments,
    /// Every consumer's part. An incident with several needs this or --consumer
    #[arg(long, conflicts_with = "consumer")]
    all: bool,
    /// The time under LAST that `gapwatch incidents` showed. What has happened since stays open
    #[arg(long, value_name = "TIME")]
    seen: Option<Timestamp>,
}

#[derive(Debug, Args)]
pub struct NoteArguments {
    /// The incident's id, that of one of its findings, or its link on the page
    #[arg(value_parser = arguments::link)]
    id: Link,
    /// Only this consumer's part
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
    /// What was done, or is being done
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true, allow_hyphen_values = true)]
    note: String,
    /// Who writes the note
    #[arg(long, value_name = "NAME", env = "USER", hide_env_values = true)]
    by: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

pub(super) fn list(arguments: &ListArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let ListArguments { state, limit, json, filter, address } = arguments;
    let mut query = [filter.subjects(), arguments::period(filter.since, filter.until)?].concat();
    query.extend(state.clone().map(|state| ("state", state)));
    let listing = address.open()?.incidents(&query, limit.get())?;
    if *json {
        write_json(out, &listing)?;
    } else if listing.incidents.is_empty() {
        tell("No incidents. `gapwatch coverage` tells who is watched.");
    } else {
        write_parts(out, &listing.incidents)?;
        out.flush()?;
        if listing.truncated || listing.incidents.iter().any(|it| it.consumers.len() < it.consumer_count as usize) {
            tell("There are more: raise --limit, or filter.");
        }
    }
    Ok(Exit::Success)
}

pub(super) fn acknowledge(arguments: &AckArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let AckArguments { note, all, seen } = arguments;
    let consumer = note.consumer().filter(|_| !all);
    let api = note.address.open()?;
    let shown = detail(&api, &note.id.id, consumer)?.incident;
    if shown.consumer_count > 1 && !all {
        let names: Vec<_> = shown.consumers.iter().take(20).map(|part| &*part.consumer).collect();
        let message =
            format!("this incident has {} consumers: give --all, or --consumer with one", shown.consumer_count);
        return Err(Failure::new(Exit::Usage, format_args!("{message}, such as {}", names.join(", "))));
    }
    let mut body = json!({"consumer": consumer, "all": all, "note": note.note, "by": note.by});
    match seen {
        Some(seen) => body["seen"] = json!(seen),
        None => (body["seen"], body["seen_findings"]) = (json!(shown.last_time), json!(shown.findings)),
    }
    let incident = note.send(&api, "acknowledge", &body, out)?;
    if incident.state == State::Open {
        out.flush()?;
        tell("More has happened since, and stays open.");
        return Ok(Exit::Found);
    }
    Ok(Exit::Success)
}

pub(super) fn reopen(arguments: &NoteArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let body = json!({"consumer": arguments.consumer(), "note": arguments.note, "by": arguments.by});
    arguments.send(&arguments.address.open()?, "reopen", &body, out).map(|_| Exit::Success)
}

pub(super) fn detail(api: &Api, id: &str, consumer: Option<&str>) -> Result<Detail, Failure> {
    let query: Query = consumer.map(|name| ("consumer", name.to_owned())).into_iter().collect();
    api.get(&format!("incidents/{id}"), &query)
}

impl NoteArguments {
    fn consumer(&self) -> Option<&str> {
        self.consumer.as_deref().or(self.id.consumer.as_deref())
    }

    fn send(
        &self,
        api: &Api,
        action: &str,
        body: &serde_json::Value,
        out: &mut dyn Write,
    ) -> Result<Incident, Failure> {
        let detail: Detail = api.post(&format!("incidents/{}/{action}", self.id.id), body)?;
        if self.json { write_json(out, &detail) } else { write_parts(out, std::slice::from_ref(&detail.incident)) }?;
        Ok(detail.incident)
    }
}

/// One row for each consumer of each incident, so that no row adds up two teams' losses.
pub(super) fn write_parts(out: &mut dyn Write, incidents: &[Incident]) -> io::Result<()> {
    let heading = ["ID", "LAST", "VERDICT", "KIND", "TOPIC", "CONSUMER", "OWNER", "RECORDS", "RECOVERABLE", "STATE"];
    let row = |incident: &Incident, part: &Part| {
        [
            incident.id.clone(),
            // To the microsecond, since `ack --seen` takes it.
            format!("{:.6}", part.last_time),
            incident.verdict.label().into(),
            incident.kinds.iter().map(|kind| kind.label()).collect::<Vec<_>>().join("+"),
            incident.topic.to_string(),
            part.consumer.to_string(),
            part.owner.as_deref().unwrap_or("-").to_owned(),
            text::records(part.records.records_min, part.records.records_max),
            recoverable(incident, part),
            text::label(&part.state),
        ]
    };
    let rows = incidents.iter().flat_map(|incident| incident.consumers.iter().map(move |part| row(incident, part)));
    text::write_table(out, [heading.map(String::from)].into_iter().chain(rows))
}

pub(super) fn recoverable(incident: &Incident, part: &Part) -> String {
    let records = text::records(0, part.records.records_recoverable);
    match incident.log_seen_at {
        _ if !incident.log_stale || part.records.records_recoverable == 0 => records,
        Some(at) => format!("unknown ({records} at {})", text::time(at)),
        None => format!("unknown ({records} at first)"),
    }
}

/// Oldest first, a line each.
pub(super) fn notes(incident: &Incident) -> impl Iterator<Item = String> {
    incident.notes.iter().map(|note| {
        let whose = note.consumer.as_deref().unwrap_or("all");
        let by = note.by.as_deref().map(|by| format!(" by {by}")).unwrap_or_default();
        let said = if note.note.is_empty() { String::new() } else { format!(": {}", note.note) };
        let deed = if text::label(&note.action) == "reopen" { "Reopened" } else { "Acknowledged" };
        printable(&format!("{deed} for {whose}{by} at {}{said}", text::time(note.time)))
    })
}
