//! From rows to the ledger's state: its own at a start, and other replicas' while it runs.

use std::sync::Arc;

use serde::de::DeserializeOwned;

use super::released;
use super::rows::{
    AboutRow, AheadRow, ClaimRow, ClusterRow, EntryRow, Identity, LogRow, SessionRow, SightingRow, StretchRow, VERSION,
    Versioned,
};
use super::save::key_of;
use crate::event::{AskedOffset, Name, PartitionLeader, Time};
use crate::ledger::agenda::Row;
use crate::ledger::claim::reads::Read;
use crate::ledger::claim::state::{Ahead, Carried, Claim, Guarded, Rank};
use crate::ledger::intake::names::Who;
use crate::ledger::intake::sessions::{FetchSession, SessionKey, Stated};
use crate::ledger::intake::topics::{Growth, Leader};
use crate::ledger::log::epochs::SeenEpoch;
use crate::ledger::log::history::{History, Stretch};
use crate::ledger::log::terms::{Term, Terms};
use crate::ledger::log::transactions::{Frontier, Stall};
use crate::ledger::log::writes::{Run, Writer};
use crate::ledger::log::{Log, Sighting};
use crate::ledger::pipeline::core::Ledger;
use crate::ledger::pipeline::place::{Place, facts};
use crate::ledger::view::UnreadableRow;

impl Ledger {
    /// Takes in a row, in any order. Once the ledger is running, it is another replica's and is merged.
    pub fn restore(&mut self, key: &str, value: &[u8], now: Time) -> Result<(), UnreadableRow> {
        self.now = now;
        let restored = match key.split_once('/').map_or(key, |(kind, _)| kind) {
            "cluster" => decode(value).map(|row| self.restore_cluster(row)),
            "about" => decode(value).map(|row| self.restore_about(row)),
            "log" => decode(value).map(|row| self.restore_log(row)),
            "claim" => decode(value).map(|row| self.restore_claim(row, Some(key))),
            "session" if key.starts_with("session/at/") => decode(value).map(|row| self.restore_session(row)),
            _ => self.restore_released(key, value),
        };
        self.make_room();
        restored.map_err(|reason| UnreadableRow { key: key.to_owned(), reason })
    }

    /// What it held is saved in today's rows, and then it is deleted.
    fn restore_released(&mut self, key: &str, value: &[u8]) -> Result<(), String> {
        let is_own = !self.is_live;
        match released::read(key, value)? {
            released::Rows::Cluster(row) => {
                self.restore_cluster(row);
                self.agenda.touch_cluster();
            }
            released::Rows::About(row) => {
                let name = row.name.clone();
                self.restore_about(row);
                self.topics
                    .by_name
                    .get_index_of(&name)
                    .filter(|_| is_own)
                    .into_iter()
                    .for_each(|topic| self.touch_topic(topic));
            }
            released::Rows::Partition(log, claims) => {
                let (topic, number) = (log.topic.clone(), log.partition);
                self.restore_log(*log);
                claims.into_iter().for_each(|claim| self.restore_claim(claim, None));
                self.place_named(&topic, number).filter(|_| is_own).into_iter().for_each(|mut place| place.touch_log());
            }
            released::Rows::Session(row) => {
                let key = SessionKey { broker: row.broker, id: row.id };
                self.restore_session(row);
                if let Some(session) = self.intake.sessions.open.get_mut(&key) {
                    self.agenda.mark_unsaved(&mut session.is_unsaved, || Row::Session(key));
                }
            }
        }
        self.agenda.unsaved.extend(is_own.then(|| Row::Outdated(key.to_owned())));
        Ok(())
    }

    /// Another replica's restarts say nothing of what passed here, but its blindness hides where its consumers went.
    fn restore_cluster(&mut self, row: ClusterRow) {
        let (intake, is_own) = (&mut self.intake, !self.is_live);
        intake.cluster = intake.cluster.take().or(row.cluster);
        let sight = &mut intake.sight;
        for (kind, (anybody, clients)) in
            [(&mut sight.fetches, row.missed_fetches), (&mut sight.groups, row.missed_groups)]
        {
            kind.anybody = kind.anybody.max(anybody);
            clients.iter().filter(|_| is_own).for_each(|(client, at)| kind.note(Some(client), *at));
        }
        if is_own {
            (sight.restarted_at, sight.crashed_at) =
                (sight.restarted_at.max(row.restarted_at), sight.crashed_at.max(row.crashed_at));
            sight.isolated_at = sight.isolated_at.max(row.isolated_at);
        }
        for (prefix, group) in row.flink {
            let source = intake.names.admit_flink(prefix);
            source.group = source.group.take().or(group);
        }
    }

