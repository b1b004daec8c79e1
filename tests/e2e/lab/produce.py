"""Produce requests one at a time, for scenarios that depend on their order or on a batch's exact header.

Unlike a library, these steps talk to one broker only, so they go on while another is frozen.
"""

from __future__ import annotations

import struct

from lab import raw
from lab.cluster import Cluster
from lab.proxy import Proxy
from lab.raw import Connection
from lab.topic import Topic

_ELECT_LEADERS = 43


def connect(proxy: Proxy, topic: Topic, node: int = 1, client_id: str = "writer") -> Connection:
    with Connection(proxy.port, client_id) as bootstrap:
        bootstrap.metadata(topic.name)
    return Connection(proxy.port + 1 + node, client_id)


def stored_batch(cluster: Cluster, topic: Topic, offset: int) -> bytes:
    """The batch at `offset` on broker 1, as its producer sent it."""
    with Connection(cluster.port(1)) as broker:
        fetch = raw.fetch_body(broker.metadata(topic.name)[1], {0: offset}, limit=1)
        batch = bytes(raw.records(broker.call(raw.FETCH, 16, fetch)))
    return bytes(8) + batch[8:12] + struct.pack(">i", -1) + batch[16:]  # The broker fills in the offset and the epoch.


def sample_batch(cluster: Cluster) -> bytes:
    """Ten records, from a producer that is not idempotent."""
    topic = Topic(cluster)
    topic.write(10)
    return stored_batch(cluster, topic, 0)


def send(connection: Connection, topic: Topic, batches: dict[int, bytes], acks: int = 1) -> None:
    partitions = [struct.pack(">i", partition) + raw.compact(batch) for partition, batch in batches.items()]
    topics = raw.array([raw.compact(topic.name.encode()) + raw.array(partitions)])
    connection.send(raw.PRODUCE, 11, b"\0" + struct.pack(">hi", acks, 60_000) + topics + b"\0")


def bases(answer: memoryview) -> dict[int, int]:
    """The offset that each partition's batch was given, up to the first that was refused."""
    name_length, at = raw.varint(answer, 6)
    count, at = raw.varint(answer, at + name_length - 1)
    given = {}
    for _ in range(count - 1):
        partition, error, base = struct.unpack_from(">ihq", answer, at)
        if error:
            break
        given[partition], at = base, at + 33
    return given


def call(connection: Connection, topic: Topic, batch: bytes, acks: int = 1) -> int | None:
    """Writes to partition 0, and gives the batch's offset, or None if it was refused."""
    send(connection, topic, {0: batch}, acks)
    return bases(connection.receive()).get(0)


def high_watermark(cluster: Cluster, topic: Topic, leader: int) -> int:
    with Connection(cluster.port(leader)) as broker:
        answer = broker.call(raw.FETCH, 16, raw.fetch_body(broker.metadata(topic.name)[1], {0: 0}))
        return int.from_bytes(answer[39:47], "big", signed=True)


def elect_preferred(cluster: Cluster, topic: Topic) -> bool:
    """Whether partition 0 has just gone to its first replica."""
    topics = raw.array([raw.compact(topic.name.encode()) + raw.count(1) + bytes(4)])
    with Connection(cluster.port(1)) as broker:
        answer = bytes(broker.call(_ELECT_LEADERS, 2, b"\0" + topics + struct.pack(">i", 30_000) + b"\0"))
    return answer.partition(topic.name.encode())[2][5:7] == bytes(2)
