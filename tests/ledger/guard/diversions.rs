//! `--rescue` for a consumer that carries its offset into a recreated topic.

use super::*;

impl World {
    /// A consumer that had read 50 records is being turned away from a recreated topic.
    pub(super) fn diverted() -> (Self, Arc<Peer>) {
        let mut world = guarded(false, true, false);
        world.create(1);
        let app = world.connect("app");
        world.read(&app, 0, 0..50);
        world.create(2);
        assert!(world.is_diverted(&app, 50));
        (world, app)
    }

    /// Whether an incremental Fetch of session 7 that states nothing is made to fail.
    fn must_restate(&mut self, peer: &Arc<Peer>) -> bool {
        let session = Session::Incremental { id: 7, epoch: 1 };
        let request = Arc::new(FetchRequest { session, asked: Vec::new(), ..(*self.request(0)).clone() });
        let answer = self.ask(peer, Subject::Fetch(request));
        assert!(answer == Answer::Pass || answer == Answer::Restate(vec![(self.topic(), 0)]), "{answer:?}");
        answer != Answer::Pass
    }

    /// A consumer that names its topic waits at 50 in a fetch session.
    fn idle_in_session(dry_run: bool) -> (Self, Arc<Peer>) {
        let mut world = guarded(false, true, dry_run);
        let app = world.connect("app");
        world.fetch_in_session(&app, 0, Some(50), Some(served(0..50, Vec::new())));
        world.metadata(Some(1), 1, 1);
        (world, app)
    }
}

#[test]
fn with_both_flags_a_recreation_is_rescued() {
    for dry_run in [false, true] {
        let mut world = guarded(true, true, dry_run);
        world.create(1);
        let (app, fresh) = (world.connect("app"), world.connect("fresh"));
        world.read(&app, 0, 0..50);
        world.create(2);
        assert!(!world.is_diverted(&fresh, 50));
        assert_eq!(world.is_diverted(&app, 50), !dry_run);
        if dry_run {
            world.read(&app, 50, 0..80);
            world.expect(&[(Recreated, Loss, 0..50)]);
            assert_eq!(world.actions(GuardAction::WouldRescue), 1);
            continue;
        }
        assert_eq!(world.guard_refusal(&app, 50), Answer::Pass);
        assert!(world.is_rescued(&app));
        world.list(&app, OffsetQuery::Rescued, 0);
        assert!(!world.is_diverted(&app, 0));
        world.read(&app, 0, 0..80);
        world.expect(&[(Recreated, Notice, 0..50)]);
        assert_eq!(world.finding(Recreated).records_saved, 50);
    }
}

#[test]
fn a_diverted_consumers_reset_is_seen_through_whatever_it_looks_like() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    world.list(&app, OffsetQuery::Earliest, 0);
    let with_another_topic = Subject::ListOffsets(vec![(TOPIC.into(), 0, LATEST), ("other".into(), 0, LATEST)]);
    assert_eq!(world.ask(&app, with_another_topic), Answer::Earliest(vec![(TOPIC.into(), 0)]));
}

#[test]
fn a_rescue_that_goes_on_unseen_is_finished_and_not_repeated() {
    let (mut world, app) = World::diverted();
    world.wait(1);
    world.blind(Unobserved::TrackingOff);
    assert!(world.is_rescued(&app));
    assert!(!world.is_diverted(&app, 20));
}

#[test]
fn a_library_that_insists_on_its_old_offset_is_let_through() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    assert!(world.is_diverted(&app, 50));
    let app = world.check_both_ends("app", 0..80);
    assert!(!world.is_diverted(&app, 50));
    world.read(&app, 50, 0..80);
    world.expect(&[(Recreated, Loss, 0..50)]);
}

#[test]
fn the_last_few_of_a_recreated_topic_are_not_turned_away() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let app = world.connect("tail");
    world.read(&app, 0, 0..40);
    world.read(&app, 40, 0..50);
    world.close(&app);
    world.create(2);
    let app = world.connect("tail");
    world.list(&app, LATEST, 30);
    assert!(!world.is_diverted(&app, 25));
    assert!(world.is_diverted(&app, 50));
}

#[test]
fn a_session_that_keeps_an_old_offset_is_made_to_state_it_once() {
    let (mut world, app) = World::idle_in_session(false);
    assert!(!world.must_restate(&app));
    world.metadata(Some(2), 1, 1);
    assert!(world.must_restate(&app));
    assert!(world.is_diverted(&app, 50));
    world.fetch_in_session(&app, 0, Some(50), Some(FetchOutcome::OutOfRange));
    assert!(!world.must_restate(&app));
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 0);
    world.fetch_in_session(&app, 1, Some(0), Some(served(0..80, vec![records(0..80)])));
    assert!(!world.must_restate(&app));
    world.expect(&[(Recreated, Notice, 0..50)]);
    assert_eq!(world.actions(GuardAction::Rescue), 1);
}

