//! The partition goes to another member or another leader while a consumer is in trouble.

use crate::*;

/// The owner loses the partition while its Fetch is on its way. Gives the time at which that was sent.
fn revoke_during_fetch(world: &mut World, owner: &Arc<Peer>) -> Time {
    let asked = world.now + Duration::from_micros(900);
    world.wait(1);
    world.assign(owner, Vec::new());
    asked
}

/// The owner has no commit and stands at 10. Its Fetch is on its way when the next owner asks where to begin.
fn handed_over(next_start: Offset) -> (World, Arc<Peer>, Arc<Peer>, Time) {
    let mut world = World::new();
    let first = world.owner("10.0.0.1", None);
    world.reset_to_earliest(&first, 0..10);
    let asked = revoke_during_fetch(&mut world, &first);
    let next = world.owner("10.0.0.2", None);
    world.list(&next, OffsetQuery::Earliest, next_start);
    (world, first, next, asked)
}

#[test]
fn the_last_owners_refusal_makes_a_loss_of_what_the_next_begins_beyond() {
    for comes_first in [true, false] {
        let (mut world, first, next, asked) = handed_over(40);
        if comes_first {
            world.fetch_since(asked, &first, 10, FetchOutcome::OutOfRange);
        }
        world.read(&next, 40, 40..100);
        if !comes_first {
            assert_eq!(world.standing(), [(Expired, Suspect, 10..40)]);
            world.fetch_since(asked, &first, 10, FetchOutcome::OutOfRange);
        }
        world.expect(&[(Expired, Loss, 10..40)]);
    }
}

#[test]
fn the_last_owners_refusal_is_no_loss_where_the_next_was_sent_below_it() {
    let (mut world, first, next, asked) = handed_over(0);
    world.fetch_since(asked, &first, 10, FetchOutcome::OutOfRange);
    world.expire_below(40);
    world.read(&next, 0, 0..100);
    assert_eq!(world.lost, 0);
}

#[test]
fn the_last_owners_late_answer_does_not_move_the_group_back() {
    let (mut world, first, next, asked) = handed_over(0);
    world.read(&next, 0, 0..50);
    world.fetch_since(asked, &first, 10, served(0..20, vec![records(10..20)]));
    let view = world.survey().consumers.remove(0);
    assert_eq!((view.position, &*view.client_host), (50, "10.0.0.2"));
}

#[test]
fn a_stranded_member_that_seeks_at_the_new_leader_loses_no_more() {
    let mut world = World::new();
    world.elect(1, 0);
    let member = world.owner("10.0.0.1", Some(10));
    world.refuse(&member, 10);
    world.elect(2, 1);
    world.fetch(&member, 50, FetchOutcome::Failed);
    let moved = world.open(2, member.client.clone());
    world.read(&moved, 50, 40..100);
    world.wait(11);
    world.read(&moved, 100, 90..100);
    world.wait(11);
    assert_eq!(world.standing(), [(Expired, Loss, 10..40), (Jump, Suspect, 40..50)]);
    assert_eq!(world.groups_of_findings(), ["billing", "billing"]);
}

#[test]
fn a_named_reader_that_follows_its_leader_does_not_pass_for_two_tasks() {
    let rule = ConsumerRule {
        client_id: Some(Glob::new("job").unwrap().compile_matcher()),
        name: Some("ingest".into()),
        ..ConsumerRule::default()
    };
    let mut world = World::with(Settings { consumers: vec![rule], ..Settings::default() });
    world.elect(1, 0);
    let (old, new) = (world.connect("job"), world.connect_to(2, "job"));
    world.read(&old, 0, 0..100);
    world.elect(2, 1);
    world.fetch(&old, 100, FetchOutcome::Failed);
    world.refuse(&new, 10);
    world.reset_to_latest(&new, 40..100);
    world.expect(&[(Expired, Loss, 10..40), (ResetSkip, Loss, 40..100)]);
}

#[test]
fn a_member_that_reconnects_and_seeks_back_still_reads_for_its_group() {
    let mut world = World::new();
    let member = world.owner("10.0.0.1", Some(50));
    let [first, second] = [1, 1].map(|broker| world.open(broker, member.client.clone()));
    world.read(&first, 50, 0..60);
    world.close(&first);
    world.read(&second, 10, 0..60);
    assert_eq!(world.survey().consumers.iter().map(|view| &*view.consumer).collect::<Vec<_>>(), ["billing"]);
}

#[test]
fn a_reset_that_is_refused_at_two_leaders_is_one_readers() {
    let mut world = World::new();
    world.elect(1, 0);
    let member = world.owner("10.0.0.1", Some(10));
    let [first, second, third] = [1, 2, 1].map(|broker| world.open(broker, member.client.clone()));
    world.refuse(&first, 10);
    world.list(&first, LATEST, 50);
    world.elect(2, 1);
    world.refuse(&second, 50);
    world.elect(1, 2);
    world.reset_to_earliest(&third, 60..100);
    world.wait(11);
    assert!(world.findings.values().all(|found| found.withdrawn || found.verdict == Loss), "{:?}", world.standing());
    assert_eq!(world.lost, 50);
}

