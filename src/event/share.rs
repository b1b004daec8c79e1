//! What a share group's member was given, and what it made of it. The broker owns the group's position.

use super::{Name, Offset, Span, TopicFetch};

/// ShareFetch or ShareAcknowledge.
#[derive(Clone, Debug, PartialEq)]
pub struct Share {
    pub group: Name,
    pub topics: Vec<TopicFetch<SharedPartition>>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SharedPartition {
    pub partition: u32,
    /// The batches in the answer, which may hold more than was acquired.
    pub spans: Vec<Span>,
    pub acquired: Vec<Acquired>,
    /// Only if the broker accepted them. They are about records of earlier answers.
    pub acknowledged: Vec<Acknowledged>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acquired {
    pub from: Offset,
    /// Exclusive.
    pub to: Offset,
    /// This one included.
    pub deliveries: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Acknowledged {
    pub from: Offset,
    /// Exclusive.
    pub to: Offset,
    pub disposition: Disposition,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    /// The offsets hold no record for the application.
    Gap,
    Accept,
    Release,
    Reject,
    Renew,
}
