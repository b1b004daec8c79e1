//! All of the ledger's state, and the way from a topic's name or id to one of its partitions.

use std::collections::VecDeque;
use std::sync::Arc;

use super::place::Place;
use crate::event::{Acks, Name, Peer, Time, Timestamp, TopicRef, Unobserved};
use crate::ledger::agenda::{Agenda, Row};
use crate::ledger::book::findings::Book;
use crate::ledger::intake::Intake;
use crate::ledger::intake::topics::{Topic, Topics};
use crate::ledger::partition::Partition;
use crate::ledger::settings::Settings;
use crate::ledger::view::Cursor;

pub struct Ledger {
    pub(in crate::ledger) intake: Intake,
    pub(in crate::ledger) topics: Topics<Partition>,
    pub(in crate::ledger) book: Book,
    pub(in crate::ledger) agenda: Agenda,
    /// Oldest first.
    pub(super) refused_writes: VecDeque<RefusedWrite>,
    pub(super) sweep: Sweep,
    pub(in crate::ledger) now: Time,
    /// It has handled an event or a tick, so a row that comes now is another replica's.
    pub(in crate::ledger) is_live: bool,
}

/// A batch that the broker has refused, while its producer may still split it or try again.
pub(super) struct RefusedWrite {
    pub peer: Arc<Peer>,
    pub topic: Name,
    pub partition: u32,
    pub error: &'static str,
    pub records: u32,
    pub timestamp: Option<Timestamp>,
    pub acks: Acks,
    pub transactional_id: Option<Name>,
    pub at: Time,
}

/// Where the sweep of each table goes on.
#[derive(Default)]
pub(super) struct Sweep {
    pub partitions: Cursor,
    pub sessions: usize,
    pub groups: usize,
    pub transactions: usize,
}

impl Ledger {
    pub fn new(settings: Settings) -> Self {
        let (topics, book, agenda, refused_writes, sweep, now) = Default::default();
        Self { intake: Intake::new(settings), topics, book, agenda, refused_writes, sweep, now, is_live: false }
    }

    /// The topic that a broker has just answered for. A miss is counted.
    pub(in crate::ledger) fn topic(&mut self, topic: &TopicRef) -> Option<usize> {
        let (found, miss) = match topic {
            TopicRef::Name(name) => (self.topics.admit(name, &self.intake.settings), Unobserved::LedgerFull),
            TopicRef::Id(_) => (self.topics.find(topic), Unobserved::UnknownTopicId),
        };
        if found.is_none() {
            self.agenda.count_unobserved(miss);
        }
        found.filter(|&index| self.topics.by_name[index].about.is_meant_by(topic))
    }

    /// The partition that a broker has just answered for. `None`, and counted, at the bound.
    pub(in crate::ledger) fn place(&mut self, topic: usize, number: u32) -> Option<Place<'_>> {
        let Topic { about, partitions } = &mut self.topics.by_name[topic];
        let at = match partitions.search(&number) {
            Ok(at) => at,
            Err(_)
                if self.topics.partitions - self.topics.missing_partitions
                    >= self.intake.settings.limits.partitions =>
            {
                self.agenda.count_unobserved(Unobserved::LedgerFull);
                return None;
            }
            Err(at) => {
                self.topics.partitions += 1;
                self.topics.missing_partitions += usize::from(about.is_missing);
                partitions.insert(number, Box::default());
                at
            }
        };
        let (_, partition) = partitions.at_mut(at)?;
        partition.seen_at = self.now;
        Some(Place {
            about,
            number,
            partition,
            intake: &mut self.intake,
            book: &mut self.book,
            agenda: &mut self.agenda,
            now: self.now,
        })
    }

    pub(in crate::ledger) fn known_place(&mut self, topic: usize, number: u32) -> Option<Place<'_>> {
        let Topic { about, partitions } = &mut self.topics.by_name[topic];
        let partition = partitions.get_mut(&number)?;
        Some(Place {
            about,
            number,
            partition,
            intake: &mut self.intake,
            book: &mut self.book,
            agenda: &mut self.agenda,
            now: self.now,
        })
    }

    pub(in crate::ledger) fn place_named(&mut self, topic: &str, number: u32) -> Option<Place<'_>> {
        self.known_place(self.topics.by_name.get_index_of(topic)?, number)
    }

    pub(in crate::ledger) fn each_place(&mut self, topic: usize, mut visit: impl FnMut(&mut Place<'_>)) {
        let Topic { about, partitions } = &mut self.topics.by_name[topic];
        for (&number, partition) in partitions.iter_mut() {
            visit(&mut Place {
                about,
                number,
                partition,
                intake: &mut self.intake,
                book: &mut self.book,
                agenda: &mut self.agenda,
                now: self.now,
            });
        }
    }

    pub(in crate::ledger) fn touch_topic(&mut self, topic: usize) {
        let about = &mut self.topics.by_name[topic].about;
        self.agenda.mark_unsaved(&mut about.is_unsaved, || Row::About(about.name.clone()));
    }
}
