//! The findings that can still be revised, and the changes to them that wait to be taken.

use std::collections::VecDeque;

use super::draft::Draft;
use super::{keys, summary};
use crate::event::{Name, Time};
use crate::ledger::collections::Map;
use crate::ledger::finding::{Change, EVIDENCE_MAX, Finding, Update, Verdict, fact, unnamed};
use crate::ledger::intake::names::Who;

const ALIASES_MAX: usize = 8;

#[derive(Default)]
pub struct Book {
    findings: Map<String, Finding>,
    /// From every key to the id of its finding.
    ids: Map<String, String>,
    /// Bounded by what one event can cause, as the owner takes them after each.
    pub updates: VecDeque<Update>,
}

impl Book {
    pub fn findings(&self) -> impl ExactSizeIterator<Item = &Finding> {
        self.findings.values()
    }

    pub fn has(&self, id: &str) -> bool {
        self.ids.contains_key(id)
    }

    /// The finding that `draft` is a revision of.
    pub fn find(&self, draft: &Draft) -> Option<&Finding> {
        self.place_of(draft).0.map(|at| &self.findings[at])
    }

    /// Returns the id of the finding that the draft became or revised.
    pub fn enter(&mut self, draft: Draft, max: usize) -> Name {
        let (place, key) = self.place_of(&draft);
        let Some(at) = place else {
            let id = draft.id.as_deref().map(str::to_owned).or(key).unwrap_or_default();
            let mut finding = Finding { id, ..draft.finding };
            finding.summary = summary::of(&finding);
            let change = if draft.id.is_some() { Change::Extended } else { Change::Found };
            let (id, newly_lost) = (finding.id.as_str().into(), lost(&finding).saturating_sub(draft.counted));
            self.updates.push_back(Update { finding: finding.clone(), change, newly_lost });
            self.remember(finding, max);
            return id;
        };
        let old = self.findings[at].clone();
        if let Some(key) = key {
            self.add_alias(at, key);
        }
        let finding = &mut self.findings[at];
        let last_time = draft.finding.last_time;
        revise(finding, draft.finding, draft.is_new_occurrence);
        finding.summary = summary::of(finding);
        let extent = |finding: &Finding| (finding.occurrences, finding.to, finding.records_max, finding.withdrawn);
        let change = match finding.verdict {
            Verdict::Loss if old.verdict != Verdict::Loss => Change::Raised,
            _ if extent(finding) != extent(&old) => Change::Extended,
            _ => Change::Amended,
        };
        if change != Change::Amended {
            finding.last_time = last_time;
        }
        // The log's bounds move all the time, and are no reason for a revision.
        if (Finding { log_start: old.log_start, log_end: old.log_end, ..finding.clone() }) != old {
            let newly_lost = lost(finding).saturating_sub(lost(&old).max(draft.counted));
            self.updates.push_back(Update { finding: finding.clone(), change, newly_lost });
        }
        old.id.into()
    }

