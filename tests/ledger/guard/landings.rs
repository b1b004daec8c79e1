//! `--hold` for a library that skips by itself, and is held where it lands.

use super::*;

impl World {
    /// The group "billing" has committed 10, and its library is held at the log start, 40.
    fn held_where_it_landed() -> Self {
        let mut world = guarded(true, false, false);
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        let app = world.check_both_ends("lib", 40..100);
        assert!(world.is_diverted(&app, 40));
        assert_eq!(world.guard_refusal(&app, 40), HELD);
        world
    }
}

#[test]
fn a_library_that_skips_by_itself_is_held_where_it_lands() {
    let mut world = guarded(true, false, false);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    let mut app = member;
    for _ in 0..2 {
        app = world.check_both_ends("lib", 40..100);
        assert!(world.is_diverted(&app, 40));
        assert_eq!(world.guard_refusal(&app, 40), HELD);
    }
    let tail = world.connect_to(2, "lib");
    world.list(&tail, LATEST, 100);
    assert!(!world.is_diverted(&tail, 100));

    let hold = world.ledger.holds().remove(0);
    assert_eq!((&*hold.group, hold.offset), ("billing", 10));
    world.ledger.release(&hold.id, world.now);
    assert!(!world.is_diverted(&app, 40));
    world.read(&app, 40, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_library_stays_held_where_it_landed_across_restarts() {
    for lapse in [Unobserved::Restart, Unobserved::Crash] {
        let mut world = World::held_where_it_landed();
        world.expect(&[(Expired, Loss, 10..40)]);
        world.restart(lapse);
        let app = world.connect_to(2, "lib");
        assert!(world.is_diverted(&app, 40), "{lapse:?}");
        assert_eq!(world.guard_refusal(&app, 40), HELD, "{lapse:?}");
    }
}

#[test]
fn a_release_does_not_cover_a_later_purge_of_where_it_landed() {
    let mut world = World::held_where_it_landed();
    world.release();
    let app = world.connect_to(2, "lib");
    world.read(&app, 40, 40..40);
    assert_eq!(world.guard_refusal(&app, 40), HELD);
    assert_eq!(world.ledger.holds()[0].offset, 40);
}

#[test]
fn a_hold_follows_its_partition_to_another_member() {
    let mut world = World::held_where_it_landed();
    let member = world.join("successor", "billing");
    world.hand(&member, "billing", Some(10));
    let app = world.check_both_ends("successor", 40..100);
    assert!(world.is_diverted(&app, 40));
    assert_eq!(world.guard_refusal(&app, 40), HELD);
    world.check_both_ends("other", 40..100);
    assert_eq!(world.ledger.holds().iter().map(|hold| &*hold.client_id).collect::<Vec<_>>(), ["successor"]);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_hold_never_moves_an_offset_that_a_session_would_keep() {
    let mut world = World::held_where_it_landed();
    let app = world.check_both_ends("lib", 40..100);
    let request = Arc::new(FetchRequest { opens_session: true, ..(*world.request(40)).clone() });
    assert_eq!(world.ask(&app, Subject::Fetch(request)), Answer::Pass);
}

#[test]
fn the_refusal_of_a_fetch_that_was_moved_before_the_release_causes_no_reset() {
    let mut world = World::held_where_it_landed();
    let (peer, asked) = (world.connect_to(2, "lib"), world.now);
    world.release();
    world.wait(1);
    let about = Subject::OutOfRange { request: world.request(40), topic: world.topic(), partition: 0 };
    assert_eq!(world.ledger.decide(&Question { peer: peer.clone(), asked, about }, world.now), HELD);
    assert!(!world.is_diverted(&peer, 40));
}

#[test]
fn a_library_stays_held_where_it_landed_when_the_leader_moves() {
    let mut world = World::held_where_it_landed();
    let twin = world.connect_to(2, "lib");
    assert!(!world.is_diverted(&twin, 40));
    world.metadata(None, 1, 3);
    let app = world.connect_to(3, "lib");
    assert!(world.is_diverted(&app, 40));
    assert_eq!(world.guard_refusal(&app, 40), HELD);
}

#[test]
fn the_refusal_of_a_fetch_that_was_moved_before_its_hold_was_outgrown_makes_no_hold() {
    let mut world = World::held_where_it_landed();
    let (peer, asked) = (world.connect_to(2, "lib"), world.now);
    let member = world.join("successor", "billing");
    world.hand(&member, "billing", Some(60));
    world.read(&member, 60, 40..100);
    assert_eq!(world.ledger.holds(), []);
    let about = Subject::OutOfRange { request: world.request(40), topic: world.topic(), partition: 0 };
    assert_eq!(world.ledger.decide(&Question { peer, asked, about }, world.now), HELD);
    assert_eq!(world.ledger.holds(), []);
}

#[test]
fn a_library_is_held_at_its_own_groups_commit_and_not_at_a_twins() {
    let mut world = guarded(true, false, false);
    let (twin, member) = (world.join("lib", "audit"), world.join("lib", "billing"));
    world.hand(&twin, "audit", Some(5));
    world.hand(&member, "billing", Some(10));
    world.list(&member, OffsetQuery::Earliest, 40);
    world.list(&member, LATEST, 100);
    assert!(world.is_diverted(&member, 40));
    let hold = world.ledger.holds().remove(0);
    assert_eq!((&*hold.group, hold.offset), ("billing", 10));
}

#[test]
fn a_library_is_held_although_another_client_has_since_had_the_same_answers() {
    let mut world = guarded(true, false, false);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    let app = world.check_both_ends("lib", 40..100);
    world.check_both_ends("monitor", 40..100);
    assert!(world.is_diverted(&app, 40));
}

#[test]
fn the_loss_of_a_library_that_is_held_where_it_landed_follows_the_log_start() {
    let mut world = World::held_where_it_landed();
    world.wait(120);
    world.show_start(40);
    let app = world.connect_to(2, "lib");
    assert_eq!(world.guard_refusal(&app, 40), HELD);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..60)]);
}

