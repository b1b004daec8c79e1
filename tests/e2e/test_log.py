"""The log itself changes under a consumer: compaction, recreation, tiered storage."""

import shutil
import time

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, ResourceType

from lab import clients
from lab.cluster import Cluster
from lab.proxy import finding, watch
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.log


def compacted(cluster, batch, through=None):
    """Two hundred writes to ten keys, cleaned. Returns the topic and the offsets that are left."""
    topic = Topic(cluster, {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"},
                  through=through)
    topic.write(200, batch=batch, key=lambda serial: str(serial % 10 if serial % 50 else f"kept-{serial}"))

    def left():
        time.sleep(0.3)
        topic.write(1)  # Rolls the segment, so that the cleaner may have it.
        with Reader(cluster.bootstrap, topic, 0) as reader:
            offsets = reader.offsets()
        return sum(offset < 200 for offset in offsets) == 14 and offsets

    return topic, until(left)


def test_compaction_that_thins_batches_is_healthy(cluster, proxy):
    topic, left = compacted(cluster, batch=10)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == left
    proxy.expect(topic)
    proxy.expect_metric("gapwatch_offsets_total", len(left), topic=topic.name, content="record")
    proxy.expect_metric("gapwatch_offsets_total", left[-1] + 1 - len(left), topic=topic.name, content="compacted")


def test_compaction_of_whole_batches_is_never_loss_and_never_a_flood(cluster, proxy):
    topic, left = compacted(cluster, batch=1)
    for _ in range(3):
        with Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets() == left
    proxy.expect(topic, allow=("suspect",))
    with watch(cluster, "--compacted", "t-*") as told, Reader(told.bootstrap, topic, 0) as reader:
        assert reader.offsets() == left
        told.expect(topic)


def test_compaction_is_learned_from_the_creation_of_the_topic(cluster):
    with watch(cluster, "--delete-only", "t-*") as proxy:
        topic, left = compacted(cluster, batch=1, through=proxy.bootstrap)
        with Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets() == left
        proxy.expect(topic)
        proxy.expect_metric("gapwatch_offsets_total", left[-1] + 1 - len(left), topic=topic.name, content="compacted")


def test_a_description_that_shows_compaction_withdraws_the_hole(cluster, proxy):
    topic, left = compacted(cluster, batch=1)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == left
    proxy.expect(topic, {"kind": "hole", "verdict": "suspect"})
    admin = AdminClient({"bootstrap.servers": proxy.bootstrap, "log_level": 0})
    (described,) = admin.describe_configs([ConfigResource(ResourceType.TOPIC, topic.name)]).values()
    assert described.result()["cleanup.policy"].value == "compact"
    proxy.expect(topic)


@pytest.mark.parametrize("family", ["kafka-python", "sarama", "kafkajs"])
def test_a_recreated_topic_under_a_client_that_fetches_by_name(cluster, proxy, family):
    topic = Topic(cluster)
    topic.write(50)
    assert len(clients.consume(family, proxy.bootstrap, topic.name, topic.name, count=50).records) == 50
    topic.recreate()
    topic.write(80)
    until(lambda: topic.commit(topic.name) is None)  # The broker drops a deleted topic's commits.
    topic.set_commit(topic.name, 50)
    read = clients.consume(family, proxy.bootstrap, topic.name, topic.name, count=30)
    assert read.records == [(0, 50 + n, str(100 + n)) for n in range(30)]
    if family == "kafkajs":  # Not even its Metadata carries topic ids.
        proxy.expect(topic, allow=("suspect",))
    else:
        proxy.expect(topic, finding("recreated", "loss", 0, 50, group=topic.name, recoverable=True))


def test_a_recreated_topic_whose_old_offset_is_still_valid(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert len(reader.offsets()) == 50
    topic.recreate()
    topic.write(80)
    with Reader(proxy.bootstrap, topic, 50) as reader:
        assert reader.read(30) == [(50 + n, 100 + n) for n in range(30)]
        assert not reader.errors
    proxy.expect(topic, finding("recreated", "loss", 0, 50, recoverable=True))


def test_a_recreated_topic_read_from_its_beginning_is_a_notice(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert len(reader.offsets()) == 50
    topic.recreate()
    topic.write(20)
    with Reader(proxy.bootstrap, topic, 50) as reader:
        assert reader.read(20) == [(n, 50 + n) for n in range(20)]
    proxy.expect(topic, {"kind": "recreated", "verdict": "notice"})


def test_a_seek_over_records_is_suspect(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets() == list(range(10))
        reader.pause()
        topic.write(90)
        reader.resume_at(60)
        assert reader.offsets(40) == list(range(60, 100))
    proxy.expect(topic, finding("jump", "suspect", 10, 60))


def test_a_position_beyond_the_end_is_suspect(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    with Reader(proxy.bootstrap, topic, 150) as reader:
        assert reader.offsets(100) == list(range(100))
    proxy.expect(topic, finding("past_end", "suspect", 100, 150))


def test_lost_tiered_metadata_makes_records_unreachable():
    with Cluster(version="3.9.1", tiered=True) as cluster:
        topic = Topic(cluster, {"segment.bytes": str(1 << 20), "remote.storage.enable": "true", "retention.ms": "-1",
                                "local.retention.ms": "100", "file.delete.delay.ms": "100"})
        local = cluster.data_dir(1) / f"{topic.name}-0"
        metadata, copy = cluster.data_dir(1) / "__remote_log_metadata-0", cluster.dir / "copy"

        def tier_until(end):
            topic.write(100, size=10_000)
            until(lambda: [file.stem for file in local.glob("*.log")] == [f"{end:020}"], 2 * PATIENCE)

        tier_until(100)
        shutil.copytree(metadata, copy)
        tier_until(200)
        cluster.stop(1)
        shutil.rmtree(metadata)  # What an unreplicated write to the metadata topic leaves behind.
        copy.rename(metadata)
        cluster.start(1)
        tier_until(300)
        assert (topic.start(), topic.end()) == (0, 300)
        with watch(cluster) as proxy:
            with Reader(proxy.bootstrap, topic, 0, reset="latest", client_id="skips") as reader:
                assert reader.offsets(100) == list(range(100)) and reader.offsets() == []
            with Reader(proxy.bootstrap, topic, 0, client_id="loops") as reader:
                assert reader.offsets(500) == list(range(100)) * 5
            proxy.expect(topic, finding("unreachable", "loss", 100, 300, client_id="skips"),
                         finding("unreachable", "loss", 100, None, client_id="loops"))
