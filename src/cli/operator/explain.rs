//! `gapwatch explain`

use std::io::{self, Write};

use clap::Args;
use serde::{Deserialize, Serialize};

use super::api::{Address, Query};
use super::text::{self, printable, shell_word};
use super::{Exit, Failure, arguments, holds, write_json};
use crate::event::{Isolation, Offset};
use crate::ledger::{Finding, Kind};
use crate::store::StoredFinding;

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 explained, 2 wrong usage, 3 gapwatch did not answer, 4 no such finding")]
pub struct Arguments {
    /// The finding's id, or its permalink
    #[arg(value_parser = arguments::id)]
    id: String,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    address: Address,
}

#[derive(Serialize)]
struct Explanation {
    #[serde(flatten)]
    stored: StoredFinding,
    /// The start of the log, as the latest traffic showed it.
    log_start_now: Option<Offset>,
    advice: &'static str,
    /// The command that brings the records back, while the log may have them.
    command: Option<String>,
    permalink: String,
}

#[derive(Default, Deserialize)]
struct Picture {
    log_start: Option<Offset>,
}

#[derive(Default, Deserialize)]
struct Status {
    bootstrap: String,
    upstream_tls: bool,
}

pub(super) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let api = arguments.address.open()?;
    let stored = api.finding(&arguments.id).map_err(|mut failure| {
        let holds = if failure.exit == Exit::NotFound { holds::standing(&api) } else { Vec::new() };
        if let Some(hold) = holds.iter().find(|hold| hold.id == arguments.id) {
            failure.message = holds::describe(hold);
        }
        failure
    })?;
    let finding = &stored.finding;
    // The finding explains itself without these two, which need the ledger to be up.
    let picture: Picture = api.get(&format!("findings/{}/picture", arguments.id), &Query::new()).unwrap_or_default();
    let status: Status = api.get("status", &Query::new()).unwrap_or_default();

    let has_expired = picture.log_start.zip(finding.to).is_some_and(|(start, to)| start >= to);
    let may_be_read = is_worth_reading(finding);
    let command = (may_be_read && !has_expired && !finding.withdrawn).then(|| {
        let bootstrap = if status.bootstrap.is_empty() { "BROKER:PORT" } else { &status.bootstrap };
        let login =
            if status.upstream_tls || finding.principal.is_some() { " --command-config client.properties" } else { "" };
        let (id, admin) = (shell_word(&finding.id), arguments.address.flags());
        format!("gapwatch recover {id}{admin} --bootstrap {}{login} > {id}.jsonl", shell_word(bootstrap))
    });
    let advice = match finding {
        _ if finding.withdrawn => "Later traffic took this back. The evidence says why, and what stands instead.",
        _ if may_be_read && has_expired => "Retention has since deleted these records. Replay them from their source.",
        _ => advice(finding),
    };
    let permalink = api.permalink(&finding.id);
    let explanation = Explanation { stored, log_start_now: picture.log_start, advice, command, permalink };
    if arguments.json { write_json(out, &explanation) } else { write_text(out, &explanation) }?;
    Ok(Exit::Success)
}

/// A rewound group's records are in the log too, but it has missed none of them, and `recover` refuses.
fn is_worth_reading(finding: &Finding) -> bool {
    match finding.kind {
        Kind::Rewind => false,
        Kind::Jump | Kind::Unreachable => true,
        _ => finding.recoverable,
    }
}

