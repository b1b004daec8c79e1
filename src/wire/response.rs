//! Reads a broker's frames.

use std::cell::Cell;
use std::mem::take;
use std::sync::Arc;

use super::addresses::{self, RESPONSE_HEAD, Trailer};
use super::api::{Addresses, Api, Call, Handling};
use super::batches::Batches;
use super::conversation::{Awaited, Conversation, Summary};
use super::fetch_response::{FetchResponseReader, OFFSET_OUT_OF_RANGE};
use super::fields::Fields;
use super::guard::{SessionWatch, Withheld};
use super::layout::{RESPONSE_HEADER, Role, Version};
use super::produce::ProduceResponseReader;
use super::share::ShareReader;
use super::stream::{Head, Stream};
use super::walker::{Token, Walker};
use super::{Cause, Host, Limits, Question, SoftLimit, offsets, versions};
use crate::event::{Blindness, Body, Event, Exchange, Produce, Time, TopicRef, Unobserved};

/// The correlation id.
pub const HEAD_BYTES: usize = 4;

/// A response that is passing.
pub struct Response {
    request: Awaited,
    reading: Reading,
    /// Set while the frame streams through it.
    walker: Option<Walker>,
    /// NodeEndpoints are to be blanked, so an unreadable frame must not pass.
    hides: bool,
    trailer: Option<Trailer>,
    guarding: bool,
}

enum Reading {
    /// The frame streams, and makes no event of its own.
    Nothing,
    Fetch(FetchResponseReader),
    Produce(ProduceResponseReader),
    Share(ShareReader),
    /// A copy of the frame so far, from after the correlation id.
    Copied(Vec<u8>),
    /// The whole frame is withheld, for its addresses to be rewritten.
    Addresses(&'static Api),
    /// The whole frame is withheld, for its maxima to be lowered.
    Versions,
}

impl Reading {
    fn batches(&self) -> Option<&Batches> {
        match self {
            Self::Fetch(reader) => Some(&reader.batches),
            Self::Share(reader) => Some(&reader.batches),
            _ => None,
        }
    }
}

impl Response {
    pub fn begin(
        head: &Head,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &impl Host,
    ) -> Result<Self, Cause> {
        let found = head.bytes().first_chunk().copied().map(i32::from_be_bytes);
        let request = match (conversation.pop(found), found) {
            (Some(request), _) if request.correlation.is_none() || request.correlation == found => request,
            (_, None) => return Err(Cause::ShortHeader),
            (Some(Awaited { correlation: Some(expected), .. }), Some(found)) => {
                return Err(Cause::Correlation { expected, found });
            }
            (_, Some(found)) => return Err(Cause::Unsolicited { found }),
        };
        let mut response =
            Self { request, reading: Reading::Nothing, walker: None, hides: false, trailer: None, guarding: false };
        if let Some(api) = response.request.api {
            response.plan(api, head.length, &conversation.limits, host)?;
        } else if let Summary::Login(attempt) = &response.request.summary
            && !conversation.login.was_not_offered
        {
            // A raw reply has no error code: a broker that refuses closes the connection.
            conversation.login.note_reply(true);
            if let Some(principal) = attempt.clone().accepted(head.bytes()) {
                conversation.set_principal(principal);
            }
        }
        if !matches!(response.reading, Reading::Addresses(_) | Reading::Versions) {
            stream.release();
        }
        Ok(response)
    }

    fn plan(&mut self, api: &'static Api, length: usize, limits: &Limits, host: &impl Host) -> Result<(), Cause> {
        let version = self.request.version;
        let fits = length <= limits.buffered_bytes;
        let hides = api.may_carry_addresses(version.number) && !host.hands_back();
        match (api.handling, &mut self.request.summary) {
            _ if hides && api.addresses == Addresses::Listed => {
                if !fits {
                    let limit = limits.buffered_bytes;
                    return Err(Cause::TooLargeToRewrite { api_key: api.key, bytes: length, limit });
                }
                self.reading = Reading::Addresses(api);
                return Ok(());
            }
            (Handling::Versions, _) if fits => self.reading = Reading::Versions,
            (Handling::Versions, _) => self.give_up(Unobserved::TooLarge),
            (_, Summary::Nothing | Summary::Unobserved(_) | Summary::Unasked) => {}
            (_, Summary::Fetch(request)) => {
                self.reading = Reading::Fetch(FetchResponseReader::new(Arc::clone(request), limits));
                self.request.summary = Summary::Nothing;
                self.guarding = host.guarding();
            }
            (_, Summary::Produce(produce)) => {
                let produce = Produce { topics: take(&mut produce.topics), ..produce.clone() };
                self.reading = Reading::Produce(ProduceResponseReader::new(produce));
            }
            (_, Summary::Body(_) | Summary::ListOffsets(_)) if !host.tracking() => {
                self.give_up(Unobserved::TrackingOff)
            }
            (Handling::Share, Summary::Body(body)) => {
                let request = Fields::of_body(body, api.request, version, limits);
                match request.and_then(|request| ShareReader::new(&request, limits)) {
                    Ok(reader) => self.reading = Reading::Share(reader),
                    Err(reason) => self.give_up(reason),
                }
            }
            _ if fits => self.reading = Reading::Copied(Vec::new()),
            _ => self.give_up(Unobserved::TooLarge),
        }
        if hides || matches!(self.reading, Reading::Fetch(_) | Reading::Produce(_) | Reading::Share(_)) {
            self.hides = hides;
            self.walker = Some(Walker::new(api.response, version, length - HEAD_BYTES).after(RESPONSE_HEADER));
        }
        Ok(())
    }

