"""Records the bytes between clients and gapwatch, for `tests/recorded` to replay."""

from __future__ import annotations

import contextlib
import itertools
import json
import socket
import struct
import threading
import time
from pathlib import Path
from typing import Any

from lab.system import free_ports
from lab.wait import until

# What an entry tells of its connection.
TO_BOOTSTRAP, TO_BROKER, FROM_CLIENT, FROM_BROKER, CLIENT_LEFT, CLOSED = range(6)
# gapwatch serves broker 1, the only one, this far above its own port.
_BROKER_PORT = 2


class Tap:
    """Start gapwatch with `flags`, so that it sends clients here, and then `forward_to` it."""

    def __init__(self) -> None:
        self._port = free_ports(_BROKER_PORT + 1)
        self.bootstrap = f"127.0.0.1:{self._port}"
        self.flags = ("--advertise", self.bootstrap)
        self._began = time.time_ns() // 1000
        self._began_monotonic = time.monotonic_ns()
        self._entries: list[bytes] = []
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._open: set[int] = set()
        self._servers: list[socket.socket] = []

    def forward_to(self, port: int) -> None:
        for shift, opening in ((0, TO_BOOTSTRAP), (_BROKER_PORT, TO_BROKER)):
            self._servers.append(server := socket.create_server(("127.0.0.1", self._port + shift)))
            threading.Thread(target=self._accept, args=[server, port + shift, opening], daemon=True).start()

    def close(self) -> None:
        for server in self._servers:
            server.shutdown(socket.SHUT_RDWR)
            server.close()

    def save(self, path: Path, **facts: Any) -> None:
        """One line of JSON, then the entries: microseconds since `began`, connection, kind, length and bytes."""
        until(lambda: not self._open)
        head = json.dumps({"began": self._began} | facts).encode()
        path.write_bytes(b"".join([head, b"\n", *self._entries]))

    def _note(self, connection: int, kind: int, data: bytes = b"") -> None:
        with self._lock:
            micros = (time.monotonic_ns() - self._began_monotonic) // 1000
            self._entries.append(struct.pack(">IHBI", micros, connection, kind, len(data)) + data)

    def _accept(self, server: socket.socket, port: int, opening: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._relay, args=[server.accept()[0], port, opening], daemon=True).start()

    def _relay(self, client: socket.socket, port: int, opening: int) -> None:
        self._open.add(number := next(self._numbers))

        def pump(source: socket.socket, sink: socket.socket, kind: int) -> None:
            with contextlib.suppress(OSError):
                while data := source.recv(1 << 16):
                    self._note(number, kind, data)  # First, so that a cause precedes its effects.
                    with contextlib.suppress(OSError):
                        sink.sendall(data)
            if kind == FROM_CLIENT:
                self._note(number, CLIENT_LEFT)
            with contextlib.suppress(OSError):
                sink.shutdown(socket.SHUT_WR)

        with client, socket.create_connection(("127.0.0.1", port)) as proxy:
            self._note(number, opening)
            requests = threading.Thread(target=pump, args=[client, proxy, FROM_CLIENT], daemon=True)
            requests.start()
            pump(proxy, client, FROM_BROKER)
            requests.join()
        self._note(number, CLOSED)
        self._open.remove(number)
