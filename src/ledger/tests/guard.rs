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
        Arc::new(FetchRequest { isolation, session, opens_session: false, leader_only, asked, forgotten })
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

    /// What sarama and kafka-go do on a new connection before they fetch.
    fn check_both_ends(&mut self, client_id: &str, log: Range<Offset>) -> Arc<Peer> {
        let peer = self.connect_to(2, client_id);
        self.list(&peer, OffsetQuery::Earliest, log.start);
        self.list(&peer, LATEST, log.end);
        peer
    }

    fn release(&mut self) {
        let hold = self.ledger.holds().remove(0);
        self.ledger.release(&hold.id, self.now);
    }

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

    /// A consumer that had read 50 records is being turned away from a recreated topic.
    fn diverted() -> (Self, Arc<Peer>) {
        let mut world = guarded(false, true, false);
        world.create(1);
        let app = world.connect("app");
        world.read(&app, 0, 0..50);
        world.create(2);
        assert!(world.is_diverted(&app, 50));
        (world, app)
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

#[test]
fn a_hold_stands_in_a_fetch_session_that_began_unseen() {
    let mut world = guarded(true, false, false);
    let (app, other) = (world.connect("app"), world.connect("other"));
    world.guard_refusal(&app, 10);
    let session = Session::Incremental { id: 9, epoch: 4 };
    let request = Arc::new(FetchRequest { session, asked: Vec::new(), ..(*world.request(0)).clone() });
    let refusal = Subject::OutOfRange { request, topic: world.topic(), partition: 0 };
    assert_eq!((world.ask(&app, refusal.clone()), world.ask(&other, refusal)), (HELD, Answer::Pass));
    assert_eq!(world.actions(GuardAction::Undecided), 1);
}

#[test]
fn a_library_stays_held_where_it_landed_across_restarts_and_blindness() {
    for lapse in [Unobserved::Restart, Unobserved::Crash, Unobserved::TrackingOff] {
        let mut world = World::held_where_it_landed();
        world.expect(&[(Expired, Loss, 10..40)]);
        if lapse == Unobserved::TrackingOff {
            world.blind(lapse);
        } else {
            world.restart(lapse);
        }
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
fn a_held_consumers_lag_query_is_left_alone_and_its_later_reset_is_rescued() {
    let mut world = guarded(true, true, false);
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    assert!(!world.is_rescued(&app));
    world.list(&app, LATEST, 100);
    world.release();
    assert!(!world.is_rescued(&app));
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(world.is_rescued(&app));
}

#[test]
fn consumers_that_share_a_client_id_are_each_rescued_and_credited_once() {
    let mut world = guarded(false, true, false);
    let twins = [(); 3].map(|()| world.connect("rdkafka"));
    twins.iter().for_each(|twin| world.refuse(twin, 10));
    for twin in &twins[..2] {
        assert!(world.is_rescued(twin));
        world.list(twin, OffsetQuery::Rescued, 40);
        world.read(twin, 40, 40..100);
    }
    world.reset_to_earliest(&twins[2], 40..100);
    assert_eq!(world.ledger.take_guard_tally().records_saved, 120);
}

#[test]
fn a_lag_query_beside_a_library_that_resets_where_it_fetches_is_left_alone() {
    for fetches_only in [true, false] {
        let mut world = guarded(false, true, false);
        let (member, app) = (world.join("lib", "billing"), world.connect("lib"));
        if !fetches_only {
            world.exchange(&app, Body::FoundCoordinator(vec!["billing".into()]));
        }
        world.hand(&member, "billing", Some(10));
        world.refuse(&app, 10);
        assert_eq!(world.is_rescued(&member), fetches_only);
    }
}

#[test]
fn a_library_that_rejoins_after_its_refusal_is_rescued_to_the_last_question() {
    let mut world = guarded(false, true, false);
    let app = world.join("sarama", "billing");
    world.refuse(&app, 10);
    world.hand(&app, "billing", Some(10));
    for _ in 0..2 {
        assert!(world.is_rescued(&app));
        world.list(&app, OffsetQuery::Rescued, 40);
        world.list(&app, OffsetQuery::Earliest, 40);
    }
    world.read(&app, 40, 40..100);
    assert!(!world.is_rescued(&app));
    world.expect(&[(Expired, Loss, 10..40)]);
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
fn the_refusal_of_a_fetch_that_was_moved_before_the_release_causes_no_reset() {
    let mut world = World::held_where_it_landed();
    let (peer, asked) = (world.connect_to(2, "lib"), world.now);
    world.release();
    world.wait(1);
    let about = Subject::OutOfRange { request: world.request(40), topic: world.topic(), partition: 0 };
    assert_eq!(world.ledger.decide(&Question { peer: peer.clone(), asked, about }, world.now), HELD);
    assert!(!world.is_diverted(&peer, 40));
}

impl World {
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

    /// A member of "billing" had read 50 records when its topic was recreated. Gives its group and Fetch connections.
    fn recreated_under_a_member(dry_run: bool, commits: bool) -> (Self, Arc<Peer>, Arc<Peer>) {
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

    fn has_evidence(&self, kind: Kind, text: &str) -> bool {
        self.finding(kind).evidence.iter().any(|line| line.contains(text))
    }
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
    let tally = world.ledger.take_guard_tally();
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
    let tally = world.ledger.take_guard_tally();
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
fn a_reset_follows_its_leader_to_another_broker() {
    for has_moved in [true, false] {
        let mut world = guarded(false, true, false);
        world.metadata(None, 1, 3);
        let (before, app, after) = (world.connect_to(3, "app"), world.connect("app"), world.connect_to(2, "app"));
        world.read(&before, 0, 0..10);
        world.metadata(None, 1, 1);
        world.refuse(&app, 10);
        world.wait(20);
        world.metadata(None, 1, if has_moved { 2 } else { 1 });
        assert!(!world.is_rescued(&before));
        assert_eq!(world.is_rescued(&after), has_moved);
        world.close(&app);
        assert!(!world.is_rescued(&after), "it may have started again");
    }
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
fn a_reset_after_a_followers_error_is_rescued_only_if_the_leader_has_dropped_the_offset() {
    for (start, is_rescued) in [(10, false), (11, true)] {
        let mut world = guarded(false, true, false);
        world.metadata(None, 1, 1);
        let (at_follower, at_leader, other) =
            (world.connect_to(2, "app"), world.connect("app"), world.connect("other"));
        world.list(&other, OffsetQuery::Earliest, start);
        world.refuse(&at_follower, 10);
        assert_eq!(world.is_rescued(&at_leader), is_rescued);
    }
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
fn in_a_dry_run_a_refusal_where_a_library_landed_is_the_brokers_own() {
    let mut world = guarded(true, false, true);
    let member = world.join("lib", "billing");
    world.hand(&member, "billing", Some(10));
    let (app, asked) = (world.check_both_ends("lib", 40..100), world.now);
    assert!(!world.is_diverted(&app, 40));
    let refusal = world.fetch_body(Session::Full { closes: None }, Some(40), Some(FetchOutcome::OutOfRange));
    let answered = asked + Duration::from_micros(500);
    world.handle(Event::Exchange(Exchange { peer: app.clone(), asked, answered, body: Body::Fetch(refusal) }));
    world.reset_to_earliest(&app, 60..100);
    assert!(world.has_evidence(Expired, "Fetch at 40 with OFFSET_OUT_OF_RANGE"), "{:#?}", world.findings);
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
