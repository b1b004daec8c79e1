"""One ordinary group consumer per client family, built on first use and run as a child process.

Every driver takes `BOOTSTRAP TOPIC GROUP CLIENT_ID RESET ISOLATION COUNT IDLE_MS` and prints these lines:

    assigned                        once, when it has its partitions (its position may not be settled yet)
    record PARTITION OFFSET VALUE   for each record that the library hands to the application
    error TEXT                      for each error that the library hands to the application

It stops after COUNT records (0: no limit), after IDLE_MS without one, counted from assignment, or when its standard
input ends. It then commits one past the last record it printed in each partition, leaves the group and exits 0.
CLIENT_ID "-" keeps the library's own id.

Automatic commits are off, so a driver that has to rejoin its group may start over by RESET. Those in `AUTO_COMMITTERS`
commit every $LAB_AUTO_COMMIT_MS if that is set.

The Python drivers need confluent-kafka, kafka-python and aiokafka; the others need a JDK, Go, and Node with npm.
"""

from __future__ import annotations

import contextlib
import itertools
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from lab.cache import DRIVERS, built
from lab.jvm import java_driver
from lab.system import peer_ports, spawn
from lab.wait import PATIENCE

FAMILIES: tuple[str, ...] = (
    "java", "java-848", "librdkafka", "kafka-python", "aiokafka", "sarama", "franz-go", "kafka-go", "kafkajs",
)
AUTO_COMMITTERS: tuple[str, ...] = ("java", "java-848", "librdkafka", "franz-go")


@dataclass
class Read:
    """What the application saw: records as (partition, offset, value), and errors."""

    records: list[tuple[int, int, str]]
    errors: list[str]


class Running:
    """A started driver. As a context manager it ends the driver when the block is left, and shows it on a failure."""

    def __init__(self, command: list[str], env: dict[str, str] | None = None) -> None:
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as the driver
        self.process = spawn(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._stderr,
                             env=os.environ | (env or {}))
        self._read = Read([], [])
        self._assigned = False
        self._ended = False
        self._changed = threading.Condition()
        threading.Thread(target=self._follow, daemon=True).start()

    def __enter__(self) -> Running:
        return self

    def __exit__(self, _: object, failure: object, *__: object) -> None:
        try:
            if isinstance(failure, Exception):
                self._show()
        finally:
            self.process.kill()
            self.process.wait()

    def await_that(self, reached: Callable[[Read], object], seconds: float = PATIENCE) -> None:
        """Waits until `reached` is true of what the application has seen."""
        self._await("a condition", lambda: bool(reached(self._read)), seconds)

    def await_assigned(self, seconds: float = PATIENCE) -> None:
        self._await("an assignment", lambda: self._assigned, seconds)

    def await_records(self, n: int, seconds: float = PATIENCE) -> None:
        """Waits until the driver has printed `n` records in all."""
        self._await(f"{n} records", lambda: len(self._read.records) >= n, seconds)

    def stop(self) -> Read:
        """Has the driver commit and leave its group now."""
        assert self.process.stdin
        self.process.stdin.close()
        return self.finish()

    def finish(self, seconds: float = 2 * PATIENCE) -> Read:
        """Waits for the driver to stop by itself."""
        self._await("a clean exit", lambda: self._ended and self.process.returncode == 0, seconds)
        self._stderr.close()
        return self._read

    def seen(self) -> list[tuple[int, int, str]]:
        """The records so far."""
        with self._changed:
            return list(self._read.records)

    def log(self) -> str:
        """The end of its standard error."""
        descriptor = self._stderr.fileno()
        return os.pread(descriptor, 3000, max(0, os.fstat(descriptor).st_size - 3000)).decode(errors="replace")

    def _show(self) -> None:
        """Enough to tell a driver that has died or stalled from one that has read on, or has gone round the proxy."""
        with self._changed:
            positions, errors = [record[:2] for record in self._read.records], self._read.errors[-3:]
        print(f"The driver has read {_runs(positions)[-20:]}; last errors: {errors}")
        if not self._stderr.closed:
            print(self.log())
        if self.process.poll() is not None:
            print(f"It exited with {self.process.returncode}")
            return
        pid = self.process.pid
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            name, _, rest = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")
            print(f"It is in state {rest[0]}, and connected to {sorted(peer_ports(pid))}")
            if name.endswith("(java") and rest[0] != "T":
                dump = subprocess.run(["jstack", str(pid)], capture_output=True, text=True, timeout=30).stdout
                print(*(thread for thread in dump.split("\n\n") if "org.apache.kafka" in thread), sep="\n")

    def _await(self, what: str, reached: Callable[[], bool], seconds: float) -> None:
        """A wait that fails also ends the driver, so that a failed test leaves nothing running."""
        with self._changed:
            self._changed.wait_for(lambda: reached() or self._ended, seconds)
            if reached():
                return
        state = "timed out" if self.process.poll() is None else f"exited with {self.process.returncode}"
        self.process.kill()
        self.process.wait()
        raise RuntimeError(
            f"expected {what}, but the driver {state} after {len(self._read.records)} records; "
            f"last errors: {self._read.errors[-3:]}\n{self.log()}"
        )

    def _follow(self) -> None:
        assert self.process.stdout
        with self.process.stdout as lines:
            for line in lines:
                kind, _, rest = line.decode(errors="replace").removesuffix("\n").partition(" ")
                with self._changed:
                    self._note(kind, rest)
                    self._changed.notify_all()
        self.process.wait()
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _note(self, kind: str, rest: str) -> None:
        if kind == "assigned":
            self._assigned = True
        elif kind == "record":
            partition, offset, value = rest.split(" ", 2)
            self._read.records.append((int(partition), int(offset), value))
        elif kind == "error":
            self._read.errors.append(rest)