    fn restore_about(&mut self, row: AboutRow) {
        let Some((topic, true)) = self.reconcile_id(&row.name, row.id) else { return };
        row.former_ids.iter().for_each(|&id| self.topics.add_former_id(topic, id));
        let about = &mut self.topics.by_name[topic].about;
        (about.confirmed_at, about.seen_at) =
            (about.confirmed_at.max(row.confirmed_at), about.seen_at.max(row.seen_at));
        about.replaced_after = about.replaced_after.max(row.replaced_after);
        if about.width.map(|(width, _)| width) < row.width.map(|(width, _)| width) {
            about.width = row.width;
            about.growths = row
                .growths
                .iter()
                .map(|&(first, absent_at, present_at)| Growth { first, absent_at, present_at })
                .collect();
        }
        if !self.is_live {
            self.topics.leaders -= about.leaders.len();
            let leader = |&(number, node, epoch, changed_at, confirmed_at)| {
                let is_epoch_outdated = row.outdated_epochs.binary_search(&number).is_ok();
                (number, Leader { node, former: None, epoch, is_epoch_outdated, changed_at, confirmed_at })
            };
            about.leaders.insert_all(row.leaders.iter().map(leader));
            self.topics.leaders += about.leaders.len();
            about.missing_at = row.missing_since.unwrap_or_default();
            about.shown_compaction |= row.shown_compaction;
            self.topics.set_missing(topic, row.missing_since.is_some());
            return;
        }
        for &(partition, leader, epoch, changed_at, _) in &row.leaders {
            if about.leaders.get(&partition).is_some_and(|known| known.epoch.is_some() && known.epoch < epoch) {
                about.see_leader(PartitionLeader { partition, leader, epoch }, changed_at);
            }
        }
        if row.shown_compaction {
            self.see_compaction(topic);
        }
    }

    fn restore_log(&mut self, mut row: LogRow) {
        let Some((topic, true)) = self.reconcile_id(&row.topic, row.id) else { return };
        let is_known = self.topics.by_name[topic].partitions.get(&row.partition).is_some();
        let is_own = !self.is_live;
        let Some(mut place) = self.place(topic, row.partition) else { return };
        place.partition.seen_at = if is_known && !is_own { place.now } else { row.seen_at };
        // Their EndTxn passes the replica that their producer uses.
        let open_transactions = std::mem::take(&mut row.open_transactions).into_iter().filter(|_| is_own);
        let (log, findings) = log_of(row);
        findings.into_iter().for_each(|entry| place.partition.account.record(entry.0));
        let own = &mut place.partition.log;
        if own.start.is_none() && own.end_seen_at().is_none() && own.history.is_empty() {
            *own = log;
        } else {
            own.merge(log);
            place.bound_history();
        }
        open_transactions.for_each(|written| place.write_in_transaction(written.0));
    }

