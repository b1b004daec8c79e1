//! The guard's seam: what is withheld, what is asked, and what an answer may change.

use gapwatch::event::{AskedOffset, Body, FetchAnswer, FetchOutcome, Isolation, OffsetQuery, Time, TopicId, TopicRef};
use gapwatch::wire::{Answer, Question, Side, Subject};
use kafka_protocol::messages::fetch_response::PartitionData;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::list_offsets_response::{ListOffsetsPartitionResponse, ListOffsetsTopicResponse};
use kafka_protocol::messages::*;

use crate::rig::Rig;
use crate::samples::frames::Batch;
use crate::samples::text;
use crate::support::*;

const ID: TopicRef = TopicRef::Id(TopicId([0x11; 16]));

fn guarded() -> TopicRef {
    TopicRef::Name("guarded".into())
}

fn guarding(answer: fn(&Question) -> Answer) -> impl Iterator<Item = Rig> {
    rigs().map(move |mut rig| {
        rig.host.guards = Some(|topic| [guarded(), ID].contains(topic));
        Rig { answer, ..rig }
    })
}

/// A Fetch of both topics, with partition 1 of the guarded one at this offset.
fn fetch_at(version: i16, offset: i64) -> Vec<u8> {
    let mut fetch = fetch_of(&[("other", &[(1, 30)]), ("guarded", &[(0, 10), (1, offset)])]);
    for (topic, digit) in fetch.topics.iter_mut().zip(["2", "1"]).filter(|_| version >= 13) {
        topic.topic_id = digit.repeat(32).parse().unwrap();
    }
    request(version, &fetch)
}

#[test]
fn a_fetch_offset_moves_beyond_the_end_and_the_event_keeps_the_clients() {
    for version in 4..=18 {
        for mut rig in guarding(|_| Answer::BeyondEnd(vec![(guarded(), 1), (ID, 1)])) {
            let sent = rig.send(Side::Client, &fetch_at(version, 20).repeat(2)).unwrap();
            assert_eq!(sent, fetch_at(version, 1 << 62).repeat(2));
            rig.pass(Side::Broker, &response(version, &FetchResponse::default()));
            let asked = rig.fetched().asked;
            assert_eq!(asked[1].partitions, [AskedOffset::new(0, 10), AskedOffset::new(1, 20)]);
            assert!(matches!(&rig.questions[0].about, Subject::Fetch(request) if request.asked == asked));
        }
    }
}

#[test]
fn nothing_of_a_request_goes_out_before_the_answer_and_the_other_side_flows() {
    let mut rig = guarding(|_| Answer::Pass).next().unwrap();
    let (before, fetch) = (raw_request(16, 0, b"before"), fetch_at(12, 20));
    let after = raw_request(16, 0, b"after");
    let mut chunk = [&before[..], &fetch, &after].concat();
    let forward = rig.wire.feed(Side::Client, &mut chunk, Time(5), &mut rig.host).unwrap();
    assert_eq!(*forward.bytes, before);
    let question = forward.pending.unwrap();
    assert_eq!((&*question.peer.client.id, question.asked), ("billing-1", Time(5)));
    assert!(rig.wire.mid_frame(Side::Client) && rig.wire.unread(Side::Client) == 0);

    rig.pass(Side::Broker, &raw_response(b""));
    // An answer that does not fit the question changes nothing.
    let forward = rig.wire.resume(Side::Client, &Answer::ErrorCode(29), Time(6), &mut rig.host).unwrap();
    assert_eq!((&*forward.bytes, forward.pending), (&[fetch, after].concat()[..], None));
}

fn list_offsets(version: i16, guarded_times: &[i64]) -> Vec<u8> {
    let topic = |name, times: &[i64]| {
        let partition =
            |(index, &time)| ListOffsetsPartition::default().with_partition_index(index).with_timestamp(time);
        ListOffsetsTopic::default()
            .with_name(text(name).into())
            .with_partitions((0..).zip(times).map(partition).collect())
    };
    let topics = vec![topic("other", &[-1]), topic("guarded", guarded_times)];
    request(version, &ListOffsetsRequest::default().with_replica_id((-1).into()).with_topics(topics))
}

