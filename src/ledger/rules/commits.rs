//! Commits, and who moves them.

use std::time::Duration;

use super::{HANDED_TTL, Scene};
use crate::event::{Client, Exchange, Isolation, Name, Offset, Time, Unobserved};
use crate::ledger::Kind;
use crate::ledger::report::{Report, Strength, fact};
use crate::ledger::state::partition::{CommitStanding, Consumer, GroupCommit, Position, Run, Who};
use crate::ledger::state::sight::Lapse;

/// EndTxn succeeds before its markers are written, and until then OffsetFetch can give the old commit.
const MARKER_DELAY: Duration = Duration::from_secs(2);
/// Well above the time that another replica's checkpoint takes to arrive.
const SHARING_DELAY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CommitSource {
    Member,
    NonMember,
    Transaction { sent: Time },
}

impl Scene<'_> {
    /// Says whether the commit is shown to be the group's own, and not one from outside.
    pub fn on_commit(
        &mut self,
        exchange: &Exchange,
        group: &Name,
        offset: Option<Offset>,
        source: CommitSource,
    ) -> bool {
        let (client, at) = (&exchange.peer.client, exchange.answered);
        let old = self.partition.commits.get(group).cloned();
        let Some(offset) = offset else {
            self.note_negative_commit(group);
            self.attribute_by_reset_request(client, group);
            if let Some(commit) = self.partition.commits.get_mut(group) {
                commit.standing = CommitStanding::ResetRequested;
                self.touch();
            }
            return false;
        };
        if matches!((source, &old), (CommitSource::Transaction { sent }, Some(old)) if old.changed_at > sent) {
            return true;
        }
        let is_shown_own = source != CommitSource::NonMember || self.is_fetching(client, group, offset, old.as_ref());
        let is_own = is_shown_own || old.as_ref().is_some_and(|old| self.may_have_fetched_unseen(client, offset, old));
        let mut commit = self.advance(group, offset, old.as_ref(), at, is_own);
        // The log start can have passed the last end that was seen.
        let end = self.partition.log.end().map(|end| end.max(self.partition.log.start().unwrap_or(0)));
        if is_own {
            // An offset beyond the end is of another log, and would excuse every loss until this one has grown past it.
            if Some(offset) <= end {
                // If its last commit is beyond the end, the log was replaced under it.
                let is_replaced = old.as_ref().is_some_and(|old| Some(old.offset) > end);
                commit.processed = if is_replaced { offset } else { commit.processed.max(offset) };
            }
            self.attribute_by_commit(client, group, offset, old.as_ref().map_or(0, |old| old.offset));
            self.confirm_guess(group, offset);
            self.attribute_carried(client, group, offset);
            self.forget_handed_below(group, offset);
        } else if let Some(old) = old.filter(|old| old.standing != CommitStanding::Vanished) {
            if offset < old.offset {
                commit.processed = commit.processed.max(old.offset.min(end.unwrap_or(old.offset)));
            }
            self.report_outside_commit(exchange, group, &old, offset);
            self.note_move_from_outside(group, old.offset, offset);
            self.partition
                .episodes
                .retain(|episode| episode.who.group.as_ref() != Some(group) || episode.offset == offset);
        }
        self.store_commit(group, commit);
        is_shown_own
    }

    /// Where a group's claim on the log begins, if it stands at `offset`.
    pub(super) fn claim_of(&self, group: Option<&Name>, offset: Offset) -> Offset {
        group.and_then(|group| self.partition.commits.get(group)).map_or(offset, |commit| commit.processed.max(offset))
    }

    pub(super) fn see_commit(&mut self, exchange: &Exchange, group: &Name, offset: Option<Offset>) {
        let at = exchange.answered;
        let old = self.partition.commits.get_mut(group);
        match (offset, old) {
            (_, Some(old)) if old.changed_at > exchange.asked => {}
            (None, Some(old)) if old.standing == CommitStanding::Current => {
                old.standing = CommitStanding::Vanished;
                self.touch();
            }
            (None, _) => {}
            (Some(offset), Some(old))
                if offset < old.offset && exchange.asked.is_within(MARKER_DELAY, old.changed_at) => {}
            (Some(offset), Some(old)) if offset == old.offset => {
                old.seen_at = at;
                if std::mem::replace(&mut old.standing, CommitStanding::Current) != CommitStanding::Current {
                    self.touch();
                }
            }
            (Some(offset), old) => {
                let old = old.cloned();
                let commit = self.advance(group, offset, old.as_ref(), at, true);
                if commit.bypassing {
                    self.forget_handed_below(group, offset);
                }
                self.store_commit(group, commit);
            }
        }
    }

    /// The commit that replaces `old`. `is_by_reading` if a move forward should have had Fetches before it.
    fn advance(
        &mut self,
        group: &Name,
        offset: Offset,
        old: Option<&GroupCommit>,
        at: Time,
        is_by_reading: bool,
    ) -> GroupCommit {
        let bypassing = old.is_some_and(|old| match offset.cmp(&old.offset) {
            std::cmp::Ordering::Greater => is_by_reading && !self.may_have_read(group, offset, old),
            _ => old.bypassing && !self.is_being_read(group),
        });
        if bypassing && old.is_some_and(|old| offset > old.offset) {
            self.context.count_unobserved(Unobserved::Bypass);
        }
        let processed = old.map_or(0, |old| old.processed);
        GroupCommit { offset, processed, changed_at: at, seen_at: at, standing: CommitStanding::Current, bypassing }
    }

    fn may_have_read(&self, group: &Name, offset: Offset, old: &GroupCommit) -> bool {
        let covers = |position: &Position| position.has_reached(offset) || position.next == offset;
        // Twins share a position until the group of one shows, and that one takes it along.
        let is_member = |client: &Client| self.context.groups.includes(group, client, self.context.now);
        let may_be_members = |who: &Who| who.group.is_none() || is_member(&who.client);
        let has_passed = |run: &Run| is_member(&run.peer.client) && (run.first.0..=*run.window.end()).contains(&offset);
        let nobody = || Client { host: Name::default(), id: Name::default() };
        self.position_of(group).is_some_and(|position| covers(position) || position.at.is_after(old.changed_at))
            || self.partition.positions.values().any(|position| may_be_members(&position.who) && covers(position))
            || self.partition.runs.values().any(has_passed)
            || self.partition.episodes.iter().any(|episode| episode.given_at(offset).is_some())
            || self.partition.positions.values().any(|position| self.may_read_elsewhere(position, group))
            || self.partition.handed.iter().any(|handed| {
                handed.group == *group
                    && self.listed_to(&handed.peer.client, handed.at).any(|listed| listed.offset == offset)
            })
            || self.context.sight.lapse_since(old.changed_at, &nobody()) > Lapse::Restart
    }

    /// After a replica has joined, a client can commit here and fetch there, which shows here only late.
    fn may_read_elsewhere(&self, position: &Position, group: &Name) -> bool {
        position.foreign
            && position.who.group.as_ref().is_none_or(|other| other == group)
            && self.context.now.is_within(SHARING_DELAY, position.at)
    }

    /// No field tells an admin tool from a consumer that assigns its own partitions, but only the consumer fetches.
    fn is_fetching(&self, client: &Client, group: &Name, offset: Offset, old: Option<&GroupCommit>) -> bool {
        let may_be_for_group = |other: &Option<Name>| other.as_ref().is_none_or(|other| other == group);
        let moves_on = old.is_none_or(|old| offset >= old.offset);
        let has_read = |position: &Position| {
            position.who.client == *client
                && may_be_for_group(&position.who.group)
                && (position.has_reached(offset) || self.may_read_elsewhere(position, group))
        };
        self.open_runs().any(|(_, run)| run.peer.client == *client && may_be_for_group(&run.group))
            || (moves_on && self.partition.positions.values().any(has_read))
            || self
                .partition
                .episodes
                .iter()
                .any(|episode| episode.who.client == *client && episode.given_at(offset).is_some())
    }

    /// Its Fetches may have passed unseen, or have been forgotten in a crash.
    fn may_have_fetched_unseen(&self, client: &Client, offset: Offset, old: &GroupCommit) -> bool {
        let recently = self.context.now - HANDED_TTL;
        offset >= old.offset && self.context.sight.lapse_since(recently, client) > Lapse::Restart
    }

    fn report_outside_commit(&mut self, exchange: &Exchange, group: &Name, old: &GroupCommit, offset: Offset) {
        let who = Who::new(&exchange.peer, Some(group.clone()), self.isolation_of(group));
        let (kind, range) =
            if offset < old.offset { (Kind::Rewind, offset..old.offset) } else { (Kind::Jump, old.offset..offset) };
        let evidence = vec![
            fact(old.changed_at, format_args!("the group's commit was {}", old.offset)),
            fact(exchange.answered, format_args!("a client that is no member and does not fetch committed {offset}")),
        ];
        let recoverable = kind == Kind::Jump && self.partition.log.start().is_none_or(|start| start < range.end);
        self.report(Report { recoverable, ..Report::new(kind, &who, range, Strength::Notice, evidence) });
    }

    fn store_commit(&mut self, group: &Name, commit: GroupCommit) {
        let commits = &mut self.partition.commits;
        let is_news =
            commits.get(group).is_none_or(|old| (old.offset, old.standing) != (commit.offset, commit.standing));
        if commits.get(group).is_none() {
            let max = self.context.settings.limits.consumers_per_partition;
            self.context.consumers_evicted += u64::from(commits.make_room(max, |commit| commit.seen_at));
        }
        commits.insert(group.clone(), commit);
        if is_news {
            self.touch();
        }
    }

    pub(super) fn position_of(&self, group: &Name) -> Option<&Position> {
        self.partition.positions.get(&Consumer::Group(group.clone()))
    }

    pub(super) fn isolation_of(&self, group: &Name) -> Isolation {
        // Unknown, the stricter level makes the fewer claims.
        self.position_of(group).map_or(Isolation::ReadCommitted, |position| position.who.isolation)
    }
}
