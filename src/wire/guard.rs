//! The guard's seam: withheld bytes, and the edits to them.
//!
//! Events report what the client sent and what the broker answered, before any edit. A question for the end that was
//! turned into one for the start says so.

use foldhash::HashSet;

use super::layout::{Layout, Role, Version};
use super::messages::{FETCH_REQUEST, LIST_OFFSETS_REQUEST, REQUEST_HEADER};
use super::names;
use super::stream::PREFIX;
use super::walker::{Token, Walker};
use crate::event::{Answer, FetchRequest, Session, TopicRef};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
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
                edit_ints(frame, FETCH_REQUEST, version, &chosen, |role, _, is_chosen| match role {
                    Role::Position if is_chosen => Some(BEYOND_END),
                    // Given one, the broker would answer where that epoch ends, and the client would skip to there.
                    Role::LastFetchedEpoch if is_chosen => Some(NO_EPOCH),
                    _ => None,
                })
            }
            (Self::Fetch(frame, version), Answer::Restate(_)) => {
                edit_ints(frame, FETCH_REQUEST, version, &HashSet::default(), |role, epoch, _| {
                    (role == Role::SessionEpoch && epoch > 0).then_some(if epoch == EPOCH_MAX { 1 } else { EPOCH_MAX })
                })
            }
            (Self::ListOffsets(frame, version), Answer::Earliest(partitions)) => {
                let chosen = partitions.iter().map(|(topic, index)| (TopicRef::Name(topic.clone()), *index)).collect();
                edit_ints(frame, LIST_OFFSETS_REQUEST, version, &chosen, |role, asked, is_chosen| {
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