#[test]
fn only_latest_turns_into_earliest_and_only_where_the_answer_says() {
    let partition = ListOffsetsPartitionResponse::default().with_offset(40);
    let topic = ListOffsetsTopicResponse::default().with_name(text("guarded").into()).with_partitions(vec![partition]);
    let answer = ListOffsetsResponse::default().with_topics(vec![topic]);
    let latest = OffsetQuery::Latest(Isolation::ReadUncommitted);
    for version in 1..=11 {
        for mut rig in guarding(|_| Answer::Earliest(vec![("guarded".into(), 0), ("guarded".into(), 2)])) {
            let sent = rig.send(Side::Client, &list_offsets(version, &[-1, -1, 777]));
            assert_eq!(sent, Ok(list_offsets(version, &[-2, -1, 777])));
            let [Question { about: Subject::ListOffsets(queries), .. }] = &rig.questions[..] else { panic!() };
            assert_eq!((queries.len(), &queries[1]), (4, &("guarded".into(), 0, latest)));
            rig.pass(Side::Broker, &response(version, &answer));
            let [Ok(Body::ListOffsets(listed))] = &rig.told()[..] else { panic!() };
            assert_eq!((listed[0].query, listed[0].offset), (OffsetQuery::Rescued, 40));
        }
    }
}

#[test]
fn latest_is_left_alone_only_while_a_question_for_earliest_is_in_flight() {
    for mut rig in guarding(|_| Answer::Earliest(vec![("guarded".into(), 0)])) {
        let (earliest, latest) = (list_offsets(7, &[-2]), list_offsets(7, &[-1]));
        let answer = response(7, &ListOffsetsResponse::default());
        rig.pass(Side::Client, &[&earliest[..], &latest].concat());
        assert!(rig.questions.is_empty());
        rig.pass(Side::Broker, &answer.repeat(2));
        // The second is a retry: the guard's own edit of the first is no question for earliest.
        assert_eq!(rig.send(Side::Client, &latest.repeat(2)), Ok(earliest.repeat(2)));
    }
}

/// Partitions 0 and 3 of the guarded topic have this code.
fn refusal(version: i16, code: i16) -> Vec<u8> {
    let failed = |index, code| PartitionData::default().with_partition_index(index).with_error_code(code);
    let served = records(Batch::new(20, 5).bytes()).with_partition_index(1);
    let partitions = vec![failed(0, code), served, failed(2, 257), failed(3, code)];
    let mut answer = answer_of(vec![("other", vec![failed(1, 1)]), ("guarded", partitions)]);
    for (topic, digit) in answer.responses.iter_mut().zip(["2", "1"]).filter(|_| version >= 13) {
        topic.topic_id = digit.repeat(32).parse().unwrap();
    }
    response(version, &answer)
}

#[test]
fn a_fetch_by_id_that_reads_on_asks_nothing() {
    let fetch = |version, offset| {
        let mut fetch = fetch_of(&[("guarded", &[(1, offset)])]);
        fetch.topics[0].topic_id = if version >= 13 { "1".repeat(32).parse().unwrap() } else { Default::default() };
        request(version, &fetch)
    };
    for (version, wanted) in [(16, [1, 1, 1, 2, 3]), (12, [1, 2, 3, 4, 5])] {
        let mut rig = guarding(|_| Answer::Pass).next().unwrap();
        // Each is served [20, 25).
        let questions = [20, 25, 22, 26, 19].map(|offset| {
            rig.pass(Side::Client, &fetch(version, offset));
            let questions = rig.questions.len();
            rig.pass(Side::Broker, &refusal(version, 0));
            questions
        });
        assert_eq!(questions, wanted);
    }
}

