//! What became of one offset.

use crate::*;

#[test]
fn a_trace_names_the_writer_and_each_consumers_outcome() {
    let mut world = World::new();
    let producer = world.connect("producer");
    world.write(&producer, 0..100);
    let [fast, slow, late] = ["fast", "slow", "late"].map(|group| world.join(group, group));
    world.read(&fast, 0, 0..100);
    world.fetch(&slow, 0, served(0..100, vec![records(0..10)]));
    world.refuse(&slow, 10);
    world.list(&slow, OffsetQuery::Earliest, 40);
    world.fetch(&slow, 40, served(40..100, vec![records(40..50)]));
    world.read(&late, 100, 40..100);
    for (offset, in_log, outcomes) in [
        (20, false, [Outcome::Delivered, Outcome::Unknown, Outcome::Lost]),
        (60, true, [Outcome::Delivered, Outcome::Unknown, Outcome::Pending]),
    ] {
        let mut trace = world.ledger.trace(&TOPIC.into(), 0, offset);
        trace.consumers.sort_by_key(|traced| traced.consumer.clone());
        assert_eq!(
            (trace.content, trace.in_log, trace.written_by),
            (Held::Record, Some(in_log), vec!["producer".into()])
        );
        assert_eq!(trace.consumers.iter().map(|traced| traced.outcome).collect::<Vec<_>>(), outcomes);
        assert_eq!(trace.consumers[2].finding.as_ref(), (!in_log).then(|| &world.finding(Expired).id));
    }
}

#[test]
fn a_trace_says_where_merged_history_has_made_it_unsure() {
    let mut world = World::new();
    let app = world.connect("app");
    for at in (0..2000).step_by(2) {
        world.fetch(&app, at, served(0..at + 2, vec![records(at..at + 1), marker(at + 1)]));
    }
    let [old, record, marker] = [100, 1998, 1999].map(|offset| world.ledger.trace(&TOPIC.into(), 0, offset));
    assert_eq!([old.content, record.content, marker.content], [Held::Unknown, Held::Record, Held::NoRecord]);
    assert!(old.unsure[0].contains("merged") && record.unsure.is_empty(), "{old:?} {record:?}");
}
