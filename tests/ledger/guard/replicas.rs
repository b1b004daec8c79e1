//! Holds that another replica has made or released.

use super::*;

impl World {
    fn hear_from(&mut self, other: &mut Self) {
        self.ledger.tick(self.now);
        for row in other.ledger.checkpoint(usize::MAX) {
            self.ledger.restore(&row.key, &row.value.unwrap(), self.now).unwrap();
        }
    }
}

#[test]
fn the_reset_after_a_release_is_rescued_although_the_other_replicas_clock_is_ahead() {
    let (mut world, mut theirs) = (guarded(true, true, false), guarded(true, true, false));
    let app = world.connect("app");
    assert_eq!(world.guard_refusal(&app, 10), HELD);
    theirs.wait(30);
    theirs.hear_from(&mut world);
    theirs.release();
    world.hear_from(&mut theirs);
    assert_eq!(world.guard_refusal(&app, 10), Answer::Pass);
    assert!(world.is_rescued(&app));
}

#[test]
fn at_the_bound_another_replicas_hold_displaces_none_that_stands() {
    let [mut world, mut theirs] = ["own", "other"].map(|client_id| {
        let guard = GuardSettings { hold: globs(TOPIC), ..GuardSettings::default() };
        let limits = Limits { consumers_per_partition: 1, ..Limits::default() };
        let mut world = World::with(Settings { guard, limits, ..Settings::default() });
        let app = world.connect(client_id);
        assert_eq!(world.guard_refusal(&app, 10), HELD);
        world
    });
    let before = world.ledger.holds();
    world.hear_from(&mut theirs);
    assert_eq!(world.ledger.holds(), before);
}
