//! Which group a Fetch is for. It names none and client ids collide, so only evidence counts.

use std::collections::BTreeSet;

use super::facts::{Facts, Stamp};
use super::state::{Claim, Handed, Origin};
use crate::event::{Isolation, Name, Offset, OffsetQuery, Time};
use crate::ledger::cursor::{Cursor, Link, State};
use crate::ledger::intake::answers::{Answer, Told};
use crate::ledger::intake::connections::Tie;
use crate::ledger::intake::names::holds_group;
use crate::ledger::intake::sight::Lapse;
use crate::ledger::timing::{JUST_NOW, POLL_INTERVAL, RIPENING};

pub struct Linked {
    pub link: Link,
    /// One for `Same` and `Sole`, and several for `Ambiguous`.
    pub groups: Vec<Name>,
}

impl Linked {
    pub fn group(&self) -> Option<&Name> {
        self.groups.first().filter(|_| self.link != Link::Ambiguous)
    }
}

/// `claim_of` finds a group's claim on this partition.
pub fn link<'a>(
    stamp: Stamp<'_>,
    offset: Offset,
    is_refused: bool,
    facts: Facts<'a>,
    claim_of: impl Fn(&Name) -> Option<&'a Claim>,
) -> Linked {
    let (client, cursor) = (&stamp.peer.client, facts.cursors.get(&stamp.peer.connection));
    let groups = facts.intake.groups.of(client);
    // A consumer that assigns its own partitions asks for its commit like any lag monitor.
    let queried = || {
        facts.told(client, Time::default(), stamp.asked).filter_map(|answer| match &answer.told {
            Told::Commit(group, commit) if facts.is_open(Some(answer.connection)) => Some((group, *commit, answer.at)),
            _ => None,
        })
    };
    let connection = facts.intake.connections.get(stamp.peer.connection);
    let tied = |tie| connection.into_iter().flat_map(move |connection| connection.groups_tied(tie));
    let proven = only(tied(Tie::Belongs))
        .or_else(|| {
            only(groups.iter().chain(queried().map(|(group, ..)| group)).filter(|group| holds_group(&client.id, group)))
        })
        .or_else(|| connection?.group.as_ref())
        .or_else(|| only(tied(Tie::FoundCoordinator)).filter(|group| facts.is_member(group, client)));
    if let Some(group) = proven {
        return Linked { link: Link::Same, groups: vec![group.clone()] };
    }

    let is_candidate =
        |group: &&Name| match cursor.filter(|cursor| cursor.state == State::Reading && cursor.has_passed(offset)) {
            Some(reading) => has_no_other_owner(reading, group, claim_of(group), stamp, facts),
            None => claim_of(group).is_some_and(|claim| explains(claim, group, stamp, offset, facts)),
        };
    let mut candidates: Vec<Name> = groups.iter().filter(is_candidate).cloned().collect();
    if candidates.is_empty() && cursor.is_none_or(|cursor| cursor.state == State::Interrupted) {
        let has_sought = |group: &&Name| {
            claim_of(group).is_some_and(|claim| has_reconnected(claim, stamp, is_refused.then_some(offset), facts))
        };
        candidates = distinct(groups.iter().chain(facts.groups_asked_about(client, stamp.asked)).filter(has_sought));
    }
    if candidates.is_empty() && cursor.is_none() {
        let is_unread = |group: &&Name| claim_of(group).is_none_or(|claim| !claim.has_another_reader(stamp, facts));
        let is_its_source = |&(_, commit, at): &(_, Offset, Time)| {
            commit == offset
                && facts
                    .given(stamp, offset, Time::default())
                    .is_none_or(|(_, answer)| answer.at < at && !facts.is_open(Some(answer.connection)))
        };
        candidates = distinct(queried().filter(is_its_source).map(|(group, ..)| group).filter(is_unread));
    }
    if candidates.is_empty() {
        // It is no member, and goes on where it was: after a leader's move, or from a reset on a new connection.
        let is_own_commit = |claim: &Claim| {
            claim.who.client == *client
                && cursor.is_none()
                && claim
                    .current_commit()
                    .is_some_and(|commit| (commit.offset, commit.origin) == (offset, Origin::Assigner))
                && !claim.has_another_reader(stamp, facts)
        };
        let goes_on = |group: &&Name| {
            !facts.is_member(group, client)
                && claim_of(group).is_some_and(|claim| was_here(claim, stamp, offset, facts) || is_own_commit(claim))
        };
        candidates = distinct(facts.groups_asked_about(client, stamp.asked).filter(goes_on));
    }
    let link = match candidates.len() {
        0 => Link::None,
        1 => Link::Sole,
        _ => Link::Ambiguous,
    };
    Linked { link, groups: candidates }
}

