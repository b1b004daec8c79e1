//! What makes two findings one: their partition, kind, first offset and consumer.

use std::fmt::Write;

use aws_lc_rs::digest::{Context, SHA256};

use crate::ledger::finding::{Finding, unnamed};

/// The digests that a finding answers to: its own first, then those it would have had before its name or group, its
/// topic id or its cluster was known.
pub(super) fn of(finding: &Finding, may_lack_topic_id: bool) -> Vec<String> {
    let is_anonymous = finding.consumer == unnamed(&finding.client_id, &finding.client_host);
    let own = (!is_anonymous).then_some(&*finding.consumer);
    let names = [own, Some(&*finding.group).filter(|group| !group.is_empty()).or(own), None];
    let topic_id = finding.topic_id.as_deref().unwrap_or("");
    let (partition, from) = (finding.partition.to_string(), finding.from.to_string());
    let mut keys: Vec<String> = Vec::new();
    for cluster in [finding.cluster.as_deref().unwrap_or(""), ""] {
        for topic_id in [topic_id, if may_lack_topic_id { "" } else { topic_id }] {
            for name in names {
                let mut parts = vec![
                    cluster,
                    &finding.topic,
                    finding.kind.label(),
                    topic_id,
                    &partition,
                    &from,
                    name.unwrap_or(""),
                ];
                if name.is_none() {
                    parts.extend([&*finding.client_host, &*finding.client_id]);
                }
                let key = digest(&parts);
                if !keys.contains(&key) {
                    keys.push(key);
                }
            }
        }
    }
    keys
}

/// Twelve hex digits.
pub fn digest(parts: &[&str]) -> String {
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
