//! How two versions of one finding become one.

use std::collections::BTreeSet;

use super::StoredFinding;
use super::record::{just_after, keys};

/// For versions that know nothing of each other. The result is the same in either order, so replicas agree.
pub(super) fn unite(one: StoredFinding, other: StoredFinding) -> StoredFinding {
    // A replica that saw less reaches a weaker verdict, so the graver one stands. Only time can undo a withdrawal.
    let by_gravity = !one.finding.withdrawn && !other.finding.withdrawn;
    let rank = |stored: &StoredFinding| {
        let finding = &stored.finding;
        let told = (finding.evidence.len(), finding.summary.clone(), finding.id.clone(), stored.ignored);
        (by_gravity.then_some(finding.verdict), finding.last_time, finding.withdrawn, finding.records_max, told)
    };
    if rank(&one) >= rank(&other) { supersede(other, one) } else { supersede(one, other) }
}

/// What `newer` says stands, under the identity of whichever was found first.
pub(super) fn supersede(older: StoredFinding, mut newer: StoredFinding) -> StoredFinding {
    keep_remarks(&older, &mut newer);
    let (old, new) = (older.finding, &mut newer.finding);
    // With no end yet, its count only follows the log's end.
    let has_grown = new.verdict > old.verdict || (new.records_max > old.records_max && new.to.is_some());
    if has_grown && newer.grown.is_none_or(|grown| grown <= old.last_time) {
        newer.grown = Some(new.last_time.max(just_after(old.last_time)));
    }
    let mut aliases: BTreeSet<String> = keys(&old).chain(keys(new)).cloned().collect();
    if (old.time, &old.id) < (new.time, &new.id) {
        (new.time, new.id) = (old.time, old.id);
    }
    aliases.remove(&new.id);
    // The ledger's own order stays while it knows every key.
    if aliases != new.aliases.iter().cloned().collect() {
        new.aliases = aliases.into_iter().collect();
    }
    new.last_time = new.last_time.max(old.last_time);
    new.occurrences = new.occurrences.max(old.occurrences);
    if new.group.is_empty() && !old.group.is_empty() && super::record::is_loss(new) {
        (new.group, new.consumer, new.owner) = (old.group, old.consumer, old.owner);
    }
    newer.reopened = newer.reopened.max(older.reopened);
    let acknowledgements = newer.acknowledgement.take().into_iter().chain(older.acknowledgement);
    let standing = acknowledgements.filter(|seen| Some(seen.time) > newer.reopened);
    newer.acknowledgement =
        standing.max_by_key(|seen| (seen.time, seen.lost_records, seen.note.clone(), seen.by.clone()));
    newer
}

/// A replica at schema 1 sends a finding back without the fields that it does not know.
pub(super) fn restore_fields(known: &StoredFinding, pulled: &mut StoredFinding) {
    keep_remarks(known, pulled);
    let (old, new) = (known.finding.clone(), &mut pulled.finding);
    if new.group == old.group {
        (new.consumer, new.owner) = (old.consumer, old.owner);
    }
    if new.verdict == old.verdict {
        (new.doubts, new.polled) = (old.doubts, old.polled);
    }
    if let (Some(old), Some(new)) = (&known.acknowledgement, &mut pulled.acknowledgement)
        && old.time == new.time
    {
        (new.by, new.consumer) = (old.by.clone(), old.consumer.clone());
    }
}

fn keep_remarks(older: &StoredFinding, newer: &mut StoredFinding) {
    (newer.grown, newer.gone_below) = (newer.grown.max(older.grown), newer.gone_below.max(older.gone_below));
    newer.notes.extend_from_slice(&older.notes);
    newer.notes.sort();
    newer.notes.dedup();
}
