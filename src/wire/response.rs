//! Reads a broker's frames.

use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, SaslAuthenticateResponse};

use super::addresses::{self, RESPONSE_HEAD, Trailer};
use super::conversation::{Awaited, Conversation, Summary};
use super::decode::Whole;
use super::fetch_response::{FetchResponseReader, OFFSET_OUT_OF_RANGE};
use super::guard::{SessionWatch, Withheld};
use super::layout::Role;
use super::messages::RESPONSE_HEADER;
use super::sasl::Login;
use super::stream::{Head, Stream};
use super::versions::{self, Api};
use super::walker::{Token, Walker};
use super::{Cause, Host, Limits, Question, SoftLimit, groups, offsets, topics};
use crate::event::{Blindness, Body, Event, Exchange, Time, TopicRef, Unobserved};

/// The correlation id.
pub const HEAD_BYTES: usize = 4;

/// A response that is passing.
pub struct Response {
    request: Awaited,
    reading: Reading,
    /// Set while the frame streams through it.
    walker: Option<Walker>,
    fetch: Option<FetchResponseReader>,
    /// NodeEndpoints are to be blanked, so an unreadable frame must not pass.
    hides: bool,
    trailer: Option<Trailer>,
    guarding: bool,
    /// The frame's own error code is zero.
    accepted: bool,
}

enum Reading {
    /// Whatever is read of the frame is read as it streams.
    Streamed,
    /// A copy of the frame so far, from after the correlation id.
    Copied(Vec<u8>),
    /// The whole frame is withheld, for its addresses to be rewritten.
    Addresses(&'static Api),
    /// The whole frame is withheld, for its maxima to be lowered.
    Versions,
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
        let mut response = Self {
            request,
            reading: Reading::Streamed,
            walker: None,
            fetch: None,
            hides: false,
            trailer: None,
            guarding: false,
            accepted: false,
        };
        if let Some(api) = response.request.api {
            response.plan(api, head.length, &conversation.limits, host)?;
        } else if let Summary::Login(attempt) = &response.request.summary {
            // A raw reply has no error code: a broker that refuses closes the connection.
            if let Some(principal) = attempt.clone().accepted(head.bytes()) {
                conversation.set_principal(principal);
            }
        }
        if matches!(response.reading, Reading::Streamed | Reading::Copied(_)) {
            stream.release();
        }
        Ok(response)
    }

    fn plan(&mut self, api: &'static Api, length: usize, limits: &Limits, host: &impl Host) -> Result<(), Cause> {
        let version = self.request.version;
        let fits = length <= limits.buffered_bytes;
        let hides = api.may_carry_addresses(version.number) && !host.hands_back();
        let mut walks = false;
        match (api.key, &self.request.summary) {
            (ApiKey::Metadata | ApiKey::FindCoordinator | ApiKey::DescribeCluster, _) if hides => {
                if !fits {
                    let limit = limits.buffered_bytes;
                    return Err(Cause::TooLargeToRewrite { api_key: api.key as i16, bytes: length, limit });
                }
                self.reading = Reading::Addresses(api);
            }
            (ApiKey::ApiVersions, _) if fits => self.reading = Reading::Versions,
            (ApiKey::ApiVersions, _) => self.give_up(Unobserved::TooLarge),
            (_, Summary::Nothing | Summary::Unobserved(_) | Summary::FindCoordinator(_)) => walks = hides,
            (_, Summary::Handshake | Summary::IfAccepted(_)) => walks = true,
            (_, Summary::Fetch(request)) => {
                self.fetch = Some(FetchResponseReader::new(Arc::clone(request), limits));
                self.request.summary = Summary::Nothing;
                self.guarding = host.guarding();
                walks = true;
            }
            (key, _) if key != ApiKey::SaslAuthenticate && !host.tracking() => self.give_up(Unobserved::TrackingOff),
            _ if fits => self.reading = Reading::Copied(Vec::new()),
            _ => self.give_up(Unobserved::TooLarge),
        }
        if walks {
            self.hides = hides;
            self.walker = Some(Walker::new(api.response, version, length - HEAD_BYTES).after(RESPONSE_HEADER));
        }
        Ok(())
    }

    fn give_up(&mut self, reason: Unobserved) {
        self.fetch = None;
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
                Err(_) if self.hides => return Err(self.unreadable_addresses()),
                Err(_) => {
                    self.give_up(Unobserved::Unreadable);
                    stream.release();
                    break;
                }
            };
            if let Some(Err(reason)) = self.fetch.as_mut().map(|fetch| fetch.read(token, walker, stream.consumed())) {
                self.give_up(reason);
            }
            match token {
                Token::Int(Role::Error, code) => self.accepted = code == 0,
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
        let fetch = self.fetch.as_ref()?;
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
        let api_key = self.request.api.map_or(-1, |api| api.key as i16);
        Cause::UnreadableAddresses { api_key, version: self.request.version.number }
    }