#[test]
fn a_session_is_not_refused_for_an_offset_that_its_request_states() {
    for (offset, is_old) in [(50, true), (0, false)] {
        let (mut world, app) = World::idle_in_session(false);
        world.metadata(Some(2), 1, 1);
        let session = Session::Incremental { id: 7, epoch: 1 };
        let request = Arc::new(FetchRequest { session, ..(*world.request(offset)).clone() });
        let wanted = if is_old { Answer::BeyondEnd(vec![(world.topic(), 0)]) } else { Answer::Pass };
        assert_eq!(world.ask(&app, Subject::Fetch(request)), wanted);
    }
}

#[test]
fn a_dry_run_leaves_a_session_alone() {
    let (mut world, app) = World::idle_in_session(true);
    world.metadata(Some(2), 1, 1);
    assert!(!world.must_restate(&app) && !world.must_restate(&app));
    assert_eq!(world.actions(GuardAction::WouldRescue), 1);
}

#[test]
fn a_session_gets_its_offset_back_if_the_reset_leads_there_again() {
    let (mut world, app) = World::idle_in_session(false);
    world.metadata(Some(2), 1, 1);
    assert!(world.is_diverted(&app, 50));
    world.fetch_in_session(&app, 0, Some(50), Some(FetchOutcome::OutOfRange));
    world.list(&app, OffsetQuery::Rescued, 50);
    assert!(world.must_restate(&app));
    assert!(!world.is_diverted(&app, 50));
}

#[test]
fn a_diverted_consumer_is_rescued_however_late_it_resets() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    world.wait(3600);
    assert!(world.is_rescued(&app), "it had paused the partition");

    let (mut world, _) = World::diverted();
    world.wait(60);
    world.restart(Unobserved::Crash);
    let app = world.connect("app");
    assert!(world.is_rescued(&app), "the crash forgot its refusal");
}

#[test]
fn a_library_that_rejoins_is_rescued_although_its_commit_lags_its_position() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let app = world.join("sarama", "billing");
    world.read(&app, 0, 0..50);
    world.create(2);
    assert!(world.is_diverted(&app, 50));
    world.refuse(&app, 50);
    world.hand(&app, "billing", Some(45));
    for _ in 0..2 {
        assert!(world.is_rescued(&app));
        world.list(&app, OffsetQuery::Rescued, 0);
        world.list(&app, OffsetQuery::Earliest, 0);
    }
}

#[test]
fn a_diverted_consumer_is_rescued_again_if_retention_passes_where_it_was_sent() {
    let (mut world, app) = World::diverted();
    let (side, other) = (world.connect("app"), world.connect("other"));
    world.refuse(&app, 50);
    world.list(&side, OffsetQuery::Rescued, 0);
    world.list(&other, OffsetQuery::Earliest, 5);
    world.refuse(&app, 0);
    assert!(world.is_rescued(&side));
}

#[test]
fn a_diverted_consumer_is_rescued_although_it_has_lost_all_its_connections() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    world.close(&app);
    let again = world.connect("app");
    world.list(&again, OffsetQuery::Earliest, 0);
    assert!(world.is_rescued(&again));
}

#[test]
fn a_consumer_that_came_over_before_its_group_showed_is_not_sent_back() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let member = world.join("lib", "billing");
    world.read(&member, 10, 10..50);
    world.close(&member);
    world.create(2);
    let nameless = world.connect("lib");
    world.read(&nameless, 0, 0..20);
    assert!(!world.is_diverted(&nameless, 20));
    let member = world.join("lib", "billing");
    assert!(!world.is_diverted(&member, 20));
    assert!(world.is_diverted(&member, 50), "nobody by its name has read that far");
}

#[test]
fn an_offset_that_the_guard_has_moved_is_not_unreachable_after_a_restart() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let app = world.connect("app");
    world.read(&app, 0, 0..30);
    world.read(&app, 30, 0..40);
    world.create(2);
    assert!(world.is_diverted(&app, 24));
    world.refuse(&app, 24);
    world.restart(Unobserved::Restart);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.read(&other, 50, 0..50);
    world.refuse(&app, 24);
    world.read(&other, 50, 0..50);
    world.expect(&[]);
}