    /// With no `key`, it has no row of its own yet.
    fn restore_claim(&mut self, row: ClaimRow, key: Option<&str>) {
        let Some((topic, is_current)) = self.reconcile_id(&row.topic, row.id) else { return };
        let (is_own, limits) = (!self.is_live, self.intake.settings.limits);
        let Some(mut place) = self.place(topic, row.partition) else { return };
        let (old_id, findings) = (row.id, row.findings.iter().map(|entry| entry.0.clone()).collect::<Vec<_>>());
        let mut claim = place.claim_of(row);
        if let Some((id, _)) = old_id.filter(|_| !is_current) {
            claim.gaps.clear();
            claim.carry(id, &Arc::default(), place.about.identified_at, facts!(place));
            claim.carried.iter_mut().for_each(|old| old.is_surely_old = old.position.by_id);
        }
        if !is_own {
            claim.gaps.clear();
            claim.position.iter_mut().for_each(|position| position.is_foreign = true);
        }
        let (who, name) = (Arc::clone(&claim.who), claim.who.consumer.clone());
        let address = (place.about.name.clone(), place.number, name.clone());
        let is_new = place.partition.claim(&name).is_none();
        let is_admitted = (is_current || claim.carried.is_some()) && place.admit(&who);
        let is_filed = key == Some(&key_of(&Row::Claim(address.0.clone(), address.1, name.clone())));
        if let Some(key) = key.filter(|_| is_own && !(is_filed && is_admitted)) {
            place.agenda.unsaved.push_back(Row::Outdated(key.to_owned()));
        }
        if let Some(group) = who.group.as_ref().filter(|_| is_admitted) {
            place
                .intake
                .groups
                .admit(group, &limits, claim.seen_at)
                .into_iter()
                .for_each(|group| group.note_topic(&address.0, claim.since));
            if !who.client.host.is_empty() && (is_own || is_new) {
                place.intake.groups.associate(group, &who.client, who.principal.as_ref(), place.now);
            }
        }
        let Some(consumer) = place.partition.consumers.get_mut(&name).filter(|_| is_admitted) else { return };
        findings.into_iter().filter(|_| is_current).for_each(|entry| consumer.account.record(entry));
        if is_new {
            consumer.claim = claim;
        } else {
            let served_at = claim.position.map(|position| position.at);
            consumer.claim.gaps.iter_mut().for_each(|gap| gap.is_relieved |= served_at > Some(gap.repeated));
            consumer.claim.absorb(claim);
        }
        if is_new && consumer.claim.rank < Rank::Known {
            place.agenda.passers_by[Rank::Brief as usize].push_back((consumer.claim.seen_at, address.clone()));
        }
        if !std::mem::replace(&mut consumer.is_looking_ahead, true) {
            place.partition.looking_ahead.push(name.clone());
        }
        // Its gaps are looked at once the other rows and the findings are in.
        if !consumer.claim.gaps.is_empty() {
            place.partition.waiting.insert(name.clone(), ());
            place.agenda.schedule(&mut consumer.due, place.now, || address);
        }
        if is_own {
            consumer.marked_at = Some(place.now);
            if !is_filed || !is_current {
                place.touch_claim(&name);
            }
        }
    }

    fn restore_session(&mut self, row: SessionRow) {
        let mut session =
            FetchSession { group: row.group, next_epoch: row.next_epoch, ..FetchSession::new(row.client, row.at) };
        for (topic, offsets) in row.offsets {
            let stated = |&(partition, offset, is_certain, leader_epoch, last_epoch)| {
                (
                    partition,
                    Stated {
                        asked: AskedOffset { partition, offset, leader_epoch, last_epoch },
                        is_certain,
                        is_unanswered: false,
                    },
                )
            };
            session.offsets.get_or_insert_with(topic, Default::default).insert_all(offsets.iter().map(stated));
        }
        if !self.is_live {
            self.intake.sessions.put(
                SessionKey { broker: row.broker, id: row.id },
                Box::new(session),
                &self.intake.settings.limits,
            );
        }
    }

    /// Of two ids for one name, the one that showed later is the present one. Says whether that is the row's.
    fn reconcile_id(&mut self, name: &Name, saved: Identity) -> Option<(usize, bool)> {
        let topic = self.topics.admit(name, &self.intake.settings)?;
        let about = &self.topics.by_name[topic].about;
        let is_current = match saved {
            None => about.former_ids.is_empty(),
            Some((id, _)) if about.id == Some(id) => true,
            Some((id, at)) if about.former_ids.contains(&id) || at < about.identified_at => {
                self.topics.add_former_id(topic, id);
                false
            }
            Some((id, at)) if about.id.is_none() => {
                self.topics.set_id(topic, id, at);
                true
            }
            Some((id, at)) => {
                self.change_topic_id(topic, id, at);
                true
            }
        };
        Some((topic, is_current))
    }
}

