//! The guard without a ledger to answer it.

use super::*;
use crate::event::{AskedOffset, Client, ConnectionId, FetchRequest, Isolation, Offset, Peer, Session, TopicFetch};
use crate::store::{self, Store};
use crate::{ledger, tracker};

const NOW: Time = Time(1_000_000);

fn orders() -> TopicRef {
    TopicRef::Name("orders".into())
}

fn question(client_id: &str, about: Subject) -> Question {
    let client = Client { host: "10.0.0.7".into(), id: client_id.into() };
    Question {
        peer: Arc::new(Peer { connection: ConnectionId(1), broker: Some(1), client, principal: None, library: None }),
        asked: NOW,
        about,
    }
}

fn request(offset: Option<Offset>) -> Arc<FetchRequest> {
    let asked = vec![TopicFetch {
        topic: orders(),
        partitions: offset.map(|offset| AskedOffset::new(0, offset)).into_iter().collect(),
    }];
    let session = Session::Full { closes: None };
    Arc::new(FetchRequest {
        isolation: Isolation::default(),
        session,
        opens_session: false,
        leader_only: false,
        asked,
        forgotten: Vec::new(),
    })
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
async fn a_stuck_ledger_leaves_holds_standing_and_new_decisions_counted() {
    let folder = tempfile::tempdir().unwrap();
    let guard = holding_orders(&folder);
    let tracker = guard.tracker();
    let refusal = |client_id| {
        question(client_id, Subject::OutOfRange { request: request(Some(10)), topic: orders(), partition: 0 })
    };
    let held = tracker.decide(refusal("app"), Vec::new(), Time(u64::MAX)).await.unwrap();
    assert_eq!(held.answer, Some(Answer::ErrorCode(29)));

    let unstick = tracker.stall();
    assert_eq!(guard.decide(refusal("other")).await, Answer::Pass);
    // A response can refuse a thousand partitions, and must not wait for each in turn.
    assert_eq!(guard.0.for_resets.at(tracker.clock().now()), None);
    assert_eq!(guard.decide(refusal("app")).await, Answer::ErrorCode(29));
    drop(unstick);

    assert_eq!(guard.holds().await.unwrap().len(), 1);
    assert_eq!(tracker.guard_table().lock().actions[GuardAction::Undecided as usize], 1);
}
