//! A reset that is finished in another run, at another broker, or in another log.

use crate::*;

#[test]
fn a_job_that_stores_its_reset_and_restarts_under_another_client_id_has_skipped() {
    let client_id = Some(Glob::new("job-*").unwrap().compile_matcher());
    let consumers = vec![ConsumerRule { client_id, name: Some("ingest".into()), ..ConsumerRule::default() }];
    let mut world = World::with(Settings { consumers, ..Settings::default() });
    let (first, second) = (world.connect("job-1"), world.connect("job-2"));
    world.refuse(&first, 10);
    world.list(&first, LATEST, 100);
    world.close(&first);
    world.read(&second, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_reader_that_follows_the_leader_is_no_second_candidate() {
    let mut world = World::new();
    world.elect(1, 0);
    let (first, second, third) = (world.connect("app"), world.connect("app"), world.connect_to(2, "app"));
    world.refuse(&first, 10);
    world.close(&first);
    world.reset_to_latest(&second, 40..100);
    world.elect(2, 1);
    world.read(&third, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_reset_can_lead_to_the_offset_that_the_cut_log_had_refused() {
    let mut world = World::new();
    world.create(1);
    world.elect(1, 0);
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.read(&app, 0, 0..30);
    world.elect(1, 1);
    world.list(&monitor, LATEST, 20);
    world.refuse(&app, 30);
    world.reset_to_latest(&app, 0..30);
    world.expect(&[(ResetSkip, Loss, 20..30), (Truncated, Loss, 20..30)]);
}

#[test]
fn a_skip_after_the_end_that_it_was_given_has_expired_is_no_graver_than_that() {
    let mut world = World::new();
    let app = world.connect("app");
    world.list(&app, LATEST, 10);
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 40..100);
    world.expect(&[(Expired, Suspect, 10..40), (ResetSkip, Suspect, 40..100)]);
}

#[test]
fn transactions_late_in_an_unseen_range_leave_it_a_loss() {
    let mut world = World::new();
    let (other, app) = (world.connect("other"), world.connect("app"));
    world.fetch(&other, 30, served(0..40, vec![undecided(30..39, 1), marker(39)]));
    world.isolation = Isolation::ReadCommitted;
    world.refuse(&app, 10);
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn what_is_unreachable_is_lost_once() {
    let mut world = World::new();
    world.elect(1, 0);
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    for offset in [30, 10] {
        world.list(&monitor, LATEST, 100);
        world.refuse(&app, offset);
        world.reset_to_latest(&app, 0..100);
    }
    world.expect(&[(Unreachable, Loss, 10..30), (Unreachable, Loss, 30..100)]);
    assert_eq!(world.lost, 90);
}

/// The reader of a member that was assigned the partition, once it has been served `range`.
fn reading(world: &mut World, group: &str, range: Range<Offset>) -> Arc<Peer> {
    let (member, reader) = (world.connect("app"), world.connect("app"));
    let assignment = Some(vec![TopicFetch { topic: world.topic(), partitions: vec![0] }]);
    let joined = Membership { assignment, ..Membership::new(group.into(), "m".into(), Step::Joined) };
    world.exchange(&member, Body::Membership(joined));
    world.hand(&member, group, Some(range.start));
    world.fetch(&reader, range.start, served(0..100, vec![records(range)]));
    reader
}

#[test]
fn a_reader_that_reconnects_is_first_of_the_group_that_stood_there() {
    let mut world = World::new();
    let readers = [reading(&mut world, "audit", 5..10), reading(&mut world, "billing", 50..60)];
    for reader in &readers {
        world.close(reader);
    }
    let again = world.connect("app");
    world.read(&again, 60, 0..100);
    assert_eq!(world.group_of_last_reader(), "billing");
    world.expect(&[]);
}

#[test]
fn a_stranger_that_is_refused_far_below_is_not_the_member_that_reconnects() {
    let mut world = World::new();
    let (reader, stranger) = (reading(&mut world, "billing", 50..60), world.connect("app"));
    world.close(&reader);
    world.refuse(&stranger, 10);
    world.reset_to_latest(&stranger, 40..100);
    world.wait(11);
    assert_eq!(world.groups_of_findings(), ["", ""]);
}

#[test]
fn a_member_that_seeks_while_it_reconnects_has_jumped() {
    let mut world = World::new();
    let (first, second) = (reading(&mut world, "billing", 5..10), world.connect("app"));
    world.close(&first);
    world.read(&second, 60, 0..100);
    world.expect(&[(Jump, Suspect, 10..60)]);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn a_reset_that_a_follower_serves_is_split_where_the_leader_then_shows_its_start() {
    let mut world = World::new();
    world.metadata(None, 1, 1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..100, vec![records(0..10)]));
    world.refuse(&app, 10);
    world.list(&app, LATEST, 100);
    world.elect(2, 1);
    world.read(&app, 100, 40..100);
    let monitor = world.connect_to(2, "monitor");
    world.list(&monitor, OffsetQuery::Earliest, 40);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn the_last_record_and_one_unseen_offset_after_it_are_a_suspect() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(5));
    world.fetch(&member, 5, served(0..10, vec![records(5..10)]));
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.hand(&member, "billing", Some(9));
    world.refuse(&member, 9);
    world.reset_to_earliest(&member, 11..11);
    world.expect(&[(Expired, Suspect, 9..11)]);
}

#[test]
fn a_commit_amid_what_the_group_was_served_is_not_on_its_last_record() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(5));
    world.fetch(&member, 5, served(0..20, vec![records(5..20)]));
    world.commit(&member, "billing", Committer::Member, Some(9));
    world.hand(&member, "billing", Some(9));
    world.fetch(&member, 9, served(0..20, Vec::new()));
    world.refuse(&member, 9);
    world.reset_to_earliest(&member, 10..20);
    world.expect(&[(Expired, Loss, 9..10)]);
}

/// A reader with no identity was refused at 5, and its next run has been told that the log ends at 30.
fn next_run_after_a_refusal() -> (World, Arc<Peer>) {
    let mut world = World::new();
    let app = world.connect("app");
    world.read(&app, 0, 0..5);
    world.refuse(&app, 5);
    world.close(&app);
    let app = world.connect("app");
    world.list(&app, LATEST, 30);
    (world, app)
}

#[test]
fn a_refusal_is_explained_by_a_log_start_that_shows_only_after_the_next_run_has_begun() {
    let (mut world, app) = next_run_after_a_refusal();
    world.fetch(&app, 20, FetchOutcome::Served(Served { spans: vec![records(20..30)], ..Served::default() }));
    world.show_start(10);
    world.expect(&[(Expired, Loss, 5..10)]);
}

#[test]
fn a_loss_ends_where_a_next_run_reads_the_last_few_although_its_answer_is_late() {
    let (mut world, app) = next_run_after_a_refusal();
    let asked = world.now;
    world.show_start(30);
    world.fetch_since(asked, &app, 20, served(20..30, vec![records(20..30)]));
    world.expect(&[(Expired, Loss, 5..20)]);
}

#[test]
fn a_batch_that_the_log_start_cuts_into_shows_a_stranded_consumer_to_have_lost_a_record() {
    let mut world = World::new();
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 9);
    world.expire_below(10);
    world.wait(60);
    world.expect(&[(Expired, Suspect, 9..10)]);
    world.fetch(&other, 10, served(10..20, vec![records(5..20)]));
    assert_eq!(world.standing(), [(Expired, Loss, 9..10)]);
}

