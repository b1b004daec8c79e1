//! Reads a client's frames.

use std::sync::Arc;

use super::api::{Api, Handling};
use super::conversation::{Awaited, Conversation, Summary};
use super::fetch_request::FetchRequestReader;
use super::fields::Fields;
use super::guard::{LastServed, Withheld};
use super::layout::{Field, Kind, REQUEST_HEADER, Role};
use super::produce::ProduceRequestReader;
use super::stream::{Head, Stream};
use super::walker::{Token, Walker};
use super::{Cause, Host, Question, SoftLimit, Subject, offsets, versions};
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
    /// A Produce that is not tracked, up to where it says whether it gets a response.
    Acks,
    Produce(ProduceRequestReader),
    Fetch(FetchRequestReader),
    /// A copy of the body so far.
    Whole(&'static Api, Vec<u8>),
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
        let mut request = Self {
            awaited: Awaited::new(asked),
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
        let mut streamed = Api::UNREAD.request;
        if let Some(api) = versions::find(api_key) {
            self.awaited.missed = api.missed;
            let is_opening = matches!(api.handling, Handling::Versions);
            // A client sends ApiVersions before it knows any ceiling, so a newer one is read as far as it allows.
            if api.reads(number) || (is_opening && number > 0) {
                (self.awaited.api, self.awaited.version) = (Some(api), api.version(number));
                self.plan(api, conversation, host);
                if is_opening || matches!(self.reading, Reading::Acks | Reading::Produce(_) | Reading::Fetch(_)) {
                    streamed = api.request;
                }
            } else if api.may_carry_addresses(number) {
                return Err(Cause::UnsupportedVersion { api_key, version: number });
            } else {
                self.give_up(Unobserved::UnsupportedVersion);
            }
        }
        self.walker = Some(Walker::new(streamed, self.awaited.version, head.length - HEAD_BYTES).after(REQUEST_HEADER));
        Ok(())
    }

    fn plan(&mut self, api: &'static Api, conversation: &Conversation, host: &impl Host) {
        self.guarded = matches!(api.handling, Handling::Fetch | Handling::ListOffsets) && host.guarding();
        match api.handling {
            Handling::Nothing | Handling::Versions => {}
            Handling::Handshake | Handling::Login => self.reading = Reading::Whole(api, Vec::new()),
            Handling::Whole(_) if matches!(api.request, [Field { kind: Kind::Stop, .. }]) => {
                self.awaited.summary = Summary::Body(Vec::new());
            }
            // Told if tracking is back on by the time of the response.
            _ if !self.guarded && !host.tracking() => {
                self.give_up(Unobserved::TrackingOff);
                if matches!(api.handling, Handling::Produce) {
                    self.reading = Reading::Acks;
                }
            }
            Handling::Produce => self.reading = Reading::Produce(ProduceRequestReader::new(&conversation.limits)),
            Handling::Fetch => {
                let reader = FetchRequestReader::new(self.awaited.version.number, conversation.limits.partitions);
                self.reading = Reading::Fetch(reader);
            }
            _ => self.reading = Reading::Whole(api, Vec::new()),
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
                (Ok(Token::Text(Role::Library)), _) => {
                    conversation.set_library(walker.text(stream.consumed()));
                    Ok(())
                }
                (Ok(Token::Int(Role::Acks, acks @ 0)), _) | (Ok(Token::Int(Role::Acks, acks)), Reading::Acks) => {
                    (self.gets_response, self.reading) = (acks != 0, Reading::Nothing);
                    break;
                }
                (Ok(token), Reading::Produce(reader)) => {
                    reader.read(token, walker, stream.consumed(), &mut conversation.recent)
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
        match &self.reading {
            Reading::Whole(_, copy) | Reading::RawToken(copy) => copy.len(),
            Reading::Produce(reader) => reader.held_bytes(),
            _ => 0,
        }
    }

    /// How many of the next bytes are of no interest, of the `left` that the frame has.
    pub fn unread(&self, left: usize) -> usize {
        match (&self.reading, self.walker.as_ref().map(Walker::payload)) {
            (Reading::Nothing | Reading::Produce(_), None) => left,
            (Reading::Produce(reader), Some(Some((Role::Records, bytes)))) if reader.has_header() => bytes,
            _ => 0,
        }
    }

    pub fn skip(&mut self, bytes: usize) {
        if let Some(walker) = &mut self.walker {
            walker.skip(bytes);
        }
    }

    /// Queues the request for its response. If the guard wants it, its bytes are taken out of the stream.
    pub fn end(
        self,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &mut impl Host,
    ) -> Option<(Question, Withheld)> {
        let Self { mut awaited, length, reading, gets_response, guarded, .. } = self;
        match reading {
            Reading::Nothing | Reading::Acks => {}
            Reading::RawToken(token) => {
                awaited.summary = Summary::Login(conversation.login.read(&token, conversation.limits.name_bytes));
            }
            Reading::Produce(reader) => {
                let produce = reader.finish();
                awaited.bytes = produce.topics.iter().map(|topic| size_of_val(&topic.partitions[..])).sum();
                awaited.summary = Summary::Produce(produce);
            }
            Reading::Fetch(reader) => {
                awaited.summary = reader.finish().map_or(Summary::Nothing, |request| Summary::Fetch(Arc::new(request)));
                awaited.bytes = length;
            }
            Reading::Whole(api, body) => {
                awaited.summary = summarise(api, body, &awaited, conversation).unwrap_or_else(Summary::Unobserved);
                awaited.bytes = length;
            }
        }
        if std::mem::take(&mut conversation.name_cut) {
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
        } else {
            conversation.unacknowledged = Some(awaited.version);
        }
        pending
    }
}

fn summarise(
    api: &Api,
    body: Vec<u8>,
    awaited: &Awaited,
    conversation: &mut Conversation,
) -> Result<Summary, Unobserved> {
    let Conversation { limits, login, .. } = conversation;
    let request = || Fields::of_body(&body, api.request, awaited.version, limits);
    Ok(match api.handling {
        Handling::ListOffsets => offsets::queries(&request()?).map_or(Summary::Nothing, Summary::ListOffsets),
        Handling::Handshake => {
            login.begin(&String::from_utf8_lossy(request()?.bytes(Role::Mechanism)), awaited.version.number);
            Summary::Handshake
        }
        Handling::Login => Summary::Login(login.read(request()?.bytes(Role::Token), limits.name_bytes)),
        _ => Summary::Body(body),
    })
}

fn guard_subject(request: &Awaited, conversation: &mut Conversation, host: &impl Host) -> Option<Subject> {
    match &request.summary {
        Summary::Fetch(fetch) => {
            let mut states_guarded = false;
            for asked in &fetch.asked {
                if !conversation.last_served.is_continued_by(asked) {
                    conversation.last_served.forget(asked);
                    states_guarded |= host.guards(&asked.topic);
                }
            }
            let asks = conversation.session_watch.asks(fetch, request.version, states_guarded);
            asks.then(|| Subject::Fetch(Arc::clone(fetch)))
        }
        Summary::ListOffsets(queries) => {
            // A reset can land in what the connection had been served.
            conversation.last_served = LastServed::default();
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
