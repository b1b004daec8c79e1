"""A PostgreSQL server of the test's own, on loopback."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any

from lab.system import free_ports, spawn
from lab.wait import until

PASSWORD = "pg-secret"
# PostgreSQL refuses to run as root.
_AS_OWNER: dict[str, Any] = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}


class Postgres:
    """With a certificate and its key, it takes TLS connections only."""

    def __init__(self, tls: tuple[Path, Path] | None = None) -> None:
        self.port = free_ports(1)
        self._dir = Path(tempfile.mkdtemp(prefix="lab-postgres-"))
        self._tls = tls

    def __enter__(self) -> Postgres:
        self._own(self._dir)
        password = self._place("password", PASSWORD.encode())
        subprocess.run([_program("initdb"), "--no-sync", "--no-locale", "-E", "UTF8", "-U", "lab",
                        "-A", "scram-sha-256", f"--pwfile={password}", "data"],
                       cwd=self._dir, check=True, capture_output=True, **_AS_OWNER)
        settings = f"port = {self.port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\n"
        if self._tls:
            self._place("data/server.crt", self._tls[0].read_bytes())
            self._place("data/server.key", self._tls[1].read_bytes())
            self._place("data/pg_hba.conf", b"hostssl all all 127.0.0.1/32 scram-sha-256\n")
            settings += "ssl = on\n"
        self._place("data/postgresql.auto.conf", settings.encode())
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._dir)

    def start(self) -> None:
        with (self._dir / "log").open("ab") as log:
            self._process = spawn([_program("postgres"), "-D", "data"], cwd=self._dir, stdout=log, stderr=log,
                                  **_AS_OWNER)
        ready = [_program("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port), "-U", "lab", "-d", "postgres"]
        until(lambda: self._process.poll() is not None or subprocess.run(ready, check=False).returncode == 0)
        assert self._process.poll() is None, self.log()

    def crash(self) -> None:
        """Every process of it ends at once and saves nothing. SIGKILL would leave its children running."""
        self._process.send_signal(signal.SIGQUIT)
        self._process.wait(60)

    def log(self) -> str:
        return (self._dir / "log").read_text(errors="replace")

    def database(self) -> str:
        """The URL of a new, empty database."""
        name = f"d{uuid.uuid4().hex[:8]}"
        server = f"postgres://lab:{PASSWORD}@127.0.0.1:{self.port}"
        query(f"{server}/postgres", f"CREATE DATABASE {name}")
        return f"{server}/{name}"

    def _place(self, name: str, content: bytes) -> Path:
        path = self._dir / name
        path.write_bytes(content)
        path.chmod(0o600)
        self._own(path)
        return path

    def _own(self, path: Path) -> None:
        os.chown(path, _AS_OWNER.get("user", -1), _AS_OWNER.get("group", -1))


def query(url: str, sql: str) -> list[str]:
    """The rows, with | between their columns."""
    done = subprocess.run([_program("psql"), "-XAtq", "-c", sql, url], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def _program(name: str) -> str:
    """Debian keeps the server's programs off the PATH."""
    installed = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return str(installed[-1]) if installed else name
