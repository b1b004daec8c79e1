//! Takes a question to the partitions that it is about, and keeps the table up to date.

use std::sync::Arc;

use parking_lot::Mutex;

use super::holds::Case;
use super::rescue::Purpose;
use super::rows::PREFIX;
use super::table::{GuardAction, GuardRecord, Hold, Status, Table};
use crate::event::{Answer, Exchange, FetchRequest, Name, Offset, OffsetQuery, Question, Subject, Time, TopicRef};
use crate::ledger::{Asker, Edit, Edited, GuardSettings, Ledger, Saved, UnreadableRow, released_holds};

/// Past this many between two calls of `take_records`, actions are counted but not described.
const RECORDS_MAX: usize = 1024;
/// How many holds are looked at in one tick, or else one partition's.
const HOLDS_A_TICK: usize = 512;

pub struct Decider {
    table: Arc<Mutex<Table>>,
    edits: Vec<Edit>,
    records: Vec<GuardRecord>,
    reviewed: usize,
}

impl Decider {
    pub fn new(table: Arc<Mutex<Table>>, settings: GuardSettings) -> Self {
        table.lock().settings = settings;
        Self { table, edits: Vec::new(), records: Vec::new(), reviewed: 0 }
    }

    pub fn table(&self) -> &Arc<Mutex<Table>> {
        &self.table
    }

    pub fn reconfigure(&mut self, settings: GuardSettings) {
        self.table.lock().settings = settings;
    }

    /// What the ledger has to be told.
    pub fn take_edits(&mut self) -> Vec<Edit> {
        std::mem::take(&mut self.edits)
    }

    pub fn take_records(&mut self) -> Vec<GuardRecord> {
        std::mem::take(&mut self.records)
    }

    pub fn decide(&mut self, ledger: &Ledger, question: &Question, now: Time) -> Answer {
        let answer = match &question.about {
            Subject::Fetch(request) => self.decide_fetch(ledger, question, request, now),
            Subject::ListOffsets(queries) => self.decide_list_offsets(ledger, question, queries, now),
            Subject::OutOfRange { request, topic, partition } => {
                self.decide_refusal(ledger, question, request, (topic, *partition), now)
            }
        };
        self.records.truncate(RECORDS_MAX);
        answer
    }

    /// The guard had the broker refuse this Fetch, to hold it where it had landed.
    pub fn has_moved(&self, exchange: &Exchange, topic: &Name, partition: u32, offset: Offset) -> bool {
        let table = self.table.lock();
        let holds = table.partitions.get(&(topic.clone(), partition)).into_iter().flat_map(|guarded| &guarded.holds);
        table.enforces(topic) && { holds }
            .any(|hold| hold.who.client == exchange.peer.client && hold.has_moved(offset, exchange.asked))
    }

    /// Looks at a share of the partitions.
    pub fn tick(&mut self, ledger: &Ledger, now: Time) {
        let (partitions, mut holds) = (self.table.lock().partitions.len(), 0);
        for _ in 0..partitions {
            if holds >= HOLDS_A_TICK {
                return;
            }
            self.reviewed += 1;
            let mut table = self.table.lock();
            let Some(at) = self.reviewed.checked_rem(table.partitions.len()) else { return };
            let Some((key, guarded)) = table.partitions.get_index(at) else { return };
            if guarded.holds.is_empty() && guarded.diversions.is_empty() && guarded.rescues.is_empty() {
                table.partitions.swap_remove_index(at);
                continue;
            }
            let (topic, partition) = key.clone();
            holds += guarded.holds.len().max(1);
            drop(table);
            self.case(ledger, &TopicRef::Name(topic), partition, now, |case| case.review_rescues());
        }
    }

    /// The holds that are enforced, oldest first.
    pub fn holds(&self, ledger: &Ledger) -> Vec<Hold> {
        self.list(Status::Standing, ledger)
    }

    /// The released holds whose consumers have not been served since.
    pub fn released(&self, ledger: &Ledger) -> Vec<Hold> {
        self.list(Status::Released, ledger)
    }

