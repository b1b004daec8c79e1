//! Something else happens between a refusal and the Fetch that settles it: a delay, an election, another member.

use crate::*;

#[test]
fn a_loss_ends_where_its_consumer_was_sent_however_late_the_log_start_shows() {
    for seconds in [1, 120] {
        let mut world = World::new();
        let app = world.connect("app");
        world.refuse(&app, 10);
        world.list(&app, LATEST, 45);
        world.wait(seconds);
        world.show_start(76);
        world.expect(&[(Expired, Loss, 10..45)]);
    }
}

#[test]
fn an_expired_commit_is_a_loss_although_another_member_has_had_the_partition_since_the_refusal() {
    let mut world = World::new();
    let refused = world.join("lib", "billing");
    world.refuse(&refused, 10);
    world.show_start(20);
    let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
    world.join_on(member.clone(), "billing");
    world.read(&reader, 70, 20..100);
    world.close(&reader);
    world.hand(&member, "billing", Some(10));
    world.reset_to_earliest(&member, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_high_watermark_that_dips_after_an_election_takes_nothing_from_what_a_group_has_processed() {
    let mut world = World::new();
    world.elect(1, 0);
    let (member, admin) = (world.join("lib", "billing"), world.connect("admin"));
    world.read(&member, 0, 0..100);
    world.commit(&member, "billing", Committer::Member, Some(100));
    world.close(&member);
    world.commit(&admin, "billing", Committer::NonMember, Some(10));
    world.elect(2, 1);
    let (other, member) = (world.connect_to(2, "other"), world.connect_to(2, "lib"));
    world.fetch(&other, 100, served(0..90, Vec::new()));
    world.fetch(&other, 100, served(100..100, Vec::new()));
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(10));
    world.refuse(&member, 10);
    world.expect(&[(Rewind, Notice, 10..100)]);
}

#[test]
fn a_former_leaders_log_start_counts_after_a_restart() {
    let mut world = World::new();
    world.elect(1, 0);
    let other = world.connect("other");
    world.read(&other, 50, 40..100);
    world.restart(Unobserved::Restart);
    world.elect(2, 1);
    let app = world.connect_to(2, "app");
    world.refuse(&app, 10);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_group_that_has_left_relieves_nobody_by_its_client_id() {
    let mut world = World::new();
    let (app, member) = (world.connect("lib"), world.connect_from("10.0.0.8", "lib"));
    world.refuse(&app, 10);
    world.show_start(40);
    world.join_on(member.clone(), "unrelated");
    world.read(&member, 90, 40..100);
    world.close(&member);
    world.wait(3600);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..60)]);
}

#[test]
fn a_refused_member_that_comes_back_at_another_members_commit_has_lost_no_more() {
    for commit in [60, 100] {
        let mut world = World::new();
        let refused = world.join("lib", "billing");
        world.refuse(&refused, 10);
        world.show_start(40);
        let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
        world.join_on(member.clone(), "billing");
        world.read(&reader, 40, 40..commit);
        world.close(&reader);
        world.commit(&member, "billing", Committer::Member, Some(commit));
        world.show_start(60);
        world.hand(&refused, "billing", Some(commit));
        world.list(&refused, LATEST, 100);
        world.read(&refused, commit, 60..100);
        world.expect(&[(Expired, Loss, 10..40)]);
    }
}

#[test]
fn a_commit_that_a_new_run_has_read_up_to_ends_the_groups_refusal() {
    let mut world = World::new();
    let refused = world.join("lib", "billing");
    world.refuse(&refused, 10);
    let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
    world.join_on(member.clone(), "billing");
    world.read(&reader, 40, 40..60);
    world.close(&reader);
    world.commit(&member, "billing", Committer::Member, Some(60));
    world.reset_to_latest(&refused, 50..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn where_a_refused_consumer_was_sent_is_saved_at_once() {
    for (asker, is_urgent) in [("app", true), ("monitor", false)] {
        let mut world = World::new();
        let (app, asker) = (world.connect("app"), world.connect(asker));
        world.refuse(&app, 10);
        world.ledger.take_checkpoint_wish();
        world.list(&asker, LATEST, 50);
        assert_eq!(world.ledger.take_checkpoint_wish(), is_urgent);
    }
}

#[test]
fn a_landing_that_was_committed_is_a_skip_although_a_members_namesake_reads() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.refuse(&member, 10);
    let other = world.connect_from("10.0.0.8", "lib");
    world.join_on(other.clone(), "billing");
    let tail = world.connect_from("10.0.0.8", "lib");
    world.read(&tail, 90, 40..100);
    world.list(&member, LATEST, 100);
    world.commit(&member, "billing", Committer::Member, Some(100));
    world.join_on(member.clone(), "billing");
    world.hand(&member, "billing", Some(100));
    world.read(&member, 100, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_refused_member_that_is_handed_a_commit_which_another_made_unseen_has_lost_no_more() {
    let mut world = World::new();
    let refused = world.join("lib", "billing");
    world.refuse(&refused, 10);
    let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
    world.join_on(member, "billing");
    world.read(&reader, 40, 40..100);
    world.hand(&refused, "billing", Some(100));
    world.reset_to_latest(&refused, 60..100);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_commit_that_is_handed_out_after_a_clean_restart_leaves_the_refusal_in_the_evidence() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.refuse(&member, 10);
    world.restart(Unobserved::Restart);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    world.reset_to_latest(&member, 40..100);
    assert!(world.finding(ResetSkip).evidence.iter().any(|line| line.contains("OFFSET_OUT_OF_RANGE")));
}

#[test]
fn an_answer_at_the_refused_offset_does_not_bound_the_loss() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.list(&app, LATEST, 10);
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_later_answer_to_a_refused_consumer_outlives_a_restart() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    let query = OffsetQuery::Latest(Isolation::ReadCommitted);
    world.list(&app, query, 10);
    world.save();
    world.list(&app, query, 50);
    world.restart(Unobserved::Restart);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..50)]);
}

