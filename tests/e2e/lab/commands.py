"""gapwatch's other commands, and an admin API that serves whatever finding a scenario needs."""

from __future__ import annotations

import json
import os
import subprocess
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from lab.proxy import BINARY

FINDING: dict[str, Any] = {
    "id": "3f9c2a7d41b0", "time": "2026-12-25T09:30:00Z", "last_time": "2026-12-25T09:30:00Z", "kind": "reset_skip",
    "verdict": "loss", "recoverable": True, "client_id": "billing-1", "client_host": "127.0.0.1", "group": "",
    "principal": None, "isolation": "read_uncommitted", "cluster": None, "topic": "orders", "topic_id": None,
    "partition": 0, "from": 0, "to": 0, "records_min": 0, "records_max": 0, "after": None, "before": None,
    "log_start": None, "log_end": None, "occurrences": 1, "summary": "", "evidence": [], "withdrawn": False,
    "aliases": [], "ignored": False, "acknowledgement": None,
}


def gapwatch(*arguments: object, env: dict[str, str] | None = None) -> subprocess.CompletedProcess[str]:
    done = subprocess.run([BINARY, *map(str, arguments)], capture_output=True, text=True, timeout=240,
                          env=os.environ | (env or {}))
    assert "panicked at" not in done.stderr, done.stderr
    return done


@contextmanager
def json_server(answer: Callable[[BaseHTTPRequestHandler], object]) -> Iterator[str]:
    """Gives its address. An answer of None is a 401."""
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            value = answer(self)
            body = json.dumps(value).encode()
            self.send_response(401 if value is None else 200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_GET

        def log_message(self, *_: object) -> None:
            """Requests are not logged."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def staged_finding(topic: str, start: int, end: int | None, /, **fields: Any) -> Iterator[list[str]]:
    """Gives the start of a `recover` command line. No consumer has to be steered onto exactly these offsets."""
    with json_server(lambda _: FINDING | {"topic": topic, "from": start, "to": end} | fields) as admin:
        yield ["recover", FINDING["id"], "--admin", admin]
