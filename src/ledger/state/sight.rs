//! When traffic passed unseen. Nothing inferred from absence spans such a moment.

use serde::{Deserialize, Serialize};

use super::Map;
use crate::event::{Blindness, Client, Time, Unobserved};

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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sight {
    restarted_at: Time,
    pub crashed_at: Time,
    blind_at: Time,
    clients: Map<Client, Time>,
}

impl Sight {
    pub fn lose(&mut self, blindness: &Blindness, now: Time) {
        match (blindness.reason, &blindness.client) {
            (Unobserved::Restart, _) => self.restarted_at = now,
            (Unobserved::Crash, _) => self.crashed_at = now,
            (_, Some(client)) if self.clients.len() < CLIENTS_MAX => {
                self.clients.insert(client.clone(), now);
            }
            _ => {
                self.blind_at = now;
                self.clients.clear();
            }
        }
    }

    /// Another replica's restarts say nothing of what passed here, but its blindness hides where its consumers went.
    pub fn merge(&mut self, other: Self, is_foreign: bool) {
        self.blind_at = self.blind_at.max(other.blind_at);
        if !is_foreign {
            self.restarted_at = self.restarted_at.max(other.restarted_at);
            self.crashed_at = self.crashed_at.max(other.crashed_at);
            self.clients.extend(other.clients);
        }
    }

    /// Whether anybody's traffic may have passed unseen.
    pub fn was_blind_since(&self, time: Time) -> bool {
        self.blind_at >= time && self.blind_at != Time::default()
    }

    /// A lapse at the very same instant counts, since the order within an instant is unknown.
    pub fn lapse_since(&self, time: Time, client: &Client) -> Lapse {
        let since = |at: Time| at >= time && at != Time::default();
        if since(self.blind_at) || self.clients.get(client).copied().is_some_and(since) {
            Lapse::Blind
        } else if since(self.crashed_at) {
            Lapse::Crash
        } else if since(self.restarted_at) {
            Lapse::Restart
        } else {
            Lapse::None
        }
    }
}