impl Place<'_> {
    fn claim_of(&self, row: ClaimRow) -> Claim {
        let rename = |saved: &Who| {
            let who = self.intake.name(
                &saved.client,
                saved.principal.as_ref(),
                saved.group.as_ref(),
                &self.about.name,
                saved.isolation,
            );
            // The row that says which client ids are Flink's may come later.
            let is_flinks = saved.is_named && !who.is_named && saved.consumer.starts_with("flink-");
            Arc::new(if is_flinks { Who { consumer: saved.consumer.clone(), is_named: true, ..who } } else { who })
        };
        let mut claim = Claim::new(rename(&row.who), row.since);
        (claim.position, claim.commit) = (row.position.map(|position| position.0), row.commit.map(|commit| commit.0));
        row.reads.into_iter().for_each(|(from, to, epoch, at)| claim.reads.add(Read { range: from..to, epoch, at }));
        (claim.reads.merged_below, claim.stale_to, claim.seen_at) = (row.merged_below, row.stale_to, row.seen_at);
        claim.rank = if row.is_brief && claim.who.is_anonymous() { Rank::Brief } else { Rank::Known };
        claim.carried = row.carried.map(|old| {
            Box::new(Carried {
                position: old.position.0,
                reached: old.reached.0..=old.reached.1,
                topic_id: old.topic_id,
                history: Arc::new(history_of(&old.history)),
                replaced_at: old.replaced_at,
                is_surely_old: old.is_surely_old,
                had_commit: old.had_commit,
                was_committed: old.was_committed,
                processed: old.processed,
                sent_back_to: old.sent_back_to,
                stalled_at: old.stalled_at.into(),
            })
        });
        claim.gaps = row.gaps.into_iter().map(|gap| gap.0).collect();
        claim.gaps.iter_mut().for_each(|gap| gap.who = rename(&gap.who));
        claim.ahead = row
            .ahead
            .into_iter()
            .map(|AheadRow(from, empty_to, is_record_there, isolation)| Ahead {
                from,
                empty_to,
                is_record_there,
                isolation,
            })
            .collect();
        claim.guarded = (!row.guard_evidence.is_empty())
            .then(|| Box::new(Guarded { evidence: row.guard_evidence, ..Guarded::default() }));
        claim
    }
}

fn log_of(row: LogRow) -> (Log, Vec<EntryRow>) {
    let sighting = |(offset, asked, answered, broker): SightingRow| Sighting { offset, asked, answered, broker };
    let mut log = Log {
        start: row.start.map(sighting),
        end: row.end.map(sighting),
        end_floor: row.end_floor,
        is_start_refuted: row.is_start_refuted,
        history: history_of(&row.history),
        terms: Terms([0, 1].map(|nth| {
            let (epoch, until, high_watermark, grown_at) = row.terms[nth];
            let (inherited, inherited_to) = row.inherited[nth];
            Term { epoch, until, high_watermark, grown_at, inherited_to, inherited }
        })),
        last_cut: row.last_cut.map(Box::new),
        holes: row.holes.map(Box::new),
        shown_redirect: row.shown_redirect,
        doubted_at: row.doubted_at,
        sure_end: row.sure_end,
        read_by_name_at: row.read_by_name_at,
        ..Log::default()
    };
    for (epoch, from, to, grown_at) in row.epochs {
        let heir = row.heirs.iter().find(|(inherited, _)| *inherited == epoch).map_or(epoch, |&(_, heir)| heir);
        log.epochs.add(SeenEpoch { epoch, from, to, grown_at, heir });
    }
    row.timestamps.into_iter().for_each(|(offset, millis)| log.timestamps.note(offset, Some(millis), row.seen_at));
    log.pace.0 = row.pace.into_iter().collect();
    log.transactions.is_shown = row.shown_transactions;
    log.transactions.frontiers =
        row.frontiers.into_iter().map(|(at, producers)| Frontier { at, producers: producers.into() }).collect();
    log.transactions.stalled_at = row.stalled_at.into();
    // It is a ground for doubt at once, but blocks nobody until an answer shows it again.
    log.transactions.stall = row.stall.map(|(last_stable, high_watermark, since)| {
        Box::new(Stall { last_stable, high_watermark, since, seen_at: Time::default() })
    });
    for run in row.writes {
        let (broker, epoch) = run.leader;
        let writer = Writer {
            client: run.client,
            principal: run.principal,
            transactional_id: run.transactional_id,
            acks: run.acks,
            producer: run.producer,
            broker,
            epoch,
        };
        log.writes.0.push(Run {
            writer: Arc::new(writer),
            range: run.range,
            records: run.records,
            written: run.written,
            next_sequence: run.next_sequence,
            at: run.at,
        });
    }
    (log, row.findings)
}

fn history_of(stretches: &[StretchRow]) -> History {
    let mut history = History::default();
    history.learn(stretches.iter().map(|&(from, len, records, undecided, aborted)| Stretch {
        from,
        len,
        records,
        undecided,
        aborted,
    }));
    history
}

fn decode<T: DeserializeOwned>(value: &[u8]) -> Result<T, String> {
    let read = |error: rmp_serde::decode::Error| error.to_string();
    match rmp_serde::from_slice::<Versioned>(value).map_err(read)?.version {
        VERSION => rmp_serde::from_slice(value).map_err(read),
        newer => Err(format!("it is of version {newer}, from a newer gapwatch")),
    }
}
