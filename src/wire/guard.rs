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
use crate::event::{Answer, TopicRef};

pub const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// Beyond the end of any log, with room for a broker to add to it.
const BEYOND_END: i64 = 1 << 62;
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
                move_positions(frame, FETCH_REQUEST, version, partitions.iter().cloned().collect(), |_| BEYOND_END)
            }
            (Self::ListOffsets(frame, version), Answer::Earliest(partitions)) => {
                let chosen = partitions.iter().map(|(topic, index)| (TopicRef::Name(topic.clone()), *index)).collect();
                let earliest = |asked| if asked == LATEST { EARLIEST } else { asked };
                move_positions(frame, LIST_OFFSETS_REQUEST, version, chosen, earliest)
            }
            (Self::ErrorCode(_), Answer::ErrorCode(code)) => code.to_be_bytes().to_vec(),
            (Self::Fetch(bytes, _) | Self::ListOffsets(bytes, _) | Self::ErrorCode(bytes), _) => bytes,
        }
    }
}

/// The request has been walked once already, so it follows its layout.
fn move_positions(
    mut frame: Vec<u8>,
    layout: Layout,
    version: Version,
    chosen: HashSet<(TopicRef, u32)>,
    moved: impl Fn(i64) -> i64,
) -> Vec<u8> {
    let mut walker = Walker::new(layout, version, frame.len() - REQUEST_HEAD).after(REQUEST_HEADER);
    let (mut at, mut topic, mut partition) = (REQUEST_HEAD, None, None);
    loop {
        match walker.next(&frame, &mut at) {
            Ok(Token::Text(Role::Topic)) => topic = names::topic_by_name(walker.text(&frame[..at])),
            Ok(Token::Uuid(id)) => topic = names::topic_by_id(id),
            Ok(Token::Int(Role::Partition, index)) => partition = u32::try_from(index).ok(),
            Ok(Token::Int(Role::Position, position)) => {
                if topic.clone().zip(partition).is_some_and(|key| chosen.contains(&key)) {
                    frame[at - 8..at].copy_from_slice(&moved(position).to_be_bytes());
                }
            }
            Ok(Token::Done) | Err(_) => return frame,
            Ok(_) => {}
        }
    }
}
