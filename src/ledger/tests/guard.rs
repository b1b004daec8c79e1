//! Holds and rescues.

use super::*;

const HELD: Answer = Answer::ErrorCode(29);
const LATEST: OffsetQuery = OffsetQuery::Latest(Isolation::ReadUncommitted);

fn guarded(hold: bool, rescue: bool, dry_run: bool) -> World {
    let topics = |is_on: bool| if is_on { globs(TOPIC) } else { GlobSet::empty() };
    let guard = GuardSettings { hold: topics(hold), rescue: topics(rescue), fatal: globs("mirror*"), dry_run };
    World::with(Settings { guard, ..Settings::default() })
}

impl World {
    fn ask(&mut self, peer: &Arc<Peer>, about: Subject) -> Answer {
        self.ledger.decide(&Question { peer: peer.clone(), asked: self.now, about }, self.now)
    }

    fn request(&self, offset: Offset) -> Arc<FetchRequest> {
        let Fetch { isolation, session, leader_only, asked, forgotten, .. } =
            self.fetch_body(Session::Full { closes: None }, Some(offset), None);
        Arc::new(FetchRequest { isolation, session, leader_only, asked, forgotten })
    }

    fn is_diverted(&mut self, peer: &Arc<Peer>, offset: Offset) -> bool {
        self.ask(peer, Subject::Fetch(self.request(offset))) != Answer::Pass
    }

    /// What the client gets for a Fetch that the broker refuses.
    fn guard_refusal(&mut self, peer: &Arc<Peer>, offset: Offset) -> Answer {
        let answer =
            self.ask(peer, Subject::OutOfRange { request: self.request(offset), topic: self.topic(), partition: 0 });
        self.refuse(peer, offset);
        answer
    }

    fn is_rescued(&mut self, peer: &Arc<Peer>) -> bool {
        self.ask(peer, Subject::ListOffsets(vec![(TOPIC.into(), 0, LATEST)])) != Answer::Pass
    }

    fn actions(&mut self, action: GuardAction) -> u64 {
        self.ledger.take_guard_tally().actions[action as usize]
    }
}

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
    for (app, offset) in [(&on_marker, 5), (&oldest, 0), (&at_follower, 3)] {
        assert_eq!(world.guard_refusal(app, offset), Answer::Pass);
    }
    let on_record = world.connect("d");
    assert_eq!(world.guard_refusal(&on_record, 4), HELD);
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
fn a_library_that_skips_by_itself_is_held_where_it_lands() {
    let mut world = guarded(true, false, false);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    let mut app = member;
    for _ in 0..2 {
        app = world.connect_to(2, "lib");
        world.list(&app, OffsetQuery::Earliest, 40);
        world.list(&app, LATEST, 100);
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
fn a_reset_to_latest_is_rescued_and_a_lag_query_is_not() {
    let mut world = guarded(false, true, false);
    let (app, monitor) = (world.connect("rdkafka"), world.connect("rdkafka"));
    assert!(!world.is_rescued(&app));
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(!world.is_rescued(&monitor));
    let with_another_partition = vec![(TOPIC.into(), 0, LATEST), (TOPIC.into(), 1, LATEST)];
    assert_eq!(world.ask(&app, Subject::ListOffsets(with_another_partition)), Answer::Pass);
    assert!(world.is_rescued(&app));
    world.list(&app, OffsetQuery::Rescued, 40);
    assert!(!world.is_rescued(&app));
    world.read(&app, 40, 40..100);
    world.expect(&[(Expired, Loss, 10..40)]);
    assert_eq!((world.finding(Expired).records_saved, world.ledger.take_guard_tally().records_saved), (60, 60));
}

#[test]
fn a_rescue_does_not_loop_on_unreachable_records() {
    let mut world = guarded(false, true, false);
    let app = world.connect("app");
    for is_first in [true, false] {
        world.fetch(&app, 0, served(0..300, vec![records(0..100)]));
        world.refuse(&app, 100);
        assert_eq!(world.is_rescued(&app), is_first);
        world.list(&app, OffsetQuery::Rescued, 0);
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
fn a_dry_run_records_once_and_edits_nothing() {
    let mut world = guarded(true, true, true);
    let app = world.connect("app");
    for _ in 0..2 {
        assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
        assert!(!world.is_rescued(&app));
    }
    assert_eq!((world.ledger.take_guard_tally().actions, world.ledger.holds()), ([0, 0, 1, 1, 0], vec![]));
    world.reset_to_latest(&app, 40..100);
    assert_eq!(world.finding(ResetSkip).evidence.iter().filter(|line| line.contains("would have")).count(), 2);
}
