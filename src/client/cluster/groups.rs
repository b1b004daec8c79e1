//! Every group and its commits. A broker lists the groups that it coordinates, so none has to be looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_share_group_offsets_request::DescribeShareGroupOffsetsRequestGroup;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{DescribeShareGroupOffsetsRequest, ListGroupsRequest, OffsetFetchRequest};

use super::brokers::Link;
use super::{Cluster, Partition, Query, Topics};
use crate::client::connection::{refusal, text};
use crate::event::{Name, Offset};
use crate::wire::ShareOffsets;

const GROUPS_PER_REQUEST: usize = 200;

#[derive(Default)]
pub(in crate::client) struct Groups {
    pub found: BTreeMap<Name, Group>,
    /// Of those that were expected, the ones that their coordinator says do not exist.
    pub deleted: Vec<Name>,
}

pub(in crate::client) struct Group {
    pub has_members: bool,
    /// Nobody ever joined it: its consumers assign themselves partitions, and may be running.
    pub is_simple: bool,
    /// In order. A share group's are the offsets below which it is done.
    pub commits: Vec<(Partition, Offset)>,
}

/// A group's commits, or its error code.
type Commits = Result<Vec<(Partition, Offset)>, i16>;

/// Of share groups.
type Lags = BTreeMap<(Name, Partition), u64>;

#[derive(Default)]
struct Coordinated {
    lags: Lags,
    groups: Groups,
    refused: Vec<(Name, String)>,
}

impl Cluster {
    /// A group that is `expected` and that a broker does not list is asked for there by name. `bounds` were
    /// read before this call.
    pub fn groups(
        &mut self,
        expected: BTreeSet<Name>,
        topics: &Topics,
        bounds: &BTreeMap<Partition, Range<Offset>>,
    ) -> Groups {
        let expected = Arc::new(expected);
        let inputs = self.nodes.values().map(|address| (address.clone(), expected.clone())).collect();
        let (mut all, mut all_lags) = (Groups::default(), Lags::new());
        for (address, outcome) in self.brokers.each(inputs, |link, expected| coordinated(link, &expected)) {
            match outcome {
                Ok(Coordinated { lags, groups, refused }) => {
                    all_lags.extend(lags);
                    all.found.extend(groups.found);
                    all.deleted.extend(groups.deleted);
                    refused
                        .into_iter()
                        .for_each(|(group, reason)| self.unanswered.add("the commits of", reason, group));
                }
                Err(reason) => self.unanswered.add("the groups of", reason, address.to_string().into()),
            }
        }
        all.deleted.retain(|name| !all.found.contains_key(name));
        self.place_share_groups(&mut all, &all_lags, topics, bounds);
        all
    }

    /// The start offset that a broker stores stays behind what has been acknowledged, however long ago. Only the lag
    /// tells of that, against an end that lies between the one before the question and the one after it.
    fn place_share_groups(
        &mut self,
        groups: &mut Groups,
        lags: &Lags,
        topics: &Topics,
        bounds: &BTreeMap<Partition, Range<Offset>>,
    ) {
        let shared: BTreeSet<_> = lags.keys().map(|(_, partition)| partition.clone()).collect();
        let ends = self.offsets(topics, shared.into_iter().map(|partition| (partition, Query::End)));
        let earlier = std::mem::take(&mut self.share_positions);
        for (name, group) in groups.found.iter_mut().filter(|_| !lags.is_empty()) {
            group.commits.retain_mut(|(partition, offset)| {
                let key = (name.clone(), partition.clone());
                let Some(&lag) = lags.get(&key) else { return true };
                let Some((before, after)) = bounds.get(partition).zip(ends.get(partition)) else { return false };
                let [least, most] = [before.end, *after].map(|end| end.saturating_sub(lag).max(*offset));
                // A position that may still be true stays, or a busy log would make it seem to go back.
                *offset = earlier.get(&key).copied().filter(|known| (least..=most).contains(known)).unwrap_or(least);
                self.share_positions.insert(key, *offset);
                true
            });
        }
    }
}

