//! What a Produce tells, what it costs, and the answers that nobody asked for.

use allocation_counter::measure;
use gapwatch::event::{Body, ProduceOutcome, Unobserved};
use gapwatch::wire::{Cause, Limits, Side};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{NodeEndpoint, PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::*;

use crate::rig::Rig;
use crate::samples::frames::{Batch, frame, tagged_request, tagged_response};
use crate::samples::text;
use crate::support::*;

/// Each batch is an entry of its own for the topic `orders`.
fn writing(acks: i16, batches: &[(i32, Batch)]) -> ProduceRequest {
    let topic = |&(index, batch): &(i32, Batch)| {
        let data = PartitionProduceData::default().with_index(index).with_records(Some(batch.bytes().into()));
        TopicProduceData::default().with_name(text("orders").into()).with_partition_data(vec![data])
    };
    ProduceRequest::default().with_acks(acks).with_topic_data(batches.iter().map(topic).collect())
}

fn acknowledging(partitions: &[i32]) -> ProduceResponse {
    let answer = |&index: &i32| PartitionProduceResponse::default().with_index(index).with_base_offset(40);
    let topic = TopicProduceResponse::default().with_name(text("orders").into());
    ProduceResponse::default()
        .with_responses(vec![topic.with_partition_responses(partitions.iter().map(answer).collect())])
}

/// Each partition with its count of records, and whether they were acknowledged.
fn produced(rig: &mut Rig) -> Vec<(u32, u32, bool)> {
    let [Ok(Body::Produce(produce))] = &rig.told()[..] else { panic!("not one Produce") };
    let [topic] = &produce.topics[..] else { panic!("{produce:?}") };
    let is_acknowledged = |outcome| matches!(outcome, ProduceOutcome::Acknowledged { base: 40, .. });
    topic.partitions.iter().map(|sent| (sent.partition, sent.batch.records, is_acknowledged(sent.outcome))).collect()
}

#[test]
fn a_partition_counts_once_and_only_the_brokers_word_acknowledges_it() {
    let batches = [(2, Batch::new(0, 5)), (1, Batch::new(0, 6)), (2, Batch::new(0, 7))];
    for mut rig in rigs() {
        rig.exchange(&request(9, &writing(1, &batches)), &response(9, &acknowledging(&[2, 3])));
        assert_eq!(produced(&mut rig), [(1, 6, false), (2, 7, true)]);
    }
}

#[test]
fn records_pass_unread_in_each_partition_with_any_acks() {
    let large = Batch { filler: 100_000, ..Batch::new(0, 5) };
    for version in [7, 9] {
        let (mut rig, asked) = (rig(), request(version, &writing(-1, &[(0, large), (1, large)])));
        assert!(rig.splice(Side::Client, &asked) <= asked.len() - 199_999);
        rig.pass(Side::Broker, &response(version, &acknowledging(&[0, 1])));
        assert_eq!(produced(&mut rig), [(0, 5, true), (1, 5, true)]);
        assert!(rig.splice(Side::Client, &request(version, &writing(0, &[(0, large), (1, large)]))) < 30);
        rig.host.tracking = false;
        assert!(rig.splice(Side::Client, &asked) < 30);
    }
}

#[test]
fn one_small_record_allocates_only_the_two_lists_of_its_event() {
    let asked = writing(-1, &[(0, Batch::new(0, 1))]).with_transactional_id(Some(text("transfer").into()));
    let (mut rig, mut asked, mut answer) = (rig(), request(11, &asked), response(11, &acknowledging(&[0])));
    rig.exchange(&asked, &answer);
    rig.host.events.clear();
    let allocated = measure(|| {
        rig.wire.feed(Side::Client, &mut asked, rig.now, &mut rig.host).unwrap();
        rig.wire.feed(Side::Broker, &mut answer, rig.now, &mut rig.host).unwrap();
    });
    assert_eq!((allocated.count_total, produced(&mut rig)), (2, vec![(0, 1, true)]));
}

#[test]
fn a_produce_with_too_many_partitions_passes_unobserved() {
    let mut rig = Rig::new(Limits { partitions: 1, ..Limits::default() });
    let batches = [0, 1].map(|index| (index, Batch::new(0, 1)));
    rig.exchange(&request(9, &writing(1, &batches)), &response(9, &acknowledging(&[0, 1])));
    assert_eq!(rig.told(), [Err(Unobserved::TooLarge)]);
}

#[test]
fn an_answer_to_acks_0_is_passed_on_whenever_it_comes() {
    let silent = |version, id| tagged_request(version, id, &writing(0, &[(0, Batch::new(0, 1))]), Default::default());
    let answer = |version, id| tagged_response(version, id, &acknowledging(&[0]), Default::default());
    for (mut rig, version) in rigs().zip([3, 7, 9, 12].into_iter().cycle()) {
        rig.exchange(&silent(version, 7), &answer(version, 7));
        rig.pass(
            Side::Client,
            &[silent(version, 8), silent(version, 9), request(4, &HeartbeatRequest::default())].concat(),
        );
        rig.pass(Side::Broker, &answer(version, 8));
        assert!(rig.wire.in_flight());
        // The last is too short for its layout.
        rig.pass(Side::Broker, &[response(4, &HeartbeatResponse::default()), frame(&[0, 0, 0, 9, 0])].concat());
        assert!(!rig.wire.in_flight() && matches!(rig.told()[..], [Ok(Body::Membership(_))]));
    }
}

#[test]
fn an_answer_to_acks_0_shows_no_address_and_no_other_connection_takes_one() {
    let endpoint = NodeEndpoint::default().with_host(text("broker.internal"));
    let answer = response(10, &ProduceResponse::default().with_node_endpoints(vec![endpoint]));
    let mut silent = rig();
    silent.pass(Side::Client, &request(10, &writing(0, &[])));
    let forwarded = silent.send(Side::Broker, &answer).unwrap();
    assert!(forwarded.len() == answer.len() && !contains(&forwarded, b"internal"));
    assert_eq!(rig().refuse(Side::Broker, &answer), Cause::Unsolicited { found: 1 });
}
