//! From the ledger's state to its rows.

use serde::Serialize;

use super::rows::{
    AboutRow, AheadRow, CarriedRow, ClaimRow, ClusterRow, CommitRow, EntryRow, GapRow, Identity, LogRow, PositionRow,
    RunRow, SessionRow, SightingRow, StretchRow, VERSION, WrittenRow,
};
use crate::ledger::agenda::Row;
use crate::ledger::book::account::Account;
use crate::ledger::claim::state::Rank;
use crate::ledger::intake::sessions::{FetchSession, SessionKey, Stated};
use crate::ledger::intake::sight::Missing;
use crate::ledger::intake::topics::About;
use crate::ledger::log::Sighting;
use crate::ledger::log::history::History;
use crate::ledger::log::writes::{Run, Writer};
use crate::ledger::partition::{Consumer, Partition};
use crate::ledger::pipeline::core::Ledger;
use crate::ledger::view::Saved;

/// Of a partition's runs of writes, only the newest are saved: a busy row is written every few seconds.
const RUNS_SAVED: usize = 4;

impl Ledger {
    /// True once after a change whose loss in a crash could make a wrong finding.
    pub fn take_checkpoint_wish(&mut self) -> bool {
        std::mem::take(&mut self.agenda.wishes_checkpoint)
    }

    /// How many rows have changed since they were last returned.
    pub fn unsaved(&self) -> usize {
        self.agenda.unsaved.len()
    }

    /// Up to `limit` changed rows, the one changed first in front. New blindness comes on top, ahead of its turn.
    pub fn checkpoint(&mut self, limit: usize) -> Vec<Saved> {
        let rows: Vec<Row> = self.agenda.unsaved.drain(..limit.min(self.agenda.unsaved.len())).collect();
        let is_sight_behind = std::mem::take(&mut self.agenda.is_sight_unsaved) && !rows.contains(&Row::Cluster);
        let sight = is_sight_behind.then(|| Saved { key: key_of(&Row::Cluster), value: encode(&self.cluster_row()) });
        sight
            .into_iter()
            .chain(rows.into_iter().map(|row| Saved { key: key_of(&row), value: self.save(&row) }))
            .collect()
    }

    pub fn mark_all_unsaved(&mut self) {
        self.agenda.touch_cluster();
        for topic in 0..self.topics.by_name.len() {
            self.touch_topic(topic);
            self.each_place(topic, |place| {
                place.touch_log();
                (0..place.partition.consumers.len()).for_each(|at| place.touch_claim_at(at));
            });
        }
        for (&key, session) in &mut self.intake.sessions.open {
            self.agenda.mark_unsaved(&mut session.is_unsaved, || Row::Session(key));
        }
    }

    /// `None` deletes the row.
    fn save(&mut self, row: &Row) -> Option<Vec<u8>> {
        match row {
            Row::Cluster => {
                self.agenda.is_cluster_unsaved = false;
                encode(&self.cluster_row())
            }
            Row::About(name) => {
                let about = &mut self.topics.by_name.get_mut(name)?.about;
                about.is_unsaved = false;
                encode(&about_row(about))
            }
            Row::Log(name, number) => {
                let topic = self.topics.by_name.get_mut(name)?;
                let partition = topic.partitions.get_mut(number)?;
                partition.is_unsaved = false;
                encode(&log_row(&topic.about, *number, partition))
            }
            Row::Claim(name, number, consumer) => {
                let topic = self.topics.by_name.get_mut(name)?;
                let consumer = topic.partitions.get_mut(number)?.consumers.get_mut(consumer)?;
                consumer.is_unsaved = false;
                encode(&claim_row(&topic.about, *number, consumer))
            }
            Row::Session(key) => {
                let session = self.intake.sessions.open.get_mut(key)?;
                session.is_unsaved = false;
                encode(&session_row(*key, session))
            }
            Row::Outdated(_) => None,
        }
    }

