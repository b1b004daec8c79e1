//! `gapwatch audit`

use std::io::{self, Write};

use super::kafka::AuditArguments;
use super::text::{self, printable};
use super::{Exit, Failure, tell, write_json};
use crate::client::Settings;
use crate::client::audit::{self, Audit, Severity};

pub(super) fn run(arguments: &AuditArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let settings = arguments.brokers.settings("gapwatch-audit", arguments.json)?;
    if arguments.lists {
        return write_lists(out, &settings, arguments.json);
    }
    let audit = audit::audit(&settings, arguments.within)?;
    if arguments.json { write_json(out, &audit) } else { write_text(out, &audit) }?;
    Ok(match audit {
        _ if audit.findings.iter().any(|concern| concern.severity != Severity::Note) => Exit::Found,
        _ if audit.unchecked.is_empty() => Exit::Success,
        _ => Exit::Failed,
    })
}

fn write_text(out: &mut dyn Write, audit: &Audit) -> io::Result<()> {
    for concern in &audit.findings {
        let severity = match concern.severity {
            Severity::Loss => "LOSS",
            Severity::Risk => "RISK",
            Severity::Note => "note",
        };
        writeln!(out, "{severity}  {}.\n      {}\n", printable(&concern.summary), concern.advice)?;
    }
    for unchecked in &audit.unchecked {
        writeln!(out, "Not checked: {}", printable(unchecked))?;
    }
    writeln!(
        out,
        "{} in {} and {}. What this login may not describe is hidden from it.",
        text::count(audit.findings.len() as u64, "finding"),
        text::count(audit.topics as u64, "topic"),
        text::count(audit.stopped_groups as u64, "stopped group"),
    )
}

fn write_lists(out: &mut dyn Write, settings: &Settings, json: bool) -> Result<Exit, Failure> {
    let lists = audit::lists(settings)?;
    if json {
        write_json(out, &lists)?;
    } else {
        // A topic's name has none of a glob's special characters.
        write!(out, "{}", toml::to_string_pretty(&lists).map_err(io::Error::other)?)?;
    }
    for topic in &lists.with_holes {
        tell(format_args!("In neither list: {topic}, whose log has holes, as if it had once been compacted"));
    }
    for reason in &lists.unchecked {
        tell(format_args!("In neither list: {}", printable(reason)));
    }
    Ok(if lists.unchecked.is_empty() { Exit::Success } else { Exit::Failed })
}
