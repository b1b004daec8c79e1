//! When traffic passed unseen. Nothing inferred from absence spans such a moment.

use crate::event::{Blindness, Client, Missed, Time, Unobserved};
use crate::ledger::collections::Map;

/// Past this, one client's blindness counts as everybody's.
const CLIENTS_MAX: usize = 4096;

/// The worst that has happened to gapwatch's view since some moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lapse {
    None,
    /// It was stopped, and so was all traffic through it.
    Restart,
    /// It was killed, and forgot its last few seconds.
    Crash,
    /// Traffic passed unseen.
    Blind,
}

#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub restarted_at: Time,
    pub crashed_at: Time,
    /// When it last could not hear from the other replicas.
    pub isolated_at: Time,
    pub fetches: Missing,
    pub groups: Missing,
}

/// When one kind of traffic last passed unseen.
#[derive(Clone, Debug, Default)]
pub struct Missing {
    pub anybody: Time,
    pub clients: Map<Client, Time>,
}

impl Missing {
    pub fn note(&mut self, client: Option<&Client>, at: Time) {
        match client.filter(|_| self.clients.len() < CLIENTS_MAX) {
            Some(client) => _ = self.clients.insert(client.clone(), at),
            None => {
                self.anybody = self.anybody.max(at);
                self.clients.retain(|_, missed| *missed > at);
            }
        }
    }

    fn since(&self, time: Time, client: &Client) -> bool {
        is_since(self.anybody, time) || self.clients.get(client).is_some_and(|&at| is_since(at, time))
    }
}

impl Sight {
    pub fn lose(&mut self, blindness: &Blindness, now: Time) {
        let client = blindness.client.as_ref();
        match (blindness.reason, blindness.missed) {
            (Unobserved::Restart, _) => self.restarted_at = now,
            (Unobserved::Crash, _) => self.crashed_at = now,
            (_, Missed::Anything) => {
                [&mut self.fetches, &mut self.groups].into_iter().for_each(|kind| kind.note(client, now))
            }
            (_, Missed::Fetches) => self.fetches.note(client, now),
            (_, Missed::Groups) => self.groups.note(client, now),
            // No finding rests on the absence of these.
            (_, Missed::Writes | Missed::Topics) => {}
        }
    }

    /// Whether anybody's traffic may have passed unseen.
    pub fn was_blind_since(&self, time: Time) -> bool {
        is_since(self.fetches.anybody, time)
    }

    pub fn was_isolated_since(&self, time: Time) -> bool {
        is_since(self.isolated_at, time)
    }

    /// Of the client's Fetches and questions about offsets.
    pub fn lapse_since(&self, time: Time, client: &Client) -> Lapse {
        if self.fetches.since(time, client) {
            Lapse::Blind
        } else if is_since(self.crashed_at, time) {
            Lapse::Crash
        } else if is_since(self.restarted_at, time) {
            Lapse::Restart
        } else {
            Lapse::None
        }
    }

    /// A Fetch of the client may have been served that the ledger does not know of.
    pub fn missed_fetches(&self, since: Time, client: &Client) -> bool {
        self.lapse_since(since, client) > Lapse::Restart
    }

    /// The same of its group traffic.
    pub fn missed_groups(&self, since: Time, client: &Client) -> bool {
        self.groups.since(since, client) || is_since(self.crashed_at, since)
    }
}

/// A lapse at the very same instant counts, since the order within an instant is unknown.
fn is_since(lapse: Time, time: Time) -> bool {
    lapse >= time && lapse != Time::default()
}
