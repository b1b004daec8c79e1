//! The leader does not know the epoch of a consumer's offset. Its library takes that for a refusal, and sends no Fetch.

use std::sync::Arc;

use super::arrival::Arrival;
use super::facts::{Facts, Stamp};
use super::gap::{Cause, Gap};
use super::state::{Claim, Position};
use crate::event::Offset;
use crate::ledger::cursor::Link;
use crate::ledger::doubt::{Doubt, Doubts};
use crate::ledger::intake::names::Who;

impl Claim {
    /// The offset that the question would be about, if it is this consumer's. OffsetForLeaderEpoch states none.
    pub fn offset_in_question(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> Option<Offset> {
        let handed = self.handed.as_ref().filter(|handed| handed.is_followed_by(stamp));
        let last = self.carried.as_ref().map(|old| old.position).or(self.watched_position(stamp, facts));
        let offset = handed.and_then(|handed| handed.offset).or(last.map(|last| last.next));
        offset.filter(|_| !self.has_another_reader(stamp, facts))
    }

    /// The connection has read for it, or was handed its commit. Namesakes with no identity differ only by partition.
    pub fn has_used_connection(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> bool {
        let connection = stamp.peer.connection;
        let last_read_for = facts.intake.connections.get(connection).and_then(|known| known.who.as_ref());
        let last = self.carried.as_ref().map(|old| old.position).or(self.position);
        last_read_for.is_some_and(|who| who.consumer == self.who.consumer && !who.is_anonymous())
            || last.is_some_and(|last| last.reader == Some(connection))
            || self.handed.as_ref().is_some_and(|handed| handed.connection == connection)
    }

    pub fn lose_epoch(&mut self, stamp: Stamp<'_>, link: Link, facts: Facts<'_>) {
        let Some(offset) = self.offset_in_question(stamp, facts) else { return };
        let who = Arc::new(Who { client: stamp.peer.client.clone(), ..(*self.who).clone() });
        let arrival = Arrival { is_refused: true, ..Arrival::first(stamp, &who, offset) };
        if link != Link::Ambiguous {
            self.leave_tail(arrival, facts);
            self.handed.take_if(|handed| handed.is_followed_by(stamp));
            self.who = Arc::clone(&who);
        }
        let mut gap = self.stale_gap(arrival, facts);
        (gap.reader, gap.broker, gap.opened, gap.repeated) =
            (Some(stamp.peer.connection), stamp.peer.broker, stamp.answered, stamp.answered);
        gap.note(stamp.answered, format_args!("the leader does not know the epoch of its offset {offset}"));
        if link != Link::Same {
            gap.begin_to_ripen(true, facts.now);
            gap.ripens.take_if(|_| link == Link::Ambiguous);
        }
        let is_there = |known: &&mut Gap| {
            known.is_open() && known.offset == offset && matches!(known.cause, Cause::StaleOffset | Cause::UnusedCommit)
        };
        match self.gaps.iter_mut().find(is_there) {
            Some(known) if known.cause == Cause::StaleOffset => {
                (known.who, known.reader, known.broker, known.repeated) =
                    (gap.who, gap.reader, gap.broker, gap.repeated)
            }
            Some(unused) => *unused = Gap { findings: std::mem::take(&mut unused.findings), ..gap },
            None => self.gaps.push(gap),
        }
    }

    /// The offset is of another log, so neither it nor a commit of it says where the claim on this one begins.
    fn stale_gap(&self, arrival: Arrival<'_>, facts: Facts<'_>) -> Gap {
        let gap = self.gap_at(Cause::StaleOffset, arrival.who, arrival.offset, facts);
        match (&self.carried, self.watched_position(arrival.stamp, facts)) {
            (Some(old), _) => {
                let (doubts, gone_doubts) = (old.doubts(arrival, facts), Doubts::NONE.with(Doubt::DerivedOffset));
                Gap { from: 0, after: None, doubts, gone_doubts, ..gap }
            }
            (None, Some(stood)) => Gap { from: stood.next.min(arrival.offset), ..gap },
            (None, None) => Gap { doubts: Doubts::NONE.with(Doubt::TopicIdentity), ..gap },
        }
    }

    fn watched_position(&self, stamp: Stamp<'_>, facts: Facts<'_>) -> Option<Position> {
        self.position.filter(|own| !own.is_foreign && !facts.missed_fetches(own.at, &stamp.peer.client))
    }
}
