//! What the guard may read of the ledger. Nothing here changes it.

use std::sync::Arc;

use super::claim::arrival::Arrival;
use super::claim::facts::{Facts, Stamp};
use super::claim::gap::{Bounds, Cause, Gap};
use super::claim::state::{Claim, Origin};
use super::cursor::{Link, Move, State};
use super::doubt::Doubts;
use super::intake::answers::Answer;
use super::intake::names::{Habit, Who};
use super::intake::sessions::{SessionKey, Stated};
use super::intake::sight::Lapse;
use super::intake::topics::About;
use super::partition::Partition;
use super::pipeline::core::Ledger;
use super::pipeline::place::names_of;
use super::pipeline::reading::{Fetcher, Source, identify, source};
use super::timing::{COMMIT_RETENTION, JUST_NOW, POLL_INTERVAL};
use crate::event::{
    AskedOffset, Client, ConnectionId, FetchRequest, Isolation, Name, NodeId, Offset, Peer, Session, Time, TopicId,
    TopicRef,
};

/// One partition, as the ledger has it now.
#[derive(Clone, Copy)]
pub struct PartitionView<'a> {
    facts: Facts<'a>,
    partition: &'a Partition,
}

/// The sender of a request that the broker has not answered, or whose answer has not passed.
#[derive(Clone, Copy)]
pub struct Asker<'a> {
    pub peer: &'a Arc<Peer>,
    pub asked: Time,
    pub isolation: Isolation,
}

/// What a Fetch at an offset would be.
pub struct Reader {
    pub who: Arc<Who>,
    /// Its connection is being served, and its group has not handed it the partition anew.
    pub is_under_way: bool,
    /// A member with its client id has just been handed this offset.
    pub is_at_commit: bool,
    /// It carries the offset from the topic that this one replaces, and whether that is sure.
    pub keeps_old_offset: Option<bool>,
    /// It goes past this expired commit, and with that past records or the log start, and whether that is sure.
    pub skips_commit: Option<(Offset, bool)>,
}

/// What an OFFSET_OUT_OF_RANGE is.
pub struct Refusal {
    pub who: Arc<Who>,
    /// The leader would refuse it too, or the broker has led until this Fetch.
    pub is_leaders_word: bool,
    pub is_of_old_topic: bool,
    /// It only meant the oldest record, or what has expired is known to hold none that it lacks.
    pub is_harmless: bool,
}

/// A refusal after which the consumer has not gone on.
pub struct Stranding {
    pub who: Arc<Who>,
    pub offset: Offset,
    pub connection: Option<ConnectionId>,
    pub broker: Option<NodeId>,
    pub repeated: Time,
    /// The guard had the broker refuse it.
    pub is_diverted: bool,
    /// The leader has the offset, or may have it, so the log start is no way out.
    pub may_be_in_log: bool,
    /// A rebalance has since handed it a higher commit. Or it was beyond the end, and its commit is in the log.
    pub has_way_back: bool,
}

/// An OffsetFetch answer to a member, which no Fetch has followed.
pub struct Start {
    pub who: Arc<Who>,
    pub commit: Option<Offset>,
    pub connection: ConnectionId,
    pub at: Time,
    /// It has rebalanced since its last Fetch. A member that reads on asks for its commit too, to measure its lag.
    pub follows_rebalance: bool,
    /// It would have resumed in the topic that this one replaces, and whether it has surely not read this one.
    pub has_lost_its_place: Option<bool>,
    /// The guard has turned its group away from an offset of the old topic.
    pub was_diverted: bool,
}

