//! A lag monitor has its consumer's client id and host, as it does with a library's default id.

use crate::*;

fn ask_for_lag(world: &mut World, commit: Offset) {
    let monitor = world.connect("lib");
    world.hand(&monitor, "billing", Some(commit));
}

#[test]
fn a_monitors_question_does_not_make_a_loss_of_what_the_member_has_read() {
    for is_before_refusal in [true, false] {
        let mut world = World::new();
        let member = world.owner("10.0.0.7", Some(10));
        world.read(&member, 10, 0..20);
        if is_before_refusal {
            ask_for_lag(&mut world, 10);
        }
        world.refuse(&member, 20);
        if !is_before_refusal {
            ask_for_lag(&mut world, 10);
        }
        world.reset_to_earliest(&member, 40..100);
        world.wait(11);
        world.expect(&[(Expired, Loss, 20..40)]);
    }
}

#[test]
fn a_member_may_be_the_reader_that_has_shown_no_group_and_not_be_waiting_at_its_commit() {
    let mut world = World::new();
    let app = world.connect("lib");
    world.read(&app, 0, 0..10);
    let _member = world.owner("10.0.0.7", Some(10));
    world.read(&app, 10, 0..30);
    world.show_start(20);
    world.wait(30);
    world.expect(&[(Expired, Suspect, 10..20)]);
}
