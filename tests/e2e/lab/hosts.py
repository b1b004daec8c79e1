"""Clients on several hosts, all on loopback. No library can choose its source address, so a relay does it for them."""

from __future__ import annotations

import contextlib
import socket
import socketserver
import threading
from collections.abc import Iterator, Mapping

from lab.wait import PATIENCE


def address(host: int) -> str:
    return f"127.0.1.{host}"


def on_host(name: str, host: int) -> str:
    """The client id under which `network` dials from `address(host)`."""
    return f"{name}-on-{host}"


@contextlib.contextmanager
def network(ports: Mapping[int, int]) -> Iterator[None]:
    """Relays each port to the other, from the host that the client id of a connection's first request names."""
    with contextlib.ExitStack() as stack:
        for port, onward in ports.items():
            relay = stack.enter_context(_Relay(port, onward))
            threading.Thread(target=relay.serve_forever, args=[0.02], daemon=True).start()
            stack.callback(relay.shutdown)
        yield


class _Relay(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, onward: int) -> None:
        self.onward = onward
        super().__init__(("127.0.0.1", port), _Connection)


class _Connection(socketserver.BaseRequestHandler):
    server: _Relay

    def handle(self) -> None:
        with contextlib.suppress(OSError):
            # The frame's length, the API, its version, the correlation id and the length of the client id.
            head = self.request.recv(14, socket.MSG_WAITALL)
            if not (client_id := self.request.recv(int.from_bytes(head[12:], "big"), socket.MSG_WAITALL)):
                return
            source = address(int(client_id.rpartition(b"-on-")[2]))
            with socket.create_connection(("127.0.0.1", self.server.onward), PATIENCE, (source, 0)) as onward:
                onward.settimeout(None)
                onward.sendall(head + client_id)
                answers = threading.Thread(target=_copy, args=(onward, self.request), daemon=True)
                answers.start()
                _copy(self.request, onward)
                answers.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with contextlib.suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 16):
            target.sendall(data)
    with contextlib.suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