#[test]
fn an_out_of_range_code_is_replaced_and_the_event_keeps_the_brokers() {
    for version in 4..=18 {
        for mut rig in guarding(|_| Answer::ErrorCode(-1)) {
            rig.pass(Side::Client, &fetch_at(version, 20));
            assert_eq!(rig.send(Side::Broker, &refusal(version, 1)), Ok(refusal(version, -1)));
            let fetch = rig.fetched();
            let FetchAnswer::Answered { topics, .. } = &fetch.answer else { panic!() };
            assert_eq!(topics[1].partitions[0].outcome, FetchOutcome::OutOfRange);
            let asked_about = rig.questions[1..].iter().map(|question| match &question.about {
                Subject::OutOfRange { request, topic, partition } if request.asked == fetch.asked => {
                    (topic, *partition)
                }
                other => panic!("{other:?}"),
            });
            assert_eq!(asked_about.collect::<Vec<_>>(), [(&topics[1].topic, 0), (&topics[1].topic, 3)]);
        }
    }
}

#[test]
fn a_session_is_guarded_where_its_request_names_no_topic_and_with_tracking_off() {
    for mut rig in guarding(|_| Answer::ErrorCode(29)) {
        rig.host.tracking = false;
        rig.pass(Side::Client, &request(12, &FetchRequest::default().with_session_id(9).with_session_epoch(2)));
        assert_eq!(rig.send(Side::Broker, &refusal(12, 1)), Ok(refusal(12, 29)));
        assert_eq!(rig.told(), []);
    }
}

#[test]
fn nothing_is_asked_about_other_topics_replicas_or_unreadable_requests() {
    for mut rig in guarding(|question| panic!("{question:?}")) {
        rig.exchange(&request(12, &fetch_of(&[("other", &[(1, 30)])])), &refusal(12, 6));
        rig.exchange(&request(12, &fetch_of(&[("guarded", &[(0, 10)])]).with_replica_id(2.into())), &refusal(12, 1));
        rig.exchange(&raw_request(1, 12, b"\0short"), &refusal(12, 1));
        rig.exchange(&list_offsets(7, &[-2, 777]), &response(7, &ListOffsetsResponse::default()));
        assert!(!rig.wire.in_flight());
    }
}

#[test]
fn a_question_for_another_partitions_start_does_not_hide_a_reset() {
    for mut rig in guarding(|_| Answer::Earliest(vec![("guarded".into(), 1)])) {
        rig.pass(Side::Client, &list_offsets(7, &[-2]));
        assert_eq!(rig.send(Side::Client, &list_offsets(7, &[-1, -1])), Ok(list_offsets(7, &[-1, -2])));
        let [Question { about: Subject::ListOffsets(queries), .. }] = &rig.questions[..] else { panic!() };
        assert_eq!((queries[1].2, queries[2].2), (OffsetQuery::Other, OffsetQuery::Latest(Isolation::ReadUncommitted)));
    }
}

#[test]
fn a_moved_offset_loses_its_last_fetched_epoch() {
    let fetch = |version, offset, epoch| {
        let mut fetch = fetch_of(&[("guarded", &[(0, 10), (1, offset), (2, 30)])]);
        if version >= 13 {
            fetch.topics[0].topic_id = "1".repeat(32).parse().unwrap();
        }
        for (partition, epoch) in fetch.topics[0].partitions.iter_mut().zip([4, epoch, 4]) {
            partition.last_fetched_epoch = epoch;
        }
        request(version, &fetch)
    };
    for version in 12..=18 {
        for mut rig in guarding(|_| Answer::BeyondEnd(vec![(guarded(), 1), (ID, 1)])) {
            assert_eq!(rig.send(Side::Client, &fetch(version, 20, 4)), Ok(fetch(version, 1 << 62, -1)));
        }
    }
}

/// An incremental Fetch that states nothing.
fn idle_fetch(version: i16, epoch: i32) -> Vec<u8> {
    request(version, &FetchRequest::default().with_session_id(9).with_session_epoch(epoch))
}

