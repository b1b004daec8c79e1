//! What gapwatch knows of one API. Each is declared beside its reader, and listed in the version table.

use std::cell::Cell;

use super::fields::Fields;
use super::layout::{Layout, STOP, Version};
use super::{Limits, names};
use crate::event::{Body, Missed, Name};

pub struct Api {
    pub key: i16,
    /// Every version from 0 up to this one is read.
    pub max: i16,
    pub flexible_since: i16,
    pub request: Layout,
    pub response: Layout,
    pub handling: Handling,
    pub addresses: Addresses,
    /// What is in doubt after an exchange that could not be read.
    pub missed: Missed,
}

#[derive(Clone, Copy)]
pub enum Handling {
    /// The request is kept until its response is whole, and the two are read together.
    Whole(fn(&Call<'_>) -> Vec<Body>),
    /// The same, where the reader needs what the connection's member said as it joined.
    Member(fn(&Call<'_>, &mut Joined) -> Vec<Body>),
    /// The guard needs the queries before the broker has them.
    ListOffsets,
    Handshake,
    Login,
    Versions,
    // These three carry records, and stream.
    Fetch,
    Produce,
    Share,
    Nothing,
}

/// Where a response has the brokers' addresses.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Addresses {
    None,
    /// They are what it is for, and are rewritten.
    Listed,
    /// They follow its records, and are blanked.
    TrailingSince(i16),
}

pub const NEVER: i16 = i16::MAX;

impl Api {
    /// What a declaration leaves out.
    pub const UNREAD: Self = Self {
        key: -1,
        max: 0,
        flexible_since: 0,
        request: &[STOP],
        response: &[STOP],
        handling: Handling::Nothing,
        addresses: Addresses::None,
        missed: Missed::Topics,
    };

    pub fn reads(&self, version: i16) -> bool {
        (0..=self.max).contains(&version)
    }

    pub fn may_carry_addresses(&self, version: i16) -> bool {
        match self.addresses {
            Addresses::None => false,
            Addresses::Listed => true,
            Addresses::TrailingSince(since) => version >= since,
        }
    }

    pub fn version(&self, number: i16) -> Version {
        Version { number, flexible: number >= self.flexible_since }
    }
}

/// A request with its response, both whole.
pub struct Call<'a> {
    pub request: Fields<'a>,
    pub response: Fields<'a>,
    pub limits: &'a Limits,
    /// A name was over the limit.
    pub name_cut: Cell<bool>,
}

impl Call<'_> {
    pub fn name(&self, raw: &[u8]) -> Name {
        self.name_cut.update(|cut| cut || raw.len() > self.limits.name_bytes);
        names::bounded(raw, self.limits.name_bytes)
    }

    /// `None` for a null or empty string.
    pub fn optional_name(&self, raw: &[u8]) -> Option<Name> {
        (!raw.is_empty()).then(|| self.name(raw))
    }
}

/// What a connection's member said as it joined, and does not say again.
#[derive(Default)]
pub enum Joined {
    #[default]
    Consumer,
    /// A classic group with a protocol of its own, such as Connect's.
    Other { group: Name },
    /// The topics that each subtopology reads. One that reads by a pattern is left out.
    Streams { group: Name, sources: foldhash::HashMap<Name, Vec<Name>> },
}

/// No event for an empty list.
pub fn unless_empty<T>(items: impl IntoIterator<Item = T>, body: impl FnOnce(Vec<T>) -> Body) -> Vec<Body> {
    let items = Vec::from_iter(items);
    if items.is_empty() { Vec::new() } else { vec![body(items)] }
}
