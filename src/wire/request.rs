//! Reads a client's frames.

use std::sync::Arc;

use kafka_protocol::messages::{
    ApiKey, HeartbeatRequest, LeaveGroupRequest, OffsetFetchRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
    SyncGroupRequest,
};

use super::conversation::{Awaited, Conversation, Summary};
use super::decode::Whole;
use super::fetch_request::FetchRequestReader;
use super::guard::Withheld;
use super::layout::{Role, Version};
use super::messages::{FETCH_REQUEST, PRODUCE_REQUEST, REQUEST_HEADER, UNREAD};
use super::sasl::Login;
use super::stream::{Head, Stream};
use super::versions::Api;
use super::walker::{Token, Walker};
use super::{Cause, Host, Question, SoftLimit, Subject, groups, offsets, topics};
use crate::event::{Name, OffsetQuery, Time, TopicRef, Unobserved};

/// The API key, the version and the correlation id.
pub const HEAD_BYTES: usize = 8;

/// A request that is passing.
pub struct Request {
    awaited: Awaited,
    length: usize,
    /// Gone once all that streams is read.
    walker: Option<Walker>,
    reading: Reading,
    /// False for a Produce with `acks=0`.
    gets_response: bool,
    /// The whole frame is withheld, in case the guard wants it.
    guarded: bool,
}

enum Reading {
    Nothing,
    Acks,
    Fetch(FetchRequestReader),
    /// A copy of the body so far.
    Whole(ApiKey, Vec<u8>),
    RawToken(Vec<u8>),
}

impl Request {
    pub fn begin(
        head: &Head,
        asked: Time,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &mut impl Host,
    ) -> Result<Self, Cause> {
        let (version, summary) = (Version::ZERO, Summary::Nothing);
        let mut request = Self {
            awaited: Awaited { correlation: None, api: None, version, client_id: None, asked, summary, bytes: 0 },
            length: head.length,
            walker: None,
            reading: Reading::Nothing,
            gets_response: true,
            guarded: false,
        };
        let fits = head.length <= conversation.limits.buffered_bytes;
        if conversation.login.takes_raw(head) {
            request.reading = if fits { Reading::RawToken(head.bytes().to_vec()) } else { Reading::Nothing };
        } else {
            request.read_head(head, conversation, host)?;
            if !fits && matches!(request.reading, Reading::Whole(..)) {
                request.give_up(Unobserved::TooLarge);
            }
        }
        request.guarded &= fits;
        if !request.guarded {
            stream.release();
        }
        Ok(request)
    }

    fn read_head(&mut self, head: &Head, conversation: &Conversation, host: &mut impl Host) -> Result<(), Cause> {
        let &[k0, k1, v0, v1, c0, c1, c2, c3] = head.bytes() else { return Err(Cause::ShortHeader) };
        let (api_key, number) = (i16::from_be_bytes([k0, k1]), i16::from_be_bytes([v0, v1]));
        self.awaited.correlation = Some(i32::from_be_bytes([c0, c1, c2, c3]));
        host.count_request(api_key);
        match Api::find(api_key) {
            // A client sends ApiVersions before it knows any ceiling, so a newer one is read as far as it allows.
            Some(api) if api.reads(number) || (api.key == ApiKey::ApiVersions && number > 0) => {
                (self.awaited.api, self.awaited.version) = (Some(api), api.version(number));
                self.plan(api.key, conversation, host);
            }
            Some(api) if api.may_carry_addresses(number) => {
                return Err(Cause::UnsupportedVersion { api_key, version: number });
            }
            Some(_) => self.awaited.summary = Summary::Unobserved(Unobserved::UnsupportedVersion),
            None => {}
        }
        let layout = match self.reading {
            Reading::Acks => PRODUCE_REQUEST,
            Reading::Fetch(_) => FETCH_REQUEST,
            _ => UNREAD,
        };
        self.walker = Some(Walker::new(layout, self.awaited.version, head.length - HEAD_BYTES).after(REQUEST_HEADER));
        Ok(())
    }

