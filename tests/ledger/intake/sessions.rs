//! Offsets that only a fetch session holds.

use crate::*;

/// Session 7 stands at 10, and expects epoch 2.
fn open_session(world: &mut World) -> Arc<Peer> {
    let app = world.connect("app");
    world.fetch_in_session(&app, 0, Some(0), Some(served(0..10, vec![records(0..10)])));
    world.fetch_in_session(&app, 1, Some(10), None);
    app
}

#[test]
fn a_session_outlasts_a_stop() {
    let mut world = World::new();
    open_session(&mut world);
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    world.fetch_in_session(&app, 2, None, Some(FetchOutcome::OutOfRange));
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn a_sessions_last_fetch_before_a_stop_is_saved() {
    let mut world = World::new();
    let app = open_session(&mut world);
    world.fetch_in_session(&app, 2, None, Some(served(0..20, vec![records(10..20)])));
    world.save();
    world.fetch_in_session(&app, 3, Some(20), None);
    world.restart(Unobserved::Restart);
    let app = world.connect("app");
    world.fetch_in_session(&app, 4, None, Some(FetchOutcome::OutOfRange));
    world.show_start(40);
    world.expect(&[(Expired, Loss, 20..40)]);
}

#[test]
fn an_empty_answer_accepts_an_offset_only_if_it_is_incremental_and_not_throttled() {
    let (incremental, full) = (Session::Incremental { id: 7, epoch: 2 }, Session::Full { closes: None });
    for (session, throttled, position) in [(incremental, false, 60), (incremental, true, 10), (full, false, 10)] {
        let mut world = World::new();
        let app = open_session(&mut world);
        let answer = FetchAnswer::Answered { session: None, throttled, topics: Vec::new() };
        world.exchange(&app, Body::Fetch(Fetch { answer, ..world.fetch_body(session, Some(60), None) }));
        assert_eq!(world.survey().consumers[0].position, position, "{session:?}, throttled: {throttled}");
    }
}

#[test]
fn past_the_session_bound_each_fetch_is_unobserved() {
    for (sessions, unobserved) in [(1, 0), (0, 2)] {
        let mut world = World::limited(|limits| limits.sessions = sessions);
        open_session(&mut world);
        assert_eq!(world.unobserved(Unobserved::LedgerFull), unobserved);
    }
}

#[test]
fn nobody_is_held_at_an_offset_that_a_missed_request_may_have_changed() {
    for (epoch, answer) in [(2, Answer::ErrorCode(29)), (3, Answer::Pass)] {
        let guard = GuardSettings { hold: globs(TOPIC), ..GuardSettings::default() };
        let mut world = World::with(Settings { guard, ..Settings::default() });
        let peer = open_session(&mut world);
        let request = Arc::new(FetchRequest {
            isolation: world.isolation,
            session: Session::Incremental { id: 7, epoch },
            opens_session: false,
            leader_only: false,
            asked: Vec::new(),
            forgotten: Vec::new(),
        });
        let about = Subject::OutOfRange { request, topic: world.topic(), partition: 0 };
        assert_eq!(world.ledger.decide(&Question { peer, asked: world.now, about }, world.now), answer);
    }
}

#[test]
fn batches_further_on_are_a_jump_only_if_the_fetch_stated_its_offset() {
    for (stated, jumps) in [(Some(60), 1), (None, 0)] {
        let mut world = World::new();
        let app = world.connect("app");
        world.read(&app, 0, 0..10);
        world.fetch_in_session(&app, 3, stated, Some(served(0..70, vec![records(60..70)])));
        world.expect(&[(Jump, Suspect, 10..60)][..jumps]);
    }
}

#[test]
fn a_request_may_list_its_partitions_in_any_order_and_the_last_word_on_each_holds() {
    let mut world = World::new();
    let app = world.connect("app");
    let mut fetch = world.fetch_body(Session::Full { closes: None }, Some(0), Some(FetchOutcome::OutOfRange));
    fetch.asked[0].partitions =
        [(2, 1), (0, 5), (1, 2), (0, 10)].map(|(number, at)| AskedOffset::new(number, at)).into();
    world.exchange(&app, Body::Fetch(fetch));
    world.show_start(40);
    world.expect(&[(Expired, Loss, 10..40)]);
}

#[test]
fn an_offset_that_a_throttled_request_stated_counts_with_the_next_answer() {
    let mut world = World::new();
    let app = open_session(&mut world);
    let mut fetch = world.fetch_body(Session::Incremental { id: 7, epoch: 2 }, Some(50), None);
    fetch.answer = FetchAnswer::Answered { session: Some(7), throttled: true, topics: Vec::new() };
    world.exchange(&app, Body::Fetch(fetch));
    world.fetch_in_session(&app, 3, None, None);
    world.expect(&[(Jump, Suspect, 10..50)]);
}
