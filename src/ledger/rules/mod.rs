//! The detection rules. Each file adds those of one concern to [`Scene`].

mod attribution;
mod commits;
mod episodes;
mod fetch;
mod handed;
mod holds;
mod holes;
mod jumps;
mod outcomes;
mod positions;
mod quiet_resets;
mod recreation;
mod rescue;
mod returns;
mod second_thoughts;
mod shrinking;
mod tails;
mod truncation;
mod twins;
mod watermarks;

use std::time::Duration;

pub(super) use commits::CommitSource;
pub(super) use fetch::Fetcher;
pub(super) use handed::{HANDED_TTL, is_query_current};
pub(super) use rescue::Purpose;

use super::context::{Context, Row};
use super::report::book::Draft;
use super::report::{Report, Strength, ground_to_think_empty};
use super::state::history::Count;
use super::state::log::Log;
use super::state::partition::{Partition, Revisit, Trigger};
use super::state::push_bounded;
use super::state::topics::TopicFacts;
use super::{Finding, Kind, Verdict};
use crate::event::{Timestamp, TopicId};

/// How long after an answer a Fetch still counts as following from it.
pub(super) const JUST_NOW: Duration = Duration::from_secs(60);
const REVISITS_MAX: usize = 16;

/// One partition, with all that its rules may read and change.
pub(super) struct Scene<'a> {
    pub topic: &'a mut TopicFacts,
    pub number: u32,
    pub partition: &'a mut Partition,
    pub context: &'a mut Context,
}

impl Scene<'_> {
    pub(super) fn touch(&mut self) {
        self.context.mark_unsaved(&mut self.partition.unsaved, || Row::Partition(self.topic.name.clone(), self.number));
    }

    /// For a change whose loss in a crash could make a wrong finding.
    fn touch_urgently(&mut self) {
        self.touch();
        self.context.wish_checkpoint();
    }

    /// Weighs a report against this log. Returns the finding's id, unless the range is known to hold no record.
    fn report(&mut self, report: Report) -> Option<String> {
        let end = report.range.end;
        let goes_on_as_loss = !report.is_new_occurrence && report.strength == Strength::Loss;
        let mut draft = self.draft(report, &self.partition.log, self.topic.id)?;
        if goes_on_as_loss {
            self.context.book.uphold(&mut draft);
        }
        let has_before = self.partition.log.timestamp_from(end).is_some_and(|(at, _)| at == end);
        let wants_before = !has_before && draft.finding.verdict == Verdict::Loss && draft.finding.to.is_some();
        let id = self.enter(draft);
        if wants_before {
            self.revisit(&id, Trigger::BatchAt(end));
        }
        Some(id)
    }

    fn draft(&self, report: Report, log: &Log, topic_id: Option<TopicId>) -> Option<Draft> {
        let range = report.range.clone();
        let is_skipless_notice = report.kind == Kind::Recreated && report.strength == Strength::Notice;
        let count =
            if is_skipless_notice { Count::default() } else { log.history.count(range.clone(), report.who.isolation) };
        if count.max == 0 && !is_skipless_notice {
            return None;
        }
        let is_thinned_out = self.topic.is_compacted() || !self.partition.holes.is_empty();
        let (verdict, doubt) = match report.strength {
            Strength::Notice => (Verdict::Notice, None),
            Strength::Suspect(doubt) => (Verdict::Suspect, Some(doubt)),
            Strength::Loss => match ground_to_think_empty(&report, count, log, is_thinned_out) {
                None => (Verdict::Loss, None),
                doubt => (Verdict::Suspect, doubt),
            },
        };
        let to = (!report.is_open_ended).then_some(range.end);
        let (time, groups_of_twins) = (self.context.now.to_timestamp(), self.groups_of_twins(&report.who));
        let instant = |millis: Timestamp| jiff::Timestamp::from_millisecond(millis).ok();
        let finding = Finding {
            id: String::new(),
            time,
            last_time: time,
            kind: report.kind,
            verdict,
            recoverable: report.recoverable,
            client_id: report.who.client.id,
            client_host: report.who.client.host,
            group: report.who.group.unwrap_or_default(),
            principal: report.who.principal,
            isolation: report.who.isolation,
            cluster: self.context.cluster.clone(),
            topic: self.topic.name.clone(),
            topic_id: topic_id.map(|id| id.to_string()),
            partition: self.number,
            from: range.start,
            to,
            records_min: count.min,
            records_max: count.max,
            after: report.after.or(log.timestamp_below(range.start).map(|(_, millis)| millis)).and_then(instant),
            before: to.and_then(|to| log.timestamp_from(to)).and_then(|(_, millis)| instant(millis)),
            log_start: log.start(),
            log_end: log.end(),
            occurrences: 1,
            summary: String::new(),
            evidence: report.evidence,
            withdrawn: false,
            aliases: Vec::new(),
            records_saved: report.records_saved,
        };
        let may_lack_topic_id = self.topic.former_ids.is_empty();
        Some(Draft { finding, doubt, is_new_occurrence: report.is_new_occurrence, may_lack_topic_id, groups_of_twins })
    }

    fn enter(&mut self, draft: Draft) -> String {
        self.touch();
        self.context.book.enter(draft, self.context.settings.limits.findings)
    }

    fn revisit(&mut self, finding: &str, when: Trigger) {
        let revisits = &mut self.partition.revisits;
        let is_alike = |other: &Trigger| std::mem::discriminant(other) == std::mem::discriminant(&when);
        revisits.retain(|revisit| revisit.finding != finding || !is_alike(&revisit.when));
        if revisits.len() >= REVISITS_MAX
            && let Some(at) = revisits.iter().position(|revisit| matches!(revisit.when, Trigger::BatchAt(_)))
        {
            // A missing timestamp matters less than a missing withdrawal.
            revisits.remove(at);
        }
        push_bounded(revisits, Revisit { finding: finding.to_owned(), when }, REVISITS_MAX);
    }

    fn take_revisits(&mut self, is_due: impl Fn(&Trigger) -> bool) -> Vec<Revisit> {
        let due: Vec<Revisit> = self.partition.revisits.extract_if(.., |revisit| is_due(&revisit.when)).collect();
        if !due.is_empty() {
            self.touch();
        }
        due
    }
}
