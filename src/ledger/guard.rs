//! The guard's decisions. The ledger only answers questions: the connection that asked makes the edit.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::Ledger;
use super::rules::{Fetcher, Purpose};
use super::state::Map;
use super::state::hold::{HoldState, HoldStatus};
use super::state::sessions::{SessionKey, Stated};
use crate::event::{
    Answer, Body, Client, Exchange, Fetch, FetchAnswer, FetchRequest, Name, Offset, OffsetQuery, Peer, Question,
    Session, Subject, Time, TopicId, TopicRef,
};

/// Past this many between two calls of `take_guard_tally`, actions are counted but not described.
const RECORDS_MAX: usize = 1024;

/// A consumer that the guard has stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub id: String,
    pub time: jiff::Timestamp,
    pub client_id: Name,
    pub client_host: Name,
    /// Empty when unsure.
    pub group: Name,
    pub topic: Name,
    pub partition: u32,
    /// The position that it would have skipped from.
    pub offset: Offset,
    /// What its Fetches are answered with.
    pub error_code: i16,
    pub released: Option<jiff::Timestamp>,
    /// Where a library that skips by itself has gone, and is held instead.
    #[serde(skip)]
    pub landed: Option<Offset>,
    #[serde(skip)]
    pub topic_id: Option<TopicId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardAction {
    Hold,
    Rescue,
    WouldHold,
    WouldRescue,
    /// The ledger was blind, slow or at a bound, so the traffic passed unedited.
    Undecided,
}

impl GuardAction {
    pub const ALL: [Self; 5] = [Self::Hold, Self::Rescue, Self::WouldHold, Self::WouldRescue, Self::Undecided];

    pub fn label(self) -> &'static str {
        match self {
            Self::Hold => "hold",
            Self::Rescue => "rescue",
            Self::WouldHold => "would_hold",
            Self::WouldRescue => "would_rescue",
            Self::Undecided => "undecided",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct GuardRecord {
    pub action: GuardAction,
    pub client: Client,
    pub group: Name,
    pub topic: Name,
    pub partition: u32,
    pub offset: Offset,
}

/// What the guard has done since it was last asked.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GuardTally {
    /// In the order of [`GuardAction::ALL`].
    pub actions: [u64; GuardAction::ALL.len()],
    pub records: Vec<GuardRecord>,
    pub records_saved: u64,
    /// The partitions whose holds have changed.
    pub changed: BTreeSet<(Name, u32)>,
}

#[derive(Default)]
pub(super) struct GuardBook {
    pub tally: GuardTally,
    /// The partitions that have holds, standing or not.
    partitions: Map<(Name, u32), ()>,
}

impl GuardBook {
    pub fn count(&mut self, action: GuardAction) {
        self.tally.actions[action as usize] += 1;
    }

    pub fn record(&mut self, record: GuardRecord) {
        self.count(record.action);
        if self.tally.records.len() < RECORDS_MAX {
            self.tally.records.push(record);
        }
    }

    pub fn note_holds(&mut self, topic: &Name, partition: u32) {
        self.partitions.insert((topic.clone(), partition), ());
        self.tally.changed.insert((topic.clone(), partition));
    }

    pub fn forget_holds(&mut self, topic: &Name, partition: u32) {
        self.tally.changed.extend(self.partitions.swap_remove_entry(&(topic.clone(), partition)).map(|(key, ())| key));
    }
}

impl Ledger {
    pub fn decide(&mut self, question: &Question, now: Time) -> Answer {
        self.context.now = now;
        match &question.about {
            Subject::Fetch(request) => self.decide_fetch(question, request),
            Subject::ListOffsets(queries) => self.decide_list_offsets(&question.peer, queries),
            Subject::OutOfRange { request, topic, partition } => {
                let held = self.holds_refusal(question, request, topic, *partition) == Some(true);
                if held {
                    Answer::ErrorCode(self.context.settings.guard.error_code(&question.peer.client.id))
                } else {
                    Answer::Pass
                }
            }
        }
    }

    /// The holds that are enforced, oldest first.
    pub fn holds(&self) -> Vec<Hold> {
        let partitions = self.context.guard.partitions.keys();
        let mut holds: Vec<_> = partitions.flat_map(|(name, number)| self.holds_of(name, *number)).collect();
        holds.sort_by_key(|hold| hold.time);
        holds
    }

