//! The log's start and end. Only the leader's count: a follower's lag, and so can appear to go backwards.

use super::fetch::Step;
use super::{Fetcher, JUST_NOW, Scene};
use crate::event::{Client, Exchange, Isolation, ListedOffset, NodeId, Offset, OffsetQuery, PartitionLeader, Time};
use crate::ledger::state::log::{Log, Sighting};
use crate::ledger::state::partition::Listed;
use crate::ledger::state::push_bounded;
use crate::ledger::state::topics::Leader;

const LISTED_MAX: usize = 64;
/// Enough for kafka-go's two pairs of questions.
const GIVEN_MAX: usize = 4;

impl Scene<'_> {
    pub fn on_listed(&mut self, exchange: &Exchange, listed: &ListedOffset) {
        let ListedOffset { query, offset, .. } = *listed;
        self.see_leader(exchange);
        match query {
            OffsetQuery::Earliest | OffsetQuery::Rescued => self.see_watermarks(exchange, Some(offset), None),
            OffsetQuery::Latest(Isolation::ReadUncommitted) => self.see_watermarks(exchange, None, Some(offset)),
            OffsetQuery::Latest(Isolation::ReadCommitted) => self.partition.log.see_end_at_least(offset),
            OffsetQuery::Other => {}
        }
        let Exchange { peer, asked, answered, .. } = exchange;
        let mut is_first_answer = false;
        for episode in &mut self.partition.episodes {
            if episode.who.client == peer.client && episode.opened <= *answered {
                is_first_answer |= episode.given.is_empty();
                episode.rescued_to = (query == OffsetQuery::Rescued).then_some(offset).or(episode.rescued_to);
                episode.given.retain(|(given, _)| *given != offset);
                push_bounded(&mut episode.given, (offset, *answered), GIVEN_MAX);
            }
        }
        // Forgotten in a crash, the answer would no longer bound the loss.
        if is_first_answer {
            self.touch_urgently();
        } else if !self.partition.episodes.is_empty() {
            self.touch();
        }
        // A client may act on either of its last two answers to one question.
        let known = &mut self.partition.listed;
        let is_same_question = |old: &Listed| old.connection() == peer.connection && old.query == query;
        known.retain(|old| !is_same_question(old) || old.offset != offset);
        if known.iter().filter(|old| is_same_question(old)).count() > 1
            && let Some(oldest) = known.iter().position(is_same_question)
        {
            known.remove(oldest);
        }
        push_bounded(
            known,
            Listed {
                peer: peer.clone(),
                query,
                offset,
                asked: *asked,
                answered: *answered,
                is_used: false,
                is_outdated: false,
            },
            LISTED_MAX,
        );
        self.review_episodes();
    }

    /// The reader has started on an answer, which spends all that its connection was told.
    pub(super) fn use_listed(&mut self, step: &Step<'_>) {
        let (listed, peer) = (&mut self.partition.listed, step.fetcher.peer());
        // A reader that has only reconnected needs no answer, so one on another connection may be a twin's.
        let goes_on = (self.partition.positions.values())
            .any(|stood| stood.who.may_be(&step.who) && (stood.asked..=stood.next).contains(&step.offset));
        let answers = || listed.iter().rev().filter(|own| own.peer.client == peer.client && own.offset == step.offset);
        let used = answers().find(|own| own.connection() == peer.connection).or(answers().find(|_| !goes_on));
        let Some(connection) = used.map(Listed::connection) else { return };
        listed.iter_mut().for_each(|listed| listed.is_used |= listed.connection() == connection);
    }

    /// The broker did what only a leader does.
    pub fn see_leader(&mut self, exchange: &Exchange) {
        if let Some(broker) = exchange.peer.broker {
            let leader = PartitionLeader { partition: self.number, leader: Some(broker), epoch: None };
            self.topic.see_leader(leader, false, exchange.answered);
        }
    }

    pub(super) fn is_leader(&self, fetcher: Fetcher<'_>) -> bool {
        let leader = self.topic.leaders.get(&self.number).and_then(|leader| leader.node);
        match leader.zip(fetcher.peer().broker) {
            _ if fetcher.fetch.leader_only => true,
            Some((leader, broker)) => leader == broker,
            None => !self.partition.log.shown_redirect,
        }
    }

    /// An election and the redirect that followed it may both have passed unseen, or it was elected after it had answered.
    pub(super) fn may_have_followed(&self, fetcher: Fetcher<'_>) -> bool {
        let is_stale = |leader: &Leader| {
            self.context.sight.was_blind_since(leader.confirmed_at)
                || self.partition.log.shown_redirect && leader.changed_at.is_after(fetcher.exchange.asked)
        };
        let leader = self.topic.leaders.get(&self.number);
        !fetcher.fetch.leader_only && leader.map_or_else(|| self.may_be_one_of_two(fetcher.peer().broker), is_stale)
    }

    /// No Metadata has named the leader, and another broker serves the partition too, or may have done so unseen.
    fn may_be_one_of_two(&self, broker: Option<NodeId>) -> bool {
        let last_listed = self.partition.listed.last().map(|listed| listed.peer.broker);
        let led_at = self.partition.log.start.filter(|start| start.broker == broker).map(|start| start.answered);
        // Only a leader answers ListOffsets.
        last_listed != Some(broker)
            && (self.context.sight.was_blind_since(led_at.unwrap_or_default())
                || self.partition.runs.values().any(|run| run.peer.broker != broker))
    }

    pub(super) fn see_watermarks(&mut self, exchange: &Exchange, start: Option<Offset>, end: Option<Offset>) {
        let Exchange { asked, answered, .. } = *exchange;
        let sighting = |offset: Offset| Sighting { offset, asked, answered, broker: exchange.peer.broker };
        let log = &mut self.partition.log;
        let marks = |log: &Log| (log.start(), log.end.map(|end| end.offset));
        let (before, shown_by) = (marks(log), [log.start, log.end]);
        if let Some(start) = start {
            log.see_start(sighting(start));
        }
        if let Some(end) = end {
            log.sure_end = log.end_as_of(self.topic.confirmed_at);
            log.see_end(sighting(end));
        }
        let after = marks(log);
        if after != before {
            self.touch();
            self.clear_up_origins();
            if after.0 < before.0 || after.1 < before.1 {
                self.doubt_identity(answered);
                self.forget_replaced_history(shown_by, exchange);
            }
        }
    }

    /// What ListOffsets has told `client` since `since`, on a connection that is still open or only just now.
    pub(super) fn listed_to<'a>(&'a self, client: &'a Client, since: Time) -> impl Iterator<Item = &'a Listed> {
        self.listed_as_of(client, since, self.context.now).filter(|listed| !listed.is_outdated)
    }

    /// The same, aged only up to when a Fetch was sent, and with what may be about an earlier topic of this name.
    pub(super) fn listed_before<'a>(&'a self, step: &'a Step<'_>, since: Time) -> impl Iterator<Item = &'a Listed> {
        self.listed_as_of(&step.who.client, since, step.fetcher.exchange.asked)
    }

    fn listed_as_of<'a>(&'a self, client: &'a Client, since: Time, at: Time) -> impl Iterator<Item = &'a Listed> {
        self.partition.listed.iter().filter(move |listed| {
            let is_current =
                at.is_within(JUST_NOW, listed.answered) || self.context.connections.get(listed.connection()).is_some();
            listed.peer.client == *client && listed.asked >= since && is_current
        })
    }
}
