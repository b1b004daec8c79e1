//! What the wire makes of the bytes that real clients and a real broker send.

use gapwatch::event::*;

use crate::FAMILIES;
use crate::replay::Replay;

/// The contents of a replay's exchanges of one kind.
macro_rules! told {
    ($replay:expr, $kind:path) => {
        Vec::from_iter($replay.events.iter().filter_map(|event| match event {
            Event::Exchange(Exchange { body: $kind(told), .. }) => Some(told),
            _ => None,
        }))
    };
}

#[test]
fn each_family_joins_is_assigned_its_partition_commits_as_that_member_and_leaves() {
    let recordings = FAMILIES.map(|family| (family, "stopped-earliest"));
    for (family, story) in recordings.into_iter().chain([("streams", "healthy")]) {
        let replay = Replay::of(family, story);
        let steps = told!(replay, Body::Membership);
        let owner =
            steps.iter().find(|step| matches!(step.assignment.as_deref(), Some([topic]) if topic.partitions == [0]));
        let member = &owner.unwrap_or_else(|| panic!("{family}: {steps:#?}")).member;
        let own = || steps.iter().filter(|step| step.member == *member && *step.group == replay.truth.group);
        assert!(own().any(|step| step.step == Step::Joined && step.subscription.is_some()), "{family}: {steps:#?}");
        assert!(told!(replay, Body::Commit).iter().any(|commit| commit.member.as_ref() == Some(member)), "{family}");
        assert!(own().any(|step| step.step == Step::Left), "{family}: {steps:#?}");
    }
}

#[test]
fn a_share_consumer_acquires_its_records_and_accepts_them() {
    let replay = Replay::of("share", "healthy");
    let shares = told!(replay, Body::Share);
    assert!(shares.iter().all(|share| *share.group == replay.truth.group));
    let partitions = || shares.iter().flat_map(|share| &share.topics).flat_map(|topic| &topic.partitions);
    let acquired = [0, 10].map(|from| Acquired { from, to: from + 10, deliveries: 1 });
    assert_eq!(Vec::from_iter(partitions().flat_map(|shared| shared.acquired.clone())), acquired);
    let accepted = Acknowledged { from: 0, to: 10, disposition: Disposition::Accept };
    assert_eq!(partitions().flat_map(|shared| &shared.acknowledged).next(), Some(&accepted));
}

#[test]
fn each_write_has_its_batch_and_its_outcome() {
    let replay = Replay::of("librdkafka", "writes");
    let writes = told!(replay, Body::Produce).into_iter().map(|produce| {
        let Produced { batch, outcome, .. } = produce.topics[0].partitions[0];
        assert_eq!([batch.is_transactional, batch.producer.is_some()], [produce.transactional_id.is_some(); 2]);
        (produce.transactional_id.as_deref(), produce.acks, batch.records, outcome)
    });
    let wanted = [
        (None, Acks::Leader, 10, ProduceOutcome::Acknowledged { base: 0, log_start: Some(0) }),
        (None, Acks::All, 1, ProduceOutcome::Refused { error: "MESSAGE_TOO_LARGE" }),
        (Some("transfer"), Acks::All, 1, ProduceOutcome::Acknowledged { base: 10, log_start: Some(0) }),
    ];
    assert_eq!(Vec::from_iter(writes.filter(|(.., outcome)| *outcome != ProduceOutcome::Failed)), wanted);
}

#[test]
fn each_deletion_is_told() {
    let replay = Replay::of("librdkafka", "writes");
    // The topic has the name of its group.
    let name = Name::from(replay.truth.group.as_str());
    let wanted = [
        &Deletion::Records(vec![(name.clone(), 0, 4)]),
        &Deletion::Groups(vec![name.clone()]),
        &Deletion::Topics(vec![TopicRef::Name(name)]),
    ];
    assert_eq!(told!(replay, Body::Deleted), wanted);
}
