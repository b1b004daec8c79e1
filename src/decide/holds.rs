//! `--hold`: a consumer that is about to skip gets an error that its application sees.

use std::sync::Arc;
use std::time::Duration;

use super::table::{GuardAction, GuardRecord, Guarded, HoldState, Key, Status, Table};
use crate::event::{AskedOffset, Client, Offset, OffsetQuery, Time};
use crate::ledger::{Asker, Edit, Edited, Habit, PartitionView, Told, Who, digest};

/// With tracking off, the ledger is told so every second.
const BLIND_FOR: Duration = Duration::from_secs(2);
/// Where readers divide a partition, one task's reading says nothing of another's hold until that has been quiet so long.
const TASKS_APART: Duration = Duration::from_secs(60);

/// One question about one partition, with all that a decision may read and change.
pub(super) struct Case<'a> {
    pub view: PartitionView<'a>,
    pub table: &'a mut Table,
    pub edits: &'a mut Vec<Edit>,
    pub records: &'a mut Vec<GuardRecord>,
    /// Of holds, and of diversions and rescues, in one partition.
    pub max: usize,
}

impl Case<'_> {
    pub fn key(&self) -> Key {
        (self.view.topic().clone(), self.view.number())
    }

    pub fn known(&self) -> Option<&Guarded> {
        self.table.partitions.get(&self.key())
    }

    /// For a change, which is saved.
    pub fn change(&mut self) -> &mut Guarded {
        let (key, topic_id) = (self.key(), self.view.topic_id());
        self.table.unsaved.insert(key.clone());
        let guarded = self.table.partitions.entry(key).or_default();
        guarded.topic_id = topic_id.or(guarded.topic_id);
        guarded
    }

    /// A new decision needs a ledger that sees. One that it cannot make is counted.
    pub fn may_decide(&mut self, client: &Client, is_sure: bool) -> bool {
        let may = is_sure && !self.view.was_blind_since(self.view.now() - BLIND_FOR, client);
        if !may {
            self.table.count(GuardAction::Undecided);
        }
        may
    }

    pub fn note(&mut self, who: &Arc<Who>, what: Edited) {
        let (topic, partition) = self.key();
        self.edits.push(Edit { topic, partition, who: Arc::clone(who), what, is_dry_run: self.table.settings.dry_run });
    }

    pub fn record(&mut self, [done, rehearsed]: [GuardAction; 2], who: &Arc<Who>, offset: Offset) {
        let (action, (topic, partition)) = (if self.table.settings.dry_run { rehearsed } else { done }, self.key());
        self.table.count(action);
        self.records.push(GuardRecord { action, who: Arc::clone(who), topic, partition, offset });
    }

    /// Whether an out-of-range error is to be replaced. A fetch session that began unseen states no offset.
    pub fn holds_refusal(&mut self, asker: Asker<'_>, asked: Option<AskedOffset>, leader_only: bool) -> bool {
        let (client, is_dry_run) = (&asker.peer.client, self.table.settings.dry_run);
        let Some(asked) = asked else {
            let is_held = self.holds().any(|hold| hold.status == Status::Standing && hold.who.client == *client);
            return (is_held || self.may_decide(client, false)) && !is_dry_run;
        };
        let (offset, refusal) = (asked.offset, self.view.refusal(asker, asked, leader_only));
        let who = &refusal.who;
        // The error is the guard's own, even if the hold has ended meanwhile. Let through, it would cause a reset.
        if self.holds().any(|hold| hold.who.client == *client && hold.has_moved(offset, asker.asked)) {
            return !is_dry_run;
        }
        // The tasks of one name meet one gap at many offsets.
        let is_its = |hold: &HoldState| {
            hold.is_for(who) && (hold.covers(offset) || who.may_share_by_ranges() && hold.status == Status::Standing)
        };
        let rank = |hold: &HoldState| (hold.status != Status::Standing, !hold.is_released());
        let found = self
            .holds()
            .enumerate()
            .filter(|(_, hold)| is_its(hold))
            .min_by_key(|(_, hold)| rank(hold))
            .map(|(at, hold)| (at, hold.status));
        match found {
            Some((at, Status::Standing))
                if refusal.is_harmless
                    && self.holds().nth(at).is_some_and(|hold| hold.offset == offset)
                    && self.view.start() > Some(offset) =>
            {
                self.set_status(at, Status::Outgrown);
                return false;
            }
            Some((at, Status::Standing)) if !is_dry_run => {
                self.enforce(at, asker, who, offset);
                return true;
            }
            Some((_, Status::Released | Status::Passed)) => return false,
            Some((_, Status::Standing | Status::Rehearsed)) if is_dry_run => return false,
            _ => {}
        }
        let is_for_rescue = refusal.is_of_old_topic && self.table.settings.rescue.is_match(&**self.view.topic());
        refusal.is_leaders_word
            && !is_for_rescue
            && !refusal.is_harmless
            && self.may_decide(client, true)
            && self.place_hold(asker, who, offset, None)
    }

    /// Whether a Fetch is the skip of a library that sends no bad one (sarama, kafka-go), and is to be refused.
    pub fn holds_skip(&mut self, asker: Asker<'_>, offset: Offset) -> bool {
        let (peer, view) = (asker.peer, self.view);
        let reader = view.reader(asker, offset);
        if reader.is_under_way || reader.is_at_commit {
            return false;
        }
        let told = |since| {
            view.answers_to(&peer.client, since)
                .filter(|answer| answer.connection == peer.connection || view.has_elected_since(answer.at))
                .map(|answer| &answer.told)
        };
        let has_checked_both_ends = |since| {
            told(since).any(|told| matches!(told, Told::Listed(OffsetQuery::Earliest, _)))
                && told(since)
                    .any(|told| matches!(told, Told::Listed(OffsetQuery::Latest(_) | OffsetQuery::Rescued, _)))
        };
        let has_skipped = |since| {
            has_checked_both_ends(since)
                && told(since).any(|told| matches!(told, Told::Listed(_, given) if *given == offset))
        };
        let is_passed = |hold: &HoldState| {
            // A client has one connection for Fetches to each broker.
            let is_twins =
                hold.connection != Some(peer.connection) && hold.broker == peer.broker && view.is_open(hold.connection);
            hold.status == Status::Standing
                && hold.is_for(&reader.who)
                && (hold.landed == Some(offset) && !is_twins
                    || has_skipped(hold.since) && offset > hold.offset && !hold.has_sought)
        };
        let passed = self.holds().position(is_passed).filter(|_| !self.table.settings.dry_run);
        if let Some(at) = passed {
            if self.holds().nth(at).is_some_and(|hold| hold.landed != Some(offset)) {
                let hold = &mut self.change().holds[at];
                (hold.landed, hold.changed_at) = (Some(offset), view.now());
            }
            let held = self.holds().nth(at).map(|hold| (Arc::clone(&hold.who), hold.offset));
            let (who, stood) = held.unwrap_or((reader.who.clone(), offset));
            let who = if reader.who.is_anonymous() { who } else { reader.who };
            self.enforce(at, asker, &who, stood);
            self.note(&who, Edited::KeptFromSkipping(Arc::clone(peer)));
            return true;
        }
        let Some((commit, is_sure)) = reader.skips_commit.filter(|_| has_checked_both_ends(Time::default())) else {
            return false;
        };
        let is_decided = |hold: &HoldState| {
            hold.is_for(&reader.who)
                && hold.covers(commit)
                && (hold.is_released() || hold.status == Status::Rehearsed && self.table.settings.dry_run)
        };
        let is_held = !self.holds().any(is_decided)
            && self.may_decide(&peer.client, is_sure)
            && self.place_hold(asker, &reader.who, commit, Some(offset));
        if is_held {
            self.note(&reader.who, Edited::KeptFromSkipping(Arc::clone(peer)));
        }
        is_held
    }

    /// A refusal over no records is not held, so its reset must not be one to the end.
    pub fn has_let_through(&self, who: &Arc<Who>, offset: Offset) -> bool {
        let is_held = |hold: &HoldState| {
            let is_landing = hold.landed == Some(offset) && hold.status != Status::Passed;
            hold.is_for(who) && (hold.covers(offset) || is_landing) && hold.status != Status::Outgrown
        };
        // The log start may have moved on since the refusal.
        let was_harmless = || self.view.is_stranded_on_no_record(who, offset);
        self.table.settings.hold.is_match(&**self.view.topic())
            && who.habit != Habit::Browses
            && (self.view.has_lost_nothing_at(who, offset) || was_harmless())
            && !self.holds().any(is_held)
    }

    /// Ends the holds whose consumers have been served, and forgets what is of a topic that is gone.
    pub fn review_holds(&mut self, memory: Duration) {
        let (view, now) = (self.view, self.view.now());
        if self.known().and_then(|known| known.topic_id).zip(view.topic_id()).is_some_and(|(then, now)| then != now) {
            let guarded = self.change();
            (guarded.holds, guarded.diversions, guarded.rescues) = Default::default();
        }
        for at in (0..self.holds().count()).rev() {
            let Some(hold) = self.holds().nth(at).cloned() else { continue };
            let who = view.rename(&hold.who);
            let served = view.last_served(&who);
            let has_gone_on = served.is_some_and(|(began, served_at)| match &who {
                who if who.may_share_by_ranges() => served_at > hold.refused_at + TASKS_APART,
                // With no group, a second process of that host and client id may be the one that is served.
                who if who.is_anonymous() => began > hold.refused_at && !view.is_stranded_at(who, hold.offset),
                _ => began > hold.refused_at,
            });
            // A process that still runs keeps its own position, whatever is committed for it.
            let was_moved = !view.is_open(hold.connection) && view.was_moved_into_log(&who, hold.refused_at);
            match hold.status {
                Status::Standing | Status::Rehearsed if has_gone_on || was_moved => {
                    self.set_status(at, Status::Outgrown)
                }
                Status::Released if served.is_some_and(|(_, served_at)| served_at > hold.changed_at) => {
                    self.change().holds[at].status = Status::Passed
                }
                Status::Standing
                    if !hold.has_sought
                        && who.may_share_by_ranges()
                        && view.has_gone_on(&who, (hold.offset, hold.connection), hold.refused_at) =>
                {
                    self.change().holds[at].has_sought = true
                }
                Status::Standing if !view.is_deleted() => {}
                _ if !now.is_within(memory, hold.changed_at) => {
                    self.change().holds.remove(at);
                    continue;
                }
                _ => {}
            }
            if who != *hold.who && (who.is_named || !hold.who.consumer.starts_with("flink-")) {
                let key = self.key();
                self.table
                    .partitions
                    .get_mut(&key)
                    .and_then(|known| known.holds.get_mut(at))
                    .into_iter()
                    .for_each(|hold| hold.who = Arc::new(who.clone()));
            }
        }
    }

    pub fn holds(&self) -> impl Iterator<Item = &HoldState> {
        self.known().into_iter().flat_map(|guarded| &guarded.holds)
    }

    fn enforce(&mut self, at: usize, asker: Asker<'_>, who: &Arc<Who>, offset: Offset) {
        let (key, now) = (self.key(), self.view.now());
        let Some(hold) = self.table.partitions.get_mut(&key).and_then(|known| known.holds.get_mut(at)) else { return };
        (hold.connection, hold.broker) = (Some(asker.peer.connection), asker.peer.broker);
        (hold.refused_at, hold.has_sought) = (now, false);
        // The partition has gone to another member or run, its group has shown, or another of its tasks has met the gap.
        if hold.who.client != who.client || hold.who.group.is_none() && who.group.is_some() || !hold.covers(offset) {
            (hold.who, hold.offset, hold.last, hold.changed_at) =
                (Arc::clone(who), hold.offset.min(offset), hold.last.max(offset), now);
            self.table.unsaved.insert(key);
        }
    }

    fn place_hold(&mut self, asker: Asker<'_>, who: &Arc<Who>, offset: Offset, landed: Option<Offset>) -> bool {
        let (view, max, is_dry_run) = (self.view, self.max, self.table.settings.dry_run);
        let topic_id = view.topic_id().map(|id| id.to_string()).unwrap_or_default();
        let [host, name] = if who.is_anonymous() { [&*who.client.host, &who.client.id] } else { ["", &who.consumer] };
        let id =
            digest(&["hold", view.topic(), &topic_id, &view.number().to_string(), &offset.to_string(), host, name]);
        let guarded = self.change();
        guarded.holds.retain(|hold| hold.id != id);
        if !guarded.make_room(max) {
            return self.may_decide(&who.client, false);
        }
        let (now, status) = (view.now(), if is_dry_run { Status::Rehearsed } else { Status::Standing });
        let (connection, broker) = (Some(asker.peer.connection), asker.peer.broker);
        guarded.holds.push(HoldState {
            id,
            who: Arc::clone(who),
            offset,
            last: offset,
            landed,
            status,
            since: now,
            changed_at: now,
            refused_at: now,
            connection,
            broker,
            has_sought: false,
        });
        self.record([GuardAction::Hold, GuardAction::WouldHold], who, offset);
        self.note(who, Edited::Held(offset));
        !is_dry_run
    }

    fn set_status(&mut self, at: usize, status: Status) {
        let now = self.view.now();
        let hold = &mut self.change().holds[at];
        (hold.status, hold.changed_at) = (status, now);
    }
}

impl Guarded {
    /// Makes room for one more hold under `max`. False if all stand.
    pub(super) fn make_room(&mut self, max: usize) -> bool {
        if self.holds.len() < max {
            return true;
        }
        // A forgotten release holds its consumer again, so releases go last.
        let ended = self.holds.iter().enumerate().filter(|(_, hold)| hold.status != Status::Standing);
        ended.min_by_key(|(_, hold)| hold.is_released()).map(|(at, _)| at).map(|at| self.holds.remove(at)).is_some()
    }
}
