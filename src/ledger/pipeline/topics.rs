//! What brokers say of topics: their ids, leaders and policies, and that they are gone.

use std::sync::Arc;
use std::time::Duration;

use super::core::Ledger;
use super::place::{Place, facts};
use crate::event::{CleanupPolicy, Epoch, Metadata, Name, NodeId, PartitionLeader, Time, TopicId, TopicRef};
use crate::ledger::book::account::Entry;
use crate::ledger::claim::facts::{Facts, Stamp};
use crate::ledger::claim::gap::{Cause, Gap};
use crate::ledger::claim::state::{Claim, Origin};
use crate::ledger::cursor::State;
use crate::ledger::doubt::Doubt;
use crate::ledger::finding::{Kind, Verdict};
use crate::ledger::intake::topics::Leader;
use crate::ledger::log::history::{Count, History};
use crate::ledger::timing::RIPENING;

/// How stale a stored topic may get while only its times change.
const RESAVE_AFTER: Duration = Duration::from_secs(30);
/// How many partitions Metadata may list for each that the ledger has room for.
const LEADERS_PER_PARTITION: usize = 4;

impl Ledger {
    pub(in crate::ledger) fn on_metadata(&mut self, stamp: Stamp<'_>, metadata: &Metadata) {
        self.see_cluster(metadata.cluster.as_ref());
        for listed in &metadata.topics {
            let Some(topic) = self.identified_topic(&listed.name, listed.id, stamp.answered) else { continue };
            match listed.partitions.iter().map(|partition| partition.partition.saturating_add(1)).max() {
                Some(width) => self.see_width(topic, width, stamp.asked, stamp.answered),
                None => self.see_missing(topic, stamp.asked),
            }
            for listed in &listed.partitions {
                self.see_leader(topic, listed.partition, listed.leader, listed.epoch, stamp.answered);
            }
        }
    }

    pub(in crate::ledger) fn on_cleanup_policies(&mut self, stamp: Stamp<'_>, policies: &[CleanupPolicy]) {
        for policy in policies {
            let Some(topic) = self.identified_topic(&policy.topic, policy.id, stamp.answered) else { continue };
            self.see_present(topic, stamp.asked);
            // A policy can change and holes outlive it, so "delete" shows nothing.
            if policy.compacts {
                self.see_compaction(topic);
            }
        }
    }

    pub(super) fn see_cluster(&mut self, cluster: Option<&Name>) {
        if cluster.is_some() && cluster != self.intake.cluster.as_ref() {
            self.intake.cluster = cluster.cloned();
            self.agenda.touch_cluster();
        }
    }

    pub(super) fn see_width(&mut self, topic: usize, width: u32, asked: Time, answered: Time) {
        self.see_present(topic, asked);
        if self.topics.by_name[topic].about.see_width(width, asked, answered) {
            self.touch_topic(topic);
        }
    }

    /// An answer to a request from before the topic went missing does not bring it back.
    pub(super) fn see_present(&mut self, topic: usize, asked: Time) {
        let about = &self.topics.by_name[topic].about;
        if about.is_missing && asked >= about.missing_at && self.topics.set_missing(topic, false) {
            self.touch_topic(topic);
        }
    }

    pub(in crate::ledger) fn see_missing(&mut self, topic: usize, asked: Time) {
        let known = &mut self.topics.by_name[topic];
        known.about.missing_at = known.about.missing_at.max(asked);
        if !known.about.is_missing {
            known.about.deleted_from = asked + RIPENING;
        }
        // A broker that is still starting calls unknown even a topic that has been read.
        if known.about.id.is_none() && known.partitions.values().all(|partition| partition.log.end().is_none()) {
            known.about.see_width(0, asked, asked);
        }
        if self.topics.set_missing(topic, true) && !self.topics.by_name[topic].partitions.is_empty() {
            self.touch_topic(topic);
        }
    }

    pub(super) fn see_leader(
        &mut self,
        topic: usize,
        partition: u32,
        node: Option<NodeId>,
        epoch: Option<Epoch>,
        at: Time,
    ) {
        let has_room =
            self.topics.leaders < self.intake.settings.limits.partitions.saturating_mul(LEADERS_PER_PARTITION);
        let about = &mut self.topics.by_name[topic].about;
        let is_new = about.leaders.get(&partition).is_none() && has_room;
        if is_new {
            about.leaders.insert(
                partition,
                Leader {
                    node,
                    former: None,
                    epoch,
                    is_epoch_outdated: false,
                    changed_at: Time::default(),
                    confirmed_at: at,
                },
            );
            self.topics.leaders += 1;
        }
        let is_first_epoch =
            epoch.is_some() && about.leaders.get(&partition).is_some_and(|known| known.epoch.is_none());
        if about.see_leader(PartitionLeader { partition, leader: node, epoch }, at) || is_new || is_first_epoch {
            self.touch_topic(topic);
        }
    }

    pub(in crate::ledger) fn see_compaction(&mut self, topic: usize) {
        if !std::mem::replace(&mut self.topics.by_name[topic].about.shown_compaction, true) {
            self.touch_topic(topic);
            self.each_place(topic, |place| place.withdraw_holes());
        }
    }

    /// The topic has had another id, or none, and has `id` since `at`.
    pub(in crate::ledger) fn change_topic_id(&mut self, topic: usize, id: TopicId, at: Time) {
        if let Some(old) = self.topics.by_name[topic].about.id {
            self.each_place(topic, |place| place.on_replaced(old, at));
            let about = &mut self.topics.by_name[topic].about;
            self.topics.leaders -= about.leaders.len();
            about.start_over();
            self.agenda.wish_checkpoint();
        }
        self.topics.set_id(topic, id, at);
        self.touch_topic(topic);
    }