    fn cluster_row(&self) -> ClusterRow {
        let (intake, sight) = (&self.intake, &self.intake.sight);
        let missed =
            |kind: &Missing| (kind.anybody, kind.clients.iter().map(|(client, at)| (client.clone(), *at)).collect());
        ClusterRow {
            version: VERSION,
            cluster: intake.cluster.clone(),
            restarted_at: sight.restarted_at,
            crashed_at: sight.crashed_at,
            isolated_at: sight.isolated_at,
            missed_fetches: missed(&sight.fetches),
            missed_groups: missed(&sight.groups),
            flink: intake.names.flink.iter().map(|(prefix, source)| (prefix.clone(), source.group.clone())).collect(),
        }
    }
}

pub(super) fn key_of(row: &Row) -> String {
    match row {
        Row::Cluster => "cluster".to_owned(),
        Row::About(name) => format!("about/{name}"),
        Row::Log(name, number) => format!("log/{number}/{name}"),
        // No topic has a slash in its name.
        Row::Claim(name, number, consumer) => format!("claim/{number}/{name}/{consumer}"),
        Row::Session(SessionKey { broker: Some(broker), id }) => format!("session/at/{broker}/{id}"),
        Row::Session(SessionKey { broker: None, id }) => format!("session/at/bootstrap/{id}"),
        Row::Outdated(key) => key.clone(),
    }
}

fn about_row(about: &About) -> AboutRow {
    let leaders = about.leaders.entries().iter();
    AboutRow {
        version: VERSION,
        name: about.name.clone(),
        id: identity(about),
        former_ids: about.former_ids.clone(),
        confirmed_at: about.confirmed_at,
        replaced_after: about.replaced_after,
        seen_at: about.seen_at,
        shown_compaction: about.shown_compaction,
        missing_since: about.is_missing.then_some(about.missing_at),
        outdated_epochs: leaders
            .clone()
            .filter(|(_, leader)| leader.is_epoch_outdated)
            .map(|(number, _)| *number)
            .collect(),
        leaders: leaders
            .map(|(number, leader)| (*number, leader.node, leader.epoch, leader.changed_at, leader.confirmed_at))
            .collect(),
        width: about.width,
        growths: about.growths.iter().map(|growth| (growth.first, growth.absent_at, growth.present_at)).collect(),
    }
}

fn log_row(about: &About, number: u32, partition: &Partition) -> LogRow {
    let log = &partition.log;
    let sighting = |seen: Sighting| -> SightingRow { (seen.offset, seen.asked, seen.answered, seen.broker) };
    let run = |Run { writer, range, records, written, next_sequence, at }: &Run| {
        let Writer { client, principal, transactional_id, acks, producer, broker, epoch } = (**writer).clone();
        RunRow {
            client,
            principal,
            transactional_id,
            acks,
            producer,
            leader: (broker, epoch),
            range: range.clone(),
            records: *records,
            written: *written,
            next_sequence: *next_sequence,
            at: *at,
        }
    };
    LogRow {
        version: VERSION,
        topic: about.name.clone(),
        id: identity(about),
        partition: number,
        start: log.start.map(sighting),
        end: log.end.map(sighting),
        end_floor: log.end_floor,
        sure_end: log.sure_end,
        is_start_refuted: log.is_start_refuted,
        history: stretches(&log.history),
        epochs: log.epochs.iter().map(|seen| (seen.epoch, seen.from, seen.to, seen.grown_at)).collect(),
        terms: log.terms.0.map(|term| (term.epoch, term.until, term.high_watermark, term.grown_at)),
        heirs: log.epochs.iter().filter(|seen| seen.heir > seen.epoch).map(|seen| (seen.epoch, seen.heir)).collect(),
        inherited: log.terms.0.map(|term| (term.inherited, term.inherited_to)),
        timestamps: log.timestamps.iter().collect(),
        pace: log.pace.0.to_vec(),
        shown_transactions: log.transactions.is_shown,
        frontiers: log
            .transactions
            .frontiers
            .iter()
            .map(|frontier| (frontier.at, frontier.producers.to_vec()))
            .collect(),
        stalled_at: log.transactions.stalled_at.to_vec(),
        stall: log.transactions.stall().map(|stall| (stall.last_stable, stall.high_watermark, stall.since)),
        open_transactions: log.transactions.written.iter().cloned().map(WrittenRow).collect(),
        writes: log.writes.0[log.writes.0.len().saturating_sub(RUNS_SAVED)..].iter().map(run).collect(),
        last_cut: log.last_cut.as_deref().cloned(),
        holes: log.holes.as_deref().cloned(),
        shown_redirect: log.shown_redirect,
        doubted_at: log.doubted_at,
        read_by_name_at: log.read_by_name_at,
        findings: entries(&partition.account),
        seen_at: partition.seen_at,
    }
}

