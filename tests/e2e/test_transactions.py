"""Applications that commit their offsets inside transactions."""

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition

from lab.streams import run_streams
from lab.topic import Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.groups


def test_an_exactly_once_streams_application_is_healthy(cluster, proxy):
    topics = run_streams(cluster, proxy.bootstrap)
    for topic in (topics.input, topics.repartition):
        proxy.expect_metric("gapwatch_group_lag_records", 0, group=topics.group, topic=topic)
    # The restore reads the first run's 150, and some again if a rebalance interrupts it.
    until(lambda: (proxy.metric("gapwatch_offsets_total", topic=topics.changelog, content="record") or 0) >= 150)
    assert proxy.metric("gapwatch_offsets_total", topic=topics.repartition, content="marker")
    assert [found for found in proxy.all_findings() if found["verdict"] != "notice"] == []


def test_a_transactional_commit_counts_once_its_transaction_commits(cluster, proxy):
    topic = Topic(cluster)
    topic.write(30)
    client = {"bootstrap.servers": proxy.bootstrap, "log_level": 0}
    producer = Producer(client | {"transactional.id": topic.name})
    producer.init_transactions(PATIENCE)
    settings = {"group.id": topic.name, "auto.offset.reset": "earliest", "enable.auto.commit": False}
    with Consumer(client | settings) as member:
        member.subscribe([topic.name])
        assert len(member.consume(30, PATIENCE)) == 30
        for offset, end, committed in [(10, producer.commit_transaction, 10), (25, producer.abort_transaction, 10),
                                       (20, producer.commit_transaction, 20)]:
            producer.begin_transaction()
            producer.send_offsets_to_transaction([TopicPartition(topic.name, 0, offset)],
                                                 member.consumer_group_metadata(), PATIENCE)
            end(PATIENCE)
            proxy.expect(topic)
            proxy.expect_metric("gapwatch_group_lag_records", 30 - committed, group=topic.name)
