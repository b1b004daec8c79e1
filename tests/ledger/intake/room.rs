//! What happens at each bound, and with time.

use crate::*;

#[test]
fn past_the_partition_bound_traffic_is_unobserved() {
    let mut world = World::limited(|limits| limits.partitions = 0);
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    assert_eq!((world.unobserved(Unobserved::LedgerFull), world.ledger.usage().partitions), (1, 0));
}

#[test]
fn a_fetch_that_the_broker_denies_makes_no_state() {
    let mut world = World::new();
    let app = world.connect("app");
    world.fetch(&app, 0, FetchOutcome::Failed);
    world.fetch(&app, 0, FetchOutcome::Moved { leader: 2, epoch: 1 });
    assert_eq!(world.ledger.usage(), Usage::default());
}

#[test]
fn findings_of_one_instant_do_not_all_go_to_make_room_for_one() {
    let mut world = World::limited(|limits| limits.findings = 3);
    for name in ["a", "b", "c", "d"] {
        let app = world.connect(name);
        world.refuse(&app, 10);
    }
    world.expire_below(40);
    assert_eq!((world.ledger.usage().findings, world.findings.len()), (3, 4));
}

#[test]
fn a_stopped_group_is_in_view_for_as_long_as_kafka_keeps_its_commit() {
    for (hours, groups) in [(7 * 24 - 1, 1), (7 * 24 + 1, 0)] {
        let mut world = World::new();
        let member = world.join("app", "billing");
        world.commit(&member, "billing", Committer::Member, Some(10));
        world.close(&member);
        world.wait(hours * 3600);
        assert_eq!(world.survey().groups.len(), groups);
    }
}

#[test]
fn an_unread_topic_is_soon_forgotten_only_if_it_does_not_exist() {
    for (id, partitions, topics) in [(Some(1), 1, 1), (None, 1, 1), (None, 0, 0)] {
        let mut world = World::new();
        world.metadata(id, partitions, 1);
        world.wait(3600);
        assert_eq!(world.ledger.usage().topics, topics, "{id:?}, {partitions}");
    }
}

#[test]
fn a_refused_consumer_that_has_gone_loses_only_what_the_next_log_start_shows() {
    for earlier_start in [None, Some(0)] {
        let mut world = World::new();
        earlier_start.into_iter().for_each(|start| world.show_start(start));
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.close(&app);
        for start in [40, 60] {
            world.wait(3600);
            world.show_start(start);
            world.expect(&[(Expired, Loss, 10..40)]);
        }
    }
}

#[test]
fn idle_state_goes_and_its_rows_are_deleted() {
    let mut world = World::new();
    world.create(1);
    let (member, app) = (world.join("app", "billing"), world.connect("app"));
    world.fetch_in_session(&app, 0, Some(0), Some(served(0..10, vec![records(0..10)])));
    world.commit(&member, "billing", Committer::Member, Some(10));
    world.close(&member);
    world.close(&app);
    world.wait(3600);
    let survey = world.survey();
    assert_eq!((survey.consumers.len(), survey.groups.len()), (0, 1));
    world.ledger.checkpoint(usize::MAX);
    world.wait(36 * 24 * 3600);
    assert_eq!(world.ledger.usage(), Usage::default());
    let rows = world.ledger.checkpoint(usize::MAX);
    assert!(rows.len() == 3 && rows.iter().all(|row| row.value.is_none()), "{rows:?}");
}

#[test]
fn a_commit_on_a_marker_is_remembered_under_any_amount_of_later_history() {
    for (start, wanted) in [(2, vec![]), (3, vec![(Expired, Loss, 1..3)])] {
        let mut world = World::new();
        let (member, fast) = (world.join("slow", "billing"), world.connect("fast"));
        world.commit(&member, "billing", Committer::Member, Some(1));
        for at in (0..20_000).step_by(2) {
            world.fetch(&fast, at, served(0..at + 2, vec![records(at..at + 1), marker(at + 1)]));
        }
        assert!(world.ledger.picture(TOPIC, 0).len() <= 24);
        let slow = world.connect("slow");
        world.hand(&member, "billing", Some(1));
        world.refuse(&slow, 1);
        world.list(&slow, OffsetQuery::Earliest, start);
        world.fetch(&slow, start, served(start..20_000, Vec::new()));
        world.expect(&wanted);
    }
}

#[test]
fn a_monitor_that_polls_the_end_does_not_crowd_out_the_answer_that_a_member_resets_to() {
    let mut world = World::new();
    let (member, monitor) = (world.join("lib", "billing"), world.connect("monitor"));
    world.hand(&member, "billing", Some(10));
    world.list(&member, LATEST, 100);
    for end in 101..=300 {
        world.list(&monitor, LATEST, end);
    }
    world.read(&member, 100, 40..300);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn at_the_bound_on_pending_commits_only_a_new_producer_is_unobserved() {
    let mut world = World::limited(|limits| limits.sessions = 1);
    let app = world.connect("app");
    for (producer, unobserved) in [(1, 0), (2, 1), (1, 0)] {
        world.commit(&app, "billing", Committer::Transaction { producer, producer_epoch: 0 }, Some(10));
        assert_eq!(world.unobserved(Unobserved::LedgerFull), unobserved);
    }
}

#[test]
fn a_topic_that_has_gone_leaves_room_to_tell_a_follower_from_the_leader() {
    let endings: [fn(&mut World); 2] = [|world| world.wait(36 * 24 * 3600), |_| {}];
    for end in endings {
        let mut world = World::limited(|limits| limits.partitions = 1);
        world.metadata(Some(1), 4, 1);
        end(&mut world);
        world.create(2);
        let (app, other) = (world.connect_to(2, "app"), world.connect_to(2, "other"));
        world.refuse(&app, 10);
        world.read(&other, 100, 40..100);
        world.expect(&[]);
    }
}

#[test]
fn a_handed_commit_that_makes_room_for_another_is_counted() {
    let mut world = World::limited(|limits| limits.consumers_per_partition = 1);
    for (group, evicted) in [("billing", 0), ("shipping", 1)] {
        let member = world.join(group, group);
        world.hand(&member, group, None);
        assert_eq!(world.ledger.usage().consumers_evicted, evicted);
    }
}

#[test]
fn a_run_is_remembered_for_as_long_as_its_connection_is_open() {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..10);
    world.wait(120);
    world.read(&app, 50, 0..100);
    world.expect(&[(Jump, Suspect, 10..50)]);
}

#[test]
fn a_run_at_another_broker_that_has_just_closed_still_explains_where_its_client_goes_on() {
    let mut world = World::new();
    let (app, elsewhere) = (world.connect("app"), world.connect_to(2, "app"));
    world.read(&app, 0, 0..10);
    world.read(&elsewhere, 10, 0..50);
    world.close(&elsewhere);
    world.wait(5);
    world.read(&app, 50, 0..100);
    world.expect(&[]);
}

#[test]
fn a_group_that_makes_room_for_another_is_counted() {
    let mut world = World::limited(|limits| limits.groups = 1);
    let member = world.join("app", "billing");
    world.close(&member);
    world.wait(60);
    world.join("app", "shipping");
    world.wait(1);
    assert_eq!(world.unobserved(Unobserved::LedgerFull), 1);
}
