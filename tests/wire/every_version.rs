//! Seeded properties over every version of every API in the table.

use std::borrow::Cow;

use fastrand::Rng;
use gapwatch::event::{Event, Missed, Unobserved};
use gapwatch::wire::{Cause, Side};

use crate::hostile;
use crate::rig::Rig;
use crate::samples::frames::frame;
use crate::samples::{self, Sample};
use crate::support::rig;

#[test]
fn each_exchange_is_forwarded_and_told_however_it_is_cut() {
    for seed in 0..40 {
        // One connection for all, so that nothing may linger from one frame to the next.
        let mut rig = if seed % 8 == 0 { rig() } else { rig().cutting(seed) };
        for (label, sample) in samples::all(seed) {
            assert_eq!(rig.send(Side::Client, &sample.request).as_ref(), Ok(&sample.request), "{label}");
            assert!(rig.wire.in_flight() && rig.host.events.is_empty(), "{label}");
            assert_eq!(rig.send(Side::Broker, &sample.response), Ok(sample.forwarded), "{label}");
            assert_eq!(rig.told(), Vec::from_iter(sample.bodies.into_iter().map(Ok)), "{label}");
            assert!(!rig.wire.in_flight(), "{label}");
        }
    }
}

#[test]
fn pipelined_exchanges_keep_their_order() {
    for seed in 0..10 {
        let mut all: Vec<_> = samples::all(seed).filter(|(label, _)| !label.starts_with("SaslHandshake-v0")).collect();
        Rng::with_seed(seed).shuffle(&mut all);
        let joined = |part: fn(&Sample) -> &Vec<u8>| all.iter().flat_map(|(_, s)| part(s)).copied().collect::<Vec<_>>();
        let mut rig = if seed == 0 { rig() } else { rig().cutting(seed) };
        rig.host.guards = (seed % 2 == 0).then_some(|_| true);
        rig.pass(Side::Client, &joined(|sample| &sample.request));
        assert!(rig.send(Side::Broker, &joined(|s| &s.response)) == Ok(joined(|s| &s.forwarded)), "seed {seed}");
        assert_eq!(rig.host.counted.len(), all.len());
        assert_eq!(rig.told(), all.into_iter().flat_map(|(_, s)| s.bodies).map(Ok).collect::<Vec<_>>(), "seed {seed}");
    }
}

#[test]
fn with_tracking_off_addresses_are_rewritten_and_nothing_is_told() {
    for seed in 0..6 {
        let mut rig = rig().cutting(seed);
        rig.host.tracking = false;
        for (label, sample) in samples::all(seed) {
            rig.pass(Side::Client, &sample.request);
            assert_eq!(rig.send(Side::Broker, &sample.response), Ok(sample.forwarded), "{label}");
        }
        assert_eq!(rig.told(), []);
    }
}

#[test]
fn in_hand_back_mode_addresses_stay_and_everything_is_told() {
    for seed in 0..6 {
        let mut rig = rig().cutting(seed);
        rig.host.hands_back = true;
        for (label, sample) in samples::all(seed) {
            rig.pass(Side::Client, &sample.request);
            let expected = if label.starts_with("ApiVersions") { &sample.forwarded } else { &sample.response };
            assert_eq!(rig.send(Side::Broker, &sample.response).as_ref(), Ok(expected), "{label}");
            assert_eq!(rig.told(), Vec::from_iter(sample.bodies.into_iter().map(Ok)), "{label}");
        }
        assert!(rig.host.routed.is_empty());
    }
}

#[test]
fn only_responses_that_list_addresses_or_versions_are_copied() {
    let mut rig = rig();
    rig.host.guards = Some(|_| false);
    for (label, mut sample) in (0..4).flat_map(samples::all) {
        let mut borrows = |from, chunk: &mut [u8]| {
            let whole = chunk.as_ptr_range();
            let forward = rig.wire.feed(from, chunk, rig.now, &mut rig.host).unwrap();
            matches!(forward.bytes, Cow::Borrowed(bytes) if bytes.as_ptr_range() == whole)
        };
        assert!(borrows(Side::Client, &mut sample.request), "{label}");
        let listing = ["Metadata", "FindCoordinator", "DescribeCluster", "ApiVersions"];
        assert_eq!(borrows(Side::Broker, &mut sample.response), !listing.iter().any(|api| label.starts_with(api)));
    }
}

