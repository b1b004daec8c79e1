//! A process's dealings with its group: joining, heartbeats, commits and leaving.

use super::family::{Family, Lane};
use super::fetching::Flight;
use super::reader::{Cursor, Reader};
use crate::cluster::{Commit, Place};
use crate::frames::{self, Beat};
use crate::plan::{Mode, Trouble};
use crate::stage::Stage;

impl Reader {
    /// An answer that is on its way can still come once the partition is another's.
    pub(super) fn prepare_to_rejoin(&mut self, stage: &mut Stage) {
        self.await_broker(stage);
        if matches!(self.plan.family, Family::Sarama | Family::KafkaGo) || stage.rng.bool() {
            self.land(stage);
        }
        for place in self.flight.iter().flat_map(Flight::places) {
            stage.oracle.account(self.app, place).is_answered_too_late();
        }
        if stage.rng.u8(..4) != 0 {
            self.commit(stage);
        }
    }

    pub(super) fn would_keep(&self, places: &[Place]) -> Vec<Place> {
        self.cursors.iter().map(|cursor| cursor.place).filter(|place| places.contains(place)).collect()
    }

    pub(super) fn join(&mut self, stage: &mut Stage, generation: i32, places: &[Place]) {
        let (family, topics, member) = (self.plan.family, self.plan.topics.clone(), self.member.as_mut().unwrap());
        let to = (family.join_lane(), stage.cluster.coordinator_of(member.group));
        if family == Family::Java848 {
            let beat = Beat::IsAssigned { topics, places, epoch: generation };
            let exchange = frames::consumer_heartbeat(&stage.cluster, member, beat);
            self.sockets.call(
                stage,
                to,
                1,
                exchange,
                format_args!("Heartbeat, is assigned {places:?} in g{generation}"),
            );
            member.generation = generation;
            let exchange = frames::consumer_heartbeat(&stage.cluster, member, Beat::Acknowledges(places));
            return self.sockets.call(stage, to, 1, exchange, format_args!("Heartbeat, owns {places:?}"));
        }
        let (version, exchange) =
            (family.versions().join_group, frames::join_group(&stage.cluster, member, topics, generation));
        self.sockets.call(stage, to, version, exchange, format_args!("JoinGroup {} g{generation}", member.group));
        member.generation = generation;
        let exchange = frames::sync_group(&stage.cluster, member, places);
        self.sockets.call(stage, to, if version >= 5 { 3 } else { 0 }, exchange, format_args!("SyncGroup {places:?}"));
    }

    pub(super) fn has_lost_its_coordinator(&self, stage: &Stage) -> bool {
        let lane = self.plan.family.group_lane();
        self.member
            .as_ref()
            .is_some_and(|member| !self.sockets.is_open(lane, stage.cluster.coordinator_of(member.group)))
    }

    pub fn heartbeat(&mut self, stage: &mut Stage) {
        let (family, Some(member)) = (self.plan.family, &self.member) else { return };
        let (to, what) = ((family.group_lane(), stage.cluster.coordinator_of(member.group)), format_args!("Heartbeat"));
        if family == Family::Java848 {
            self.sockets.call(stage, to, 1, frames::consumer_heartbeat(&stage.cluster, member, Beat::Stays), what);
        } else {
            self.sockets.call(stage, to, 3, frames::heartbeat(member), what);
        }
    }

    /// A static member of the classic protocol keeps its place, and says nothing.
    pub(super) fn leave(&mut self, stage: &mut Stage) {
        let (family, Some(member)) = (self.plan.family, &self.member) else { return };
        let (to, what) = ((family.group_lane(), stage.cluster.coordinator_of(member.group)), format_args!("leaves"));
        if family == Family::Java848 {
            self.sockets.call(stage, to, 1, frames::consumer_heartbeat(&stage.cluster, member, Beat::Leaves), what);
        } else if member.instance.is_none() {
            self.sockets.call(stage, to, 1, frames::leave_group(member), what);
        }
    }

    pub fn commit(&mut self, stage: &mut Stage) {
        if self.plan.family.group_lane() == self.plan.family.fetch_lane(0) {
            self.land(stage);
        }
        let is_by_id = self.plan.family.versions().offset_commit >= 10;
        let commit = |cursor: &Cursor| {
            let offset = if self.plan.commits_last_record { cursor.last_record? } else { cursor.consumed.offset };
            let incarnation = if is_by_id { Some(self.route(cursor.place)?.incarnation) } else { None };
            Some((cursor.place, Commit { offset: offset as i64, epoch: cursor.consumed.epoch, incarnation }))
        };
        // Where its connection may have ended, such a commit is what a read round the proxy leaves too.
        let may_move = stage.plan.races || stage.plan.has(Trouble::LeaderMove) || stage.plan.has(Trouble::Reconnect);
        let waits_for_fetch = stage.plan.is_decidable && may_move && self.plan.group.is_some();
        let is_due = |cursor: &&Cursor| cursor.committable && !(cursor.has_sought && waits_for_fetch);
        let mut commits: Vec<_> = self.cursors.iter().filter(is_due).filter_map(commit).collect();
        match self.plan.group {
            _ if commits.is_empty() => return,
            None if self.plan.mode != Mode::Stored => return,
            None => {
                stage.stored.extend(commits.iter().map(|(place, commit)| ((self.app, *place), commit.offset as u64)))
            }
            Some(_) if self.plan.commits_in_transactions => {
                if !self.commit_in_transaction(stage, &commits) {
                    self.land(stage);
                    return self.cursors.iter_mut().for_each(|cursor| *cursor = Cursor::new(cursor.place));
                }
            }
            Some(group) => self.sockets.offset_commit(stage, group, self.member.as_ref(), &commits),
        }
        commits.retain(|commit| self.plan.group.is_none() || stage.cluster.accepts(commit));
        for (place, Commit { offset, .. }) in commits {
            let (account, log) = stage.truth(self.app, place);
            account.commits(log, offset as u64);
            if self.plan.mode == Mode::Member && offset as u64 <= log.high_watermark {
                account.processed = account.processed.max(offset as u64);
            }
        }
    }

    /// Tells whether the transaction committed. If not, the application goes back to its commits.
    fn commit_in_transaction(&mut self, stage: &mut Stage, commits: &[(Place, Commit)]) -> bool {
        let (member, producer, commit) = (self.member.as_ref().unwrap(), 100 + self.app as i64, stage.rng.u8(..4) != 0);
        let consumer_id = std::mem::replace(&mut self.sockets.client_id, format!("producer-{}", self.app).into());
        let offsets: Vec<_> = commits.iter().map(|(place, commit)| (place, commit.offset)).collect();
        let exchange = frames::transactional_commit(&stage.cluster, member, producer, commits);
        let to = (Lane::Producer, stage.cluster.coordinator_of(member.group));
        let version = if commits[0].1.incarnation.is_some() { 6 } else { 3 };
        self.sockets.call(stage, to, version, exchange, format_args!("TxnOffsetCommit {} {offsets:?}", member.group));
        let exchange = frames::end_transaction(producer, commit);
        self.sockets.call(stage, (Lane::Producer, 0), 3, exchange, format_args!("EndTxn commit={commit}"));
        self.sockets.client_id = consumer_id;
        if commit {
            stage.cluster.commit(member.group, commits);
        }
        commit
    }
}
