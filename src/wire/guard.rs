//! The guard's seam: withheld bytes, and the edits to them.
//!
//! Events report what the client sent and what the broker answered, before any edit. A question for the end that was
//! turned into one for the start says so.

use std::ops::RangeInclusive;

use foldhash::{HashMap, HashSet};

use super::fetch_request::FETCH;
use super::layout::{Layout, REQUEST_HEADER, Role, Version};
use super::names;
use super::offsets::{EARLIEST, LATEST, LIST_OFFSETS};
use super::stream::PREFIX;
use super::walker::{Token, Walker};
use crate::event::{
    Answer, AskedOffset, Fetch, FetchAnswer, FetchOutcome, FetchRequest, FetchedPartition, Offset, Session, TopicFetch,
    TopicId, TopicRef,
};

/// Beyond the end of any log, with room for a broker to add to it.
const BEYOND_END: i64 = 1 << 62;
const NO_EPOCH: i64 = -1;
const EPOCH_MAX: i64 = i32::MAX as i64;
const FETCH_BY_ID_SINCE: i16 = 13;
/// Where a request's header goes on after the prefix, the API key, the version and the correlation id.
const REQUEST_HEAD: usize = PREFIX + 8;

/// Bytes that wait for an answer.
pub enum Withheld {
    Fetch(Vec<u8>, Version),
    ListOffsets(Vec<u8>, Version),
    ErrorCode(Vec<u8>),
}

impl Withheld {
    pub fn edited(self, answer: &Answer) -> Vec<u8> {
        match (self, answer) {
            (Self::Fetch(frame, version), Answer::BeyondEnd(partitions)) => {
                let chosen: HashSet<_> = partitions.iter().cloned().collect();
                edit_ints(frame, FETCH.request, version, &chosen, |role, _, is_chosen| match role {
                    Role::Position if is_chosen => Some(BEYOND_END),
                    // Given one, the broker would answer where that epoch ends, and the client would skip to there.
                    Role::LastFetchedEpoch if is_chosen => Some(NO_EPOCH),
                    _ => None,
                })
            }
            (Self::Fetch(frame, version), Answer::Restate(_)) => {
                edit_ints(frame, FETCH.request, version, &HashSet::default(), |role, epoch, _| {
                    (role == Role::SessionEpoch && epoch > 0).then_some(if epoch == EPOCH_MAX { 1 } else { EPOCH_MAX })
                })
            }
            (Self::ListOffsets(frame, version), Answer::Earliest(partitions)) => {
                let chosen = partitions.iter().map(|(topic, index)| (TopicRef::Name(topic.clone()), *index)).collect();
                edit_ints(frame, LIST_OFFSETS.request, version, &chosen, |role, asked, is_chosen| {
                    (role == Role::Position && is_chosen && asked == LATEST).then_some(EARLIEST)
                })
            }
            (Self::ErrorCode(_), Answer::ErrorCode(code)) => code.to_be_bytes().to_vec(),
            (Self::Fetch(bytes, _) | Self::ListOffsets(bytes, _) | Self::ErrorCode(bytes), _) => bytes,
        }
    }
}

/// Whether the guard is asked about the Fetches of a connection's session that state no guarded offset.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SessionWatch {
    /// The session may have begun on another connection.
    #[default]
    Unknown,
    /// It keeps a guarded offset that a recreation would not make its client state again, or one that the guard moved.
    On,
    Off,
}

impl SessionWatch {
    /// Follows a request, and says whether the guard is to see it.
    pub fn asks(&mut self, request: &FetchRequest, version: Version, states_guarded: bool) -> bool {
        let by_name = version.number < FETCH_BY_ID_SINCE;
        let before = if matches!(request.session, Session::Incremental { .. }) { *self } else { Self::Off };
        *self = if before == Self::On || (by_name && states_guarded) { Self::On } else { Self::Off };
        states_guarded || before == Self::On || (before == Self::Unknown && by_name)
    }
}

/// What a connection was last served of each partition. The guard never moves a Fetch that goes on from there.
///
/// Only under a topic id: by name, the topic may have been replaced since.
#[derive(Default)]
pub struct LastServed(HashMap<(TopicId, u32), RangeInclusive<Offset>>);

impl LastServed {
    /// Past `max` partitions, the guard is asked about the others.
    pub fn follow(&mut self, fetch: &Fetch, max: usize) {
        let FetchAnswer::Answered { topics, .. } = &fetch.answer else { return self.0.clear() };
        for topic in topics {
            let TopicRef::Id(id) = topic.topic else { continue };
            for FetchedPartition { partition, outcome } in &topic.partitions {
                match outcome {
                    FetchOutcome::Served(served)
                        if !served.unread_tail && served.old_format_to.is_none() && self.0.len() < max =>
                    {
                        let ends = served.spans.first().zip(served.spans.last());
                        self.0.extend(ends.map(|(first, last)| ((id, *partition), first.from..=last.to)));
                    }
                    _ => _ = self.0.remove(&(id, *partition)),
                }
            }
        }
    }

    pub fn is_continued_by(&self, asked: &TopicFetch<AskedOffset>) -> bool {
        let TopicRef::Id(id) = asked.topic else { return false };
        let reads_on =
            |one: &AskedOffset| self.0.get(&(id, one.partition)).is_some_and(|last| last.contains(&one.offset));
        asked.partitions.iter().all(reads_on)
    }

    /// The answer to a Fetch elsewhere may be empty, and would leave the old range standing.
    pub fn forget(&mut self, asked: &TopicFetch<AskedOffset>) {
        if let TopicRef::Id(id) = asked.topic {
            asked.partitions.iter().for_each(|one| _ = self.0.remove(&(id, one.partition)));
        }
    }
}

/// `edit` gets each integer's role and value, and whether its partition is `chosen`. It may replace a position or an
/// epoch. The request has been walked once already, so it follows its layout.
fn edit_ints(
    mut frame: Vec<u8>,
    layout: Layout,
    version: Version,
    chosen: &HashSet<(TopicRef, u32)>,
    edit: impl Fn(Role, i64, bool) -> Option<i64>,
) -> Vec<u8> {
    let mut walker = Walker::new(layout, version, frame.len() - REQUEST_HEAD).after(REQUEST_HEADER);
    let (mut at, mut topic, mut is_chosen) = (REQUEST_HEAD, None, false);
    loop {
        match walker.next(&frame, &mut at) {
            Ok(Token::Text(Role::Topic)) => topic = names::topic_by_name(walker.text(&frame[..at])),
            Ok(Token::Uuid(id)) => topic = names::topic_by_id(id),
            Ok(Token::Int(Role::Partition, index)) => {
                is_chosen = topic.clone().zip(u32::try_from(index).ok()).is_some_and(|key| chosen.contains(&key));
            }
            Ok(Token::Int(role, value)) => {
                if let Some(value) = edit(role, value, is_chosen) {
                    let width = if role == Role::Position { 8 } else { 4 };
                    frame[at - width..at].copy_from_slice(&value.to_be_bytes()[8 - width..]);
                }
            }
            Ok(Token::Done) | Err(_) => return frame,
            Ok(_) => {}
        }
    }
}
