"""What the Python drivers share: arguments, output and when to stop. clients.py has the contract."""

from __future__ import annotations

import os
import sys
import threading
import time


class Driver:
    def __init__(self) -> None:
        self.bootstrap, self.topic, self.group, client_id, self.reset, isolation, count, idle_ms = sys.argv[1:]
        self.isolation = f"read_{isolation}"
        self.client_id = None if client_id == "-" else client_id
        # Per partition: the offset to commit, and the leader epoch of the record before it.
        self.next: dict[int, tuple[int, int]] = {}
        self._count = int(count)
        self._idle = int(idle_ms) / 1000
        self._handled = 0
        self._active_at: float | None = None
        self._input = threading.Thread(target=os.read, args=(sys.stdin.fileno(), 1), daemon=True)
        self._input.start()

    def running(self) -> bool:
        idle = self._active_at is not None and time.monotonic() - self._active_at > self._idle
        return self._input.is_alive() and not idle and not self._full()

    def assigned(self) -> None:
        if self._active_at is None:
            self._active_at = time.monotonic()
            print("assigned", flush=True)

    def record(self, partition: int, offset: int, value: bytes | None, leader_epoch: int | None = None) -> None:
        if self._full():
            return
        self.assigned()
        print("record", partition, offset, (value or b"").decode(errors="replace"), flush=True)
        self.next[partition] = offset + 1, -1 if leader_epoch is None else leader_epoch
        self._handled += 1
        self._active_at = time.monotonic()

    def error(self, error: object) -> None:
        print("error", str(error).replace("\n", " "), flush=True)

    def _full(self) -> bool:
        return 0 < self._count <= self._handled
