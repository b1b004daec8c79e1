//! The traffic of nine real client families, replayed: the tables of docs/clients.md, with no broker.
//!
//! `make recordings` records it again. To see a recording's events, run one test with `--nocapture`.

mod facts;
mod replay;

use std::ops::Range;

use gapwatch::event::Offset;
use gapwatch::ledger::{Kind, Verdict};
use replay::Replay;

const FAMILIES: [&str; 9] =
    ["java", "java-848", "librdkafka", "kafka-python", "aiokafka", "sarama", "franz-go", "kafka-go", "kafkajs"];

/// The group has these losses and nothing else, was never paged for another, and nothing went unobserved.
#[track_caller]
fn expect(family: &str, replay: &Replay, losses: &[(Kind, Range<Offset>)]) {
    replay.events.iter().for_each(|event| println!("{family}: {event:?}"));
    let found =
        replay.findings().into_iter().map(|found| (found.kind, found.verdict, found.from, found.to, &*found.group));
    let group = replay.truth.group.as_str();
    let wanted = losses.iter().map(|(kind, range)| (*kind, Verdict::Loss, range.start, Some(range.end), group));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(wanted), "{family}");
    for paged in replay.revisions.iter().filter(|revision| revision.verdict == Verdict::Loss) {
        let range = paged.from..paged.to.unwrap_or(paged.from + 1);
        assert!(!replay.truth.received.iter().any(|offset| range.contains(offset)), "{family}: {paged:#?}");
    }
    assert_eq!(replay.unobserved, [], "{family}");
}

/// The group had read up to `reached` when the log became [40, 100).
#[track_caller]
fn expect_trim(family: &str, replay: &Replay, reached: Offset, skips: bool) {
    let received = (0..reached).chain(if skips { 0..0 } else { 40..100 });
    assert_eq!(replay.truth.received, Vec::from_iter(received), "{family} has changed its habits");
    let losses = [(Kind::Expired, reached..40), (Kind::ResetSkip, 40..100)];
    expect(family, replay, &losses[..1 + usize::from(skips)]);
}

#[test]
fn transactions_leave_no_finding() {
    for family in FAMILIES {
        expect(family, &Replay::of(family, "transactions"), &[]);
    }
}

#[test]
fn streams_and_share_groups_that_read_every_record_have_no_finding() {
    for family in ["streams", "share"] {
        expect(family, &Replay::of(family, "healthy"), &[]);
    }
}

#[test]
fn a_stopped_group_that_resets_to_earliest_loses_what_expired() {
    for family in FAMILIES {
        expect_trim(family, &Replay::of(family, "stopped-earliest"), 10, false);
    }
}

#[test]
fn a_stopped_group_that_resets_to_latest_loses_the_rest_too() {
    for family in FAMILIES {
        expect_trim(family, &Replay::of(family, "stopped-latest"), 10, family != "kafka-go");
    }
}

#[test]
fn a_running_group_loses_from_where_it_stood() {
    for family in FAMILIES {
        let replay = Replay::of(family, "running-latest");
        // A Fetch that was in flight as the client was frozen brings one more record.
        let reached = if replay.truth.received.contains(&10) { 11 } else { 10 };
        expect_trim(family, &replay, reached, !matches!(family, "franz-go" | "kafka-go"));
    }
}
