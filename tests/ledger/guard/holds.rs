//! `--hold` for a consumer that the broker refuses.

use super::*;

#[test]
fn a_hold_outlives_connections_restarts_and_blindness_until_it_is_released() {
    let mut world = guarded(true, false, false);
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    world.restart(Unobserved::Crash);
    world.blind(Unobserved::QueueFull);
    let (app, newcomer) = (world.connect("app"), world.connect("newcomer"));
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    assert_eq!(world.guard_refusal(&newcomer, 0), Answer::Pass);
    assert_eq!(world.guard_refusal(&newcomer, 12), Answer::Pass);
    assert_eq!(world.actions(GuardAction::Undecided), 1);

    let [hold] = &world.ledger.holds()[..] else { panic!("{:?}", world.ledger.holds()) };
    assert!(world.ledger.release(&hold.id.clone(), world.now).unwrap().released.is_some());
    assert_eq!(world.ledger.release("no such id", world.now), None);
    world.restart(Unobserved::Restart);
    world.wait(5);
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert_eq!(world.ledger.holds(), []);
    world.reset_to_earliest(&app, 40..100);
    let finding = world.findings.values().find(|finding| &*finding.client_id == "app").unwrap();
    assert!(finding.evidence.iter().any(|line| line.ends_with("the guard held it at 10")), "{finding:?}");
}

#[test]
fn a_hold_outlasts_all_other_memory_of_its_consumer() {
    let mut world = guarded(true, false, false);
    let app = world.connect("app");
    world.guard_refusal(&app, 10);
    world.close(&app);
    world.wait(36 * 24 * 3600);
    assert_eq!(world.ledger.holds().len(), 1);
}

#[test]
fn a_hold_is_listed_only_while_the_settings_enforce_it() {
    let mut world = guarded(true, false, false);
    let app = world.connect("app");
    world.guard_refusal(&app, 10);
    for (hold, dry_run, holds) in [(true, true, 0), (false, false, 0), (true, false, 1)] {
        world.ledger.reconfigure(guarded(hold, false, dry_run).settings, world.now);
        assert_eq!(world.ledger.holds().len(), holds, "hold: {hold}, dry run: {dry_run}");
    }
}

#[test]
fn only_a_topic_that_a_flag_names_waits_for_the_guard() {
    let guard = GuardSettings { hold: globs("orders*"), rescue: globs("payments"), ..GuardSettings::default() };
    assert_eq!(["orders-eu", "payments", "clicks"].map(|topic| guard.guards(topic)), [true, true, false]);
}

#[test]
fn actions_have_the_labels_that_alerts_and_dashboards_select() {
    assert_eq!(GuardAction::ALL.map(GuardAction::label), ["hold", "rescue", "would_hold", "would_rescue", "undecided"]);
}

#[test]
fn a_named_client_gets_the_fatal_code() {
    let mut world = guarded(true, false, false);
    let app = world.connect("mirror-1");
    assert_eq!(world.guard_refusal(&app, 10), Answer::ErrorCode(44));
}

#[test]
fn harmless_errors_are_not_held() {
    let mut world = guarded(true, false, false);
    world.metadata(None, 1, 1);
    let other = world.connect("other");
    world.fetch(&other, 0, served(0..6, vec![records(0..5), marker(5)]));
    world.read(&other, 6, 6..10);
    let (on_marker, oldest, at_follower) = (world.connect("a"), world.connect("b"), world.connect_to(2, "c"));
    for (app, offset) in [(&on_marker, 5), (&oldest, 0), (&at_follower, 7)] {
        assert_eq!(world.guard_refusal(app, offset), Answer::Pass);
    }
    let on_record = world.connect("d");
    assert_eq!(world.guard_refusal(&on_record, 4), HELD);
    // aiokafka would reset on a follower's error too.
    assert_eq!(world.guard_refusal(&at_follower, 3), HELD);
}

#[test]
fn a_consumer_that_seeks_past_its_hold_ends_it() {
    let mut world = guarded(true, false, false);
    let (app, twin) = (world.connect("app"), world.connect("app"));
    world.guard_refusal(&app, 10);
    world.read(&twin, 50, 40..100);
    assert_eq!(world.ledger.holds().len(), 1);
    world.read(&app, 40, 40..100);
    assert_eq!(world.ledger.holds(), []);
}

