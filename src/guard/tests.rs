//! The guard without a ledger to answer it.

use super::*;
use crate::event::{Client, ConnectionId, FetchRequest, Isolation, Offset, OffsetQuery, Peer, Session, TopicFetch};
use crate::store::{self, Store};
use crate::{ledger, tracker};

const NOW: Time = Time(1_000_000);

fn orders() -> TopicRef {
    TopicRef::Name("orders".into())
}

fn name_of(_: &TopicRef) -> Option<Name> {
    Some("orders".into())
}

fn question(client_id: &str, about: Subject) -> Question {
    let client = Client { host: "10.0.0.7".into(), id: client_id.into() };
    Question {
        peer: Arc::new(Peer { connection: ConnectionId(1), broker: Some(1), client, principal: None }),
        asked: NOW,
        about,
    }
}

fn request(offset: Option<Offset>) -> Arc<FetchRequest> {
    let asked =
        vec![TopicFetch { topic: orders(), partitions: offset.map(|offset| (0, offset)).into_iter().collect() }];
    let session = Session::Full { closes: None };
    Arc::new(FetchRequest {
        isolation: Isolation::default(),
        session,
        opens_session: false,
        leader_only: false,
        asked,
        last_epochs: Vec::new(),
        forgotten: Vec::new(),
    })
}

fn landed_hold() -> Hold {
    Hold {
        id: "1".into(),
        time: NOW.to_timestamp(),
        client_id: "app".into(),
        client_host: "10.0.0.7".into(),
        group: Name::default(),
        topic: "orders".into(),
        partition: 0,
        offset: 10,
        error_code: 29,
        released: None,
        landed: Some(40),
        topic_id: Some(TopicId([1; 16])),
    }
}

#[test]
fn a_standing_hold_needs_no_ledger_and_catches_nobody_else() {
    let fallback = Fallback::default();
    fallback.set_holds(vec![landed_hold()]);
    let refused = |offset| Subject::OutOfRange { request: request(offset), topic: orders(), partition: 0 };
    for (client_id, about, wanted) in [
        ("app", refused(Some(10)), Answer::ErrorCode(29)),
        ("app", refused(Some(40)), Answer::ErrorCode(29)),
        ("app", refused(None), Answer::ErrorCode(29)),
        ("app", refused(Some(11)), Answer::Pass),
        ("other", refused(Some(10)), Answer::Pass),
        ("app", Subject::Fetch(request(Some(40))), Answer::BeyondEnd(vec![(orders(), 0)])),
        ("app", Subject::Fetch(request(Some(41))), Answer::Pass),
    ] {
        assert_eq!(fallback.answer(&question(client_id, about), name_of, NOW), wanted);
    }
    for (id, wanted) in [(1, Answer::ErrorCode(29)), (2, Answer::Pass)] {
        let about =
            Subject::OutOfRange { request: request(None), topic: TopicRef::Id(TopicId([id; 16])), partition: 0 };
        assert_eq!(fallback.answer(&question("app", about), |_| None, NOW), wanted, "an id that has no name yet");
    }
}

#[test]
fn a_diverted_consumer_is_rescued_until_it_has_moved() {
    let fallback = Fallback::default();
    let fetch = |offset| question("app", Subject::Fetch(request(Some(offset))));
    let reset =
        question("app", Subject::ListOffsets(vec![("orders".into(), 0, OffsetQuery::Latest(Isolation::default()))]));
    fallback.note(&fetch(50), &Answer::BeyondEnd(vec![(orders(), 0)]), name_of, NOW);
    assert_eq!(fallback.answer(&reset, name_of, NOW), Answer::Earliest(vec![("orders".into(), 0)]));
    fallback.note(&fetch(0), &Answer::Pass, name_of, NOW);
    assert_eq!(fallback.answer(&reset, name_of, NOW), Answer::Pass);
}