fn advice(finding: &Finding) -> &'static str {
    match finding.kind {
        Kind::Expired if finding.after.is_none() && finding.before.is_none() => {
            "The log no longer has these records: replay them from their source. They were written after the last one \
             that the consumer processed, and before the first that is left. Then raise the retention, or find why \
             the consumer fell behind."
        }
        Kind::Expired => {
            "The log no longer has these records: replay them from their source, by the time at which they were \
             written. Then raise the retention, or find why the consumer fell behind."
        }
        Kind::ResetSkip => {
            "Recover the records before retention takes them. Then set auto.offset.reset to earliest or none."
        }
        Kind::Unreachable => {
            "Read the leader's log, and check tiered storage with `gapwatch audit`. Once the broker serves these \
             offsets again, recover them."
        }
        Kind::Hole => {
            "If the topic is compacted, say so with --compacted. If not, a segment file is gone: look for it on the \
             other replicas."
        }
        Kind::Truncated => {
            "The consumer has processed records that the log no longer has, and their offsets are being reused. \
             Reconcile what it wrote, and turn unclean.leader.election.enable off."
        }
        Kind::Recreated if finding.recoverable => {
            "Recover the first records of the new topic. Reset consumers' offsets whenever a topic is recreated."
        }
        Kind::Recreated => "What was unread in the old topic went with it. Find out who deleted the topic.",
        Kind::Jump => {
            "Ask the consumer's owners whether it skipped on purpose. If so, add an ignore rule; if not, recover the records."
        }
        Kind::PastEnd => "Find where its offset came from: another cluster, a restored checkpoint or an older topic.",
        Kind::Rewind => "Nothing is lost, but the group processes these records again. Check that this was meant.",
    }
}

fn write_text(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let finding = &explanation.stored.finding;
    writeln!(out, "{}\n", printable(&finding.summary))?;
    text::write_table(out, facts(explanation).into_iter().map(|(name, value)| [format!("  {name}"), value]))?;
    writeln!(out, "\nEvidence")?;
    for line in &finding.evidence {
        writeln!(out, "  {}", printable(line))?;
    }
    writeln!(out, "\nNext\n  {}", explanation.advice)?;
    explanation.command.iter().try_for_each(|command| writeln!(out, "\n  {}", printable(command)))
}

fn facts(explanation: &Explanation) -> Vec<(&'static str, String)> {
    let Explanation { stored, log_start_now, permalink, .. } = explanation;
    let finding = &stored.finding;
    let isolation = match finding.isolation {
        Isolation::ReadCommitted => "read_committed",
        Isolation::ReadUncommitted => "read_uncommitted",
    };
    let recoverable = match log_start_now.filter(|start| *start > finding.from) {
        _ if !finding.recoverable => "no".into(),
        None => "yes, until retention takes them".into(),
        Some(start) if finding.to.is_some_and(|to| start >= to) => format!("no longer: the log now starts at {start}"),
        Some(start) => format!("in part: the log now starts at {start}"),
    };
    let again = format!("{} times, last at {}", finding.occurrences, text::time(finding.last_time));
    let note = stored.acknowledgement.as_ref().map(|given| format!("{} {}", text::time(given.time), given.note));
    let facts = [
        (
            "Finding",
            Some(format!(
                "{}: {}, {}, {}",
                finding.id,
                finding.kind.label(),
                finding.verdict.label(),
                text::state(stored)
            )),
        ),
        ("Found", Some(text::time(finding.time))),
        ("Happened", (finding.occurrences > 1).then_some(again)),
        ("Group", Some(finding.group.to_string()).filter(|group| !group.is_empty())),
        ("Client", Some(format!("{} on {}, {isolation}", finding.client_id, finding.client_host))),
        ("Principal", finding.principal.as_deref().map(str::to_owned)),
        ("Partition", Some(format!("{}-{}", finding.topic, finding.partition))),
        ("Topic id", finding.topic_id.clone()),
        ("Offsets", Some(text::range(finding.from, finding.to))),
        ("Records", Some(text::records(finding.records_min, finding.records_max))),
        ("Written", Some(text::window(finding.after, finding.before))),
        ("Recoverable", Some(recoverable)),
        ("Acknowledged", note),
        ("Page", Some(permalink.clone())),
    ];
    facts.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::loss;

    #[test]
    fn a_rewind_is_not_offered_for_recovery() {
        let offered = |kind| is_worth_reading(&Finding { kind, recoverable: true, ..loss("a", 0) });
        assert_eq!([Kind::ResetSkip, Kind::Rewind].map(offered), [true, false]);
    }
}
