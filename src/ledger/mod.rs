//! The ledger: events in, findings out. No I/O, no clock and no Kafka types.
//!
//! ```text
//! Event → intake → log → cursor → claim → verdict → book → Update
//! ```
//!
//! A stage owns its state and only reads earlier ones. `pipeline` takes each event through them, and `persist`,
//! `survey`, `trace` and `inspect` save and show the whole.

mod agenda;
mod book;
mod claim;
mod collections;
mod cursor;
mod doubt;
mod finding;
mod inspect;
mod intake;
mod log;
mod partition;
mod persist;
mod pipeline;
mod settings;
mod survey;
mod timing;
mod trace;
mod verdict;
mod view;

pub use book::keys::digest;
pub use doubt::Doubt;
pub use finding::{Change, EVIDENCE_MAX, Finding, Kind, Update, Verdict, series_client_id};
pub use inspect::{Asker, PartitionView, Reader, Refusal, Start, Stranding};
pub use intake::answers::{Answer, Told};
pub use intake::names::{Habit, Who};
pub use persist::released::{ReleasedHold, released_holds};
pub use pipeline::core::Ledger;
pub use pipeline::edits::{Edit, Edited};
pub use settings::{ConsumerRule, GuardSettings, Limits, Settings};
pub use view::{
    BlockedView, ConsumerView, Cursor, GroupView, Held, LogView, OffsetCounts, OffsetTally, Outcome, RejectedTally,
    Saved, Standing, StretchView, Survey, Tally, Trace, TracedConsumer, UnreadableRow, Usage,
};

use crate::event::{Blindness, Body, ConnectionId, Event, Exchange, Missed, Name, Offset, Time, Unobserved};
use claim::facts::Stamp;

impl Ledger {
    pub fn settings(&self) -> &Settings {
        &self.intake.settings
    }

    pub fn reconfigure(&mut self, settings: Settings, now: Time) {
        let has_rules = !settings.consumers.is_empty() || !self.intake.settings.consumers.is_empty();
        (self.now, self.intake.settings) = (now, settings);
        for topic in 0..self.topics.by_name.len() {
            self.topics.by_name[topic].about.configure(&self.intake.settings);
            self.each_place(topic, |place| {
                if place.about.is_declared_compacted {
                    place.withdraw_holes();
                }
                if has_rules {
                    place.rename_consumers();
                }
            });
        }
    }

    pub fn handle(&mut self, event: &Event, now: Time) {
        self.handle_guarded(event, now, &|_, _, _, _| false);
    }

    /// `is_guards_doing` says whether the guard had the broker refuse an offset of a partition.
    pub fn handle_guarded(
        &mut self,
        event: &Event,
        now: Time,
        is_guards_doing: &dyn Fn(&Exchange, &Name, u32, Offset) -> bool,
    ) {
        (self.now, self.is_live) = (now, true);
        match event {
            Event::Exchange(exchange) => self.on_exchange(exchange, is_guards_doing),
            Event::Closed(connection) => self.on_closed(*connection),
            Event::Blind(blindness) => self.on_blind(blindness),
            Event::Polled(poll) => self.on_poll(poll),
        }
    }

    /// The other replicas cannot be heard, so their consumers may be reading unseen.
    pub fn note_isolation(&mut self, now: Time) {
        self.intake.sight.isolated_at = now;
        self.agenda.touch_cluster();
    }

    /// Their EndTxn may have passed another replica while this one was stopped.
    pub fn forget_open_transactions(&mut self, now: Time) {
        self.intake.transactions.forget_open_at(now);
    }

    pub fn poll_update(&mut self) -> Option<Update> {
        self.book.updates.pop_front()
    }

    /// What the counters have grown by since the last call.
    pub fn take_tally(&mut self) -> Tally {
        self.agenda.take_tally()
    }

    /// Takes in a stored finding, or another replica's, so that later occurrences revise it.
    pub fn remember(&mut self, mut finding: Finding) {
        finding.fill_consumer();
        self.book.remember(finding, self.intake.settings.limits.findings);
    }

    /// Those that can still be revised.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.book.findings()
    }

    pub fn cluster(&self) -> Option<&Name> {
        self.intake.cluster.as_ref()
    }

    pub fn usage(&self) -> Usage {
        Usage {
            topics: self.topics.by_name.len() - self.topics.missing.len(),
            partitions: self.topics.partitions - self.topics.missing_partitions,
            positions: self.agenda.positions,
            groups: self.intake.groups.len(),
            sessions: self.intake.sessions.open.len(),
            findings: self.book.findings().len(),
            consumers_evicted: self.agenda.consumers_evicted,
        }
    }

    fn on_exchange(&mut self, exchange: &Exchange, is_guards_doing: &dyn Fn(&Exchange, &Name, u32, Offset) -> bool) {
        let stamp = Stamp { peer: &exchange.peer, asked: exchange.asked, answered: exchange.answered };
        if !matches!(exchange.body, Body::Fetch(_) | Body::Produce(_)) {
            // What a connection was told counts for as long as it is known to be open.
            self.intake.connections.open(stamp.peer.connection);
            if self.intake.names.see_client(&stamp.peer.client) {
                self.agenda.touch_cluster();
            }
        }
        match &exchange.body {
            Body::Fetch(fetch) => self.on_fetch(exchange, fetch, is_guards_doing),
            Body::ListOffsets(listed) => self.on_list_offsets(stamp, listed),
            Body::EpochEnds(ends) => self.on_epoch_ends(stamp, ends),
            Body::UnknownEpochs(partitions) => self.on_unknown_epochs(stamp, partitions),
            Body::Metadata(metadata) => self.on_metadata(stamp, metadata),
            Body::CleanupPolicies(policies) => self.on_cleanup_policies(stamp, policies),
            Body::FoundCoordinator(groups) => self.on_found_coordinator(stamp, groups),
            Body::Membership(membership) => self.on_membership(stamp, membership),
            Body::Committed(groups) => self.on_committed(stamp, groups),
            Body::Commit(commit) => self.on_commit(stamp, commit),
            Body::TransactionEnd(end) => self.on_transaction_end(stamp, *end),
            Body::Produce(produce) => self.on_produce(stamp, produce),
            Body::Deleted(deletion) => self.on_deleted(stamp, deletion),
            Body::Share(share) => self.on_share(stamp, share),
        }
        if self.topics.partitions.max(self.topics.by_name.len()) > self.intake.settings.limits.partitions {
            self.make_room();
        }
    }

    fn on_closed(&mut self, connection: ConnectionId) {
        self.drop_cursors(connection);
        self.intake.connections.close(connection);
        self.intake.answers.close(connection, self.now);
        self.make_room();
    }

    fn on_blind(&mut self, blindness: &Blindness) {
        self.intake.sight.lose(blindness, self.now);
        self.agenda.count_unobserved(blindness.reason);
        if matches!(blindness.missed, Missed::Writes | Missed::Topics) {
            return;
        }
        self.agenda.touch_cluster();
        if !matches!(blindness.reason, Unobserved::Restart | Unobserved::Crash) {
            self.agenda.save_blindness(blindness.client.is_some(), self.now);
        }
        if blindness.client.is_none() {
            let sight = &self.intake.sight;
            self.intake
                .transactions
                .forget_open_at(sight.crashed_at.max(sight.groups.anybody).max(sight.fetches.anybody));
        }
    }
}
