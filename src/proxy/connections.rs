//! The live connections, and the orders that end them.
//!
//! A relay has no timer. It only notes that it moved, and one sweep over all connections does the rest.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::task::{Poll, Waker};
use std::time::{Duration, Instant};

use dashmap::DashMap;
use tokio::sync::Notify;

use super::Settings;
use super::close::Close;
use crate::event::ConnectionId;

/// Time for a client that has just connected to ask where the brokers are.
const HAND_BACK_GRACE: Duration = Duration::from_secs(3);
/// How long a client that has closed its end may still be answered. Kafka's clients never wait for that.
const AFTER_LEAVING: Duration = Duration::from_secs(10);
/// A younger handshake is not shed, or in a crowd each would be shed for the next and none would finish.
const SHED_GRACE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Order {
    /// These three close now.
    TimedOut = 1,
    Evict,
    Shed,
    /// Close once every request is answered.
    Drain,
    HandBack,
}

/// Decides how long a connection may stay silent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Phase {
    /// Without limit: a JoinGroup waits for as long as the slowest member's poll interval, and a client that gives up
    /// is heard to leave. Connecting has its own limits.
    AwaitingBroker,
    /// The first request is half sent.
    Handshake,
    /// The client has closed its end.
    Left,
    Ordinary,
}

/// What a connection and the sweep share.
pub(super) struct Link {
    pub(super) id: ConnectionId,
    opened: Instant,
    moved: AtomicBool,
    phase: AtomicU8,
    order: AtomicU8,
    waker: OnceLock<Waker>,
    silent_since: Mutex<Instant>,
    /// Its part of `Connections::held`.
    held: AtomicUsize,
    forgotten: Notify,
}

impl Link {
    pub(super) fn wake_with(&self, waker: &Waker) {
        self.waker.get_or_init(|| waker.clone());
    }

    pub(super) fn touch(&self) {
        self.moved.store(true, Relaxed);
    }

    pub(super) fn enter(&self, phase: Phase) {
        if self.phase.load(Relaxed) != phase as u8 {
            self.phase.store(phase as u8, Relaxed);
            self.touch();
        }
    }

    pub(super) fn order(&self) -> Option<Order> {
        let order = self.order.load(SeqCst);
        [Order::TimedOut, Order::Evict, Order::Shed, Order::Drain, Order::HandBack]
            .into_iter()
            .find(|known| *known as u8 == order)
    }

    /// For the connection's own task.
    pub(super) async fn next_order(&self) -> Order {
        poll_fn(|cx| {
            self.wake_with(cx.waker());
            self.order().map_or(Poll::Pending, Poll::Ready)
        })
        .await
    }

    fn give(&self, order: Order) {
        if self.order.swap(order as u8, SeqCst) != order as u8
            && let Some(waker) = self.waker.get()
        {
            waker.wake_by_ref();
        }
    }

    fn has_timed_out(&self, settings: &Settings, now: Instant) -> bool {
        let phase = self.phase.load(SeqCst);
        let mut silent_since = self.silent_since.lock().unwrap_or_else(PoisonError::into_inner);
        if self.moved.swap(false, SeqCst) || phase == Phase::AwaitingBroker as u8 {
            *silent_since = now;
        }
        let allowed = match phase {
            _ if phase == Phase::Handshake as u8 => settings.limits.handshake,
            _ if phase == Phase::Left as u8 => settings.limits.handshake.min(AFTER_LEAVING),
            _ => settings.limits.idle,
        };
        now.duration_since(*silent_since) > allowed
    }

    /// Spreads the connections evenly over the period, whatever their number: successive ids step by the golden ratio.
    fn is_due_back(&self, began: Instant, period: Duration, now: Instant) -> bool {
        let share = self.id.0.wrapping_mul(0x9e37_79b9_7f4a_7c15) as f64 / u64::MAX as f64;
        now.duration_since(began.max(self.opened)) >= period.mul_f64(share)
            && now.duration_since(self.opened) >= HAND_BACK_GRACE
    }
}

#[derive(Default)]
pub(super) struct Connections {
    next_id: AtomicU64,
    links: DashMap<ConnectionId, Arc<Link>>,
    /// Those whose first request has not arrived whole, the oldest first.
    unfinished: Mutex<BTreeMap<ConnectionId, Arc<Link>>>,
    per_host: DashMap<IpAddr, usize>,
    /// The bytes of large frames that are being read whole, or have been and wait for their reader.
    held: AtomicUsize,
    evicting: Mutex<()>,
}

impl Connections {
    pub(super) fn open(&self) -> Arc<Link> {
        let (id, now) = (ConnectionId(self.next_id.fetch_add(1, Relaxed)), Instant::now());
        let link = Arc::new(Link {
            id,
            opened: now,
            moved: AtomicBool::new(false),
            phase: AtomicU8::new(Phase::AwaitingBroker as u8),
            order: AtomicU8::new(0),
            waker: OnceLock::new(),
            silent_since: Mutex::new(now),
            held: AtomicUsize::new(0),
            forgotten: Notify::new(),
        });
        self.unfinished().insert(id, Arc::clone(&link));
        self.links.insert(id, Arc::clone(&link));
        link
    }

    /// From now on it is never shed.
    pub(super) fn establish(&self, link: &Link) {
        self.unfinished().remove(&link.id);
    }

    pub(super) fn forget(&self, link: &Link) {
        self.unfinished().remove(&link.id);
        self.links.remove(&link.id);
        self.held.fetch_sub(link.held.swap(0, SeqCst), SeqCst);
        link.forgotten.notify_one();
    }

