//! `gapwatch trace`

use std::io::Write;

use clap::Args;

use super::api::Address;
use super::text::{self, printable};
use super::{Exit, Failure, write_json};
use crate::admin::Traced;
use crate::event::Offset;
use crate::ledger::Held;

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 answered, 2 wrong usage, 3 gapwatch did not answer")]
pub struct Arguments {
    /// The topic. Put -- before one that begins with a dash
    topic: String,
    /// The partition's number
    partition: u32,
    /// The offset, as the producer's acknowledgement gave it
    offset: Offset,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

pub(super) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let Arguments { topic, partition, offset, json, address } = arguments;
    let query = vec![("topic", topic.clone()), ("partition", partition.to_string()), ("offset", offset.to_string())];
    let traced: Traced = address.open()?.get("trace", &query)?;
    if *json {
        write_json(out, &traced)?;
        return Ok(Exit::Success);
    }
    let Traced { trace, findings } = traced;
    let content = match trace.content {
        Held::Record => "a record",
        Held::Transactional => "a record of a transaction whose end was not seen",
        Held::Aborted => "a record of an aborted transaction",
        Held::NoRecord => "no record: a marker, or compacted away",
        Held::Unknown => "unknown",
    };
    let facts = [
        ("Offset", format!("{offset} of {topic}-{partition}")),
        ("It held", content.into()),
        ("In the log", trace.in_log.map_or("unknown", |is_in| if is_in { "yes" } else { "no" }).into()),
        ("Written by", if trace.written_by.is_empty() { "not seen".into() } else { trace.written_by.join(" or ") }),
    ];
    text::write_table(out, facts.map(|(name, value)| [name.into(), value]))?;
    writeln!(out)?;
    if trace.consumers.is_empty() {
        writeln!(out, "No reader of this partition was seen.")?;
    } else {
        let rows = (trace.consumers.into_iter())
            .map(|one| [one.consumer.to_string(), text::label(&one.outcome), one.finding.unwrap_or_default()]);
        text::write_table(out, [["CONSUMER", "OUTCOME", "FINDING"].map(String::from)].into_iter().chain(rows))?;
    }
    for finding in findings.into_iter().map(|stored| stored.finding) {
        writeln!(out, "\nFinding {}: {}", finding.id, printable(&finding.summary))?;
    }
    trace.unsure.iter().try_for_each(|line| writeln!(out, "\nUnsure: {}", printable(line)))?;
    Ok(Exit::Success)
}