impl Ledger {
    /// `None` for an id that is unknown or outdated. A partition with no state is shown empty.
    pub fn inspect<T>(
        &self,
        topic: &TopicRef,
        partition: u32,
        now: Time,
        look: impl FnOnce(PartitionView<'_>) -> T,
    ) -> Option<T> {
        let known = self.topics.find_present(topic).map(|index| &self.topics.by_name[index]);
        let blank = (About { name: self.topic_name(topic)?.clone(), ..About::default() }, Partition::default());
        let about = known.map(|known| &known.about).or(matches!(topic, TopicRef::Name(_)).then_some(&blank.0))?;
        let state = known.and_then(|known| known.partitions.get(&partition)).map_or(&blank.1, |state| state);
        let facts = Facts { intake: &self.intake, about, partition, log: &state.log, cursors: &state.cursors, now };
        Some(look(PartitionView { facts, partition: state }))
    }

    /// A former id has its successor's name.
    pub fn topic_name<'a>(&'a self, topic: &'a TopicRef) -> Option<&'a Name> {
        match topic {
            TopicRef::Name(name) => Some(name),
            id => Some(&self.topics.by_name[self.topics.find(id)?].about.name),
        }
    }

    /// Only a consumer of such a topic can have an offset of an earlier one.
    pub fn was_recreated(&self, topic: &TopicRef) -> bool {
        self.topics.find(topic).is_some_and(|index| !self.topics.by_name[index].about.former_ids.is_empty())
    }

    /// The fetch offset, from the request or else from its session. `None` unless it is certain.
    pub fn asked_offset(
        &self,
        peer: &Peer,
        request: &FetchRequest,
        topic: &TopicRef,
        partition: u32,
    ) -> Option<AskedOffset> {
        let stated = request.asked.iter().filter(|asked| asked.topic == *topic).flat_map(|asked| &asked.partitions);
        { stated }.find(|asked| asked.partition == partition).copied().or_else(|| {
            let Session::Incremental { id, epoch } = request.session else { return None };
            let session = self.intake.sessions.open.get(&SessionKey { broker: peer.broker, id })?;
            let stated = session.offsets.get(topic)?.get(&partition)?;
            (stated.is_certain && session.next_epoch == epoch).then_some(stated.asked)
        })
    }

    /// What the request leaves to its session, in topics that have been recreated.
    pub fn unstated_in_recreated(&self, peer: &Peer, request: &FetchRequest) -> Vec<(TopicRef, AskedOffset)> {
        let Session::Incremental { id, .. } = request.session else { return Vec::new() };
        let session = self.intake.sessions.open.get(&SessionKey { broker: peer.broker, id });
        let topics = session
            .into_iter()
            .flat_map(|session| session.offsets.entries())
            .filter(|(topic, _)| self.was_recreated(topic));
        let offsets =
            topics.flat_map(|(topic, offsets)| offsets.values().map(move |stated| (topic.clone(), stated.asked)));
        offsets.filter(|(topic, asked)| !request.mentions(topic, asked.partition)).collect()
    }
}

impl<'a> PartitionView<'a> {
    pub fn topic(self) -> &'a Name {
        &self.facts.about.name
    }

    pub fn topic_id(self) -> Option<TopicId> {
        self.facts.about.id
    }

    pub fn is_deleted(self) -> bool {
        self.facts.about.is_missing
    }

    pub fn number(self) -> u32 {
        self.facts.partition
    }

    pub fn now(self) -> Time {
        self.facts.now
    }

    pub fn start(self) -> Option<Offset> {
        self.facts.log.start().filter(|_| !self.facts.log.is_start_refuted)
    }

    pub fn end(self) -> Option<Offset> {
        self.facts.log.end()
    }

    pub fn leader(self) -> Option<NodeId> {
        self.facts.about.leaders.get(&self.facts.partition)?.node
    }

    pub fn has_elected_since(self, time: Time) -> bool {
        self.facts.about.has_elected_since(self.facts.partition, time)
    }

    pub fn is_open(self, connection: Option<ConnectionId>) -> bool {
        self.facts.is_open(connection)
    }

    pub fn was_blind_since(self, since: Time, client: &Client) -> bool {
        self.facts.intake.sight.lapse_since(since, client) == Lapse::Blind
    }

    pub fn is_member(self, who: &Who) -> bool {
        who.group.as_ref().is_some_and(|group| self.facts.is_member(group, &who.client))
    }