    fn plan(&mut self, key: ApiKey, conversation: &Conversation, host: &impl Host) {
        self.guarded = matches!(key, ApiKey::Fetch | ApiKey::ListOffsets) && host.guarding();
        match key {
            ApiKey::Produce => self.reading = Reading::Acks,
            ApiKey::ApiVersions | ApiKey::DescribeCluster | ApiKey::ShareFetch | ApiKey::ShareAcknowledge => {}
            ApiKey::SaslHandshake | ApiKey::SaslAuthenticate => self.reading = Reading::Whole(key, Vec::new()),
            ApiKey::Metadata => self.awaited.summary = Summary::Metadata,
            ApiKey::DescribeConfigs => self.awaited.summary = Summary::DescribeConfigs,
            // Told if tracking is back on by the time of the response.
            _ if !self.guarded && !host.tracking() => self.give_up(Unobserved::TrackingOff),
            ApiKey::Fetch => {
                let reader = FetchRequestReader::new(self.awaited.version.number, conversation.limits.partitions);
                self.reading = Reading::Fetch(reader);
            }
            _ => self.reading = Reading::Whole(key, Vec::new()),
        }
    }

    fn give_up(&mut self, reason: Unobserved) {
        self.reading = Reading::Nothing;
        self.awaited.summary = Summary::Unobserved(reason);
    }

    /// Consumes what the chunk has of this frame.
    pub fn read(&mut self, stream: &mut Stream<'_, '_>, conversation: &mut Conversation) {
        while let Some(walker) = &mut self.walker {
            let outcome = match (stream.walk(walker), &mut self.reading) {
                (Ok(Token::Starved), _) => return,
                (Ok(Token::Done), _) | (Err(_), Reading::Nothing) => break,
                (Err(_), _) => Err(Unobserved::Unreadable),
                (Ok(Token::Text(Role::ClientId)), _) => {
                    conversation.set_client_id(walker.text(stream.consumed()));
                    Ok(())
                }
                (Ok(Token::Int(Role::Acks, acks)), _) => {
                    self.gets_response = acks != 0;
                    Ok(())
                }
                (Ok(token), Reading::Fetch(reader)) => reader.read(token, walker, stream.consumed()),
                (Ok(_), _) => Ok(()),
            };
            if let Err(reason) = outcome {
                self.give_up(reason);
                break;
            }
        }
        self.walker = None;
        let bytes = stream.rest_of_frame();
        if let Reading::Whole(_, copy) | Reading::RawToken(copy) = &mut self.reading {
            copy.extend_from_slice(bytes);
        }
    }

    pub fn copied_bytes(&self) -> usize {
        if let Reading::Whole(_, copy) | Reading::RawToken(copy) = &self.reading { copy.len() } else { 0 }
    }

    /// Whether the rest of the frame is of no interest.
    pub fn is_read(&self) -> bool {
        self.walker.is_none() && matches!(self.reading, Reading::Nothing | Reading::Acks)
    }

    /// Queues the request for its response. If the guard wants it, its bytes are taken out of the stream.
    pub fn end(
        self,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &mut impl Host,
    ) -> Option<(Question, Withheld)> {
        let Self { mut awaited, length, reading, gets_response, guarded, .. } = self;
        let Conversation { limits, login, name_cut, .. } = conversation;
        match reading {
            Reading::Nothing | Reading::Acks => {}
            Reading::RawToken(token) => awaited.summary = Summary::Login(login.read(&token, limits.name_bytes)),
            Reading::Fetch(reader) => {
                awaited.summary = reader.finish().map_or(Summary::Nothing, |request| Summary::Fetch(Arc::new(request)));
                awaited.bytes = length;
            }
            Reading::Whole(key, body) => {
                let frame = Whole::new(body.into(), None, awaited.version, limits);
                awaited.summary = summarise(key, &frame, login).unwrap_or_else(Summary::Unobserved);
                *name_cut |= frame.name_cut.get();
                awaited.bytes = length;
            }
        }
        if std::mem::take(name_cut) {
            host.count_limit(SoftLimit::NameBytes);
        }
        awaited.client_id.clone_from(&conversation.client_id);
        let pending = guarded.then(|| guard_subject(&awaited, conversation, host)).flatten().map(|about| {
            let withheld = match about {
                Subject::Fetch(_) => Withheld::Fetch(stream.take(), awaited.version),
                _ => Withheld::ListOffsets(stream.take(), awaited.version),
            };
            (Question { peer: conversation.peer(awaited.client_id.as_ref()), asked: awaited.asked, about }, withheld)
        });
        stream.release();
        if gets_response {
            conversation.push(awaited);
        }
        pending
    }
}

