//! One sentence for the person on call.

use super::Doubt;
use crate::ledger::{Finding, Kind, Verdict};

pub(super) fn of(finding: &Finding, doubt: Option<Doubt>) -> String {
    let what = what_happened(finding);
    // A doubt about one part is none about a finding that is a loss as a whole.
    match doubt.filter(|_| finding.verdict == Verdict::Suspect) {
        Some(doubt) => format!("{what}; {}.", reason(doubt)),
        None => format!("{what}; {}.", advice(finding)),
    }
}

fn what_happened(finding: &Finding) -> String {
    let Finding { client_id, client_host, group, topic, partition, from, .. } = finding;
    let client = format!("client {client_id:?} at {client_host}");
    let who = if group.is_empty() { client.clone() } else { format!("group {group:?}") };
    let place = format!("{topic}-{partition}");
    let offsets = match finding.to {
        Some(to) if to == from + 1 => format!("offset {from}"),
        Some(to) => format!("offsets {from} to {}", to.saturating_sub(1)),
        None => format!("offsets from {from} on"),
    };
    let records = format!("{} ({offsets})", records(finding));
    let position = finding.to.unwrap_or(*from);
    match (finding.kind, finding.verdict) {
        (Kind::Expired, _) => format!("Retention or DeleteRecords removed {records} of {place} before {who} read them"),
        (Kind::ResetSkip, _) => format!("An offset reset took {who} past {records} of {place}"),
        (Kind::Unreachable, _) => format!("The leader of {place} refuses {who} {records} that it claims to hold"),
        (Kind::Hole, _) => format!("Responses for {place} leave out {records}, first to {who}"),
        (Kind::Truncated, _) => format!("The log of {place} was cut back and lost {records} already served to {who}"),
        (Kind::Recreated, Verdict::Notice) => format!("Topic {topic} was recreated under {who}"),
        (Kind::Recreated, _) if finding.recoverable => {
            format!(
                "Topic {topic} was recreated, and {who} kept its old offset and skipped {records} of the new {place}"
            )
        }
        (Kind::Recreated, _) => format!("Topic {topic} was recreated before {who} read {records} of the old {place}"),
        (Kind::Jump, Verdict::Notice) => format!("A commit by {client} moved {who} forward over {records} of {place}"),
        (Kind::Jump, _) => format!("With no reset, {who} moved forward over {records} of {place}"),
        (Kind::PastEnd, _) => format!("The log of {place} ends at {from}, but {who} asked for offset {position}"),
        (Kind::Rewind, _) => format!("A commit by {client} moved {who} back over {records} of {place}"),
    }
}

fn records(finding: &Finding) -> String {
    let noun = if finding.records_max == 1 { "record" } else { "records" };
    match (finding.records_min, finding.records_max) {
        (min, max) if min == max => format!("{max} {noun}"),
        (0, max) => format!("up to {max} {noun}"),
        (min, max) => format!("{min} to {max} {noun}"),
    }
}

fn advice(finding: &Finding) -> &'static str {
    match (finding.kind, finding.verdict) {
        (Kind::Recreated, Verdict::Notice) => "it did not carry its old offset into the new topic",
        (Kind::Rewind, _) => "expect it to process them again",
        (Kind::Jump, _) => "if that was not meant, recover them before retention takes them",
        _ if finding.recoverable => "they are still in the log, so recover them before retention takes them",
        (Kind::Unreachable, _) => "check tiered storage and its metadata topic",
        (Kind::Hole, _) => "the topic is declared delete-only, so look for a lost or corrupt segment file",
        (Kind::Truncated, _) => "look for an unclean leader election, and reconcile what the consumer made of them",
        _ => "they are gone from Kafka, so replay them from their source",
    }
}

fn reason(doubt: Doubt) -> &'static str {
    match doubt {
        Doubt::MaybeMarkers => "the range may have held only transaction markers",
        Doubt::MaybeAborted => "the range may have held only aborted transactions",
        Doubt::MaybeCompacted => "compaction may have emptied the range before",
        Doubt::UnknownCleanupPolicy => {
            "that is harmless only under compaction, so declare the topic compacted or delete-only"
        }
        Doubt::WantedOldest => "this was its first Fetch, so it may only have asked for the oldest records",
        Doubt::Seek => "a deliberate seek looks the same, so ask its owners",
        Doubt::Remembered => "its position is only remembered, so it may have read them without the proxy",
        Doubt::WasBlind => "gapwatch missed some traffic in between, so it may have read them after all",
        Doubt::MaybeAnotherClient => {
            "it went on with another connection, which may be that of another consumer with this host and client id"
        }
        Doubt::MaybeReadAnew => "its client or its group may have read them in the new topic already",
        Doubt::MaybeRecreated => "look for a truncation, a recreated topic or an offset from another cluster",
        Doubt::UnsureOfTopic => "it fetches by name, so the wire does not show when the topic changed under it",
    }
}