fn coordinated(link: &mut Link, expected: &BTreeSet<Name>) -> Result<Coordinated, String> {
    let listing = link.call(&ListGroupsRequest::default())?;
    refusal(listing.error_code).map_or(Ok(()), Err)?;
    let listed: BTreeMap<Name, &ListedGroup> =
        listing.groups.iter().map(|group| (group.group_id.as_str().into(), group)).collect();
    let of_type = |types: &[&str]| -> Vec<Name> {
        let groups = listed.iter().filter(|(_, group)| types.contains(&group.protocol_type.as_str()));
        groups.map(|(name, _)| name.clone()).collect()
    };
    // Other types, such as Connect's, only elect a leader.
    let mut committing = of_type(&["", "consumer", "streams"]);
    committing.extend(expected.iter().filter(|name| !listed.contains_key(*name)).cloned());

    let mut coordinated = Coordinated::default();
    let mut answers = Vec::new();
    for names in committing.chunks(GROUPS_PER_REQUEST) {
        answers.extend(commits(link, names)?);
    }
    for names in of_type(&["share"]).chunks(GROUPS_PER_REQUEST) {
        match start_offsets(link, names, &mut coordinated.lags) {
            Ok(found) => answers.extend(found),
            Err(reason) => coordinated.refused.extend(names.iter().map(|name| (name.clone(), reason.clone()))),
        }
    }
    let not_found = ResponseError::GroupIdNotFound.code();
    for (name, commits) in answers {
        match (listed.get(&name), commits) {
            (Some(group), Ok(mut commits)) => {
                commits.sort();
                // Rebalancing has several names, and Streams has more.
                let has_members = !["Empty", "Dead"].iter().any(|idle| group.group_state.eq_ignore_ascii_case(idle));
                let is_simple = group.protocol_type.is_empty();
                coordinated.groups.found.insert(name, Group { has_members, is_simple, commits });
            }
            (None, Ok(commits)) if commits.is_empty() => coordinated.groups.deleted.push(name),
            (_, Err(code)) if code == not_found => coordinated.groups.deleted.push(name),
            (Some(_), Err(code)) => coordinated.refused.push((name, refusal(code).unwrap_or_default())),
            (None, Err(code)) if code == ResponseError::GroupAuthorizationFailed.code() => {
                coordinated.refused.push((name, refusal(code).unwrap_or_default()));
            }
            (None, _) => {}
        }
    }
    Ok(coordinated)
}

fn commits(link: &mut Link, names: &[Name]) -> Result<Vec<(Name, Commits)>, String> {
    let group = |name: &Name| OffsetFetchRequestGroup::default().with_group_id(text(name).into()).with_topics(None);
    let answer = link.call(&OffsetFetchRequest::default().with_groups(names.iter().map(group).collect()))?;
    let groups = answer.groups.iter().map(|group| {
        let entries = group.topics.iter().flat_map(|topic| {
            let name = Name::from(topic.name.as_str());
            topic
                .partitions
                .iter()
                .map(move |at| (name.clone(), at.partition_index, at.committed_offset, at.error_code))
        });
        (group.group_id.as_str().into(), gather(group.error_code, entries))
    });
    Ok(groups.collect())
}

/// Adds to `lags` those that the broker knows.
fn start_offsets(link: &mut Link, names: &[Name], lags: &mut Lags) -> Result<Vec<(Name, Commits)>, String> {
    let group = |name: &Name| {
        DescribeShareGroupOffsetsRequestGroup::default().with_group_id(text(name).into()).with_topics(None)
    };
    let request = DescribeShareGroupOffsetsRequest::default().with_groups(names.iter().map(group).collect());
    let groups = link.call(&ShareOffsets(request))?.into_iter().map(|group| {
        lags.extend(group.partitions.iter().filter_map(|at| {
            Some(((group.name.clone(), (at.topic.clone(), at.partition.cast_unsigned())), at.lag.try_into().ok()?))
        }));
        let entries = group.partitions.into_iter().map(|at| (at.topic, at.partition, at.start, at.error));
        (group.name, gather(group.error, entries))
    });
    Ok(groups.collect())
}

/// Entries are a topic, a partition, an offset or -1, and an error code. A commit can outlive its topic.
fn gather(code: i16, entries: impl Iterator<Item = (Name, i32, i64, i16)>) -> Commits {
    let mut commits = Vec::new();
    for (topic, partition, offset, code) in entries {
        match ResponseError::try_from_code(code) {
            None => commits.extend(offset.try_into().ok().map(|offset| ((topic, partition.cast_unsigned()), offset))),
            Some(ResponseError::UnknownTopicOrPartition | ResponseError::UnknownTopicId) => {}
            Some(_) => return Err(code),
        }
    }
    if code == 0 { Ok(commits) } else { Err(code) }
}
