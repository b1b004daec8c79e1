//! `--rescue` for a reset that follows no error.

use super::*;

impl World {
    /// A member of "billing" had read 50 records when its topic was recreated. Gives its group and Fetch connections.
    pub(super) fn recreated_under_a_member(dry_run: bool, commits: bool) -> (Self, Arc<Peer>, Arc<Peer>) {
        let mut world = guarded(false, true, dry_run);
        world.create(1);
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", None);
        world.reset_to_earliest(&app, 0..50);
        if commits {
            world.commit(&member, "billing", Committer::Member, Some(50));
        }
        world.create(2);
        (world, member, app)
    }

    /// What sarama does with a commit, up to the question that resets it. Says whether that one is rescued.
    fn checks_commit_and_resets(&mut self, peer: &Arc<Peer>, log: Range<Offset>) -> bool {
        assert!(!self.is_rescued(peer));
        self.list(peer, LATEST, log.end);
        self.list(peer, OffsetQuery::Earliest, log.start);
        self.is_rescued(peer)
    }
}

#[test]
fn a_member_whose_commit_went_with_the_old_topic_starts_at_the_beginning() {
    let (mut world, member, app) = World::recreated_under_a_member(false, false);
    assert!(!world.is_rescued(&app), "a lag query");
    world.hand(&member, "billing", None);
    assert!(world.is_rescued(&app) && world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 0);
    assert!(!world.is_rescued(&app), "a lag query");
    world.read(&app, 0, 0..80);
    world.expect(&[(Recreated, Notice, 0..50)]);
    assert!(world.has_evidence(Recreated, "the guard turned its reset"));
    let tally = world.guard_tally();
    assert_eq!((world.finding(Recreated).records_saved, tally.records_saved, tally.records.len()), (80, 80, 1));

    world.hand(&member, "billing", None);
    assert!(!world.is_rescued(&app), "it would read the new topic twice");
}

#[test]
fn a_dry_run_lets_a_member_without_its_commit_skip() {
    let (mut world, member, app) = World::recreated_under_a_member(true, false);
    world.hand(&member, "billing", None);
    assert!(!world.is_rescued(&app));
    world.reset_to_latest(&app, 0..80);
    assert!(world.has_evidence(Recreated, "the guard would have turned its reset"));
    let tally = world.guard_tally();
    assert_eq!((tally.actions, tally.records_saved), ([0, 0, 0, 1, 0], 0));
}

#[test]
fn a_stopped_group_is_sent_to_the_beginning_only_if_it_would_have_resumed() {
    for (commits, days, is_rescued) in [(true, 1, true), (false, 1, false), (true, 8, false)] {
        let (mut world, member, app) = World::recreated_under_a_member(false, commits);
        world.close(&member);
        world.close(&app);
        world.wait(days * 24 * 60 * 60);
        world.restart(Unobserved::Restart);
        let (member, app) = (world.join("lib-2", "billing"), world.connect("lib-2"));
        world.hand(&member, "billing", None);
        assert_eq!(world.is_rescued(&app), is_rescued, "commits: {commits}, days: {days}");
    }
}

#[test]
fn others_by_the_same_name_are_left_alone_in_a_recreated_topic() {
    let (mut world, member, app) = World::recreated_under_a_member(false, true);
    let (newcomer, stranger, monitor) = (world.join("lib", "new"), world.connect("lib"), world.connect("lib"));
    world.list(&monitor, LATEST, 80);
    world.hand(&member, "billing", None);
    assert!(!world.is_rescued(&monitor) && !world.is_rescued(&newcomer));
    world.hand(&newcomer, "new", None);
    assert!(!world.is_rescued(&newcomer) && !world.is_rescued(&stranger));
    assert!(world.is_rescued(&app));
}

#[test]
fn a_member_that_may_have_read_the_new_topic_unseen_is_not_sent_back() {
    let (mut world, member, app) = World::recreated_under_a_member(false, true);
    world.blind(Unobserved::QueueFull);
    world.wait(5);
    world.hand(&member, "billing", None);
    assert!(!world.is_rescued(&app));
    assert_eq!(world.actions(GuardAction::Undecided), 1);
}