impl Handed {
    pub fn is_followed_by(&self, stamp: Stamp<'_>) -> bool {
        self.client == stamp.peer.client
            && self.at <= stamp.asked
            && stamp.asked.is_within(POLL_INTERVAL, self.repeated)
    }

    /// It has been superseded, but not before this Fetch was sent.
    pub fn held_for(&self, stamp: Stamp<'_>) -> bool {
        self.is_followed_by(stamp) && stamp.asked < self.repeated
    }

    pub fn leads_to(&self, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
        self.offset
            .is_some_and(|commit| commit == offset || offset < commit && facts.was_sent_back(stamp, offset, self.at))
    }

    /// The end that the commit lay beyond. The log may have grown past it since the member was told so.
    pub fn end_below(&self, commit: Offset, asked: Time, facts: Facts<'_>) -> Option<Offset> {
        let told = facts.told(&self.client, self.at, asked).filter_map(Answer::listed);
        let ends = told.filter(|(query, _)| *query == OffsetQuery::Latest(Isolation::ReadUncommitted));
        ends.map(|(_, end)| end).chain(facts.log.end()).find(|&end| commit > end)
    }

    /// It was of no use, the member asked ListOffsets, and this Fetch is at the answer.
    pub fn led_to_reset(&self, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
        // A rescued question gives the log start, which its client takes for the end.
        let mut told = facts.told(&self.client, self.at, stamp.asked).filter_map(Answer::listed);
        let was_rescued = told.any(|(query, end)| query == OffsetQuery::Rescued && Some(end) < self.offset);
        let is_outside = |commit| {
            Some(commit) < facts.log.start() || was_rescued || self.end_below(commit, stamp.asked, facts).is_some()
        };
        // The log can grow to the very commit before sarama asks where to go. kafka-go would have waited for that.
        let never_waits = stamp.peer.library.as_deref() == Some("sarama");
        // A fetch session goes on asking for an offset without stating it, and would have been refused.
        let has_session = facts.intake.connections.get(stamp.peer.connection).is_some_and(|own| own.session.is_some());
        let reading =
            facts.cursors.get(&stamp.peer.connection).filter(|own| has_session && own.state == State::Reading);
        let is_in_use = |commit| reading.is_some_and(|own| own.asked == commit && Some(commit) <= facts.log.end());
        self.offset.is_none_or(|commit| (commit != offset || never_waits) && is_outside(commit) && !is_in_use(commit))
            && facts.given(stamp, offset, self.at).is_some()
    }
}

/// The group's member would begin at `offset` now.
fn explains(claim: &Claim, group: &Name, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
    let (client, cursor) = (&stamp.peer.client, facts.cursors.get(&stamp.peer.connection));
    // A restart forgets who is a member, and a Fetch can come before the next heartbeat.
    let has_restarted = facts.intake.sight.lapse_since(facts.now - JUST_NOW, client) != Lapse::None;
    let had_it = facts.assigns(group, client) != Some(false) || facts.was_sent_before_rebalance(stamp, group);
    let is_member = facts.is_member(group, client) && had_it;
    // A reader that was refused has a reason of its own to go elsewhere, unless its group has been asked since.
    let refused_at = cursor.filter(|cursor| cursor.state == State::Refused).map(|cursor| cursor.at);
    let is_handed = claim.handed.as_ref().is_some_and(|handed| {
        handed.is_followed_by(stamp)
            && refused_at.is_none_or(|at| handed.repeated > at)
            && (handed.leads_to(stamp, offset, facts)
                && refused_at.is_none_or(|at| facts.given(stamp, offset, at).is_none())
                || handed.led_to_reset(stamp, offset, facts))
    });
    // It was sent before the partition changed hands.
    let was_on_its_way = claim.superseded.iter().any(|handed| {
        cursor.is_none()
            && handed.held_for(stamp)
            && (handed.leads_to(stamp, offset, facts) || handed.led_to_reset(stamp, offset, facts))
    });
    (is_handed || was_on_its_way) && facts.is_member(group, client)
        || (is_member || has_restarted) && refused_at.is_none() && was_here(claim, stamp, offset, facts)
}

