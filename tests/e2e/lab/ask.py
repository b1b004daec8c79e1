"""A consumer's requests about partition 0, one at a time, for scenarios that depend on their order."""

from __future__ import annotations

import struct

from lab import raw
from lab.raw import Connection
from lab.topic import Topic

EARLIEST, LATEST = -2, -1
_LIST_OFFSETS, _OFFSET_FETCH, _OFFSET_FOR_LEADER_EPOCH, _CONSUMER_GROUP_HEARTBEAT = 2, 9, 23, 68


def fetch(connection: Connection, topic_id: bytes, offset: int) -> memoryview:
    return raw.records(connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: offset})))


def fetch_by_name(connection: Connection, topic: Topic, offset: int) -> int:
    """One batch under Fetch v12. Gives the partition's error code."""
    wanted = _only_partition(topic, struct.pack(">iiqiqi", 0, -1, offset, -1, -1, 1))
    body = struct.pack(">iiiibii", -1, 0, 1, 1, 0, 0, -1) + wanted + b"\x01\x01\0"
    return _after_name(connection.call(raw.FETCH, 12, body), topic, ">5xh")[0]


def diverging_end(connection: Connection, topic_id: bytes, offset: int, last_fetched_epoch: int) -> int | None:
    """Where the broker says that the epoch ends, if that is before `offset`. There must be no records to fetch."""
    wanted = raw.array([struct.pack(">iiqiqi", 0, -1, offset, last_fetched_epoch, -1, 1)])
    body = struct.pack(">iiibii", 0, 1, 1, 0, 0, -1) + raw.array([topic_id + wanted]) + b"\x01\x01\0"
    # After the partition's records: one tagged field, number 0, of 13 bytes.
    _, found, diverging = bytes(connection.call(raw.FETCH, 16, body))[68:].partition(b"\x01\x00\x0d")
    return int(struct.unpack_from(">iq", diverging)[1]) if found else None


def list_offset(connection: Connection, topic: Topic, timestamp: int) -> int:
    body = struct.pack(">ib", -1, 0) + _only_partition(topic, struct.pack(">iiq", 0, -1, timestamp)) + b"\0"
    return int(struct.unpack(">q", connection.call(_LIST_OFFSETS, 6, body)[-15:-7])[0])


def epoch_end(connection: Connection, topic: Topic, epoch: int) -> int:
    body = struct.pack(">i", -1) + _only_partition(topic, struct.pack(">iii", 0, -1, epoch)) + b"\0"
    return int(struct.unpack(">q", connection.call(_OFFSET_FOR_LEADER_EPOCH, 4, body)[-11:-3])[0])


def committed(connection: Connection, topic: Topic) -> int:
    """Of the topic's own group."""
    name = raw.compact(topic.name.encode())
    body = name + raw.array([name + raw.count(1) + bytes(4)]) + b"\0"
    return _after_name(connection.call(_OFFSET_FETCH, 6, body), topic, ">5xq")[0]


class Member:
    """Of the topic's own group, under KIP-848. The connection must be to the coordinator."""

    def __init__(self, connection: Connection, topic: Topic) -> None:
        self._connection, self._name, self._epoch = connection, raw.compact(topic.name.encode()), 0
        self._heartbeat(raw.count(1) + self._name)

    def give_up_partitions(self) -> None:
        self._heartbeat(b"\0")

    def _heartbeat(self, subscription: bytes) -> None:
        # The name serves for the group and for the member.
        body = self._name * 2 + struct.pack(">i2xi", self._epoch, 300_000) + subscription + b"\0" + raw.array([])
        answer = self._connection.call(_CONSUMER_GROUP_HEARTBEAT, 0, body + b"\0")
        assert not any(answer[9:11]), bytes(answer)
        (self._epoch,) = struct.unpack_from(">i", answer, 12 + len(self._name))


def _only_partition(topic: Topic, fields: bytes) -> bytes:
    return raw.array([raw.compact(topic.name.encode()) + raw.array([fields])])


def _after_name(answer: memoryview, topic: Topic, layout: str) -> tuple[int, ...]:
    return struct.unpack_from(layout, answer, bytes(answer).index(topic.name.encode()) + len(topic.name))
