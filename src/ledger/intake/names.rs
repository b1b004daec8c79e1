//! What a consumer is called: by a rule, by its group, by a built-in pattern, or by its client id and host.

use globset::GlobMatcher;

use crate::event::{Client, Isolation, Name};
use crate::ledger::collections::Map;
use crate::ledger::finding::unnamed;
use crate::ledger::settings::ConsumerRule;

/// Past this many Flink sources, the one that was learned first is forgotten.
const FLINK_SOURCES_MAX: usize = 16_384;
const FLINK_ENUMERATOR: &str = "-enumerator-admin-client";
/// Client ids, or their beginnings, of tools with which people look at topics.
const BROWSERS: [&str; 7] = [
    "console-consumer",
    "console-share-consumer",
    "perf-consumer-client",
    "kafka-ui-consumer-",
    "kafbat-ui-consumer-",
    "kafdrop-consumer",
    "redpanda-console",
];
/// Kafka Streams replays changelogs with these, and seeks over what its own instance wrote.
const STREAMS_REPLAYERS: [&str; 2] = ["-restore-consumer", "-global-consumer"];

/// Whom a finding is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Who {
    /// All readers with one name share one account of each partition.
    pub consumer: Name,
    /// Empty unless a rule gives one.
    pub owner: Name,
    pub group: Option<Name>,
    pub client: Client,
    pub principal: Option<Name>,
    pub isolation: Isolation,
    /// A rule or a built-in pattern has named it.
    pub is_named: bool,
    pub habit: Habit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Habit {
    ReadsOn,
    /// It seeks as a matter of course.
    Seeks,
    /// Nothing depends on what it reads, so its findings are notices.
    Browses,
}

impl Who {
    /// It has neither a group nor a name, so it comes and goes as it pleases.
    pub fn is_anonymous(&self) -> bool {
        !self.is_named && self.group.is_none()
    }

    /// No group gives the partition to one reader at a time, so several may divide it by ranges.
    pub fn may_share_by_ranges(&self) -> bool {
        self.is_named && self.group.is_none()
    }
}

#[derive(Clone, Debug, Default)]
pub struct FlinkSource {
    /// The group that its subtasks commit for.
    pub group: Option<Name>,
    /// It asks for the offsets at which the subtasks start.
    pub enumerator: Option<Client>,
}

#[derive(Default)]
pub struct Names {
    /// By `client.id.prefix`. Only its enumerator tells `orders-0` from any other client id that ends in a number.
    pub flink: Map<Name, FlinkSource>,
}

impl Names {
    pub fn resolve(
        &self,
        rules: &[ConsumerRule],
        client: &Client,
        principal: Option<&Name>,
        group: Option<&Name>,
        topic: &str,
        isolation: Isolation,
    ) -> Who {
        let flink = self.flink_source(&client.id);
        let spark = spark_query(&client.id);
        // Spark makes up a group for each run.
        let group = group.or(flink.and_then(|(_, source)| source.group.as_ref())).filter(|_| spark.is_none());
        let matching = || rules.iter().filter(|rule| matches(rule, client, principal, group, topic));
        let built_in = || spark.clone().or(flink.map(|(prefix, _)| format!("flink-{prefix}"))).map(Name::from);
        let name = matching().find_map(|rule| rule.name.clone()).or_else(|| built_in().filter(|_| group.is_none()));
        let habit = if BROWSERS.iter().any(|tool| client.id.starts_with(tool))
            || spark.is_some() && client.id.contains("-driver-")
        {
            Habit::Browses
        } else if STREAMS_REPLAYERS.iter().any(|suffix| client.id.ends_with(suffix)) {
            Habit::Seeks
        } else {
            Habit::ReadsOn
        };
        Who {
            is_named: name.is_some(),
            consumer: name.or(group.cloned()).unwrap_or_else(|| unnamed(&client.id, &client.host)),
            owner: matching().find_map(|rule| rule.owner.clone()).unwrap_or_default(),
            group: group.cloned(),
            client: client.clone(),
            principal: principal.cloned(),
            isolation,
            habit,
        }
    }

