//! How each library finds the offset to fetch: at the start, after a leader change and after an error.

use super::family::Family;
use super::reader::{Phase, Reader};
use super::sockets::{EARLIEST, LATEST};
use crate::cluster::{Commit, Place};
use crate::frames;
use crate::oracle::truth::Origin;
use crate::plan::{Mode, Policy, Trouble};
use crate::stage::Stage;

impl Reader {
    pub(super) fn find_position(&mut self, stage: &mut Stage, index: usize) {
        let found = match self.cursors[index].phase {
            Phase::Load if self.plan.mode == Mode::Tasks => return self.take_task(stage, index),
            Phase::Load => self.load(stage, index),
            Phase::Bounds => self.check_bounds(stage, index),
            Phase::Validate => self.validate(stage, index),
            Phase::Reset => self.reset(stage, index),
            Phase::Fetch => Some(()),
        };
        self.stale |= found.is_none();
    }

    fn ask(&mut self, stage: &mut Stage, place: Place, timestamp: i64) -> Option<u64> {
        let offset =
            self.sockets.list_offset(stage, place, self.leader(place)?, timestamp, self.plan.read_committed)?;
        let is_reset = self.cursors.iter().any(|cursor| cursor.place == place && cursor.phase == Phase::Reset);
        let account = stage.oracle.account(self.app, place);
        account.told_starts.extend((timestamp == EARLIEST).then_some(offset));
        if timestamp == LATEST || is_reset || !self.plan.has_identity() {
            account.is_told(offset);
        }
        Some(offset)
    }

    fn bounds(&mut self, stage: &mut Stage, place: Place) -> Option<(u64, u64)> {
        if self.plan.family == Family::Sarama {
            let end = self.ask(stage, place, LATEST)?;
            return Some((self.ask(stage, place, EARLIEST)?, end));
        }
        Some((self.ask(stage, place, EARLIEST)?, self.ask(stage, place, LATEST)?))
    }

    fn load(&mut self, stage: &mut Stage, index: usize) -> Option<()> {
        let place = self.cursors[index].place;
        if let Some(group) = self.plan.group {
            let loading = (0..self.cursors.len()).filter(|&index| self.cursors[index].phase == Phase::Load);
            let (indices, places): (Vec<_>, Vec<_>) = loading.map(|index| (index, self.cursors[index].place)).unzip();
            let is_current = |place: &Place| {
                self.route(*place)
                    .is_some_and(|route| route.incarnation == stage.cluster.topics[place.topic].incarnation)
            };
            if self.plan.family.versions().offset_fetch >= 10 && !places.iter().all(is_current) {
                return None;
            }
            for (index, commit) in indices.into_iter().zip(self.sockets.offset_fetch(stage, group, &places)) {
                let commit = commit.filter(|commit| commit.offset >= 0);
                let origin = commit.map_or(Origin::Missing, |commit| Origin::Commit(commit.offset as u64));
                self.begin(stage, index, origin, commit.and_then(|commit| commit.epoch));
            }
            return Some(());
        }
        let origin = match self.plan.mode {
            Mode::Stored => {
                stage.stored.get(&(self.app, place)).map_or(Origin::Missing, |&offset| Origin::Stored(offset))
            }
            Mode::Zero => Origin::Oldest,
            Mode::Tail(length) => Origin::Tail(self.ask(stage, place, LATEST)?.saturating_sub(length)),
            _ => Origin::Nowhere,
        };
        self.begin(stage, index, origin, None);
        Some(())
    }

    fn begin(&mut self, stage: &mut Stage, index: usize, origin: Origin, epoch: Option<i32>) {
        let (cursor, family) = (&mut self.cursors[index], self.plan.family);
        // With no place to resume, it would begin by its policy whatever the guard had done.
        let has_no_place = origin.offset().is_none() && !stage.oracle.account(self.app, cursor.place).is_newborn;
        if has_no_place || !self.plan.has_identity() && self.plan.mode != Mode::Stored {
            stage.oracle.chooses(self.app, cursor.place);
        }
        let (account, log) = stage.truth(self.app, cursor.place);
        account.begins(log, origin);
        let Some(offset) = origin.offset() else { return cursor.phase = Phase::Reset };
        cursor.move_to(offset, epoch, family.commits_its_position());
        if family.checks_bounds() {
            cursor.phase = Phase::Bounds;
        } else if family.validates() && !self.plan.states_last_epoch {
            cursor.phase = Phase::Validate;
        }
    }

