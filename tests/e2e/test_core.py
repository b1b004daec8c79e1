"""The main job: relay unmodified clients, call markers healthy, and report what retention took."""

import shutil
import subprocess
import time

import pytest
from confluent_kafka import OFFSET_END, Producer
from confluent_kafka.admin import AdminClient

from lab import clients
from lab.cluster import Cluster
from lab.proxy import finding, watch
from lab.system import free_ports
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.core
OFFSET_TAIL_BASE = -2000  # librdkafka reads this minus n as "n before the end".
both_isolations = pytest.mark.parametrize("isolation", ["uncommitted", "committed"])


@both_isolations
def test_caught_up_consumer_on_a_quiet_transactional_topic_loses_nothing(cluster, proxy, isolation):
    topic = Topic(cluster)
    with Reader(proxy.bootstrap, topic, 0, isolation=isolation) as reader:
        for offset in (0, 2, 4):
            topic.transaction(1)
            assert reader.offsets(1) == [offset]
        proxy.expect_metric("gapwatch_offsets_total", 3, topic=topic.name, content="record")
        proxy.expect_metric("gapwatch_offsets_total", 3, topic=topic.name, content="marker")
        proxy.expect_metric("gapwatch_consumer_lag_records", 0, topic=topic.name, client_id="reader")
    proxy.expect(topic)


def test_consumer_that_restarts_on_each_marker_loses_nothing(cluster, proxy):
    topic = Topic(cluster)
    position = 0
    for offset in (0, 2, 4):
        topic.transaction(1)
        with Reader(proxy.bootstrap, topic, position) as reader:
            assert reader.offsets(1) == [offset]
        position = offset + 1
    proxy.expect(topic)


def test_aborted_records_are_accounted_for(cluster, proxy):
    topic = Topic(cluster)
    for commit in (True, False, True):
        topic.transaction(5, commit=commit)
    with Reader(proxy.bootstrap, topic, 0, isolation="committed") as reader:
        assert reader.offsets() == [*range(5), *range(12, 17)]
    for content, count in {"record": 10, "aborted": 5, "marker": 3}.items():
        proxy.expect_metric("gapwatch_offsets_total", count, topic=topic.name, content=content)
    proxy.expect(topic)


@both_isolations
@pytest.mark.parametrize("start", [40, 45], ids=["between batches", "inside a batch"])
def test_deleted_records_are_loss(cluster, proxy, isolation, start):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(start)
    with Reader(proxy.bootstrap, topic, 10, isolation=isolation) as reader:
        assert reader.offsets() == list(range(start, 100))
        assert not reader.errors
        proxy.expect_metric("gapwatch_consumer_headroom_offsets", 100 - start, topic=topic.name)
    proxy.expect(topic, finding("expired", "loss", 10, start, client_id="reader", partition=0,
                                records_max=start - 10, recoverable=False))
    proxy.expect_metric("gapwatch_lost_records_total", start - 10, topic=topic.name, client_id="reader")


def test_reset_to_latest_is_split_into_deleted_and_recoverable(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10, reset="latest") as reader:
        assert reader.offsets() == []
        topic.write(1)
        assert reader.offsets(1) == [100]
    proxy.expect(topic, finding("expired", "loss", 10, 40, recoverable=False),
                 finding("reset_skip", "loss", 40, 100, recoverable=True))
    proxy.expect_metric("gapwatch_lost_records_total", 90, topic=topic.name)


def test_time_based_retention_passes_a_paused_consumer(cluster, proxy):
    topic = Topic(cluster)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        topic.write(10)
        assert reader.offsets(10) == list(range(10))
        reader.pause()
        topic.write(30)
        topic.configure({"retention.ms": "100"})
        until(lambda: topic.start() == 40)
        topic.write(5, timestamp=int(time.time() + 1800) * 1000)
        reader.resume()
        assert reader.offsets(5) == list(range(40, 45))
    proxy.expect(topic, finding("expired", "loss", 10, 40))


def test_a_loss_is_dated_by_the_batches_on_either_side(cluster, proxy):
    topic = Topic(cluster, {"retention.ms": "-1"})
    topic.write(10, timestamp=1_700_000_000_000)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(10))
    topic.write(30, timestamp=1_700_000_060_000)
    topic.write(10, timestamp=1_700_000_120_000)
    topic.write(10, timestamp=1_700_000_180_000)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10) as reader:
        assert reader.offsets() == list(range(40, 60))
    proxy.expect(topic, finding("expired", "loss", 10, 40, after="2023-11-14T22:13:20Z", before="2023-11-14T22:15:20Z"))