#[test]
fn a_java_member_that_goes_to_the_end_with_no_fetch_at_its_commit_has_sought_it() {
    for (library, verdict) in [("apache-kafka-java", Suspect), ("confluent-kafka-go", Suspect), ("sarama", Loss)] {
        let (mut world, _member) = handed_an_expired_commit();
        world.show_start(40);
        let app = world.connect_with(library, 1, "lib");
        world.reset_to_latest(&app, 40..100);
        world.wait(11);
        world.expect(&[(Expired, Loss, 10..40), (ResetSkip, verdict, 40..100)]);
    }
}

#[test]
fn a_stored_offset_that_was_refused_before_is_no_guess_for_an_earlier_runs_reset() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.list(&app, LATEST, 20);
    world.refuse(&app, 20);
    world.expire_below(30);
    world.close(&app);
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.reset_to_latest(&app, 30..50);
    world.expect(&[(Expired, Loss, 10..20), (Expired, Loss, 20..30), (ResetSkip, Loss, 30..50)]);
}

#[test]
fn a_library_that_resets_into_what_it_had_prefetched_is_followed_across_an_election() {
    let mut world = World::new();
    world.elect(1, 0);
    let member = world.owner("10.0.0.1", Some(10));
    world.read(&member, 10, 0..50);
    world.elect(2, 1);
    world.assign(&member, vec![0]);
    world.hand(&member, "billing", Some(10));
    let elsewhere = world.open(2, member.client.clone());
    world.list(&elsewhere, OffsetQuery::Earliest, 20);
    world.elect(1, 2);
    world.read(&member, 20, 20..50);
    world.expect(&[(Expired, Loss, 10..20)]);
}

#[test]
fn a_third_run_with_no_identity_does_not_end_a_refusal_at_the_end_that_the_second_was_told() {
    let mut world = World::new();
    for (end, offset, start) in [(15, 7, Some(0)), (15, 7, None), (19, 11, Some(9)), (27, 19, Some(9))] {
        let run = world.connect("tail");
        world.list(&run, LATEST, end);
        match start {
            Some(start) => world.fetch(&run, offset, served(start..end, vec![records(offset..offset + 5)])),
            None => world.refuse(&run, offset),
        }
        world.close(&run);
    }
    world.wait(11);
    assert!(world.standing().iter().all(|found| found.2.end <= 11), "{:?}", world.standing());
}
