//! What became of one offset: who wrote it, whether it is still there, and who has had it.

use super::finding::{Kind, Verdict};
use super::log::history::Stretch;
use super::partition::Consumer;
use super::pipeline::core::Ledger;
use super::view::{Held, Outcome, Trace, TracedConsumer};
use crate::event::{Name, Offset};

/// Past this, the consumers that have lost it are still listed.
const CONSUMERS_MAX: usize = 1000;

impl Ledger {
    pub fn trace(&self, topic: &Name, number: u32, offset: Offset) -> Trace {
        let mut trace = Trace { topic: topic.clone(), partition: number, offset, ..Trace::default() };
        let Some((topic, partition)) =
            self.topics.by_name.get(topic).and_then(|topic| Some((topic, topic.partitions.get(&number)?)))
        else {
            trace.unsure.push("no traffic of this partition has passed".to_owned());
            return trace;
        };
        let log = &partition.log;
        trace.in_log = match (log.start(), log.end()) {
            _ if topic.about.is_missing => Some(false),
            (Some(start), _) if offset < start => Some(false),
            (Some(_), Some(end)) if !log.is_start_refuted => Some(offset < end),
            _ => None,
        };
        let stretches = log.history.stretches();
        let stretch = stretches.iter().find(|stretch| (stretch.from..stretch.to()).contains(&offset));
        trace.content = match stretch {
            Some(stretch) if !stretch.is_uniform() => {
                let (from, to, records) =
                    (stretch.from, stretch.to(), u64::from(stretch.records) + u64::from(stretch.undecided));
                trace
                    .unsure
                    .push(format!("history has been merged: {records} of the offsets in [{from}, {to}) held a record"));
                Held::Unknown
            }
            Some(Stretch { records: 1.., .. }) => Held::Record,
            Some(Stretch { undecided: 1.., .. }) => Held::Transactional,
            Some(Stretch { aborted: 1.., .. }) => Held::Aborted,
            Some(_) => Held::NoRecord,
            None => {
                trace.unsure.push("no batch at this offset has passed, or it has been forgotten".to_owned());
                Held::Unknown
            }
        };
        let runs: Vec<_> = log.writes.overlapping(offset..offset.saturating_add(1)).collect();
        let exact = runs.iter().find(|run| run.is_exact());
        trace.written_by =
            exact.map_or(&runs[..], std::slice::from_ref).iter().map(|run| run.writer.client.id.clone()).collect();
        trace.written_by.sort_unstable();
        trace.written_by.dedup();
        if exact.is_none() && !runs.is_empty() {
            trace.unsure.push(
                "its neighbours' writers have been merged, so it is one of these, or one that went round the proxy"
                    .to_owned(),
            );
        }
        for entry in
            partition.account.0.iter().filter(|entry| entry.kind == Kind::Vanished && entry.range.contains(&offset))
        {
            trace.unsure.push(format!("an earlier record at this offset has vanished: see finding {}", entry.id));
        }
        for consumer in partition.consumers.values() {
            let (traced, is_merged) = outcome(consumer, offset, trace.in_log);
            if trace.consumers.len() < CONSUMERS_MAX || traced.outcome == Outcome::Lost {
                trace
                    .unsure
                    .extend(is_merged.then(|| format!("what {} was served there has been merged", traced.consumer)));
                trace.consumers.push(traced);
            }
        }
        if partition.consumers.len() > trace.consumers.len() {
            trace
                .unsure
                .push(format!("{} more consumers are not listed", partition.consumers.len() - trace.consumers.len()));
        }
        trace
    }
}

/// The second says that bounded history is why it is unknown.
fn outcome(consumer: &Consumer, offset: Offset, in_log: Option<bool>) -> (TracedConsumer, bool) {
    let claim = &consumer.claim;
    let entries = consumer
        .account
        .0
        .iter()
        .filter(|entry| (entry.is_skip || entry.kind == Kind::Unreachable) && entry.range.contains(&offset));
    let entry = entries.max_by_key(|entry| entry.verdict);
    let stands_at = claim.position.map(|position| position.next).or(claim.current_commit().map(|commit| commit.offset));
    let is_merged = offset < claim.reads.merged_below && claim.reads.contains(offset);
    let outcome = match entry {
        Some(entry) if entry.verdict == Verdict::Loss => Outcome::Lost,
        None if claim.reads.contains(offset) && !is_merged => Outcome::Delivered,
        None if stands_at.is_some_and(|at| at <= offset)
            && (in_log != Some(false) || Some(offset) >= claim.position.and_then(|position| position.end)) =>
        {
            Outcome::Pending
        }
        _ => Outcome::Unknown,
    };
    let (name, owner) = (claim.who.consumer.clone(), claim.who.owner.clone());
    (
        TracedConsumer { consumer: name, owner, outcome, finding: entry.map(|entry| entry.id.to_string()) },
        is_merged && entry.is_none(),
    )
}