#[test]
fn a_fetch_that_is_moved_for_its_own_hold_is_owed_no_rescue() {
    let fallback = Fallback::default();
    fallback.set_holds(vec![landed_hold()]);
    for (client_id, is_rescued) in [("app", false), ("other", true)] {
        let fetch = question(client_id, Subject::Fetch(request(Some(40))));
        fallback.note(&fetch, &Answer::BeyondEnd(vec![(orders(), 0)]), name_of, NOW);
        let reset = Subject::ListOffsets(vec![("orders".into(), 0, OffsetQuery::Latest(Isolation::default()))]);
        assert_eq!(fallback.answer(&question(client_id, reset), name_of, NOW) != Answer::Pass, is_rescued);
    }
}

#[test]
fn diversions_are_bounded_and_make_room_as_they_expire() {
    let fallback = Fallback::default();
    let is_followed = |client_id: &str, now| {
        let fetch = question(client_id, Subject::Fetch(request(Some(50))));
        fallback.note(&fetch, &Answer::BeyondEnd(vec![(orders(), 0)]), name_of, now);
        let reset = Subject::ListOffsets(vec![("orders".into(), 0, OffsetQuery::Latest(Isolation::default()))]);
        fallback.answer(&question(client_id, reset), name_of, now) != Answer::Pass
    };
    assert!((0..fallback::DIVERSIONS_MAX).all(|client| is_followed(&client.to_string(), NOW)));
    assert!(!is_followed("late", NOW) && is_followed("0", NOW));
    assert!(is_followed("late", NOW + Duration::from_secs(600)));
}

fn holding_orders(folder: &tempfile::TempDir) -> Guard {
    let store = Store::open(store::Settings::new(folder.path().into())).unwrap();
    let hold = globset::GlobSet::new([globset::Glob::new("orders").unwrap()]).unwrap();
    let settings = GuardSettings { hold, ..GuardSettings::default() };
    let ledger = ledger::Settings { guard: settings.clone(), ..ledger::Settings::default() };
    let tracker = Tracker::start(tracker::Settings { ledger, ..tracker::Settings::default() }, store).unwrap();
    Guard::new(tracker, settings)
}

#[tokio::test]
async fn the_copy_of_the_holds_follows_each_partition_at_once() {
    let folder = tempfile::tempdir().unwrap();
    let guard = holding_orders(&folder);
    let refusal = |client_id, partition| {
        let asked = vec![TopicFetch { topic: orders(), partitions: vec![(partition, 10)] }];
        let request = Arc::new(FetchRequest { asked, ..(*request(None)).clone() });
        question(client_id, Subject::OutOfRange { request, topic: orders(), partition })
    };
    let refusals = [refusal("app", 0), refusal("other", 0), refusal("app", 1)];
    let are_held = || refusals.each_ref().map(|refusal| guard.0.fallback.answer(refusal, name_of, NOW) != Answer::Pass);
    for refusal in refusals.clone() {
        guard.ask(move |ledger, _, now| ledger.decide(&refusal, now)).await.unwrap();
    }
    assert_eq!(are_held(), [true; 3]);
    guard.release(&guard.holds().await.unwrap()[0].id).await.unwrap();
    assert_eq!(are_held(), [false, true, true]);
}

#[tokio::test]
async fn a_stuck_ledger_leaves_holds_standing_and_new_decisions_counted() {
    let folder = tempfile::tempdir().unwrap();
    let guard = holding_orders(&folder);
    let tracker = guard.tracker();
    let refusal = |client_id| {
        question(client_id, Subject::OutOfRange { request: request(Some(10)), topic: orders(), partition: 0 })
    };
    let held = refusal("app");
    guard.ask(move |ledger, _, now| ledger.decide(&held, now)).await.unwrap();

    let (unstick, stuck) = std::sync::mpsc::channel::<()>();
    drop(tracker.ask(move |_, _| stuck.recv()));
    assert_eq!(guard.decide(refusal("other")).await, Answer::Pass);
    // A response can refuse a thousand partitions, and must not wait for each in turn.
    assert_eq!(guard.0.for_resets.at(tracker.clock().now()), None);
    assert_eq!(guard.decide(refusal("app")).await, Answer::ErrorCode(29));
    drop(unstick);

    assert_eq!(guard.holds().await.unwrap().len(), 1);
    assert_eq!(guard.0.metrics.actions[GuardAction::Undecided as usize].load(Relaxed), 1);
}
