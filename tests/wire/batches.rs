//! Record batches, as brokers really serve them.

use bytes::Bytes;
use gapwatch::event::{Content, Served};
use gapwatch::wire::Limits;
use kafka_protocol::messages::fetch_response::AbortedTransaction;
use kafka_protocol::records::{Compression, Record, RecordBatchEncoder, RecordEncodeOptions, TimestampType};

use crate::rig::Rig;
use crate::samples::frames::{Batch, MARKER, TRANSACTIONAL};
use crate::support::*;

/// What a partition is read as, which no way of cutting it may change.
fn serve_with(limits: Limits, isolation: i8, aborted: Option<&[(i64, i64)]>, bytes: Vec<u8>) -> Served {
    let abort =
        |&(id, first): &(i64, _)| AbortedTransaction::default().with_producer_id(id.into()).with_first_offset(first);
    let partition = records(bytes).with_aborted_transactions(aborted.map(|list| list.iter().map(abort).collect()));
    let asked = request(12, &fetch_of(&[("t", &[(0, 0)])]).with_isolation_level(isolation));
    let answer = response(12, &answer_of(vec![("t", vec![partition])]));
    let rigs = [Rig::new(limits)].into_iter().chain((0..6).map(|seed| Rig::new(limits).cutting(seed)));
    let readings = rigs.map(|mut rig| {
        rig.exchange(&asked, &answer);
        first_served(&rig.fetched()).clone()
    });
    readings.reduce(|first, other| (first == other).then_some(first).expect("the cuts changed the spans")).unwrap()
}

fn serve(bytes: Vec<u8>) -> Served {
    serve_with(Limits::default(), 0, None, bytes)
}

fn log(batches: &[Batch]) -> Vec<u8> {
    batches.iter().flat_map(|batch| batch.bytes()).collect()
}

fn data(base: i64, offsets: i32, producer: i64) -> Batch {
    Batch { attributes: TRANSACTIONAL, producer, ..Batch::new(base, offsets) }
}

fn marker(base: i64, producer: i64) -> Batch {
    Batch { attributes: MARKER, producer, ..Batch::new(base, 1) }
}

/// Such as "0..5 5r", with r for records, u for undecided, a for aborted and m for markers.
fn sketch(served: &Served) -> Vec<String> {
    let spans = served.spans.iter().map(|span| {
        let Content { records, undecided, aborted, markers } = span.content;
        let counts = [(records, 'r'), (undecided, 'u'), (aborted, 'a'), (markers, 'm')].into_iter();
        let counts = counts.filter(|(count, _)| *count > 0).map(|(count, kind)| format!(" {count}{kind}"));
        format!("{}..{}{}", span.from, span.to, counts.collect::<String>())
    });
    spans.collect()
}

#[test]
fn batches_that_kafka_protocol_encodes_are_read_alike() {
    let record = |offset: i64, control| Record {
        transactional: true,
        control,
        delete_horizon: false,
        partition_leader_epoch: 6,
        producer_id: 4000,
        producer_epoch: 2,
        timestamp_type: TimestampType::Creation,
        offset,
        sequence: offset as i32,
        timestamp: 5000 + offset,
        key: None,
        value: Some(Bytes::from("value")),
        headers: Default::default(),
    };
    let mut bytes = bytes::BytesMut::new();
    let options = RecordEncodeOptions { version: 2, compression: Compression::None };
    RecordBatchEncoder::encode(&mut bytes, &[record(40, false), record(41, false), record(42, true)], &options)
        .unwrap();
    let served = serve(bytes.to_vec());
    assert_eq!(sketch(&served), ["40..42 2u", "42..43 1m"]);
    let span = served.spans[0];
    assert_eq!((span.epoch, span.producer, span.last_timestamp), (Some(6), Some(4000), Some(5041)));
}

#[test]
fn a_trailing_batch_that_is_cut_anywhere_counts_for_nothing() {
    let (whole, next) = (Batch::new(0, 5).bytes(), Batch { count: 1, ..Batch::new(5, 5) }.bytes());
    for cut in 0..next.len() {
        assert_eq!(serve([&whole, &next[..cut]].concat()), serve(whole.clone()), "cut at {cut}");
        assert_eq!(serve(next[..cut].to_vec()), serve(Vec::new()), "cut at {cut}");
    }
}

#[test]
fn alike_batches_merge_and_keep_the_timestamps_at_their_ends() {
    let at = |base, timestamp| Batch { timestamp, producer: base, ..Batch::new(base, 2) };
    let served = serve(log(&[at(0, 30), at(2, 99), at(4, 20), Batch { epoch: 1, ..at(6, 40) }]));
    assert_eq!(sketch(&served), ["0..6 6r", "6..8 2r"]);
    let span = served.spans[0];
    assert_eq!((span.first_timestamp, span.last_timestamp, span.producer), (Some(30), Some(20), None));
}

#[test]
fn a_hole_alone_does_not_show_compaction() {
    let served = serve(log(&[Batch::new(0, 2), Batch::new(7, 1)]));
    assert_eq!((sketch(&served), served.shows_compaction), (vec!["0..2 2r".into(), "7..8 1r".into()], false));
}

#[test]
fn thinned_and_empty_batches_keep_their_ranges() {
    let thinned = |base, count| Batch { count, ..Batch::new(base, 10) };
    let batches = [thinned(0, 10), thinned(10, 3), thinned(20, 3), thinned(30, 0), Batch { count: 0, ..marker(40, 1) }];
    let served = serve(log(&batches));
    assert_eq!(sketch(&served), ["0..10 10r", "10..20 3r", "20..30 3r", "30..40", "40..41"]);
    assert!(served.shows_compaction);
    assert!(serve(Batch { attributes: 0x40, ..Batch::new(0, 1) }.bytes()).shows_compaction, "a delete horizon");
}

