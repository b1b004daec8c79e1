//! The findings that can still be extended, and the changes to them that wait to be taken.

use std::collections::VecDeque;

use super::{Doubt, keys, summary};
use crate::event::{Name, Time};
use crate::ledger::state::Map;
use crate::ledger::{Change, EVIDENCE_MAX, Finding, Kind, Update, Verdict};

const ALIASES_MAX: usize = 8;

/// A finding before it is known whether it is new.
pub struct Draft {
    pub finding: Finding,
    pub doubt: Option<Doubt>,
    pub is_new_occurrence: bool,
    /// The topic has never been recreated, so a finding without its id is about this very topic.
    pub may_lack_topic_id: bool,
    /// It has no group, and is of none of these, which its client's twins are reading for.
    pub groups_of_twins: Vec<Name>,
}

#[derive(Default)]
pub struct Book {
    findings: Map<String, Finding>,
    /// From every key to the id of its finding.
    ids: Map<String, String>,
    /// Bounded by what one event can cause, as the owner takes them after each.
    pub updates: VecDeque<Update>,
}

impl Book {
    pub fn len(&self) -> usize {
        self.findings.len()
    }

    pub fn get(&self, id: &str) -> Option<&Finding> {
        self.findings.get(id)
    }

    /// Returns the id of the finding that the draft became or folded into.
    pub fn enter(&mut self, draft: Draft, max: usize) -> String {
        let keys = keys::of(&draft.finding, draft.may_lack_topic_id);
        let Some(at) = self.find(&keys, &draft) else {
            let mut finding = Finding { id: keys[0].clone(), ..draft.finding };
            finding.summary = summary::of(&finding, draft.doubt);
            let update = Update { newly_lost: lost(&finding), finding: finding.clone(), change: Change::Found };
            self.updates.push_back(update);
            self.remember(finding, max);
            return keys[0].clone();
        };
        let finding = &mut self.findings[at];
        let old = finding.clone();
        if finding.id != keys[0] && !finding.aliases.contains(&keys[0]) && finding.aliases.len() < ALIASES_MAX {
            finding.aliases.push(keys[0].clone());
            self.ids.insert(keys[0].clone(), finding.id.clone());
        }
        let last_time = draft.finding.last_time;
        fold(finding, draft.finding, draft.is_new_occurrence);
        finding.summary = summary::of(finding, draft.doubt);
        let extent = |finding: &Finding| (finding.occurrences, finding.from, finding.to, finding.records_max);
        let change = if extent(finding) == extent(&old) { Change::Amended } else { Change::Extended };
        if change == Change::Extended {
            finding.last_time = last_time;
        }
        if *finding != old {
            let newly_lost = lost(finding).saturating_sub(lost(&old));
            self.updates.push_back(Update { finding: finding.clone(), change, newly_lost });
        }
        old.id
    }

    pub fn remember(&mut self, finding: Finding, max: usize) {
        // Another replica may know it under another id. Its own stays, since it has been shown.
        let own = finding.aliases.iter().chain([&finding.id]).find_map(|key| {
            self.findings
                .get_index_of(self.ids.get(key)?)
                .filter(|&at| self.findings[at].id == *key || self.findings[at].aliases.contains(key))
        });
        if let Some(at) = own {
            let own = &mut self.findings[at];
            if (finding.last_time, finding.records_max) > (own.last_time, own.records_max) {
                *own = Finding { id: own.id.clone(), aliases: own.aliases.clone(), ..finding };
            }
            return;
        }
        if self.findings.len() >= max {
            self.evict_oldest();
        }
        for key in finding.aliases.iter().chain([&finding.id]) {
            self.ids.insert(key.clone(), finding.id.clone());
        }
        // The same consumer may come back with less evidence of its group.
        for key in keys::of(&finding, false) {
            self.ids.entry(key).or_insert_with(|| finding.id.clone());
        }
        self.findings.insert(finding.id.clone(), finding);
    }

    /// A ground to think a range empty does not make a second finding of a loss that was reported before it showed.
    pub fn uphold(&self, draft: &mut Draft) {
        let verdict = std::mem::replace(&mut draft.finding.verdict, Verdict::Loss);
        if self.find(&keys::of(&draft.finding, draft.may_lack_topic_id), draft).is_none() {
            draft.finding.verdict = verdict;
        }
    }

    /// The loss that `draft` repeats was counted in another log.
    pub fn recount(&mut self, mut draft: Draft) {
        draft.finding.verdict = Verdict::Loss;
        let Some(at) = self.find(&keys::of(&draft.finding, false), &draft) else { return };
        let finding = &mut self.findings[at];
        let newly_lost = draft.finding.records_max.saturating_sub(finding.records_max);
        (finding.records_min, finding.records_max) = (draft.finding.records_min, finding.records_max + newly_lost);
        finding.summary = summary::of(finding, None);
        self.updates.push_back(Update { finding: finding.clone(), change: Change::Amended, newly_lost });
    }

