//! What brokers, operators and their tools do to logs and groups.
//!
//! In a decidable world a monitor looks at a topic before and after each change that the wire would not show otherwise.

use std::ops::Range;

use kafka_protocol::protocol::Request;

use crate::client::Application;
use crate::client::family::{Family, Lane};
use crate::client::producer::{HASTY, IDEMPOTENT, PRODUCERS};
use crate::client::sockets::{EARLIEST, LATEST, Sockets};
use crate::cluster::{Commit, PARTITIONS_MAX, Place};
use crate::frames;
use crate::plan::{Extra, Trouble};
use crate::stage::{Stage, note};
use crate::world::World;

/// The first versions of Metadata with leader epochs, and with topic ids.
const SHOWS_EPOCHS: i16 = 7;
const SHOWS_IDS: i16 = 10;
/// A cut takes no more batches than this.
const CUT_MAX: usize = 6;

fn tool() -> Sockets {
    Sockets::new("tool".to_owned(), Family::Java, "10.0.0.9", "adminclient-1".to_owned())
}

fn ask_for_bounds(stage: &mut Stage, client: &mut Sockets, place: Place) {
    for timestamp in [EARLIEST, LATEST] {
        client.list_offset(stage, place, (stage.cluster[place].leader, None), timestamp, false);
    }
}

/// In some worlds the operator goes through the proxy.
fn administer<R: Request>(stage: &mut Stage, broker: u32, version: i16, exchange: (R, R::Response), what: &str) {
    if stage.plan.is_operator_seen {
        let mut tool = tool();
        tool.call(stage, (Lane::Main, broker), version, exchange, format_args!("{what}"));
        tool.close(stage, |_| true);
    }
}

