//! What answers to producers show: the log's bounds and contents, who wrote what, and writes that have vanished.

use std::sync::Arc;

use super::core::Ledger;
use super::place::{Place, facts, setting};
use crate::event::{Acks, Batch, Isolation, Offset, Produce, ProduceOutcome, Produced, TopicRef, TransactionEnd};
use crate::ledger::book::draft::{Draft, instant};
use crate::ledger::claim::facts::Stamp;
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::finding::{Kind, Verdict, fact};

use crate::ledger::log::cut::Cut;
use crate::ledger::log::history::Stretch;
use crate::ledger::log::transactions::Written;
use crate::ledger::log::writes::{Run, Writer};

/// Runs of writes, over all partitions, and the least and the most that one partition may have.
const RUNS: usize = 1 << 20;
const RUNS_OF_A_PARTITION: (usize, usize) = (8, 1024);

impl Ledger {
    pub(in crate::ledger) fn on_produce(&mut self, stamp: Stamp<'_>, produce: &Produce) {
        let runs_max = (RUNS / self.topics.partitions.max(1)).clamp(RUNS_OF_A_PARTITION.0, RUNS_OF_A_PARTITION.1);
        for produced in &produce.topics {
            let is_accepted =
                produced.partitions.iter().any(|one| matches!(one.outcome, ProduceOutcome::Acknowledged { .. }));
            // No finding rests on a write that passes unseen, so an id that has no name yet is no blindness.
            let topic = self.topics.find_present(&produced.topic).or_else(|| match &produced.topic {
                TopicRef::Name(_) if is_accepted => self.topic(&produced.topic),
                _ => None,
            });
            for one in &produced.partitions {
                self.follow_refusals(stamp, produce, &produced.topic, one);
                match (topic, one.outcome) {
                    (Some(topic), ProduceOutcome::Acknowledged { base, log_start }) => {
                        self.see_present(topic, stamp.asked);
                        let by_id = matches!(produced.topic, TopicRef::Id(_));
                        if let Some(mut place) = self.place(topic, one.partition) {
                            place.on_acknowledged(stamp, produce, one, (base, log_start), by_id, runs_max);
                        }
                    }
                    (Some(topic), ProduceOutcome::Moved { leader, epoch }) => {
                        self.see_leader(topic, one.partition, Some(leader), Some(epoch), stamp.answered);
                    }
                    _ => {}
                }
            }
        }
    }
}

