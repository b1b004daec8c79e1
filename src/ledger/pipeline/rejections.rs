//! Writes that a broker refuses for good. Each waits a while, since its producer may split it or try again.

use super::core::{Ledger, RefusedWrite};
use super::produce::acks_number;
use crate::event::{Isolation, Produce, ProduceOutcome, Produced, TopicRef};
use crate::ledger::book::draft::{Draft, Setting, instant};
use crate::ledger::claim::facts::Stamp;
use crate::ledger::finding::{Kind, Verdict, fact};
use crate::ledger::intake::topics::About;
use crate::ledger::log::Log;
use crate::ledger::timing::RIPENING;
use crate::ledger::view::RejectedTally;

/// Past this, the oldest counts at once.
const WAITING_MAX: usize = 1024;

impl Ledger {
    pub(super) fn follow_refusals(
        &mut self,
        stamp: Stamp<'_>,
        produce: &Produce,
        topic: &TopicRef,
        produced: &Produced,
    ) {
        let error = match produced.outcome {
            ProduceOutcome::Refused { error } => Some(error),
            ProduceOutcome::Acknowledged { .. } if !self.refused_writes.is_empty() => None,
            _ => return,
        };
        let topic = match topic {
            TopicRef::Name(name) => name.clone(),
            id => match self.topics.find(id) {
                Some(topic) => self.topics.by_name[topic].about.name.clone(),
                None => return,
            },
        };
        let (peer, batch) = (stamp.peer, produced.batch);
        // The pieces of a split batch keep their records' timestamps. One record that is too large cannot be helped.
        let is_part_of = |refused: &&mut RefusedWrite| {
            let may_split = refused.records > 1 || refused.error != "MESSAGE_TOO_LARGE";
            (refused.partition, &refused.topic, &refused.peer.client) == (produced.partition, &topic, &peer.client)
                && may_split
                && refused.at <= stamp.asked
                && batch.records <= refused.records
                && batch.timestamp <= refused.timestamp
        };
        if let Some(refused) = self.refused_writes.iter_mut().rfind(is_part_of) {
            refused.records -= batch.records;
        }
        let Some(error) = error else { return };
        self.refused_writes.push_back(RefusedWrite {
            peer: peer.clone(),
            topic,
            partition: produced.partition,
            error,
            records: batch.records.max(1),
            timestamp: batch.timestamp,
            acks: produce.acks,
            transactional_id: produce.transactional_id.clone(),
            at: stamp.answered,
        });
        self.count_rejections();
    }

    pub(super) fn count_rejections(&mut self) {
        while let Some(refused) = self.refused_writes.front()
            && (self.refused_writes.len() > WAITING_MAX || !self.now.is_within(RIPENING, refused.at))
            && let Some(refused) = self.refused_writes.pop_front()
        {
            if refused.records > 0 {
                self.report_rejection(refused);
            }
        }
    }

    /// A producer that may not write has no claim to state in the ledger, so the finding needs none.
    fn report_rejection(&mut self, refused: RefusedWrite) {
        let RefusedWrite { peer, topic, partition, error, records, .. } = refused;
        let who = self.intake.name(&peer.client, peer.principal.as_ref(), None, &topic, Isolation::ReadUncommitted);
        let unknown = About { name: topic.clone(), ..About::default() };
        let about = self.topics.by_name.get(&topic).map_or(&unknown, |topic| &topic.about);
        let setting =
            Setting { cluster: self.intake.cluster.as_ref(), about, partition, log: &Log::default(), now: self.now };
        let mut draft = Draft::new(Kind::Rejected, Verdict::Notice, &who, 0..0, setting);
        let total = self.book.find(&draft).map_or(0, |known| known.records_max) + u64::from(records);
        let finding = &mut draft.finding;
        (finding.records_min, finding.records_max) = (total, total);
        (finding.after, finding.before) = (instant(refused.timestamp), instant(refused.timestamp));
        (finding.transactional_id, finding.acks) = (refused.transactional_id, Some(acks_number(refused.acks)));
        finding.evidence = vec![fact(refused.at, format_args!("a batch of {records} was answered {error}"))];
        let client_id = finding.series_client_id().clone();
        self.book.enter(draft, self.intake.settings.limits.findings);
        self.agenda.rejected.push(RejectedTally { client_id, topic, error, records: records.into() });
    }
}
