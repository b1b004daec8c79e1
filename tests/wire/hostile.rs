//! What must hold for any bytes at all. The fuzz targets run this too.

use gapwatch::event::{Body, Event, Fetch, FetchAnswer, FetchOutcome, Produce, Span, TopicRef};
use gapwatch::wire::{Answer, Fault, Limits, Question, Side, Subject};

use crate::rig::Rig;

/// Plays both streams whole and cut up, under the switches that the bits of `mode` set.
pub fn check(mode: u8, requests: &[u8], responses: &[u8]) {
    let (mut whole, mut cut) = (rig(mode), rig(mode).cutting(mode.into()));
    let received = play(&mut whole, requests, responses);
    assert_eq!(received, play(&mut cut, requests, responses), "the cuts changed what is forwarded");
    assert_eq!(whole.host.events, cut.host.events, "the cuts changed the events");
    assert_eq!(whole.questions, cut.questions, "the cuts changed the questions");
    assert!(whole.host.tracking || whole.host.events.is_empty());
    if let (Ok([to_broker, to_client]), true) = (received, whole.questions.is_empty()) {
        assert!(requests.starts_with(&to_broker), "a request was changed");
        assert!(to_broker.len() == requests.len() || whole.wire.mid_frame(Side::Client), "a request was kept back");
        let rewritten = !whole.host.routed.is_empty();
        assert!(to_client.len() == responses.len() || rewritten || whole.wire.mid_frame(Side::Broker));
    }
    whole.host.events.iter().for_each(check_event);
}

fn rig(mode: u8) -> Rig {
    let tight = Limits { buffered_bytes: 200, name_bytes: 12, partitions: 3, spans: 2, ..Limits::default() };
    let mut rig = Rig::new(if mode & 3 == 3 { tight } else { Limits::default() });
    rig.host.tracking = mode & 12 != 12;
    rig.host.hands_back = mode & 48 == 48;
    if mode & 192 == 192 {
        rig.host.guards = Some(|topic| !matches!(topic, TopicRef::Name(name) if name.len() % 2 == 0));
        rig.answer = edit_everything;
    }
    rig
}

fn edit_everything(question: &Question) -> Answer {
    match &question.about {
        Subject::Fetch(request) if request.asked.is_empty() => Answer::Restate(Vec::new()),
        Subject::Fetch(request) => Answer::BeyondEnd(
            request.asked.iter().map(|asked| (asked.topic.clone(), asked.partitions[0].partition)).collect(),
        ),
        Subject::ListOffsets(queries) => {
            Answer::Earliest(queries.iter().map(|(topic, partition, _)| (topic.clone(), *partition)).collect())
        }
        Subject::OutOfRange { .. } => Answer::ErrorCode(29),
    }
}

fn play(rig: &mut Rig, requests: &[u8], responses: &[u8]) -> Result<[Vec<u8>; 2], Fault> {
    Ok([rig.send(Side::Client, requests)?, rig.send(Side::Broker, responses)?])
}

fn check_event(event: &Event) {
    let Event::Exchange(exchange) = event else { return };
    match &exchange.body {
        Body::Fetch(Fetch { answer: FetchAnswer::Answered { topics, .. }, .. }) => {
            for partition in topics.iter().flat_map(|topic| &topic.partitions) {
                if let FetchOutcome::Served(served) = &partition.outcome {
                    check_spans(&served.spans);
                }
            }
        }
        Body::Produce(Produce { topics, .. }) => {
            assert!(topics.is_sorted_by(|one, next| one.topic < next.topic));
            assert!(
                topics.iter().all(|topic| topic.partitions.is_sorted_by(|one, next| one.partition < next.partition))
            );
        }
        Body::Share(share) => {
            for shared in share.topics.iter().flat_map(|topic| &topic.partitions) {
                check_spans(&shared.spans);
                assert!(shared.acquired.iter().all(|acquired| acquired.from < acquired.to));
                assert!(shared.acknowledged.iter().all(|acknowledged| acknowledged.from < acknowledged.to));
            }
        }
        _ => {}
    }
}

fn check_spans(spans: &[Span]) {
    assert!(spans.is_sorted_by(|earlier, later| earlier.to <= later.from));
    spans.iter().for_each(check_span);
}

fn check_span(&Span { from, to, content, .. }: &Span) {
    assert!(from < to && to <= i64::MAX as u64 && to - from <= u32::MAX.into());
    let counts = [content.records, content.undecided, content.aborted, content.markers];
    assert!(counts.into_iter().map(u64::from).sum::<u64>() <= to - from);
}