    /// Takes in a stored finding, or another replica's.
    pub fn remember(&mut self, finding: Finding, max: usize) {
        // Another replica may know it under another id. Its own stays, since it has been shown.
        let own = finding.aliases.iter().chain([&finding.id]).find_map(|key| {
            let (at, id, own) = self.findings.get_full(self.ids.get(key)?)?;
            (id == key || own.aliases.contains(key)).then_some(at)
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
        self.findings.insert(finding.id.clone(), finding);
    }

    pub fn amend(&mut self, id: &str, edit: impl FnOnce(&mut Finding)) {
        let Some(finding) = self.findings.get_mut(id) else { return };
        let old = finding.clone();
        edit(finding);
        if *finding != old {
            finding.summary = summary::of(finding);
            self.updates.push_back(Update { finding: finding.clone(), change: Change::Amended, newly_lost: 0 });
        }
    }

    /// Its reader has turned out to read for `who`.
    pub fn rename(&mut self, id: &str, who: &Who) {
        let Some((at, _, finding)) = self.findings.get_full(id) else { return };
        let key = keys::of(&Finding { consumer: who.consumer.clone(), ..finding.clone() }, false).swap_remove(0);
        self.add_alias(at, key);
        self.amend(id, |finding| {
            (finding.consumer, finding.owner) = (who.consumer.clone(), who.owner.clone());
            finding.group = who.group.clone().unwrap_or_default();
        });
    }

    /// Returns the finding if this withdrew it.
    pub fn withdraw(&mut self, id: &str, why: &str, now: Time) -> Option<&Finding> {
        let finding = self.findings.get_mut(id).filter(|finding| !finding.withdrawn)?;
        finding.withdrawn = true;
        add_evidence(finding, vec![fact(now, format_args!("withdrawn: {why}"))]);
        self.updates.push_back(Update { finding: finding.clone(), change: Change::Withdrawn, newly_lost: 0 });
        Some(finding)
    }

    /// Where the draft's finding is, and its own key unless its id has found it.
    fn place_of(&self, draft: &Draft) -> (Option<usize>, Option<String>) {
        if let Some(at) = draft.id.as_deref().and_then(|id| self.findings.get_index_of(self.ids.get(id)?)) {
            return (Some(at), None);
        }
        let mut keys = keys::of(&draft.finding, draft.may_lack_topic_id);
        let place = keys.iter().find_map(|key| {
            let (at, _, known) = self.findings.get_full(self.ids.get(key)?)?;
            // A finding that has got its name answers to its client's key only for that client.
            let is_unnamed = |finding: &Finding| finding.consumer == unnamed(&finding.client_id, &finding.client_host);
            let is_same = [&draft.finding.consumer, &draft.finding.group].contains(&&known.consumer)
                || is_unnamed(known)
                || *key == keys[0];
            (is_same && (known.topic_id.is_none() || known.topic_id == draft.finding.topic_id)).then_some(at)
        });
        (place, Some(keys.swap_remove(0)))
    }

    fn add_alias(&mut self, at: usize, key: String) {
        let finding = &mut self.findings[at];
        if !self.ids.contains_key(&key) && finding.aliases.len() < ALIASES_MAX {
            finding.aliases.push(key.clone());
            self.ids.insert(key, finding.id.clone());
        }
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

/// A loss only grows. Anything else is as the newest word has it, but another occurrence takes no range away.
fn revise(known: &mut Finding, new: Finding, is_new_occurrence: bool) {
    let is_loss = known.verdict == Verdict::Loss && !known.withdrawn;
    if is_loss && new.verdict != Verdict::Loss {
        return;
    }
    // What is found before a consumer's first Fetch is counted with no word of its isolation.
    let is_closer = new.records_min > known.records_min && new.records_max == known.records_max;
    let is_recounted = known.to == new.to && (known.isolation != new.isolation || is_closer);
    let is_kept = !is_recounted
        && (is_loss || is_new_occurrence && !known.withdrawn && new.verdict != Verdict::Loss)
        && new.to.is_some()
        && known.to >= new.to
        && (is_loss || known.to > new.to);
    if is_kept {
        known.before = known.before.filter(|_| known.to > new.to).or(new.before).or(known.before);
    } else {
        known.recoverable |= new.recoverable && new.to > known.to;
        (known.to, known.before, known.isolation) = (new.to, new.before, new.isolation);
        (known.records_min, known.records_max) = (new.records_min, new.records_max);
    }
    if !is_loss {
        (known.verdict, known.doubts) = (new.verdict, new.doubts);
        known.recoverable = if is_kept { known.recoverable } else { new.recoverable };
    }
    if (known.group.is_empty() || known.consumer == new.group)
        && new.consumer != unnamed(&new.client_id, &new.client_host)
    {
        (known.group, known.consumer, known.owner) = (new.group, new.consumer, new.owner);
    }
    // The witness does not know the client.
    if known.client_id.is_empty() && known.client_host.is_empty() {
        (known.client_id, known.client_host, known.principal) = (new.client_id, new.client_host, new.principal);
    }
    known.topic_id = new.topic_id.or(known.topic_id.take());
    (known.after, known.polled) = (known.after.or(new.after), known.polled && new.polled);
    known.records_saved = known.records_saved.max(new.records_saved);
    known.occurrences += u64::from(is_new_occurrence);
    (known.log_start, known.log_end, known.withdrawn) = (new.log_start, new.log_end, false);
    (known.readers, known.ended) = (new.readers, new.ended);
    add_evidence(known, new.evidence);
}

fn add_evidence(finding: &mut Finding, lines: Vec<String>) {
    // Once there is no room, a line that has had to go must not come back.
    let newest = finding.evidence.last().filter(|_| finding.evidence.len() >= EVIDENCE_MAX).cloned();
    for line in lines.into_iter().filter(|line| Some(line) > newest.as_ref()) {
        if !finding.evidence.contains(&line) {
            if finding.evidence.len() >= EVIDENCE_MAX {
                finding.evidence.remove(EVIDENCE_MAX / 2);
            }
            finding.evidence.push(line);
        }
    }
}
