//! An open transaction that holds the last stable offset, with records behind it.

use super::place::{Place, facts, setting};
use crate::event::{Client, Isolation, Name, Offset, Time};
use crate::ledger::book::draft::Draft;
use crate::ledger::claim::facts::Facts;
use crate::ledger::cursor::Cursor;
use crate::ledger::finding::{Kind, Verdict, fact};
use crate::ledger::log::transactions::Stall;
use crate::ledger::timing::{POLL_INTERVAL, RIPENING};

const READERS_MAX: usize = 32;

/// The stall, once it has lasted long enough, and for as long as somebody's traffic would show its end.
pub fn blocked(facts: Facts<'_>) -> Option<Stall> {
    let Facts { intake, now, .. } = facts;
    let stall =
        facts.log.transactions.stall().filter(|stall| !now.is_within(intake.settings.blocked_after, stall.since))?;
    // A restored one may have ended, until an answer shows it again.
    (stall.seen_at != Time::default()).then_some(())?;
    let leader = facts.about.leaders.get(&facts.partition).and_then(|leader| leader.node);
    let is_watching = |(connection, cursor): &(_, Cursor)| {
        leader.is_none_or(|_| cursor.broker == leader) && facts.is_fetching(*connection)
    };
    (now.is_within(POLL_INTERVAL, stall.seen_at) || facts.cursors.entries().iter().any(is_watching)).then_some(stall)
}

impl Place<'_> {
    pub(super) fn see_last_stable(&mut self, last_stable: Offset, high_watermark: Offset, at: Time) {
        let transactions = &mut self.partition.log.transactions;
        transactions.see_last_stable(last_stable, high_watermark, at);
        let stall = transactions.stall();
        if self
            .partition
            .account
            .0
            .iter()
            .any(|entry| entry.kind == Kind::Blocked && (stall.is_none() || entry.range.start != last_stable))
        {
            self.end_stall();
        }
        if let Some(stall) = stall.filter(|_| self.partition.stall_due.is_none()) {
            self.look_at_stall(stall.since + self.intake.settings.blocked_after);
        }
    }

    pub(super) fn review_stall(&mut self) {
        let Some(Stall { last_stable, since, .. }) = blocked(facts!(self)) else {
            let due =
                self.partition.log.transactions.stall().map(|stall| stall.since + self.intake.settings.blocked_after);
            return due.filter(|&at| at > self.now).into_iter().for_each(|at| self.look_at_stall(at));
        };
        let log = &self.partition.log;
        let (producer, transactional_id) = log.transactions.producer_at(last_stable);
        let writer = log
            .writes
            .overlapping(last_stable..last_stable + 1)
            .find(|run| run.writer.producer.map(|(id, _)| id) == producer);
        let nobody = Client { host: Name::default(), id: Name::default() };
        let (client, principal) =
            writer.map_or((&nobody, None), |run| (&run.writer.client, run.writer.principal.as_ref()));
        let mut who = self.intake.name(client, principal, None, &self.about.name, Isolation::ReadCommitted);
        if writer.is_none() {
            who.consumer = transactional_id
                .clone()
                .unwrap_or_else(|| producer.map_or("unknown producer".into(), |id| format!("producer {id}").into()));
        }
        let range = last_stable..log.end().unwrap_or(last_stable);
        let count = log.history.count(range.clone(), Isolation::ReadCommitted);
        let mut draft = Draft::new(Kind::Blocked, Verdict::Notice, &who, range, setting(facts!(self)));
        let finding = &mut draft.finding;
        let waiting = self.partition.cursors.values().filter(|cursor| cursor.who.isolation == Isolation::ReadCommitted);
        finding.readers = waiting.map(|cursor| cursor.who.consumer.clone()).collect();
        finding.readers.sort_unstable();
        finding.readers.dedup();
        finding.readers.truncate(READERS_MAX);
        (finding.records_min, finding.records_max, finding.transactional_id) = (count.min, count.max, transactional_id);
        let by = producer.map_or(String::new(), |id| format!(", where a transaction of producer {id} begins"));
        finding.evidence = vec![fact(since, format_args!("the last stable offset is {last_stable}{by}"))];
        draft.id = self.partition.account.find(Kind::Blocked, last_stable).map(|entry| entry.id.clone());
        draft.is_new_occurrence = false;
        self.enter_for_partition(draft);
        self.look_at_stall(self.now + RIPENING);
    }

    pub(super) fn end_stall(&mut self) {
        let now = self.now;
        for entry in self.partition.account.0.extract_if(.., |entry| entry.kind == Kind::Blocked) {
            self.book.amend(&entry.id, |finding| {
                finding.ended = Some(now.to_timestamp());
                finding.evidence.push(fact(now, format_args!("the transaction has ended")));
            });
        }
    }

    fn look_at_stall(&mut self, at: Time) {
        self.agenda
            .schedule(&mut self.partition.stall_due, at, || (self.about.name.clone(), self.number, Name::default()));
    }
}
