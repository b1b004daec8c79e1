"""Unusual but healthy traffic: new brokers, throttling, broken fetch sessions and old message formats."""

import struct
import subprocess
import zlib

import pytest
from kafka import KafkaConsumer, TopicPartition

from lab import clients, raw
from lab.cluster import Cluster
from lab.jvm import java
from lab.proxy import watch
from lab.system import listening
from lab.topic import Reader, Topic
from lab.wait import until

FETCH_SESSION_ID_NOT_FOUND, INVALID_FETCH_SESSION_EPOCH = 70, 71


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    return shared_cluster(trace=True)


@pytest.mark.core
def test_a_broker_added_later_gets_a_route_that_survives_a_restart():
    with Cluster() as cluster, watch(cluster) as proxy:
        first = Topic(cluster)
        first.write(10)
        with Reader(proxy.bootstrap, first, 0) as reader:
            assert reader.offsets() == list(range(10))
        route = proxy.port + 1 + 2
        assert not listening(route)
        topic = Topic(cluster, replicas=[[cluster.add_broker()]])
        topic.write(10)
        with Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets() == list(range(10))
        proxy.expect_metric("gapwatch_offsets_total", 10, topic=topic.name, content="record")
        proxy.stop(kill=True)
        proxy.start()
        with raw.Connection(cluster.port(2)) as direct, raw.Connection(route) as cached:
            fetch = raw.fetch_body(direct.metadata(topic.name)[1], {0: 0})
            assert raw.records(cached.call(raw.FETCH, 16, fetch)) == raw.records(direct.call(raw.FETCH, 16, fetch))


@pytest.mark.log
def test_a_throttled_fetch_session_is_healthy(cluster, proxy):
    topic = Topic(cluster)
    subprocess.run(java(cluster.class_path, "org.apache.kafka.tools.ConfigCommand",
                        "--bootstrap-server", cluster.bootstrap,
                        "--alter", "--entity-type", "clients", "--entity-name", topic.name,
                        "--add-config", "consumer_byte_rate=20000"), check=True)
    written = 0
    with clients.start("java", proxy.bootstrap, topic.name, topic.name, client_id=topic.name) as running:
        while not any(fetch["response"]["throttleTimeMs"] for fetch in cluster.fetches(topic.name)):
            assert written < 2000, "the quota never took hold"
            topic.write(40, size=1000)
            written += 40
            running.await_records(written)
        assert [offset for _, offset, _ in running.stop().records] == list(range(written))
    proxy.expect_metric("gapwatch_offsets_total", written, topic=topic.name, content="record")
    proxy.expect(topic)


@pytest.mark.log
@pytest.mark.parametrize("family", ["java", "franz-go"])
def test_fetch_session_errors_are_healthy(cluster, proxy, family):
    topic = Topic(cluster, replicas=[[1]] * 2)

    def upset(error):
        """Uses the consumer's session from another connection: that ends it, or takes its next epoch."""
        seen = cluster.fetches(topic.name)
        if any(fetch["response"]["errorCode"] == error for fetch in seen):
            return True
        if seen and (session := seen[-1]["response"]["sessionId"]):
            epoch = seen[-1]["request"]["sessionEpoch"]
            with raw.Connection(cluster.port(1)) as other:
                for stated in [-1] if error == FETCH_SESSION_ID_NOT_FOUND else range(epoch + 1, epoch + 4):
                    other.call(raw.FETCH, 16, raw.fetch_body(b"", {}, session=(session, stated)))
        return False

    with clients.start(family, proxy.bootstrap, topic.name, topic.name, client_id=topic.name) as running:
        topic.write(20)
        running.await_records(20)
        for turn, error in enumerate((FETCH_SESSION_ID_NOT_FOUND, INVALID_FETCH_SESSION_EPOCH), 1):
            until(lambda error=error: upset(error))
            topic.write(20, partition=turn % 2)
            running.await_records(20 + 20 * turn)
        assert sorted(int(serial) for _, _, serial in running.stop().records) == list(range(60))
    proxy.expect(topic)


def legacy_message(offset, magic):
    value = str(offset).encode()
    timestamp = struct.pack(">q", 1_500_000_000_000) if magic else b""
    message = bytes([magic, 0]) + timestamp + struct.pack(">ii", -1, len(value)) + value
    return struct.pack(">qiI", offset, len(message) + 4, zlib.crc32(message)) + message


@pytest.mark.log
def test_old_message_formats_on_disk_are_no_hole():
    with Cluster(version="3.6.1") as cluster:
        topic = Topic(cluster, {"retention.ms": "-1"})
        # No KRaft broker writes these formats, but it serves what an upgraded cluster has on disk.
        cluster.stop(1)
        log = cluster.data_dir(1) / f"{topic.name}-0" / f"{0:020}.log"
        log.write_bytes(b"".join(legacy_message(offset, magic=offset // 10) for offset in range(20)))
        log.with_suffix(".index").unlink(missing_ok=True)
        cluster.start(1)
        assert topic.end() == 20
        topic.write(10)
        with watch(cluster, "--delete-only", topic.name) as proxy:
            with Reader(proxy.bootstrap, topic, 0) as reader:
                assert reader.offsets() == list(range(30))
            until(lambda: proxy.metric("gapwatch_unobserved_total", reason="legacy_format"))
            proxy.expect(topic)


@pytest.mark.log
def test_a_client_that_needs_down_conversion_has_no_hole_at_a_marker_and_its_seek_shows(shared_cluster):
    cluster = shared_cluster(version="3.6.1")
    topic = Topic(cluster)
    for _ in range(2):
        topic.transaction(5)
    with watch(cluster, "--delete-only", topic.name) as proxy:
        consumer = KafkaConsumer(bootstrap_servers=proxy.bootstrap, api_version=(0, 10, 1), consumer_timeout_ms=90_000)
        consumer.assign([TopicPartition(topic.name, 0)])
        consumer.seek(TopicPartition(topic.name, 0), 0)
        assert [next(consumer).offset for _ in range(10)] == [*range(5), *range(6, 11)]
        until(lambda: proxy.metric("gapwatch_unobserved_total", reason="legacy_format"))
        proxy.expect(topic)

        consumer.close()
        long = Topic(cluster)
        for _ in range(20):
            long.write(10)
        # An answer holds one batch, so the seek leaves out far more than can have been prefetched.
        consumer = KafkaConsumer(bootstrap_servers=proxy.bootstrap, api_version=(0, 10, 1), client_id="seeker",
                                 max_partition_fetch_bytes=1, consumer_timeout_ms=90_000)
        consumer.assign([TopicPartition(long.name, 0)])
        consumer.seek(TopicPartition(long.name, 0), 0)
        assert next(consumer).offset == 0
        consumer.seek(TopicPartition(long.name, 0), 190)
        assert next(consumer).offset == 190
        consumer.close()
        jump, = until(lambda: proxy.findings(long))
        assert (jump["kind"], jump["to"]) == ("jump", 190) and 0 < jump["from"] <= 30
