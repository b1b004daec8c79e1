//! `gapwatch findings`

use std::io::Write;
use std::num::NonZeroUsize;

use clap::Args;

use super::api::Address;
use super::arguments::{self, Filter};
use super::{Exit, Failure, holds, tell, text, write_json};
use crate::ledger::Verdict;
use crate::store::StoredFinding;

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 listed, 1 --fail-on matched, 2 wrong usage, 3 gapwatch did not answer")]
pub struct Arguments {
    /// List at most this many
    #[arg(long, value_name = "COUNT", default_value = "50")]
    limit: NonZeroUsize,
    /// Exit with 1 if any match, listed or not, has this verdict or a graver one and is neither acknowledged nor ignored
    #[arg(long, value_name = "VERDICT", value_parser = arguments::verdict())]
    fail_on: Option<Verdict>,
    /// Only those of this incident
    #[arg(long, value_name = "ID", value_parser = arguments::id)]
    incident: Option<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    address: Address,
}

pub(super) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let Arguments { limit, fail_on, incident, json, filter, address } = arguments;
    let mut query = [filter.subjects(), arguments::period(filter.since, filter.until)?].concat();
    query.extend(incident.clone().map(|id| ("incident", id)));
    let wanted = if fail_on.is_some() { usize::MAX } else { limit.get() };
    let api = address.open()?;
    let (mut findings, more) = api.findings(&query, wanted)?;
    let fails = |stored: &StoredFinding| {
        fail_on.is_some_and(|least| stored.finding.verdict >= least) && !stored.ignored && !stored.is_acknowledged()
    };
    let exit = if findings.iter().any(fails) { Exit::Found } else { Exit::Success };
    let truncated = more || findings.len() > limit.get();
    findings.truncate(limit.get());

    if *json {
        write_json(out, &serde_json::json!({"findings": findings, "truncated": truncated}))?;
    } else if findings.is_empty() {
        tell("No findings. `gapwatch coverage` tells who is watched.");
        // A consumer that was stopped at its first error has no finding until traffic shows where the log starts.
        if !holds::standing(&api).is_empty() {
            tell("But the guard has stopped a consumer that was about to skip records: see `gapwatch holds`.");
        }
    } else {
        let heading = text::FINDING_COLUMNS.map(str::to_uppercase);
        text::write_table(out, [heading].into_iter().chain(findings.iter().map(text::finding_row)))?;
        if truncated {
            out.flush()?;
            tell("There are more: raise --limit, or filter.");
        }
    }
    Ok(exit)
}
