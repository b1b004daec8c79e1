//! Acknowledged writes: what they show of the log, and those that vanish or are refused.

use crate::*;

fn idempotent(producer: u64, records: u32) -> Batch {
    Batch { producer: Some(producer), sequence: Some(0), ..batch(records) }
}

fn acknowledged(base: Offset) -> ProduceOutcome {
    ProduceOutcome::Acknowledged { base, log_start: Some(0) }
}

/// Broker 1 has acknowledged [0, 30) to `first` and [30, 40) to `second`, and broker 2 has been elected.
fn after_an_election() -> World {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (first, second) = (world.connect("first"), world.connect("second"));
    world.write(&first, 0..30);
    world.write(&second, 30..40);
    world.elect(2, 1);
    world
}

#[test]
fn each_proof_of_a_cut_names_every_producer_with_its_exact_range() {
    let proofs: [fn(&mut World, &Arc<Peer>); 3] = [
        |world, peer| world.write(peer, 20..25),
        |world, peer| world.list(peer, LATEST, 20),
        |world, peer| {
            world.fetch(peer, 20, served(0..50, vec![Span { writer: Some(9), ..in_epoch(1, records(20..50)) }]))
        },
    ];
    for prove in proofs {
        let mut world = after_an_election();
        let peer = world.connect_to(2, "third");
        prove(&mut world, &peer);
        world.expect(&[(Vanished, Loss, 20..30), (Vanished, Loss, 30..40)]);
        let mut named: Vec<_> = world
            .findings
            .values()
            .map(|found| (&*found.client_id, found.records_min, found.records_max, found.acks))
            .collect();
        named.sort_unstable();
        assert_eq!(named, [("first", 10, 10, Some(1)), ("second", 10, 10, Some(1))]);
    }
}

#[test]
fn an_orderly_move_loses_nothing_although_the_old_leader_answers_late() {
    let mut world = after_an_election();
    let (old, new) = (world.connect("first"), world.connect_to(2, "first"));
    world.write(&new, 45..50);
    world.write(&old, 40..45);
    world.list(&new, LATEST, 50);
    world.expect(&[]);
}

#[test]
fn an_idempotent_retry_gets_its_first_offsets_again() {
    for (producer, wanted) in [(7, vec![]), (8, vec![(Vanished, Loss, 0..10)])] {
        let mut world = World::new();
        world.create(1);
        world.elect(1, 0);
        let (before, after) = (world.connect("app"), world.connect_to(2, "app"));
        world.produce(&before, idempotent(7, 10), acknowledged(0));
        world.elect(2, 1);
        world.produce(&after, idempotent(producer, 10), acknowledged(0));
        world.expect(&wanted);
    }
}

#[test]
fn a_recreated_topic_starts_its_offsets_again() {
    for id_shows_first in [true, false] {
        let mut world = World::new();
        world.metadata(Some(1), 1, 1);
        let app = world.connect("app");
        world.write(&app, 0..30);
        if id_shows_first {
            world.metadata(Some(2), 1, 1);
        }
        world.write(&app, 0..10);
        world.expect(&[]);
    }
}

#[test]
fn a_consumer_that_read_past_the_cut_is_told_although_the_log_has_regrown() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (producer, app) = (world.connect("producer"), world.connect("app"));
    world.write(&producer, 0..40);
    world.read(&app, 0, 0..40);
    world.elect(2, 1);
    let producer = world.connect_to(2, "producer");
    world.write(&producer, 20..60);
    assert_eq!(world.standing(), [(Truncated, Loss, 20..40), (Vanished, Loss, 20..40)]);
}

#[test]
fn acknowledged_records_that_expire_are_counted_exactly() {
    let mut world = World::new();
    let (producer, app) = (world.connect("producer"), world.connect("app"));
    world.write(&producer, 0..50);
    world.refuse(&app, 10);
    world.expire_below(40);
    assert_eq!((world.finding(Expired).records_min, world.finding(Expired).records_max), (30, 30));
}

#[test]
fn a_refused_batch_counts_only_what_no_split_or_retry_has_saved() {
    for (saved, rejected) in [(0, 10), (9, 1), (10, 0)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.produce(&app, batch(10), ProduceOutcome::Refused { error: "MESSAGE_TOO_LARGE" });
        if saved > 0 {
            world.write(&app, 0..saved);
        }
        world.wait(11);
        let counted: u64 = world.ledger.take_tally().rejected.iter().map(|tally| tally.records).sum();
        let noticed: u64 =
            world.findings.values().filter(|found| found.kind == Rejected).map(|found| found.records_max).sum();
        assert_eq!((counted, noticed, world.lost), (rejected, rejected, 0));
    }
}

