//! `gapwatch report`

use std::borrow::Cow;
use std::io::{self, Write};

use clap::{Args, ValueEnum};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use serde_json::Value;

use super::api::Address;
use super::arguments::{self, Filter};
use super::{Exit, Failure, incidents, status, text, write_json};
use crate::admin::Coverage;
use crate::incident::Incident;
use crate::ledger::Verdict;
use crate::store::StoredFinding;

const DEFAULT_PERIOD: SignedDuration = SignedDuration::from_hours(24);

/// The API's names, and `state` and `note` of the report's own.
const CSV_COLUMNS: [&str; 26] = [
    "id",
    "time",
    "last_time",
    "verdict",
    "kind",
    "recoverable",
    "group",
    "client_id",
    "client_host",
    "principal",
    "isolation",
    "topic",
    "topic_id",
    "partition",
    "from",
    "to",
    "records_min",
    "records_max",
    "after",
    "before",
    "occurrences",
    "summary",
    "state",
    "note",
    "consumer",
    "owner",
];

#[derive(Debug, Args)]
#[command(after_help = "The period is the 24 hours before --until, or before now, unless --since is given. An older \
                        finding that has happened again since its start is in it too.\n\n\
                        Exit codes: 0 written, 2 wrong usage, 3 gapwatch did not answer")]
pub struct Arguments {
    /// Markdown tells the story; CSV has one row for each finding
    #[arg(long, value_enum, default_value_t = Format::Markdown, conflicts_with = "json")]
    format: Format,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    address: Address,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    #[value(alias = "md")]
    Markdown,
    Csv,
}

/// Everything in it is oldest first.
#[derive(Serialize)]
struct Report {
    since: Timestamp,
    until: Timestamp,
    incidents: Vec<Incident>,
    findings: Vec<StoredFinding>,
    coverage: Coverage,
}

pub(super) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let Arguments { format, json, filter, address } = arguments;
    let until = filter.until.unwrap_or_else(Timestamp::now);
    let since = filter.since.unwrap_or(until.checked_sub(DEFAULT_PERIOD).unwrap_or(Timestamp::MIN));
    // With no --until, the newest findings are kept even if gapwatch's clock is ahead of this one.
    let period = arguments::period(Some(since), filter.until)?;
    let api = address.open()?;
    // An old finding that happens again alerts, so it belongs to the period too.
    let active = vec![("active_since", since.to_string())];
    let query = [filter.subjects(), active, arguments::period(None, filter.until)?].concat();
    let (mut findings, _) = api.findings(&query, usize::MAX)?;
    findings.reverse();
    if matches!(format, Format::Csv) {
        write_csv(out, &findings)?;
        return Ok(Exit::Success);
    }
    let mut subjects = filter.subjects();
    subjects.retain(|(name, _)| !matches!(*name, "verdict" | "kind" | "principal"));
    let mut coverage: Coverage = api.get("coverage", &[subjects, period].concat())?;
    coverage.blind.sort_by_key(|period| period.from);
    let mut incidents = api.incidents(&query, usize::MAX)?.incidents;
    incidents.sort_by_key(|incident| incident.time);
    let report = Report { since, until, incidents, findings, coverage };
    if *json { write_json(out, &report) } else { write_markdown(out, &report, filter) }?;
    Ok(Exit::Success)
}

fn write_markdown(out: &mut dyn Write, report: &Report, filter: &Filter) -> io::Result<()> {
    writeln!(out, "# Kafka data loss, {} to {}\n", text::time(report.since), text::time(report.until))?;
    for (name, value) in filter.subjects() {
        writeln!(out, "Only where {} is {}.\n", markdown(name), markdown(&value))?;
    }
    let watching_since = report.coverage.watching_since;
    let later = if watching_since > report.since { ", so it knows nothing of this period before that" } else { "" };
    writeln!(out, "gapwatch has been watching since {}{later}.\n", text::time(watching_since))?;
    if report.findings.is_empty() {
        writeln!(out, "There was no finding in the traffic that gapwatch observed.")?;
    } else {
        let totals = Verdict::ALL.into_iter().rev().map(|verdict| totals(&report.findings, verdict));
        write_table(out, ["Verdict", "Findings", "Deliveries", "Recoverable when found"], totals)?;
        writeln!(out, "\nA record that two consumers missed is two deliveries. Ignored findings are not counted.")?;
        if report.findings.iter().any(|stored| stored.finding.time < report.since) {
            writeln!(out, "Findings from before this period that have happened again since are counted whole.")?;
        }
    }
    for incident in &report.incidents {
        write_incident(out, incident)?;
    }
    if !report.findings.is_empty() {
        writeln!(out, "\n## Findings\n")?;
        write_table(out, text::FINDING_COLUMNS, report.findings.iter().map(text::finding_row))?;
    }
    write_coverage(out, &report.coverage)
}

fn totals(findings: &[StoredFinding], verdict: Verdict) -> [String; 4] {
    let counted = findings.iter().filter(|stored| stored.finding.verdict == verdict && !stored.ignored);
    let (mut count, mut min, mut max, mut recoverable) = (0_u64, 0_u64, 0_u64, 0_u64);
    for StoredFinding { finding, .. } in counted {
        count += 1;
        min = min.saturating_add(finding.records_min);
        max = max.saturating_add(finding.records_max);
        recoverable = recoverable.saturating_add(if finding.recoverable { finding.records_max } else { 0 });
    }
    [verdict.label().into(), count.to_string(), text::records(min, max), text::records(0, recoverable)]
}

