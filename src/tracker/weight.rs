//! About how much memory an event holds.

use crate::event::{Body, Committed, CommittedOffset, Event, Fetch, FetchAnswer, FetchOutcome, Membership};
use crate::event::{Name, TopicFetch, TopicRef};

/// What an allocator adds to each block.
const BLOCK: usize = 16;

/// The bytes behind the event's pointers. A name counts each time that it appears, shared or not.
pub(super) fn of(event: &Event) -> usize {
    let Event::Exchange(exchange) = event else { return 0 };
    match &exchange.body {
        Body::Fetch(fetch) => of_fetch(fetch),
        Body::ListOffsets(listed) => list(listed, |listed| name(&listed.topic)),
        Body::EpochEnds(ends) => list(ends, |end| name(&end.topic)),
        Body::UnknownEpochs(partitions) => list(partitions, |(topic, _)| name(topic)),
        Body::Metadata(metadata) => list(&metadata.topics, |topic| name(&topic.name) + list(&topic.partitions, |_| 0)),
        Body::CleanupPolicies(policies) => list(policies, |policy| name(&policy.topic)),
        Body::FoundCoordinator(groups) => list(groups, name),
        Body::Membership(Membership::Member { group, subscription }) => {
            name(group) + subscription.as_ref().map_or(0, |topics| list(topics, name))
        }
        Body::Membership(Membership::Reassigned { group } | Membership::Left { group }) => name(group),
        Body::Committed(groups) => list(groups, |Committed { group, offsets }| name(group) + of_offsets(offsets)),
        Body::Commit(commit) => name(&commit.group) + of_offsets(&commit.offsets),
        Body::TransactionEnd(_) => 0,
    }
}

fn of_fetch(fetch: &Fetch) -> usize {
    // Every field is named, so that a new one cannot go unweighed.
    let Fetch { isolation: _, session: _, leader_only: _, asked, last_epochs, forgotten, answer } = fetch;
    let answer = match answer {
        FetchAnswer::Rejected => 0,
        FetchAnswer::Answered { topics, .. } => of_topics(topics, |fetched| match &fetched.outcome {
            FetchOutcome::Served(served) => list(&served.spans, |_| 0),
            _ => 0,
        }),
    };
    of_topics(asked, |_| 0) + of_topics(last_epochs, |_| 0) + of_topics(forgotten, |_| 0) + answer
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
    use crate::event::{Isolation, Session, TopicId};

    #[test]
    fn a_fetch_weighs_the_epochs_that_it_states() {
        let fetch = Fetch {
            isolation: Isolation::default(),
            session: Session::Full { closes: None },
            leader_only: false,
            asked: Vec::new(),
            last_epochs: vec![TopicFetch { topic: TopicRef::Id(TopicId([1; 16])), partitions: vec![(0, 7); 1000] }],
            forgotten: Vec::new(),
            answer: FetchAnswer::Rejected,
        };
        assert!(of_fetch(&fetch) >= 8000);
    }
}
