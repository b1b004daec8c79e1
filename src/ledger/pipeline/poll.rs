//! The witness's answers, which enter as dated facts like any others.

use super::core::Ledger;
use super::place::{Place, RESAVE_AFTER, facts};
use crate::event::{Ahead, Poll, PolledCommit, PolledGroup, PolledTopic, Time, TopicRef};
use crate::ledger::log::Sighting;
use crate::ledger::log::history::Stretch;

impl Ledger {
    pub(in crate::ledger) fn on_poll(&mut self, poll: &Poll) {
        if self.intake.cluster.is_none() {
            self.see_cluster(poll.cluster.as_ref());
        }
        poll.topics.iter().for_each(|topic| self.on_polled_topic(poll, topic));
        for group in &poll.groups {
            // Keeps the group, and so its list of topics, from being forgotten.
            self.intake.groups.admit(&group.name, &self.intake.settings.limits, self.now);
            for commit in &group.commits {
                let topic = self.topics.by_name.get_index_of(&commit.topic);
                // A round that began before the new id showed may have read the old topic's commits.
                let is_current = |&topic: &usize| {
                    let about = &self.topics.by_name[topic].about;
                    !about.is_missing && !about.may_predate_recreation(poll.asked)
                };
                if let Some(mut place) = topic.filter(is_current).and_then(|topic| self.place(topic, commit.partition))
                {
                    place.on_polled_commit(poll, group, commit);
                }
            }
        }
        for topic in &poll.deleted_topics {
            self.delete_topic(&TopicRef::Name(topic.clone()), poll.asked);
        }
        for group in &poll.deleted_groups {
            if !self.intake.groups.get(group).is_some_and(|group| group.is_present(&self.intake.connections, self.now))
            {
                self.delete_group(group);
            }
        }
    }

    fn on_polled_topic(&mut self, poll: &Poll, polled: &PolledTopic) {
        // The id was read at some moment of the round: an old one may have gone since, and a new one not have been there before.
        let is_known = polled.id.is_some_and(|id| self.topics.find_present(&TopicRef::Id(id)).is_some());
        let Some(topic) =
            self.identified_topic(&polled.name, polled.id, if is_known { poll.asked } else { poll.answered })
        else {
            return;
        };
        let about = &mut self.topics.by_name[topic].about;
        if !is_known && about.identified_at == poll.answered {
            about.confirmed_at = poll.asked;
        }
        self.see_present(topic, poll.asked);
        if polled.compacts == Some(true) {
            self.see_compaction(topic);
        }
        for seen in &polled.partitions {
            if seen.leader.is_some() {
                self.see_leader(topic, seen.partition, seen.leader, seen.epoch, poll.answered);
            }
            let known = self.topics.by_name[topic].about.leaders.get(&seen.partition).and_then(|leader| leader.node);
            let is_leaders = known.zip(seen.leader).is_none_or(|(known, polled)| known == polled);
            let Some(mut place) = self.place(topic, seen.partition).filter(|_| is_leaders) else { continue };
            if let Some(end) = seen.end {
                place.see_listed_end(seen.leader, poll.asked, end, false);
            }
            let from = place
                .partition
                .log
                .delete_only_from(poll.asked)
                .or(seen.end)
                .filter(|_| polled.compacts == Some(false));
            place.partition.log.delete_only_from = from.map(|from| (from, poll.asked));
            place.see_sighted_bounds(
                Sighting { offset: 0, asked: poll.asked, answered: poll.answered, broker: seen.leader },
                seen.start,
                seen.end,
            );
            place.review_for_bounds();
        }
    }
}

impl Place<'_> {
    fn on_polled_commit(&mut self, poll: &Poll, group: &PolledGroup, polled: &PolledCommit) {
        let history = &mut self.partition.log.history;
        let passed = |to| {
            let stretch = Stretch::empty(polled.offset..to);
            Stretch { aborted: polled.aborted.min(stretch.len), ..stretch }
        };
        let expires = match polled.ahead {
            Some(Ahead::Nothing { end }) => {
                history.learn([passed(end)]);
                None
            }
            Some(Ahead::Record { offset, expires }) => {
                let record = Stretch::empty(offset..offset.saturating_add(1));
                history.learn([passed(offset), Stretch { records: record.len, ..record }]);
                expires.and_then(|millis| u64::try_from(millis).ok()).map(|millis| Time(millis.saturating_mul(1000)))
            }
            None => None,
        };
        let Some(name) = self.admit_group(&group.name) else { return };
        let facts = facts!(self);
        let Some(consumer) = self.partition.consumers.get_mut(&name) else { return };
        let (claim, is_saved) =
            (&mut consumer.claim, consumer.marked_at.is_some_and(|at| self.now.is_within(60 * RESAVE_AFTER, at)));
        let old = claim.commit.map(|commit| commit.offset);
        claim.poll(polled.offset, group.has_members, (poll.asked, poll.answered), facts);
        if let Some(commit) =
            claim.commit.as_mut().filter(|commit| commit.offset == polled.offset && polled.ahead.is_some())
        {
            commit.expires = expires;
            claim.look_ahead(&facts.log.history);
        }
        if !is_saved || old != Some(polled.offset) || !claim.gaps.is_empty() {
            self.review(&name);
        }
        self.bound_history();
    }
}
