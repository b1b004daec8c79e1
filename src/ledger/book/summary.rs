//! One sentence for the person on call.

use crate::ledger::finding::{Finding, Kind, Verdict, unnamed};

pub(super) fn of(finding: &Finding) -> String {
    let ending = finding.doubts.first().map_or_else(|| advice(finding), |doubt| doubt.reason());
    format!("{}; {ending}.", what_happened(finding))
}

fn what_happened(finding: &Finding) -> String {
    let Finding { consumer, client_id, client_host, group, topic, partition, from, .. } = finding;
    let client = format!("client {client_id:?} at {client_host}");
    let who = match consumer {
        _ if consumer == group => format!("group {group:?}"),
        _ if *consumer == unnamed(client_id, client_host) => client.clone(),
        _ => format!("consumer {consumer:?}"),
    };
    let place = format!("{topic}-{partition}");
    let offsets = match finding.to {
        Some(to) if to == from + 1 => format!("offset {from}"),
        Some(to) => format!("offsets {from} to {}", to.saturating_sub(1)),
        None => format!("offsets from {from} on"),
    };
    let records = format!("{} ({offsets})", records(finding));
    let commit = if finding.polled { "A commit".to_owned() } else { format!("A commit by {client}") };
    match (finding.kind, finding.verdict) {
        (Kind::Expired | Kind::PastEnd, _) if finding.to.is_none() => {
            format!("The leader of {place} refuses {who} offset {from}")
        }
        (Kind::Expired, _) => format!("Retention or DeleteRecords removed {records} of {place} before {who} read them"),
        (Kind::ResetSkip, _) => format!("An offset reset took {who} past {records} of {place}"),
        (Kind::Unreachable, _) => format!("The leader of {place} refuses {who} {records} that it claims to hold"),
        (Kind::Hole, _) => format!("Responses to {who} for {place} leave out {records}"),
        (Kind::Truncated, _) => format!("The log of {place} was cut back and lost {records} that {who} had read"),
        (Kind::Recreated, Verdict::Notice) if !finding.recoverable => {
            format!("Topic {topic} was recreated under {who}")
        }
        (Kind::Recreated, _) if finding.recoverable => {
            format!(
                "Topic {topic} was recreated, and {who} kept its old offset and skipped {records} of the new {place}"
            )
        }
        (Kind::Recreated, _) => format!("Topic {topic} was recreated before {who} read {records} of the old {place}"),
        (Kind::Jump, Verdict::Notice) => format!("A choice of {client} moved {who} forward over {records} of {place}"),
        (Kind::Jump, _) => format!("With no reset, {who} moved forward over {records} of {place}"),
        (Kind::PastEnd, _) => {
            format!("The log of {place} ends at {from}, but {who} asked for offset {}", finding.to.unwrap_or(*from))
        }
        (Kind::Rewind, _) => format!("{commit} moved {who} back over {records} of {place}"),
        (Kind::Vanished, _) => format!("The log of {place} lost {records} that had been acknowledged to {who}"),
        (Kind::Rejected, _) if finding.acks.is_some() => {
            format!("The leader of {place} refused {} of {who} for good", self::records(finding))
        }
        (Kind::Rejected, _) => format!("Share {who} gave up on {records} of {place}"),
        (Kind::Blocked, _) => {
            let transaction = finding
                .transactional_id
                .as_ref()
                .map_or("An open transaction".to_owned(), |id| format!("The open transaction of {id:?}"));
            let verb = if finding.ended.is_some() { "held" } else { "holds" };
            format!("{transaction} {verb} back {records} of {place} from read_committed consumers")
        }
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
        (Kind::Recreated, Verdict::Notice) if finding.polled => "its commit went with the old topic",
        (Kind::Recreated, Verdict::Notice) if !finding.recoverable => {
            "it did not carry its old offset into the new topic"
        }
        (Kind::Rewind, _) => "expect it to process them again",
        (Kind::Blocked, _) if finding.ended.is_some() => "it has ended",
        (Kind::Blocked, _) => "have its producer commit or abort it",
        (Kind::Rejected, _) if finding.acks.is_some() => "ask its owners what became of them",
        (Kind::Rejected, _) => "they are still in the log, and the group will not get them again",
        (Kind::Vanished, _) if finding.acks == Some(1) => "write them again, and use acks=all",
        (Kind::Vanished, _) => "write them again, and look for an unclean election or a lost disk",
        (Kind::Jump, _) if finding.recoverable => "if that was not meant, recover them before retention takes them",
        _ if finding.recoverable => "they are still in the log, so recover them before retention takes them",
        (Kind::Expired, Verdict::Notice) => "it had been served them before, or only browses",
        (Kind::Unreachable, _) => "check tiered storage and its metadata topic",
        (Kind::Hole, _) => "the topic is not compacted, so look for a lost or corrupt segment file",
        (Kind::Truncated, _) => "look for an unclean leader election, and reconcile what the consumer made of them",
        _ => "they are gone from Kafka, so replay them from their source",
    }
}