#[test]
fn a_reset_for_an_epoch_that_the_new_topic_never_had_is_rescued() {
    let (mut world, _, app) = World::recreated_under_a_member(false, false);
    let monitor = world.connect("lib");
    world.exchange(&app, Body::UnknownEpochs(vec![(TOPIC.into(), 0)]));
    assert!(!world.is_rescued(&monitor));
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 0);
    assert!(!world.is_rescued(&app));
    world.read(&app, 0, 0..80);
    world.expect(&[(Recreated, Notice, 0..50)]);
    assert_eq!(world.finding(Recreated).records_saved, 80);
}

#[test]
fn a_library_that_finds_its_commit_expired_by_itself_is_rescued() {
    for broker in [1, 2] {
        let mut world = guarded(false, true, false);
        let member = world.join("sarama", "billing");
        world.hand(&member, "billing", Some(10));
        let app = if broker == 1 { member } else { world.connect_to(broker, "sarama") };
        assert!(world.checks_commit_and_resets(&app, 40..100));
        world.list(&app, OffsetQuery::Rescued, 40);
        world.list(&app, OffsetQuery::Earliest, 40);
        assert!(!world.is_rescued(&app));
        world.read(&app, 40, 40..100);
        world.expect(&[(Expired, Loss, 10..40)]);
        assert!(world.has_evidence(Expired, "the guard turned its reset"));
    }
}

#[test]
fn other_questions_for_both_ends_are_left_alone() {
    let start = |commit| {
        let mut world = guarded(false, true, false);
        let app = world.join("lib", "billing");
        world.hand(&app, "billing", commit);
        (world, app)
    };
    for commit in [None, Some(40), Some(70)] {
        let (mut world, app) = start(commit);
        assert!(!world.checks_commit_and_resets(&app, 40..100), "{commit:?}");
    }
    let (mut world, app) = start(Some(10));
    assert!(world.checks_commit_and_resets(&app, 40..100));
    world.wait(3);
    assert!(!world.is_rescued(&app), "a monitor's next round");

    let (mut world, app) = start(Some(10));
    world.list(&app, OffsetQuery::Earliest, 40);
    assert!(!world.checks_commit_and_resets(&app, 40..100), "it begins with the start");
}

#[test]
fn a_group_that_commits_its_wish_for_the_end_gets_it_in_a_recreated_topic() {
    let (mut world, member, app) = World::recreated_under_a_member(false, true);
    world.close(&member);
    world.close(&app);
    let member = world.join("lib", "billing");
    world.commit(&member, "billing", Committer::Member, None);
    world.hand(&member, "billing", None);
    assert!(!world.is_rescued(&member));
}

#[test]
fn after_a_crash_a_group_is_sent_to_the_beginning_only_if_it_cannot_have_read_the_new_topic() {
    for (by_id, showed_before, is_rescued) in [(true, false, true), (true, true, false), (false, false, false)] {
        let mut world = guarded(false, true, false);
        world.create(1);
        world.topic_id = world.topic_id.filter(|_| by_id);
        let member = world.join("lib", "billing");
        world.read(&member, 0, 0..50);
        world.commit(&member, "billing", Committer::Member, Some(50));
        world.create(if showed_before { 2 } else { 1 });
        world.restart(Unobserved::Crash);
        world.create(2);
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", None);
        assert_eq!(world.is_rescued(&member), is_rescued, "by id: {by_id}, showed before: {showed_before}");
        assert_eq!(world.actions(GuardAction::Undecided), u64::from(!is_rescued));
    }
}

#[test]
fn a_rescue_that_went_to_a_deposed_leader_is_made_again_at_the_new_one() {
    let mut world = guarded(false, true, false);
    world.elect(1, 0);
    let member = world.owner("10.0.0.1", Some(10));
    assert!(world.checks_commit_and_resets(&member, 40..100));
    world.elect(2, 1);
    let moved = world.open(2, member.client.clone());
    assert!(world.is_rescued(&moved));
    world.list(&moved, OffsetQuery::Rescued, 40);
    assert!(!world.is_rescued(&moved), "a lag query");
}

