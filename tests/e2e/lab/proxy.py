"""gapwatch as a black box: its command line, its findings and its metrics."""

from __future__ import annotations

import contextlib
import http.client
import json
import os
import shutil
import sys
import tempfile
import time
import urllib.request
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from prometheus_client.parser import text_string_to_metric_families

from lab.cluster import BROKERS_MAX, Cluster
from lab.system import free_ports, peak_mib, spawn
from lab.topic import Topic
from lab.wait import until

ROOT = Path(__file__).resolve().parents[3]
BINARY = os.path.abspath(os.environ.get("GAPWATCH", ROOT / "target" / "debug" / "gapwatch"))
# What gapwatch has seen shows within a second, or ten where a client's long poll has to return first.
_REPORT_SECONDS = 30
_TELLING_SERIES = ("gapwatch_guard_", "gapwatch_unobserved", "gapwatch_requests_total", "gapwatch_connections")


def finding(kind: str, verdict: str, start: int, end: int | None, **fields: Any) -> dict[str, Any]:
    return {"kind": kind, "verdict": verdict, "from": start, "to": end} | fields


class Proxy:
    """`gapwatch run` on ports of its own. `flags` may be changed between a stop and a start.

    `upstream` replaces the cluster's address, and `wrapper` is a command to run it under, such as prlimit.
    """

    def __init__(self, cluster: Cluster, *flags: str, upstream: str | None = None, env: dict[str, str] | None = None,
                 wrapper: Sequence[str] = (), port: int = 0, admin_port: int = 0, binary: str = BINARY) -> None:
        self.dir = Path(tempfile.mkdtemp(prefix="lab-gapwatch-"))
        admin = admin_port or free_ports(BROKERS_MAX + 3)
        self.port = port or admin + 1
        self.ports = {self.port} | {self.port + 1 + node for node in range(1, BROKERS_MAX + 1)}
        self.admin = f"127.0.0.1:{admin}"
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.flags = list(flags)
        self._env = os.environ | (env or {})
        self._command = [*wrapper, binary, "run", "--bootstrap", upstream or cluster.entrance,
                         "--listen", self.bootstrap, "--admin", self.admin, "--data-dir", str(self.dir / "data")]

    def __enter__(self) -> Proxy:
        try:
            self.start()
        except BaseException as failure:
            self.__exit__(failure)
            raise
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if isinstance(failure, type) and issubclass(failure, Exception):
            self._show()
        self.stop(kill=True)
        log = self.log()
        shutil.rmtree(self.dir)
        captured = sys.stdout is not sys.__stdout__  # pytest then shows it only beside a failure.
        if captured or failure not in (None, SystemExit):
            print(log[-4000:])
        assert "panicked at" not in log, log[log.find("panicked at"):][:2000]

    def launch(self) -> None:
        """Starts it without waiting until it is ready."""
        with (self.dir / "log").open("ab") as log:
            self.process = spawn([*self._command, *self.flags], stdout=log, stderr=log, env=self._env)

    def start(self) -> None:
        self.launch()
        until(lambda: self.process.poll() is not None or self._ready())
        assert self.process.poll() is None, self.log()

    def stop(self, *, kill: bool = False) -> None:
        self.process.kill() if kill else self.process.terminate()
        self.process.wait(60)

    def log(self) -> str:
        return (self.dir / "log").read_text(errors="replace")

    def get(self, path: str) -> str:
        return self._http(urllib.request.Request(f"http://{self.admin}{path}"))

    def post(self, path: str, body: object = None) -> str:
        data = json.dumps(body or {}).encode()
        headers = {"Content-Type": "application/json"}
        return self._http(urllib.request.Request(f"http://{self.admin}{path}", data, headers))

    def findings(self, topic: Topic) -> list[dict[str, Any]]:
        return list(json.loads(self.get(f"/api/v1/findings?topic={topic.name}"))["findings"])

    def withdrawn(self, topic: Topic) -> list[dict[str, Any]]:
        findings = json.loads(self.get(f"/api/v1/findings?topic={topic.name}&withdrawn=true"))["findings"]
        return [found for found in findings if found["withdrawn"]]

    def all_findings(self) -> list[dict[str, Any]]:
        page = json.loads(self.get("/api/v1/findings?limit=1000"))
        findings = list(page["findings"])
        while page["next"]:
            page = json.loads(self.get(f"/api/v1/findings?limit=1000&cursor={page['next']}"))
            findings += page["findings"]
        return findings

    def series(self, name: str, **labels: str) -> list[float]:
        """The value of each series that carries `labels`."""
        return [sample.value for family in text_string_to_metric_families(self.get("/metrics"))
                for sample in family.samples if sample.name == name and labels.items() <= sample.labels.items()]

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum over the series that carry `labels`, or None if there is none."""
        values = self.series(name, **labels)
        return sum(values) if values else None

    def await_headroom(self, topic: Topic, offsets: int, **labels: str) -> None:
        """Waits until some consumer fetches that far above the log start, which no application would notice."""
        until(lambda: offsets in self.series("gapwatch_consumer_headroom_offsets", topic=topic.name, **labels))

    def await_more_fetches(self, count: int = 3) -> None:
        """The first may have been on its way already, and the last is sent once the one before it is answered."""
        def fetches() -> float:
            return self.metric("gapwatch_requests_total", api="Fetch") or 0

        before = fetches()
        until(lambda: fetches() >= before + count)

    def expect(self, topic: Topic, *wanted: dict[str, Any], allow: tuple[str, ...] = (), at_most: int = 1) -> None:
        """The topic has `wanted`, now and a second later, and `at_most` other findings with verdicts in `allow`."""
        def holds() -> bool:
            left = self.findings(topic)
            for want in wanted:
                matches = [found for found in left if want.items() <= found.items()]
                if not matches:
                    return False
                left.remove(matches[0])
            return len(left) <= at_most and all(found["verdict"] in allow for found in left)

        with contextlib.suppress(TimeoutError):
            until(holds, _REPORT_SECONDS)
        time.sleep(1)
        assert holds(), f"wanted {list(wanted)}, found {json.dumps(self.findings(topic), indent=1)}"

    def expect_metric(self, name: str, value: float, **labels: str) -> None:
        """A missing counter counts as 0; a missing gauge fails."""
        def current() -> float | None:
            found = self.metric(name, **labels)
            return 0 if found is None and name.endswith("_total") else found

        with contextlib.suppress(TimeoutError):
            until(lambda: current() == value, _REPORT_SECONDS)
        assert current() == value, f"{name}{labels} is {current()}, not {value}"

    def peak_mib(self) -> float:
        return peak_mib(self.process.pid)

    def expect_only_own(self, ports: set[int]) -> None:
        assert ports and ports <= self.ports, f"connected to {ports}; the proxy serves {self.ports}"

    def _show(self) -> None:
        # It may be stopped, or want TLS or a token.
        with contextlib.suppress(OSError, http.client.HTTPException):
            print("Findings:", self.get("/api/v1/findings?limit=10"))
            print("Holds:", self.get("/api/v1/holds")[:4000])
            series = [line for line in self.get("/metrics").splitlines() if line.startswith(_TELLING_SERIES)]
            print(*[line for line in series if not line.endswith(" 0")][:60], sep="\n")

    def _http(self, request: urllib.request.Request) -> str:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
            return str(response.read().decode())

    def _ready(self) -> bool:
        try:
            self.get("/readyz")
        except OSError:
            return False
        return True


def watch(cluster: Cluster, *flags: str, **options: Any) -> Proxy:
    return Proxy(cluster, *flags, **options)