    pub fn amend(&mut self, id: &str, edit: impl FnOnce(&mut Finding)) {
        let Some(finding) = self.findings.get_mut(id) else { return };
        let old = finding.clone();
        edit(finding);
        if *finding != old {
            self.updates.push_back(Update { finding: finding.clone(), change: Change::Amended, newly_lost: 0 });
        }
    }

    /// Returns the finding if this withdrew it.
    pub fn withdraw(&mut self, id: &str, why: &str, now: Time) -> Option<&Finding> {
        let finding = self.findings.get_mut(id).filter(|finding| !finding.withdrawn)?;
        finding.withdrawn = true;
        add_evidence(finding, vec![super::fact(now, format_args!("withdrawn: {why}"))]);
        self.updates.push_back(Update { finding: finding.clone(), change: Change::Withdrawn, newly_lost: 0 });
        Some(finding)
    }

    /// The place of the finding that `draft`, which has these keys, folds into.
    fn find(&self, keys: &[String], draft: &Draft) -> Option<usize> {
        keys.iter().enumerate().find_map(|(rank, key)| {
            let (at, id, known) = self.findings.get_full(self.ids.get(key)?)?;
            let is_twins = draft.groups_of_twins.contains(&known.group) && id != key && !known.aliases.contains(key);
            (rank == 0 && !is_twins || Self::was_unsure_of(known, &draft.finding)).then_some(at)
        })
    }

    /// `known` differs from `draft` only in what had not been learned when it was made.
    fn was_unsure_of(known: &Finding, draft: &Finding) -> bool {
        (known.group.is_empty() || known.group == draft.group || known.kind == Kind::Hole)
            && (known.topic_id.is_none() || known.topic_id == draft.topic_id || known.verdict != Verdict::Loss)
    }

    /// An eighth goes at once, so that the scan is rare.
    fn evict_oldest(&mut self) {
        let mut times: Vec<_> = self.findings.values().map(|finding| finding.last_time).collect();
        let mut excess = times.len().div_ceil(8);
        let Some(last) = excess.checked_sub(1) else { return };
        let cutoff = *times.select_nth_unstable(last).1;
        self.findings.retain(|_, finding| {
            let goes = excess > 0 && finding.last_time <= cutoff;
            excess -= usize::from(goes);
            !goes
        });
        self.ids.retain(|_, id| self.findings.contains_key(id));
    }
}

fn lost(finding: &Finding) -> u64 {
    if finding.verdict == Verdict::Loss { finding.records_max } else { 0 }
}

fn fold(known: &mut Finding, new: Finding, is_new_occurrence: bool) {
    if known.group.is_empty() && known.kind != Kind::Hole {
        known.group = new.group.clone();
    }
    known.topic_id = new.topic_id.clone().or(known.topic_id.take());
    known.records_saved = known.records_saved.max(new.records_saved);
    known.occurrences += u64::from(is_new_occurrence);
    if known.kind == Kind::Hole {
        widen_hole(known, &new);
    } else if known.verdict == Verdict::Loss {
        extend_loss(known, &new);
    } else {
        show_latest(known, &new);
    }
    (known.log_start, known.log_end, known.withdrawn) = (new.log_start, new.log_end, false);
    add_evidence(known, new.evidence);
}

/// Each hole is reported once, so the counts add up. The range is their envelope.
fn widen_hole(known: &mut Finding, new: &Finding) {
    if new.from < known.from {
        (known.from, known.after) = (new.from, new.after);
    }
    if new.to > known.to {
        (known.to, known.before) = (new.to, new.before);
    }
    known.records_min += new.records_min;
    known.records_max += new.records_max;
    known.verdict = known.verdict.max(new.verdict);
}

fn extend_loss(known: &mut Finding, new: &Finding) {
    // Counts for two isolation levels do not mix. A member that has not fetched yet has its level guessed.
    if new.to.is_none() || known.to.is_none() || (new.isolation != known.isolation && new.to >= known.to) {
        (known.to, known.before, known.isolation) = (new.to, new.before, new.isolation);
        (known.records_min, known.records_max) = (new.records_min, new.records_max);
    } else if new.to >= known.to {
        known.before = if new.to == known.to { known.before.or(new.before) } else { new.before };
        known.to = new.to;
        known.records_min = known.records_min.max(new.records_min);
        known.records_max = known.records_max.max(new.records_max);
    }
    known.after = known.after.or(new.after);
}

fn show_latest(known: &mut Finding, new: &Finding) {
    (known.partition, known.from, known.to) = (new.partition, new.from, new.to);
    (known.records_min, known.records_max) = (new.records_min, new.records_max);
    (known.after, known.before, known.recoverable) = (new.after, new.before, new.recoverable);
    (known.client_host, known.principal, known.isolation) =
        (new.client_host.clone(), new.principal.clone(), new.isolation);
}

fn add_evidence(finding: &mut Finding, lines: Vec<String>) {
    for line in lines {
        if !finding.evidence.contains(&line) {
            if finding.evidence.len() >= EVIDENCE_MAX {
                finding.evidence.remove(EVIDENCE_MAX / 2);
            }
            finding.evidence.push(line);
        }
    }
}
