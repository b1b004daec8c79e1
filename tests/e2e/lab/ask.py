"""A consumer's requests about partition 0, one at a time, for scenarios that depend on their order."""

from __future__ import annotations

import struct
import uuid

from lab import raw
from lab.proxy import Proxy
from lab.raw import Connection
from lab.topic import Topic
from lab.wait import until

EARLIEST, LATEST = -2, -1
OFFSET_OUT_OF_RANGE = 1
_LIST_OFFSETS, _OFFSET_FETCH, _OFFSET_FOR_LEADER_EPOCH, _CONSUMER_GROUP_HEARTBEAT = 2, 9, 23, 68


def connect(proxy: Proxy, topic: Topic, client_id: str = "app") -> tuple[Connection, bytes]:
    """To the only broker, with the topic's id."""
    with Connection(proxy.port, client_id) as bootstrap:
        port, topic_id = bootstrap.metadata(topic.name)
    return Connection(port, client_id), topic_id


def fetch(connection: Connection, topic_id: bytes, offset: int) -> memoryview:
    return raw.records(connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: offset})))


def fetch_by_name(connection: Connection, topic: Topic, offset: int) -> int:
    """One batch under Fetch v12. Gives the partition's error code."""
    return _after_name(_fetch_by_name(connection, topic, offset, -1), topic, ">5xh")[0]


def send_fetch_by_name(connection: Connection, topic: Topic, offset: int, *, last_fetched_epoch: int = -1,
                       wait_ms: int = 0) -> None:
    wanted = _only_partition(topic, struct.pack(">iiqiqi", 0, -1, offset, last_fetched_epoch, -1, 1))
    connection.send(raw.FETCH, 12, struct.pack(">iiiibii", -1, wait_ms, 1, 1, 0, 0, -1) + wanted + b"\x01\x01\0")


def delivered(connection: Connection, topic: Topic, offset: int, end: int = 0) -> list[int]:
    """The offsets that Fetches by name bring from `offset` on: one batch, and more until they reach `end`."""
    offsets: list[int] = []
    while batch := batch_in(_fetch_by_name(connection, topic, offset, -1), topic):
        offsets += range(max(offset, batch.start), batch.stop)
        if (offset := batch.stop) >= end:
            break
    return offsets


def batch_in(answer: memoryview, topic: Topic) -> range:
    """The offsets in the answer to a Fetch by name."""
    partition = memoryview(bytes(answer).partition(topic.name.encode())[2])
    assert not any(partition[5:7]), f"the broker answered with error {partition[6]}"
    length, at = raw.varint(partition, 36)
    if length <= 1:
        return range(0)
    base, last_delta = struct.unpack_from(">q15xi", partition, at)
    return range(base, base + last_delta + 1)


def diverging_end(connection: Connection, topic_id: bytes, offset: int, last_fetched_epoch: int) -> int | None:
    """Where the broker says that the epoch ends, if that is before `offset`. There must be no records to fetch."""
    wanted = raw.array([struct.pack(">iiqiqi", 0, -1, offset, last_fetched_epoch, -1, 1)])
    body = struct.pack(">iiibii", 0, 1, 1, 0, 0, -1) + raw.array([topic_id + wanted]) + b"\x01\x01\0"
    return _diverging_end(bytes(connection.call(raw.FETCH, 16, body))[68:])


def diverging_end_by_name(connection: Connection, topic: Topic, offset: int, last_fetched_epoch: int) -> int | None:
    answer = bytes(_fetch_by_name(connection, topic, offset, last_fetched_epoch))
    return _diverging_end(answer.partition(topic.name.encode())[2][36:])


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
    """Of the topic's own group or of `group`, under KIP-848. The connection must be to the coordinator."""

    def __init__(self, connection: Connection, topic: Topic, group: str = "") -> None:
        self._connection, self._name = connection, raw.compact(topic.name.encode())
        self._group = raw.compact((group or topic.name).encode())
        self._id = raw.compact(uuid.uuid4().hex.encode())
        until(lambda: [topic.commit(group or topic.name)])  # A new cluster has no coordinator until one is looked for.
        self.join()

    def join(self) -> None:
        self._epoch = 0
        self._heartbeat(raw.count(1) + self._name)

    def leave(self) -> None:
        self._epoch = -1
        self._heartbeat(b"\0")

    def give_up_partitions(self) -> None:
        self._heartbeat(b"\0")

    def commit(self, offset: int) -> None:
        topics = raw.array([self._name + raw.array([struct.pack(">iqi", 0, offset, -1) + b"\x01"])])
        body = self._group + struct.pack(">i", self._epoch) + self._id + b"\0" + topics + b"\0"
        answer = self._connection.call(raw.OFFSET_COMMIT, 9, body)
        assert not any(answer[-5:-3]), bytes(answer)

    def _heartbeat(self, subscription: bytes) -> None:
        body = self._group + self._id + struct.pack(">i2xi", self._epoch, 300_000) + subscription
        answer = self._connection.call(_CONSUMER_GROUP_HEARTBEAT, 0, body + b"\0" + raw.array([]) + b"\0")
        assert not any(answer[9:11]), bytes(answer)
        (self._epoch,) = struct.unpack_from(">i", answer, 12 + len(self._id))


def _fetch_by_name(connection: Connection, topic: Topic, offset: int, last_fetched_epoch: int) -> memoryview:
    send_fetch_by_name(connection, topic, offset, last_fetched_epoch=last_fetched_epoch)
    return connection.receive()


def _diverging_end(from_records_on: bytes) -> int | None:
    # After the partition's records: one tagged field, number 0, of 13 bytes.
    _, found, diverging = from_records_on.partition(b"\x01\x00\x0d")
    return int(struct.unpack_from(">iq", diverging)[1]) if found else None


def _only_partition(topic: Topic, fields: bytes) -> bytes:
    return raw.array([raw.compact(topic.name.encode()) + raw.array([fields])])


def _after_name(answer: memoryview, topic: Topic, layout: str) -> tuple[int, ...]:
    return struct.unpack_from(layout, answer, bytes(answer).index(topic.name.encode()) + len(topic.name))