/// This also shows that no layout stops short of its message's end, but for those listed.
#[test]
fn a_body_that_is_cut_short_is_never_believed_and_blinds_only_its_own_kind() {
    let cut_short = |whole: &[u8]| frame(&whole[4..whole.len() - 1]);
    for (label, sample) in (0..4).flat_map(samples::all).filter(|(_, sample)| !sample.bodies.is_empty()) {
        let is_any = |apis: &[&str]| apis.iter().any(|api| label.starts_with(api));
        let missed = match () {
            () if is_any(&["Produce"]) => Missed::Writes,
            () if is_any(&["Fetch", "ListOffsets", "OffsetForLeaderEpoch"]) => Missed::Fetches,
            () if is_any(&["Metadata", "Create", "Describe", "Delete", "OffsetDelete", "Share"]) => Missed::Topics,
            () => Missed::Groups,
        };
        let expect_blindness = |rig: &mut Rig| {
            assert!(matches!(&rig.host.events[..], [Event::Blind(blind)] if blind.missed == missed), "{label}");
            assert_eq!(rig.told(), [Err(Unobserved::Unreadable)], "{label}");
        };
        if !is_any(&["Metadata", "DescribeConfigs", "Delete", "Streams"]) {
            let mut rig = rig();
            rig.pass(Side::Client, &cut_short(&sample.request));
            assert_eq!(rig.send(Side::Broker, &sample.response).as_ref(), Ok(&sample.forwarded), "{label}");
            expect_blindness(&mut rig);
        }
        if !is_any(&["Streams", "Share"]) {
            let (mut rig, response) = (rig(), cut_short(&sample.response));
            rig.pass(Side::Client, &sample.request);
            let newest =
                ["Fetch-v16", "Fetch-v17", "Fetch-v18", "Produce-v10", "Produce-v11", "Produce-v12", "Produce-v13"];
            if is_any(&["Metadata", "FindCoordinator"]) || is_any(&newest) {
                assert!(matches!(rig.refuse(Side::Broker, &response), Cause::UnreadableAddresses { .. }), "{label}");
                assert!(rig.told().is_empty() && rig.host.routed.is_empty(), "{label}");
            } else {
                rig.pass(Side::Broker, &response);
                expect_blindness(&mut rig);
            }
        }
    }
}

#[test]
fn mutated_frames_never_panic_and_read_the_same_however_they_are_cut() {
    for seed in 0..8 {
        let mut rng = Rng::with_seed(seed);
        for (label, sample) in samples::all(seed) {
            println!("{label}");
            for _ in 0..6 {
                let mut frames = [sample.request.clone(), sample.response.clone()];
                let victim = &mut frames[rng.usize(..2)];
                for _ in 0..rng.usize(1..4) {
                    mutate(victim, &mut rng);
                }
                hostile::check(rng.u8(..), &frames[0].repeat(2), &frames[1].repeat(2));
            }
        }
    }
}

fn mutate(bytes: &mut Vec<u8>, rng: &mut Rng) {
    let huge: [&[u8]; 4] = [&[0xff; 4], &[0x7f, 0xff, 0xff, 0xff], &[0xff, 0xff, 0xff, 0xff, 0x0f], &[0x80, 0]];
    let at = rng.usize(4..=bytes.len());
    let end = (at + rng.usize(..5)).min(bytes.len());
    match rng.u8(..4) {
        0 => bytes[at..end].fill_with(|| rng.u8(..)),
        1 => bytes[at..end].fill_with(|| rng.u8(..3)),
        2 => drop(bytes.drain(at..end)),
        _ => drop(bytes.splice(at..end, huge[rng.usize(..4)].iter().copied())),
    }
    *bytes = frame(&bytes[4..]);
}