#[test]
fn a_rescue_that_a_new_leader_has_failed_is_made_again() {
    let mut world = guarded(false, true, false);
    world.elect(1, 0);
    let member = world.owner("10.0.0.1", Some(10));
    assert!(world.checks_commit_and_resets(&member, 40..100));
    world.wait(3);
    world.elect(2, 1);
    let moved = world.open(2, member.client.clone());
    assert!(world.is_rescued(&moved));
    let namesake = world.open(2, member.client.clone());
    assert!(!world.is_rescued(&namesake));
    assert!(world.is_rescued(&moved), "it had no offset for an answer");
}

#[test]
fn a_check_of_a_commit_beyond_an_earlier_refusal_is_no_reset_after_a_rebalance() {
    for has_rebalanced in [true, false] {
        let mut world = guarded(false, true, false);
        let member = world.owner("10.0.0.1", Some(50));
        world.read(&member, 50, 0..60);
        world.refuse(&member, 10);
        if has_rebalanced {
            world.assign(&member, Vec::new());
            world.assign(&member, vec![0]);
        }
        world.hand(&member, "billing", Some(50));
        assert_eq!(world.is_rescued(&member), !has_rebalanced);
    }
}

#[test]
fn the_member_that_takes_over_from_a_diverted_one_is_rescued_although_it_asks_for_the_start_first() {
    let (mut world, member, app) = World::recreated_under_a_member(false, true);
    assert!(world.is_diverted(&app, 50));
    world.close(&member);
    let next = world.owner("10.0.0.2", None);
    world.list(&next, OffsetQuery::Earliest, 0);
    assert!(world.is_rescued(&next));
}

#[test]
fn sarama_is_rescued_although_an_election_comes_between_its_check_and_its_reset() {
    for was_refused in [false, true] {
        let mut world = guarded(false, true, false);
        world.elect(1, 0);
        let member = world.connect_with("sarama", 1, "lib");
        let member = world.join_on(member, "billing");
        world.hand(&member, "billing", Some(10));
        if was_refused {
            world.refuse(&member, 10);
            assert!(world.is_rescued(&member));
            world.list(&member, OffsetQuery::Rescued, 40);
        } else {
            world.list(&member, LATEST, 100);
        }
        world.list(&member, OffsetQuery::Earliest, 40);
        world.elect(2, 1);
        let moved = world.connect_with("sarama", 2, "lib");
        assert!(world.is_rescued(&moved), "{was_refused}");
    }
}

#[test]
fn sarama_is_rescued_after_it_has_backed_off_and_another_library_is_not() {
    for (library, is_rescued) in [("sarama", true), ("librdkafka", false)] {
        let mut world = guarded(false, true, false);
        let member = world.connect_with(library, 1, "lib");
        let member = world.join_on(member, "billing");
        world.hand(&member, "billing", Some(10));
        world.list(&member, LATEST, 100);
        world.list(&member, OffsetQuery::Earliest, 40);
        world.wait(3);
        assert_eq!(world.is_rescued(&member), is_rescued);
    }
}

#[test]
fn a_reset_that_the_guards_own_answer_has_caused_is_rescued_and_is_the_groups() {
    let mut world = guarded(false, true, false);
    let other = world.connect("other");
    world.read(&other, 0, 0..100);
    let member = world.owner("10.0.0.1", Some(50));
    let app = world.open(1, member.client.clone());
    world.list(&app, OffsetQuery::Rescued, 0);
    world.list(&app, OffsetQuery::Earliest, 0);
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 0);
    world.read(&app, 0, 0..100);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_rescue_is_not_repeated_at_a_new_leader_once_the_group_has_been_served() {
    let mut world = guarded(false, true, false);
    world.elect(1, 0);
    let first = world.owner("10.0.0.1", Some(10));
    world.refuse(&first, 10);
    assert!(world.is_rescued(&first));
    world.elect(2, 1);
    world.assign(&first, Vec::new());
    let next = world.owner("10.0.0.2", Some(10));
    world.reset_to_earliest(&next, 40..100);
    let moved = world.open(2, first.client.clone());
    assert!(!world.is_rescued(&moved));
}
