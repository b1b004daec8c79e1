//! Where every consumer and group stands, a slice at a time.

use std::time::Duration;

use super::state::log::Log;
use super::state::partition::{CommitStanding, Consumer, Partition, Position, Who};
use super::state::topics::TopicFacts;
use super::{ConsumerView, Cursor, GroupView, Ledger, Standing, StretchView, Survey};
use crate::event::{Isolation, Offset, Time, TopicRef};

/// Kafka's default `offsets.retention.minutes`. A commit that nobody has mentioned for longer is most likely gone.
const COMMIT_RETENTION: Duration = Duration::from_secs(7 * 24 * 60 * 60);

impl Ledger {
    /// Appends about `limit` views. Returns where to go on, unless the walk is done.
    pub fn survey(&self, from: Cursor, limit: usize, now: Time, into: &mut Survey) -> Option<Cursor> {
        let (mut cursor, mut work) = (from, 0);
        loop {
            let (_, topic) = self.topics.by_name.get_index(cursor.topic)?;
            match topic.partitions.entries().get(cursor.partition) {
                Some((number, partition)) => {
                    self.survey_partition(&topic.facts, *number, partition, now, into);
                    work += partition.positions.len() + partition.commits.len();
                    cursor.partition += 1;
                }
                None => cursor = Cursor { topic: cursor.topic + 1, partition: 0 },
            }
            work += 1;
            if work >= limit {
                return Some(cursor);
            }
        }
    }

    /// What a partition's offsets were seen to hold.
    pub fn picture(&self, topic: &str, partition: u32) -> Vec<StretchView> {
        let partition = self.topics.by_name.get(topic).and_then(|topic| topic.partitions.get(&partition));
        let stretches = partition.map_or(&[][..], |partition| partition.log.history.stretches());
        let views = stretches.iter().map(|stretch| StretchView {
            from: stretch.from,
            to: stretch.to(),
            records: u64::from(stretch.records) + u64::from(stretch.undecided),
            aborted: stretch.aborted.into(),
        });
        views.collect()
    }

    fn survey_partition(&self, facts: &TopicFacts, number: u32, partition: &Partition, now: Time, into: &mut Survey) {
        let topic = &facts.name;
        let is_active = |at: Time| now.is_within(self.context.settings.limits.consumer_idle, at);
        let view = |who: &Who, position: Offset, stranded: bool, seen_at: Time| ConsumerView {
            client_id: who.client.id.clone(),
            client_host: who.client.host.clone(),
            group: who.group.clone().unwrap_or_default(),
            topic: topic.clone(),
            partition: number,
            position,
            standing: standing(&partition.log, position, who.isolation),
            stranded,
            seen_at,
        };
        // A stranded consumer may send nothing more, and stays in view for as long as its connection is open.
        let mut stranded = Vec::new();
        for episode in partition.episodes.iter().filter(|episode| episode.is_stranded()) {
            if is_active(episode.repeated) || self.context.connections.is_still_reading(episode.reader) {
                stranded.push(episode.who.consumer());
                into.consumers.push(view(&episode.who, episode.offset, true, episode.repeated));
            }
        }
        for (consumer, position) in partition.positions.entries() {
            // An idle partition of a fetch session is in no request and no response.
            let is_in_session = || self.is_in_session(position, facts, number);
            if !position.foreign && (is_active(position.at) || is_in_session()) && !stranded.contains(consumer) {
                into.consumers.push(view(&position.who, position.next, false, position.at));
            }
        }
        for (group, commit) in partition.commits.entries() {
            let position = partition.positions.get(&Consumer::Group(group.clone()));
            let seen_at = position.map_or(commit.seen_at, |position| position.at.max(commit.seen_at));
            if commit.standing != CommitStanding::Vanished && now.is_within(COMMIT_RETENTION, seen_at) {
                let isolation = position.map(|position| position.who.isolation).unwrap_or_default();
                into.groups.push(GroupView {
                    group: group.clone(),
                    topic: topic.clone(),
                    partition: number,
                    commit: commit.offset,
                    standing: standing(&partition.log, commit.offset, isolation),
                    bypassing: commit.bypassing,
                    seen_at,
                });
            }
        }
    }

    fn is_in_session(&self, position: &Position, topic: &TopicFacts, number: u32) -> bool {
        let key = position.reader.and_then(|reader| self.context.connections.of_reader(reader)?.session);
        let session = key.and_then(|key| self.sessions.open.get(&key));
        let named = if position.by_id { topic.id.map(TopicRef::Id) } else { Some(TopicRef::Name(topic.name.clone())) };
        session.zip(named).and_then(|(session, named)| session.offsets.get(&named)?.get(&number)).is_some()
    }
}

fn standing(log: &Log, offset: Offset, isolation: Isolation) -> Standing {
    let (log_start, log_end) = (log.start(), log.end());
    Standing {
        log_start,
        log_end,
        lag_records: log_end.map(|end| log.history.count(offset..end, isolation).max),
        headroom_offsets: log_start.map(|start| offset.wrapping_sub(start).cast_signed()),
        seconds_left: log.seconds_until_passed(offset),
    }
}
