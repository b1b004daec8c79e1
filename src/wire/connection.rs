//! Drives both directions of one connection.

use std::borrow::Cow;
use std::fmt;

use super::conversation::Conversation;
use super::guard::{SessionWatch, Withheld};
use super::request::{self, Request};
use super::response::{self, Response};
use super::stream::{Flow, Stream};
use super::{Answer, Cause, Fault, Forward, Host, Limits, Origin, Question, Side};
use crate::event::{Name, Time};

/// One client's connection to one broker.
///
/// [`feed`](Self::feed) it every chunk read from either side, and write what comes back to the other. After a
/// [`Fault`], close both sockets.
pub struct Connection {
    /// By [`Side`].
    directions: [Direction; 2],
    frames: Frames,
}

#[derive(Default)]
struct Direction {
    flow: Flow,
    paused: Option<Box<Paused>>,
}

/// A direction that waits for the guard's answer.
struct Paused {
    withheld: Withheld,
    /// From `at` on, the bytes that came after the withheld ones.
    unread: Vec<u8>,
    at: usize,
}

/// The frames that are passing.
struct Frames {
    conversation: Conversation,
    /// When the current request's first byte was read.
    asked: Time,
    request: Option<Request>,
    response: Option<Response>,
}

type Pending = Option<(Question, Withheld)>;

impl Connection {
    pub fn new(origin: Origin, limits: Limits) -> Self {
        let conversation = Conversation::new(origin, limits);
        let frames = Frames { conversation, asked: Time::default(), request: None, response: None };
        Self { directions: Default::default(), frames }
    }

    /// Takes the whole chunk, which it may edit in place. Events are emitted before this returns.
    pub fn feed<'a>(
        &mut self,
        from: Side,
        chunk: &'a mut [u8],
        now: Time,
        host: &mut impl Host,
    ) -> Result<Forward<'a>, Fault> {
        let Direction { flow, paused } = &mut self.directions[from as usize];
        if let Some(paused) = paused {
            paused.unread.extend_from_slice(chunk);
            return Ok(Forward { bytes: Cow::Borrowed(&[]), pending: None });
        }
        let mut stream = Stream::new(chunk, flow);
        let pending = self.frames.read(from, &mut stream, now, host)?.map(|(question, withheld)| {
            *paused = Some(Box::new(Paused { withheld, unread: stream.unconsumed().to_vec(), at: 0 }));
            question
        });
        Ok(Forward { bytes: stream.finish(), pending })
    }

    /// Answers the question that this side is pending on, and goes on with the rest of its chunk.
    pub fn resume(
        &mut self,
        from: Side,
        answer: &Answer,
        now: Time,
        host: &mut impl Host,
    ) -> Result<Forward<'static>, Fault> {
        let Direction { flow, paused } = &mut self.directions[from as usize];
        let Some(Paused { withheld, mut unread, at }) = paused.take().map(|paused| *paused) else {
            return Ok(Forward { bytes: Cow::Borrowed(&[]), pending: None });
        };
        let conversation = &mut self.frames.conversation;
        match (&withheld, answer) {
            (Withheld::ListOffsets(..), Answer::Earliest(partitions)) => conversation.note_rescued(partitions),
            (Withheld::Fetch(..), Answer::BeyondEnd(_)) => conversation.session_watch = SessionWatch::On,
            _ => {}
        }
        let mut stream = Stream::new(&mut unread[at..], flow);
        stream.insert(withheld.edited(answer));
        let pending = self.frames.read(from, &mut stream, now, host)?;
        let at = at + stream.consumed().len();
        let bytes = Cow::Owned(stream.finish().into_owned());
        let pending = pending.map(|(question, withheld)| {
            *paused = Some(Box::new(Paused { withheld, unread, at }));
            question
        });
        Ok(Forward { bytes, pending })
    }

    /// Whether closing now would cut off a request or its response.
    pub fn in_flight(&self) -> bool {
        self.frames.conversation.is_waiting() || self.mid_frame(Side::Client) || self.mid_frame(Side::Broker)
    }

    /// Whether a frame from this side has begun and is not all handed back.
    pub fn mid_frame(&self, from: Side) -> bool {
        let direction = &self.directions[from as usize];
        direction.flow.is_mid_frame() || direction.paused.is_some()
    }

    /// The bytes that are kept of frames which have yet to arrive whole, or to be answered.
    pub fn held_bytes(&self) -> usize {
        let withheld: usize = self.directions.iter().map(|direction| direction.flow.withheld_bytes()).sum();
        let Frames { conversation, request, response, .. } = &self.frames;
        withheld
            + conversation.kept_bytes
            + request.as_ref().map_or(0, Request::copied_bytes)
            + response.as_ref().map_or(0, Response::copied_bytes)
    }

    /// Too many requests await their responses. Leave the client unread until the broker has answered some.
    pub fn saturated(&self) -> bool {
        self.frames.conversation.is_saturated()
    }

    /// Whether the broker has answered anything yet.
    pub fn answered(&self) -> bool {
        self.frames.conversation.answered
    }

    /// How the latest login has failed, should the connection end now.
    pub fn failed_login(&self) -> Option<&super::FailedLogin> {
        self.frames.conversation.login.failure()
    }

    /// Of the latest request.
    pub fn client_id(&self) -> Option<&Name> {
        self.frames.conversation.client_id.as_ref()
    }

    /// How many of this side's next bytes may be forwarded without being fed. A frame's last byte never may, since its
    /// event must precede it.
    pub fn unread(&self, from: Side) -> usize {
        let Direction { flow, paused } = &self.directions[from as usize];
        if paused.is_some() || flow.is_withholding() {
            return 0;
        }
        let unread = match from {
            Side::Client => self.frames.request.as_ref().map(|request| request.unread(flow.left)),
            Side::Broker => self.frames.response.as_ref().map(|response| response.unread(flow.left)),
        };
        unread.unwrap_or(0).min(flow.left.saturating_sub(1))
    }

    /// Notes that this many bytes were forwarded without being fed.
    ///
    /// # Panics
    ///
    /// If they are more than [`unread`](Self::unread) allows.
    pub fn passed_unread(&mut self, from: Side, bytes: usize) {
        assert!(bytes <= self.unread(from), "bytes that had to be read went by unread");
        self.directions[from as usize].flow.left -= bytes;
        match from {
            Side::Client => self.frames.request.iter_mut().for_each(|request| request.skip(bytes)),
            Side::Broker => self.frames.response.iter_mut().for_each(|response| response.skip(bytes)),
        }
    }
}

