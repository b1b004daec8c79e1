//! Share groups, whose position the broker owns.

use crate::*;

fn share(
    world: &mut World,
    peer: &Arc<Peer>,
    acquired: Option<(Range<Offset>, u16)>,
    acknowledged: Option<(Range<Offset>, Disposition)>,
) {
    let partition = SharedPartition {
        partition: 0,
        spans: acquired.iter().map(|(range, _)| records(range.clone())).collect(),
        acquired: acquired
            .into_iter()
            .map(|(range, deliveries)| Acquired { from: range.start, to: range.end, deliveries })
            .collect(),
        acknowledged: acknowledged
            .into_iter()
            .map(|(range, disposition)| Acknowledged { from: range.start, to: range.end, disposition })
            .collect(),
    };
    let topics = vec![TopicFetch { topic: world.topic(), partitions: vec![partition] }];
    world.exchange(peer, Body::Share(Share { group: "queue".into(), topics }));
}

#[test]
fn what_a_share_group_never_got_is_lost_only_if_the_log_start_has_passed_it() {
    for (start, wanted) in [(40, vec![(Expired, Loss, 10..40)]), (0, vec![])] {
        let mut world = World::new();
        world.create(1);
        let worker = world.connect("worker");
        share(&mut world, &worker, Some((0..10, 1)), None);
        share(&mut world, &worker, Some((40..50, 1)), Some((0..10, Disposition::Accept)));
        world.show_start(start);
        world.wait(11);
        world.expect(&wanted);
    }
}

#[test]
fn records_that_are_rejected_or_run_out_of_attempts_are_a_notice() {
    for (deliveries, disposition, notices) in [
        (1, Disposition::Reject, 1),
        (5, Disposition::Release, 1),
        (4, Disposition::Release, 0),
        (5, Disposition::Accept, 0),
    ] {
        let mut world = World::new();
        world.create(1);
        let worker = world.connect("worker");
        share(&mut world, &worker, Some((0..10, deliveries)), None);
        share(&mut world, &worker, None, Some((3..4, disposition)));
        share(&mut world, &worker, None, Some((4..5, disposition)));
        world.expect(&[(Rejected, Notice, 3..5)][..notices]);
    }
}
