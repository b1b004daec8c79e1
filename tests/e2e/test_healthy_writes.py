"""Acknowledgements that repeat, skip or come out of order, while every record stays in the log."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Producer

from lab import produce
from lab.steps import write
from lab.topic import Reader, Topic
from lab.verdicts import quiet
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.log


def expect_all_read_and_no_finding(proxy, topic, offsets, **options):
    with Reader(proxy.bootstrap, topic, 0, **options) as reader:
        assert reader.offsets() == list(offsets)
    quiet(proxy, topic, allow=())
    assert not proxy.metric("gapwatch_rejected_records_total")
    assert not proxy.metric("gapwatch_unobserved_total")


def test_an_idempotent_retry_gets_its_first_offsets_again(cluster, proxy):
    topic = Topic(cluster)
    write(proxy, topic, 30, **{"enable.idempotence": True})
    write(proxy, topic, 10)
    with produce.connect(proxy, topic) as again:
        for offset in (10, 20, 10):
            assert produce.call(again, topic, produce.stored_batch(cluster, topic, offset), acks=-1) == offset
    write(proxy, topic, 10)
    expect_all_read_and_no_finding(proxy, topic, range(50))


def test_many_connections_write_to_one_partition_at_once(cluster, proxy):
    topic, batch = Topic(cluster), produce.sample_batch(cluster)

    def pipeline(serial):
        with produce.connect(proxy, topic, client_id=f"writer-{serial % 4}") as connection:
            for _ in range(25):
                produce.send(connection, topic, {0: batch})
            return [produce.bases(connection.receive())[0] for _ in range(25)]

    with ThreadPoolExecutor(16) as pool:
        assert sorted(base for bases in pool.map(pipeline, range(16)) for base in bases) == list(range(0, 4000, 10))
    expect_all_read_and_no_finding(proxy, topic, range(4000))


def test_writes_that_ask_for_no_answer_lie_between_those_that_do(cluster, proxy):
    topic, batch = Topic(cluster), produce.sample_batch(cluster)
    with produce.connect(proxy, topic) as connection:
        for base in (10, 30):
            produce.send(connection, topic, {0: batch}, acks=0)
            assert produce.call(connection, topic, batch) == base
    write(proxy, topic, 20, acks=0)
    until(lambda: topic.end() == 60)
    expect_all_read_and_no_finding(proxy, topic, range(60))


def test_aborted_transactions(cluster, proxy):
    topic = Topic(cluster)
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "transactional.id": topic.name, "log_level": 0})
    producer.init_transactions(PATIENCE)
    for end in (producer.abort_transaction, producer.commit_transaction, producer.abort_transaction):
        producer.begin_transaction()
        for serial in range(10):
            producer.produce(topic.name, str(serial))
        assert producer.flush(PATIENCE) == 0
        end(PATIENCE)
    until(lambda: topic.end(isolation="committed") == 33)
    write(proxy, topic, 10)
    expect_all_read_and_no_finding(proxy, topic, [*range(11, 21), *range(33, 43)], isolation="committed")


def test_a_recreated_topic_acknowledges_its_offsets_again(cluster, proxy):
    topic = Topic(cluster)
    write(proxy, topic, 50)
    topic.recreate()
    write(proxy, topic, 80)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(80))
    quiet(proxy, topic)


def test_a_topic_that_is_recreated_under_a_producer_that_never_notices(cluster, proxy):
    """Its requests carry the topic's name, so the new id passes only with the first reader."""
    topic, batch = Topic(cluster), produce.sample_batch(cluster)
    with produce.connect(proxy, topic) as connection:
        assert [produce.call(connection, topic, batch) for _ in range(3)] == [0, 10, 20]
        topic.recreate()
        assert [produce.call(connection, topic, batch) for _ in range(2)] == [0, 10]
        quiet(proxy, topic, allow=("suspect", "notice"))
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(20))
    until(lambda: all(found["verdict"] == "notice" for found in proxy.findings(topic)), 30)


def test_producers_that_go_round_the_proxy(cluster, proxy):
    topic = Topic(cluster)
    for idempotent in (False, True, True):
        write(proxy, topic, 15, **{"enable.idempotence": idempotent})
        topic.write(15, **{"enable.idempotence": idempotent})
    expect_all_read_and_no_finding(proxy, topic, range(90))