    fn give_up(&mut self, reason: Unobserved) {
        self.reading = Reading::Nothing;
        self.request.summary = Summary::Unobserved(reason);
    }

    /// Consumes what the chunk has of this frame, or stops at an error code that the guard wants.
    pub fn read(
        &mut self,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &impl Host,
    ) -> Result<Option<(Question, Withheld)>, Cause> {
        while let Some(walker) = &mut self.walker {
            let token = match stream.walk(walker) {
                Ok(Token::Starved) => return Ok(None),
                Ok(Token::Done) => break,
                Ok(token) => token,
                // Its client expects nothing of this answer, and would lose records if the connection closed.
                Err(_) if matches!(self.request.summary, Summary::Unasked) => break,
                Err(_) if self.hides => return Err(self.unreadable_addresses()),
                Err(_) => {
                    self.give_up(Unobserved::Unreadable);
                    stream.release();
                    break;
                }
            };
            let outcome = match &mut self.reading {
                Reading::Fetch(reader) => reader.read(token, walker, stream.consumed()),
                Reading::Produce(reader) => reader.read(token, walker, stream.consumed(), &mut conversation.recent),
                Reading::Share(reader) => reader.read(token, stream.consumed()),
                _ => Ok(()),
            };
            if let Err(reason) = outcome {
                self.give_up(reason);
            }
            match token {
                Token::Int(Role::Partition | Role::PartitionError, _) if self.guarding => {
                    if let Some(pending) = self.guard(token, stream, conversation, host) {
                        return Ok(Some(pending));
                    }
                }
                Token::EndpointsTag { .. } | Token::Piece { .. } if self.hides => self.hide(token, stream)?,
                _ => {}
            }
        }
        self.walker = None;
        let bytes = stream.rest_of_frame();
        if let Reading::Copied(copy) = &mut self.reading {
            copy.extend_from_slice(bytes);
        }
        Ok(None)
    }

    /// Withholds a guarded partition's error code, which follows its index, until the code is whole.
    fn guard(
        &self,
        token: Token,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &impl Host,
    ) -> Option<(Question, Withheld)> {
        let Reading::Fetch(fetch) = &self.reading else { return None };
        if let Token::Int(Role::Partition, _) = token {
            let topic = fetch.topic()?;
            if host.guards(topic) {
                stream.withhold();
                if matches!(topic, TopicRef::Name(_)) {
                    conversation.session_watch = SessionWatch::On;
                }
            }
            return None;
        }
        let refused = stream.is_withholding() && token == Token::Int(Role::PartitionError, OFFSET_OUT_OF_RANGE);
        let Some(about) = refused.then(|| fetch.out_of_range()).flatten() else {
            stream.release();
            return None;
        };
        let peer = conversation.peer(self.request.client_id.as_ref());
        Some((Question { peer, asked: self.request.asked, about }, Withheld::ErrorCode(stream.take())))
    }

    /// NodeEndpoints trail the records, long after the frame's length has gone out, so they are blanked in place. The
    /// client then asks for metadata.
    fn hide(&mut self, token: Token, stream: &mut Stream<'_, '_>) -> Result<(), Cause> {
        match token {
            Token::EndpointsTag { padded } => stream.last(1).fill(addresses::unknown_tag(padded)),
            Token::Piece { role: Role::Endpoints, length, .. } => stream.last(length).fill(0),
            Token::Piece { role: Role::Trailer, length, left } => {
                let piece = stream.last(length);
                let trailer = self.trailer.take().or_else(|| Trailer::new(piece[0], length + left));
                let trailer = trailer.ok_or_else(|| self.unreadable_addresses())?;
                self.trailer.insert(trailer).overwrite(piece);
            }
            _ => {}
        }
        Ok(())
    }

    fn unreadable_addresses(&self) -> Cause {
        let api_key = self.request.api.map_or(-1, |api| api.key);
        Cause::UnreadableAddresses { api_key, version: self.request.version.number }
    }