#[test]
fn a_dry_run_records_once_and_edits_nothing() {
    let mut world = guarded(true, true, true);
    let app = world.connect("app");
    for _ in 0..2 {
        assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
        assert!(!world.is_rescued(&app));
    }
    assert_eq!((world.guard_tally().actions, world.ledger.holds()), ([0, 0, 1, 1, 0], vec![]));
    world.reset_to_latest(&app, 40..100);
    assert_eq!(world.finding(ResetSkip).evidence.iter().filter(|line| line.contains("would have")).count(), 2);
}

#[test]
fn a_hold_stands_in_a_fetch_session_that_began_unseen() {
    let mut world = guarded(true, false, false);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.guard_refusal(&app, 10);
    let session = Session::Incremental { id: 9, epoch: 4 };
    let request = Arc::new(FetchRequest { session, asked: Vec::new(), ..(*world.request(0)).clone() });
    let refusal = Subject::OutOfRange { request, topic: world.topic(), partition: 0 };
    assert_eq!((world.ask(&app, refusal.clone()), world.actions(GuardAction::Undecided)), (HELD, 0));
    assert_eq!((world.ask(&other, refusal), world.actions(GuardAction::Undecided)), (Answer::Pass, 1));
}

#[test]
fn asking_for_the_end_first_does_not_escape_a_hold() {
    let mut world = guarded(true, false, false);
    let (job, oldest) = (world.connect("job"), world.connect("oldest"));
    world.list(&oldest, OffsetQuery::Earliest, 5);
    world.list(&job, LATEST, 100);
    assert_eq!((world.guard_refusal(&job, 10), world.guard_refusal(&oldest, 5)), (HELD, Answer::Pass));
}

#[test]
fn a_hold_ends_when_its_range_turns_out_to_have_no_records() {
    let mut world = guarded(true, false, false);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.fetch(&other, 0, served(0..6, vec![records(0..5), marker(5)]));
    assert_eq!(world.guard_refusal(&app, 5), HELD);
    world.read(&other, 6, 6..10);
    assert_eq!((world.guard_refusal(&app, 5), world.ledger.holds()), (Answer::Pass, vec![]));
}

#[test]
fn a_hold_ends_when_an_operator_moves_a_stopped_group_into_the_log() {
    for (has_stopped, commit, holds) in [(true, 40, 0), (true, 20, 1), (false, 40, 1)] {
        let mut world = guarded(true, false, false);
        let (member, tool) = (world.owner("10.0.0.1", Some(10)), world.connect("tool"));
        assert_eq!(world.guard_refusal(&member, 10), HELD);
        if has_stopped {
            world.close(&member);
        }
        world.list(&tool, OffsetQuery::Earliest, 40);
        world.list(&tool, LATEST, 100);
        world.commit(&tool, "billing", Committer::NonMember, Some(commit));
        world.wait(1);
        assert_eq!(world.ledger.holds().len(), holds);
    }
}

#[test]
fn a_restart_does_not_make_a_held_process_pass_for_a_stopped_one() {
    let mut world = guarded(true, false, false);
    let (member, tool) = (world.owner("10.0.0.1", Some(10)), world.connect("tool"));
    assert_eq!(world.guard_refusal(&member, 10), HELD);
    world.list(&tool, OffsetQuery::Earliest, 40);
    world.list(&tool, LATEST, 100);
    world.commit(&tool, "billing", Committer::NonMember, Some(40));
    assert_eq!(world.guard_refusal(&member, 10), HELD);
    world.restart(Unobserved::Restart);
    world.wait(1);
    assert_eq!(world.ledger.holds().len(), 1);
}

#[test]
fn a_leader_that_only_an_error_has_named_is_no_follower() {
    let mut world = guarded(true, false, false);
    world.metadata(None, 1, 1);
    let (old, new) = (world.connect("app"), world.connect_to(2, "app"));
    world.read(&old, 0, 0..10);
    world.fetch(&old, 10, FetchOutcome::Moved { leader: 2, epoch: 1 });
    assert_eq!(world.guard_refusal(&new, 10), HELD);
}