    /// What today's rules call the consumer.
    pub fn rename(self, who: &Who) -> Who {
        self.facts.intake.name(&who.client, who.principal.as_ref(), who.group.as_ref(), self.topic(), who.isolation)
    }

    pub fn answers_to(self, client: &Client, since: Time) -> impl Iterator<Item = &'a Answer> + use<'a> {
        self.facts.told(client, since, self.facts.now)
    }

    pub fn speaks_of_another_group(self, peer: &Peer, who: &Who) -> bool {
        let connection = self.facts.intake.connections.get(peer.connection);
        connection.zip(who.group.as_ref()).is_some_and(|(connection, group)| connection.speaks_of_another_than(group))
    }

    /// The connection has fetched for the consumer.
    pub fn reads_for(self, connection: ConnectionId, who: &Who) -> bool {
        let last = self.facts.intake.connections.get(connection).and_then(|connection| connection.who.as_ref());
        last.is_some_and(|last| last.consumer == who.consumer)
    }

    /// Somebody with the same client id and host is being served, for another consumer or on a third connection.
    pub fn has_twin(self, who: &Who, besides: Option<ConnectionId>) -> bool {
        self.facts.cursors.entries().iter().any(|(connection, cursor)| {
            let has_left =
                self.facts.about.has_elected_since(self.facts.partition, cursor.at) && cursor.broker != self.leader();
            let is_own = who.group.is_some() && cursor.who.consumer == who.consumer;
            Some(*connection) != besides
                && cursor.who.client == who.client
                && cursor.state == State::Reading
                && !has_left
                && !is_own
        })
    }

    /// When the consumer last began to be served somewhere, and when it was last served.
    pub fn last_served(self, who: &Who) -> Option<(Time, Time)> {
        self.partition.claim(&who.consumer)?.position.map(|position| (position.began, position.at))
    }

    /// Since it was refused `offset` on this connection, it has been served there after all, elsewhere on the same
    /// one, or where ListOffsets has sent it.
    pub fn has_gone_on(self, who: &Who, (offset, connection): (Offset, Option<ConnectionId>), since: Time) -> bool {
        let Some(claim) = self.partition.claim(&who.consumer) else { return false };
        let was_given =
            |at| self.answers_to(&claim.who.client, since).filter_map(Answer::listed).any(|(_, given)| given == at);
        claim.position.is_some_and(|own| {
            own.began > since
                && (connection.is_some() && own.reader == connection || own.asked == offset || was_given(own.asked))
        }) || claim
            .reads
            .iter()
            .any(|read| read.at > since && read.range.contains(&offset) && self.start() <= Some(offset))
    }

    /// It was refused there, and has not been seen to go on.
    pub fn is_stranded_at(self, who: &Who, offset: Offset) -> bool {
        self.partition.claim(&who.consumer).is_some_and(|claim| claim.open_gaps().any(|gap| gap.offset == offset))
    }

    /// The connection's last Fetch was refused at `offset`, although the log has that offset and its consumer is not stuck.
    pub fn was_refused_in_log(self, connection: ConnectionId, offset: Offset) -> bool {
        let refused = self.facts.cursors.get(&connection).filter(|own| own.is_refused_at(offset));
        self.has_offset(offset) && refused.is_some_and(|own| !self.is_stranded_at(&own.who, offset))
    }

    pub fn is_being_served(self, connection: ConnectionId) -> bool {
        self.facts.cursors.get(&connection).is_some_and(|own| own.state == State::Reading)
    }

    pub fn has_commit(self, who: &Who) -> bool {
        self.partition.claim(&who.consumer).is_some_and(|claim| claim.commit.is_some())
    }