#[test]
fn a_last_owners_first_answer_is_its_groups_although_the_next_has_its_client_id() {
    let mut world = World::new();
    let last = world.owner("10.0.0.7", Some(10));
    let (late, asked) = (world.connect("lib"), world.now);
    world.assign(&last, vec![]);
    let next = world.owner("10.0.0.7", Some(10));
    world.refuse(&next, 10);
    world.reset_to_earliest(&next, 40..100);
    world.fetch_since(asked, &late, 10, FetchOutcome::OutOfRange);
    world.wait(11);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn a_member_that_pauses_after_its_reset_is_known_on_its_next_connection() {
    let mut world = World::new();
    let (_member, asker) = (world.owner("10.0.0.7", None), world.connect("lib"));
    world.list(&asker, LATEST, 30);
    world.close(&asker);
    world.wait(90);
    let app = world.connect("lib");
    world.read(&app, 30, 0..40);
    assert_eq!(world.group_of_last_reader(), "billing");
}

#[test]
fn a_last_owners_late_answer_does_not_hide_the_next_owners_reset() {
    let mut world = World::new();
    let last = world.owner("10.0.0.7", Some(15));
    world.read(&last, 15, 0..20);
    let (next, asked) = (world.connect_from("10.0.0.8", "lib"), world.now);
    world.assign(&last, vec![]);
    world.assign(&next, vec![0]);
    world.fetch_since(asked, &last, 20, served(18..20, Vec::new()));
    world.hand(&next, "billing", Some(15));
    world.list(&next, OffsetQuery::Earliest, 18);
    world.reset_to_latest(&next, 18..100);
    world.expect(&[(Expired, Loss, 15..18), (ResetSkip, Loss, 18..100)]);
}

#[test]
fn the_last_owners_refusal_below_where_the_group_stood_is_a_loss_unless_it_may_mean_the_oldest() {
    for (offset, verdict) in [(5, Loss), (0, Suspect)] {
        let mut world = World::new();
        let first = world.owner("10.0.0.1", None);
        world.list(&first, LATEST, 8);
        world.read(&first, 8, 0..10);
        let asked = revoke_during_fetch(&mut world, &first);
        let next = world.owner("10.0.0.2", None);
        world.reset_to_earliest(&next, 40..100);
        world.fetch_since(asked, &first, offset, FetchOutcome::OutOfRange);
        world.wait(11);
        assert_eq!(world.standing(), [(Expired, verdict, offset..40)]);
    }
}

#[test]
fn a_late_refusal_is_the_last_owners_although_the_next_reads_on_an_old_connection() {
    let mut world = World::new();
    let next = world.owner("10.0.0.2", Some(0));
    world.read(&next, 0, 0..10);
    world.assign(&next, Vec::new());
    let last = world.owner("10.0.0.1", Some(10));
    let asked = world.now;
    world.assign(&last, Vec::new());
    world.assign(&next, vec![0]);
    world.read(&next, 10, 0..50);
    world.fetch_since(asked, &last, 10, FetchOutcome::OutOfRange);
    world.expire_below(60);
    world.wait(11);
    assert_eq!(world.standing(), []);
}

#[test]
fn the_last_owners_refusal_counts_although_the_next_has_committed_its_reset() {
    let (mut world, first, next, asked) = handed_over(40);
    world.commit(&next, "billing", Committer::Member, Some(40));
    world.show_start(40);
    world.fetch_since(asked, &first, 10, FetchOutcome::OutOfRange);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn the_last_owners_refusal_states_the_part_beyond_a_commit_that_has_gone() {
    let mut world = World::new();
    let first = world.owner("10.0.0.1", Some(5));
    world.refuse(&first, 5);
    world.commit(&first, "billing", Committer::Member, None);
    world.reset_to_earliest(&first, 10..10);
    let asked = revoke_during_fetch(&mut world, &first);
    let next = world.owner("10.0.0.2", None);
    world.reset_to_earliest(&next, 40..100);
    world.fetch_since(asked, &first, 10, FetchOutcome::OutOfRange);
    world.wait(11);
    assert_eq!((world.standing().iter().all(|found| found.1 == Loss), world.lost), (true, 35));
}

#[test]
fn a_first_fetch_that_outlasts_two_rebalances_is_still_its_groups() {
    let mut world = World::new();
    let first = world.owner("10.0.0.1", None);
    let app = world.connect_from("10.0.0.1", "lib");
    world.list(&app, LATEST, 10);
    let asked = revoke_during_fetch(&mut world, &first);
    let second = world.owner("10.0.0.2", None);
    world.assign(&second, Vec::new());
    world.owner("10.0.0.3", None);
    world.show_start(40);
    world.fetch_since(asked, &app, 10, FetchOutcome::OutOfRange);
    world.wait(11);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}

#[test]
fn the_last_owners_late_answer_does_not_take_the_group_from_a_next_owner_that_was_refused() {
    let mut world = World::new();
    let first = world.owner("10.0.0.1", Some(10));
    let asked = revoke_during_fetch(&mut world, &first);
    let next = world.owner("10.0.0.2", Some(10));
    let app = world.open(1, next.client.clone());
    world.refuse(&app, 10);
    world.close(&app);
    world.fetch_since(asked, &first, 10, served(0..50, Vec::new()));
    let app = world.open(1, next.client.clone());
    world.refuse(&app, 10);
    world.expire_below(40);
    assert_eq!(world.groups_of_findings(), ["billing"]);
}
