//! `gapwatch explain`

use std::io::{self, Write};

use clap::Args;
use serde::{Deserialize, Serialize};

use super::api::{Address, Api, Query};
use super::text::{self, printable, shell_word};
use super::{Exit, Failure, arguments, holds, incidents, write_json};
use crate::event::{Isolation, Offset};
use crate::incident::{Detail, ID_PREFIX};
use crate::ledger::{Finding, Kind};
use crate::store::StoredFinding;

#[derive(Debug, Args)]
#[command(after_help = "Exit codes: 0 explained, 2 wrong usage, 3 gapwatch did not answer, 4 no such id")]
pub struct Arguments {
    /// The id of an incident or a finding, or its link on the page
    #[arg(value_parser = arguments::link)]
    id: arguments::Link,
    /// Only this consumer's part of an incident
    #[arg(long, value_name = "NAME")]
    consumer: Option<String>,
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
    /// The command that brings the records back, while the log may have them, or that aborts a transaction.
    command: Option<String>,
    permalink: String,
}

#[derive(Default, Deserialize)]
struct Picture {
    log_start: Option<Offset>,
}

/// How a printed command reaches the brokers.
#[derive(Default, Deserialize)]
struct Brokers {
    bootstrap: String,
    upstream_tls: bool,
}

#[derive(Serialize)]
struct IncidentExplanation {
    #[serde(flatten)]
    detail: Detail,
    command: Option<String>,
}

pub(super) fn run(arguments: &Arguments, out: &mut dyn Write) -> Result<Exit, Failure> {
    let (api, id) = (arguments.address.open()?, &arguments.id.id);
    if id.starts_with(ID_PREFIX) {
        return explain_incident(arguments, &api, out);
    }
    let stored = api.finding(id).map_err(|mut failure| {
        let holds = if failure.exit == Exit::NotFound { holds::standing(&api) } else { Vec::new() };
        if let Some(hold) = holds.iter().find(|hold| hold.id == *id) {
            failure.message = holds::describe(hold);
        }
        failure
    })?;
    let finding = &stored.finding;
    // The finding explains itself without these two, which need the ledger to be up.
    let picture: Picture = api.get(&format!("findings/{id}/picture"), &Query::new()).unwrap_or_default();
    let brokers: Brokers = api.get("status", &Query::new()).unwrap_or_default();

    let gone_below = picture.log_start.max(stored.gone_below);
    let has_expired = gone_below.zip(finding.to).is_some_and(|(start, to)| start >= to);
    let may_be_read = is_worth_reading(finding);
    let command = match finding {
        _ if finding.withdrawn => None,
        Finding { kind: Kind::Blocked, ended: None, topic, partition, from, .. } => {
            let (tool, topic) = (brokers.flags("bootstrap-server", finding), text::flag("topic", topic));
            Some(format!("kafka-transactions.sh{tool} abort{topic} --partition {partition} --start-offset {from}"))
        }
        _ => (may_be_read && !has_expired).then(|| {
            let (id, admin) = (shell_word(&finding.id), arguments.address.flags());
            format!("gapwatch recover {id}{admin}{} --output {id}.jsonl", brokers.flags("bootstrap", finding))
        }),
    };
    let advice = match finding {
        _ if finding.withdrawn => "Later traffic took this back. The evidence says why, and what stands instead.",
        _ if may_be_read && has_expired => "These records have since left the log. Replay them from their source.",
        _ => advice(finding),
    };
    let permalink = api.permalink(&finding.id);
    let explanation = Explanation { stored, log_start_now: picture.log_start, advice, command, permalink };
    if arguments.json { write_json(out, &explanation) } else { write_text(out, &explanation) }?;
    Ok(Exit::Success)
}