impl fmt::Debug for Connection {
    /// Its buffers may hold passwords and records.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = formatter.debug_struct("Connection");
        fields.field("client_id", &self.client_id()).field("in_flight", &self.in_flight()).finish_non_exhaustive()
    }
}

impl Frames {
    /// Reads to the end of the chunk, or to a question.
    fn read(
        &mut self,
        side: Side,
        stream: &mut Stream<'_, '_>,
        now: Time,
        host: &mut impl Host,
    ) -> Result<Pending, Fault> {
        match side {
            Side::Client => self.read_requests(stream, now, host),
            Side::Broker => self.read_responses(stream, now, host),
        }
        .map_err(|cause| Fault { side, cause })
    }

    fn read_requests(
        &mut self,
        stream: &mut Stream<'_, '_>,
        now: Time,
        host: &mut impl Host,
    ) -> Result<Pending, Cause> {
        let conversation = &mut self.conversation;
        loop {
            let request = match &mut self.request {
                Some(request) => request,
                vacant => {
                    if !stream.is_mid_frame() {
                        self.asked = now;
                    }
                    let Some(head) = stream.head(request::HEAD_BYTES, conversation.limits.request_bytes)? else {
                        return Ok(None);
                    };
                    vacant.insert(Request::begin(&head, self.asked, stream, conversation, host)?)
                }
            };
            request.read(stream, conversation);
            let Some(request) = self.request.take_if(|_| stream.left() == 0) else { return Ok(None) };
            if let Some(pending) = request.end(stream, conversation, host) {
                return Ok(Some(pending));
            }
        }
    }

    fn read_responses(
        &mut self,
        stream: &mut Stream<'_, '_>,
        now: Time,
        host: &mut impl Host,
    ) -> Result<Pending, Cause> {
        let conversation = &mut self.conversation;
        loop {
            let response = match &mut self.response {
                Some(response) => response,
                vacant => {
                    let Some(head) = stream.head(response::HEAD_BYTES, conversation.limits.response_bytes)? else {
                        return Ok(None);
                    };
                    vacant.insert(Response::begin(&head, stream, conversation, host)?)
                }
            };
            if let Some(pending) = response.read(stream, conversation, host)? {
                return Ok(Some(pending));
            }
            let Some(response) = self.response.take_if(|_| stream.left() == 0) else { return Ok(None) };
            response.end(now, stream, conversation, host)?;
        }
    }
}