#[test]
fn a_hold_ends_if_the_next_leader_still_has_the_offset() {
    let mut world = guarded(true, false, false);
    world.metadata(None, 1, 1);
    let (old, new) = (world.connect("app"), world.connect_to(2, "app"));
    assert_eq!(world.guard_refusal(&old, 10), HELD);
    world.metadata(None, 1, 2);
    world.read(&new, 10, 0..100);
    assert_eq!(world.ledger.holds(), []);
}

#[test]
fn at_the_bound_a_release_is_forgotten_last() {
    let guard = GuardSettings { hold: globs(TOPIC), ..GuardSettings::default() };
    let limits = Limits { consumers_per_partition: 2, ..Limits::default() };
    let mut world = World::with(Settings { guard, limits, ..Settings::default() });
    let [released, moved, third, fourth] = ["a", "b", "c", "d"].map(|name| world.connect(name));
    world.guard_refusal(&released, 10);
    world.release();
    world.guard_refusal(&moved, 10);
    world.read(&moved, 40, 40..100);
    assert_eq!((world.guard_refusal(&third, 10), world.guard_refusal(&released, 10)), (HELD, Answer::Pass));
    assert_eq!((world.guard_refusal(&fourth, 10), world.guard_refusal(&released, 11)), (HELD, Answer::Pass));
    assert_eq!((world.ledger.holds().len(), world.actions(GuardAction::Undecided)), (2, 1));
}

#[test]
fn a_released_consumer_is_rescued_while_another_is_still_held_at_the_same_offset() {
    let mut world = guarded(true, true, false);
    let (released, held) = (world.connect("released"), world.connect("held"));
    world.guard_refusal(&released, 10);
    world.guard_refusal(&held, 10);
    world.release();
    assert_eq!((world.guard_refusal(&released, 10), world.guard_refusal(&held, 10)), (Answer::Pass, HELD));
    assert_eq!((world.is_rescued(&released), world.is_rescued(&held)), (true, false));
}

#[test]
fn a_findings_evidence_tells_of_no_other_consumers_release() {
    let mut world = guarded(true, false, false);
    for name in ["released", "held"] {
        let app = world.connect(name);
        world.guard_refusal(&app, 10);
    }
    world.release();
    world.expire_below(40);
    let was_released = |found: &&Finding| found.evidence.iter().any(|line| line.ends_with("the hold was released"));
    let released: Vec<_> = world.findings.values().filter(was_released).map(|found| &*found.client_id).collect();
    assert_eq!(released, ["released"]);
}

#[test]
fn a_held_consumers_retries_do_not_keep_one_that_has_gone_in_view() {
    let mut world = guarded(true, false, false);
    let (app, gone) = (world.connect("app"), world.connect("gone"));
    world.guard_refusal(&app, 10);
    world.guard_refusal(&gone, 10);
    world.close(&gone);
    for _ in 0..20 {
        world.wait(60);
        assert_eq!(world.guard_refusal(&app, 10), HELD);
    }
    let names: Vec<_> = world.survey().consumers.iter().map(|view| view.client_id.to_string()).collect();
    assert_eq!(names, ["app"]);
}

#[test]
fn a_release_holds_for_the_member_that_gets_the_partition_next() {
    let mut world = guarded(true, false, false);
    let (first, second) = (world.join("first", "billing"), world.join("second", "billing"));
    assert_eq!(world.guard_refusal(&first, 10), HELD);
    world.release();
    assert_eq!((world.guard_refusal(&second, 10), world.ledger.holds()), (Answer::Pass, vec![]));
}

#[test]
fn zero_is_held_only_for_the_client_that_was_handed_it_as_a_commit() {
    let mut world = guarded(true, false, false);
    let (member, newcomer) = (world.join("lib", "billing"), world.connect("newcomer"));
    world.hand(&member, "billing", Some(0));
    assert_eq!((world.guard_refusal(&newcomer, 0), world.guard_refusal(&member, 0)), (Answer::Pass, HELD));
}

