//! The witness's answers, alone and beside the traffic.

use crate::*;

/// One round, which finds the group `billing` with this commit.
struct Round {
    id: u8,
    log: Range<Offset>,
    commit: Option<Offset>,
    has_members: bool,
    ahead: Option<Ahead>,
    aborted: u32,
    compacts: Option<bool>,
}

fn round(log: Range<Offset>, commit: Offset) -> Round {
    Round { id: 1, log, commit: Some(commit), has_members: false, ahead: None, aborted: 0, compacts: Some(false) }
}

fn poll(world: &mut World, Round { id, log, commit, has_members, ahead, aborted, compacts }: Round) {
    world.wait(15);
    let partition =
        PolledPartition { partition: 0, leader: Some(1), epoch: Some(0), start: Some(log.start), end: Some(log.end) };
    let commits = commit
        .map(|offset| PolledCommit { topic: TOPIC.into(), partition: 0, offset, ahead, aborted })
        .into_iter()
        .collect();
    world.handle(Event::Polled(Box::new(Poll {
        asked: world.now,
        answered: world.now + Duration::from_micros(500),
        cluster: Some("cluster".into()),
        topics: vec![PolledTopic {
            name: TOPIC.into(),
            id: Some(TopicId([id; 16])),
            compacts,
            partitions: vec![partition],
        }],
        groups: vec![PolledGroup { name: "billing".into(), has_members, commits }],
        deleted_topics: Vec::new(),
        deleted_groups: Vec::new(),
    })));
}

#[test]
fn a_commit_below_the_log_start_is_a_loss_unless_members_may_have_prefetched() {
    for (has_members, verdict) in [(false, Loss), (true, Suspect)] {
        let mut world = World::new();
        poll(&mut world, Round { has_members, ..round(40..100, 10) });
        world.expect(&[(Expired, verdict, 10..40)]);
        assert!(world.finding(Expired).polled);
    }
}

#[test]
fn a_running_group_that_commits_inside_the_range_had_prefetched_it() {
    let mut world = World::new();
    poll(&mut world, Round { has_members: true, ..round(40..100, 10) });
    poll(&mut world, Round { has_members: true, ..round(40..100, 30) });
    poll(&mut world, Round { has_members: true, ..round(40..100, 60) });
    assert_eq!(world.lost, 0);
    assert!(world.standing().iter().all(|(_, _, range)| range.start >= 30), "{:?}", world.standing());
}

#[test]
fn a_commit_that_leaps_to_the_end_or_goes_back_has_its_finding() {
    let mut world = World::new();
    poll(&mut world, round(40..100, 10));
    poll(&mut world, round(40..100, 100));
    poll(&mut world, round(40..100, 70));
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Suspect, 40..100), (Rewind, Notice, 70..100)]);
}

#[test]
fn a_commit_on_a_trailing_marker_is_no_loss_and_no_lag() {
    let mut world = World::new();
    poll(&mut world, Round { ahead: Some(Ahead::Nothing { end: 11 }), ..round(0..11, 10) });
    assert_eq!(world.survey().groups[0].standing.lag_records, Some(0));
    poll(&mut world, round(11..11, 10));
    world.expect(&[]);
}

#[test]
fn a_recreated_topic_takes_the_unread_tail_of_a_polled_group() {
    let mut world = World::new();
    poll(&mut world, round(0..50, 20));
    poll(&mut world, Round { id: 2, commit: None, ..round(0..5, 0) });
    world.expect(&[(Recreated, Suspect, 20..50)]);
}

#[test]
fn a_loss_is_one_finding_whichever_saw_it_first() {
    for is_polled_first in [true, false] {
        let mut world = World::new();
        if is_polled_first {
            poll(&mut world, round(40..100, 10));
        }
        let member = world.join("app", "billing");
        world.hand(&member, "billing", Some(10));
        world.refuse(&member, 10);
        world.close(&member);
        poll(&mut world, round(40..100, 10));
        world.expect(&[(Expired, Loss, 10..40)]);
        let found = world.finding(Expired);
        assert_eq!((world.findings.len(), world.lost, found.polled, &*found.client_id), (1, 30, false, "app"));
    }
}

#[test]
fn the_cleanup_policy_settles_a_hole_only_from_where_it_was_first_known() {
    for (compacts, end, wanted) in [
        (Some(true), 5, vec![]),
        (Some(false), 5, vec![(Hole, Loss, 10..20)]),
        (Some(false), 30, vec![(Hole, Suspect, 10..20)]),
        (None, 5, vec![(Hole, Suspect, 10..20)]),
    ] {
        let mut world = World::new();
        poll(&mut world, Round { compacts, ..round(0..end, 0) });
        let app = world.connect("app");
        world.fetch(&app, 0, served(0..30, vec![records(0..10), records(20..30)]));
        world.expect(&wanted);
    }
}

#[test]
fn the_cleanup_policy_of_a_silent_witness_settles_nothing() {
    let mut world = World::new();
    poll(&mut world, round(0..5, 0));
    world.wait(600);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..30, vec![records(0..10), records(20..30)]));
    world.expect(&[(Hole, Suspect, 10..20)]);
}

#[test]
fn a_loss_that_the_book_has_let_go_is_not_written_again_each_round() {
    let mut world = World::limited(|limits| limits.findings = 1);
    poll(&mut world, round(40..100, 10));
    let other = world.connect("other");
    world.refuse(&other, 20);
    world.findings.clear();
    poll(&mut world, round(40..100, 10));
    assert!(world.findings.values().all(|found| !found.polled), "{:?}", world.findings);
}

#[test]
fn aborted_records_at_a_commit_are_no_loss_and_the_records_behind_them_are() {
    let mut world = World::new();
    poll(
        &mut world,
        Round { ahead: Some(Ahead::Record { offset: 16, expires: None }), aborted: 5, ..round(0..30, 10) },
    );
    poll(&mut world, round(16..30, 10));
    world.expect(&[]);
    poll(&mut world, round(20..30, 10));
    world.expect(&[(Expired, Loss, 10..20)]);
    assert_eq!(world.finding(Expired).records_max, 4);
}

#[test]
fn a_topic_that_one_broker_calls_unknown_is_not_deleted_until_that_has_stood() {
    let mut world = World::new();
    let is_deleted = |world: &World| world.ledger.log(TOPIC, 0, 0, world.now).unwrap().is_deleted;
    poll(&mut world, round(0..30, 10));
    world.metadata(None, 0, 1);
    assert!(!is_deleted(&world));
    poll(&mut world, round(0..30, 10));
    world.metadata(None, 0, 1);
    assert!(!is_deleted(&world));
    world.wait(11);
    assert!(is_deleted(&world));
}