    /// Lets the hold's offsets pass from now on. `None` if there is no such hold.
    pub fn release(&mut self, ledger: &Ledger, id: &str, now: Time) -> Option<Hold> {
        let mut table = self.table.lock();
        let (key, at) = table
            .partitions
            .iter()
            .find_map(|(key, guarded)| Some((key.clone(), guarded.holds.iter().position(|hold| hold.id == id)?)))?;
        let log = ledger.log(&key.0, key.1, 0, now).unwrap_or_default();
        let hold = &mut table.partitions.get_mut(&key)?.holds[at];
        if !hold.is_released() {
            (hold.status, hold.changed_at) = (Status::Released, now);
            // Its other tasks will meet the same gap at offsets of their own.
            if hold.who.may_share_by_ranges() {
                hold.last = hold.last.max(log.start.unwrap_or(0).saturating_sub(1));
            }
            self.edits.push(Edit {
                topic: key.0.clone(),
                partition: key.1,
                who: Arc::clone(&hold.who),
                what: Edited::Released,
                is_dry_run: false,
            });
        }
        let hold = hold.clone();
        table.unsaved.insert(key.clone());
        Some(Hold { log_start: log.start, log_end: log.end, ..table.show(&key, &hold) })
    }

    pub fn unsaved(&self) -> usize {
        self.table.lock().unsaved.len()
    }

    pub fn checkpoint(&mut self, limit: usize) -> Vec<Saved> {
        let mut table = self.table.lock();
        let keys: Vec<_> = (0..limit).map_while(|_| table.unsaved.pop()).collect();
        keys.iter().map(|key| table.save(key)).collect()
    }

    pub fn mark_all_unsaved(&mut self) {
        let table = &mut *self.table.lock();
        table.unsaved.extend(table.partitions.keys().cloned());
    }

    /// Takes in what a row holds for the guard. `None` if it is the ledger's too. A row that is not `is_own` is not saved.
    pub fn restore(
        &mut self,
        ledger: &Ledger,
        (key, value): (&str, &[u8]),
        is_own: bool,
        now: Time,
    ) -> Option<Result<(), UnreadableRow>> {
        let (mut table, max) = (self.table.lock(), ledger.settings().limits.consumers_per_partition);
        let is_outdated =
            |id| ledger.was_recreated(&TopicRef::Id(id)) && ledger.inspect(&TopicRef::Id(id), 0, now, |_| ()).is_none();
        if key.starts_with(PREFIX) {
            return Some(
                table
                    .restore(value, max, is_outdated, now)
                    .map_err(|reason| UnreadableRow { key: key.to_owned(), reason }),
            );
        }
        for hold in released_holds(key, value).into_iter().filter(|hold| !hold.topic_id.is_some_and(is_outdated)) {
            let key = table.restore_released(hold, max, now);
            table.unsaved.extend(is_own.then_some(key));
        }
        None
    }

    fn decide_fetch(&mut self, ledger: &Ledger, question: &Question, request: &FetchRequest, now: Time) -> Answer {
        let (asker, settings) = (
            Asker { peer: &question.peer, asked: question.asked, isolation: request.isolation },
            &ledger.settings().guard,
        );
        let is_rescued = |topic: &TopicRef| {
            ledger.was_recreated(topic)
                && ledger.topic_name(topic).is_some_and(|name| settings.rescue.is_match(&**name))
        };
        let mut stale = ledger.unstated_in_recreated(asker.peer, request);
        stale.retain(|(topic, asked)| {
            is_rescued(topic)
                && self.case(ledger, topic, asked.partition, now, |case| {
                    !case.view.is_reading_on(asker.peer, asked.offset) && case.must_restate(asker, asked.offset)
                }) == Some(true)
        });
        if !stale.is_empty() {
            return Answer::Restate(stale.into_iter().map(|(topic, asked)| (topic, asked.partition)).collect());
        }
        let mut moved = Vec::new();
        for asked in &request.asked {
            let may_rescue = is_rescued(&asked.topic);
            // A session would go on using the moved offset after a release.
            let may_hold = request.is_sessionless()
                && ledger.topic_name(&asked.topic).is_some_and(|name| settings.hold.is_match(&**name));
            for (partition, offset) in
                asked.partitions.iter().filter(|_| may_rescue || may_hold).map(|asked| (asked.partition, asked.offset))
            {
                let is_moved = self.case(ledger, &asked.topic, partition, now, |case| {
                    let is_moved = !case.view.is_reading_on(asker.peer, offset)
                        && (may_rescue && case.diverts(asker, offset) || may_hold && case.holds_skip(asker, offset));
                    if !is_moved && may_rescue {
                        case.table.end_diversions(asker.peer, case.view.topic().clone(), partition, offset);
                    }
                    is_moved
                });
                moved.extend((is_moved == Some(true)).then(|| (asked.topic.clone(), partition)));
            }
        }
        if moved.is_empty() { Answer::Pass } else { Answer::BeyondEnd(moved) }
    }