    /// Closes the connection whose handshake has been unfinished for longest, and waits until it has gone. False if
    /// there is none.
    pub(super) async fn shed(&self) -> bool {
        loop {
            let oldest = self.unfinished().values().next().cloned();
            let Some(oldest) = oldest else { return false };
            tokio::time::sleep_until((oldest.opened + SHED_GRACE).into()).await;
            if self.unfinished().remove(&oldest.id).is_some() {
                oldest.give(Order::Shed);
                oldest.forgotten.notified().await;
                return true;
            }
        }
    }

    fn unfinished(&self) -> MutexGuard<'_, BTreeMap<ConnectionId, Arc<Link>>> {
        self.unfinished.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes what a connection holds now. Past `max` over all, those that hold the most are closed.
    ///
    /// Making connections wait instead would let a few that stall in a frame hold up everybody's Metadata.
    pub(super) fn hold(&self, link: &Link, bytes: usize, max: usize) {
        // Added first, so that the sum never falls below zero.
        self.held.fetch_add(bytes, SeqCst);
        self.held.fetch_sub(link.held.swap(bytes, SeqCst), SeqCst);
        if self.held.load(SeqCst) > max
            && let Ok(_turn) = self.evicting.try_lock()
        {
            self.evict(max);
        }
    }

    /// A quarter goes at once, so that the scan is rare.
    fn evict(&self, max: usize) {
        let sized = self.links.iter().map(|link| (link.held.load(SeqCst), Arc::clone(&link)));
        let mut holders: Vec<_> = sized.filter(|(bytes, _)| *bytes > 0).collect();
        holders.sort_unstable_by_key(|(bytes, _)| *bytes);
        let mut total: usize = holders.iter().map(|(bytes, _)| bytes).sum();
        while total > max / 4 * 3
            && let Some((bytes, link)) = holders.pop()
        {
            total -= bytes;
            link.give(Order::Evict);
            self.held.fetch_sub(link.held.swap(0, SeqCst), SeqCst);
        }
    }

    pub(super) fn seat(&self, host: IpAddr, max: Option<usize>) -> Result<Seat<'_>, Close> {
        let mut count = self.per_host.entry(host).or_default();
        if let Some(max) = max.filter(|max| *count >= *max) {
            return Err(Close::TooManyFromHost(max));
        }
        *count += 1;
        Ok(Seat { connections: self, host })
    }

    pub(super) fn sweep(&self, settings: &Settings, handing_back_since: Option<Instant>, now: Instant) {
        for link in &self.links {
            if link.has_timed_out(settings, now) {
                link.give(Order::TimedOut);
            } else if link.order().is_none()
                && handing_back_since.is_some_and(|began| link.is_due_back(began, settings.hand_back_period, now))
            {
                link.give(Order::HandBack);
            }
        }
    }

    pub(super) fn drain(&self) {
        self.links.iter().filter(|link| link.order().is_none()).for_each(|link| link.give(Order::Drain));
    }
}

/// One of the connections that a host may have.
pub(super) struct Seat<'a> {
    connections: &'a Connections,
    host: IpAddr,
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        self.connections.per_host.remove_if_mut(&self.host, |_, count| {
            *count -= 1;
            *count == 0
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::Limits;

    fn settings() -> Settings {
        let hand_back_period = Duration::from_secs(100);
        Settings {
            bootstrap: Vec::new(),
            loopback_name: None,
            proxy_sources: Vec::new(),
            hand_back_period,
            limits: Limits::default(),
        }
    }

    #[test]
    fn hand_back_spreads_its_closes_over_the_period() {
        let connections = Connections::default();
        let links: Vec<_> = (0..200).map(|_| connections.open()).collect();
        let began = Instant::now();
        for second in (10..=100).step_by(10) {
            connections.sweep(&settings(), Some(began), began + Duration::from_secs(second));
            let ordered = links.iter().filter(|link| link.order() == Some(Order::HandBack)).count() as u64;
            assert!(ordered.abs_diff(2 * second) <= 3, "{ordered} of 200 after {second} s");
        }
        assert!(links.iter().all(|link| link.order().is_some()));
    }

    #[test]
    fn past_the_total_those_that_hold_the_most_are_evicted() {
        let connections = Connections::default();
        let links = [(); 5].map(|()| connections.open());
        let evicted = || links.each_ref().map(|link| link.order() == Some(Order::Evict));
        for (index, bytes) in [(0, 90), (0, 0), (1, 50), (1, 10), (2, 60), (3, 30)] {
            connections.hold(&links[index], bytes, 100);
        }
        assert_eq!(evicted(), [false; 5]);
        connections.hold(&links[4], 5, 100);
        assert_eq!(evicted(), [false, false, true, false, false]);
        links.iter().for_each(|link| connections.forget(link));
        assert_eq!(connections.held.load(SeqCst), 0);
    }

    #[test]
    fn silence_is_allowed_by_phase() {
        let connections = Connections::default();
        let links =
            [Phase::Left, Phase::Handshake, Phase::Ordinary, Phase::Ordinary, Phase::AwaitingBroker].map(|phase| {
                let link = connections.open();
                link.enter(phase);
                link
            });
        let start = Instant::now();
        let timed_out_after = |seconds: u64| {
            links[3].touch();
            connections.sweep(&settings(), None, start + Duration::from_secs(seconds));
            links.each_ref().map(|link| link.order().is_some())
        };
        assert_eq!(timed_out_after(0), [false; 5]);
        let a_brokers_own = 600;
        assert_eq!(timed_out_after(a_brokers_own + 1), [true, false, false, false, false]);
        assert_eq!(timed_out_after(7200), [true, true, true, false, false]);
    }
}