fn explain_incident(arguments: &Arguments, api: &Api, out: &mut dyn Write) -> Result<Exit, Failure> {
    let consumer = arguments.consumer.as_deref().or(arguments.id.consumer.as_deref());
    let detail = incidents::detail(api, &arguments.id.id, consumer)?;
    let brokers: Brokers = api.get("status", &Query::new()).unwrap_or_default();
    let Detail { incident, findings } = &detail;
    let missed = findings.iter().find(|stored| !matches!(stored.finding.kind, Kind::Rewind | Kind::Blocked));
    let command = missed.filter(|_| incident.records.records_recoverable > 0).map(|stored| {
        let (id, admin) = (shell_word(&incident.id), arguments.address.flags());
        let whose = consumer.map(|name| text::flag("consumer", name)).unwrap_or_default();
        let name = consumer.map(|name| format!("-{:.60}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")));
        let brokers = brokers.flags("bootstrap", &stored.finding);
        format!("gapwatch recover {id}{whose}{admin}{brokers} --output {id}{}.jsonl", name.unwrap_or_default())
    });
    if arguments.json {
        write_json(out, &IncidentExplanation { detail, command })?;
        return Ok(Exit::Success);
    }
    writeln!(out, "{}. They were written {}.\n", incident.title, text::replay_window(incident))?;
    incidents::write_parts(out, std::slice::from_ref(incident))?;
    incidents::notes(incident).try_for_each(|note| writeln!(out, "  {note}"))?;
    writeln!(out, "\nNext")?;
    for stored in incident.kinds.iter().filter_map(|kind| findings.iter().find(|it| it.finding.kind == *kind)) {
        writeln!(out, "  {} `gapwatch explain {}` has the evidence.", advice(&stored.finding), stored.finding.id)?;
    }
    command.iter().try_for_each(|command| writeln!(out, "\n  {command}"))?;
    Ok(Exit::Success)
}

impl Brokers {
    fn flags(&self, name: &str, finding: &Finding) -> String {
        let address = if self.bootstrap.is_empty() { "BROKER:PORT" } else { &self.bootstrap };
        let needs_login = self.upstream_tls || finding.principal.is_some();
        text::flag(name, address) + if needs_login { " --command-config client.properties" } else { "" }
    }
}

/// A rewound group's records are in the log too, but it has missed none of them, and `recover` refuses.
fn is_worth_reading(finding: &Finding) -> bool {
    match finding.kind {
        Kind::Rewind | Kind::Blocked => false,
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
        Kind::Vanished => {
            "The producer must write these records again, from its source. Prevent it with acks=all, min.insync.replicas=2 \
             and no unclean elections."
        }
        Kind::Rejected => {
            "These records are in no log. Check that the producer's application saw the error and kept them."
        }
        Kind::Blocked if finding.ended.is_some() => "The transaction has ended, and its readers go on.",
        Kind::Blocked => {
            "If the producer still runs, stop or restart it. Abort the transaction only if `kafka-transactions.sh \
             find-hanging` lists it: a live one would be left half committed."
        }
    }
}

fn write_text(out: &mut dyn Write, explanation: &Explanation) -> io::Result<()> {
    let finding = &explanation.stored.finding;
    writeln!(out, "{}\n", printable(&finding.summary))?;
    text::write_table(out, facts(explanation).into_iter().map(|(name, value)| [format!("  {name}"), value]))?;
    if !finding.doubts.is_empty() {
        writeln!(out, "\nDoubts")?;
        text::write_table(out, finding.doubts.iter().map(|it| [format!("  {}", it.label()), it.reason().into()]))?;
    }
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
    let recoverable = match stored.gone_below.max(*log_start_now).filter(|start| *start > finding.from) {
        _ if !finding.recoverable => "no".into(),
        None => "yes, until retention takes them".into(),
        Some(start) if finding.to.is_some_and(|to| start >= to) => "no longer: they have left the log".into(),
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
        ("Ended", finding.ended.map(text::time)),
        ("Polled", finding.polled.then(|| "it rests on commits and log bounds alone: no Fetch was seen".into())),
        ("Consumer", Some(finding.consumer.to_string())),
        ("Owner", Some(finding.owner.to_string()).filter(|owner| !owner.is_empty())),
        ("Group", Some(finding.group.to_string()).filter(|group| !group.is_empty())),
        ("Client", (!finding.polled).then(|| format!("{} on {}, {isolation}", finding.client_id, finding.client_host))),
        ("Transactional id", finding.transactional_id.as_deref().map(str::to_owned)),
        ("Acks", finding.acks.map(|acks| if acks < 0 { "all".into() } else { acks.to_string() })),
        ("Held up", Some(finding.readers.join(", ")).filter(|readers| !readers.is_empty())),
        ("Principal", finding.principal.as_deref().map(str::to_owned)),
        ("Partition", Some(format!("{}-{}", finding.topic, finding.partition))),
        ("Topic id", finding.topic_id.clone()),
        ("Offsets", (finding.kind != Kind::Rejected).then(|| text::range(finding.from, finding.to))),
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