    /// sarama falls back on its policy. kafka-go moves up to the log start, and waits beyond the end.
    fn check_bounds(&mut self, stage: &mut Stage, index: usize) -> Option<()> {
        let (start, end) = self.bounds(stage, self.cursors[index].place)?;
        let cursor = &mut self.cursors[index];
        let (offset, kafka_go) = (cursor.position.offset, self.plan.family == Family::KafkaGo);
        if !(start..=end).contains(&offset) {
            let (account, log) = stage.truth(self.app, cursor.place);
            account.finds_itself_outside(log, offset);
        }
        if (start..=end).contains(&offset) {
            cursor.phase = Phase::Fetch;
        } else if !kafka_go {
            cursor.phase = Phase::Reset;
            // It asks again at once, which leaves time only for an election.
            if stage.plan.is_decidable && !stage.plan.has(Trouble::LeaderMove) {
                return self.reset(stage, index);
            }
        } else if offset < start {
            cursor.deliver(stage, self.app, cursor.position);
            cursor.move_to(start, None, false);
            let (account, log) = stage.truth(self.app, cursor.place);
            account.resets(log, start);
        } else {
            cursor.is_stuck = true;
        }
        Some(())
    }

    fn validate(&mut self, stage: &mut Stage, index: usize) -> Option<()> {
        let (place, consumed) = (self.cursors[index].place, self.cursors[index].consumed);
        let (broker, epoch) = self.leader(place)?;
        let cursor = &mut self.cursors[index];
        // The question names the epoch last consumed, so a clean election can answer below what was prefetched.
        cursor.drop_prefetched();
        let Some(asked) = consumed.epoch else {
            cursor.phase = Phase::Fetch;
            return Some(());
        };
        let answer = stage.cluster.led_by(broker, place, epoch)?.epoch_end(asked);
        let exchange = frames::epoch_end(&stage.cluster, place, asked, answer);
        let to = (self.plan.family.query_lane(place.index()), broker);
        self.sockets.call(stage, to, 4, exchange, format_args!("OffsetForLeaderEpoch {place:?} e{asked} = {answer:?}"));
        match answer {
            None => {
                cursor.phase = Phase::Reset;
                let (account, log) = stage.truth(self.app, place);
                account.loses_its_epoch(log, consumed.offset);
            }
            Some((epoch, end)) if end < consumed.offset => {
                let (account, log) = stage.truth(self.app, place);
                account.is_sent_back(log, end..consumed.offset);
                cursor.move_to(end, Some(epoch), cursor.committable);
            }
            Some(_) => cursor.phase = Phase::Fetch,
        }
        Some(())
    }

    fn reset(&mut self, stage: &mut Stage, index: usize) -> Option<()> {
        let (family, cursor) = (self.plan.family, &self.cursors[index]);
        let (place, refused_at) = (cursor.place, cursor.refused.then_some(cursor.position.offset));
        let timestamp = if self.plan.policy == Policy::Latest { LATEST } else { EARLIEST };
        if let Some(group) = self.plan.group.filter(|_| family == Family::KafkaJs && refused_at.is_some()) {
            let commit = Commit { offset: timestamp, epoch: None, incarnation: None };
            self.sockets.offset_commit(stage, group, self.member.as_ref(), &[(place, commit)]);
            self.sockets.offset_fetch(stage, group, &[place]);
            self.cursors[index].committable = false;
        }
        let offset = if family.checks_bounds() || family == Family::FranzGo && refused_at.is_some() {
            let (start, end) = self.bounds(stage, place)?;
            let passed = family == Family::FranzGo && refused_at.is_some_and(|offset| offset < start);
            if passed || timestamp == EARLIEST { start } else { end }
        } else {
            self.ask(stage, place, timestamp)?
        };
        let (account, log) = stage.truth(self.app, place);
        account.resets(log, offset);
        self.cursors[index].move_to(offset, None, family.commits_its_position());
        Some(())
    }
}
