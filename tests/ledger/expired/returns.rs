//! A consumer crashes on its refusal, or comes back above where it stood.

use crate::*;

#[test]
fn a_refusal_with_no_bounds_has_an_open_end_until_a_write_shows_the_log_start() {
    let mut world = World::new();
    let (app, producer) = (world.connect("app"), world.connect("producer"));
    world.refuse(&app, 10);
    world.close(&app);
    world.expect(&[(Expired, Suspect, 10..Offset::MAX)]);
    assert_eq!(world.finding(Expired).doubts, [Doubt::NoBounds]);
    world.produce(&producer, batch(1), ProduceOutcome::Acknowledged { base: 100, log_start: Some(40) });
    world.expect(&[(Expired, Loss, 10..40)]);
    assert_eq!((world.findings.len(), &*world.finding(Expired).doubts), (1, &[][..]));
}

#[test]
fn a_group_that_comes_back_above_where_it_stood_is_split_at_the_log_start() {
    for (asks_for_the_end, wanted) in [
        (false, [(Expired, Suspect, 10..40), (Jump, Suspect, 40..100)]),
        (true, [(Jump, Notice, 10..40), (Jump, Notice, 40..100)]),
    ] {
        let mut world = World::new();
        let member = world.join("app", "billing");
        world.read(&member, 0, 0..10);
        world.close(&member);
        let member = world.join("app", "billing");
        if asks_for_the_end {
            world.list(&member, LATEST, 100);
        }
        world.read(&member, 100, 40..100);
        world.expect(&wanted);
        assert!(world.findings.values().all(|found| found.recoverable == (found.from == 40)));
    }
}

#[test]
fn a_reader_with_no_group_and_no_name_comes_and_goes_as_it_pleases() {
    let mut world = World::new();
    for offset in [0, 50, 90] {
        let tail = world.connect("tail");
        world.read(&tail, offset, 0..offset + 10);
        world.close(&tail);
    }
    world.wait(600);
    assert_eq!(world.standing(), []);
}

#[test]
fn a_member_that_gets_a_partition_back_has_not_jumped_over_what_another_read() {
    let mut world = World::new();
    let (first, second) = (world.join("app", "billing"), world.join("app", "billing"));
    world.read(&first, 0, 0..10);
    world.read(&second, 10, 0..30);
    world.read(&first, 30, 0..40);
    world.wait(600);
    assert_eq!(world.standing(), []);
}

#[test]
fn the_last_record_served_is_no_loss_with_the_commit_on_it() {
    let mut world = World::new();
    let member = world.join("app", "billing");
    world.read(&member, 0, 0..10);
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.close(&member);
    let member = world.join("app", "billing");
    world.hand(&member, "billing", Some(9));
    world.refuse(&member, 9);
    world.reset_to_earliest(&member, 10..20);
    world.expect(&[(Expired, Notice, 9..10)]);
}

#[test]
fn a_consumer_is_stranded_until_it_has_gone_on() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.show_start(40);
    assert!(world.survey().consumers[0].stranded);
    world.reset_to_earliest(&app, 40..100);
    assert!(!world.survey().consumers[0].stranded);
}

#[test]
fn a_group_whose_commits_were_deleted_is_not_new_to_a_partition_that_it_has_read() {
    let mut world = World::new();
    world.metadata(None, 0, 1);
    let (member, tool) = (world.join("app", "billing"), world.connect("tool"));
    world.metadata(None, 1, 1);
    world.read(&member, 0, 0..50);
    world.close(&member);
    world.exchange(
        &tool,
        Body::Deleted(Deletion::Commits { group: "billing".into(), partitions: vec![(TOPIC.into(), 0)] }),
    );
    let member = world.join("app", "billing");
    world.hand(&member, "billing", None);
    world.reset_to_latest(&member, 0..50);
    world.expect(&[]);
}

#[test]
fn a_tool_that_mirrors_a_groups_progress_makes_one_notice() {
    let mut world = World::new();
    let mirror = world.connect("mirror");
    for offset in (10..=100).step_by(10) {
        world.commit(&mirror, "billing", Committer::NonMember, Some(offset));
    }
    world.expect(&[(Jump, Notice, 10..100)]);
}