    fn decide_list_offsets(
        &mut self,
        ledger: &Ledger,
        question: &Question,
        queries: &[(Name, u32, OffsetQuery)],
        now: Time,
    ) -> Answer {
        let (peer, settings) = (&question.peer, &ledger.settings().guard);
        let (mut rescued, mut resets, mut is_lag_query) = (Vec::new(), Vec::new(), false);
        for (topic, partition, _) in queries.iter().filter(|(.., query)| matches!(query, OffsetQuery::Latest(_))) {
            let (key, named) = ((topic.clone(), *partition), TopicRef::Name(topic.clone()));
            self.case(ledger, &named, *partition, now, |case| case.spend_diversions(peer));
            if self.table.lock().answers_diversion(&peer.client, &key, now) {
                rescued.push(key);
                continue;
            }
            let purpose = self.case(ledger, &named, *partition, now, |case| match case.purpose_of(peer) {
                Purpose::Reset(who, offset, _) if !case.may_rescue(&who, offset) => Purpose::Start,
                purpose => purpose,
            });
            match purpose {
                Some(Purpose::Reset(who, offset, is_sure)) => resets.push((key, named, who, offset, is_sure)),
                Some(Purpose::Start) => {}
                // A reset asks only about partitions that need one.
                Some(Purpose::Unknown) | None => is_lag_query = true,
            }
        }
        for (key, named, who, offset, is_sure) in resets.into_iter().filter(|_| !is_lag_query) {
            let is_decided = self.case(ledger, &named, key.1, now, |case| {
                case.may_decide(&peer.client, is_sure).then(|| case.rescue(peer, &who, offset, Edited::Rescued))
            });
            rescued.extend(is_decided.flatten().filter(|()| !settings.dry_run).map(|()| key));
        }
        if rescued.is_empty() { Answer::Pass } else { Answer::Earliest(rescued) }
    }

    fn decide_refusal(
        &mut self,
        ledger: &Ledger,
        question: &Question,
        request: &FetchRequest,
        (topic, partition): (&TopicRef, u32),
        now: Time,
    ) -> Answer {
        let (peer, settings) = (&question.peer, &ledger.settings().guard);
        let Some(name) = ledger.topic_name(topic) else {
            self.table.lock().count(GuardAction::Undecided);
            return Answer::Pass;
        };
        let (asker, asked) = (
            Asker { peer, asked: question.asked, isolation: request.isolation },
            ledger.asked_offset(peer, request, topic, partition),
        );
        let is_held = settings.hold.is_match(&**name)
            && self.case(ledger, topic, partition, now, |case| case.holds_refusal(asker, asked, request.leader_only))
                == Some(true);
        if is_held { Answer::ErrorCode(settings.error_code(&peer.client.id)) } else { Answer::Pass }
    }

    fn list(&self, status: Status, ledger: &Ledger) -> Vec<Hold> {
        let holds: Vec<Hold> = self.table.lock().with_status(status).collect();
        let with_log = |hold: Hold| {
            let bounds = ledger.inspect(&TopicRef::Name(hold.topic.clone()), hold.partition, Time::default(), |view| {
                (!view.is_deleted()).then(|| (view.start(), view.end()))
            });
            bounds.flatten().map(|(log_start, log_end)| Hold { log_start, log_end, ..hold })
        };
        let mut holds: Vec<Hold> = holds.into_iter().filter_map(with_log).collect();
        holds.sort_by_key(|hold| hold.time);
        holds
    }

    /// The partition's holds are brought up to date first.
    fn case<T>(
        &mut self,
        ledger: &Ledger,
        topic: &TopicRef,
        partition: u32,
        now: Time,
        decide: impl FnOnce(&mut Case<'_>) -> T,
    ) -> Option<T> {
        let limits = ledger.settings().limits;
        ledger.inspect(topic, partition, now, |view| {
            let table = &mut *self.table.lock();
            let mut case = Case {
                view,
                table,
                edits: &mut self.edits,
                records: &mut self.records,
                max: limits.consumers_per_partition,
            };
            case.review_holds(limits.memory);
            decide(&mut case)
        })
    }
}
