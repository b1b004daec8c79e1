//! What a consumer is called, and that all readers of a name share one account.

use crate::*;

fn spark(run: u8, executor: u8) -> String {
    format!("consumer-spark-kafka-source-0000000{run}-1111-2222-3333-444444444444--1234-executor-{executor}")
}

fn rule(client_id: &str, name: Option<&str>, owner: Option<&str>) -> ConsumerRule {
    let client_id = Some(Glob::new(client_id).unwrap().compile_matcher());
    ConsumerRule { client_id, name: name.map(Name::from), owner: owner.map(Name::from), ..ConsumerRule::default() }
}

fn tasks() -> World {
    World::with(Settings { consumers: vec![rule("task-*", Some("ingest"), Some("search"))], ..Settings::default() })
}

#[test]
fn a_name_comes_from_a_rule_a_group_a_pattern_or_the_client() {
    let executor = spark(1, 1);
    for (client_id, group, consumer, owner) in [
        ("task-1", Some("billing"), "ingest", "search"),
        ("owned", Some("billing"), "billing", "payments"),
        (&executor, None, "spark--1234", ""),
        ("orders-7", None, "orders-7@10.0.0.7", ""),
    ] {
        let consumers = vec![rule("task-*", Some("ingest"), Some("search")), rule("owned", None, Some("payments"))];
        let mut world = World::with(Settings { consumers, ..Settings::default() });
        let app = match group {
            Some(group) => world.join(client_id, group),
            None => world.connect(client_id),
        };
        world.refuse(&app, 10);
        world.expire_below(40);
        let found = world.finding(Expired);
        assert_eq!((&*found.consumer, &*found.owner), (consumer, owner));
    }
}

#[test]
fn a_flink_source_is_known_by_its_enumerator_and_then_by_its_group() {
    let mut world = World::new();
    let (enumerator, subtask) = (world.connect("orders-enumerator-admin-client"), world.connect("orders-0"));
    world.list(&enumerator, OffsetQuery::Earliest, 0);
    world.read(&subtask, 0, 0..10);
    assert_eq!(&*world.survey().consumers[0].consumer, "flink-orders");
    world.commit(&subtask, "billing", Committer::NonMember, Some(10));
    world.close(&subtask);
    let restored = world.connect("orders-1");
    world.refuse(&restored, 10);
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40)]);
    assert_eq!(&*world.finding(Expired).consumer, "billing");
}

#[test]
fn a_flink_job_whose_first_commit_is_stale_has_one_name_and_no_jump() {
    let mut world = World::new();
    let (enumerator, subtask) = (world.connect("billing-enumerator-admin-client"), world.connect("billing-0"));
    world.list(&enumerator, LATEST, 100);
    world.refuse(&subtask, 10);
    world.list(&subtask, LATEST, 100);
    world.read(&subtask, 100, 40..105);
    let coordinator = world.connect("billing-0");
    for offset in [10, 105] {
        world.commit(&coordinator, "billing", Committer::NonMember, Some(offset));
        world.wait(11);
    }
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
    assert!(world.findings.values().all(|found| &*found.consumer == "billing"));
}

#[test]
fn a_record_is_lost_once_however_many_runs_meet_the_gap() {
    let mut world = World::new();
    for (run, offset, start) in [(1, 20, 40), (2, 10, 40), (3, 10, 50)] {
        let executor = world.connect(&spark(run, 1));
        world.refuse(&executor, offset);
        world.close(&executor);
        world.expire_below(start);
    }
    world.expect(&[(Expired, Loss, 10..20), (Expired, Loss, 20..50)]);
    assert_eq!(world.lost, 40);
}

#[test]
fn a_loss_is_counted_once_after_the_book_has_let_it_go() {
    let mut world = World::limited(|limits| limits.findings = 2);
    for _ in 0..3 {
        for client_id in ["a", "b", "c", "d"] {
            let app = world.connect(client_id);
            world.refuse(&app, 10);
            world.show_start(40);
            world.close(&app);
        }
        world.wait(60);
    }
    assert_eq!((world.lost, world.findings.len()), (4 * 30, 4));
}

#[test]
fn a_range_that_one_task_jumps_over_can_be_filled_by_another_for_five_minutes() {
    for (filled_to, wanted) in [(50, vec![]), (30, vec![(Jump, Suspect, 30..50)])] {
        let mut world = tasks();
        let (first, second) = (world.connect("task-1"), world.connect("task-2"));
        world.fetch(&first, 0, served(0..100, vec![records(0..10)]));
        world.read(&first, 50, 0..100);
        world.wait(200);
        world.fetch(&second, 10, served(0..100, vec![records(10..filled_to)]));
        assert_eq!(world.standing(), []);
        world.wait(101);
        world.expect(&wanted);
    }
}