    /// `None` also if a lagging broker speaks of a topic that has been replaced.
    pub(super) fn identified_topic(&mut self, name: &Name, id: Option<TopicId>, at: Time) -> Option<usize> {
        let topic = self.topic(&TopicRef::Name(name.clone()))?;
        let about = &mut self.topics.by_name[topic].about;
        about.seen_at = at;
        match id {
            None => {}
            Some(id) if about.former_ids.contains(&id) => return None,
            Some(id) if about.id != Some(id) => self.change_topic_id(topic, id, at),
            Some(_) => {
                let last_confirmed = about.confirmed_at;
                about.confirmed_at = at.max(last_confirmed);
                // By the clock, since a busy topic's id passes too often to leave a gap of that length.
                let period = |time: Time| time.since(Time::default()).as_secs() / RESAVE_AFTER.as_secs();
                if period(at) > period(last_confirmed) {
                    self.touch_topic(topic);
                }
            }
        }
        Some(topic)
    }
}

impl Place<'_> {
    /// A session by name goes on in the new topic, and leaves the partition out if its bounds are the same.
    fn doubt_silence(&mut self) {
        let topic = TopicRef::Name(self.about.name.clone());
        for (connection, _) in self.partition.cursors.entries() {
            let key = self.intake.connections.get(*connection).and_then(|connection| connection.session);
            let Some(session) = key.and_then(|key| self.intake.sessions.open.get_mut(&key)) else { continue };
            if let Some(stated) = session.offsets.get_mut(&topic).and_then(|offsets| offsets.get_mut(&self.number)) {
                (stated.is_unanswered, session.has_unanswered) = (stated.is_certain, true);
            }
        }
    }

    /// All that the partition holds is of `topic_id`, which was found replaced at `at`.
    fn on_replaced(&mut self, topic_id: TopicId, at: Time) {
        let history = Arc::new(self.partition.log.history.clone());
        let (confirmed_at, why) = (self.about.confirmed_at, "the topic was recreated");
        let is_explained = |entry: &Entry| {
            let is_doubtful = entry.verdict == Verdict::Suspect
                && matches!(entry.kind, Kind::Truncated | Kind::Vanished | Kind::PastEnd);
            entry.at > confirmed_at && (is_doubtful || entry.kind == Kind::Unreachable)
        };
        let names = self.consumer_names();
        for name in &names {
            // No reader can fill what it has passed in the old topic now.
            self.update(name, |claim, facts| {
                claim
                    .gaps
                    .iter_mut()
                    .filter(|gap| gap.opened <= confirmed_at)
                    .for_each(|gap| gap.stop_waiting(facts.now));
            });
            let facts = facts!(self);
            let Some(consumer) = self.partition.consumers.get_mut(name) else { continue };
            let unread = unread_by_polled(&consumer.claim, topic_id, &history, facts);
            // One that has reset beyond the start of the new topic keeps the only finding that says so.
            let has_skipped = consumer.claim.gaps.iter().any(|gap| {
                gap.cause.is_refusal() && gap.landing.is_some_and(|landing| Some(landing.offset) > gap.start)
            });
            consumer.account.withdraw(self.book, why, self.now, |entry| {
                is_explained(entry) && !(has_skipped && entry.kind == Kind::PastEnd)
            });
            consumer.claim.carry(topic_id, &history, at, facts);
            if let Some(old) = &mut consumer.claim.carried {
                // It has gone back into a range that it had lost, which the old topic's tail must not count again.
                old.processed = old.processed.max(consumer.account.lost_to(old.position.next));
            }
            consumer.account.0.clear();
            consumer.claim.gaps.extend(unread);
        }
        self.partition.account.withdraw(self.book, why, self.now, is_explained);
        self.end_stall();
        self.doubt_silence();
        (self.partition.log, self.partition.account) = Default::default();
        self.partition
            .cursors
            .values_mut()
            .filter(|cursor| cursor.state == State::Reading)
            .for_each(|cursor| cursor.state = State::Interrupted);
        for name in &names {
            self.review(name);
            if self
                .partition
                .claim(name)
                .is_some_and(|claim| claim.carried.is_none() && claim.gaps.is_empty() && claim.handed.is_none())
            {
                self.forget(name);
            }
        }
        self.touch_log();
    }
}

/// No Fetch will ever show what became of a group that only the witness knows.
fn unread_by_polled(claim: &Claim, topic_id: TopicId, history: &History, facts: Facts<'_>) -> Option<Gap> {
    let commit = claim.commit.filter(|commit| commit.origin == Origin::Polled && claim.position.is_none())?;
    let tail = commit.offset.max(facts.log.start().unwrap_or(0))..facts.log.end().unwrap_or(0).max(commit.offset);
    let count = claim.count(tail.clone(), &claim.who, history);
    let mut gap = match count.max {
        0 => Gap {
            counted: Some(Count::default()),
            ..Gap::over(Cause::StartedAfresh, &claim.who, 0..commit.offset, facts)
        },
        _ => Gap { counted: Some(count), ..Gap::over(Cause::OldTail, &claim.who, tail, facts) },
    };
    (gap.old_topic, gap.is_polled, gap.doubts) = (Some(topic_id), true, gap.doubts.with(Doubt::ReadBetweenPolls));
    gap.note(commit.seen_at, format_args!("the witness found the commit {} under topic id {topic_id}", commit.offset));
    gap.note(facts.now, format_args!("the topic has another id"));
    Some(gap)
}
