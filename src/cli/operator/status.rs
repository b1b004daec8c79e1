//! `gapwatch status` and `gapwatch coverage`

use std::io::Write;

use clap::Args;

use super::api::{Address, Query};
use super::text::{self, printable};
use super::{Exit, Failure, write_json};
use crate::admin::{Coverage, Reader, Status, Watch};

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 all is well, 1 there is a warning, 2 wrong usage, 3 gapwatch did not answer")]
pub struct StatusArguments {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

#[derive(Debug, Args)]
#[command(after_help = "Every name may be a glob.\n\n\
                        Exit codes: 0 answered, 1 --check failed, 2 wrong usage, 3 gapwatch did not answer")]
pub struct CoverageArguments {
    /// A group, consumer, owner, client id, host or topic
    name: Option<String>,
    /// Only this topic
    #[arg(long, value_name = "GLOB")]
    topic: Option<String>,
    /// Only this consumer
    #[arg(long, value_name = "GLOB")]
    consumer: Option<String>,
    /// Only this owner's consumers
    #[arg(long, value_name = "GLOB")]
    owner: Option<String>,
    /// Only this consumer group
    #[arg(long, value_name = "GLOB")]
    group: Option<String>,
    /// Only this client id
    #[arg(long, value_name = "GLOB")]
    client_id: Option<String>,
    /// Only clients at this address
    #[arg(long, value_name = "GLOB")]
    host: Option<String>,
    /// Exit with 1 unless it is wholly watched
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

pub(super) fn status(arguments: &StatusArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let status: Status = arguments.address.open()?.get("status", &Query::new())?;
    let exit = if status.warnings.is_empty() { Exit::Success } else { Exit::Found };
    if arguments.json {
        write_json(out, &status)?;
        return Ok(exit);
    }
    let witness = status.witness.map(|witness| format!("last reported at {}", text::time(witness.last_report)));
    let facts = [
        ("Version", status.version),
        ("Cluster", status.cluster.as_deref().unwrap_or("not seen yet").to_owned()),
        ("Brokers", status.bootstrap),
        ("Started", text::time(status.started)),
        ("Watching since", text::time(status.watching_since)),
        ("Proxy", if status.has_proxy { "yes" } else { "none: only the witness's polls" }.into()),
        ("Witness", witness.unwrap_or("none".into())),
    ];
    text::write_table(out, facts.map(|(name, value)| [name.into(), value]))?;
    writeln!(out, "{}", if status.warnings.is_empty() { "\nNo warnings." } else { "" })?;
    status.warnings.iter().try_for_each(|warning| writeln!(out, "Warning: {}", printable(&warning.text)))?;
    Ok(exit)
}

pub(super) fn coverage(arguments: &CoverageArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let CoverageArguments { name, topic, consumer, owner, group, client_id, host, check, json, address } = arguments;
    let asked = [
        ("name", name),
        ("topic", topic),
        ("consumer", consumer),
        ("owner", owner),
        ("group", group),
        ("client_id", client_id),
        ("host", host),
    ];
    let mut query: Query = asked.into_iter().filter_map(|(field, value)| Some((field, value.clone()?))).collect();
    query.push(("since", "24h".into()));
    let coverage: Coverage = address.open()?.get("coverage", &query)?;
    let exit = if *check && coverage.answer.state != Watch::Watched { Exit::Found } else { Exit::Success };
    if *json {
        write_json(out, &coverage)?;
        return Ok(exit);
    }
    writeln!(out, "{}", printable(&coverage.answer.text))?;
    let rows = reader_rows(&coverage);
    if !rows.is_empty() {
        writeln!(out)?;
        text::write_table(out, [READER_COLUMNS.map(str::to_uppercase)].into_iter().chain(rows))?;
    }
    if coverage.truncated {
        writeln!(out, "There are more: ask for a name.")?;
    }
    for changing in &coverage.changing_ids {
        let example = printable(&changing.example);
        writeln!(out, "\nClient ids such as {example} change with each run. This rule makes them one consumer:\n")?;
        writeln!(out, "{}", text::printable_lines(&changing.rule))?;
    }
    if !coverage.blind.is_empty() {
        let times = text::count(coverage.blind.len() as u64, "time");
        writeln!(out, "\nTraffic passed unobserved {times} in the last 24 hours: `gapwatch report` tells when.")?;
    }
    Ok(exit)
}

pub(super) const READER_COLUMNS: [&str; 6] = ["Consumer", "Owner", "Coverage", "Partitions", "Last seen", "Topics"];

pub(super) fn reader_rows(coverage: &Coverage) -> Vec<[String; 6]> {
    let row = |reader: &Reader, sight: &str| {
        [
            reader.consumer.to_string(),
            if reader.owner.is_empty() { "-" } else { &reader.owner }.to_owned(),
            sight.to_owned(),
            reader.partitions.to_string(),
            text::time(reader.seen),
            reader.topics.iter().map(|topic| &**topic).collect::<Vec<_>>().join(", "),
        ]
    };
    let lists = [
        (&coverage.watched, "watched"),
        (&coverage.bypassing, "goes round the proxy"),
        (&coverage.polled, "not behind the proxy"),
        (&coverage.left, "not seen reading"),
    ];
    lists.into_iter().flat_map(|(readers, sight)| readers.iter().map(move |reader| row(reader, sight))).collect()
}
