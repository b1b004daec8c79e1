"""What is downloaded or built once and kept in $LAB_CACHE: Kafka's jars and the drivers."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

CACHE = Path(os.environ.get("LAB_CACHE", Path.home() / ".cache" / "gapwatch-lab"))
DRIVERS = Path(__file__).resolve().parent.parent / "drivers"
KAFKA = "4.4.0"
SIMPLE_LOGGER = "org.slf4j:slf4j-simple:1.7.36"
# Scripts read these paths from standard output, where even a quiet Maven writes colour codes.
STDERR = 2


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Excludes other processes that lock the same path."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def cached(name: str, fill: Callable[[Path], None]) -> Path:
    """A folder that `fill` has filled. It appears whole or not at all, and parallel callers wait for the first."""
    target = CACHE / name
    if not target.is_dir():
        with locked(CACHE / "locks" / name), tempfile.TemporaryDirectory(dir=CACHE) as work:
            if not target.is_dir():
                folder = Path(work, name)
                folder.mkdir()
                fill(folder)
                folder.rename(target)
    return target


def jars(version: str, *artifacts: str) -> str:
    """The class path of one Kafka release's broker and tools, or else of its `artifacts`."""
    # The test jars have LocalTieredStorage.
    broker = [("kafka_2.13", ""), ("kafka-tools", ""), ("kafka-storage", "test"), ("kafka-clients", "test")]
    wanted = [f"org.apache.kafka:{a}:{version}:{c}" for a, c in [(a, "") for a in artifacts] or broker]
    return f"{maven('-'.join((*(artifacts or ['kafka']), version)), *wanted, SIMPLE_LOGGER)}/*"


def maven(name: str, *coordinates: str) -> Path:
    """A folder with each GROUP:ARTIFACT:VERSION[:CLASSIFIER] from Maven Central, and all that they depend on."""
    dependencies = "".join(
        f"<dependency><groupId>{g}</groupId><artifactId>{a}</artifactId><version>{v}</version>"
        f"<classifier>{c}</classifier></dependency>"
        for g, a, v, c, *_ in (f"{each}:".split(":") for each in coordinates)
    )

    def download(folder: Path) -> None:
        (folder.parent / "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>lab</groupId><artifactId>lab</artifactId>"
            f"<version>1</version><dependencies>{dependencies}</dependencies></project>"
        )
        with locked(CACHE / "locks" / "maven"):  # Its local repository is not safe for two at once.
            subprocess.run(
                ["mvn", "-q", "-B", "dependency:copy-dependencies", f"-DoutputDirectory={folder.name}",
                 "-DexcludeArtifactIds=slf4j-reload4j,slf4j-log4j12"],
                cwd=folder.parent, check=True, stdin=subprocess.DEVNULL, stdout=STDERR,
            )

    return cached(name, download)


def built(name: str, *command: str) -> Path:
    """A copy of one folder of `drivers` in which `command` has run. An edit to the source makes a new one."""
    source = DRIVERS / name
    digest = hashlib.sha256()
    for path in sorted(path for path in source.rglob("*") if path.is_file()):
        digest.update(bytes(path.relative_to(source)) + b"\0" + path.read_bytes() + b"\0")

    def build(folder: Path) -> None:
        shutil.copytree(source, folder, dirs_exist_ok=True)
        subprocess.run(command, cwd=folder, check=True, stdin=subprocess.DEVNULL, stdout=STDERR)

    return cached(f"driver-{name}-{digest.hexdigest()[:12]}", build)
