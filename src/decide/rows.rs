//! The table as rows for a store, one for each partition, and back.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::table::{Diversion, HoldState, Key, Status, Table};
use crate::event::{Client, Isolation, Name, Offset, Time, TopicId};
use crate::ledger::{Habit, ReleasedHold, Saved, Who};

pub const PREFIX: &str = "guard/";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct GuardRow {
    version: u32,
    topic: Name,
    topic_id: Option<TopicId>,
    partition: u32,
    holds: Vec<HoldRow>,
    diversions: Vec<Diversion>,
}

#[derive(Serialize, Deserialize)]
struct HoldRow {
    id: String,
    consumer: Name,
    is_named: bool,
    group: Option<Name>,
    client: Client,
    principal: Option<Name>,
    offset: Offset,
    last: Offset,
    landed: Option<Offset>,
    status: Status,
    since: Time,
    changed_at: Time,
}

impl Table {
    pub(super) fn save(&self, key @ (topic, partition): &Key) -> Saved {
        let hold = |hold: &HoldState| {
            let (
                Who { consumer, is_named, group, client, principal, .. },
                HoldState { offset, last, landed, status, since, changed_at, .. },
            ) = ((*hold.who).clone(), hold);
            HoldRow {
                id: hold.id.clone(),
                consumer,
                is_named,
                group,
                client,
                principal,
                offset: *offset,
                last: *last,
                landed: *landed,
                status: *status,
                since: *since,
                changed_at: *changed_at,
            }
        };
        let guarded =
            self.partitions.get(key).filter(|guarded| !guarded.holds.is_empty() || !guarded.diversions.is_empty());
        let row = guarded.map(|guarded| GuardRow {
            version: VERSION,
            topic: topic.clone(),
            topic_id: guarded.topic_id,
            partition: *partition,
            holds: guarded.holds.iter().map(hold).collect(),
            diversions: guarded.diversions.clone(),
        });
        Saved {
            key: format!("{PREFIX}{partition}/{topic}"),
            value: row.and_then(|row| rmp_serde::to_vec_named(&row).ok()),
        }
    }

    /// `is_outdated` says of a topic id that another has replaced it.
    pub(super) fn restore(
        &mut self,
        value: &[u8],
        max: usize,
        is_outdated: impl Fn(TopicId) -> bool,
        now: Time,
    ) -> Result<(), String> {
        let row: GuardRow = rmp_serde::from_slice(value).map_err(|error| error.to_string())?;
        if row.version != VERSION {
            return Err(format!("it is of version {}, from a newer gapwatch", row.version));
        }
        if row.topic_id.is_some_and(is_outdated) {
            return Ok(());
        }
        let key = (row.topic, row.partition);
        for HoldRow {
            id,
            consumer,
            is_named,
            group,
            client,
            principal,
            offset,
            last,
            landed,
            status,
            since,
            changed_at,
        } in row.holds
        {
            let who = Who {
                consumer,
                owner: Name::default(),
                group,
                client,
                principal,
                isolation: Isolation::default(),
                is_named,
                habit: Habit::ReadsOn,
            };
            let hold = HoldState {
                id,
                who: Arc::new(who),
                offset,
                last,
                landed,
                status,
                since,
                changed_at,
                refused_at: changed_at,
                connection: None,
                broker: None,
                has_sought: false,
            };
            self.merge(&key, row.topic_id, hold, max, now);
        }
        let guarded = self.partitions.entry(key).or_default();
        if guarded.diversions.is_empty() {
            (guarded.topic_id, guarded.diversions) = (row.topic_id.or(guarded.topic_id), row.diversions);
        }
        Ok(())
    }

    pub(super) fn restore_released(&mut self, released: ReleasedHold, max: usize, now: Time) -> Key {
        let ReleasedHold { id, topic, topic_id, partition, who, offset, landed, is_released, since, changed_at } =
            released;
        let (key, status) = ((topic, partition), if is_released { Status::Released } else { Status::Standing });
        let hold = HoldState {
            id,
            who,
            offset,
            last: offset,
            landed,
            status,
            since,
            changed_at,
            refused_at: changed_at,
            connection: None,
            broker: None,
            has_sought: false,
        };
        self.merge(&key, topic_id, hold, max, now);
        key
    }

    fn merge(&mut self, key: &Key, topic_id: Option<TopicId>, theirs: HoldState, max: usize, now: Time) {
        let guarded = self.partitions.entry(key.clone()).or_default();
        guarded.topic_id = topic_id.or(guarded.topic_id);
        match guarded.holds.iter_mut().find(|own| own.id == theirs.id) {
            // A release is for good, whatever another replica saw of the consumer afterwards.
            Some(own) if own.is_released() => {
                own.status = if theirs.status == Status::Passed { theirs.status } else { own.status }
            }
            // It stood here until now, whatever the other's clock says.
            Some(own) if theirs.is_released() => {
                (own.status, own.last, own.changed_at) = (theirs.status, own.last.max(theirs.last), now)
            }
            Some(own) if theirs.changed_at > own.changed_at => *own = theirs,
            Some(_) => {}
            None => {
                if guarded.make_room(max) {
                    guarded.holds.push(theirs);
                }
            }
        }
    }
}