#[test]
fn a_session_is_refused_by_an_epoch_that_cannot_be_the_expected_one() {
    for version in 7..=12 {
        for mut rig in guarding(|_| Answer::Restate(vec![(guarded(), 1)])) {
            rig.pass(Side::Client, &fetch_at(version, 20));
            for (sent, edited) in [(1, i32::MAX), (i32::MAX, 1)] {
                assert_eq!(rig.send(Side::Client, &idle_fetch(version, sent)), Ok(idle_fetch(version, edited)));
            }
        }
    }
}

#[test]
fn a_fetch_that_states_nothing_guarded_waits_only_where_its_session_may_keep_a_stale_offset() {
    fn questions_about_idle_fetches(version: i16, answer: fn(&Question) -> Answer, before: &dyn Fn(&mut Rig)) -> usize {
        let mut rig = guarding(answer).next().unwrap();
        before(&mut rig);
        rig.questions.clear();
        rig.pass(Side::Client, &[idle_fetch(version, 1), idle_fetch(version, 2), idle_fetch(version, 3)].concat());
        rig.questions.len()
    }
    let pass: fn(&Question) -> Answer = |_| Answer::Pass;
    let divert: fn(&Question) -> Answer = |_| Answer::BeyondEnd(vec![(ID, 1)]);
    let state = |rig: &mut Rig, version| drop(rig.send(Side::Client, &fetch_at(version, 20)));
    let unguarded = request(12, &fetch_of(&[("other", &[(1, 30)])]));

    assert_eq!(questions_about_idle_fetches(12, pass, &|rig| state(rig, 12)), 3);
    assert_eq!(questions_about_idle_fetches(13, pass, &|rig| state(rig, 13)), 0, "a new id has to be stated");
    assert_eq!(questions_about_idle_fetches(13, divert, &|rig| state(rig, 13)), 3);
    assert_eq!(questions_about_idle_fetches(12, pass, &|_| ()), 1, "it began on another connection");
    assert_eq!(questions_about_idle_fetches(12, pass, &|rig| rig.exchange(&idle_fetch(12, 1), &refusal(12, 3))), 3);
    let start_over = |rig: &mut Rig| {
        state(rig, 12);
        rig.pass(Side::Client, &unguarded);
    };
    assert_eq!(questions_about_idle_fetches(12, pass, &start_over), 0);
}

#[test]
fn an_epoch_that_the_leader_never_had_is_told_beside_those_that_it_had() {
    use offset_for_leader_epoch_request::{OffsetForLeaderPartition, OffsetForLeaderTopic};
    use offset_for_leader_epoch_response::{EpochEndOffset, OffsetForLeaderTopicResult};
    let asked = (0..3).map(|index| OffsetForLeaderPartition::default().with_partition(index).with_leader_epoch(4));
    let asked = OffsetForLeaderTopic::default().with_topic(text("guarded").into()).with_partitions(asked.collect());
    let end = |index| EpochEndOffset::default().with_partition(index).with_leader_epoch(-1).with_end_offset(-1);
    let ends = vec![end(0).with_leader_epoch(4).with_end_offset(50), end(1), end(2).with_error_code(6)];
    let ends = OffsetForLeaderTopicResult::default().with_topic(text("guarded").into()).with_partitions(ends);
    for mut rig in rigs() {
        rig.exchange(
            &request(4, &OffsetForLeaderEpochRequest::default().with_topics(vec![asked.clone()])),
            &response(4, &OffsetForLeaderEpochResponse::default().with_topics(vec![ends.clone()])),
        );
        let [Ok(Body::EpochEnds(known)), Ok(Body::UnknownEpochs(unknown))] = &rig.told()[..] else { panic!() };
        assert_eq!((known.len(), &unknown[..]), (1, &[("guarded".into(), 1)][..]));
    }
}
