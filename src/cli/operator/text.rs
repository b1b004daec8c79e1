//! Wording and layout. Any client chooses its own id and group, so no name reaches a terminal unescaped.

use std::io::{self, Write};

use jiff::Timestamp;

use crate::event::Offset;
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
    if !word.is_empty() && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:/".contains(c)) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', r"'\''"))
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

pub(super) fn consumer(group: &str, client_id: &str, client_host: &str) -> String {
    if group.is_empty() { format!("{client_id} on {client_host}") } else { format!("group {group}") }
}

/// When the missed records were written, as far as the batches on either side tell.
pub(super) fn window(after: Option<Timestamp>, before: Option<Timestamp>) -> String {
    match (after.map(time), before.map(time)) {
        (Some(after), Some(before)) => format!("between {after} and {before}"),
        (Some(after), None) => format!("after {after}"),
        (None, Some(before)) => format!("before {before}"),
        (None, None) => "at an unknown time".into(),
    }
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
    let finding @ Finding { group, client_id, client_host, topic, partition, .. } = &stored.finding;
    [
        finding.id.clone(),
        time(finding.time),
        finding.verdict.label().into(),
        finding.kind.label().into(),
        consumer(group, client_id, client_host),
        format!("{topic}-{partition}"),
        range(finding.from, finding.to),
        records(finding.records_min, finding.records_max),
        if finding.recoverable { "yes" } else { "no" }.into(),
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
    }
}
