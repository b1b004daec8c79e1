"""Writes that were acknowledged, refused, or left undecided."""

import json
import os

import pytest
from confluent_kafka import Producer

from lab.commands import gapwatch
from lab.proxy import watch
from lab.steps import commit, group_reads, member, take, write
from lab.topic import Reader, Topic
from lab.verdicts import quiet, reported
from lab.verifiable import VerifiableProducer
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.log


def test_a_write_that_the_broker_refuses_for_good(cluster, proxy):
    topic = Topic(cluster, {"max.message.bytes": "2000"})
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "client.id": "uploader", "log_level": 0})
    producer.produce(topic.name, os.urandom(5000))
    assert producer.flush(PATIENCE) == 0 and topic.end() == 0
    proxy.expect_metric("gapwatch_rejected_records_total", 1, client_id="uploader", error="MESSAGE_TOO_LARGE")
    assert until(lambda: proxy.findings(topic))[0].items() >= {"kind": "rejected", "verdict": "notice"}.items()


def test_a_batch_that_is_refused_and_then_split_is_not_rejected(cluster, proxy):
    topic = Topic(cluster, {"max.message.bytes": "500"})
    with VerifiableProducer(proxy, topic, acks=-1, count=200, settings={"linger.ms": 2000, "retries": 100}) as writer:
        writer.await_records(200)
        assert "MESSAGE_TOO_LARGE" in writer.log()
    quiet(proxy, topic, allow=())
    assert not proxy.metric("gapwatch_rejected_records_total")


def test_an_open_transaction_that_blocks_a_reader_is_named(cluster):
    topic = Topic(cluster)
    topic.write(10)
    with watch(cluster, "--blocked-after", "3s") as proxy:
        producer = Producer({"bootstrap.servers": proxy.bootstrap, "transactional.id": "nightly-import",
                             "log_level": 0})
        producer.init_transactions(PATIENCE)
        producer.begin_transaction()
        producer.produce(topic.name, "10")
        producer.flush(PATIENCE)
        write(proxy, topic, 50)
        with Reader(proxy.bootstrap, topic, 0, isolation="committed") as reader:
            assert reader.offsets() == list(range(10))
            assert "nightly-import" in reported(proxy, topic, 10, 61, ["notice"], "blocked")["summary"]
            producer.abort_transaction(PATIENCE)
            assert len(reader.offsets(50)) == 50
            until(lambda: not any(proxy.series("gapwatch_partition_blocked_seconds", topic=topic.name)))


def test_acknowledged_records_that_expire_unread_are_counted_exactly(cluster, proxy):
    topic = Topic(cluster)
    group_reads(proxy, topic, 10)
    write(proxy, topic, 90)
    topic.delete_below(40)
    with member(proxy, topic) as consumer:
        take(consumer, 60)
    found = reported(proxy, topic, 10, 40, ["loss"], "expired")
    assert (found["records_min"], found["records_max"]) == (30, 30)


def test_one_offset_is_traced_from_its_writer_to_each_reader(cluster, proxy):
    topic = Topic(cluster)
    write(proxy, topic, 100, **{"client.id": "checkout"})
    topic.set_commit("slow", 10)
    with member(proxy, topic, "quick", client_id="quick") as consumer:
        take(consumer, 100)
        commit(consumer, topic, 100)
    topic.delete_below(40)
    with member(proxy, topic, "slow", client_id="slow") as consumer:
        take(consumer, 60)
    reported(proxy, topic, 10, 40, ["loss"])
    done = gapwatch("trace", topic.name, 0, 25, "--admin", proxy.admin, "--json")
    assert done.returncode == 0, done.stderr
    trace = json.loads(done.stdout)
    assert (trace["content"], trace["in_log"], trace["written_by"]) == ("record", False, ["checkout"])
    assert {each["consumer"]: each["outcome"] for each in trace["consumers"]} == {"quick": "delivered", "slow": "lost"}