    /// An operator has moved its group's commit into the log since. A restart forgets the refusals that followed that.
    pub fn was_moved_into_log(self, who: &Who, since: Time) -> bool {
        self.partition.claim(&who.consumer).and_then(Claim::current_commit).is_some_and(|commit| {
            commit.origin == Origin::Tool
                && commit.changed_at > since
                && self.has_offset(commit.offset)
                && self.facts.intake.sight.lapse_since(commit.changed_at, &who.client) == Lapse::None
        })
    }

    /// Its group had a commit, which went with the topic that this one replaces.
    pub fn had_commit(self, who: &Who) -> bool {
        self.partition.claim(&who.consumer).and_then(|claim| claim.carried.as_ref()).is_some_and(|old| old.had_commit)
    }

    /// The consumers of this client that stood in the topic that this one replaces, and have not read this one.
    pub fn carriers(self, peer: &Peer) -> Vec<Arc<Who>> {
        self.claims_of(peer).filter(|claim| claim.carried.is_some()).map(|claim| Arc::clone(&claim.who)).collect()
    }

    /// Whether a Fetch can be anything but reading on, to spare the guard a closer look.
    pub fn is_reading_on(self, peer: &Peer, offset: Offset) -> bool {
        let cursor = self.facts.cursors.get(&peer.connection).filter(|cursor| cursor.moves_to(offset) == Move::ReadsOn);
        cursor
            .is_some_and(|cursor| self.partition.claim(&cursor.who.consumer).is_none_or(|claim| claim.handed.is_none()))
    }

    pub fn reader(self, asker: Asker<'_>, offset: Offset) -> Reader {
        let (stamp, facts) = (self.stamp(asker), self.facts);
        let (who, linked) = identify(stamp, offset, false, asker.isolation, self.partition, facts);
        let (cursor, claim) = (facts.cursors.get(&asker.peer.connection), self.claim_for(&who, offset));
        let handed = claim.and_then(|claim| claim.handed.as_deref()).filter(|handed| handed.is_followed_by(stamp));
        let unlinked = self.unlinked_claim(&who).filter(|unlinked| who.group.is_some() && unlinked.group().is_none());
        let arrival = Arrival {
            link: linked.link,
            has_history: cursor.is_some(),
            unlinked,
            ..Arrival::first(stamp, &who, offset)
        };
        let skipped = handed
            .filter(|handed| handed.led_to_reset(stamp, offset, facts) && linked.link != Link::Ambiguous)
            .zip(claim)
            .and_then(|(handed, claim)| {
                let commit = handed.offset.filter(|&commit| Some(commit) < facts.log.start())?;
                let is_sure = facts.intake.sight.lapse_since(handed.at, &handed.client) == Lapse::None;
                let passes_more = Some(offset) > facts.log.start();
                (passes_more || !self.has_lost_nothing(claim, &who, commit)).then_some((commit, is_sure))
            });
        let is_handed = |claim: &Claim| {
            claim
                .handed
                .as_ref()
                .is_some_and(|handed| handed.client == asker.peer.client && handed.offset == Some(offset))
        };
        Reader {
            is_under_way: cursor.is_some_and(|cursor| {
                // With no rebalance, the OffsetFetch was a lag monitor's, or its own for the same purpose.
                let is_undisturbed = |group| facts.is_undisturbed_since(cursor.at, group, &who.client);
                let reads_on =
                    cursor.moves_to(offset) == Move::ReadsOn && who.group.as_ref().is_some_and(is_undisturbed);
                cursor.state == State::Reading && (reads_on || handed.is_none_or(|handed| handed.repeated <= cursor.at))
            }),
            is_at_commit: self.claims_of(asker.peer).any(is_handed),
            keeps_old_offset: claim
                .and_then(|claim| claim.keeps_offset(arrival, facts))
                .map(|doubts| doubts == Doubts::NONE),
            skips_commit: skipped,
            who: Arc::clone(&who),
        }
    }

