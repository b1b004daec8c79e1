"""A bare Kafka connection, for requests that no library sends and for load that costs the sender almost nothing."""

from __future__ import annotations

import socket
import ssl
import struct

PRODUCE, FETCH, METADATA, OFFSET_COMMIT, API_VERSIONS = 0, 1, 3, 8, 18


def varint(data: memoryview, at: int) -> tuple[int, int]:
    """The unsigned varint at `at`, and where it ends."""
    value = shift = 0
    while True:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if data[at - 1] < 0x80:
            return value, at


def count(length: int) -> bytes:
    """A length as flexible versions write it: a varint of one more."""
    value, written = length + 1, bytearray()
    while value >= 0x80:
        written.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*written, value])


def compact(data: bytes) -> bytes:
    return count(len(data)) + data


def array(items: list[bytes]) -> bytes:
    """Of structures, each of which gets its empty tagged fields."""
    return count(len(items)) + b"".join(item + b"\0" for item in items)


def fetch_body(topic_id: bytes, offsets: dict[int, int], limit: int = 1 << 20, *, wait_ms: int = 0,
               min_bytes: int = 1, rack: str = "", session: tuple[int, int] = (0, -1)) -> bytes:
    """Fetch v16 at these offsets by partition; `session` is an id and an epoch."""
    partitions = [struct.pack(">iiqiqi", partition, -1, offset, -1, -1, limit) for partition, offset in offsets.items()]
    topics = [topic_id + array(partitions)] if offsets else []
    head = struct.pack(">iiibii", wait_ms, min_bytes, 50 << 20, 0, *session)
    return head + array(topics) + array([]) + compact(rack.encode()) + b"\0"


def commit_body(group: str, topic: str, offset: int) -> bytes:
    """OffsetCommit v8 for partition 0, from a non-member."""
    partition = struct.pack(">iqi", 0, offset, -1) + b"\x01"
    topics = array([compact(topic.encode()) + array([partition])])
    return compact(group.encode()) + struct.pack(">i", -1) + b"\x01\0" + topics + b"\0"


def produce_body(topic: str, batches: bytes) -> bytes:
    """Produce v11 to partition 0, with acks=1."""
    topics = array([compact(topic.encode()) + array([bytes(4) + compact(batches)])])
    return b"\0" + struct.pack(">hi", 1, 30_000) + topics + b"\0"


def error(answer: memoryview) -> int:
    """The code in the answer to a `fetch_body` for one partition."""
    return int.from_bytes(answer[37:39], "big")


def log_start(answer: memoryview) -> int:
    """In such an answer."""
    return int.from_bytes(answer[55:63], "big", signed=True)


def records(answer: memoryview) -> memoryview:
    """The batches in such an answer."""
    assert not error(answer), f"the broker answered with error {error(answer)}"
    length, at = varint(answer, 68)
    return answer[at:at + length - 1]


class Connection:
    def __init__(self, port: int, client_id: str = "load", tls: ssl.SSLContext | None = None, *,
                 source: str = "") -> None:
        """`source` is another loopback address to come from, which makes it another host's."""
        self.socket = socket.create_connection(("127.0.0.1", port), 90, (source, 0) if source else None)
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_hostname="localhost")
        self.client_id = client_id
        self._buffer = memoryview(bytearray(4))
        self._correlation = 0

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self.socket.close()

    def metadata(self, topic: str) -> tuple[int, bytes]:
        """The port of the first broker, and the topic's id."""
        answer = bytes(self.call(METADATA, 12, array([bytes(16) + compact(topic.encode())]) + bytes(3)))
        port_at = 15 + answer[14] - 1
        id_at = answer.index(topic.encode()) + len(topic)
        return int.from_bytes(answer[port_at:port_at + 4], "big"), answer[id_at:id_at + 16]

    def greet(self) -> None:
        """ApiVersions v3, as a client opens with."""
        assert not any(self.call(API_VERSIONS, 3, compact(b"lab") + compact(b"1") + b"\0")[4:6])

    def call(self, key: int, version: int, body: bytes) -> memoryview:
        """The answer, from its correlation id on. It is valid until the next one."""
        self.send(key, version, body)
        return self.receive()

    def send(self, key: int, version: int, body: bytes) -> None:
        self.socket.sendall(self.frame(key, version, body))

    def frame(self, key: int, version: int, body: bytes) -> bytes:
        """A request of a flexible version."""
        self._correlation += 1
        name = self.client_id.encode()
        head = struct.pack(">hhih", key, version, self._correlation, len(name)) + name + b"\0"
        return b"".join((struct.pack(">i", len(head) + len(body)), head, body))

    def receive(self) -> memoryview:
        return self._fill(int.from_bytes(self._fill(4), "big"))

    def _fill(self, size: int) -> memoryview:
        if size > len(self._buffer):
            self._buffer = memoryview(bytearray(size))
        have = 0
        while have < size:
            if not (got := self.socket.recv_into(self._buffer[have:size])):
                raise ConnectionResetError("the connection was closed")
            have += got
        return self._buffer[:size]