    /// Says whether that is news.
    pub fn see_client(&mut self, client: &Client) -> bool {
        let Some(prefix) = client.id.strip_suffix(FLINK_ENUMERATOR) else { return false };
        let is_new = !self.flink.contains_key(prefix);
        self.admit_flink(prefix.into()).enumerator = Some(client.clone());
        is_new
    }

    /// A client that is no member has committed what it read. Says whether that is news.
    pub fn see_commit(&mut self, client_id: &str, group: &Name) -> bool {
        let Some(prefix) = without_number(client_id) else { return false };
        // The prefix defaults to the group id.
        if prefix != &**group && !self.flink.contains_key(prefix) {
            return false;
        }
        self.admit_flink(prefix.into()).group.replace(group.clone()).as_ref() != Some(group)
    }

    pub fn admit_flink(&mut self, prefix: Name) -> &mut FlinkSource {
        if self.flink.len() >= FLINK_SOURCES_MAX && !self.flink.contains_key(&prefix) {
            self.flink.shift_remove_index(0);
        }
        self.flink.entry(prefix).or_default()
    }

    pub fn flink_source(&self, client_id: &str) -> Option<(&Name, &FlinkSource)> {
        self.flink.get_key_value(without_number(client_id)?)
    }
}

fn matches(rule: &ConsumerRule, client: &Client, principal: Option<&Name>, group: Option<&Name>, topic: &str) -> bool {
    let fits = |glob: &Option<GlobMatcher>, value: Option<&str>| {
        glob.as_ref().is_none_or(|glob| value.is_some_and(|value| glob.is_match(value)))
    };
    fits(&rule.client_id, Some(&client.id))
        && fits(&rule.host, Some(&client.host))
        && fits(&rule.principal, principal.map(|name| &**name))
        && fits(&rule.group, group.map(|name| &**name))
        && fits(&rule.topic, Some(topic))
}

fn without_number(client_id: &str) -> Option<&str> {
    let (rest, number) = client_id.rsplit_once('-')?;
    number.parse::<u32>().is_ok().then_some(rest)
}

/// A streaming query reads as `consumer-<prefix>-<uuid>-<hash>-executor-<n>`, and only the hash, that of its checkpoint
/// path, outlasts a restart. A batch read has no hash.
fn spark_query(client_id: &str) -> Option<String> {
    const UUID_LEN: usize = 36;
    let rest = without_number(client_id.strip_prefix("consumer-")?)?;
    let (rest, role) = match rest.strip_suffix("-executor") {
        Some(rest) => (rest, ""),
        None => (without_number(rest)?.strip_suffix("-driver")?, "-driver"),
    };
    let ends_in_uuid = |text: &str| {
        let uuid = text.get(text.len().wrapping_sub(UUID_LEN)..).unwrap_or_default();
        uuid.split('-').map(str::len).eq([8, 4, 4, 4, 12]) && uuid.chars().all(|c| c == '-' || c.is_ascii_hexdigit())
    };
    if ends_in_uuid(rest) {
        return Some(format!("spark-batch-{}{role}", &rest[rest.len() - UUID_LEN..]));
    }
    let before = without_number(rest)?;
    // The hash has a sign.
    let before = before.strip_suffix('-').unwrap_or(before);
    ends_in_uuid(before).then(|| format!("spark{}{role}", &rest[before.len()..]))
}

/// Java's default client id holds the group's name. Other libraries' defaults are shared by every group.
pub fn holds_group(client_id: &str, group: &str) -> bool {
    let is_word = |(at, _)| {
        let (before, after): (&str, &str) = (&client_id[..at], &client_id[at + group.len()..]);
        (before.is_empty() || before.ends_with('-')) && after.starts_with('-')
    };
    !group.is_empty() && client_id.contains("consumer") && client_id.match_indices(group).any(is_word)
}