#[test]
fn zero_is_not_held_for_a_member_that_was_told_of_no_commit() {
    let mut world = guarded(true, false, false);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", None);
    assert_eq!(world.guard_refusal(&member, 0), Answer::Pass);
}

#[test]
fn a_guess_at_the_oldest_is_not_held_when_it_is_tried_again() {
    let mut world = guarded(true, false, false);
    let app = world.connect("app");
    assert_eq!((world.guard_refusal(&app, 0), world.guard_refusal(&app, 0)), (Answer::Pass, Answer::Pass));
}

#[test]
fn the_guard_can_name_a_topic_by_its_id_or_a_former_one() {
    let mut world = guarded(true, false, false);
    world.create(1);
    world.create(2);
    let ids = [1, 2, 3].map(|id| TopicRef::Id(TopicId([id; 16])));
    let names = ids.each_ref().map(|id| world.ledger.topic_name(id).map(|name| &**name));
    assert_eq!(names, [Some(TOPIC), Some(TOPIC), None]);
}

#[test]
fn a_held_consumer_is_rescued_once_its_topic_is_only_rescued() {
    let mut world = guarded(true, true, false);
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    assert!(!world.is_rescued(&app), "a lag query");
    world.ledger.reconfigure(guarded(false, true, false).settings, world.now);
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(world.is_rescued(&app));
}

#[test]
fn a_refusal_over_no_records_is_rescued_and_a_released_one_is_not() {
    let mut world = guarded(true, false, false);
    let (idle, behind) = (world.connect("idle"), world.connect("behind"));
    world.fetch(&idle, 0, served(0..6, vec![records(0..5), marker(5)]));
    world.show_start(6);
    assert_eq!(world.guard_refusal(&idle, 5), Answer::Pass);
    assert!(world.is_rescued(&idle));

    assert_eq!(world.guard_refusal(&behind, 3), HELD);
    world.release();
    assert_eq!(world.guard_refusal(&behind, 3), Answer::Pass);
    assert!(!world.is_rescued(&behind));
}

#[test]
fn a_refusal_that_an_election_overtakes_is_held_if_it_is_the_old_leaders() {
    for (broker, answer) in [(1, HELD), (3, Answer::Pass)] {
        let mut world = guarded(true, false, false);
        world.elect(1, 0);
        world.show_start(0);
        let (app, asked) = (world.connect_to(broker, "app"), world.now);
        world.elect(2, 1);
        let about = Subject::OutOfRange { request: world.request(10), topic: world.topic(), partition: 0 };
        assert_eq!(world.ledger.decide(&Question { peer: app, asked, about }, world.now), answer);
    }
}

#[test]
fn a_hold_alone_rescues_no_reader_that_began_beyond_the_end() {
    let mut world = guarded(true, false, false);
    let app = world.connect("app");
    world.show_start(0);
    world.list(&app, LATEST, 100);
    assert_eq!(world.guard_refusal(&app, 100), Answer::Pass);
    assert!(!world.is_rescued(&app));
}

#[test]
fn a_reset_that_retention_overtakes_is_held_although_its_first_refusal_passed() {
    let mut world = guarded(true, false, false);
    let (other, app) = (world.connect("other"), world.connect("app"));
    world.fetch(&other, 10, served(11..20, vec![marker(10), records(11..20)]));
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    world.list(&app, OffsetQuery::Earliest, 11);
    world.show_start(15);
    assert_eq!(world.guard_refusal(&app, 11), HELD);
}

#[test]
fn a_hold_at_the_offset_of_a_reset_stands_when_the_consumer_asks_again() {
    let mut world = guarded(true, false, false);
    let (member, other) = (world.owner("10.0.0.7", Some(9)), world.connect("other"));
    world.fetch(&other, 9, served(0..10, vec![marker(9)]));
    world.show_start(10);
    assert_eq!(world.guard_refusal(&member, 9), Answer::Pass);
    world.list(&member, OffsetQuery::Earliest, 10);
    world.show_start(40);
    for _ in 0..2 {
        assert_eq!(world.guard_refusal(&member, 10), HELD);
    }
}
