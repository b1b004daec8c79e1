//! A member with a commit below the log start, whose first Fetch has been sent but not yet accounted for.

use super::*;

#[test]
fn a_member_that_was_sent_to_a_follower_with_its_commit_is_judged_by_the_answer_there() {
    for (offset, findings) in [(10, 0), (11, 1)] {
        let mut world = World::new();
        world.elect(1, 0);
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(10));
        world.fetch(
            &app,
            offset,
            FetchOutcome::Redirected { log_start: Some(0), high_watermark: Some(50), replica: 2 },
        );
        world.show_start(40);
        world.wait(20);
        world.expect(&[(Expired, Loss, 10..40)][..findings]);
    }
}

#[test]
fn a_redirect_speaks_only_for_the_member_that_may_have_sent_its_fetch() {
    for (client_id, group, was_sent_earlier) in
        [("other", None, false), ("lib", Some("audit"), false), ("lib", None, true)]
    {
        let mut world = World::new();
        world.elect(1, 0);
        let (member, earlier) = (world.join("lib", "billing"), world.now);
        let fetcher = match group {
            Some(group) => world.join(client_id, group),
            None => world.connect(client_id),
        };
        world.wait(1);
        world.hand(&member, "billing", Some(10));
        let redirect = FetchOutcome::Redirected { log_start: Some(0), high_watermark: Some(50), replica: 2 };
        world.fetch_since(if was_sent_earlier { earlier } else { world.now }, &fetcher, 10, redirect);
        world.show_start(40);
        world.wait(20);
        world.expect(&[(Expired, Loss, 10..40)]);
    }
}

#[test]
fn a_member_that_the_old_topic_served_at_its_commit_is_not_stranded_in_the_new() {
    for by_id in [false, true] {
        let mut world = World::new();
        world.create(1);
        let old_id = world.topic_id.filter(|_| by_id);
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        let asked = world.now;
        world.wait(1);
        world.create(2);
        world.topic_id = old_id;
        world.fetch_since(asked, &member, 10, served(0..50, vec![records(10..50)]));
        world.show_start(40);
        world.wait(20);
        world.expect(&[]);
    }
}

#[test]
fn a_member_is_no_longer_stranded_once_a_slow_answer_has_brought_what_it_was_said_to_have_lost() {
    for (was_on_its_way, offset, served_to, findings) in
        [(true, 10, 11, 0), (true, 10, 10, 1), (false, 10, 11, 1), (true, 0, 11, 1)]
    {
        let mut world = World::new();
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(10));
        let handed_at = world.now;
        world.show_start(40);
        world.wait(20);
        world.expect(&[(Expired, Loss, 10..40)]);
        let spans = (served_to > offset).then(|| records(offset..served_to)).into_iter().collect();
        world.fetch_since(if was_on_its_way { handed_at } else { world.now }, &app, offset, served(0..50, spans));
        world.expect(&[(Expired, Loss, 10..40)][..findings]);
    }
}

#[test]
fn what_a_slow_answer_has_not_brought_is_lost_from_where_it_ends() {
    let mut world = World::new();
    let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
    world.hand(&member, "billing", Some(10));
    let asked = world.now;
    world.show_start(40);
    world.wait(20);
    world.fetch_since(asked, &app, 10, served(0..50, vec![records(10..20)]));
    world.refuse(&app, 20);
    world.reset_to_earliest(&app, 40..50);
    world.expect(&[(Expired, Loss, 20..40)]);
}

#[test]
fn a_slow_answer_from_above_a_rewound_commit_withdraws_the_loss_too() {
    for (served_to, is_withdrawn) in [(12, true), (11, false)] {
        let mut world = World::new();
        let (earlier, tool) = (world.join("lib", "billing"), world.connect("tool"));
        world.commit(&earlier, "billing", Committer::Member, Some(11));
        world.close(&earlier);
        world.commit(&tool, "billing", Committer::NonMember, Some(6));
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        world.hand(&member, "billing", Some(6));
        world.list(&app, OffsetQuery::Earliest, 8);
        let asked = world.now;
        world.show_start(40);
        world.wait(20);
        world.expect(&[(Expired, Loss, 11..40), (Rewind, Notice, 6..11)]);
        world.fetch_since(asked, &app, 8, served(8..50, vec![records(8..served_to)]));
        assert_eq!(world.findings.values().any(|found| found.kind == Expired && found.withdrawn), is_withdrawn);
    }
}

#[test]
fn a_stranded_member_that_resets_to_where_its_connection_stood_has_gone_on() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..7);
    world.commit(&member, "billing", Committer::Member, Some(5));
    world.hand(&member, "billing", Some(5));
    world.list(&member, LATEST, 25);
    world.list(&member, OffsetQuery::Earliest, 7);
    world.wait(20);
    world.expect(&[(Expired, Loss, 5..7)]);
    world.read(&member, 7, 7..25);
    world.commit(&member, "billing", Committer::Member, Some(25));
    world.close(&member);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(25));
    world.read(&member, 25, 25..30);
    world.expect(&[(Expired, Loss, 5..7)]);
}

#[test]
fn a_last_fetch_of_the_member_before_is_not_the_reset_of_the_stranded_one() {
    for client_id in ["next", "lib"] {
        let mut world = World::new();
        let stalled = world.join("lib", "billing");
        world.hand(&stalled, "billing", Some(0));
        world.read(&stalled, 0, 0..25);
        world.commit(&stalled, "billing", Committer::Member, Some(5));
        let next = world.join(client_id, "billing");
        world.hand(&next, "billing", Some(5));
        world.list(&next, LATEST, 25);
        world.list(&next, OffsetQuery::Earliest, 7);
        world.wait(20);
        world.read(&stalled, 25, 7..25);
        world.expect(&[(Expired, Loss, 5..7)]);
    }
}

#[test]
fn a_slow_answer_to_the_members_own_fetch_withdraws_the_loss_if_it_began_no_later() {
    for (offset, findings) in [(5, 0), (10, 0), (11, 1)] {
        let mut world = World::new();
        let member = world.join("lib", "billing");
        world.hand(&member, "billing", Some(10));
        let asked = world.now;
        world.show_start(40);
        world.wait(20);
        world.fetch_since(asked, &member, offset, served(0..50, vec![records(offset..50)]));
        let standing = world.findings.values().filter(|found| found.kind == Expired && !found.withdrawn);
        assert_eq!(standing.count(), findings, "from {offset}");
    }
}

#[test]
fn a_fetch_that_goes_on_at_an_offset_that_it_was_not_given_is_no_reset() {
    let mut world = World::new();
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(0));
    world.read(&member, 0, 0..9);
    world.commit(&member, "billing", Committer::Member, Some(5));
    world.hand(&member, "billing", Some(5));
    world.list(&member, LATEST, 25);
    world.show_start(7);
    world.wait(20);
    world.read(&member, 9, 7..25);
    world.expect(&[(Expired, Loss, 5..7)]);
}