fn write_incident(out: &mut dyn Write, incident: &Incident) -> io::Result<()> {
    writeln!(out, "\n## {}: {}\n", markdown(&incident.topic), incident.title)?;
    let state = text::label(&incident.state);
    writeln!(out, "- Incident {}: {}, {state}", markdown(&incident.id), incident.verdict.label())?;
    writeln!(out, "- First found at {}, last at {}", text::time(incident.time), text::time(incident.last_time))?;
    writeln!(out, "- Partitions: {}", incident.partitions.iter().map(u32::to_string).collect::<Vec<_>>().join(", "))?;
    writeln!(out, "- The records were written {}", text::replay_window(incident))?;
    incidents::notes(incident).try_for_each(|note| writeln!(out, "- {}", markdown(&note)))?;
    writeln!(out)?;
    let rows = incident.consumers.iter().map(|part| {
        [
            text::consumer(&part.consumer, &part.group),
            part.owner.as_deref().unwrap_or_default().to_owned(),
            text::label(&part.state),
            text::records(part.records.records_min, part.records.records_max),
            text::records(0, part.records.records_recoverable_when_found),
            incidents::recoverable(incident, part),
        ]
    });
    write_table(out, ["Consumer", "Owner", "State", "Records", "Recoverable when found", "Recoverable now"], rows)?;
    match (incident.consumer_count as usize).saturating_sub(incident.consumers.len()) {
        0 => Ok(()),
        more => writeln!(out, "\nAnd {more} more, whose findings are listed below."),
    }
}

fn write_coverage(out: &mut dyn Write, coverage: &Coverage) -> io::Result<()> {
    writeln!(out, "\n## Coverage\n\nAs of now: {}\n", markdown(&coverage.answer.text))?;
    let readers = status::reader_rows(coverage);
    if !readers.is_empty() {
        write_table(out, status::READER_COLUMNS, readers.into_iter())?;
        writeln!(out)?;
    }
    if coverage.blind.is_empty() {
        writeln!(out, "It recorded no time in this period at which traffic passed unobserved.")?;
    } else {
        writeln!(out, "A loss at these times may have gone unseen:\n")?;
        let rows = coverage.blind.iter().map(|blind| {
            [text::time(blind.from), text::time(blind.to), text::label(&blind.reason), blind.count.to_string()]
        });
        write_table(out, ["From", "To", "Reason", "Count"], rows)?;
    }
    if coverage.truncated {
        writeln!(out, "\nThere is more coverage than the API lists, so this section is incomplete.")?;
    }
    Ok(())
}

fn write_table<const N: usize>(
    out: &mut dyn Write,
    heading: [&str; N],
    mut rows: impl Iterator<Item = [String; N]>,
) -> io::Result<()> {
    writeln!(out, "| {} |\n|{}", heading.join(" | "), "---|".repeat(N))?;
    rows.try_for_each(|row| writeln!(out, "| {} |", row.map(|cell| markdown(&cell)).join(" | ")))
}

/// Text that stays text. It never starts a line here, so only inline markup matters.
fn markdown(text: &str) -> String {
    let chars: Vec<char> = text::printable(text).chars().collect();
    let is_word = |index: usize| chars.get(index).is_some_and(|c| c.is_alphanumeric());
    let mut escaped = String::with_capacity(text.len());
    for (index, &c) in chars.iter().enumerate() {
        // An underscore inside a word is no emphasis, and no link opens without its closing bracket.
        if "\\`*<>]|&~$".contains(c) || (c == '_' && !(is_word(index.wrapping_sub(1)) && is_word(index + 1))) {
            escaped.push('\\');
        }
        escaped.push(c);
    }
    escaped
}

fn write_csv(out: &mut dyn Write, findings: &[StoredFinding]) -> io::Result<()> {
    // The writer hides the kind of an I/O error, and a closed pipe must be told from the others.
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(CSV_COLUMNS)?;
    for stored in findings {
        let mut fields = serde_json::to_value(stored)?;
        fields["state"] = text::state(stored).into();
        fields["note"] = fields["acknowledgement"]["note"].clone();
        writer.write_record(CSV_COLUMNS.map(|column| match &fields[column] {
            Value::Null => String::new(),
            Value::String(text) => spreadsheet_text(&text::printable(text)).into_owned(),
            other => other.to_string(),
        }))?;
    }
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}

/// A spreadsheet runs a cell that starts like a formula, and turns `007`, `1e5` or `1-2` into a number or a date. An
/// apostrophe keeps it text. Where the list separator is `;`, a cell also starts after each of those.
fn spreadsheet_text(text: &str) -> Cow<'_, str> {
    let is_formula =
        |part: &str| part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let is_number = |part: &str| {
        part.starts_with(|c: char| c.is_ascii_digit())
            && part.chars().all(|c| c.is_ascii_digit() || "eE-/.".contains(c))
            && part.parse::<std::net::Ipv4Addr>().is_err()
    };
    if !is_number(text) && !text.split(';').any(is_formula) {
        return text.into();
    }
    let guard = |part| if is_formula(part) || is_number(part) { format!("'{part}") } else { part.to_owned() };
    text.split(';').map(guard).collect::<Vec<_>>().join(";").into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_markdown() {
        assert_eq!(markdown("a|b\n![x](y) <i> `c`"), r"a\|b\\n![x\](y) \<i\> \`c\`");
        assert_eq!(markdown("__consumer_offsets"), r"\_\_consumer_offsets");
    }

    #[test]
    fn names_stay_text_in_a_spreadsheet() {
        for name in ["=1+1", " +1", "-x", "@SUM(A1)", "007", "123456e89012", "1-2"] {
            assert_eq!(spreadsheet_text(name), format!("'{name}"));
        }
        assert_eq!(spreadsheet_text("a;=1"), "a;'=1");
        for name in ["orders-1", "10.0.0.1", "2026-12-25T09:30:00Z", "a=b; c", ""] {
            assert_eq!(spreadsheet_text(name), name);
        }
    }
}