#[test]
fn a_producers_next_batch_at_offsets_that_it_had_before_is_no_retry() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (old, new) = (world.connect("app"), world.connect_to(2, "app"));
    world.produce(&old, idempotent(7, 10), acknowledged(0));
    world.elect(2, 1);
    world.produce(&new, Batch { sequence: Some(10), ..idempotent(7, 2) }, acknowledged(4));
    world.expect(&[(Vanished, Loss, 4..10)]);
}

#[test]
fn a_deposed_leaders_end_proves_no_cut() {
    let mut world = after_an_election();
    let (new, stale) = (world.connect_to(2, "first"), world.connect("monitor"));
    world.write(&new, 40..50);
    world.list(&stale, LATEST, 40);
    world.expect(&[]);
}

#[test]
fn an_acknowledgement_shows_an_election_whose_metadata_passed_another_replica() {
    let mut world = World::new();
    world.create(1);
    let (first, second) = (world.connect("first"), world.connect_to(2, "second"));
    world.write(&first, 0..40);
    world.write(&second, 20..30);
    world.expect(&[(Vanished, Loss, 20..40)]);
    assert_eq!(&*world.finding(Vanished).client_id, "first");
}

#[test]
fn an_old_cut_that_shows_late_takes_nothing_that_a_later_leader_acknowledged() {
    let mut world = after_an_election();
    let (third, reader) = (world.connect_to(2, "third"), world.connect_to(3, "reader"));
    world.write(&third, 45..50);
    world.elect(3, 2);
    world.fetch(&reader, 30, served(0..50, vec![Span { writer: Some(9), ..in_epoch(1, records(30..45)) }]));
    world.expect(&[(Vanished, Loss, 30..40)]);
}

#[test]
fn a_lower_end_at_a_new_leader_is_a_suspect_until_the_topics_id_has_passed() {
    for (id, verdict) in [(Some(1), Loss), (None, Suspect)] {
        let mut world = World::new();
        world.metadata(Some(1), 1, 1);
        let (producer, app) = (world.connect("producer"), world.connect_to(2, "app"));
        world.write(&producer, 10..20);
        world.metadata(id, 1, 2);
        world.list(&app, LATEST, 15);
        world.expect(&[(Vanished, verdict, 15..20)]);
    }
}

#[test]
fn a_retry_proves_no_cut_where_a_deposed_leaders_late_answer_names_its_offsets_too() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (careful, hasty) = (world.connect("careful"), world.connect("hasty"));
    let asked = world.now;
    world.elect(1, 1);
    world.produce(&careful, idempotent(7, 4), acknowledged(10));
    let outcome = acknowledged(10);
    let topics = vec![TopicFetch {
        topic: world.topic(),
        partitions: vec![Produced { partition: 0, batch: batch(3), outcome }],
    }];
    world.exchange_since(asked, &hasty, Body::Produce(Produce { transactional_id: None, acks: Acks::Leader, topics }));
    world.write(&hasty, 14..20);
    world.produce(&careful, idempotent(7, 4), acknowledged(10));
    world.expect(&[]);
}

#[test]
fn a_retry_whose_first_attempt_passed_unseen_takes_nothing_that_the_new_leader_has_written() {
    let mut world = after_an_election();
    let (careful, later) = (world.connect_to(2, "careful"), world.connect_to(2, "later"));
    world.produce(&later, idempotent(8, 5), acknowledged(40));
    world.produce(&careful, idempotent(7, 10), acknowledged(30));
    world.expect(&[(Vanished, Loss, 30..40)]);
}

#[test]
fn an_election_does_not_explain_a_lower_end_once_the_new_leader_has_shown_a_higher_one() {
    let mut world = after_an_election();
    let monitor = world.connect_to(2, "monitor");
    world.list(&monitor, LATEST, 40);
    world.list(&monitor, LATEST, 5);
    world.expect(&[]);
}

#[test]
fn a_commit_of_what_the_new_leader_served_is_not_beyond_a_cut_that_shows_later() {
    let mut world = World::new();
    world.create(1);
    let (producer, member) = (world.connect("producer"), world.owner("10.0.0.1", Some(0)));
    world.write(&producer, 0..30);
    let new_log = || served(0..50, vec![Span { writer: Some(9), ..in_epoch(1, records(0..50)) }]);
    world.fetch(&member, 0, new_log());
    world.commit(&member, "billing", Committer::Member, Some(40));
    world.elect(2, 0);
    world.elect(1, 1);
    world.fetch(&member, 0, new_log());
    world.expect(&[(Vanished, Loss, 0..30)]);
}
