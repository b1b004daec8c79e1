//! Reads the ranges of a finding or of an incident back from the log.

mod client;
mod copies;
mod native;
mod plan;
mod record;
mod source;
mod target;
mod walk;
mod written;

use std::io::Write;
use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use self::copies::Copies;
pub use self::plan::Plan;
use self::plan::Range;
use self::source::{Source, Sources};
use self::target::Target;
use self::walk::Log;
pub use self::walk::{Missing, Reason};
use self::written::{Origin, Written};
use super::{Error, Settings};
use crate::event::Offset;

pub const CLIENT_ID: &str = "gapwatch-recover";

pub enum Destination<'a> {
    Stream(&'a mut dyn Write),
    File(&'a Path),
    /// With `again`, also the records that it already has.
    Topic {
        name: &'a str,
        again: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Progress {
    /// Records of the destination that have been looked at, before the read.
    pub checked: u64,
    pub records: u64,
    pub offsets_done: u64,
    pub offsets: u64,
}

#[derive(Debug, Default, Serialize)]
pub struct Outcome {
    /// The lowest and the highest offset, over all ranges.
    pub from: Offset,
    pub to: Offset,
    pub ranges: usize,
    /// Written by this run.
    pub records: u64,
    /// Read, and not written, since the destination has them.
    pub already_written: u64,
    /// Nothing is known to be missing.
    pub complete: bool,
    pub missing: Vec<Missing>,
    /// Records known to have been in the part that was read, and not found there.
    pub short_by: u64,
    /// What could not be checked.
    pub notes: Vec<String>,
}

struct Run<'a, 'b> {
    plan: &'a Plan,
    wait: Duration,
    target: Target<'b>,
    /// By earlier runs.
    before: Written,
    /// By this one. Consumers with different isolation levels can have missed the same record.
    seen: Written,
    done: Progress,
    progress: &'a mut dyn FnMut(Progress),
    outcome: Outcome,
    /// Some offsets gave no record.
    has_gaps: bool,
}

/// `wait` is for a transaction that is open inside a range.
pub fn recover(
    settings: &Settings,
    plan: &Plan,
    wait: Duration,
    destination: Destination<'_>,
    progress: &mut dyn FnMut(Progress),
) -> Result<Outcome, Error> {
    let mut sources = Sources::new(settings);
    let topic = plan.topic();
    sources.partition_count(topic)?;
    if let Some((wanted, found)) =
        plan.cluster.as_ref().zip(sources.cluster.id.as_ref()).filter(|(one, other)| one != other)
    {
        return Err(Error::Refused(format!("it was found on cluster {wanted}, and --bootstrap leads to {found}")));
    }
    let offsets = plan.ranges.iter().map(Range::width).sum();
    let mut done = Progress { offsets, ..Progress::default() };
    let (target, before) = open(&mut sources, topic, destination, &mut || {
        done.checked += 1;
        progress(done);
    })?;
    let outcome =
        Outcome { from: Offset::MAX, ranges: plan.ranges.len(), notes: plan.notes.clone(), ..Outcome::default() };
    let mut run =
        Run { plan, wait, target, before, seen: Written::default(), done, progress, outcome, has_gaps: false };

    let mut refusals = Vec::new();
    for range in &plan.ranges {
        match open_range(&mut sources, range) {
            Ok(mut source) => run.read(&mut source, range)?,
            Err(Error::Refused(why)) => {
                let (partition, to) = (Some(range.partition.1), range.from + range.width());
                run.outcome.missing.push(Missing { partition, from: range.from, to, reason: Reason::Replaced });
                refusals.push(why);
            }
            Err(other) => return Err(other),
        }
    }
    if refusals.len() == plan.ranges.len() {
        return Err(Error::Refused(refusals.swap_remove(0)));
    }

    let mut outcome = run.outcome;
    if plan.ranges.iter().any(|range| range.topic_id.is_none()) {
        outcome.notes.push(format!("the finding has no topic id, so a recreation of {topic} since then may go unseen"));
    }
    if run.has_gaps
        && sources.cluster.configs(std::slice::from_ref(topic)).values().any(|one| one.has_policy("compact"))
    {
        outcome.notes.push(format!("{topic} is compacted, so records that were replaced since then may be gone"));
    }
    Ok(Outcome { records: run.done.records, complete: outcome.missing.is_empty() && outcome.short_by == 0, ..outcome })
}

fn open<'a>(
    sources: &mut Sources<'_>,
    source: &str,
    destination: Destination<'a>,
    looked: &mut dyn FnMut(),
) -> Result<(Target<'a>, Written), Error> {
    match destination {
        Destination::Stream(output) => Ok((Target::Stream(output), Written::default())),
        Destination::File(path) => Target::file(path, looked),
        Destination::Topic { name, again } => {
            let copies = Copies::open(sources, source, name)?;
            let written = if again { Written::default() } else { copies.written(sources, looked)? };
            Ok((Target::Topic(copies), written))
        }
    }
}

fn open_range<'a>(sources: &'a mut Sources<'_>, range: &Range) -> Result<Source<'a>, Error> {
    let mut source = sources.open(range.partition.clone(), range.topic_id.clone(), range.isolation)?;
    // With no id to compare, a log that has shrunk is the only sign of a new topic.
    if let (None, Some(seen)) = (&range.topic_id, range.log_end)
        && source.bounds()?.end < seen
    {
        let topic = &range.partition.0;
        return Err(Error::Refused(format!("{topic} ends below offset {seen} now, so it was recreated or cut")));
    }
    Ok(source)
}

impl Run<'_, '_> {
    fn read(&mut self, source: &mut Source<'_>, range: &Range) -> Result<(), Error> {
        let (from, (topic, partition)) = (range.from, range.partition.clone());
        let to = match range.to {
            Some(to) => to,
            None => source.bounds()?.end.max(from),
        };
        self.done.offsets += to - from - range.width();
        let origin = Origin { topic, topic_id: source.topic_id.as_deref().unwrap_or_default().into(), partition };
        let (earlier, mut found, mut next) = (self.done.offsets_done, 0, from);
        let walked = walk::walk(source, from..to, self.wait, &mut |record| {
            match (self.seen.insert(&origin, record.offset), self.before.insert(&origin, record.offset)) {
                (true, true) => {
                    self.target.write(&origin, record)?;
                    self.done.records += 1;
                }
                (true, false) => self.outcome.already_written += 1,
                (false, _) => {}
            }
            (found, next) = (found + 1, record.offset + 1);
            self.done.offsets_done = earlier + next - from;
            (self.progress)(self.done);
            Ok(())
        });
        // What was read before a failure is still written out, so that the next run can go on after it.
        self.target.flush()?;
        let missing = walked.and_then(|missing| source.check_identity().map(|_| missing));
        let mut missing = missing.map_err(|error| self.with_advice(error, next))?;

        // Compaction takes records and leaves no trace in the log's bounds. The finding's own count shows it.
        let unread: u64 = missing.iter().map(|part| part.to - part.from).sum();
        self.outcome.short_by += range.records.saturating_sub(found + unread);
        self.has_gaps |= found < to - from;
        self.done.offsets_done = earlier + to - from;
        (self.outcome.from, self.outcome.to) = (self.outcome.from.min(from), self.outcome.to.max(to));
        missing.iter_mut().for_each(|part| part.partition = self.plan.is_of_incident.then_some(partition));
        self.outcome.missing.append(&mut missing);
        Ok(())
    }

    fn with_advice(&self, error: Error, next: Offset) -> Error {
        let advice = match self.target {
            Target::Stream(_) if self.plan.is_of_incident => {
                "With --output FILE, a second run goes on where one stops.".into()
            }
            Target::Stream(_) => format!("To go on, add --start-at {next}"),
            Target::File(_) | Target::Topic(_) => "Run it again to go on.".into(),
        };
        match (error, self.done.records) {
            (Error::Kafka(why), records @ 1..) => {
                Error::Kafka(format!("{why}\n{records} records were recovered first. {advice}"))
            }
            (Error::Refused(why), 1..) => {
                Error::Refused(format!("{why}. That happened during the read: discard what it gave"))
            }
            (other, _) => other,
        }
    }
}
