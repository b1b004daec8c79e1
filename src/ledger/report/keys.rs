//! What makes two findings one.

use std::fmt::Write;

use ring::digest::{Context, SHA256};

use crate::ledger::{Finding, Kind, Verdict};

/// The digests that a finding answers to: its own first, then those it would have had before its group, its topic id
/// or its cluster was known.
pub(super) fn of(finding: &Finding, may_lack_topic_id: bool) -> Vec<String> {
    let mut topic_ids = vec![finding.topic_id.as_deref()];
    if may_lack_topic_id && finding.topic_id.is_some() {
        topic_ids.push(None);
    }
    let mut groups = vec![&*finding.group];
    // A suspect shows only its latest occurrence, which must not pass for another consumer's.
    if !finding.group.is_empty() && finding.verdict == Verdict::Loss {
        groups.push("");
    }
    let mut keys: Vec<String> = Vec::new();
    for cluster in [finding.cluster.as_deref().unwrap_or(""), ""] {
        for key in topic_ids.iter().flat_map(|id| groups.iter().map(|group| key(finding, cluster, *id, group))) {
            if !keys.contains(&key) {
                keys.push(key);
            }
        }
    }
    keys
}

fn key(finding: &Finding, cluster: &str, topic_id: Option<&str>, group: &str) -> String {
    let (partition, from) = (finding.partition.to_string(), finding.from.to_string());
    let mut parts = vec![cluster, &finding.topic, finding.kind.label()];
    match (finding.kind, finding.verdict) {
        (Kind::Hole, _) => parts.extend([topic_id.unwrap_or(""), &partition]),
        (_, Verdict::Loss) => {
            parts.extend([topic_id.unwrap_or(""), &partition, &from, group]);
            if group.is_empty() {
                parts.extend([&*finding.client_host, &*finding.client_id]);
            }
        }
        (kind, verdict) => {
            // The old topic's tail is not the new topic's head.
            let side = if kind == Kind::Recreated && !finding.recoverable { "old" } else { "" };
            parts.extend([verdict.label(), side, &finding.client_id, group]);
        }
    }
    digest(&parts)
}

/// Twelve hex digits.
pub(in crate::ledger) fn digest(parts: &[&str]) -> String {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_be_bytes());
        hash.update(part.as_bytes());
    }
    hash.finish().as_ref()[..6].iter().fold(String::new(), |mut hex, byte| {
        let _ = write!(hex, "{byte:02x}");
        hex
    })
}