    pub fn refusal(self, asker: Asker<'_>, asked: AskedOffset, leader_only: bool) -> Refusal {
        let (stamp, facts, offset) = (self.stamp(asker), self.facts, asked.offset);
        let (who, _) = identify(stamp, offset, true, asker.isolation, self.partition, facts);
        let fetcher = Fetcher { stamp, isolation: asker.isolation, leader_only, by_id: false, has_groups: false };
        let claim = self.claim_for(&who, offset);
        let is_its_own = |claim: &Claim| {
            claim.stood_at(offset, stamp, facts)
                || claim.has_come_to(offset)
                || claim.current_commit().is_some_and(|commit| commit.offset == offset)
        };
        let is_of_old_topic = claim.is_some_and(|claim| claim.carries(offset));
        // "The last n" looks like a job that asks for the end and then seeks to an offset of its own, so it is not harmless.
        let blank = Claim::new(Arc::clone(&who), facts.now);
        let wants_oldest = (offset == 0 || claim.unwrap_or(&blank).query_behind(offset, stamp, facts).is_some())
            && !claim.is_some_and(is_its_own)
            && !is_of_old_topic;

        let stated = Stated { asked, is_certain: true, is_unanswered: false };
        Refusal {
            is_leaders_word: source(fetcher, Some(stated), facts) != Source::Follower
                || facts.log.start() > Some(offset)
                || facts.was_asked_as_leader(stamp),
            is_of_old_topic,
            is_harmless: wants_oldest
                || who.habit == Habit::Browses
                || self.has_lost_nothing(claim.unwrap_or(&blank), &who, offset),
            who,
        }
    }

    pub fn strandings(self, peer: &Peer) -> Vec<Stranding> {
        let (log, cursor) = (self.facts.log, self.facts.cursors.get(&peer.connection));
        // Twins that are refused at one offset share a gap, and each has its own reset to make.
        let own = move |gap: &Gap| {
            cursor.filter(|cursor| {
                cursor.is_refused_at(gap.offset) && gap.who.is_anonymous() && cursor.who.is_anonymous()
            })
        };
        let of = |claim: &Claim, gap: &Gap| {
            let is_usable = |commit: Offset| commit < gap.offset && self.has_offset(commit);
            let handed =
                claim.handed.as_ref().filter(|handed| handed.repeated >= gap.repeated).and_then(|handed| handed.offset);
            let has_rebalanced =
                claim.group().is_some_and(|group| self.facts.rebalanced_at(group, &peer.client) > gap.repeated);
            Stranding {
                who: Arc::clone(&gap.who),
                offset: gap.offset,
                connection: own(gap).map_or(gap.reader, |_| Some(peer.connection)),
                broker: own(gap).map_or(gap.broker, |cursor| cursor.broker),
                repeated: own(gap).map_or(gap.repeated, |cursor| cursor.at),
                is_diverted: claim.guarded.as_ref().is_some_and(|guarded| guarded.diverted == Some(gap.offset)),
                may_be_in_log: matches!(gap.bounds, Bounds::Inside { is_proven: true })
                    || gap.cause == Cause::FollowerRefused
                        && !self.facts.was_taken_for_leader(gap.broker, gap.repeated)
                        && log.start().is_none_or(|start| start <= gap.offset),
                has_way_back: handed > Some(gap.offset) && has_rebalanced
                    || gap.cause == Cause::LeaderRefused
                        && gap.end_before.or(log.end()).is_some_and(|end| end < gap.offset)
                        && handed.is_some_and(is_usable),
            }
        };
        let is_its = |gap: &&Gap| {
            gap.cause.is_refusal() && gap.who.client == peer.client && (gap.is_open() || own(gap).is_some())
        };
        self.claims_of(peer).flat_map(|claim| claim.gaps.iter().filter(is_its).map(move |gap| of(claim, gap))).collect()
    }