fn summarise(key: ApiKey, frame: &Whole<'_>, login: &mut Login) -> Result<Summary, Unobserved> {
    Ok(match key {
        ApiKey::ListOffsets => offsets::queries(&frame.decode()?),
        ApiKey::OffsetForLeaderEpoch => offsets::epochs(&frame.decode()?),
        ApiKey::CreateTopics => topics::stated_policies(&frame.decode()?),
        ApiKey::FindCoordinator => groups::find_coordinator(frame)?,
        ApiKey::JoinGroup => groups::join(frame)?,
        ApiKey::SyncGroup => groups::member(frame.name(&frame.decode::<SyncGroupRequest>()?.group_id), None),
        ApiKey::Heartbeat => groups::member(frame.name(&frame.decode::<HeartbeatRequest>()?.group_id), None),
        ApiKey::LeaveGroup => groups::left(frame.name(&frame.decode::<LeaveGroupRequest>()?.group_id)),
        ApiKey::ConsumerGroupHeartbeat => groups::consumer_heartbeat(frame)?,
        ApiKey::OffsetFetch => Summary::OffsetFetch(frame.name(&frame.decode::<OffsetFetchRequest>()?.group_id)),
        ApiKey::OffsetCommit => groups::commit(frame)?,
        ApiKey::TxnOffsetCommit => groups::transactional_commit(frame)?,
        ApiKey::EndTxn => groups::end_transaction(&frame.decode()?),
        ApiKey::SaslHandshake => {
            login.begin(&frame.decode::<SaslHandshakeRequest>()?.mechanism, frame.version.number);
            Summary::Handshake
        }
        ApiKey::SaslAuthenticate => {
            Summary::Login(login.read(&frame.decode::<SaslAuthenticateRequest>()?.auth_bytes, frame.limits.name_bytes))
        }
        _ => Summary::Nothing,
    })
}

fn guard_subject(request: &Awaited, conversation: &mut Conversation, host: &impl Host) -> Option<Subject> {
    match &request.summary {
        Summary::Fetch(fetch) => {
            let states_guarded = fetch.asked.iter().any(|asked| host.guards(&asked.topic));
            let asks = conversation.session_watch.asks(fetch, request.version, states_guarded);
            asks.then(|| Subject::Fetch(Arc::clone(fetch)))
        }
        Summary::ListOffsets(queries) => {
            let is_guarded_end = |(topic, _, query): &(Name, u32, OffsetQuery)| {
                matches!(query, OffsetQuery::Latest(_)) && host.guards(&TopicRef::Name(Arc::clone(topic)))
            };
            let mut queries = queries.iter().any(is_guarded_end).then(|| queries.clone())?;
            // A client that asks for both ends at once wants the watermarks, not a reset.
            let starts = conversation.awaited_starts();
            for (topic, partition, query) in &mut queries {
                if matches!(query, OffsetQuery::Latest(_)) && starts.contains(&(&*topic, *partition)) {
                    *query = OffsetQuery::Other;
                }
            }
            queries.iter().any(is_guarded_end).then_some(Subject::ListOffsets(queries))
        }
        _ => None,
    }
}
