//! `--rescue`: a request for the end is turned into one for the log start, where it is sure to be a reset.

use std::sync::Arc;
use std::time::Duration;

use super::holds::Case;
use super::slow::RESET_WITHIN;
use super::table::{Diversion, GuardAction, Rescue, Status};
use crate::event::{Offset, OffsetQuery, Peer, Time};
use crate::ledger::{Answer, Asker, Edited, PartitionView, Start, Stranding, Told, Who};

/// franz-go and KafkaJS reset on another connection than they fetch on, and do so at once.
const RESET_ELSEWHERE_WITHIN: Duration = Duration::from_secs(10);
/// The same, where the leader has moved since the error.
const RESET_AT_NEW_LEADER_WITHIN: Duration = Duration::from_secs(60);
/// sarama asks again as soon as it has found its commit outside the log.
const AT_ONCE: Duration = Duration::from_secs(2);
/// Kafka's default `offsets.retention.minutes`.
const COMMITS_KEPT: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// Why a client asks for the end of a partition.
pub(super) enum Purpose {
    /// It resets from this offset, and whether the ledger is sure of that.
    Reset(Arc<Who>, Offset, bool),
    /// It starts at the end, as it means to or is left to.
    Start,
    Unknown,
}

impl Rescue {
    /// Its group has been served since, so no member is still asking that question.
    fn has_been_followed(&self, view: PartitionView<'_>) -> bool {
        self.who.group.is_some() && view.last_served(&self.who).is_some_and(|(began, _)| began > self.at)
    }
}

