"""A recreated topic gives the same answers as other losses do. A bare connection sets the order of the requests."""

import struct

import pytest

from lab import raw
from lab.proxy import finding
from lab.topic import Topic

pytestmark = pytest.mark.log

LIST_OFFSETS, OFFSET_FOR_LEADER_EPOCH = 2, 23
EARLIEST, LATEST = -2, -1
OFFSET_OUT_OF_RANGE = 1


def connect(proxy, topic):
    """To the leader, with the topic's id."""
    with raw.Connection(int(proxy.bootstrap.rpartition(":")[2]), "mirror") as bootstrap:
        port, topic_id = bootstrap.metadata(topic.name)
    return raw.Connection(port, "mirror"), topic_id


def only_partition(topic, fields):
    return raw.array([raw.compact(topic.name.encode()) + raw.array([fields])])


def fetch(connection, topic_id, offset):
    return raw.records(connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: offset})))


def fetch_by_name(connection, topic, offset):
    """One batch under Fetch v12. Gives the partition's error code."""
    wanted = only_partition(topic, struct.pack(">iiqiqi", 0, -1, offset, -1, -1, 1))
    body = struct.pack(">iiiibii", -1, 0, 1, 1, 0, 0, -1) + wanted + b"\x01\x01\0"
    answer = bytes(connection.call(raw.FETCH, 12, body))
    return struct.unpack_from(">h", answer, answer.index(topic.name.encode()) + len(topic.name) + 5)[0]


def list_offset(connection, topic, timestamp):
    body = struct.pack(">ib", -1, 0) + only_partition(topic, struct.pack(">iiq", 0, -1, timestamp)) + b"\0"
    return struct.unpack(">q", connection.call(LIST_OFFSETS, 6, body)[-15:-7])[0]


def epoch_end(connection, topic, epoch):
    body = struct.pack(">i", -1) + only_partition(topic, struct.pack(">iii", 0, epoch, epoch)) + b"\0"
    return struct.unpack(">q", connection.call(OFFSET_FOR_LEADER_EPOCH, 4, body)[-11:-3])[0]


def test_an_epoch_that_ends_early_in_a_new_topic_is_no_truncation(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    connection, old_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, old_id, 0)
        topic.recreate()
        topic.write(20)
        assert epoch_end(connection, topic, 0) == 20
        proxy.expect(topic, finding("truncated", "suspect", 20, 50))
        fetch(connection, connection.metadata(topic.name)[1], 20)
    proxy.expect(topic, finding("recreated", "loss", 0, 20))


def test_a_refusal_by_a_new_topic_that_then_grows_is_not_unreachable(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    connection, _ = connect(proxy, topic)
    with connection:
        assert fetch_by_name(connection, topic, 0) == 0
        topic.recreate()
        topic.write(5)
        assert fetch_by_name(connection, topic, 10) == OFFSET_OUT_OF_RANGE
        topic.write(25)
        assert list_offset(connection, topic, EARLIEST) == 0
        assert fetch_by_name(connection, topic, 0) == 0
    proxy.expect(topic)


def test_the_last_few_records_of_a_new_topic_are_no_offset_that_was_kept(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    connection, topic_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, topic_id, 0)
        assert not fetch(connection, topic_id, 50)
    topic.recreate()
    topic.write(30)
    connection, topic_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, topic_id, list_offset(connection, topic, LATEST) - 10)
    proxy.expect(topic, finding("recreated", "suspect", 0, 20))