    /// How many of the next bytes are of no interest, of the `left` that the frame has.
    pub fn unread(&self, left: usize) -> usize {
        let Some(walker) = &self.walker else {
            return if matches!(self.reading, Reading::Copied(_)) { 0 } else { left };
        };
        match (walker.payload(), self.reading.batches()) {
            (Some((Role::Records, _)), Some(batches)) => batches.unread(),
            (Some((Role::Records | Role::None, bytes)), _) => bytes,
            _ => 0,
        }
    }

    pub fn copied_bytes(&self) -> usize {
        if let Reading::Copied(copy) = &self.reading { copy.len() } else { 0 }
    }

    pub fn skip(&mut self, bytes: usize) {
        let Some(walker) = &mut self.walker else { return };
        match (walker.payload(), &mut self.reading) {
            (Some((Role::Records, _)), Reading::Fetch(reader)) => reader.batches.skip(bytes),
            (Some((Role::Records, _)), Reading::Share(reader)) => reader.batches.skip(bytes),
            _ => {}
        }
        walker.skip(bytes);
    }

    /// Puts a withheld frame back, edited, and emits the exchange's event.
    pub fn end(
        self,
        now: Time,
        stream: &mut Stream<'_, '_>,
        conversation: &mut Conversation,
        host: &mut impl Host,
    ) -> Result<(), Cause> {
        let Awaited { api, version, client_id, asked, summary, missed, .. } = self.request;
        conversation.answered = true;
        if self.reading.batches().is_some_and(Batches::is_at_limit) {
            host.count_limit(SoftLimit::Spans);
        }
        // A frame that streamed has one event at most, for which no list is allocated.
        let (mut streamed, mut whole) = (None, Ok(Vec::new()));
        if let Summary::Unobserved(reason) = summary {
            whole = Err(reason);
        }
        match (self.reading, api) {
            (Reading::Fetch(reader), _) => {
                let fetch = reader.finish();
                if host.guarding() {
                    conversation.last_served.follow(&fetch, conversation.limits.partitions);
                }
                streamed = Some(Body::Fetch(fetch));
            }
            (Reading::Produce(reader), _) => streamed = Some(Body::Produce(reader.produce)),
            (Reading::Share(reader), _) => streamed = reader.finish().map(Body::Share),
            (Reading::Copied(copy), Some(api)) => whole = read_whole(api, version, summary, &copy, conversation, host),
            (Reading::Addresses(api), _) => {
                let frame = stream.take();
                stream.insert(addresses::rewrite(&frame, api, version, host)?);
                if host.tracking() && matches!(summary, Summary::Body(_)) {
                    whole = read_whole(api, version, summary, &frame[RESPONSE_HEAD..], conversation, host);
                }
            }
            (Reading::Versions, _) => {
                // Alone among responses, its header never has tagged fields.
                let mut frame = stream.take();
                if let Err(malformed) = versions::cap(&mut frame[RESPONSE_HEAD..], version, host) {
                    whole = Err(malformed.into());
                }
                stream.insert(frame);
            }
            _ => {}
        }
        match whole {
            _ if !host.tracking() => {}
            Ok(bodies) => {
                for body in streamed.into_iter().chain(bodies) {
                    let peer = conversation.peer(client_id.as_ref());
                    host.emit(Event::Exchange(Exchange { peer, asked, answered: now, body }));
                }
            }
            Err(reason) => {
                let client = Some(conversation.peer(client_id.as_ref()).client.clone());
                host.emit(Event::Blind(Blindness { reason, client, missed }));
            }
        }
        Ok(())
    }
}

fn read_whole(
    api: &Api,
    version: Version,
    summary: Summary,
    bytes: &[u8],
    conversation: &mut Conversation,
    host: &mut impl Host,
) -> Result<Vec<Body>, Unobserved> {
    let limits = conversation.limits;
    let response = Fields::of_response(bytes, api.response, version, &limits)?;
    match summary {
        Summary::Body(body) => {
            let request = Fields::of_body(&body, api.request, version, &limits)?;
            let call = Call { request, response, limits: &limits, name_cut: Cell::new(false) };
            let bodies = match api.handling {
                Handling::Whole(read) => read(&call),
                Handling::Member(read) => read(&call, &mut conversation.joined),
                _ => Vec::new(),
            };
            if call.name_cut.get() {
                host.count_limit(SoftLimit::NameBytes);
            }
            return Ok(bodies);
        }
        Summary::ListOffsets(queries) => return Ok(offsets::listed(queries, &response)),
        Summary::Handshake if !response.is_ok() => conversation.login.note_not_offered(),
        Summary::Login(attempt) => {
            conversation.login.note_reply(response.is_ok());
            if let Some(principal) = attempt.accepted(response.bytes(Role::Token)).filter(|_| response.is_ok()) {
                conversation.set_principal(principal);
            }
        }
        _ => {}
    }
    Ok(Vec::new())
}