#[test]
fn an_aborted_transaction_ends_at_its_producers_next_marker() {
    let batches = [
        data(10, 2, 1), // aborted, and begun before the fetch offset
        data(12, 1, 2),
        marker(13, 2),
        data(14, 1, 1),
        marker(15, 1),
        data(16, 2, 1),
        marker(18, 1),
        data(19, 1, 1), // aborted again
        Batch { producer: 1, ..Batch::new(20, 1) },
    ];
    let served = serve_with(Limits::default(), 1, Some(&[(1, 19), (1, 4), (2, 500)]), log(&batches));
    let expected = "10..12 2a|12..13 1r|13..14 1m|14..15 1a|15..16 1m|16..18 2r|18..19 1m|19..20 1a|20..21 1r";
    assert_eq!(sketch(&served).join("|"), expected);
}

#[test]
fn an_aborted_transaction_with_no_data_left_hides_nothing_after_its_marker() {
    let served = serve_with(Limits::default(), 1, Some(&[(1, 3)]), log(&[marker(5, 1), data(6, 2, 1)]));
    assert_eq!(sketch(&served), ["5..6 1m", "6..8 2r"]);
}

#[test]
fn only_a_read_committed_fetch_with_a_list_decides_transactional_data() {
    let reading =
        |isolation, aborted| sketch(&serve_with(Limits::default(), isolation, aborted, data(0, 2, 1).bytes()));
    assert_eq!(reading(1, Some(&[])), ["0..2 2r"]);
    assert_eq!([reading(1, None), reading(0, None), reading(0, Some(&[]))], [["0..2 2u"]; 3]);
}

fn old_message(offset: i64, magic: u8, value: usize) -> Vec<u8> {
    let length = (14 + value) as i32;
    [&offset.to_be_bytes()[..], &length.to_be_bytes(), &[1, 2, 3, 4, magic], &vec![0; 9 + value]].concat()
}

#[test]
fn messages_of_the_old_formats_show_where_they_end_whatever_their_size() {
    for (magic, value) in [(0, 0), (0, 4), (1, 8), (1, 34), (1, 35), (1, 36), (1, 500)] {
        for count in 1..8 {
            let old: Vec<u8> = (0..count).flat_map(|index| old_message(3 * index, magic, value)).collect();
            let end = Some(3 * count as u64 - 2);
            let cut_short = &old_message(50, magic, value)[..20];
            for (after, spans) in [(&[][..], 0), (cut_short, 0), (&Batch::new(50, 2).bytes(), 1)] {
                let served = serve([&old, after].concat());
                assert_eq!((served.old_format_to, served.spans.len(), served.unread_tail), (end, spans, false));
            }
            for going_back in [old_message(0, magic, value), Batch::new(0, 2).bytes()] {
                let served = serve([old.clone(), going_back].concat());
                assert_eq!((served.end(), served.unread_tail), (end, true));
            }
        }
    }
}

#[test]
fn nonsense_and_an_old_format_behind_the_new_leave_an_unread_tail() {
    let legacy = |magic| old_message(5, magic, 0);
    let with_length = |length: i32| [&[0; 8][..], &length.to_be_bytes(), &Batch::new(5, 1).bytes()[12..]].concat();
    let tails = [
        legacy(0),
        legacy(1),
        legacy(3),
        with_length(-1),
        with_length(48),
        Batch::new(4, 2).bytes(),
        Batch::new(-1, 1).bytes(),
        Batch::new(5, 0).bytes(),
        Batch::new(i64::MAX, 1).bytes(),
        Batch { count: 3, ..Batch::new(5, 2) }.bytes(),
        Batch { count: -1, ..Batch::new(5, 2) }.bytes(),
    ];
    for tail in tails {
        let served = serve([Batch::new(0, 5).bytes(), tail.clone(), Batch::new(9, 1).bytes()].concat());
        assert!(sketch(&served) == ["0..5 5r"] && served.unread_tail, "{tail:?}");
    }
}

#[test]
fn a_span_never_outgrows_its_counts() {
    let huge = |index: i64| Batch::new(index * i64::from(i32::MAX), i32::MAX);
    let served = serve(log(&[huge(0), huge(1), huge(2)]));
    assert_eq!(sketch(&served), ["0..4294967294 4294967294r", "4294967294..6442450941 2147483647r"]);
}

#[test]
fn past_the_bound_unlike_batches_fold_and_every_offset_still_counts() {
    let batches: Vec<_> =
        (0..50).flat_map(|index| [data(3 * index, 2, index % 2), marker(3 * index + 2, index % 2)]).collect();
    let served = serve_with(Limits { spans: 3, ..Limits::default() }, 1, Some(&[(1, 9)]), log(&batches));
    assert_eq!(sketch(&served), ["0..2 2r", "2..3 1m", "3..150 96r 2a 49m"]);
    assert_eq!((served.spans[2].producer, served.unread_tail), (None, false));
}

#[test]
fn past_the_bound_a_hole_is_never_passed_off_as_compaction() {
    let limits = Limits { spans: 2, ..Limits::default() };
    let mut batches: Vec<_> = (0..6).map(|index| Batch::new(10 * index, 2)).collect();
    let served = serve_with(limits, 0, None, log(&batches));
    assert_eq!(sketch(&served), ["0..2 2r", "10..12 2r", "20..22 2r", "30..32 2r"]);
    assert!(served.unread_tail);

    batches[0].count = 1;
    let served = serve_with(limits, 0, None, log(&batches));
    assert_eq!((sketch(&served), served.unread_tail), (vec!["0..2 1r".into(), "10..52 10r".into()], false));
}