impl Case<'_> {
    /// Whether a Fetch carries an old topic's offset, and is to be moved beyond the end so that the broker refuses it.
    pub fn diverts(&mut self, asker: Asker<'_>, offset: Offset) -> bool {
        let (peer, now) = (asker.peer, self.view.now());
        let Some(who) = self.carrier(asker, offset) else { return false };
        // An earlier run may have had the answer that the last diversion was owed.
        if self.diversion(peer, offset).is_none_or(|at| self.listed_since(peer, at).next().is_some()) {
            let max = self.max;
            let diversions = &mut self.change().diversions;
            diversions.retain(|diversion| (&diversion.client, diversion.offset) != (&peer.client, offset));
            if diversions.len() >= max {
                return self.may_decide(&peer.client, false);
            }
            diversions.push(Diversion {
                client: peer.client.clone(),
                offset,
                at: now,
                connection: Some(peer.connection),
                is_answered: false,
                is_spent: false,
            });
            self.rescue(peer, &who, offset, Edited::Diverted(offset, Arc::clone(peer)));
        }
        !self.table.settings.dry_run
    }

    /// Whether an offset that a fetch session keeps must be stated again, since only then can it be moved or put back.
    pub fn must_restate(&mut self, asker: Asker<'_>, offset: Offset) -> bool {
        if self.table.settings.dry_run {
            return self.diverts(asker, offset);
        }
        // A session that was not used while the partition was another member's still has the moved offset.
        if self.view.was_refused_in_log(asker.peer.connection, offset) {
            return true;
        }
        match self.diversion(asker.peer, offset) {
            // Its reset has led back to the same offset, and the session still has the moved one.
            Some(at) => self
                .listed_since(asker.peer, at)
                .any(|answer| answer.listed().is_some_and(|(_, given)| given == offset)),
            None => self.carrier(asker, offset).is_some(),
        }
    }

    /// kafka-go checks its offset against the end before it fetches again, for ever if that is always the log start.
    pub fn spend_diversions(&mut self, peer: &Peer) {
        let (view, key) = (self.view, self.key());
        let diversions = self.table.partitions.get_mut(&key).into_iter().flat_map(|guarded| &mut guarded.diversions);
        for diversion in diversions.filter(|diversion| diversion.client == peer.client) {
            let is_old_rescue = |answer: &Answer| {
                matches!(answer.told, Told::Listed(OffsetQuery::Rescued, _))
                    && !view.now().is_within(AT_ONCE, answer.at)
            };
            diversion.is_spent |= view.answers_to(&peer.client, diversion.at).any(is_old_rescue);
        }
    }

    pub fn purpose_of(&self, peer: &Peer) -> Purpose {
        let starts = self.view.starts(peer);
        let reset = self
            .after_refusal(peer, &starts)
            .or_else(|| self.after_lost_epoch(peer))
            .or_else(|| self.after_failed_rescue(peer, &starts))
            .or_else(|| self.after_start(peer, &starts));
        match reset {
            Some((who, offset, is_sure)) => Purpose::Reset(who, offset, is_sure),
            None if starts.iter().any(|start| start.commit.is_none()) => Purpose::Start,
            None => Purpose::Unknown,
        }
    }

    pub fn may_rescue(&self, who: &Arc<Who>, offset: Offset) -> bool {
        self.table.settings.rescue.is_match(&**self.view.topic()) || self.has_let_through(who, offset)
    }

    /// Records that the consumer is sent to the log start. A client that gets no answer asks again, which is no news.
    pub fn rescue(&mut self, peer: &Peer, who: &Arc<Who>, offset: Offset, what: Edited) {
        let (view, max, key) = (self.view, self.max, self.key());
        let guarded = self.table.partitions.entry(key).or_default();
        guarded.topic_id = view.topic_id().or(guarded.topic_id);
        let last = guarded
            .rescues
            .iter()
            .position(|rescue| rescue.who.consumer == who.consumer)
            .map(|at| guarded.rescues.remove(at));
        let is_repeat = last.as_ref().is_some_and(|last| {
            view.now().is_within(RESET_WITHIN, last.at) && view.last_served(who).is_none_or(|(_, at)| at < last.at)
        });
        let stands_in_for_commit = view.had_commit(who) || last.is_some_and(|last| last.stands_in_for_commit);
        guarded.rescues.drain(..(guarded.rescues.len() + 1).saturating_sub(max));
        let asked =
            peer.broker.filter(|_| matches!(what, Edited::Rescued)).map(|broker| (offset, broker, peer.connection));
        guarded.rescues.push(Rescue { who: Arc::clone(who), at: view.now(), stands_in_for_commit, asked });
        if !is_repeat {
            self.record([GuardAction::Rescue, GuardAction::WouldRescue], who, offset);
        }
        // The ledger has to know each offset that the guard has had refused.
        if !is_repeat || matches!(what, Edited::Diverted(..)) {
            self.note(who, what);
        }
    }

    pub fn review_rescues(&mut self) {
        let (view, key) = (self.view, self.key());
        let Some(guarded) = self.table.partitions.get_mut(&key) else { return };
        let lasts = |rescue: &Rescue| {
            if rescue.stands_in_for_commit && !view.has_commit(&rescue.who) { COMMITS_KEPT } else { RESET_WITHIN }
        };
        guarded.rescues.retain(|rescue| view.now().is_within(lasts(rescue), rescue.at));
        guarded
            .rescues
            .iter_mut()
            .filter(|rescue| rescue.has_been_followed(view))
            .for_each(|rescue| rescue.asked = None);
        if guarded.diversions.extract_if(.., |diversion| !view.now().is_within(RESET_WITHIN, diversion.at)).count() > 0
        {
            self.table.unsaved.insert(key);
        }
    }

    /// The consumer, if it is certain to be carrying its offset into a recreated topic.
    fn carrier(&mut self, asker: Asker<'_>, offset: Offset) -> Option<Arc<Who>> {
        let reader = self.view.reader(asker, offset);
        let is_sure = reader.keeps_old_offset.filter(|_| !reader.is_under_way)?;
        // kafka-go and franz-go look at the log and come back to an offset that is in it, for ever if turned away again.
        let has_looked =
            |since| self.listed_since(asker.peer, since).any(|answer| self.view.is_open(Some(answer.connection)));
        // A rebalance undoes a reset, and hands the member its old commit again.
        let is_its = |start: &Start| start.follows_rebalance && start.who.consumer == reader.who.consumer;
        let handed_at = self.view.starts(asker.peer).into_iter().find(is_its).map_or(Time::default(), |start| start.at);
        if self.diversion(asker.peer, offset).is_some_and(|at| has_looked(at.max(handed_at))) {
            self.change()
                .diversions
                .retain(|diversion| (&diversion.client, diversion.offset) != (&asker.peer.client, offset));
            return None;
        }
        self.may_decide(&asker.peer.client, is_sure).then_some(reader.who)
    }

    fn diversion(&self, peer: &Peer, offset: Offset) -> Option<Time> {
        let own = self
            .known()?
            .diversions
            .iter()
            .find(|diversion| diversion.client == peer.client && diversion.offset == offset);
        own.map(|diversion| diversion.at).filter(|&at| self.view.now().is_within(RESET_WITHIN, at))
    }

    /// It asks on the connection that was refused or, as the only candidate, on another of its own.
    fn after_refusal(&self, peer: &Peer, starts: &[Start]) -> Option<(Arc<Who>, Offset, bool)> {
        let (view, strandings) = (self.view, self.view.strandings(peer));
        let told: Vec<_> = strandings
            .iter()
            .filter(|one| !one.has_way_back)
            .filter_map(|one| Some((one, self.told_since(one)?)))
            .collect();
        let age = |stranding: &Stranding| view.now().since(stranding.repeated);
        let stranding = match told.iter().rfind(|(one, _)| one.connection == Some(peer.connection)) {
            // Java acts on the error only when the application polls again.
            Some(&(own, since)) => Some(own)
                .filter(|_| (age(own) < RESET_WITHIN || own.is_diverted) && self.listed_on(peer, since).is_empty()),
            None => {
                let is_at_new_leader = |one: &Stranding| {
                    view.leader() == peer.broker
                        && one.broker.is_some_and(|then| Some(then) != peer.broker)
                        && (view.is_open(one.connection) || view.is_member(&one.who))
                };
                let is_in_time = |one: &Stranding| {
                    age(one) < if is_at_new_leader(one) { RESET_AT_NEW_LEADER_WITHIN } else { RESET_ELSEWHERE_WITHIN }
                };
                let waiting = told
                    .iter()
                    .filter(|(one, since)| is_in_time(one) && self.listed_since(peer, *since).next().is_none());
                // A group has one reader at a time, so only its last refusal waits for a reset.
                let last = waiting.clone().map(|&(one, _)| one).max_by_key(|one| one.repeated);
                let is_alone = |last: &&Stranding| {
                    let is_own = |one: &Stranding| one.who.group.is_some() && one.who.consumer == last.who.consumer;
                    waiting.clone().all(|&(one, _)| std::ptr::eq(one, *last) || is_own(one))
                };
                let only = last.filter(is_alone);
                only.filter(|one| {
                    // A library that uses its Fetch connection for more than Fetches resets there too.
                    let only_fetches = self
                        .listed_since(peer, Time::default())
                        .all(|answer| Some(answer.connection) != one.connection);
                    let is_anothers =
                        starts.iter().any(|start| start.commit.is_none() && start.who.consumer != one.who.consumer);
                    (view.is_member(&one.who) && only_fetches || is_at_new_leader(one))
                        && !is_anothers
                        && !view.has_twin(&one.who, one.connection)
                        && !view.speaks_of_another_group(peer, &one.who)
                })
            }
        };
        let stranding = stranding.filter(|one| !one.may_be_in_log)?;
        Some((Arc::clone(&stranding.who), stranding.offset, !view.was_blind_since(stranding.repeated, &peer.client)))
    }

    /// Since when its client has been told of the refusal. `None` while a hold hides it.
    fn told_since(&self, stranding: &Stranding) -> Option<Time> {
        let mut holds = self.holds().filter(|hold| hold.is_for(&stranding.who) && hold.covers(stranding.offset));
        holds.try_fold(stranding.repeated, |since, hold| match hold.status {
            Status::Standing if self.table.enforces(self.view.topic()) => None,
            Status::Released => (stranding.repeated > hold.changed_at).then_some(since),
            _ => Some(since),
        })
    }

    /// An election has failed its rescued question, so it asks the broker that leads now.
    fn after_failed_rescue(&self, peer: &Peer, starts: &[Start]) -> Option<(Arc<Who>, Offset, bool)> {
        let (view, mut rescues) = (self.view, self.known()?.rescues.iter());
        let rescue = rescues.rfind(|rescue| rescue.who.client == peer.client)?;
        let (offset, broker, connection) =
            rescue.asked.filter(|_| view.leader() == peer.broker && !rescue.has_been_followed(view))?;
        let has_moved = Some(broker) != peer.broker;
        // A new leader answers with an error until the client has its epoch, and it has caught up.
        let is_retry = connection == peer.connection && view.has_elected_since(rescue.at - RESET_ELSEWHERE_WITHIN);
        (has_moved || is_retry).then_some(())?;
        // sarama's first question is only a check, and the election can come before its second.
        let asks_again = has_moved
            && peer.library.as_deref() == Some("sarama")
            && self.listed_on(peer, rescue.at).is_empty()
            && !view.is_being_served(peer.connection)
            && view.last_served(&rescue.who).is_none_or(|(_, at)| at < rescue.at);
        let is_unanswered = view.now().is_within(RESET_ELSEWHERE_WITHIN, rescue.at)
            && starts.iter().all(|start| start.at < rescue.at || start.commit <= Some(offset))
            && (asks_again || self.listed_since(peer, rescue.at).next().is_none());
        is_unanswered.then(|| (Arc::clone(&rescue.who), offset, !view.was_blind_since(rescue.at, &peer.client)))
    }

    /// Only a recreation makes a leader know no end for an epoch that a consumer has read.
    fn after_lost_epoch(&self, peer: &Peer) -> Option<(Arc<Who>, Offset, bool)> {
        let last = self
            .view
            .answers_to(&peer.client, Time::default())
            .filter(|answer| answer.connection == peer.connection)
            .last()?;
        let carriers = self.view.carriers(peer);
        let own = carriers.iter().find(|who| self.view.reads_for(peer.connection, who)).or(carriers.first())?;
        (last.told == Told::UnknownEpoch).then(|| (Arc::clone(own), 0, true))
    }

    /// A member resets with no error: its commit went with the old topic, or it has found for itself that it has expired.
    fn after_start(&self, peer: &Peer, starts: &[Start]) -> Option<(Arc<Who>, Offset, bool)> {
        let view = self.view;
        let is_its_connection =
            |start: &&Start| start.connection == peer.connection || view.reads_for(peer.connection, &start.who);
        let mut own = starts.iter().filter(|start| !view.speaks_of_another_group(peer, &start.who));
        let start = own.clone().find(is_its_connection).or_else(|| own.next().filter(|_| starts.len() == 1))?;
        let asked = self.listed_on(peer, start.at);
        let is_watched = |since| !view.was_blind_since(since, &peer.client);
        if let Some(commit) = start.commit {
            // sarama asks for the end first. kafka-go and librdkafka's watermarks begin with the start.
            let has_moved = asked.is_empty() && view.has_elected_since(start.at);
            let asked = if has_moved { self.listed_since(peer, start.at).collect() } else { asked };
            let [end, first] = asked[..] else { return None };
            let has_found_it_gone = match (end.listed()?, first.listed()?) {
                ((OffsetQuery::Latest(_), _), (OffsetQuery::Earliest, start)) => commit < start,
                // The guard's own answer can make the commit seem to lie beyond the end.
                ((OffsetQuery::Rescued, end), (OffsetQuery::Earliest, start)) => !(start..=end).contains(&commit),
                _ => false,
            };
            // Where it is known to be sarama, it may have backed off after an error or been throttled.
            let patience = if peer.library.as_deref() == Some("sarama") { RESET_ELSEWHERE_WITHIN } else { AT_ONCE };
            return (has_found_it_gone && view.now().is_within(patience, first.at))
                .then(|| (Arc::clone(&start.who), commit, is_watched(start.at)));
        }
        // kafka-go asks for the start first, and the guard's error must not have sent its group to the end.
        if start.was_diverted
            && start.follows_rebalance
            && matches!(asked[..], [Answer { told: Told::Listed(OffsetQuery::Earliest, _), .. }])
        {
            return Some((Arc::clone(&start.who), 0, is_watched(start.at)));
        }
        // With several brokers, the connection to the leader may be new. Then nobody else may go by that name here.
        let is_alone = || {
            let is_lag_query = |answer: &&Answer| matches!(answer.told, Told::Listed(OffsetQuery::Latest(_), _));
            self.listed_since(peer, start.at).next().is_none()
                && !self.listed_on(peer, Time::default()).iter().any(is_lag_query)
                && !view.has_twin(&start.who, None)
                && view.now().is_within(RESET_ELSEWHERE_WITHIN, start.at)
        };
        if !asked.is_empty() || !is_its_connection(&start) && !is_alone() {
            return None;
        }
        let earlier = self
            .known()
            .and_then(|known| known.rescues.iter().find(|rescue| rescue.who.consumer == start.who.consumer));
        let repeated = earlier
            .filter(|rescue| rescue.stands_in_for_commit && start.follows_rebalance && !view.has_commit(&start.who));
        // Unseen, it may have chosen the end.
        let is_sure = start.has_lost_its_place.or(repeated.map(|rescue| is_watched(rescue.at)))?;
        Some((Arc::clone(&start.who), 0, is_sure))
    }

    fn listed_since(&self, peer: &Peer, since: Time) -> impl Iterator<Item = &Answer> {
        self.view.answers_to(&peer.client, since).filter(|answer| answer.listed().is_some())
    }

    fn listed_on(&self, peer: &Peer, since: Time) -> Vec<&Answer> {
        self.listed_since(peer, since).filter(|answer| answer.connection == peer.connection).collect()
    }
}
