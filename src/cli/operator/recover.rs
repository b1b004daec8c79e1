//! `gapwatch recover`

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::api::{Api, Query};
use super::kafka::RecoverArguments;
use super::{Exit, Failure, tell, text};
use crate::client::recover::{self, CLIENT_ID, Destination, Missing, Outcome, Plan, Progress, Reason};

const ERASE_LINE: &str = "\r\x1b[K";

pub(super) fn run(arguments: &RecoverArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let RecoverArguments { output, to_topic, again, wait, json, brokers, address, .. } = arguments;
    let settings = brokers.settings(CLIENT_ID, *json)?;
    let plan = plan(arguments, &address.open()?)?;
    let extent = text::printable(&plan.extent()).to_string();
    if !json {
        tell(format_args!("Reading {extent}"));
    }

    let place = to_topic.clone().or(output.as_ref().map(|path| path.display().to_string()));
    let mut meter = Meter::new(*json, place.is_none());
    let destination = match (to_topic, output) {
        (Some(name), _) => Destination::Topic { name, again: *again },
        (None, Some(path)) => Destination::File(path),
        (None, None) => Destination::Stream(out),
    };
    let outcome = recover::recover(&settings, &plan, *wait, destination, &mut |progress| meter.show(progress));
    meter.clear();
    let outcome = outcome?;

    match (json, &place) {
        (true, Some(_)) => writeln!(out, "{}", serde_json::json!(outcome))?,
        (true, None) => tell(serde_json::json!(outcome)),
        (false, _) => tell_outcome(&outcome, &extent, place.as_deref()),
    }
    Ok(if outcome.complete { Exit::Success } else { Exit::Found })
}

fn plan(arguments: &RecoverArguments, api: &Api) -> Result<Plan, Failure> {
    let (id, consumer) = (&arguments.id.id, arguments.consumer.as_ref().or(arguments.id.consumer.as_ref()));
    let part = |consumer: Option<&String>| Query::from_iter(consumer.map(|name| ("consumer", name.clone())));
    let incident = |consumer| api.get::<Value>(&format!("incidents/{id}"), &part(consumer));
    if !id.starts_with("inc-") && consumer.is_none() {
        let mut plan = Plan::of_finding(&api.finding(id)?.finding, arguments.start_at)?;
        let whole = incident(None).unwrap_or_default();
        if let (Some(id), Some(count @ 2..)) =
            (whole["incident"]["id"].as_str(), whole["incident"]["findings"].as_u64())
        {
            plan.notes.push(format!("this is one finding of {count}. For its whole incident, recover {id}"));
        }
        return Ok(plan);
    }
    if arguments.start_at.is_some() {
        return Err(Failure::new(
            Exit::Usage,
            "--start-at is for one finding. For an incident, --output goes on by itself",
        ));
    }
    // It names the consumers if this one has no part, and gives a long name as it is stored.
    let detail = incident(consumer)?;
    let stored_name = consumer.and(detail["incident"]["consumers"][0]["consumer"].as_str());
    let (stored, _) = api.findings(&[part(consumer), vec![("incident", id.clone())]].concat(), usize::MAX)?;
    // The filter would also take the name for a glob.
    let findings = stored.into_iter().map(|stored| stored.finding);
    let findings: Vec<_> =
        findings.filter(|finding| stored_name.is_none_or(|name| *finding.consumer == *name)).collect();
    Ok(Plan::of_incident(&findings)?)
}

fn tell_outcome(outcome: &Outcome, extent: &str, place: Option<&str>) {
    let records = text::count(outcome.records, "record");
    let place = place.map(|place| format!(" to {}", text::printable(place))).unwrap_or_default();
    let earlier = match outcome.already_written {
        0 => String::new(),
        count => format!(", which already had {count}"),
    };
    let share = if outcome.complete { "all of" } else { "only a part of" };
    tell(format_args!("Recovered {records}{place}{earlier}: {share} {extent}."));
    for &Missing { partition, from, to, reason } in &outcome.missing {
        let why = match reason {
            Reason::Expired => "deleted from the log since the finding".into(),
            Reason::Unreachable => "the leader refuses these offsets, although its log should hold them".into(),
            Reason::OpenTransaction if partition.is_some() => "a transaction is still open. Run it again later".into(),
            Reason::OpenTransaction => format!("a transaction is still open. Once it ends, add --start-at {from}"),
            Reason::BeyondEnd => "beyond the end of the log, which has been cut since the finding".into(),
            Reason::Replaced => "the topic has been deleted, recreated or cut since the finding".into(),
        };
        let partition = partition.map(|partition| format!(" of partition {partition}")).unwrap_or_default();
        tell(format_args!(
            "Missing {}{partition}, up to {}: {why}.",
            text::range(from, Some(to)),
            text::count(to - from, "record")
        ));
    }
    if outcome.short_by > 0 {
        let records = text::count(outcome.short_by, "record");
        tell(format_args!("Missing at least {records} that the finding counts: compacted away, or in a lost segment."));
    }
    for note in &outcome.notes {
        tell(format_args!("Note: {}.", text::printable(note)));
    }
}

/// One line that is redrawn on a terminal, and elsewhere a line every few seconds.
struct Meter {
    json: bool,
    redraws: bool,
    shown_at: Instant,
}

impl Meter {
    fn new(json: bool, prints_records: bool) -> Self {
        let shares_terminal = prints_records && io::stdout().is_terminal();
        Self { json, redraws: !json && io::stderr().is_terminal() && !shares_terminal, shown_at: Instant::now() }
    }

    fn show(&mut self, progress: Progress) {
        if self.shown_at.elapsed() < Duration::from_millis(if self.redraws { 100 } else { 2000 }) {
            return;
        }
        self.shown_at = Instant::now();
        let Progress { checked, records, offsets_done, offsets } = progress;
        let percent = u128::from(offsets_done) * 100 / u128::from(offsets.max(1));
        let line = match offsets_done {
            0 => format!("Looking at what is already there: {}", text::count(checked, "record")),
            _ => format!("{percent}%: {}", text::count(records, "record")),
        };
        if self.json {
            tell(serde_json::json!({"progress": progress}));
        } else if self.redraws {
            let _ = write!(io::stderr(), "{ERASE_LINE}{line}");
        } else {
            tell(line);
        }
    }

    fn clear(&self) {
        if self.redraws {
            let _ = write!(io::stderr(), "{ERASE_LINE}");
        }
    }
}
