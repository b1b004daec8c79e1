//! Reads a finding's range back from the log.

mod record;
mod source;
mod target;
mod walk;

use std::io::Write;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;

use self::source::Source;
use self::target::Target;
use self::walk::Log;
pub use self::walk::{Missing, Reason};
use super::cluster::Cluster;
use super::{Error, Settings};
use crate::event::Offset;
use crate::ledger::{Finding, Kind, Verdict};

const CLIENT_ID: &str = "gapwatch-recover";

pub struct Request<'a> {
    pub finding: &'a Finding,
    /// Leaves out the offsets below it, which an earlier run has brought back.
    pub start_at: Option<Offset>,
    /// How long to wait for a transaction that is open inside the range.
    pub wait: Duration,
}

pub enum Destination<'a> {
    JsonLines(&'a mut dyn Write),
    Topic(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct Progress {
    pub records: u64,
    pub offsets_done: u64,
    pub offsets: u64,
}

#[derive(Debug, Serialize)]
pub struct Outcome {
    pub from: Offset,
    pub to: Offset,
    pub records: u64,
    /// Nothing is known to be missing.
    pub complete: bool,
    pub missing: Vec<Missing>,
    /// Records known to have been in the part that was read, and not found there.
    pub short_by: u64,
    /// What could not be checked.
    pub notes: Vec<String>,
}

/// Why no read can bring this finding's records back, if none can.
pub fn refusal(finding: &Finding) -> Option<&'static str> {
    match finding.kind {
        Kind::Expired => Some(
            "its records were deleted before the consumer came to them. Only the producer's source, a mirror or a \
             backup still has them; `gapwatch explain` gives their time window",
        ),
        Kind::Truncated => Some(
            "its offsets were cut from the log and reused, so reading them would give other records. The old leader's \
             disk may still have the first ones, until that broker rejoins",
        ),
        Kind::Recreated if !finding.recoverable => Some("the records of the old topic were deleted with it"),
        Kind::PastEnd => Some("its offsets lay beyond the end of the log, so no record was at them"),
        Kind::Rewind => Some("the group was moved back, so it reads those records again and has missed none"),
        Kind::Hole if finding.occurrences > 1 => {
            Some("it stands for several holes, and its range includes the delivered records between them")
        }
        // A restored segment, or restored tiered metadata, makes a hole or an unreachable range readable again.
        Kind::ResetSkip | Kind::Jump | Kind::Recreated | Kind::Unreachable | Kind::Hole => None,
    }
}

pub fn recover(
    settings: &Settings,
    request: &Request<'_>,
    destination: Destination<'_>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Outcome, Error> {
    let finding = request.finding;
    let cluster = Cluster::connect(settings, CLIENT_ID)?;
    let mut source = Source::open(settings, &cluster, finding)?;
    let to = match finding.to.or(finding.log_end) {
        Some(to) => to,
        None => source.bounds()?.end,
    };
    let range = request.start_at.unwrap_or(finding.from)..to.max(finding.from);
    if range.start < finding.from || range.start > range.end {
        return Err(Error::Usage(format!("--start-at must be from {} to {}", finding.from, range.end)));
    }

    let mut target = Target::open(settings, &cluster, finding, destination)?;
    let mut done = Progress { records: 0, offsets_done: 0, offsets: range.end - range.start };
    let mut resume_at = range.start;
    let walked = walk::walk(&mut source, range.clone(), request.wait, &mut |record| {
        target.write(record)?;
        resume_at = record.offset + 1;
        done = Progress { records: done.records + 1, offsets_done: resume_at - range.start, ..done };
        progress(done);
        Ok(())
    });
    // What was read before a failure is still written out, so that the next run can start after it.
    target.finish()?;
    let missing = walked.map_err(|error| match error {
        Error::Kafka(message) if done.records > 0 => Error::Kafka(format!(
            "{message}\n{} records were recovered first. To go on, add --start-at {resume_at}",
            done.records
        )),
        other => other,
    })?;
    source.check_identity().map_err(|error| match error {
        Error::Refused(why) => Error::Refused(format!("{why}. That happened during the read: discard what it gave")),
        other => other,
    })?;

    let short_by = shortfall(finding, &range, done.records, &missing);
    let mut notes = source.caveats(done.records < done.offsets);
    if is_folded(finding) {
        notes.push(format!("this happened {} times, and the finding keeps the latest range", finding.occurrences));
    }
    let complete = missing.is_empty() && short_by == 0;
    Ok(Outcome { from: range.start, to: range.end, records: done.records, complete, missing, short_by, notes })
}

/// A loss that recurs is the same loss. Anything less folds with its like, whatever their ranges.
fn is_folded(finding: &Finding) -> bool {
    finding.occurrences > 1 && finding.verdict != Verdict::Loss
}

/// Compaction takes records and leaves no trace in the log's bounds. The finding's own count shows it.
fn shortfall(finding: &Finding, range: &Range<Offset>, records: u64, missing: &[Missing]) -> u64 {
    let known = match finding.kind {
        Kind::Hole => finding.records_min.max(1),
        _ => finding.records_min,
    };
    let unread = range.start - finding.from + missing.iter().map(|part| part.to - part.from).sum::<u64>();
    known.saturating_sub(records + unread)
}
