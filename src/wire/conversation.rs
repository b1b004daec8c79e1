//! What the two directions of a connection share: who is talking, and which requests await their responses.

use std::collections::VecDeque;
use std::sync::Arc;

use foldhash::HashSet;

use super::api::{Api, Joined};
use super::guard::{LastServed, SessionWatch};
use super::layout::Version;
use super::names::RecentNames;
use super::produce::PRODUCE;
use super::sasl::{Attempt, Login};
use super::{FetchRequest, Limits, Origin, names};
use crate::event::{Client, Missed, Name, OffsetQuery, Peer, Produce, Time, Unobserved};

/// An idle connection keeps room for this many requests.
const IDLE_CAPACITY: usize = 2;

pub struct Conversation {
    pub limits: Limits,
    pub login: Login,
    /// Of the latest request.
    pub client_id: Option<Name>,
    pub answered: bool,
    /// The current request has a name over the limit.
    pub name_cut: bool,
    pub session_watch: SessionWatch,
    /// Followed only while the guard is on.
    pub last_served: LastServed,
    pub recent: RecentNames,
    pub joined: Joined,
    /// The version of the latest Produce with `acks=0`.
    pub unacknowledged: Option<Version>,
    /// The size of the bodies that wait for their responses.
    pub kept_bytes: usize,
    /// Shared by events for as long as the client id and the principal stay the same.
    peer: Arc<Peer>,
    /// Brokers answer in order.
    awaited: VecDeque<Awaited>,
    awaited_bytes: usize,
}

/// A request that the broker has yet to answer.
pub struct Awaited {
    /// `None` for a raw SASL token, which has no header.
    pub correlation: Option<i32>,
    /// `None` outside the version table.
    pub api: Option<&'static Api>,
    pub version: Version,
    pub client_id: Option<Name>,
    pub asked: Time,
    pub summary: Summary,
    pub missed: Missed,
    /// About the size of the summary.
    pub bytes: usize,
}

impl Awaited {
    pub fn new(asked: Time) -> Self {
        let (version, summary, missed) = (Version::ZERO, Summary::Nothing, Missed::Anything);
        Self { correlation: None, api: None, version, client_id: None, asked, summary, missed, bytes: 0 }
    }

    fn kept_bytes(&self) -> usize {
        if let Summary::Body(body) = &self.summary { body.len() } else { 0 }
    }
}

/// What must be kept of a request to make sense of its response.
pub enum Summary {
    Nothing,
    /// Told only once the broker answers, so that a client it has not accepted leaves no trace.
    Unobserved(Unobserved),
    Handshake,
    Login(Attempt),
    Fetch(Arc<FetchRequest>),
    ListOffsets(Vec<(Name, u32, OffsetQuery)>),
    Produce(Produce),
    /// A Produce with `acks=0`. Kafka never answers one, but some services that imitate it do.
    Unasked,
    /// The request's own, to be read with the response.
    Body(Vec<u8>),
}

impl Conversation {
    pub fn new(origin: Origin, limits: Limits) -> Self {
        let Origin { connection, broker, client_host, principal } = origin;
        let client = Client { host: client_host, id: Name::default() };
        let principal = principal.map(|name| names::bounded(name.as_bytes(), limits.name_bytes));
        Self {
            limits,
            login: Login::default(),
            client_id: None,
            answered: false,
            name_cut: false,
            session_watch: SessionWatch::default(),
            last_served: LastServed::default(),
            recent: RecentNames::new(limits.name_bytes),
            joined: Joined::default(),
            unacknowledged: None,
            kept_bytes: 0,
            peer: Arc::new(Peer { connection, broker, client, principal, library: None }),
            awaited: VecDeque::new(),
            awaited_bytes: 0,
        }
    }

    pub fn set_client_id(&mut self, raw: &[u8]) {
        self.name_cut |= raw.len() > self.limits.name_bytes;
        names::reuse(&mut self.client_id, raw, self.limits.name_bytes);
    }

    pub fn set_library(&mut self, raw: &[u8]) {
        Arc::make_mut(&mut self.peer).library = (!raw.is_empty()).then(|| names::bounded(raw, self.limits.name_bytes));
    }

    pub fn set_principal(&mut self, principal: Name) {
        Arc::make_mut(&mut self.peer).principal = Some(principal);
    }

    pub fn peer(&mut self, client_id: Option<&Name>) -> Arc<Peer> {
        if let Some(id) = client_id.filter(|&id| *id != self.peer.client.id) {
            Arc::make_mut(&mut self.peer).client.id = Arc::clone(id);
        }
        Arc::clone(&self.peer)
    }

    pub fn push(&mut self, request: Awaited) {
        self.awaited_bytes += request.bytes;
        self.kept_bytes += request.kept_bytes();
        self.awaited.push_back(request);
    }

    /// The request that a frame from the broker answers, given what would be its correlation id.
    pub fn pop(&mut self, correlation: Option<i32>) -> Option<Awaited> {
        if let (Some(version), Some(_)) = (self.unacknowledged, correlation)
            && self.awaited.front().is_none_or(|next| next.correlation != correlation)
        {
            let (api, summary) = (Some(&PRODUCE), Summary::Unasked);
            return Some(Awaited { correlation, api, version, summary, ..Awaited::new(Time::default()) });
        }
        // The last raw token of GSSAPI gets no reply, so the request after it may be the one that is answered.
        let next_request = || self.awaited.get(1).and_then(|request| request.correlation);
        if self.awaited.front()?.correlation.is_none() && correlation.is_some() && correlation == next_request() {
            self.awaited.pop_front();
        }
        let request = self.awaited.pop_front()?;
        self.awaited_bytes -= request.bytes;
        self.kept_bytes -= request.kept_bytes();
        if self.awaited.is_empty() {
            self.awaited.shrink_to(IDLE_CAPACITY);
        }
        Some(request)
    }

    /// The guard has edited the request that was pushed last.
    pub fn note_rescued(&mut self, partitions: &[(Name, u32)]) {
        let Some(Summary::ListOffsets(queries)) = self.awaited.back_mut().map(|request| &mut request.summary) else {
            return;
        };
        let partitions: HashSet<_> = partitions.iter().collect();
        for (topic, partition, query) in queries {
            if matches!(query, OffsetQuery::Latest(_)) && partitions.contains(&(Arc::clone(topic), *partition)) {
                *query = OffsetQuery::Rescued;
            }
        }
    }

    /// The partitions whose log start has been asked for, and not given yet.
    pub fn awaited_starts(&self) -> HashSet<(&Name, u32)> {
        let queries = self.awaited.iter().flat_map(|request| match &request.summary {
            Summary::ListOffsets(queries) => &queries[..],
            _ => &[],
        });
        queries.filter(|(.., query)| *query == OffsetQuery::Earliest).map(|(topic, index, _)| (topic, *index)).collect()
    }

    pub fn is_waiting(&self) -> bool {
        !self.awaited.is_empty()
    }

    pub fn is_saturated(&self) -> bool {
        // Two at least, or an unanswered raw token would keep out the request that clears it.
        self.awaited.len() >= self.limits.requests_in_flight.max(2) || self.awaited_bytes > self.limits.buffered_bytes
    }
}