def _runs(positions: list[tuple[int, int]]) -> list[str]:
    """Each unbroken run of offsets, as PARTITION:FIRST-LAST."""
    numbered = enumerate(sorted(positions, key=lambda position: position[0]))
    groups = itertools.groupby(numbered, lambda item: (item[1][0], item[1][1] - item[0]))
    runs = [[position for _, position in group] for _, group in groups]
    return [f"{run[0][0]}:{run[0][1]}-{run[-1][1]}" for run in runs]


def start(family: str, bootstrap: str, topic: str, group: str, *, client_id: str = "-", reset: str = "earliest",
          isolation: str = "uncommitted", count: int = 0, idle_ms: int = 600_000, auto_commit_ms: int = 0) -> Running:
    if reset not in ("earliest", "latest") or isolation not in ("committed", "uncommitted"):
        raise ValueError(f"unknown reset or isolation: {reset!r}, {isolation!r}")
    if auto_commit_ms and family not in AUTO_COMMITTERS:
        raise ValueError(f"the {family} driver has no automatic commits; choose from {AUTO_COMMITTERS}")
    return Running([*command(family), bootstrap, topic, group, client_id, reset, isolation, str(count), str(idle_ms)],
                   {"LAB_AUTO_COMMIT_MS": str(auto_commit_ms)} if auto_commit_ms else None)


def consume(family: str, bootstrap: str, topic: str, group: str, *, client_id: str = "-", reset: str = "earliest",
            isolation: str = "uncommitted", count: int = 0, idle_ms: int | None = None) -> Read:
    """One whole run. With no `count` it ends on silence, which on a slow machine may come too early."""
    return start(family, bootstrap, topic, group, client_id=client_id, reset=reset, isolation=isolation, count=count,
                 idle_ms=idle_ms or (600_000 if count else 3000)).finish()


def command(family: str) -> list[str]:
    """The family's driver, without its arguments."""
    match family:
        case "java" | "java-848":
            protocol = "classic" if family == "java" else "consumer"
            return java_driver(f"-Dgroup.protocol={protocol}", "Driver")
        case "librdkafka" | "kafka-python" | "aiokafka":
            return [sys.executable, "-B", str(DRIVERS / "python" / f"with_{family.replace('-', '_')}.py")]
        case "sarama" | "sarama-1.38" | "franz-go" | "kafka-go":
            return go_driver(family)
        case "kafkajs":
            folder = built("kafkajs", "npm", "install", "--silent", "--no-audit", "--no-fund")
            return ["node", str(folder / "driver.js")]
    raise ValueError(f"unknown family {family!r}; choose from {FAMILIES}")


def go_driver(name: str) -> list[str]:
    """Runs a program of `drivers/go`."""
    folder = built("go", "go", "build", "-buildvcs=false", "-trimpath", "-o", "bin/", "./...")
    return [str(folder / "bin" / name)]