def test_a_deleted_marker_is_not_loss(cluster, proxy):
    topic = Topic(cluster)
    topic.transaction(5)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(5))
    topic.transaction(5)
    topic.delete_below(6)
    with Reader(proxy.bootstrap, topic, 5) as reader:
        assert reader.offsets(5) == list(range(6, 11))
    proxy.expect(topic)


def test_one_deleted_offset_that_nobody_saw_is_only_suspect(cluster, proxy):
    topic = Topic(cluster)
    topic.transaction(5)
    topic.transaction(5)
    topic.delete_below(6)
    with Reader(proxy.bootstrap, topic, 5) as reader:
        assert reader.offsets(5) == list(range(6, 11))
    proxy.expect(topic, finding("expired", "suspect", 5, 6, records_min=0, records_max=1))
    proxy.expect_metric("gapwatch_lost_records_total", 0, topic=topic.name)


def test_what_another_client_saw_makes_the_count_exact(cluster, proxy):
    topic = Topic(cluster)
    for commit in (True, False, True, True):
        topic.transaction(5, commit=commit)
    with Reader(proxy.bootstrap, topic, 0, client_id="fast", isolation="committed") as fast:
        assert len(fast.offsets()) == 15
    topic.delete_below(18)
    with Reader(proxy.bootstrap, topic, 2, client_id="slow", isolation="committed") as slow:
        assert slow.offsets(5) == list(range(18, 23))
    proxy.expect(topic, finding("expired", "loss", 2, 18, client_id="slow", records_min=8, records_max=8))
    proxy.expect_metric("gapwatch_lost_records_total", 0, topic=topic.name, client_id="fast")


def test_consumer_that_never_resets_is_stranded(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10, reset="error") as reader:
        assert reader.offsets() == [] and reader.errors
        proxy.expect_metric("gapwatch_consumer_stranded", 1, topic=topic.name, client_id="reader")
        with Reader(proxy.bootstrap, topic, 40, client_id="other") as other:
            assert other.offsets(1) == [40]
        proxy.expect(topic, finding("expired", "loss", 10, 40, client_id="reader"))


def test_a_crash_loop_counts_once(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    for _ in range(3):
        with Reader(proxy.bootstrap, topic, 10) as reader:
            assert reader.offsets(1) == [40]
    proxy.expect(topic, finding("expired", "loss", 10, 40))
    proxy.expect_metric("gapwatch_lost_records_total", 30, topic=topic.name)


def test_prefetched_records_that_a_pause_dropped_are_still_lost(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets(10) == list(range(10))
        reader.pause()
        topic.delete_below(40)
        reader.resume()
        assert reader.offsets(60) == list(range(40, 100))
    proxy.expect(topic, finding("expired", "loss", 10, 40, records_min=30, records_max=30))


@pytest.mark.parametrize("start", [0, OFFSET_TAIL_BASE - 80], ids=["offset 0", "the last 80"])
def test_asking_for_more_history_than_exists_is_not_loss(cluster, proxy, start):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, start) as reader:
        assert reader.offsets(60) == list(range(40, 100))
    proxy.expect(topic, allow=("suspect",))


def test_tailing_rereading_and_asking_for_watermarks_are_healthy(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, OFFSET_END, client_id="tail") as tail:
        assert tail.offsets() == []
    with Reader(proxy.bootstrap, topic, 40) as reader:
        assert reader.offsets(60) == list(range(40, 100))
        assert reader.watermarks() == (40, 100)
        reader.seek(55)
        assert reader.offsets(45) == list(range(55, 100))
    proxy.expect(topic)


@pytest.mark.parametrize("codec", ["none", "gzip", "snappy", "lz4", "zstd"])
def test_batches_cut_off_by_the_fetch_size_count_once(cluster, proxy, codec):
    topic = Topic(cluster)
    topic.write(2000, batch=7, size=50, **{"compression.type": codec})
    with Reader(proxy.bootstrap, topic, 0, **{"max.partition.fetch.bytes": 1500}) as reader:
        assert reader.read(2000) == [(n, n) for n in range(2000)]
    proxy.expect_metric("gapwatch_offsets_total", 2000, topic=topic.name, content="record")
    proxy.expect(topic)


def test_large_records_stream(cluster, proxy):
    topic = Topic(cluster, {"max.message.bytes": str(40 << 20)})
    before = proxy.peak_mib()
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "message.max.bytes": 40 << 20, "log_level": 0})
    for serial in range(3):
        producer.produce(topic.name, str(serial).ljust(30 << 20))
    assert producer.flush(PATIENCE) == 0
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.read(3) == [(0, 0), (1, 1), (2, 2)]
    assert proxy.peak_mib() - before < 15
    proxy.expect_metric("gapwatch_offsets_total", 3, topic=topic.name, content="record")


