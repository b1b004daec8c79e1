//! About how much memory an event holds.

use crate::event::{Body, CommittedOffset, Deletion, Event, Fetch, FetchAnswer, FetchOutcome, Membership};
use crate::event::{Name, TopicFetch, TopicRef};

/// What an allocator adds to each block.
const BLOCK: usize = 16;

/// The bytes behind the event's pointers. A name counts each time that it appears, shared or not.
pub(super) fn of(event: &Event) -> usize {
    let exchange = match event {
        Event::Exchange(exchange) => exchange,
        Event::Polled(poll) => {
            return list(&poll.topics, |topic| name(&topic.name) + list(&topic.partitions, |_| 0))
                + list(&poll.groups, |group| name(&group.name) + list(&group.commits, |commit| name(&commit.topic)));
        }
        Event::Closed(_) | Event::Blind(_) => return 0,
    };
    match &exchange.body {
        Body::Fetch(fetch) => of_fetch(fetch),
        Body::ListOffsets(listed) => list(listed, |listed| name(&listed.topic)),
        Body::EpochEnds(ends) => list(ends, |end| name(&end.topic)),
        Body::UnknownEpochs(partitions) => list(partitions, |(topic, _)| name(topic)),
        Body::Metadata(metadata) => list(&metadata.topics, |topic| name(&topic.name) + list(&topic.partitions, |_| 0)),
        Body::CleanupPolicies(policies) => list(policies, |policy| name(&policy.topic)),
        Body::FoundCoordinator(groups) => list(groups, name),
        Body::Membership(Membership { group, member, instance, subscription, assignment, .. }) => {
            [group, member].into_iter().chain(instance).map(name).sum::<usize>()
                + subscription.as_ref().map_or(0, |topics| list(topics, name))
                + assignment.as_ref().map_or(0, |topics| of_topics(topics, |_| 0))
        }
        Body::Committed(groups) => list(groups, |handed| name(&handed.group) + of_offsets(&handed.offsets)),
        Body::Commit(commit) => {
            name(&commit.group) + commit.member.as_ref().map_or(0, name) + of_offsets(&commit.offsets)
        }
        Body::TransactionEnd(_) => 0,
        Body::Produce(produce) => produce.transactional_id.as_ref().map_or(0, name) + of_topics(&produce.topics, |_| 0),
        Body::Deleted(Deletion::Topics(topics)) => list(topics, topic),
        Body::Deleted(Deletion::Groups(groups)) => list(groups, name),
        Body::Deleted(Deletion::Commits { group, partitions }) => {
            name(group) + list(partitions, |(topic, _)| name(topic))
        }
        Body::Deleted(Deletion::Records(starts)) => list(starts, |(topic, ..)| name(topic)),
        Body::Share(share) => {
            name(&share.group)
                + of_topics(&share.topics, |shared| {
                    list(&shared.spans, |_| 0) + list(&shared.acquired, |_| 0) + list(&shared.acknowledged, |_| 0)
                })
        }
    }
}

fn of_fetch(fetch: &Fetch) -> usize {
    // Every field is named, so that a new one cannot go unweighed.
    let Fetch { isolation: _, session: _, leader_only: _, asked, forgotten, answer } = fetch;
    let answer = match answer {
        FetchAnswer::Rejected => 0,
        FetchAnswer::Answered { topics, .. } => of_topics(topics, |fetched| match &fetched.outcome {
            FetchOutcome::Served(served) => list(&served.spans, |_| 0),
            _ => 0,
        }),
    };
    of_topics(asked, |_| 0) + of_topics(forgotten, |_| 0) + answer
}

fn of_topics<T>(topics: &Vec<TopicFetch<T>>, each: impl Fn(&T) -> usize) -> usize {
    list(topics, |fetched| topic(&fetched.topic) + list(&fetched.partitions, &each))
}

fn of_offsets(offsets: &Vec<CommittedOffset>) -> usize {
    list(offsets, |committed| topic(&committed.topic))
}

fn list<T>(items: &Vec<T>, each: impl Fn(&T) -> usize) -> usize {
    match items.capacity() {
        0 => 0,
        capacity => BLOCK + capacity * size_of::<T>() + items.iter().map(each).sum::<usize>(),
    }
}

fn topic(topic: &TopicRef) -> usize {
    match topic {
        TopicRef::Name(topic) => name(topic),
        TopicRef::Id(_) => 0,
    }
}

fn name(name: &Name) -> usize {
    BLOCK + name.len()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::event::{AskedOffset, Isolation, Session, TopicId};

    #[test]
    fn a_fetch_weighs_the_offsets_that_it_states() {
        let fetch = Fetch {
            isolation: Isolation::default(),
            session: Session::Full { closes: None },
            leader_only: false,
            asked: vec![TopicFetch {
                topic: TopicRef::Id(TopicId([1; 16])),
                partitions: vec![AskedOffset::new(0, 7); 1000],
            }],
            forgotten: Vec::new(),
            answer: FetchAnswer::Rejected,
        };
        assert!(of_fetch(&fetch) >= 8000);
    }
}