/// The claim's last reader had this client id and host, and would go on at `offset`.
fn was_here(claim: &Claim, stamp: Stamp<'_>, offset: Offset, facts: Facts<'_>) -> bool {
    let client = &stamp.peer.client;
    let has_stood =
        claim.has_reached(offset) || claim.carried.as_ref().is_some_and(|carried| carried.reached.contains(&offset));
    // The partition's last owner may have had a Fetch on its way.
    let is_late = claim.group().is_some_and(|group| facts.was_sent_before_rebalance(stamp, group));
    let has_reset = |since| facts.given(stamp, offset, since).is_some();
    let is_stranded = claim.open_gaps().any(|gap| {
        let is_elsewhere =
            gap.cause.is_refusal() && facts.is_open(gap.reader) && gap.broker == stamp.peer.broker && !is_late;
        gap.reader == Some(stamp.peer.connection)
            || (gap.offset == offset || has_reset(gap.opened) || gap.given_at(offset).is_some())
                && (!is_elsewhere || gap.offset != offset && gap.given_at(offset).is_some())
    });
    // kafka-go compares its position with the log's bounds on each new connection.
    let was_overtaken = claim.position.is_some_and(|position| {
        position.next < offset
            && facts.given(stamp, offset, position.at).is_some_and(|(query, _)| query == OffsetQuery::Earliest)
    });
    let last = claim.position.or(claim.carried.as_ref().map(|carried| carried.position));
    let was_sent_back = last.is_some_and(|last| offset < last.next && facts.was_sent_back(stamp, offset, last.at));
    let has_its_session = facts.has_session_from(stamp, last.and_then(|last| last.reader));
    let has_committed_its_reset = claim.gaps.iter().filter_map(|gap| gap.landing).any(|landing| {
        landing.is_reset
            && landing.offset == offset
            && landing.reader.is_none()
            && last.is_none_or(|last| last.at < landing.at)
    });
    let was_last_owner = is_late
        && (has_stood || (1..=claim.stale_to).contains(&offset) || claim.gaps.iter().any(|gap| gap.offset == offset));
    let goes_on = has_stood || was_overtaken || was_sent_back || has_committed_its_reset;
    (claim.who.client == *client || is_late)
        && (is_stranded || was_last_owner || has_its_session || goes_on && !claim.has_another_reader(stamp, facts))
}

/// The group's client has the partition still, and its reader has had to find another connection to read on.
fn has_reconnected(claim: &Claim, stamp: Stamp<'_>, refused_at: Option<Offset>, facts: Facts<'_>) -> bool {
    let client = &stamp.peer.client;
    let refusals = claim.open_gaps().filter(|gap| gap.cause.is_refusal() || claim.guarded.is_some());
    let last = refusals
        .map(|gap| (gap.repeated, gap.reader))
        .chain(claim.position.map(|position| (position.at, position.reader)))
        .max();
    claim.group().zip(last).is_some_and(|(group, (last_at, reader))| {
        let left = reader.and_then(|reader| facts.cursors.get(&reader));
        let has_kept_it = match facts.is_member(group, client) {
            true if facts.was_sent_before_rebalance(stamp, group) => left.is_some(),
            true => facts.assigns(group, client) == Some(true) && facts.changed_hands_at(group, client) < last_at,
            // A process that assigns its own partitions shows that it lives on by the connection that it has left.
            false => left.is_some() && facts.rebalanced_at(group, client) == Time::default(),
        };
        let is_strangers =
            refused_at.is_some_and(|offset| Some(offset) < claim.position.map(|position| position.asked));
        let has_moved = |left: &Cursor| {
            // A leader that has been deposed goes on serving, as a follower.
            let is_deposed = facts.about.has_elected_since(facts.partition, left.at)
                || !facts.log.shown_redirect
                    && facts.about.leaders.get(&facts.partition).is_some_and(|leader| leader.node == stamp.peer.broker);
            left.broker != stamp.peer.broker && (left.state != State::Reading || is_deposed)
        };
        claim.who.client == *client
            && has_kept_it
            && (left.is_some() || !is_strangers && stamp.asked.is_within(JUST_NOW, last_at))
            && !facts.cursors.values().any(|other| other.who.client == *client && other.who.group.is_none())
            && left.is_none_or(has_moved)
            && !claim.has_another_reader(stamp, facts)
    })
}

/// The group's member has the partition and seeks offsets of its own: nobody else has read for it since it got it.
fn has_no_other_owner(
    reading: &Cursor,
    group: &Name,
    claim: Option<&Claim>,
    stamp: Stamp<'_>,
    facts: Facts<'_>,
) -> bool {
    let client = &stamp.peer.client;
    let assigned_at = facts.rebalanced_at(group, client);
    let is_twins =
        |other: &&Cursor| other.who.client == *client && other.who.group.is_none() && other.at >= assigned_at;
    !facts.now.is_within(RIPENING, reading.began)
        && reading.began >= assigned_at
        && facts.is_member(group, client)
        && facts.assigns(group, client) == Some(true)
        && claim.and_then(|claim| claim.position).is_none_or(|position| position.at < assigned_at)
        && facts.cursors.values().filter(is_twins).count() <= 1
}

fn distinct<'a>(groups: impl Iterator<Item = &'a Name>) -> Vec<Name> {
    groups.cloned().collect::<BTreeSet<_>>().into_iter().collect()
}

fn only<'a>(mut groups: impl Iterator<Item = &'a Name>) -> Option<&'a Name> {
    let first = groups.next()?;
    groups.all(|other| other == first).then_some(first)
}