def test_produce_without_acknowledgement_passes(cluster, proxy):
    topic = Topic(cluster)
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "acks": 0, "batch.num.messages": 1, "log_level": 0})
    for serial in range(3000):
        producer.produce(topic.name, str(serial))
    assert producer.flush(PATIENCE) == 0
    assert topic.name in producer.list_topics(topic.name, timeout=PATIENCE).topics
    until(lambda: topic.end() == 3000)


def test_java_consumer_with_a_fetch_session_loses_on_one_partition(cluster, proxy):
    topic = Topic(cluster, replicas=[[1]] * 3)
    for partition in range(3):
        topic.write(10, partition=partition)
    read = clients.consume("java", proxy.bootstrap, topic.name, topic.name, client_id="app", count=30)
    assert len(read.records) == 30
    topic.write(90, partition=1)
    topic.delete_below(40, partition=1)
    read = clients.consume("java", proxy.bootstrap, topic.name, topic.name, client_id="app", count=60)
    assert [record[:2] for record in read.records] == [(1, offset) for offset in range(40, 100)]
    proxy.expect(topic, finding("expired", "loss", 10, 40, client_id="app", partition=1))


def test_metrics_pass_promtool(cluster, proxy):
    assert shutil.which("promtool"), "apt-get install prometheus"
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10) as reader:
        reader.offsets(60)
        proxy.expect(topic, finding("expired", "loss", 10, 40))
        subprocess.run(["promtool", "check", "metrics"], input=proxy.get("/metrics"), text=True, check=True)


def test_an_explicit_map_entry_is_advertised(cluster):
    port = free_ports(1)
    topic = Topic(cluster)
    topic.write(10)
    with watch(cluster, "--map", f"{cluster.bootstrap}=127.0.0.1:{port}=localhost:{port}") as proxy:
        admin = AdminClient({"bootstrap.servers": proxy.bootstrap, "log_level": 0})
        broker = admin.list_topics(timeout=PATIENCE).brokers[1]
        assert (broker.host, broker.port) == ("localhost", port)
        with Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets(10) == list(range(10))


def test_the_broker_sees_no_extra_request():
    with Cluster(trace=True) as cluster:
        topic = Topic(cluster)
        for _ in range(5):
            topic.transaction(1)
        known = {request["requestHeader"]["clientId"] for request in cluster.wire()} | {"reader"}
        with watch(cluster) as proxy, Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets() == [0, 2, 4, 6, 8]
            proxy.expect(topic)
        headers = [request["requestHeader"] for request in cluster.wire()]
    assert {header["clientId"] for header in headers} == known
    sent = {header["requestApiKeyName"] for header in headers if header["clientId"] == "reader"}
    assert "FETCH" in sent and not sent & {"LIST_OFFSETS", "DESCRIBE_CONFIGS"}


@pytest.mark.parametrize("options", [{"version": "3.6.1"}, {"version": "3.9.1", "tiered": True}], ids=["3.6", "3.9"])
def test_older_brokers(shared_cluster, options):
    cluster = shared_cluster(**options)
    with watch(cluster) as proxy:
        topic = Topic(cluster)
        topic.write(100)
        topic.transaction(1)
        topic.delete_below(40)
        with Reader(proxy.bootstrap, topic, 10) as reader:
            assert reader.offsets() == list(range(40, 101))
        proxy.expect(topic, finding("expired", "loss", 10, 40))


def test_a_consumer_that_stops_before_its_first_fetch_returns_has_still_skipped(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    with Reader(proxy.bootstrap, topic, 10, reset="latest", **{"fetch.wait.max.ms": 5000}):
        until(lambda: (proxy.metric("gapwatch_requests_total", api="Fetch") or 0) >= 2)
    proxy.expect(topic, finding("expired", "loss", 10, 40), finding("reset_skip", "loss", 40, 100))
