//! Topic settings under which one failure loses records.

use std::collections::BTreeMap;

use super::{Audit, Concern, Severity, Subject};
use crate::client::cluster::{Config, Topics};
use crate::event::Name;

/// Where the default metadata manager of tiered storage records which remote segments exist.
const TIERED_METADATA: &str = "__remote_log_metadata";

pub(super) fn check(topics: &Topics, configs: &BTreeMap<Name, Config>, audit: &mut Audit) {
    match topics.found.get(TIERED_METADATA) {
        Some(metadata) => {
            let replicas = metadata.partitions.values().map(|partition| partition.replicas).min().unwrap_or(0);
            audit
                .findings
                .extend(tiered_metadata(replicas, configs.get(TIERED_METADATA).unwrap_or(&Config::default())));
        }
        None if configs.values().any(|topic| topic.is_on("remote.storage.enable")) => audit.unchecked.push(format!(
            "tiered storage is in use, but {TIERED_METADATA} is hidden from this login or another manager is in use"
        )),
        None => {}
    }
    let setting = "unclean.leader.election.enable";
    audit.findings.extend(configs.iter().filter(|(_, topic)| topic.is_on(setting)).map(|(name, _)| Concern {
        check: "unclean_election",
        severity: Severity::Risk,
        topic: name.to_string(),
        summary: format!(
            "{name} has {setting}=true: a replica that is behind can take over and drop acknowledged records"
        ),
        advice: format!("Set {setting}=false, unless availability matters more than these records."),
        subject: Subject::Setting { setting, value: "true".into() },
    }));
}

fn tiered_metadata(replicas: usize, topic: &Config) -> Vec<Concern> {
    let one_failure = "one broker's failure can lose segment metadata";
    let deletion = "the metadata of segments that still exist gets deleted";
    let replicas = Some(replicas as u64).filter(|replicas| (1..3).contains(replicas));
    let in_sync = topic.limit("min.insync.replicas").filter(|in_sync| *in_sync < 2);
    [
        ("min.insync.replicas", in_sync, one_failure, "Set min.insync.replicas=2 on it, with 3 replicas."),
        ("replication.factor", replicas, one_failure, "Reassign its partitions to 3 replicas."),
        ("retention.ms", topic.retention("retention.ms"), deletion, "Set retention.ms=-1 on it."),
        ("retention.bytes", topic.retention("retention.bytes"), deletion, "Set retention.bytes=-1 on it."),
    ]
    .into_iter()
    .filter_map(|(setting, value, danger, advice)| {
        let value = value?.to_string();
        Some(Concern {
            check: "tiered_metadata",
            severity: Severity::Risk,
            topic: TIERED_METADATA.into(),
            summary: format!(
                "{TIERED_METADATA} has {setting}={value}: {danger}, and that remote data becomes unreachable"
            ),
            advice: advice.into(),
            subject: Subject::Setting { setting, value },
        })
    })
    .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn audit_of(name: &str, replicas: usize, config: &'static str) -> (Vec<&'static str>, usize) {
        let pairs = config.split(' ').filter_map(|pair| pair.split_once('='));
        let config = Config(pairs.map(|(key, value)| (key, value.to_owned())).collect());
        let mut topics = Topics::default();
        topics.found.entry(name.into()).or_default().partitions.entry(0).or_default().replicas = replicas;
        let mut audit = Audit::default();
        check(&topics, &[(name.into(), config)].into(), &mut audit);
        let settings = audit.findings.iter().map(|concern| match concern.subject {
            Subject::Setting { setting, .. } => setting,
            Subject::Commit { .. } => "",
        });
        (settings.collect(), audit.unchecked.len())
    }

    #[test]
    fn tiered_metadata_must_outlive_one_broker_and_every_segment() {
        let sound = "cleanup.policy=delete min.insync.replicas=2 retention.ms=-1 retention.bytes=-1";
        assert_eq!(audit_of(TIERED_METADATA, 3, sound), (vec![], 0));
        let frail = "cleanup.policy=delete min.insync.replicas=1 retention.ms=604800000 retention.bytes=0";
        let all = vec!["min.insync.replicas", "replication.factor", "retention.ms", "retention.bytes"];
        assert_eq!(audit_of(TIERED_METADATA, 2, frail), (all, 0));
        assert_eq!(audit_of("orders", 1, frail), (vec![], 0));
    }

    #[test]
    fn tiered_metadata_that_cannot_be_seen_is_not_called_sound() {
        assert_eq!(audit_of("orders", 3, "remote.storage.enable=true"), (vec![], 1));
    }
}
