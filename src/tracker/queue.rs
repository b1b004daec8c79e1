//! The queue from all connections to the ledger, bounded in bytes.
//!
//! A push takes a lock for a few instructions. It wakes the tracker only after a silence or when the queue fills:
//! under traffic the tracker comes by on its own timer.

use std::mem;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use foldhash::HashSet;
use parking_lot::{Condvar, Mutex, MutexGuard};
use tokio::sync::oneshot::Sender;

use super::clock::Clock;
use super::engine::Engine;
use super::settings::Settings;
use super::weight;
use crate::decide::Hold;
use crate::event::{
    Answer, Blindness, Body, ConnectionId, Event, Exchange, Missed, Name, Question, Time, TopicId, Unobserved,
};

/// Past this many waiting questions, a further one goes unanswered.
const QUESTIONS_MAX: usize = 4096;
/// The tracker is woken at this many bytes, or at a quarter of the bound. Small batches stay in the CPU's cache.
const WAKE_BYTES: usize = 1 << 20;

pub(super) struct Queue {
    state: Mutex<State>,
    work: Condvar,
    tracking: AtomicBool,
    clock: Clock,
}

pub(super) enum Item {
    /// With the time at which it happened.
    Event(Event, Time),
    /// This many events in a row did not fit, the last one at this time.
    Dropped(u64, Time),
    Request(Request),
}

pub(super) type Reading = Box<dyn FnOnce(&Engine, Time) + Send>;

pub struct Decision {
    /// `None` if the question came too late.
    pub answer: Option<Answer>,
    /// Those of the ids asked about that the ledger can name.
    pub names: Vec<(TopicId, Name)>,
}

pub(super) enum Request {
    Read(Reading),
    Decide { question: Question, unnamed: Vec<TopicId>, deadline: Time, reply: Sender<Decision> },
    Release { id: String, reply: Sender<Option<Hold>> },
    Reconfigure(Box<Settings>),
}

/// How the tracker waits for its next batch.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Not,
    /// For this long, unless a request comes or the queue fills.
    Gather(Duration),
    /// For this long, unless anything comes.
    Idle(Duration),
}

#[derive(Default)]
struct State {
    items: Vec<Item>,
    /// Of `items`.
    bytes: usize,
    /// Of the batch that the tracker is working on, which counts against the bound until it is done.
    taken_bytes: usize,
    bytes_max: usize,
    questions: usize,
    /// Since the last batch was taken.
    has_dropped_writes: bool,
    /// The connections that the ledger has been told of. Their `Closed` always fits, and no other's is needed.
    known: HashSet<ConnectionId>,
    /// The tracker should not sleep.
    urgent: bool,
    /// The tracker sleeps until something comes.
    idle: bool,
    closed: bool,
}

impl Queue {
    pub(super) fn new(settings: &Settings, clock: Clock) -> Self {
        Self {
            state: Mutex::new(State { bytes_max: settings.queue_bytes, ..State::default() }),
            work: Condvar::new(),
            tracking: AtomicBool::new(settings.tracking),
            clock,
        }
    }

    pub(super) fn clock(&self) -> Clock {
        self.clock
    }

    pub(super) fn is_tracking(&self) -> bool {
        self.tracking.load(Relaxed)
    }

    /// The bytes in use, and their bound.
    pub(super) fn usage(&self) -> (usize, usize) {
        let state = self.state.lock();
        (state.bytes + state.taken_bytes, state.bytes_max)
    }

    pub(super) fn push(&self, event: Event) {
        let bytes = size_of::<Item>() + weight::of(&event);
        let time = match &event {
            Event::Exchange(exchange) => exchange.answered,
            Event::Closed(_) | Event::Blind(_) | Event::Polled(_) => self.clock.now(),
        };
        let mut state = self.state.lock();
        let used = state.bytes + state.taken_bytes;
        match &event {
            _ if state.closed => return,
            Event::Closed(connection) if state.known.remove(connection) => {}
            Event::Closed(_) => return,
            _ if !self.is_tracking() => return,
            // No finding rests on the absence of a write, so a flood of them leaves half of the room to consumers.
            Event::Exchange(Exchange { body: Body::Produce(_), .. }) if used > state.bytes_max / 2 => {
                if !mem::replace(&mut state.has_dropped_writes, true) {
                    let missed = Blindness { reason: Unobserved::QueueFull, client: None, missed: Missed::Writes };
                    state.items.push(Item::Event(Event::Blind(missed), time));
                }
                return;
            }
            // An event larger than the whole bound passes when it is alone, or its sender would never be seen.
            _ if used > 0 && used + bytes > state.bytes_max => return self.count_dropped(state, time),
            Event::Exchange(exchange) => drop(state.known.insert(exchange.peer.connection)),
            Event::Blind(_) | Event::Polled(_) => {}
        }
        state.items.push(Item::Event(event, time));
        state.bytes += bytes;
        if state.idle || state.bytes >= WAKE_BYTES.min(state.bytes_max / 4) {
            self.wake(state);
        }
    }

    /// A question that is dropped tells its asker so.
    pub(super) fn request(&self, request: Request) {
        let mut state = self.state.lock();
        if !state.closed && state.questions < QUESTIONS_MAX {
            state.questions += 1;
            state.items.push(Item::Request(request));
            self.wake(state);
        }
    }

    /// Switches tracking under the lock, so that the ledger learns of it exactly between the events that it parts.
    pub(super) fn reconfigure(&self, settings: Settings) {
        let mut state = self.state.lock();
        state.bytes_max = settings.queue_bytes;
        self.tracking.store(settings.tracking, Relaxed);
        state.items.push(Item::Request(Request::Reconfigure(Box::new(settings))));
        self.wake(state);
    }

    pub(super) fn close(&self) {
        let mut state = self.state.lock();
        state.closed = true;
        self.wake(state);
    }

    /// Swaps what is queued into the empty `batch`. False if that is the last batch.
    pub(super) fn take(&self, wait: Wait, batch: &mut Vec<Item>) -> bool {
        let mut state = self.state.lock();
        state.taken_bytes = 0;
        let timeout = match wait {
            _ if state.urgent => None,
            Wait::Gather(timeout) => Some(timeout),
            Wait::Idle(timeout) if state.items.is_empty() => Some(timeout),
            Wait::Idle(_) | Wait::Not => None,
        };
        if let Some(timeout) = timeout {
            state.idle = matches!(wait, Wait::Idle(_));
            self.work.wait_for(&mut state, timeout);
        }
        mem::swap(&mut state.items, batch);
        state.taken_bytes = mem::take(&mut state.bytes);
        (state.questions, state.has_dropped_writes, state.urgent, state.idle) = Default::default();
        !state.closed
    }

    fn count_dropped(&self, mut state: MutexGuard<'_, State>, time: Time) {
        match state.items.last_mut() {
            Some(Item::Dropped(count, last)) => (*count, *last) = (*count + 1, time.max(*last)),
            _ => state.items.push(Item::Dropped(1, time)),
        }
        self.wake(state);
    }

    fn wake(&self, mut state: MutexGuard<'_, State>) {
        let woken = mem::replace(&mut state.urgent, true);
        drop(state);
        if !woken {
            self.work.notify_one();
        }
    }
}