    /// How many of the next bytes are of no interest, of the `left` that the frame has.
    pub fn unread(&self, left: usize) -> usize {
        let Some(walker) = &self.walker else {
            return if matches!(self.reading, Reading::Streamed) { left } else { 0 };
        };
        match (walker.payload(), &self.fetch) {
            (Some((Role::Records, _)), Some(fetch)) => fetch.batches.unread(),
            (Some((Role::Records | Role::None, bytes)), _) => bytes,
            _ => 0,
        }
    }

    pub fn copied_bytes(&self) -> usize {
        if let Reading::Copied(copy) = &self.reading { copy.len() } else { 0 }
    }

    pub fn skip(&mut self, bytes: usize) {
        let Some(walker) = &mut self.walker else { return };
        if let (Some((Role::Records, _)), Some(fetch)) = (walker.payload(), &mut self.fetch) {
            fetch.batches.skip(bytes);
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
        let Awaited { version, client_id, asked, mut summary, .. } = self.request;
        let bytes = match self.reading {
            Reading::Streamed => None,
            Reading::Copied(copy) => Some(Bytes::from(copy)),
            Reading::Addresses(api) => {
                let frame = stream.take();
                stream.insert(addresses::rewrite(&frame, api, version, host)?);
                host.tracking().then(|| Bytes::from(frame).slice(RESPONSE_HEAD..))
            }
            Reading::Versions => {
                // Alone among responses, its header never has tagged fields.
                let mut frame = stream.take();
                if versions::cap(&mut frame[RESPONSE_HEAD..], version).is_err() {
                    summary = Summary::Unobserved(Unobserved::Unreadable);
                }
                stream.insert(frame);
                None
            }
        };
        conversation.answered = true;
        if self.fetch.as_ref().is_some_and(|fetch| fetch.batches.is_at_limit()) {
            host.count_limit(SoftLimit::Spans);
        }
        let mut also = None;
        let body = match (self.fetch, summary, bytes) {
            (Some(fetch), ..) => Ok(Some(Body::Fetch(fetch.finish()))),
            (_, Summary::Unobserved(reason), _) => Err(reason),
            (_, Summary::FindCoordinator(groups), _) => Ok(Some(Body::FoundCoordinator(groups))),
            (_, Summary::IfAccepted(body), _) => Ok(self.accepted.then_some(*body)),
            (_, Summary::Handshake, _) if !self.accepted => {
                conversation.login = Login::default();
                Ok(None)
            }
            (_, summary, Some(bytes)) => {
                let limits = conversation.limits;
                decode(summary, &Whole::new(bytes, Some(RESPONSE_HEADER), version, &limits), conversation, &mut also)
            }
            _ => Ok(None),
        };
        let is_tracking = host.tracking();
        for body in body.transpose().into_iter().chain(also.map(Ok)).filter(|_| is_tracking) {
            let peer = conversation.peer(client_id.as_ref());
            host.emit(match body {
                Ok(body) => Event::Exchange(Exchange { peer, asked, answered: now, body }),
                Err(reason) => Event::Blind(Blindness { reason, client: Some(peer.client.clone()) }),
            });
        }
        Ok(())
    }
}

/// `also` takes the second body of a response that has two.
fn decode(
    summary: Summary,
    frame: &Whole<'_>,
    conversation: &mut Conversation,
    also: &mut Option<Body>,
) -> Result<Option<Body>, Unobserved> {
    Ok(match summary {
        Summary::ListOffsets(queries) => offsets::listed(&queries, &frame.decode()?),
        Summary::EpochEnds(epochs) => {
            let response = frame.decode()?;
            *also = offsets::unknown_epochs(&epochs, &response);
            offsets::epoch_ends(&epochs, &response)
        }
        Summary::Metadata => topics::metadata(frame)?,
        Summary::CreateTopics(stated) => topics::created(stated, &frame.decode()?),
        Summary::DescribeConfigs => topics::described(&frame.decode()?),
        Summary::OffsetFetch(group) => groups::committed(group, frame)?,
        Summary::Commit(commit) => groups::accepted(commit, frame)?,
        Summary::Login(attempt) => {
            let reply: SaslAuthenticateResponse = frame.decode()?;
            if let Some(principal) = attempt.accepted(&reply.auth_bytes).filter(|_| reply.error_code == 0) {
                conversation.set_principal(principal);
            }
            None
        }
        _ => None,
    })
}
