"""Ports and child processes that parallel runs cannot mix up, and what /proc says about a process."""

from __future__ import annotations

import contextlib
import os
import resource
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from lab.wait import until

_BLOCK = 16
# Below the ephemeral range, and clear of gapwatch's default ports.
_BLOCKS = [*range(10_000, 19_000, _BLOCK), *range(20_000, 32_000, _BLOCK)]
_claims: list[socket.socket] = []


def free_ports(count: int) -> int:
    """The first of `count` consecutive ports (at most 16) that no other lab process gets while this one lives."""
    if count > _BLOCK:
        raise ValueError(f"at most {_BLOCK} consecutive ports, not {count}")
    for _ in range(10_000):
        first: int = secrets.choice(_BLOCKS)
        # The UDP port of the same number is the lock: the system frees it however this process ends.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", first))
            for port in range(first, first + _BLOCK):
                with socket.socket() as probe:
                    probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
        else:
            _claims.append(claim)
            return first
    raise RuntimeError("no free ports")


def spawn(command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
    """Starts a child that, on Linux, dies with the calling thread even if that is killed."""
    tether = ["setpriv", "--pdeathsig", "KILL"] if shutil.which("setpriv") else []
    return subprocess.Popen([*tether, *command], **{"stdin": subprocess.DEVNULL, **options})


@contextlib.contextmanager
def serving(command: Sequence[str], port: int, log: Path, **options: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a server for the length of the block, which begins once it listens on `port`."""
    with log.open("ab") as output:
        process = spawn(command, stdout=output, stderr=output, **options)
    try:
        await_port(port, process, log)
        yield process
    finally:
        process.kill()
        process.wait()


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def await_port(port: int, process: subprocess.Popen[bytes], log: Path, seconds: float = 240) -> None:
    with contextlib.suppress(TimeoutError):
        until(lambda: process.poll() is not None or listening(port), seconds)
        if process.poll() is None:
            return
    raise RuntimeError(f"nothing listens on {port}:\n{log.read_text(errors='replace')[-3000:]}")


def allow_all_descriptors() -> None:
    """Raises the limit on open files as far as it goes, for this process and its later children."""
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


def peak_mib(pid: int) -> float:
    return _status_mib(pid, "VmHWM")


def resident_mib(pid: int) -> float:
    return _status_mib(pid, "VmRSS")


def cpu_seconds(pid: int) -> float:
    """User plus system time of the process's threads."""
    # The clock that clock_getcpuclockid(3) would name. /proc counts only in hundredths of a second.
    return time.clock_gettime(~pid << 3 | 2)


def peer_ports(pid: int) -> set[int]:
    """The ports that a process is connected to."""
    owned = set()
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # It was closed meanwhile.
            owned.add(os.readlink(link).rpartition("[")[2].rstrip("]"))
    rows = [row.split() for table in ("tcp", "tcp6") if (path := Path(f"/proc/{pid}/net/{table}")).exists()
            for row in path.read_text().splitlines()[1:]]
    return {int(row[2].rpartition(":")[2], 16) for row in rows if row[9] in owned and row[3] == "01"}


def _status_mib(pid: int, field: str) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().partition(f"{field}:")[2].split()[0]) / 1024