impl Place<'_> {
    fn on_acknowledged(
        &mut self,
        stamp: Stamp<'_>,
        produce: &Produce,
        produced: &Produced,
        (base, log_start): (Offset, Option<Offset>),
        by_id: bool,
        runs_max: usize,
    ) {
        let Batch { records, timestamp, is_transactional, .. } = produced.batch;
        let range = base..base.saturating_add(records.into());
        if !by_id && self.about.may_predate_recreation(stamp.asked) {
            return;
        }
        let writer = self.writer(stamp, produce, &produced.batch);
        let next_sequence = produced.batch.sequence.map(|first| first.wrapping_add(records));
        let run = Run {
            writer,
            range: range.clone(),
            records: records.into(),
            written: [timestamp; 2],
            next_sequence,
            at: stamp.answered,
        };
        if self.has_just_lost_leadership(stamp) {
            return self.on_acknowledged_by_deposed(run, runs_max);
        }
        // The Metadata that named it may have passed another replica.
        self.see_leader(stamp);
        let log = &self.partition.log;
        if Some(base) < log.end().max(Some(log.writes.end())) && records > 0 {
            match log.change_by_acknowledgement(self.site(stamp.peer.broker, stamp.asked, by_id), &run) {
                Some(change) => self.apply_change(change),
                // An idempotent retry gets the offsets of its first attempt.
                None if log
                    .writes
                    .overlapping(range.clone())
                    .any(|known| known.writer.producer.is_some() && known.writer.producer == run.writer.producer) =>
                {
                    return;
                }
                None => {}
            }
        }
        // A retry's answer has the log start of its own time, so this holds for it too.
        self.see_bounds(stamp, log_start, None);
        let log = &self.partition.log;
        // A consumer may have passed the offsets that a leader has shown while this answer was on its way.
        let shown = base..range.end.min(log.end.map(|end| end.offset).max(log.start()).unwrap_or(0));
        let news = Some(shown).filter(|shown| self.partition.may_need_recount(shown));
        let log = &mut self.partition.log;
        if records > 0 {
            log.see_end_at_least(range.end, stamp.answered);
            let stretch = Stretch::empty(range.clone());
            log.history.learn([if is_transactional {
                Stretch { undecided: records, ..stretch }
            } else {
                Stretch { records, ..stretch }
            }]);
            log.timestamps.note(range.end - 1, timestamp, stamp.answered);
            let producer = run.writer.producer.filter(|_| is_transactional);
            log.writes.add(run, runs_max);
            if let Some((producer, producer_epoch)) = producer {
                let (transactional_id, since) = (produce.transactional_id.clone(), stamp.answered);
                // What was open at a lapse may have ended unseen, and is no part of this transaction.
                let open_since = self.intake.transactions.open_since(producer);
                log.transactions
                    .written
                    .retain(|open| open.producer != producer || open_since.is_some_and(|since| since <= open.since));
                self.write_in_transaction(Written {
                    producer,
                    producer_epoch,
                    transactional_id,
                    range,
                    records: records.into(),
                    since,
                });
            }
            self.touch_log();
        }
        if let Some(range) = news {
            self.recount(range);
        }
        self.review_for_bounds();
        self.bound_history();
    }

    pub(in crate::ledger) fn write_in_transaction(&mut self, written: Written) {
        let (producer, since) = ((written.producer, written.producer_epoch), written.since);
        if self.partition.log.transactions.write(written) {
            let (partition, max) = ((self.about.name.clone(), self.number), self.intake.settings.limits.sessions);
            self.intake.transactions.note_write(producer, partition, max, since);
        }
    }

    /// Its batch is in the log if it was copied in time. If the new leader has given those offsets away, it was not.
    fn on_acknowledged_by_deposed(&mut self, run: Run, runs_max: usize) {
        let is_anothers = |known: &&Run| {
            known.is_exact()
                && known.writer.broker != run.writer.broker
                && (run.writer.producer.is_none() || known.writer.producer != run.writer.producer)
        };
        let writes = &mut self.partition.log.writes;
        let elected_at = self.about.leaders.get(&self.number).map(|leader| leader.changed_at);
        if writes.overlapping(run.range.clone()).filter(is_anothers).any(|known| Some(known.at) >= elected_at) {
            let proof = format!("the new leader has acknowledged offset {} to another batch", run.range.start);
            self.report_runs(run.range.start, &[run], Doubts::NONE, &proof);
        } else if run.records > 0 && writes.overlapping(run.range.clone()).next().is_none() {
            writes.add(run, runs_max);
        }
    }

    fn writer(&self, stamp: Stamp<'_>, produce: &Produce, batch: &Batch) -> Arc<Writer> {
        let (peer, epoch) =
            (stamp.peer, self.about.leaders.get(&self.number).and_then(|leader| leader.epoch_of(stamp.peer.broker)));
        let producer = batch.producer.map(|id| (id, batch.producer_epoch));
        let is_same = |known: &Writer| {
            (known.producer, known.acks, known.broker, known.epoch) == (producer, produce.acks, peer.broker, epoch)
                && (&known.client, &known.principal, &known.transactional_id)
                    == (&peer.client, &peer.principal, &produce.transactional_id)
        };
        self.partition.log.writes.share(is_same).unwrap_or_else(|| {
            let (client, principal, transactional_id) =
                (peer.client.clone(), peer.principal.clone(), produce.transactional_id.clone());
            Arc::new(Writer {
                client,
                principal,
                transactional_id,
                acks: produce.acks,
                producer,
                broker: peer.broker,
                epoch,
            })
        })
    }

    /// Its records are decided, if no other producer's lie between them.
    pub(super) fn end_transaction(&mut self, end: TransactionEnd) {
        let log = &mut self.partition.log;
        let Some(written) = log.transactions.end(end.producer) else { return };
        if let Ok(records) = u32::try_from(written.records)
            && written.records == written.range.end - written.range.start
        {
            let stretch = Stretch::empty(written.range);
            log.history.learn([if end.committed {
                Stretch { records, ..stretch }
            } else {
                Stretch { aborted: records, ..stretch }
            }]);
        }
        if log.transactions.stall.is_none() {
            self.end_stall();
        }
        self.touch_log();
    }

    pub(super) fn report_vanished(&mut self, cut: &Cut) {
        let (at, writes) = (cut.divergence.at, &mut self.partition.log.writes);
        let leader = self.about.leaders.get(&self.number);
        let gone = writes.cut(at, |run| cut.takes(run, leader.and_then(|leader| leader.node)));
        // These stay on record, since the next acknowledgement or read of their offsets can settle it.
        let may_be_gone = |run: &&Run| cut.may_take(run, leader.map(|leader| leader.changed_at));
        let unsure: Vec<Run> = writes.overlapping(at..Offset::MAX).filter(may_be_gone).cloned().collect();
        let doubts = Doubts::NONE.with_if(cut.may_be_recreated, Doubt::TopicIdentity);
        self.report_runs(at, &gone, doubts, &cut.proof);
        self.report_runs(at, &unsure, doubts.with(Doubt::Overlap), &cut.proof);
    }

    /// One finding for each writer, of what its runs hold from `at` on.
    fn report_runs(&mut self, at: Offset, runs: &[Run], doubts: Doubts, proof: &str) {
        let sender = |run: &Run| {
            (
                run.writer.client.clone(),
                run.writer.principal.clone(),
                run.writer.transactional_id.clone(),
                run.writer.acks,
            )
        };
        let mut senders = Vec::new();
        for first in runs {
            if senders.contains(&sender(first)) {
                continue;
            }
            senders.push(sender(first));
            let own = || runs.iter().filter(|run| sender(run) == sender(first));
            let (Some(from), Some(last)) = (own().map(|run| run.range.start.max(at)).min(), own().next_back()) else {
                continue;
            };
            let writer = &first.writer;
            let who = self.intake.name(
                &writer.client,
                writer.principal.as_ref(),
                None,
                &self.about.name,
                Isolation::ReadUncommitted,
            );
            let verdict = if doubts == Doubts::NONE { Verdict::Loss } else { Verdict::Suspect };
            let mut draft = Draft::new(Kind::Vanished, verdict, &who, from..last.range.end, setting(facts!(self)));
            let finding = &mut draft.finding;
            for (least, most) in own().map(|run| run.records_from(at)) {
                (finding.records_min, finding.records_max) = (finding.records_min + least, finding.records_max + most);
            }
            let below =
                self.partition.log.timestamps.below(from).map(|(_, millis)| millis).filter(|_| first.range.start < at);
            (finding.after, finding.before) = (instant(first.written[0].max(below)), instant(last.written[1]));
            (finding.transactional_id, finding.acks) =
                (writer.transactional_id.clone(), Some(acks_number(writer.acks)));
            finding.doubts = doubts.to_vec();
            let broker = writer.broker.map_or("the leader".to_owned(), |node| format!("broker {node}"));
            finding.evidence = vec![
                fact(last.at, format_args!("{broker} had acknowledged its writes up to offset {}", last.range.end)),
                fact(self.now, format_args!("{proof}")),
            ];
            self.enter_for_partition(draft);
        }
    }
}

pub(super) fn acks_number(acks: Acks) -> i16 {
    match acks {
        Acks::Leader => 1,
        Acks::All => -1,
    }
}