#[test]
fn a_member_whose_group_has_read_since_it_was_handed_its_commit_is_not_stranded() {
    let mut world = World::new();
    let (member, other) = (world.join("lib", "billing"), world.join("other", "billing"));
    world.read(&other, 40, 40..50);
    world.hand(&member, "billing", Some(10));
    world.read(&other, 50, 40..60);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_member_whose_commit_is_in_the_log_is_not_stranded_by_anothers_grace() {
    let mut world = World::new();
    let (billing, shipping) = (world.join("one", "billing"), world.join("other", "shipping"));
    world.show_start(40);
    world.hand(&billing, "billing", Some(10));
    world.wait(10);
    world.hand(&shipping, "shipping", Some(20));
    world.wait(6);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_member_whose_group_has_reconnected_since_is_not_stranded_at_its_commit() {
    let mut world = World::new();
    let (member, other) = (world.join("lib", "billing"), world.join("other", "billing"));
    world.read(&other, 20, 0..30);
    world.hand(&member, "billing", Some(10));
    let again = world.join("other", "billing");
    world.read(&again, 30, 25..30);
    world.wait(20);
    world.expect(&[]);
}

#[test]
fn a_refused_member_is_relieved_only_by_its_own_group() {
    for (group, to) in [("billing", 40), ("shipping", 60)] {
        let mut world = World::new();
        let (refused, other) = (world.join("lib", "billing"), world.join("other", group));
        world.refuse(&refused, 10);
        world.read(&other, 40, 40..100);
        world.show_start(60);
        world.expect(&[(Expired, Loss, 10..to)]);
    }
}

#[test]
fn a_member_that_is_handed_the_offset_that_it_was_refused_skips_from_there_whoever_has_read_meanwhile() {
    let mut world = World::new();
    let refused = world.join("lib", "billing");
    world.refuse(&refused, 50);
    let (member, reader) = (world.connect_from("10.0.0.8", "lib"), world.connect_from("10.0.0.8", "lib"));
    world.join_on(member, "billing");
    world.fetch(&reader, 0, served(0..100, vec![records(0..20)]));
    world.hand(&refused, "billing", Some(50));
    world.reset_to_latest(&refused, 0..100);
    world.expect(&[(ResetSkip, Loss, 50..100)]);
}

#[test]
fn a_reset_by_timestamp_beyond_the_known_end_that_is_refused_too_has_passed_nothing_recoverable() {
    let mut world = World::new();
    let app = world.connect("app");
    world.refuse(&app, 10);
    world.show_start(40);
    world.list(&app, OffsetQuery::Other, 50);
    world.refuse(&app, 50);
    world.show_start(60);
    world.expect(&[(Expired, Loss, 10..50), (Expired, Loss, 50..60)]);
}

#[test]
fn a_reset_that_only_a_commit_shows_is_split_once_the_log_start_shows() {
    let mut world = World::new();
    let app = world.join("app", "billing");
    world.hand(&app, "billing", Some(10));
    world.refuse(&app, 10);
    world.list(&app, LATEST, 100);
    world.commit(&app, "billing", Committer::Member, Some(100));
    assert!(world.standing().iter().all(|(_, verdict, _)| *verdict != Loss));
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_tail_that_asks_again_for_its_guess_has_lost_nothing() {
    let mut world = World::new();
    let tail = world.connect("tail");
    world.list(&tail, LATEST, 100);
    world.refuse(&tail, 10);
    world.refuse(&tail, 10);
    world.show_start(40);
    world.expect(&[(Expired, Suspect, 10..40)]);
}

#[test]
fn a_member_that_has_committed_its_reset_is_known_on_a_new_connection() {
    let (mut world, member) = handed_an_expired_commit();
    world.refuse(&member, 10);
    let fetcher = world.connect("lib");
    world.list(&fetcher, OffsetQuery::Earliest, 40);
    world.commit(&member, "billing", Committer::Member, Some(40));
    world.refuse(&fetcher, 40);
    world.show_start(70);
    world.expect(&[(Expired, Loss, 10..40), (Expired, Loss, 40..70)]);
    assert_eq!(world.groups_of_findings(), ["billing"; 2]);
}
