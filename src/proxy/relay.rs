//! Moves bytes both ways between a client and its broker, through the walker.
//!
//! One task polls both directions and waits on neither. A direction reads only once the other side has taken all of its
//! last chunk, so a slow reader fills its own TCP window and nothing else.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::close::Close;
use super::connections::{Link, Order, Phase};
use super::gather::Gathered;
use super::host::Host;
use super::metrics::Limit;
use super::question::Waiting;
use super::splice::{self, Pace};
use super::stream::{CHUNK_BYTES, SLACK_BYTES, Stream};
use crate::event::Name;
use crate::wire::{self, Forward, Side};

/// The size of a read once too many bytes wait for slow readers.
const SCARCE_CHUNK_BYTES: usize = 16 << 10;
/// Up to one read each way, a connection's memory is bounded by the number of connections. More is a large frame.
const ORDINARY_BYTES_MAX: usize = 2 * (CHUNK_BYTES + SLACK_BYTES);
/// Chunks each way before the worker's other connections get their turn.
const ROUNDS_PER_TURN: usize = 4;
/// How long a client may take to close its end after we have closed ours.
const LINGER: Duration = Duration::from_secs(2);

thread_local! {
    /// Lent to a connection for one turn.
    static CHUNK: RefCell<Vec<u8>> = RefCell::new(vec![0; CHUNK_BYTES + SLACK_BYTES]);
}

pub(super) struct Relay<'a> {
    client: Stream,
    broker: Stream,
    wire: wire::Connection,
    host: Host<'a>,
    link: &'a Link,
    /// By [`Side`].
    waiting: [Waiting; 2],
    /// By [`Side`] too.
    paces: [Pace; 2],
    /// Of a response.
    gathered: Gathered,
    can_splice: bool,
    /// Whether more requests will be read.
    takes_requests: bool,
    /// Whether the broker can still be written to.
    broker_listens: bool,
    was_saturated: bool,
    /// Whether the first request has arrived whole.
    established: bool,
    /// What it last said it holds of large frames.
    held: usize,
}

impl<'a> Relay<'a> {
    pub(super) fn new(client: Stream, broker: Stream, wire: wire::Connection, host: Host<'a>, link: &'a Link) -> Self {
        Self {
            can_splice: client.is_plain() && broker.is_plain() && splice::is_available(),
            paces: Default::default(),
            gathered: Gathered::default(),
            client,
            broker,
            wire,
            host,
            link,
            waiting: Default::default(),
            takes_requests: true,
            broker_listens: true,
            was_saturated: false,
            established: false,
            held: 0,
        }
    }

    pub(super) async fn run(&mut self) -> Close {
        poll_fn(|cx| {
            self.link.wake_with(cx.waker());
            Poll::Ready(())
        })
        .await;
        poll_fn(|cx| match CHUNK.with_borrow_mut(|chunk| self.take_turn(cx, chunk)) {
            Ok(()) => Poll::Pending,
            Err(close) => Poll::Ready(close),
        })
        .await
    }

    pub(super) fn client_id(&self) -> Option<Name> {
        self.wire.client_id().cloned()
    }

    pub(super) fn failed_login(&self) -> Option<&wire::FailedLogin> {
        self.wire.failed_login()
    }

    /// Closes both sockets. Closing one that has unread requests resets it, which can destroy the last answers on their
    /// way; so after an orderly end, the client closes first.
    pub(super) async fn close(self, why: &Close) {
        let Self { mut client, mut broker, host, .. } = self;
        drop(host);
        // Clients tell the two ends apart: franz-go tries an older ApiVersions only after a reset.
        if broker.was_reset() || client.was_reset() {
            let other = if broker.was_reset() { client } else { broker };
            return other.reset(LINGER).await.unwrap_or_default();
        }
        poll_fn(|cx| {
            broker.finish(cx);
            client.finish(cx);
            Poll::Ready(())
        })
        .await;
        drop(broker);
        if matches!(why, Close::Ended(Side::Broker) | Close::Drained | Close::HandedBack) {
            let discard = poll_fn(|cx| CHUNK.with_borrow_mut(|chunk| client.poll_discard(cx, chunk)));
            let _ = tokio::time::timeout(LINGER, discard).await;
        }
    }

