"""`gapwatch witness`: beside a proxy, alone, or reporting to a listener that keeps what it says."""

from __future__ import annotations

import contextlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from subprocess import Popen
from typing import Any

from lab.cluster import Cluster
from lab.commands import json_server
from lab.proxy import BINARY, Proxy
from lab.system import spawn
from lab.wait import until


@dataclass
class Beside:
    process: Popen[bytes]
    path: Path

    def log(self) -> str:
        return self.path.read_text(errors="replace")


@contextlib.contextmanager
def beside(bootstrap: str, admin: str, *flags: object, **options: Any) -> Iterator[Beside]:
    command = [BINARY, "witness", "--bootstrap", bootstrap, "--report-to", admin, *map(str, flags)]
    command += [] if "--interval" in flags else ["--interval", "1s"]
    with tempfile.NamedTemporaryFile(prefix="lab-witness-") as log:
        witness = Beside(spawn(command, stdout=log, stderr=log, **options), Path(log.name))
        try:
            yield witness
        except BaseException:
            print(witness.log()[-4000:])
            raise
        finally:
            witness.process.kill()
            witness.process.wait()
        assert "panicked at" not in witness.log(), witness.log()


class Alone(Proxy):
    """It answers as a proxy's admin port does. After `hand_over`, it starts as the proxy."""

    def __init__(self, cluster: Cluster, *flags: str, interval: str = "1s", **options: Any) -> None:
        super().__init__(cluster, *flags, **options)
        self._as_proxy = self._command
        self._command = [BINARY, "witness", "--bootstrap", cluster.entrance, "--interval", interval,
                         "--admin", self.admin, "--data-dir", str(self.dir / "data")]

    def hand_over(self) -> None:
        self.stop()
        assert self.process.returncode == 0, self.log()
        self._command = self._as_proxy
        self.start()


def is_hurried(troubles: list[str]) -> bool:
    """A round leaves out what a broker is slow to answer, as any broker can be on a busy machine."""
    return any("no answer yet" in trouble for trouble in troubles)


def await_rounds(ledger: Proxy, count: int = 2) -> int:
    """The first of them may have begun already. Of the others, a hurried one does not count. Says how many passed."""
    def status() -> dict[str, Any]:
        return json.loads(ledger.get("/api/v1/status"))["witness"] or {"rounds": 0}

    begun = status()["rounds"] + 1
    whole: set[int] = set()

    def are_done() -> bool:
        now = status()
        if now["rounds"] > begun and not is_hurried(now["troubles"]):
            whole.add(now["rounds"])
        return now["rounds"] >= begun and len(whole) >= count - 1

    until(are_done)
    return int(status()["rounds"] - begun + 1)


class Reports(list[dict[str, Any]]):
    def next(self, hurried_too: bool = False) -> dict[str, Any]:
        """Of a round that begins after this call, on a cluster that fits into one report."""
        first = len(self) + 2
        report: dict[str, Any] = until(
            lambda: next((each for each in self[first:] if hurried_too or not is_hurried(each["troubles"])), None))
        return report


@contextlib.contextmanager
def recording(bootstrap: str, *flags: object, **options: Any) -> Iterator[tuple[Reports, Beside]]:
    reports = Reports()

    def answer(request: BaseHTTPRequestHandler) -> object:
        if request.command == "POST":
            reports.append(json.loads(request.rfile.read(int(request.headers["Content-Length"]))))
        return {"now": 0, "expected": {"topics": [], "groups": []}}

    with json_server(answer) as admin, beside(bootstrap, admin, *flags, **options) as witness:
        yield reports, witness
