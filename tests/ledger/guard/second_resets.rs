//! `--rescue` for a group that resets again before it has a commit in the recreated topic.

use super::*;

impl World {
    /// The member has been sent to the start of the recreated topic, and has been served 80 records there.
    fn rescued_and_served(commits: bool) -> (Self, Arc<Peer>, Arc<Peer>) {
        let (mut world, member, app) = World::recreated_under_a_member(false, commits);
        assert!(world.restarts_at_the_beginning(&member, &app));
        world.read(&app, 0, 0..80);
        (world, member, app)
    }

    fn reassign(&mut self, member: &Arc<Peer>) {
        self.exchange(
            member,
            Body::Membership(Membership {
                assignment: Some(Vec::new()),
                ..Membership::new("billing".into(), "m".into(), Step::Stays)
            }),
        );
    }

    /// The member is told of no commit, and asks for the end on `app`.
    fn restarts_at_the_beginning(&mut self, member: &Arc<Peer>, app: &Arc<Peer>) -> bool {
        self.hand(member, "billing", None);
        let is_rescued = self.is_rescued(app);
        if is_rescued {
            assert!(self.is_rescued(app), "it got no answer, and asks again");
            self.list(app, OffsetQuery::Rescued, 0);
        }
        is_rescued
    }
}

#[test]
fn a_rescued_group_is_rescued_after_each_rebalance_until_it_commits() {
    let (mut world, member, app) = World::rescued_and_served(true);
    world.reassign(&member);
    assert!(world.restarts_at_the_beginning(&member, &app));
    world.read(&app, 0, 0..80);
    world.close(&member);
    world.close(&app);
    world.wait(3600);
    let (member, app) = (world.join("lib-2", "billing"), world.connect("lib-2"));
    assert!(world.restarts_at_the_beginning(&member, &app));
    world.read(&app, 0, 0..80);
    world.expect(&[(Recreated, Notice, 0..50)]);
    assert_eq!(world.actions(GuardAction::Rescue), 3);

    world.commit(&member, "billing", Committer::Member, Some(80));
    world.reassign(&member);
    assert!(!world.restarts_at_the_beginning(&member, &app), "somebody has deleted that commit");
}

#[test]
fn a_group_that_never_commits_or_was_long_away_starts_at_the_end_after_its_rescue() {
    for (commits, days) in [(false, 0), (true, 8)] {
        let (mut world, member, app) = World::rescued_and_served(commits);
        world.wait(days * 24 * 60 * 60);
        world.reassign(&member);
        assert!(!world.restarts_at_the_beginning(&member, &app), "commits: {commits}");
    }
}

#[test]
fn a_rescued_member_that_asks_for_its_commit_and_the_end_while_it_reads_is_told_its_lag() {
    let (mut world, member, app) = World::rescued_and_served(true);
    assert!(!world.restarts_at_the_beginning(&member, &app), "no rebalance");
    world.reassign(&member);
    world.read(&app, 80, 0..80);
    assert!(!world.restarts_at_the_beginning(&member, &app), "it has kept the partition");
    world.reassign(&member);
    world.wait(61);
    assert!(!world.restarts_at_the_beginning(&member, &app), "it idles in a fetch session");
}

#[test]
fn a_new_group_beside_a_rescued_one_starts_at_the_end() {
    let (mut world, member, _) = World::rescued_and_served(true);
    world.reassign(&member);
    let newcomer = world.join("lib", "new");
    world.hand(&newcomer, "new", None);
    assert!(!world.is_rescued(&newcomer));
}

#[test]
fn a_rescued_group_that_may_have_chosen_the_end_unseen_is_left_alone() {
    let (mut world, member, app) = World::rescued_and_served(true);
    world.blind(Unobserved::QueueFull);
    world.wait(5);
    world.reassign(&member);
    assert!(!world.restarts_at_the_beginning(&member, &app));
    assert_eq!(world.actions(GuardAction::Undecided), 1);
}

#[test]
fn a_negative_commit_that_follows_a_diversion_is_no_wish_for_the_end() {
    let (mut world, member, app) = World::recreated_under_a_member(false, true);
    assert!(world.is_diverted(&app, 50));
    world.refuse(&app, 50);
    world.commit(&member, "billing", Committer::Member, None);
    assert!(world.restarts_at_the_beginning(&member, &member));
    world.read(&app, 0, 0..80);
    world.reassign(&member);
    assert!(world.restarts_at_the_beginning(&member, &member));
}

#[test]
fn a_group_that_is_back_within_a_week_of_its_rescue_is_rescued_again() {
    let (mut world, member, app) = World::rescued_and_served(true);
    world.wait(6 * 24 * 60 * 60);
    world.reassign(&member);
    assert!(world.restarts_at_the_beginning(&member, &app));
}

#[test]
fn a_tail_that_starts_at_the_end_does_not_choose_for_a_rescued_group() {
    let (mut world, member, app) = World::rescued_and_served(true);
    let tail = world.connect("tail");
    world.reset_to_latest(&tail, 0..200);
    world.reassign(&member);
    assert!(world.restarts_at_the_beginning(&member, &app));
}