#[test]
fn a_reader_that_is_being_served_may_seek_to_where_a_hold_has_landed() {
    let mut world = World::held_where_it_landed();
    let twin = world.connect("lib");
    world.read(&twin, 70, 40..100);
    assert!(!world.is_diverted(&twin, 40));
}

#[test]
fn a_commit_that_was_handed_out_before_blindness_holds_nobody() {
    for is_blind in [false, true] {
        let mut world = guarded(true, false, false);
        let member = world.join("sarama", "billing");
        world.hand(&member, "billing", Some(10));
        if is_blind {
            world.blind(Unobserved::QueueFull);
        }
        world.wait(10);
        let reader = world.check_both_ends("sarama", 40..100);
        assert_eq!(world.is_diverted(&reader, 100), !is_blind);
        assert_eq!(world.actions(GuardAction::Undecided), u64::from(is_blind));
    }
}

#[test]
fn a_reader_that_is_being_served_is_held_only_after_an_error_or_a_new_assignment() {
    for (is_handed, has_failed, offset, is_held) in
        [(false, false, 100, false), (true, false, 100, true), (false, true, 100, true), (true, false, 60, false)]
    {
        let mut world = guarded(true, false, false);
        let (held, reader) = (world.connect("lib"), world.connect_to(2, "lib"));
        let (member, stranger) = (world.join("lib", "billing"), world.join("stranger", "shipping"));
        world.hand(&member, "billing", Some(70));
        world.read(&reader, 50, 0..60);
        assert_eq!(world.guard_refusal(&held, 10), HELD);
        world.hand(&stranger, "shipping", Some(70));
        if is_handed {
            world.hand(&member, "billing", Some(10));
        }
        if has_failed {
            world.fetch(&reader, 60, FetchOutcome::Failed);
        }
        world.list(&reader, OffsetQuery::Earliest, 40);
        world.list(&reader, LATEST, offset);
        assert_eq!(world.is_diverted(&reader, offset), is_held, "{is_handed} {has_failed} {offset}");
    }
}

#[test]
fn a_library_is_held_although_another_consumer_has_been_released() {
    let mut world = guarded(true, false, false);
    let other = world.connect("other");
    assert_eq!(world.guard_refusal(&other, 10), HELD);
    world.release();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    let app = world.check_both_ends("lib", 40..100);
    assert!(world.is_diverted(&app, 40));
}

#[test]
fn a_held_member_that_seeks_loses_no_more_than_it_has_passed() {
    let mut world = guarded(true, false, false);
    let member = world.owner("10.0.0.7", Some(10));
    let reader = world.check_both_ends(&member.client.id, 40..100);
    assert!(world.is_diverted(&reader, 40));
    world.wait(20);
    world.read(&reader, 50, 40..100);
    world.expire_below(60);
    world.wait(11);
    assert_eq!(world.standing(), [(Expired, Loss, 10..40), (Jump, Suspect, 40..50)]);
}

#[test]
fn a_hold_that_has_passed_does_not_keep_a_later_reset_over_no_record_from_its_rescue() {
    let mut world = World::held_where_it_landed();
    world.release();
    let (app, other) = (world.connect("lib"), world.connect("other"));
    assert!(!world.is_diverted(&app, 40));
    world.fetch(&app, 40, served(40..100, Vec::new()));
    world.fetch(&other, 40, served(40..100, vec![marker(40), records(41..100)]));
    world.show_start(41);
    assert_eq!(world.guard_refusal(&app, 40), Answer::Pass);
    assert!(world.is_rescued(&app));
}

