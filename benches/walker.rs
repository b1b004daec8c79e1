//! What the wire costs: batch headers a second, and the time of one small exchange.

#[path = "../tests/wire/samples/frames.rs"]
mod frames;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use frames::{Batch, MARKER, TRANSACTIONAL, request, response};
use gapwatch::event::{Body, ConnectionId, Event, Exchange, FetchAnswer, FetchOutcome, NodeId, Time};
use gapwatch::wire::{Address, Connection, Host, Limits, Origin, Side};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::{AbortedTransaction, FetchableTopicResponse, PartitionData};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{FetchRequest, FetchResponse, ProduceRequest, ProduceResponse};

/// The proxy's buffer.
const CHUNK: usize = 256 << 10;
/// About 1 MiB of one-record batches: a consumer's default for one partition.
const BATCHES: i64 = 14_000;

/// Adds up the offsets that events account for, so that a run which skipped its work fails.
struct Counter {
    offsets: u64,
    tracking: bool,
    guarding: bool,
}

impl Host for Counter {
    fn route(&mut self, _: NodeId, broker: &Address) -> Result<Address, String> {
        Ok(broker.clone())
    }

    fn emit(&mut self, event: Event) {
        let fetch = match event {
            Event::Exchange(Exchange { body: Body::Fetch(fetch), .. }) => fetch,
            Event::Exchange(Exchange { body: Body::Produce(produce), .. }) => {
                return self.offsets += u64::from(produce.topics[0].partitions[0].batch.records);
            }
            _ => panic!("{event:?}"),
        };
        let FetchAnswer::Answered { topics, .. } = fetch.answer else { return };
        for partition in topics.iter().flat_map(|topic| &topic.partitions) {
            if let FetchOutcome::Served(served) = &partition.outcome {
                self.offsets += served.spans.last().map_or(0, |span| span.to);
            }
        }
    }

    fn tracking(&self) -> bool {
        self.tracking
    }

    fn guarding(&self) -> bool {
        self.guarding
    }
}

const TRACKING: Counter = Counter { offsets: 0, tracking: true, guarding: false };

struct Traffic {
    request: Vec<u8>,
    response: Vec<u8>,
    offsets: u64,
}

/// Each batch holds one record, and every fifth transaction aborts.
fn fetch(partitions: i32, batches: i64, batch: fn(i64) -> Batch) -> Traffic {
    let id = "0123456789abcdef0123456789abcdef".parse().unwrap();
    let asked = (0..partitions).map(|index| FetchPartition::default().with_partition(index)).collect();
    let asked = FetchTopic::default().with_topic_id(id).with_partitions(asked);
    let aborted = (0..batches).step_by(10).filter(|&offset| batch(offset).attributes == TRANSACTIONAL);
    let aborted = aborted.map(|first| AbortedTransaction::default().with_first_offset(first)).collect();
    let records = (0..batches).flat_map(|offset| batch(offset).bytes()).collect();
    let served = PartitionData::default().with_aborted_transactions(Some(aborted)).with_records(Some(records));
    let served = (0..partitions).map(|index| served.clone().with_partition_index(index)).collect();
    let served = FetchableTopicResponse::default().with_topic_id(id).with_partitions(served);
    Traffic {
        request: request(18, &FetchRequest::default().with_isolation_level(1).with_topics(vec![asked])),
        response: response(18, &FetchResponse::default().with_responses(vec![served])),
        offsets: partitions as u64 * batches as u64,
    }
}

fn plain(offset: i64) -> Batch {
    Batch::new(offset, 1)
}

/// No two neighbours are alike, so each batch is a span.
fn transactional(offset: i64) -> Batch {
    Batch { attributes: if offset % 2 == 0 { TRANSACTIONAL } else { MARKER }, producer: 0, ..plain(offset) }
}

fn produce() -> Traffic {
    let data = PartitionProduceData::default().with_records(Some(plain(0).bytes().into()));
    let id = "0123456789abcdef0123456789abcdef".parse().unwrap();
    let topic = TopicProduceData::default().with_topic_id(id).with_partition_data(vec![data]);
    let answer = TopicProduceResponse::default()
        .with_topic_id(id)
        .with_partition_responses(vec![PartitionProduceResponse::default()]);
    Traffic {
        request: request(13, &ProduceRequest::default().with_acks(-1).with_topic_data(vec![topic])),
        response: response(13, &ProduceResponse::default().with_responses(vec![answer])),
        offsets: 1,
    }
}

fn run(criterion: &mut Criterion, name: &str, elements: u64, mut traffic: Traffic, mut host: Counter) {
    let origin = Origin { connection: ConnectionId(1), broker: Some(1), client_host: "::1".into(), principal: None };
    let mut wire = Connection::new(origin, Limits::default());
    let mut exchange = || {
        for (side, bytes) in [(Side::Client, &mut traffic.request), (Side::Broker, &mut traffic.response)] {
            for chunk in bytes.chunks_mut(CHUNK) {
                std::hint::black_box(wire.feed(side, chunk, Time(0), &mut host).unwrap());
            }
        }
        assert_eq!(std::mem::take(&mut host.offsets), if host.tracking { traffic.offsets } else { 0 });
    };
    let mut group = criterion.benchmark_group("walker");
    group.throughput(Throughput::Elements(elements)).bench_function(name, |bencher| bencher.iter(&mut exchange));
    group.finish();
}

fn walker(criterion: &mut Criterion) {
    run(criterion, "headers/alike", BATCHES as u64, fetch(1, BATCHES, plain), TRACKING);
    run(criterion, "headers/one-record transactions", BATCHES as u64, fetch(1, BATCHES, transactional), TRACKING);
    run(criterion, "partitions/1000 of one batch", 1000, fetch(1000, 1, plain), TRACKING);
    run(criterion, "exchanges/fetch", 1, fetch(1, 1, plain), TRACKING);
    run(
        criterion,
        "exchanges/fetch, other topics guarded",
        1,
        fetch(1, 1, plain),
        Counter { guarding: true, ..TRACKING },
    );
    run(criterion, "exchanges/fetch, tracking off", 1, fetch(1, 1, plain), Counter { tracking: false, ..TRACKING });
    run(criterion, "exchanges/produce", 1, produce(), TRACKING);
}

criterion_group!(benches, walker);
criterion_main!(benches);
