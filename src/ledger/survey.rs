//! Where every consumer and group stands, a slice at a time.

use super::claim::facts::Facts;
use super::claim::gap::Gap;
use super::claim::state::{Claim, Origin, Position};
use super::intake::names::Who;
use super::intake::topics::About;
use super::log::Log;
use super::partition::Partition;
use super::pipeline::core::Ledger;
use super::pipeline::stalls::blocked;
use super::timing::{COMMIT_RETENTION, GRACE};
use super::view::{BlockedView, ConsumerView, Cursor, GroupView, LogView, Standing, StretchView, Survey};
use crate::event::{Offset, Time};

impl Ledger {
    /// Appends about `limit` views. Returns where to go on, unless the walk is done.
    pub fn survey(&self, from: Cursor, limit: usize, now: Time, into: &mut Survey) -> Option<Cursor> {
        let (mut cursor, mut work) = (from, 0);
        loop {
            let (_, topic) = self.topics.by_name.get_index(cursor.topic)?;
            match topic.partitions.entries().get(cursor.partition).filter(|_| !topic.about.is_missing) {
                Some((number, partition)) => {
                    self.survey_partition(&topic.about, *number, partition, now, into);
                    work += 2 * partition.consumers.len();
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
        let stretches = partition.map(|partition| partition.log.history.stretches()).unwrap_or_default();
        let views = stretches.iter().map(|stretch| StretchView {
            from: stretch.from,
            to: stretch.to(),
            records: u64::from(stretch.records) + u64::from(stretch.undecided),
            aborted: stretch.aborted.into(),
        });
        views.collect()
    }

    /// The log as it was last seen, with the time until its start passes `offset`.
    pub fn log(&self, topic: &str, partition: u32, offset: Offset, now: Time) -> Option<LogView> {
        let topic = self.topics.by_name.get(topic)?;
        let (about, log) = (&topic.about, &topic.partitions.get(&partition)?.log);
        Some(LogView {
            topic_id: about.id.map(|id| id.to_string()),
            start: log.start(),
            end: log.end(),
            as_of: log.start.map(|start| start.answered),
            is_deleted: about.is_missing && now >= about.deleted_from,
            replaced_at: (!about.former_ids.is_empty()).then_some(about.identified_at),
            seconds_left: log.seconds_until_passed(offset, now),
        })
    }

    fn survey_partition(&self, about: &About, number: u32, partition: &Partition, now: Time, into: &mut Survey) {
        let (log, connections) = (&partition.log, &self.intake.connections);
        let in_session = |position: &Position| position.in_session(&self.intake, about, number).map(|(_, at)| at);
        // The broker would have told a fetch session of any change to the bounds.
        let confirmed_at =
            partition.consumers.values().filter_map(|consumer| in_session(consumer.claim.position.as_ref()?)).max();
        for claim in partition.consumers.values().map(|consumer| &consumer.claim) {
            let view = |who: &Who, position: Offset, stranded: bool, is_connected: bool, seen_at: Time| ConsumerView {
                consumer: who.consumer.clone(),
                owner: who.owner.clone(),
                client_id: who.client.id.clone(),
                client_host: who.client.host.clone(),
                group: who.group.clone().unwrap_or_default(),
                topic: about.name.clone(),
                partition: number,
                position,
                standing: standing(claim, log, position, confirmed_at, now),
                stranded,
                is_connected,
                seen_at,
            };
            // A stranded consumer may send nothing more, and stays in view for as long as it is there.
            let is_there = |gap: &&Gap| connections.is_open(gap.reader) || now.is_within(GRACE, gap.repeated);
            let stranded = claim
                .gaps
                .iter()
                .filter(|gap| gap.is_stranded() && !gap.is_polled)
                .min_by_key(|gap| (!is_there(gap), gap.offset));
            match (stranded, claim.position) {
                (Some(gap), _) if is_there(&gap) => {
                    into.consumers.push(view(&gap.who, gap.offset, true, connections.is_open(gap.reader), gap.repeated))
                }
                (Some(gap), _) if into.wants_idle => {
                    into.idle.push(view(&gap.who, gap.offset, false, false, gap.repeated))
                }
                (None, Some(position)) => {
                    let seen_at = in_session(&position).unwrap_or_default().max(position.at);
                    let view = || view(&claim.who, position.next, false, connections.is_open(position.reader), seen_at);
                    if !position.is_foreign && now.is_within(self.intake.settings.limits.consumer_idle, seen_at) {
                        into.consumers.push(view());
                    } else if into.wants_idle {
                        into.idle.push(view());
                    }
                }
                _ => {}
            }
            into.groups.extend(self.group_view(claim, about, number, log, confirmed_at, now));
        }
        let facts = Facts { intake: &self.intake, about, partition: number, log, cursors: &partition.cursors, now };
        into.blocked.extend(blocked(facts).map(|stall| {
            let (producer, transactional_id) = log.transactions.producer_at(stall.last_stable);
            let (last_stable, log_end) = (stall.last_stable, log.end().unwrap_or(stall.last_stable));
            BlockedView {
                topic: about.name.clone(),
                partition: number,
                last_stable,
                log_end,
                since: stall.since,
                producer,
                transactional_id,
            }
        }));
    }

    fn group_view(
        &self,
        claim: &Claim,
        about: &About,
        number: u32,
        log: &Log,
        confirmed_at: Option<Time>,
        now: Time,
    ) -> Option<GroupView> {
        let (commit, group) = (claim.current_commit()?, claim.group()?);
        let position = claim.position.as_ref();
        let seen_at = position.map_or(commit.seen_at, |position| position.at.max(commit.seen_at));
        let mut standing = standing(claim, log, commit.offset, confirmed_at, now);
        let by_retention = commit.expires.map(|at| at.since(now).as_secs());
        standing.seconds_left = standing.seconds_left.into_iter().chain(by_retention).min();
        let connections = &self.intake.connections;
        let is_reading = position.is_some_and(|position| connections.is_open(position.reader));
        // A commit that nobody has mentioned for longer is most likely gone.
        now.is_within(COMMIT_RETENTION, seen_at).then(|| GroupView {
            consumer: claim.who.consumer.clone(),
            owner: claim.who.owner.clone(),
            group: group.clone(),
            topic: about.name.clone(),
            partition: number,
            commit: commit.offset,
            standing,
            bypassing: commit.is_bypassing,
            is_present: is_reading
                || self.intake.groups.get(group).is_some_and(|group| group.is_present(connections, now)),
            is_polled_only: commit.origin == Origin::Polled && position.is_none(),
            seen_at,
        })
    }
}

fn standing(claim: &Claim, log: &Log, offset: Offset, confirmed_at: Option<Time>, now: Time) -> Standing {
    let (start, log_end) = (log.start.filter(|_| !log.is_start_refuted), log.end());
    let as_of = [start.map(|start| start.answered), log.end_seen_at()].into_iter().flatten().min();
    Standing {
        log_start: start.map(|start| start.offset),
        log_end,
        lag_records: log_end.map(|end| claim.count(offset..end, &claim.who, &log.history).max),
        headroom_offsets: start.map(|start| offset.wrapping_sub(start.offset).cast_signed()),
        seconds_left: log.seconds_until_passed(offset, now.max(confirmed_at.unwrap_or_default())),
        as_of: as_of.map(|at| at.max(confirmed_at.unwrap_or_default())),
    }
}