#[test]
fn a_lag_monitors_questions_do_not_get_a_member_held_that_reads_on() {
    let mut world = guarded(true, false, false);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    let app = world.check_both_ends("lib", 0..100);
    world.read(&app, 10, 0..100);
    let monitor = world.connect("lib");
    world.hand(&monitor, "billing", Some(10));
    world.check_both_ends("lib", 40..100);
    assert!(!world.is_diverted(&app, 100));
}

/// A run of the job "ingest" is held at 10.
fn held_job() -> (World, Arc<Peer>) {
    let rule = ConsumerRule {
        client_id: Some(Glob::new("job-*").unwrap().compile_matcher()),
        name: Some("ingest".into()),
        ..ConsumerRule::default()
    };
    let mut world = World::with(Settings { consumers: vec![rule], ..guarded(true, false, false).settings });
    let run = world.connect_to(2, "job-1");
    world.read(&run, 0, 0..10);
    assert_eq!(world.guard_refusal(&run, 10), HELD);
    (world, run)
}

#[test]
fn the_guards_refusal_of_a_next_run_is_no_finding_although_a_release_overtakes_it() {
    let (mut world, run) = held_job();
    world.close(&run);
    let run = world.check_both_ends("job-2", 40..100);
    let asked = world.now;
    assert!(world.is_diverted(&run, 40));
    world.release();
    world.fetch_since(asked, &run, 40, FetchOutcome::OutOfRange);
    world.check_both_ends("job-2", 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_job_that_has_sought_its_way_out_of_a_hold_is_not_held_at_its_next_start() {
    let (mut world, run) = held_job();
    world.read(&run, 40, 40..90);
    world.close(&run);
    let run = world.check_both_ends("job-2", 40..100);
    assert!(!world.is_diverted(&run, 100));
}

#[test]
fn another_task_of_the_same_process_does_not_let_the_held_one_skip() {
    let (mut world, _run) = held_job();
    let sibling = world.connect_to(2, "job-1");
    world.read(&sibling, 60, 40..100);
    let again = world.check_both_ends("job-1", 40..110);
    assert!(world.is_diverted(&again, 110));
}

#[test]
fn a_library_is_held_although_an_election_comes_between_its_two_questions() {
    let mut world = guarded(true, false, false);
    world.elect(1, 0);
    let member = world.owner("10.0.0.1", Some(10));
    world.list(&member, OffsetQuery::Earliest, 40);
    world.elect(2, 1);
    let moved = world.open(2, member.client.clone());
    world.list(&moved, LATEST, 100);
    assert!(world.is_diverted(&moved, 100));
}

#[test]
fn a_library_whose_expired_commit_cost_no_record_is_held_only_if_it_goes_past_the_log_start() {
    for (offset, is_held) in [(11, false), (100, true)] {
        let mut world = guarded(true, false, false);
        let other = world.connect("other");
        world.fetch(&other, 10, served(0..11, vec![marker(10)]));
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        let app = world.check_both_ends("lib", 11..100);
        assert_eq!(world.is_diverted(&app, offset), is_held);
    }
}

#[test]
fn a_job_that_has_sought_its_way_out_of_a_hold_is_not_held_at_any_later_start() {
    let (mut world, run) = held_job();
    world.read(&run, 90, 40..90);
    world.close(&run);
    for client_id in ["job-2", "job-3"] {
        let run = world.check_both_ends(client_id, 40..100);
        assert!(!world.is_diverted(&run, 40), "{client_id}");
        world.read(&run, 40, 40..100);
        world.close(&run);
    }
}

#[test]
fn a_job_that_is_served_nothing_at_its_held_offset_is_not_held_at_its_next_start() {
    let (mut world, run) = held_job();
    world.close(&run);
    let run = world.connect("job-1");
    world.read(&run, 10, 0..10);
    world.close(&run);
    let run = world.check_both_ends("job-2", 0..100);
    assert!(!world.is_diverted(&run, 100));
}

#[test]
fn a_next_owner_that_was_held_at_the_end_has_reset_there_after_the_release() {
    let mut world = guarded(true, false, false);
    let first = world.owner("10.0.0.1", Some(10));
    assert_eq!(world.guard_refusal(&first, 10), HELD);
    world.assign(&first, Vec::new());
    world.commit(&first, "billing", Committer::Member, None);
    let next = world.owner("10.0.0.2", None);
    world.list(&next, LATEST, 100);
    world.list(&next, OffsetQuery::Earliest, 40);
    assert!(world.is_diverted(&next, 100));
    world.release();
    world.read(&next, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_question_for_the_log_start_from_before_the_hold_makes_no_skip_of_a_seek_to_the_end() {
    let mut world = guarded(true, false, false);
    let app = world.connect("app");
    world.reset_to_earliest(&app, 0..10);
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    world.list(&app, LATEST, 100);
    assert!(!world.is_diverted(&app, 100));
}