    /// Those of one partition.
    pub fn holds_of(&self, name: &Name, number: u32) -> Vec<Hold> {
        let topic =
            self.topics.by_name.get(name).filter(|topic| topic.facts.is_held && !self.context.settings.guard.dry_run);
        let states =
            topic.and_then(|topic| topic.partitions.get(&number)).into_iter().flat_map(|partition| &partition.holds);
        states.filter(|hold| hold.status == HoldStatus::Standing).map(|hold| self.view(name, number, hold)).collect()
    }

    /// Lets the hold's key pass from now on. `None` if there is no such hold.
    pub fn release(&mut self, id: &str, now: Time) -> Option<Hold> {
        self.context.now = now;
        let (topic, number, at) = self.context.guard.partitions.keys().find_map(|(name, number)| {
            let (index, _, topic) = self.topics.by_name.get_full(name)?;
            Some((index, *number, topic.partitions.get(number)?.holds.iter().position(|hold| hold.id == id)?))
        })?;
        let mut scene = self.known_scene(topic, number)?;
        scene.release_hold(at);
        let (name, hold) = (scene.topic.name.clone(), scene.partition.holds[at].clone());
        Some(self.view(&name, number, &hold))
    }

    pub fn take_guard_tally(&mut self) -> GuardTally {
        std::mem::take(&mut self.context.guard.tally)
    }

    pub fn topic_name(&self, id: TopicId) -> Option<&Name> {
        Some(&self.topics.by_name[self.topics.find(&TopicRef::Id(id))?].facts.name)
    }

    fn decide_fetch(&mut self, question: &Question, request: &FetchRequest) -> Answer {
        let (exchange, fetch) = unanswered(question, request, self.context.now);
        let mut stale = self.unstated_in_recreated_topics(&question.peer, request);
        stale.retain(|(named, number, offset)| {
            let Some((topic, fetcher)) = self.guarded(named, &exchange, &fetch) else { return false };
            self.known_scene(topic, *number).is_some_and(|mut scene| scene.must_restate(fetcher, *offset))
        });
        if !stale.is_empty() {
            return Answer::Restate(stale.into_iter().map(|(named, number, _)| (named, number)).collect());
        }
        let is_sessionless = request.is_sessionless();
        let mut diverted = Vec::new();
        for asked in &request.asked {
            let Some((topic, fetcher)) = self.guarded(&asked.topic, &exchange, &fetch) else { continue };
            for &(number, offset) in &asked.partitions {
                if self
                    .known_scene(topic, number)
                    .is_some_and(|mut scene| scene.diverts(fetcher, offset, is_sessionless))
                {
                    diverted.push((asked.topic.clone(), number));
                }
            }
        }
        if diverted.is_empty() { Answer::Pass } else { Answer::BeyondEnd(diverted) }
    }

    /// What the request leaves to its session, of partitions in whose earlier topic its client stood.
    fn unstated_in_recreated_topics(&self, peer: &Peer, request: &FetchRequest) -> Vec<(TopicRef, u32, Offset)> {
        let Session::Incremental { id, .. } = request.session else { return Vec::new() };
        let session = self.sessions.open.get(&SessionKey { broker: peer.broker, id });
        let mut unstated = Vec::new();
        for (named, offsets) in session.into_iter().flat_map(|session| session.offsets.entries()) {
            let topic = self.topics.find(named).map(|topic| &self.topics.by_name[topic]);
            let Some(topic) = topic.filter(|topic| topic.facts.is_rescued && !topic.facts.former_ids.is_empty()) else {
                continue;
            };
            for (number, stated) in offsets.entries() {
                let mut carried = topic.partitions.get(number).into_iter().flat_map(|known| known.carried.values());
                if carried.any(|old| old.position.who.client == peer.client) && !request.mentions(named, *number) {
                    unstated.push((named.clone(), *number, stated.offset));
                }
            }
        }
        unstated
    }

    pub(super) fn on_unknown_epochs(&mut self, exchange: &Exchange, partitions: &[(Name, u32)]) {
        for (name, number) in partitions {
            let topic = self.topics.by_name.get_index_of(name);
            if let Some(mut scene) = topic.and_then(|topic| self.known_scene(topic, *number)) {
                scene.on_unknown_epoch(exchange);
            }
        }
    }

