//! What the guard's table answers by itself, while the ledger is slow.

use super::*;

impl World {
    fn ask_table(&mut self, peer: &Arc<Peer>, about: Subject, name: Option<&str>) -> Answer {
        let question = Question { peer: peer.clone(), asked: self.now, about };
        self.ledger.table().lock().answer_alone(&question, |_| name.map(Name::from), self.now)
    }
}

#[test]
fn a_standing_hold_needs_no_ledger_and_catches_nobody_else() {
    let mut world = guarded(true, false, false);
    world.create(1);
    let (app, other) = (world.connect("app"), world.connect("other"));
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    let refused = |world: &World, offset| Subject::OutOfRange {
        request: world.request(offset),
        topic: world.topic(),
        partition: 0,
    };
    for (peer, offset, name, wanted) in [
        (&app, 10, Some(TOPIC), HELD),
        (&app, 10, None, HELD),
        (&app, 11, Some(TOPIC), Answer::Pass),
        (&other, 10, Some(TOPIC), Answer::Pass),
    ] {
        assert_eq!(world.ask_table(peer, refused(&world, offset), name), wanted);
    }
    world.release();
    assert_eq!(world.ask_table(&app, refused(&world, 10), Some(TOPIC)), Answer::Pass);
}

#[test]
fn a_diverted_consumer_is_rescued_until_it_has_moved() {
    let (mut world, app) = World::diverted();
    let reset = || Subject::ListOffsets(vec![(TOPIC.into(), 0, LATEST)]);
    assert_eq!(world.ask_table(&app, reset(), Some(TOPIC)), Answer::Earliest(vec![(TOPIC.into(), 0)]));
    assert_eq!(world.ask_table(&app, Subject::Fetch(world.request(0)), Some(TOPIC)), Answer::Pass);
    assert_eq!(world.ask_table(&app, reset(), Some(TOPIC)), Answer::Pass);
}
