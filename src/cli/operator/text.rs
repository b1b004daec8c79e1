//! Wording and layout. Any client chooses its own id and group, so no name reaches a terminal unescaped.

use std::io::{self, Write};

use jiff::Timestamp;
use serde::Serialize;

use crate::event::Offset;
use crate::incident::Incident;
use crate::ledger::Finding;
use crate::store::StoredFinding;

/// With control characters, and those that reorder or break a line, written as escapes.
pub(super) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() || matches!(c, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            printable.extend(c.escape_default());
        } else {
            printable.push(c);
        }
    }
    printable
}

pub(super) fn printable_lines(text: &str) -> String {
    text.lines().map(printable).collect::<Vec<_>>().join("\n")
}

pub(super) fn shell_word(word: &str) -> String {
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/@".contains(c)) {
        return word.to_owned();
    }
    if printable(word) == word {
        return format!("'{}'", word.replace('\'', r"'\''"));
    }
    format!("$'{}'", word.as_bytes().escape_ascii())
}

/// After a space. A value that begins with a dash would pass for the next flag.
pub(super) fn flag(name: &str, value: &str) -> String {
    format!(" --{name}{}{}", if value.starts_with('-') { '=' } else { ' ' }, shell_word(value))
}

/// An enum's name in the API.
pub(super) fn label(value: &impl Serialize) -> String {
    serde_json::json!(value).as_str().unwrap_or_default().to_owned()
}

/// Columns padded to their widest cell.
pub(super) fn write_table<const N: usize>(
    out: &mut dyn Write,
    rows: impl IntoIterator<Item = [String; N]>,
) -> io::Result<()> {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let widths: [usize; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0));
    for row in &rows {
        // A format's width must fit 16 bits.
        let cells = row.iter().zip(widths).map(|(cell, width)| format!("{cell:0$}  ", width.min(200)));
        writeln!(out, "{}", cells.collect::<String>().trim_end())?;
    }
    Ok(())
}

pub(super) fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub(super) fn range(from: Offset, to: Option<Offset>) -> String {
    format!("[{from}, {})", to.map_or("?".into(), |to| to.to_string()))
}

pub(super) fn records(min: u64, max: u64) -> String {
    match min {
        _ if min == max => max.to_string(),
        0 => format!("up to {max}"),
        _ => format!("{min} to {max}"),
    }
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(super) fn consumer(consumer: &str, group: &str) -> String {
    if consumer == group { format!("group {group}") } else { consumer.to_owned() }
}

/// When the missed records were written, in whole seconds that are rounded outwards so that a replay has them all.
pub(super) fn window(after: Option<Timestamp>, before: Option<Timestamp>) -> String {
    let next_second = |time: Timestamp| Timestamp::from_second(time.as_second() + 1).unwrap_or(time);
    match (after.map(time), before.map(next_second).map(time)) {
        (Some(after), Some(before)) => format!("between {after} and {before}"),
        (Some(after), None) => format!("after {after}"),
        (None, Some(before)) => format!("before {before}"),
        (None, None) => "at an unknown time".into(),
    }
}

pub(super) fn replay_window(incident: &Incident) -> String {
    let from = incident.replay_from.map_or("the beginning".into(), time);
    format!("from {from} until {}", time(incident.replay_until))
}

pub(super) fn state(stored: &StoredFinding) -> &'static str {
    match stored {
        _ if stored.finding.withdrawn => "withdrawn",
        _ if stored.ignored => "ignored",
        _ if stored.is_acknowledged() => "acknowledged",
        _ => "open",
    }
}

pub(super) const FINDING_COLUMNS: [&str; 10] =
    ["Id", "Time", "Verdict", "Kind", "Consumer", "Partition", "Offsets", "Records", "Recoverable", "State"];

pub(super) fn finding_row(stored: &StoredFinding) -> [String; 10] {
    let finding @ Finding { topic, partition, .. } = &stored.finding;
    [
        finding.id.clone(),
        time(finding.time),
        finding.verdict.label().into(),
        finding.kind.label().into(),
        consumer(&finding.consumer, &finding.group),
        format!("{topic}-{partition}"),
        range(finding.from, finding.to),
        match finding {
            Finding { to: None, records_max: 0, .. } => "?".into(),
            _ => records(finding.records_min, finding.records_max),
        },
        if stored.records_recoverable() > 0 { "yes" } else { "no" }.into(),
        state(stored).into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_steer_the_terminal_or_add_a_row() {
        let mut out = Vec::new();
        write_table(&mut out, [["é\x1b[2J\n\u{202e}".into(), "1".into()], ["b".into(), String::new()]]).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "é\\u{1b}[2J\\n\\u{202e}  1\nb\n");
    }

    #[test]
    fn a_pasted_command_keeps_each_value_as_one_word() {
        assert_eq!(shell_word("a:1,b:2"), "a:1,b:2");
        assert_eq!(shell_word("it's $HOME"), r"'it'\''s $HOME'");
        assert_eq!(shell_word("a'\x1b\n"), r"$'a\'\x1b\n'");
        assert_eq!([flag("topic", "-x"), flag("topic", "x")], [" --topic=-x", " --topic x"]);
    }

    #[test]
    fn a_window_ends_after_its_last_record() {
        let at = |text: &str| text.parse().ok();
        let shown = window(at("2026-12-25T09:30:00.9Z"), at("2026-12-25T09:30:01.2Z"));
        assert_eq!(shown, "between 2026-12-25T09:30:00Z and 2026-12-25T09:30:02Z");
    }
}