    fn decide_list_offsets(&mut self, peer: &Peer, queries: &[(Name, u32, OffsetQuery)]) -> Answer {
        let mut asked = Vec::new();
        for (name, number, _) in queries.iter().filter(|(.., query)| matches!(query, OffsetQuery::Latest(_))) {
            let topic = self.topics.by_name.get_index_of(name);
            let scene = topic.and_then(|topic| self.known_scene(topic, *number));
            asked.push((topic, name, *number, scene.map_or(Purpose::Unknown, |scene| scene.purpose_of(peer))));
        }
        // A reset asks only about partitions that need one.
        let is_lag_query = asked.iter().any(|(.., purpose)| *purpose == Purpose::Unknown);
        let mut rescued = Vec::new();
        for (topic, name, number, purpose) in asked {
            let Some(mut scene) = topic.and_then(|topic| self.known_scene(topic, number)) else { continue };
            let is_rescued = match purpose {
                Purpose::ResetAfterDiversion => {
                    scene.note_reset_after_diversion(peer);
                    true
                }
                Purpose::Reset(episode) => !is_lag_query && scene.topic.is_rescued && scene.rescues_reset(episode),
                Purpose::QuietReset(reset) => !is_lag_query && scene.rescues_quiet_reset(peer, &reset),
                Purpose::Start | Purpose::Unknown => {
                    scene.note_question_for_end(peer);
                    false
                }
            };
            if is_rescued {
                rescued.push((name.clone(), number));
            }
        }
        if rescued.is_empty() { Answer::Pass } else { Answer::Earliest(rescued) }
    }

    fn holds_refusal(
        &mut self,
        question: &Question,
        request: &FetchRequest,
        named: &TopicRef,
        number: u32,
    ) -> Option<bool> {
        let (exchange, fetch) = unanswered(question, request, self.context.now);
        // A consumer's very first Fetch can be the one that is refused.
        if self.topic(named).is_none() {
            self.context.guard.count(GuardAction::Undecided);
        }
        let (topic, fetcher) = self.guarded(named, &exchange, &fetch)?;
        let stated = self.stated(&question.peer, request, named, number);
        let Some(mut scene) = self.scene(topic, number) else {
            self.context.guard.count(GuardAction::Undecided);
            return None;
        };
        Some(scene.topic.is_held && scene.holds_refusal(fetcher, stated))
    }

    fn guarded<'a>(
        &mut self,
        named: &TopicRef,
        exchange: &'a Exchange,
        fetch: &'a Fetch,
    ) -> Option<(usize, Fetcher<'a>)> {
        let topic = self.topics.find(named)?;
        let facts = &self.topics.by_name[topic].facts;
        if !facts.is_meant_by(named) || !(facts.is_held || facts.is_rescued) {
            return None;
        }
        // A connection that the broker has not answered yet must leave no state behind.
        let reader = self.context.connections.reader_of(exchange.peer.connection);
        Some((topic, Fetcher { exchange, fetch, reader, by_id: matches!(named, TopicRef::Id(_)) }))
    }

    /// The fetch offset, from the request or else from its session.
    fn stated(&self, peer: &Peer, request: &FetchRequest, named: &TopicRef, number: u32) -> Option<Stated> {
        if let Some(offset) = request.offset_of(named, number) {
            return Some(Stated { offset, is_certain: true, last_epoch: None, is_unanswered: false });
        }
        let Session::Incremental { id, epoch } = request.session else { return None };
        let session = self.sessions.open.get(&SessionKey { broker: peer.broker, id })?;
        let stated = *session.offsets.get(named)?.get(&number)?;
        Some(Stated { is_certain: stated.is_certain && session.expects(epoch), ..stated })
    }

    fn view(&self, topic: &Name, partition: u32, hold: &HoldState) -> Hold {
        Hold {
            id: hold.id.clone(),
            time: hold.since.to_timestamp(),
            client_id: hold.who.client.id.clone(),
            client_host: hold.who.client.host.clone(),
            group: hold.who.group.clone().unwrap_or_default(),
            topic: topic.clone(),
            partition,
            offset: hold.offset,
            error_code: self.context.settings.guard.error_code(&hold.who.client.id),
            released: (hold.status == HoldStatus::Released).then(|| hold.changed_at.to_timestamp()),
            landed: hold.landed,
            topic_id: self.topics.by_name.get(topic).and_then(|topic| topic.facts.id),
        }
    }
}

/// The rules judge a Fetch by its exchange. This is the part of one that is known before the answer.
fn unanswered(question: &Question, request: &FetchRequest, now: Time) -> (Exchange, Fetch) {
    let FetchRequest { isolation, session, leader_only, .. } = *request;
    let fetch = Fetch {
        isolation,
        session,
        leader_only,
        asked: Vec::new(),
        last_epochs: Vec::new(),
        forgotten: Vec::new(),
        answer: FetchAnswer::Rejected,
    };
    (
        Exchange {
            peer: question.peer.clone(),
            asked: question.asked,
            answered: now,
            body: Body::Fetch(fetch.clone()),
        },
        fetch,
    )
}