#[test]
fn the_old_topics_position_follows_the_name() {
    let mut world = World::new();
    world.create(1);
    let before = world.connect(&spark(1, 1));
    world.read(&before, 0, 0..50);
    world.list(&before, LATEST, 50);
    world.close(&before);
    world.create(2);
    let after = world.connect(&spark(2, 1));
    world.read(&after, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn a_tool_that_browses_gets_notices() {
    let mut world = World::new();
    let console = world.connect("console-consumer");
    world.refuse(&console, 10);
    world.reset_to_latest(&console, 40..100);
    world.expect(&[(Expired, Notice, 10..40), (ResetSkip, Notice, 40..100)]);
    assert_eq!(world.lost, 0);
}

#[test]
fn a_rule_that_is_added_renames_what_is_known() {
    let mut world = World::new();
    let task = world.connect("task-1");
    world.refuse(&task, 10);
    world.expire_below(40);
    let id = world.finding(Expired).id.clone();
    world.ledger.reconfigure(tasks().settings, world.now);
    let next = world.connect("task-2");
    world.refuse(&next, 10);
    let found = world.finding(Expired);
    assert_eq!((&found.id, &*found.consumer, world.findings.len(), world.lost), (&id, "ingest", 1, 30));
}

#[test]
fn passers_by_make_room_for_each_other_and_push_nobody_else_out() {
    let mut world = World::limited(|limits| limits.positions = 100);
    let member = world.join("app", "billing");
    world.read(&member, 0, 0..10);
    world.close(&member);
    for number in 0..1000 {
        let passer = world.connect(&format!("passer-{number}"));
        world.read(&passer, 0, 0..10);
        world.close(&passer);
    }
    world.restart(Unobserved::Restart);
    let usage = world.ledger.usage();
    assert!(usage.positions <= 100 && usage.consumers_evicted == 0, "{usage:?}");
    let member = world.join("app", "billing");
    world.read(&member, 30, 0..40);
    world.expect(&[(Jump, Suspect, 10..30)]);
}

#[test]
fn a_group_that_makes_room_counts_as_unobserved() {
    let mut world = World::limited(|limits| limits.consumers_per_partition = 2);
    for group in ["a", "b", "c"] {
        let member = world.join(group, group);
        world.read(&member, 0, 0..10);
    }
    assert_eq!((world.unobserved(Unobserved::LedgerFull), world.ledger.usage().consumers_evicted), (1, 1));
}

#[test]
fn a_deleted_group_or_topic_frees_its_room() {
    let mut world = World::new();
    world.create(1);
    let (member, tool) = (world.join("app", "billing"), world.connect("tool"));
    world.read(&member, 0, 0..10);
    world.close(&member);
    world.exchange(&tool, Body::Deleted(Deletion::Groups(vec!["billing".into()])));
    assert_eq!((world.ledger.usage().positions, world.ledger.usage().groups), (0, 0));
    world.exchange(&tool, Body::Deleted(Deletion::Topics(vec![world.topic()])));
    assert_eq!((world.ledger.usage().partitions, world.ledger.take_tally().deleted_topics), (0, vec![TOPIC.into()]));
}

#[test]
fn a_groups_stored_loss_is_not_found_again_under_the_name_that_it_gets() {
    let mut before = World::new();
    let mut after = tasks();
    for world in [&mut before, &mut after] {
        world.metadata(None, 1, 1);
    }
    let strand = |world: &mut World| {
        let member = world.join("task-1", "billing");
        world.refuse(&member, 10);
        world.expire_below(40);
    };
    strand(&mut before);
    after.ledger.remember(before.finding(Expired).clone());
    strand(&mut after);
    let found = after.finding(Expired);
    assert_eq!((&found.id, &*found.consumer, after.lost), (&before.finding(Expired).id, "ingest", 0));
}

#[test]
fn a_range_that_one_task_jumps_over_and_another_is_refused_is_no_jump() {
    let mut world = World::with(Settings { compacted: globs(TOPIC), ..tasks().settings });
    let (first, second) = (world.connect("task-1"), world.connect("task-2"));
    world.fetch(&first, 0, served(0..100, vec![records(0..10)]));
    world.show_start(60);
    world.refuse(&first, 30);
    world.refuse(&second, 10);
    world.wait(400);
    world.expect(&[(Expired, Suspect, 10..60), (Expired, Suspect, 30..60)]);
}
