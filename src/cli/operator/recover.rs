//! `gapwatch recover`

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use super::kafka::RecoverArguments;
use super::{Exit, Failure, tell, text};
use crate::client::Error;
use crate::client::recover::{self, Destination, Missing, Outcome, Progress, Reason, Request};

const ERASE_LINE: &str = "\r\x1b[K";

pub(super) fn run(arguments: &RecoverArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let RecoverArguments { id, to_topic, start_at, wait, json, brokers, address } = arguments;
    let settings = brokers.settings(*json)?;
    let finding = address.open()?.finding(id)?.finding;
    if let Some(why) = recover::refusal(&finding) {
        return Err(Error::Refused(why.into()).into());
    }
    if !json {
        let offsets = text::range(start_at.unwrap_or(finding.from), finding.to);
        tell(format_args!("Reading {offsets} of {}-{}", text::printable(&finding.topic), finding.partition));
    }

    let mut meter = Meter::new(*json, to_topic.is_none());
    let destination = match to_topic {
        Some(topic) => Destination::Topic(topic),
        None => Destination::JsonLines(out),
    };
    let request = Request { finding: &finding, start_at: *start_at, wait: *wait };
    let outcome = recover::recover(&settings, &request, destination, &mut |progress| meter.show(progress));
    meter.clear();
    let outcome = outcome?;

    match (json, to_topic) {
        (true, Some(_)) => writeln!(out, "{}", serde_json::json!(outcome))?,
        (true, None) => tell(serde_json::json!(outcome)),
        (false, _) => tell_outcome(&outcome, to_topic.as_deref()),
    }
    Ok(if outcome.complete { Exit::Success } else { Exit::Found })
}

fn tell_outcome(outcome: &Outcome, topic: Option<&str>) {
    let (records, offsets) = (text::count(outcome.records, "record"), text::range(outcome.from, Some(outcome.to)));
    let place = topic.map(|topic| format!(" to {topic}")).unwrap_or_default();
    let extent = if outcome.complete { "all of" } else { "only a part of" };
    tell(format_args!("Recovered {records}{place}: {extent} {offsets}."));
    for &Missing { from, to, reason } in &outcome.missing {
        let why = match reason {
            Reason::Expired => "deleted from the log since the finding".into(),
            Reason::Unreachable => "the leader refuses these offsets, although its log should hold them".into(),
            Reason::OpenTransaction => format!("a transaction is still open. Once it ends, add --start-at {from}"),
            Reason::BeyondEnd => "beyond the end of the log, which has been cut since the finding".into(),
        };
        tell(format_args!(
            "Missing {}, up to {}: {why}.",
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

    fn show(&mut self, Progress { records, offsets_done, offsets }: Progress) {
        if self.shown_at.elapsed() < Duration::from_millis(if self.redraws { 100 } else { 2000 }) {
            return;
        }
        self.shown_at = Instant::now();
        let percent = u128::from(offsets_done) * 100 / u128::from(offsets.max(1));
        let line = format!("{percent}%: {}", text::count(records, "record"));
        if self.json {
            tell(
                serde_json::json!({"progress": {"records": records, "offsets_done": offsets_done, "offsets": offsets}}),
            );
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