    pub fn starts(self, peer: &Peer) -> Vec<Start> {
        let facts = self.facts;
        let of = |claim: &Claim| {
            let handed = claim
                .handed
                .as_ref()
                .filter(|handed| handed.client == peer.client && facts.now.is_within(POLL_INTERVAL, handed.repeated))?;
            let (who, rebalanced_at) = (
                Arc::new(Who { client: peer.client.clone(), ..(*claim.who).clone() }),
                facts.rebalanced_at(claim.group()?, &peer.client),
            );
            // A group that never commits starts at the end each time, and means to.
            let would_resume = claim.carried.as_ref().filter(|old| {
                let is_running = facts.is_open(old.position.reader);
                old.is_surely_old
                    && (is_running || old.had_commit && facts.now.is_within(COMMIT_RETENTION, old.position.at))
            });
            let stamp = Stamp { peer: &Arc::new(peer.clone()), asked: facts.now, answered: facts.now };
            let arrival = Arrival::first(stamp, &who, 0);
            let has_lost_its_place = would_resume
                .filter(|_| claim.current_commit().is_none())
                .map(|old| old.doubts(arrival, facts) == Doubts::NONE);
            let follows_rebalance = claim.position.is_none_or(|position| rebalanced_at > position.at)
                && handed.repeated.is_within(JUST_NOW, rebalanced_at);
            Some(Start {
                who,
                commit: handed.offset,
                connection: handed.connection,
                at: handed.repeated,
                follows_rebalance,
                has_lost_its_place,
                was_diverted: claim.guarded.as_ref().is_some_and(|guarded| guarded.diverted.is_some()),
            })
        };
        self.claims_of(peer).filter_map(of).collect()
    }

    /// What has expired from `offset` on is known to hold no record that the consumer lacks.
    pub fn has_lost_nothing_at(self, who: &Arc<Who>, offset: Offset) -> bool {
        self.partition.claim(&who.consumer).is_some_and(|claim| self.has_lost_nothing(claim, who, offset))
    }

    /// It was refused there by retention, and what went first held no record that it lacks.
    pub fn is_stranded_on_no_record(self, who: &Arc<Who>, offset: Offset) -> bool {
        let (log, Some(claim)) = (self.facts.log, self.partition.claim(&who.consumer)) else { return false };
        let is_empty =
            |gap: &Gap| gap.begins_at_last_record || claim.count(offset..offset + 1, who, &log.history).max == 0;
        log.start() > Some(offset) && claim.open_gaps().any(|gap| gap.offset == offset && is_empty(gap))
    }

    fn has_offset(self, offset: Offset) -> bool {
        self.start().is_some_and(|start| start <= offset) && Some(offset) <= self.end()
    }

    fn stamp(self, asker: Asker<'a>) -> Stamp<'a> {
        Stamp { peer: asker.peer, asked: asker.asked, answered: self.facts.now }
    }

    fn claims_of(self, peer: &Peer) -> impl Iterator<Item = &'a Claim> + use<'a> {
        names_of(peer, self.facts).into_iter().filter_map(move |name| self.partition.claim(&name))
    }

    fn unlinked_claim(self, who: &Who) -> Option<&'a Claim> {
        self.partition.claim(&self.rename(&Who { group: None, ..who.clone() }).consumer)
    }

    /// The consumer's claim, or else the one that its client had in the old topic before its group showed.
    fn claim_for(self, who: &Who, offset: Offset) -> Option<&'a Claim> {
        let own = self.partition.claim(&who.consumer);
        own.filter(|own| own.carried.is_some())
            .or_else(|| self.unlinked_claim(who).filter(|claim| claim.carries(offset)))
            .or(own)
    }

    /// The log start is known afresh, and nothing that the consumer lacks lies between it and `offset`.
    fn has_lost_nothing(self, claim: &Claim, who: &Arc<Who>, offset: Offset) -> bool {
        let log = self.facts.log;
        let start =
            log.start.filter(|start| start.offset > offset && self.facts.now.is_within(JUST_NOW, start.answered));
        let gap = claim.gap_at(Cause::LeaderRefused, who, offset, self.facts);
        start.is_some_and(|start| {
            claim.count(gap.from + u64::from(gap.begins_at_last_record)..start.offset, who, &log.history).max == 0
        })
    }
}
