//! `gapwatch holds` and `gapwatch release`

use std::io::Write;

use clap::Args;
use serde_json::json;

use super::api::{Address, Api, Query};
use super::text::{self, printable};
use super::{Exit, Failure, arguments, tell, write_json};
use crate::admin::Holds;
use crate::decide::Hold;

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 listed, 1 --check found a hold, 2 wrong usage, 3 gapwatch did not answer")]
pub struct ListArguments {
    /// Exit with 1 if any consumer is held
    #[arg(long)]
    check: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 released, 2 wrong usage, 3 gapwatch did not answer or refused, 4 no such hold")]
pub struct ReleaseArguments {
    /// The hold's id, from `gapwatch holds`
    #[arg(value_parser = arguments::id)]
    id: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

pub(super) fn list(arguments: &ListArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let listing: Holds = arguments.address.open()?.get("holds", &Query::new())?;
    if arguments.json {
        write_json(out, &listing)?;
    } else if listing.holds.is_empty() && listing.released.is_empty() {
        tell("No consumer is held.");
    } else {
        let heading =
            ["ID", "SINCE", "CONSUMER", "PARTITION", "OFFSET", "ERROR CODE", "GAP", "STATE"].map(String::from);
        let rows = listing.holds.iter().chain(&listing.released).map(|hold| {
            let (since, offset, code) = (text::time(hold.time), hold.offset.to_string(), hold.error_code.to_string());
            let state = if hold.released.is_some() { "released, not back yet" } else { "held" }.into();
            let partition = format!("{}-{}", hold.topic, hold.partition);
            [hold.id.clone(), since, consumer(hold), partition, offset, code, gap(hold), state]
        });
        text::write_table(out, [heading].into_iter().chain(rows))?;
    }
    Ok(if arguments.check && !listing.holds.is_empty() { Exit::Found } else { Exit::Success })
}

pub(super) fn release(arguments: &ReleaseArguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let hold: Hold = arguments.address.open()?.post(&format!("holds/{}/release", arguments.id), &json!({}))?;
    if arguments.json {
        write_json(out, &hold)?;
    } else {
        let Hold { offset, topic, partition, .. } = &hold;
        let released =
            format!("Released {} at offset {offset} of {topic}-{partition}, to skip {}", consumer(&hold), gap(&hold));
        writeln!(out, "{}. If the error has ended its application, start that again.", printable(&released))?;
    }
    Ok(Exit::Success)
}

/// For other commands' hints, so a failure counts as no hold.
pub(super) fn standing(api: &Api) -> Vec<Hold> {
    api.get("holds", &Query::new()).map(|listing: Holds| listing.holds).unwrap_or_default()
}

/// For whoever took its id for a finding's, as the two look alike.
pub(super) fn describe(hold: &Hold) -> String {
    let Hold { id, offset, topic, partition, .. } = hold;
    format!(
        "{id} is a hold and not a finding: the guard stopped {} at offset {offset} of {topic}-{partition}. \
         `gapwatch release {id}` lets it skip",
        consumer(hold)
    )
}

fn consumer(hold: &Hold) -> String {
    text::consumer(&hold.consumer, &hold.group)
}

fn gap(hold: &Hold) -> String {
    text::range(hold.offset, hold.log_start.filter(|start| *start > hold.offset))
}
