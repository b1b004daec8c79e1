//! How two versions of one finding become one.

use std::collections::BTreeSet;

use super::StoredFinding;
use super::record::keys;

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
    let (old, new) = (older.finding, &mut newer.finding);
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
    if new.group.is_empty() && super::record::is_loss(new) {
        new.group = old.group;
    }
    newer.reopened = newer.reopened.max(older.reopened);
    let acknowledgements = newer.acknowledgement.take().into_iter().chain(older.acknowledgement);
    let standing = acknowledgements.filter(|seen| Some(seen.time) > newer.reopened);
    newer.acknowledgement = standing.max_by_key(|seen| (seen.time, seen.lost_records, seen.note.clone()));
    newer
}