fn claim_row(about: &About, number: u32, consumer: &Consumer) -> ClaimRow {
    let claim = &consumer.claim;
    ClaimRow {
        version: VERSION,
        topic: about.name.clone(),
        id: identity(about),
        partition: number,
        who: claim.who.clone(),
        position: claim.position.map(PositionRow),
        reads: claim.reads.iter().map(|read| (read.range.start, read.range.end, read.epoch, read.at)).collect(),
        merged_below: claim.reads.merged_below,
        commit: claim.commit.map(CommitRow),
        carried: claim.carried.as_ref().map(|old| CarriedRow {
            position: PositionRow(old.position),
            reached: (*old.reached.start(), *old.reached.end()),
            topic_id: old.topic_id,
            history: stretches(&old.history),
            replaced_at: old.replaced_at,
            is_surely_old: old.is_surely_old,
            had_commit: old.had_commit,
            was_committed: old.was_committed,
            processed: old.processed,
            sent_back_to: old.sent_back_to,
            stalled_at: old.stalled_at.to_vec(),
        }),
        stale_to: claim.stale_to,
        gaps: claim.gaps.iter().cloned().map(GapRow).collect(),
        ahead: claim
            .ahead
            .iter()
            .map(|ahead| AheadRow(ahead.from, ahead.empty_to, ahead.is_record_there, ahead.isolation))
            .collect(),
        guard_evidence: claim.guarded.as_ref().map(|guarded| guarded.evidence.clone()).unwrap_or_default(),
        findings: entries(&consumer.account),
        since: claim.since,
        seen_at: claim.seen_at,
        is_brief: claim.rank < Rank::Known,
    }
}

fn session_row(key: SessionKey, session: &FetchSession) -> SessionRow {
    let stated = |Stated { asked, is_certain, .. }: &Stated| {
        (asked.partition, asked.offset, *is_certain, asked.leader_epoch, asked.last_epoch)
    };
    SessionRow {
        version: VERSION,
        broker: key.broker,
        id: key.id,
        client: session.client.clone(),
        group: session.group.clone(),
        next_epoch: session.next_epoch,
        offsets: session
            .offsets
            .entries()
            .iter()
            .map(|(topic, offsets)| (topic.clone(), offsets.values().map(stated).collect()))
            .collect(),
        at: session.at,
    }
}

fn identity(about: &About) -> Identity {
    about.id.map(|id| (id, about.identified_at))
}

fn stretches(history: &History) -> Vec<StretchRow> {
    history
        .stretches()
        .iter()
        .map(|stretch| (stretch.from, stretch.len, stretch.records, stretch.undecided, stretch.aborted))
        .collect()
}

fn entries(account: &Account) -> Vec<EntryRow> {
    account.0.iter().cloned().map(EntryRow).collect()
}

fn encode(row: &impl Serialize) -> Option<Vec<u8>> {
    let mut bytes = Vec::with_capacity(512);
    // Writing to a vector fails only for a type that MessagePack cannot express, and the tests save every type.
    rmp_serde::encode::write_named(&mut bytes, row).ok().map(|()| bytes)
}