    fn take_turn(&mut self, cx: &mut Context<'_>, chunk: &mut [u8]) -> Result<(), Close> {
        let order = self.link.order();
        for _ in 0..ROUNDS_PER_TURN {
            let moved = self.pump_requests(cx, chunk)? | self.pump_responses(cx, chunk)?;
            if let Some(order) = order {
                self.obey(order, moved)?;
            }
            self.note_held();
            if !moved {
                self.link.enter(self.phase());
                return Ok(());
            }
            self.link.touch();
        }
        cx.waker().wake_by_ref();
        Ok(())
    }

    fn note_held(&mut self) {
        let held = self.wire.held_bytes() + self.client.held_bytes() + self.broker.held_bytes();
        let held = if held > ORDINARY_BYTES_MAX { held } else { 0 };
        if std::mem::replace(&mut self.held, held) != held {
            let shared = self.host.shared;
            shared.connections.hold(self.link, held, shared.settings.load().limits.held_bytes());
        }
    }

    /// Whether anything moved.
    fn pump_requests(&mut self, cx: &mut Context<'_>, chunk: &mut [u8]) -> Result<bool, Close> {
        if !self.broker_listens {
            return Ok(false);
        }
        match self.broker.poll_flush(cx) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Err(_)) => return Ok(self.stop_writing_to_broker()),
            Poll::Ready(Ok(())) => {}
        }
        if let Some(moved) = self.follow_guard(cx, Side::Client)? {
            return Ok(moved);
        }
        if !self.takes_requests || self.is_saturated() {
            return Ok(false);
        }
        if let Some(moved) = self.splice(cx, Side::Client)? {
            return Ok(moved);
        }
        let Poll::Ready(read) = self.poll_read(cx, Side::Client, chunk) else { return Ok(false) };
        let length = read.map_err(|error| Close::from_io(Side::Client, error))?;
        if length == 0 {
            return self.pass_on_client_end(cx);
        }
        let forward = self.host.feed(&mut self.wire, Side::Client, &mut chunk[..length])?;
        if !self.established && (self.wire.answered() || !self.wire.mid_frame(Side::Client)) {
            self.established = true;
            self.host.shared.connections.establish(self.link);
        }
        self.forward(cx, Side::Client, forward)
    }

    fn pump_responses(&mut self, cx: &mut Context<'_>, chunk: &mut [u8]) -> Result<bool, Close> {
        let Poll::Ready(flushed) = self.client.poll_flush(cx) else { return Ok(false) };
        flushed.map_err(|error| Close::from_io(Side::Client, error))?;
        if let Some(moved) = self.follow_guard(cx, Side::Broker)? {
            return Ok(moved);
        }
        if self.gathered.is_empty()
            && let Some(moved) = self.splice(cx, Side::Broker)?
        {
            return Ok(moved);
        }
        let Poll::Ready(read) = self.poll_read(cx, Side::Broker, chunk) else { return Ok(false) };
        let length = match read {
            // However the broker takes its client's leaving, that is why the connection ends.
            Ok(0) | Err(_) if self.host.client_has_left() => return Err(Close::Ended(Side::Client)),
            Ok(0) => return Err(Close::Ended(Side::Broker)),
            read => read.map_err(|error| Close::from_io(Side::Broker, error))?,
        };
        let opens_frame = !self.wire.mid_frame(Side::Broker);
        let mut forward = self.host.feed(&mut self.wire, Side::Broker, &mut chunk[..length])?;
        forward.bytes = self.gathered.pass(forward.bytes, opens_frame);
        self.forward(cx, Side::Broker, forward)
    }

    /// If this direction is in a long run of bytes that need not be read, whether it has moved.
    fn splice(&mut self, cx: &mut Context<'_>, from: Side) -> Result<Option<bool>, Close> {
        let unread = self.wire.unread(from);
        if !self.can_splice || !self.paces[from as usize].splices(unread) {
            return Ok(None);
        }
        let limit = unread.min(self.read_limit());
        let spliced = match from {
            Side::Client => self.client.poll_splice(&mut self.broker, cx, limit),
            Side::Broker => self.broker.poll_splice(&mut self.client, cx, limit),
        };
        let Poll::Ready(length) = spliced else { return Ok(Some(false)) };
        let length = length.map_err(|error| Close::from_io(from, error))?;
        self.host.pass_unread(&mut self.wire, from, length);
        Ok((length > 0).then_some(true))
    }

    fn poll_read(&mut self, cx: &mut Context<'_>, from: Side, chunk: &mut [u8]) -> Poll<io::Result<usize>> {
        let limit = self.paces[from as usize].read_limit(self.read_limit());
        let stream = if from == Side::Client { &mut self.client } else { &mut self.broker };
        let length = ready!(stream.poll_read(cx, chunk, limit))?;
        self.paces[from as usize].note_read(length);
        Poll::Ready(Ok(length))
    }

    /// If this direction waits for the guard, whether it has moved.
    fn follow_guard(&mut self, cx: &mut Context<'_>, from: Side) -> Result<Option<bool>, Close> {
        let Poll::Ready(answer) = self.waiting[from as usize].poll(cx) else { return Ok(Some(false)) };
        let Some(answer) = answer else { return Ok(None) };
        let mut forward = self.host.resume(&mut self.wire, from, &answer)?;
        if from == Side::Broker {
            forward.bytes = self.gathered.pass(forward.bytes, false);
        }
        self.forward(cx, from, forward).map(Some)
    }

    fn forward(&mut self, cx: &mut Context<'_>, from: Side, forward: Forward<'_>) -> Result<bool, Close> {
        self.waiting[from as usize].ask(&self.host.shared.guard, forward.pending);
        match from {
            _ if forward.bytes.is_empty() => {}
            Side::Client => self.broker_listens &= self.broker.send(cx, &forward.bytes).is_ok(),
            Side::Broker => {
                self.client.send(cx, &forward.bytes).map_err(|error| Close::from_io(Side::Client, error))?
            }
        }
        Ok(true)
    }

    /// A broker that hangs up may have said why first, so reading goes on until that fails too.
    fn stop_writing_to_broker(&mut self) -> bool {
        self.broker_listens = false;
        true
    }

    /// A broker still answers what it has read, and a client may have closed only its sending half.
    fn pass_on_client_end(&mut self, cx: &mut Context<'_>) -> Result<bool, Close> {
        if !self.wire.in_flight() && self.client.is_flushed() {
            return Err(Close::Ended(Side::Client));
        }
        self.host.note_client_left();
        self.broker.stop_sending(cx);
        Ok(self.stop_writing_to_broker())
    }

    fn obey(&mut self, order: Order, moved: bool) -> Result<(), Close> {
        let close = match order {
            Order::TimedOut if self.host.client_has_left() => return Err(Close::Ended(Side::Client)),
            Order::TimedOut if self.phase() == Phase::Handshake => return Err(Close::SlowHandshake),
            Order::TimedOut => return Err(Close::Idle),
            Order::Evict => return Err(Close::Evicted),
            Order::Shed => return Err(Close::Shed),
            Order::Drain => Close::Drained,
            Order::HandBack => Close::HandedBack,
        };
        if self.wire.in_flight() {
            // A client sends a request again if it gets no answer, so later ones can stay unread. That is not so with
            // acks=0, which leaves nothing in flight and is therefore read until the socket is empty.
            self.takes_requests &= self.wire.mid_frame(Side::Client);
            return Ok(());
        }
        if !moved && self.client.is_flushed() && self.broker.is_flushed() { Err(close) } else { Ok(()) }
    }

    fn phase(&self) -> Phase {
        let mid_request = self.wire.mid_frame(Side::Client);
        let mid_first_request = mid_request && !self.wire.answered() && self.broker.is_flushed();
        if self.host.client_has_left() {
            Phase::Left
        } else if mid_first_request {
            Phase::Handshake
        } else if self.wire.in_flight() && !mid_request && self.client.is_flushed() && self.hears_client() {
            Phase::AwaitingBroker
        } else {
            Phase::Ordinary
        }
    }

    /// A client that is not being read can leave unnoticed, and behind a frozen broker its connection would stay for good.
    fn hears_client(&self) -> bool {
        self.takes_requests && self.broker_listens && self.broker.is_flushed() && !self.wire.saturated()
    }

    fn is_saturated(&mut self) -> bool {
        let saturated = self.wire.saturated();
        if saturated && !self.was_saturated {
            self.host.shared.metrics.reached(Limit::RequestsInFlight);
        }
        self.was_saturated = saturated;
        saturated
    }

    fn read_limit(&self) -> usize {
        if self.host.shared.backlogs_are_full() { SCARCE_CHUNK_BYTES } else { CHUNK_BYTES }
    }
}
