"""Real Spark and real Flink. A driver outlives its jobs, since it takes far longer to start than they do.

Each command is followed by the keys and values of its options. Records and errors are printed as in `clients`.
"""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from lab.cache import SIMPLE_LOGGER, built, maven
from lab.clients import Read
from lab.commanded import Commanded
from lab.jvm import java
from lab.proxy import Proxy
from lab.topic import Topic

SPARK, FLINK, FLINK_CONNECTOR = "4.3.0", "2.2.1", "5.0.0-2.2"
_START_SECONDS = 600
_OPENS = [f"--add-opens=java.base/{package}=ALL-UNNAMED"
          for package in ("java.lang", "java.lang.invoke", "java.net", "java.nio", "java.util", "sun.nio.ch")]


class _Engine(Commanded):
    def await_offsets(self, wanted: range, partition: int = 0) -> None:
        """The present job is given these and no others. It may be given one twice."""
        def offsets(read: Read) -> set[int]:
            return {offset for number, offset, _ in read.records if number == partition}

        self.await_that(lambda read: wanted[-1] in offsets(read) or read.errors)
        assert not self._read.errors, self._read.errors[0]
        assert offsets(self._read) == set(wanted)

    def await_failure(self) -> str:
        self.await_that(lambda read: read.errors)
        return self._read.errors[0]

    @contextlib.contextmanager
    def _job(self, options: dict[str, object]) -> Iterator[None]:
        self._read = Read([], [])
        self._tell("start", options)
        try:
            yield
        finally:
            if self.process.poll() is None:
                self._tell("stop")

    def _tell(self, command: str, options: dict[str, object] | None = None) -> None:
        self.tell(command, *(word for pair in (options or {}).items() for word in pair), seconds=_START_SECONDS)


class Spark(_Engine):
    """One application. With `executors` they are processes of their own."""

    def __init__(self, folder: Path, executors: int = 0) -> None:
        libraries = spark_libraries()
        classes = built("spark", "javac", "-proc:none", "-cp", f"{libraries}/*", "Queries.java")
        home = Path(tempfile.mkdtemp(dir=folder))
        (home / "jars").symlink_to(libraries)
        settings = {
            "ui.enabled": "false", "driver.host": "127.0.0.1", "local.dir": home, "sql.warehouse.dir": home,
            "executor.memory": "512m", "executor.extraJavaOptions": "-XX:+UseSerialGC -XX:TieredStopAtLevel=1",
            "scheduler.minRegisteredResourcesRatio": 1, "cores.max": max(executors, 1), "test.home": home,
            "scheduler.maxRegisteredResourcesWaitingTime": f"{_START_SECONDS}s", "locality.wait": 0,
        }
        # A task gets four attempts, as in a cluster. After a refusal Spark goes on with a consumer that it has put
        # back in its pool, and fails if another task has taken it.
        master = f"local-cluster[{executors},1,1024]" if executors else "local[2,4]"
        flags = [f"-Dspark.{key}={value}" for key, value in settings.items()]
        super().__init__(java(f"{libraries}/*:{classes}", *_OPENS, *flags, "Queries", master),
                         {"SPARK_HOME": str(home), "SPARK_SCALA_VERSION": "2.13", "SPARK_LOCAL_IP": "127.0.0.1",
                          "SPARK_LOCAL_HOSTNAME": "127.0.0.1"})
        self._folder = folder

    def query(self, proxy: Proxy, topic: Topic, **options: object) -> contextlib.AbstractContextManager[None]:
        """One run of the topic's own query, which goes on from its checkpoint. `options` are the Kafka source's."""
        return self._job({"kafka.bootstrap.servers": proxy.bootstrap, "subscribe": topic.name,
                          "startingOffsets": "earliest", "checkpoint": self._folder / topic.name} | options)

    def settle(self) -> None:
        """Waits until all that is in the topic is in the checkpoint."""
        self._tell("settle")


class Flink(_Engine):
    def __init__(self, folder: Path) -> None:
        libraries = flink_libraries()
        classes = built("flink", "javac", "-proc:none", "-cp", f"{libraries}/*", "Jobs.java")
        super().__init__(java(f"{libraries}/*:{classes}", *_OPENS, f"-Djava.io.tmpdir={folder}", "Jobs"))
        self._folder = folder

    def job(self, proxy: Proxy, topic: Topic, *, offsets: str = "earliest", savepoint: Path | None = None,
            parallelism: int = 2, group: bool = True) -> contextlib.AbstractContextManager[None]:
        """Commits to the topic's own group at each checkpoint. `offsets` is earliest, latest or committed."""
        options: dict[str, object] = {
            "bootstrap": proxy.bootstrap, "topic": topic.name, "offsets": offsets, "parallelism.default": parallelism,
            "execution.checkpointing.interval": "1s", "rest.bind-address": "127.0.0.1",
            "jobmanager.bind-host": "127.0.0.1", "taskmanager.bind-host": "127.0.0.1",
        }
        if group:
            options["group"] = topic.name
        if savepoint:
            options["execution.state-recovery.path"] = savepoint
        return self._job(options)

    def savepoint(self) -> Path:
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        self._tell("savepoint", {"folder": folder})
        return next(folder.iterdir())

    def fail_at_next_record(self) -> None:
        """The subtask that meets it restarts from the last checkpoint."""
        self._tell("fail")


def spark_libraries() -> Path:
    parts = [f"org.apache.spark:spark-{part}_2.13:{SPARK}" for part in ("sql", "sql-kafka-0-10")]
    return maven(f"spark-{SPARK}", *parts)


def flink_libraries() -> Path:
    core = [f"org.apache.flink:flink-{part}:{FLINK}" for part in ("clients", "streaming-java", "connector-base")]
    return maven(f"flink-{FLINK}", *core, f"org.apache.flink:flink-connector-kafka:{FLINK_CONNECTOR}", SIMPLE_LOGGER)