impl World<'_> {
    /// A monitor asks for these topics' ids, leaders and bounds.
    pub fn sight(&mut self, topics: Range<usize>) {
        let stage = &mut self.stage;
        stage.listen();
        let mut monitor = Sockets::new("monitor".to_owned(), Family::Java, "10.0.0.9", "monitor".to_owned());
        monitor.metadata(stage, topics.clone());
        for place in stage.cluster.places().filter(|place| topics.contains(&place.topic)) {
            ask_for_bounds(stage, &mut monitor, place);
        }
        monitor.close(stage, |_| true);
        stage.listen();
    }

    /// Only a decidable world is sure to have them in sight.
    pub fn sight_ids(&mut self) {
        if !self.stage.plan.is_decidable {
            return;
        }
        let (stage, mut tool) = (&mut self.stage, tool());
        tool.metadata(stage, 0..stage.cluster.topics.len());
        tool.close(stage, |_| true);
    }

    fn sight_if_decidable(&mut self, topic: usize) {
        if self.stage.plan.is_decidable {
            self.sight(topic..topic + 1);
        }
    }

    /// A cut shows before the log regrows: in the answer to the next write, or to a monitor.
    pub fn show_cut(&mut self, place: Place) {
        let Some((_, was_acknowledged)) = self.unshown.extract_if(.., |cut| cut.0 == place).next() else { return };
        if was_acknowledged {
            self.producers[IDEMPOTENT].write(&mut self.stage, place);
            self.producers[IDEMPOTENT].land(&mut self.stage);
        } else {
            self.sight(place.topic..place.topic + 1);
        }
    }

    /// In a decidable world, a topic has one upheaval, which finds nobody in the middle of anything else.
    fn admits_upheaval(&mut self, topic: usize) -> bool {
        if !self.stage.plan.is_decidable {
            return true;
        }
        let is_first = !self.upheaved.contains(&topic);
        if is_first {
            self.stir();
        }
        let is_admitted = is_first && self.settle();
        self.upheaved.extend(is_admitted.then_some(topic));
        is_admitted
    }

    /// What happens in any world.
    pub fn maintain(&mut self, place: Place) {
        self.create(place.topic);
        let stage = &mut self.stage;
        stage.gateway.queue_full = false;
        stage.release_holds();
        stage.cluster[place].replicate();
        if stage.cluster.topics[place.topic].compacts {
            note!(stage, "* {place:?} is compacted");
            stage.cluster[place].compact(&mut stage.rng);
        }
    }

    pub fn change_log(&mut self, trouble: Trouble, place: Place) {
        let stage = &mut self.stage;
        let (rng, log) = (&mut stage.rng, &mut stage.cluster[place]);
        match trouble {
            Trouble::Retention => self.trim(place),
            Trouble::Followers if rng.u8(..3) == 0 => {
                // Each replica applies retention by itself, so the follower can be the first.
                log.follower.start = rng.u64(log.follower.start..=log.follower.end);
                note!(stage, "* the follower of {place:?} holds {:?}", log.follower);
            }
            Trouble::LostSegment if rng.bool() => {
                log.replicate();
                let lost = log.lose_segment(rng);
                note!(stage, "* {place:?} loses the segment {lost:?}");
            }
            Trouble::TieredLoss if rng.bool() => {
                log.replicate();
                let from = log.boundary(log.start, rng).unwrap_or(0);
                let offsets = from..log.boundary(from, rng).unwrap_or(0);
                if !offsets.is_empty() && self.admits_upheaval(place.topic) {
                    self.sight_if_decidable(place.topic);
                    note!(self.stage, "* {place:?} cannot reach {offsets:?}");
                    self.stage.cluster[place].unreachable = offsets;
                }
            }
            Trouble::LeaderMove => {
                self.show_cut(place);
                self.elect(place, self.stage.cluster[place].end());
                self.sight_ids();
            }
            Trouble::LostTail | Trouble::UncleanElection if rng.u8(..3) == 0 => self.cut(trouble, place),
            Trouble::AddedPartition if rng.bool() => self.add_partition(place.topic),
            _ => {}
        }
    }

    /// DeleteRecords can cut into a batch. The follower learns of it later.
    fn trim(&mut self, place: Place) {
        let stage = &mut self.stage;
        let (rng, log) = (&mut stage.rng, &mut stage.cluster[place]);
        let segment = log.boundary(log.start, rng).filter(|_| rng.u8(..3) != 0);
        log.start = segment.unwrap_or(rng.u64(log.start..=log.high_watermark)).min(log.high_watermark);
        if rng.bool() || log.start > log.follower.end {
            log.replicate();
        }
        note!(stage, "* {place:?} now holds {}..{}", log.start, log.high_watermark);
        stage.oracle.accounts(place).for_each(|account| account.expire(log));
        if segment.is_none() {
            administer(
                stage,
                stage.cluster[place].leader,
                2,
                frames::delete_records(&stage.cluster, place),
                "DeleteRecords",
            );
        }
    }

    fn cut(&mut self, trouble: Trouble, place: Place) {
        if trouble == Trouble::LostTail && self.unshown.is_empty() {
            (0..self.stage.rng.u8(1..3)).for_each(|_| self.producers[HASTY].write(&mut self.stage, place));
        }
        let log = &self.stage.cluster[place];
        let floor = if trouble == Trouble::LostTail { log.high_watermark } else { log.start.max(log.unreachable.end) };
        let bases = log.batches_from(floor).iter().rev().take(CUT_MAX).map(|batch| batch.base);
        let end = self.stage.rng.choice(bases.filter(|&base| base >= floor).collect::<Vec<_>>());
        if let Some(end) = end.filter(|_| self.admits_upheaval(place.topic)) {
            let was_acknowledged = self.stage.cluster[place].batches_from(end)[0].author.seen_as.is_some();
            self.sight_if_decidable(place.topic);
            self.elect(place, end);
            self.stage.unsighted.entry(place.topic).or_insert(SHOWS_EPOCHS);
            self.sight_ids();
            self.unshown.extend(self.stage.plan.is_decidable.then_some((place, was_acknowledged)));
        }
    }

    /// The follower takes over, with a log that ends at `end`.
    fn elect(&mut self, place: Place, end: u64) {
        let stage = &mut self.stage;
        let (follower, log) = (stage.cluster.follower_of(place), &mut stage.cluster[place]);
        if end < log.end() {
            stage.oracle.accounts(place).for_each(|account| account.is_cut(log, end));
        }
        for producer in 0..PRODUCERS.len() {
            let is_own = |&offset: &u64| log.cells[log.timeline().cells[offset as usize]].written_by == Some(producer);
            let own: Vec<_> = (end..log.end()).filter(is_own).collect();
            let runs = own.chunk_by(|one, next| one + 1 == *next).map(|run| run[0]..run[0] + run.len() as u64);
            stage.oracle.producer(producer, place).loses_writes(log, runs.collect());
        }
        note!(stage, "* b{follower} leads {place:?} under e{}, from {end} of {}", log.epoch() + 1, log.end());
        log.clock = stage.now;
        log.elect(follower, end);
    }

    fn add_partition(&mut self, topic: usize) {
        let added = Place { topic, partition: self.stage.cluster.topics[topic].partitions };
        if added.partition == PARTITIONS_MAX {
            return;
        }
        self.sight_if_decidable(topic);
        let stage = &mut self.stage;
        for (index, _) in self.apps.iter().enumerate().filter(|(_, app)| app.exists(&stage.cluster)) {
            let has_read =
                stage.cluster.places_of(topic).any(|place| stage.oracle.account(index, place).has_been_served);
            stage.oracle.account(index, added).is_added(has_read);
        }
        stage.cluster.topics[topic].partitions += 1;
        note!(stage, "* {added:?} is added");
        (0..stage.rng.u8(..3)).for_each(|_| self.produce(added));
    }

    /// Deleting a topic deletes its commits. The new one may come at once, and fill at once.
    pub fn recreate(&mut self, topic: usize) {
        if !self.stage.cluster.topics[topic].deleted {
            if self.stage.rng.u8(..3) != 0 || !self.admits_upheaval(topic) {
                return;
            }
            self.stage.cluster.places_of(topic).for_each(|place| self.stage.cluster[place].replicate());
            // An end that was asked for by name is known to be the old topic's only if its id passes afterwards.
            self.sight_if_decidable(topic);
            self.sight_ids();
            self.delete(topic);
        }
        if self.stage.rng.u8(..3) != 0 {
            self.create(topic);
        }
    }

    fn delete(&mut self, topic: usize) {
        let stage = &mut self.stage;
        note!(stage, "* t{topic} is deleted");
        administer(stage, 0, 6, frames::delete_topic(&stage.cluster, topic), "DeleteTopics");
        stage.listen();
        let existing: Vec<_> = self.apps.iter().map(|app| app.exists(&stage.cluster)).collect();
        let incarnation = stage.cluster.topics[topic].incarnation + 1;
        (stage.cluster.topics[topic].incarnation, stage.cluster.topics[topic].deleted) = (incarnation, true);
        stage.cluster.commits.retain(|(_, place), _| place.topic != topic);
        stage.unsighted.insert(topic, SHOWS_IDS);
        for place in (0..PARTITIONS_MAX).map(|partition| Place { topic, partition }) {
            for (account, &exists) in stage.oracle.accounts(place).zip(&existing) {
                match account.due {
                    None if exists => account.is_added(false),
                    _ => account.is_deleted(&stage.cluster[place]),
                }
            }
            let leader = stage.rng.u32(..stage.cluster.brokers);
            stage.cluster[place].recreate(incarnation, leader);
        }
    }

    pub fn create(&mut self, topic: usize) {
        let stage = &mut self.stage;
        // A Fetch by name that was sent before the new id showed may be served by either topic.
        if stage.plan.is_decidable && stage.cluster.topics[topic].deleted {
            self.apps.iter_mut().flat_map(Application::running).for_each(|reader| reader.land(stage));
        }
        if !std::mem::take(&mut stage.cluster.topics[topic].deleted) {
            return;
        }
        note!(stage, "* t{topic} is created again");
        for (index, _) in self.apps.iter().enumerate().filter(|(_, app)| app.exists(&stage.cluster)) {
            for place in stage.cluster.places_of(topic) {
                let account = stage.oracle.account(index, place);
                account.due = account.due.or(Some(0));
            }
        }
        stage.unsighted.insert(topic, SHOWS_IDS);
        administer(stage, 0, 7, frames::create_topic(&stage.cluster, topic), "CreateTopics");
        self.sight_ids();
        for place in self.stage.cluster.places_of(topic) {
            (0..self.stage.rng.u8(..16)).for_each(|_| self.produce(place));
        }
        self.sight_if_decidable(topic);
    }

    /// An empty group's commits expire or are deleted, or a tool moves one.
    pub fn meddle(&mut self, trouble: Trouble, app: usize, place: Place) {
        if self.stage.plan.is_decidable {
            self.producers.iter_mut().for_each(|producer| producer.land(&mut self.stage));
        }
        let (stage, application) = (&mut self.stage, &mut self.apps[app]);
        let is_empty = application.running().count() == 0 && stage.now > application.empty_at;
        let is_there = !stage.cluster.topics[place.topic].deleted && application.plan.topics.contains(&place.topic);
        let Some(group) = application.plan.group.filter(|_| is_empty && is_there) else { return };
        let (coordinator, roll) = (stage.cluster.coordinator_of(group), stage.rng.u8(..4));
        if trouble == Trouble::OutsideCommit {
            let log = &stage.cluster[place];
            let offset = stage.rng.u64(if stage.plan.is_decidable { log.start } else { 0 }..=log.high_watermark);
            let mut tool = tool();
            tool.offset_fetch(stage, group, &[place]);
            tool.metadata(stage, place.topic..place.topic + 1);
            ask_for_bounds(stage, &mut tool, place);
            stage.oracle.chooses(app, place);
            let (account, log) = stage.truth(app, place);
            account.is_moved_by_a_tool(log, offset);
            let commit = Commit { offset: offset as i64, epoch: None, incarnation: None };
            tool.offset_commit(stage, group, None, &[(place, commit)]);
            return tool.close(stage, |_| true);
        }
        let is_gone = |other: Place| roll != 0 || other == place;
        note!(stage, "* {group} loses {}", if roll == 0 { "a commit" } else { "its commits" });
        application.had_commits = application.exists(&stage.cluster);
        stage.cluster.commits.retain(|(owner, other), _| *owner != group || !is_gone(*other));
        for other in stage.cluster.places().filter(|&other| is_gone(other)) {
            let is_deleted = roll < 2 && stage.plan.is_operator_seen;
            let (now, (account, log)) = (stage.now, stage.truth(app, other));
            account.loses_its_commit(is_deleted);
            account.deleted_at = is_deleted.then_some(now).or(account.deleted_at);
            account
                .unseen_when_deleted
                .extend((0..log.cells.len()).filter(|&cell| is_deleted && !log.cells[cell].seen));
        }
        if roll < 2 && stage.plan.is_operator_seen {
            // Whoever deletes a group's commit means it to start anew.
            stage.cluster.places_of(place.topic).for_each(|other| stage.oracle.account(app, other).is_newborn = false);
            self.sight(0..self.stage.cluster.topics.len());
        }
        let stage = &mut self.stage;
        match roll {
            0 => administer(stage, coordinator, 0, frames::delete_commit(&stage.cluster, group, place), "OffsetDelete"),
            1 => administer(stage, coordinator, 2, frames::delete_group(group), "DeleteGroups"),
            _ => {}
        }
    }

    /// A lag monitor, or a crowd of them. It may have the library, the host and the client id of what it watches.
    pub fn monitor(&mut self, app: usize, place: Place) {
        let (stage, app) = (&mut self.stage, &self.apps[app].plan);
        let crowd = match stage.rng.u8(..64) {
            0 => 70,
            roll if roll < 16 || stage.plan.extra == Some(Extra::Crowd) => 3,
            _ => 1,
        };
        let is_twin = !stage.plan.is_decidable && stage.rng.bool();
        for serial in 0..if stage.cluster.topics[place.topic].deleted { 0 } else { crowd } {
            let client_id = if is_twin { app.family.default_client_id(None) } else { format!("monitor-{serial}") };
            let mut monitor = Sockets::new(format!("monitor-{serial}"), app.family, "10.0.0.1", client_id);
            monitor.bypasses = serial > 0 && stage.plan.hides(Extra::Crowd);
            monitor.metadata(stage, place.topic..place.topic + 1);
            if let Some(group) = app.group {
                monitor.offset_fetch(stage, group, &[place]);
            }
            ask_for_bounds(stage, &mut monitor, place);
            if serial == 0 && stage.rng.u8(..4) == 0 {
                let exchange = frames::describe_configs(&stage.cluster, place.topic);
                monitor.call(stage, (Lane::Main, 0), 4, exchange, format_args!("DescribeConfigs t{}", place.topic));
            }
            monitor.close(stage, |_| true);
        }
    }
}
