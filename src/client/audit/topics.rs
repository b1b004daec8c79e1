//! Topic settings under which one failure loses records.

use std::collections::BTreeMap;

use super::{Audit, Concern, Severity, Subject, summarize};
use crate::client::Error;
use crate::client::cluster::Cluster;
use crate::client::native::TopicConfig;

/// Where the default metadata manager of tiered storage records which remote segments exist.
const TIERED_METADATA: &str = "__remote_log_metadata";
/// Each topic's answer is about 2 KiB.
const TOPICS_PER_REQUEST: usize = 500;

#[derive(Default)]
pub(super) struct Topic {
    /// Empty if it could not be read.
    pub config: TopicConfig,
    /// The fewest that any partition has.
    pub replicas: usize,
    pub leaderless: Vec<i32>,
    pub partitions: usize,
}

impl Topic {
    /// `None` also for Kafka's -1, "no limit".
    pub fn limit(&self, key: &str) -> Option<u64> {
        self.config.get(key)?.parse().ok()
    }

    pub fn has_policy(&self, policy: &str) -> bool {
        self.config.get("cleanup.policy").is_some_and(|policies| policies.contains(policy))
    }

    fn is_on(&self, key: &str) -> bool {
        self.config.get(key).is_some_and(|value| value.eq_ignore_ascii_case("true"))
    }
}

pub(super) fn read(cluster: &Cluster, unchecked: &mut Vec<String>) -> Result<BTreeMap<String, Topic>, Error> {
    let metadata = cluster.metadata(None)?;
    let mut topics = BTreeMap::new();
    let mut denied: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for listed in metadata.topics().chunks(TOPICS_PER_REQUEST) {
        let names: Vec<_> = listed.iter().map(|topic| topic.name()).collect();
        let mut configs = cluster.admin()?.configs(&names);
        for topic in listed {
            let config = match &mut configs {
                Ok(configs) => configs.remove(topic.name()).unwrap_or(Err("no answer".into())),
                Err(reason) => Err(reason.clone()),
            };
            let config = config.unwrap_or_else(|reason| {
                denied.entry(reason).or_default().push(topic.name().to_owned());
                TopicConfig::new()
            });
            let partitions = topic.partitions();
            let replicas = partitions.iter().map(|partition| partition.replicas().len()).min().unwrap_or(0);
            let leaderless = partitions.iter().filter(|one| one.leader() < 0).map(|one| one.id()).collect();
            topics
                .insert(topic.name().to_owned(), Topic { config, replicas, leaderless, partitions: partitions.len() });
        }
    }
    unchecked.extend(summarize("the settings of", denied));
    Ok(topics)
}

pub(super) fn check(topics: &BTreeMap<String, Topic>, audit: &mut Audit) {
    match topics.get(TIERED_METADATA) {
        Some(metadata) => audit.findings.extend(tiered_metadata(metadata)),
        None if topics.values().any(|topic| topic.is_on("remote.storage.enable")) => audit.unchecked.push(format!(
            "tiered storage is in use, but {TIERED_METADATA} is hidden from this login or another manager is in use"
        )),
        None => {}
    }
    let setting = "unclean.leader.election.enable";
    audit.findings.extend(topics.iter().filter(|(_, topic)| topic.is_on(setting)).map(|(name, _)| Concern {
        check: "unclean_election",
        severity: Severity::Risk,
        topic: name.clone(),
        summary: format!(
            "{name} has {setting}=true: a replica that is behind can take over and drop acknowledged records"
        ),
        advice: format!("Set {setting}=false, unless availability matters more than these records."),
        subject: Subject::Setting { setting, value: "true".into() },
    }));
}

fn tiered_metadata(topic: &Topic) -> Vec<Concern> {
    let one_failure = "one broker's failure can lose segment metadata";
    let deletion = "the metadata of segments that still exist gets deleted";
    let replicas = Some(topic.replicas as u64).filter(|replicas| (1..3).contains(replicas));
    let in_sync = topic.limit("min.insync.replicas").filter(|in_sync| *in_sync < 2);
    let retention = |key| topic.limit(key).filter(|_| topic.has_policy("delete"));
    [
        ("min.insync.replicas", in_sync, one_failure, "Set min.insync.replicas=2 on it, with 3 replicas."),
        ("replication.factor", replicas, one_failure, "Reassign its partitions to 3 replicas."),
        ("retention.ms", retention("retention.ms"), deletion, "Set retention.ms=-1 on it."),
        ("retention.bytes", retention("retention.bytes"), deletion, "Set retention.bytes=-1 on it."),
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

    fn audit_of(name: &str, replicas: usize, config: &str) -> (Vec<&'static str>, usize) {
        let pairs = config.split(' ').filter_map(|pair| pair.split_once('='));
        let config = pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
        let mut audit = Audit::default();
        check(&[(name.to_owned(), Topic { config, replicas, ..Topic::default() })].into(), &mut audit);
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