#[test]
fn a_library_that_checks_its_offset_against_the_end_is_soon_told_the_truth() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    world.close(&app);
    let again = world.connect("app");
    assert!(world.is_rescued(&again));
    world.list(&again, OffsetQuery::Rescued, 0);
    world.wait(3);
    assert!(!world.is_rescued(&again) && !world.is_diverted(&again, 50));
}

#[test]
fn an_old_tail_is_reported_although_the_diverted_fetch_meets_another_error() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let app = world.connect("app");
    world.fetch(&app, 0, served(0..60, vec![records(0..50)]));
    world.create(2);
    assert!(world.is_diverted(&app, 50));
    world.fetch(&app, 50, FetchOutcome::Failed);
    world.expect(&[(Recreated, Loss, 50..60)]);
}

#[test]
fn a_run_that_stopped_in_the_middle_of_its_rescue_does_not_let_the_next_one_pass() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 0);
    world.close(&app);
    world.wait(5);
    let app = world.connect("app");
    assert!(world.is_diverted(&app, 50));
    world.refuse(&app, 50);
    let elsewhere = world.connect("app");
    assert!(world.is_rescued(&elsewhere));
}

#[test]
fn a_session_gets_its_offset_back_after_a_rescue_on_another_connection() {
    for seconds in [1, 600] {
        let (mut world, app) = World::idle_in_session(false);
        world.metadata(Some(2), 1, 1);
        assert!(world.is_diverted(&app, 50));
        world.fetch_in_session(&app, 0, Some(50), Some(FetchOutcome::OutOfRange));
        let other = world.connect_to(2, "app");
        world.list(&other, OffsetQuery::Rescued, 0);
        world.read(&other, 0, 0..50);
        world.wait(seconds);
        world.list(&other, LATEST, 60);
        assert!(world.must_restate(&app));
    }
}

#[test]
fn a_member_whose_rescue_a_rebalance_undoes_is_turned_away_again() {
    let (mut world, member, app) = World::recreated_under_a_member(false, true);
    world.commit(&member, "billing", Committer::Member, Some(50));
    assert!(world.is_diverted(&app, 50));
    world.refuse(&app, 50);
    world.list(&app, OffsetQuery::Rescued, 0);
    let member = world.join_on(member, "billing");
    world.hand(&member, "billing", Some(50));
    assert!(world.is_diverted(&app, 50));
}

#[test]
fn the_guards_refusal_is_no_sign_that_the_log_ends_below_the_offset() {
    let mut world = guarded(false, true, false);
    world.create(1);
    let (app, monitor) = (world.connect("app"), world.connect("monitor"));
    world.read(&app, 0, 0..50);
    world.create(2);
    world.list(&monitor, LATEST, 20);
    assert!(world.is_diverted(&app, 50));
    world.refuse(&app, 50);
    world.wait(11);
    assert_eq!(world.standing(), []);
}

#[test]
fn a_real_refusal_at_the_offset_of_a_finished_rescue_loses_only_what_follows_it() {
    let (mut world, app) = World::diverted();
    world.refuse(&app, 50);
    world.list(&app, OffsetQuery::Rescued, 0);
    world.read(&app, 0, 0..50);
    world.refuse(&app, 50);
    world.expire_below(60);
    world.expect(&[(Expired, Loss, 50..60), (Recreated, Notice, 0..50)]);
}

#[test]
fn a_session_that_is_stuck_at_an_unreachable_offset_need_not_state_it_again() {
    let mut world = guarded(false, true, false);
    world.create(1);
    world.create(2);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.fetch_in_session(&app, 0, Some(50), Some(FetchOutcome::OutOfRange));
    world.read(&other, 90, 0..100);
    assert!(!world.must_restate(&app));
}

#[test]
fn a_twins_diversion_that_is_answered_after_the_others_rescue_is_no_loss() {
    let (mut world, app) = World::diverted();
    let monitor = world.connect("monitor");
    world.list(&monitor, OffsetQuery::Earliest, 0);
    world.list(&monitor, LATEST, 100);
    let (twin, asked) = (world.connect("app"), world.now);
    assert!(world.is_diverted(&twin, 50));
    world.refuse(&app, 50);
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 0);
    world.fetch(&app, 0, served(0..100, vec![records(0..20)]));
    world.fetch_since(asked, &twin, 50, FetchOutcome::OutOfRange);
    world.fetch(&app, 20, served(0..100, vec![records(20..30)]));
    assert!(world.is_rescued(&twin));
    world.expect(&[(Recreated, Notice, 0..50)]);
}
