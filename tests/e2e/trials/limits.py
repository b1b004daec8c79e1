"""Each limit of docs/limits.md, overrun many times under a cap on memory and time; then ten times the usual load."""

import contextlib
import struct
from concurrent.futures import ThreadPoolExecutor

import pytest

from lab import raw
from lab.cluster import Cluster
from lab.proxy import watch
from lab.system import allow_all_descriptors, cpu_seconds, resident_mib
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.timeout(180)
# Past either, the system ends the process and so fails the trial.
CAPS = ["prlimit", f"--data={256 << 20}", "--cpu=30"]
PARTITIONS = 1000


@pytest.fixture(scope="module")
def cluster():
    allow_all_descriptors()
    with Cluster(settings={"socket.listen.backlog.size": 1024}) as started:
        yield started


@pytest.fixture(scope="module")
def wide(cluster):
    """Partition 0 has a few small batches, and partition 1 two megabytes."""
    topic = Topic(cluster, replicas=[[1]] * PARTITIONS)
    topic.write(100)
    topic.write(2000, partition=1, size=1000, batch=100)
    topic.set_commit(topic.name, 0)  # The broker now has its topic for commits.
    return topic


class Trial(contextlib.ExitStack):
    """A capped proxy and its clients. Afterwards an ordinary consumer must still be served."""

    def __init__(self, cluster, topic, *flags, caps=()):
        super().__init__()
        self.cluster, self.topic = cluster, topic
        self.proxy = self.enter_context(watch(cluster, *flags, wrapper=[*CAPS, *caps]))
        self.clients = self.enter_context(contextlib.ExitStack())

    def __exit__(self, failure, *rest):
        try:
            if not failure:
                self.clients.close()
                with Reader(self.proxy.bootstrap, self.ordinary(), 0) as reader:
                    assert reader.offsets(10) == list(range(10))
                print(f"peak {self.proxy.peak_mib():.0f} MiB, {cpu_seconds(self.proxy.process.pid):.2f} CPU-s")
        finally:
            super().__exit__(failure, *rest)

    def ordinary(self):
        topic = Topic(self.cluster)
        topic.write(10)
        return topic

    def connect(self, client_id="load"):
        return self.clients.enter_context(raw.Connection(self.proxy.port, client_id))

    def fetcher(self):
        """A connection that has looked the topic up, and the topic's id."""
        connection = self.connect()
        return connection, connection.metadata(self.topic.name)[1]

    def reached(self, limit):
        return until(lambda: self.proxy.metric("gapwatch_limit_reached_total", limit=limit), 30)

    def missed(self, reason):
        return until(lambda: self.proxy.metric("gapwatch_unobserved_total", reason=reason), 30)


def is_served(connection):
    try:
        connection.greet()
    except ConnectionError:
        return False
    return True


def await_close(connection):
    with pytest.raises(ConnectionError):
        connection.receive()


def hold_connections(trial, count):
    return sum(is_served(trial.connect()) for _ in range(count))


def fetch_partitions(trial, count):
    connection, topic_id = trial.fetcher()
    for _ in range(100):
        connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, dict.fromkeys(range(2, count), 0)))


def commit_groups(trial, count):
    connection, topic_id = trial.fetcher()
    # Only a client that fetches commits for a group. Anybody else's commits are a tool's.
    connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 90}))
    for group in range(count):
        if group % 10 == 0:  # One connection counts for only a few groups.
            connection = trial.connect()
        connection.call(raw.OFFSET_COMMIT, 8, raw.commit_body(f"{trial.proxy.port}-{group}", trial.topic.name, 1))


def open_sessions(trial, count):
    connection, topic_id = trial.fetcher()
    for _ in range(count):
        connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 90}, session=(0, 0)))


def fetch_as_many_clients(trial, count):
    _, topic_id = trial.fetcher()
    for number in range(count):
        with raw.Connection(trial.proxy.port, f"client-{number}") as connection:
            connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 90}))


@pytest.mark.parametrize("limit", ["connections", "connections_per_host"])
def test_connections(cluster, wide, limit):
    with Trial(cluster, wide, f"--max-{limit.replace('_', '-')}", "100") as trial:
        assert hold_connections(trial, 2000) == 100
        assert trial.reached(limit) == 1900


def test_file_descriptors(cluster, wide):
    with Trial(cluster, wide, caps=["--nofile=400"]) as trial:
        assert 100 <= hold_connections(trial, 2000) < 200
        trial.reached("file_descriptors")


def test_routes():
    with Cluster(2) as cluster, watch(cluster, "--max-routes", "1", wrapper=CAPS) as proxy:
        topic = Topic(cluster, replicas=[[2]])
        for _ in range(500):
            with raw.Connection(proxy.port) as connection, pytest.raises(ConnectionError):
                connection.metadata(topic.name)
        proxy.expect_metric("gapwatch_limit_reached_total", 500, limit="routes")
        proxy.expect_metric("gapwatch_routes", 1)


@pytest.mark.parametrize("what", ["handshake", "idle"])
def test_clients_that_fall_silent(cluster, wide, what):
    with Trial(cluster, wide, f"--{what}-timeout", "2s") as trial:
        silent = []
        for _ in range(1000):
            silent.append(connection := trial.connect())
            connection.greet() if what == "idle" else connection.socket.sendall(bytes(2))
        for connection in silent:
            await_close(connection)
        trial.proxy.expect_metric("gapwatch_limit_reached_total", 1000, limit=f"{what}_time")


def test_request_size(cluster, wide):
    with Trial(cluster, wide) as trial:
        for _ in range(1000):
            connection = trial.connect()
            connection.socket.sendall(struct.pack(">ihhih", (256 << 20) + 1, raw.PRODUCE, 11, 1, 0))
            await_close(connection)
        trial.proxy.expect_metric("gapwatch_limit_reached_total", 1000, limit="frame_size")


def test_response_size(cluster, wide):
    with Trial(cluster, wide, "--max-response-size", "256KiB") as trial:
        for _ in range(200):
            connection, topic_id = trial.fetcher()
            with pytest.raises(ConnectionError):
                connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {1: 0}))
        trial.proxy.expect_metric("gapwatch_limit_reached_total", 200, limit="frame_size")


def test_buffered_frame_size(cluster, wide):
    with Trial(cluster, wide, "--max-buffered-frame-size", "16KiB") as trial:
        for _ in range(200):
            with pytest.raises(ConnectionError):
                trial.fetcher()
        trial.proxy.expect_metric("gapwatch_limit_reached_total", 200, limit="frame_size")
        trial.connect().call(raw.OFFSET_COMMIT, 8, raw.commit_body("g" * 20_000, wide.name, 1))
        trial.missed("too_large")


def test_requests_in_flight(cluster, wide):
    with Trial(cluster, wide) as trial, ThreadPoolExecutor() as pool:
        connection, topic_id = trial.fetcher()
        frames = [connection.frame(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 90})) for _ in range(5000)]
        sending = pool.submit(connection.socket.sendall, b"".join(frames))
        for frame in frames:
            assert connection.receive()[:4] == frame[8:12]
        sending.result()
        trial.reached("requests_in_flight")
        trial.proxy.expect_metric("gapwatch_offsets_total", 50_000, topic=wide.name, content="record")


def test_slow_readers(cluster, wide):
    with Trial(cluster, wide, "--max-backlog-size", "2MiB") as trial:
        for _ in range(200):  # Together they ask for 4 GB, and read none of it.
            connection, topic_id = trial.fetcher()
            fetch = raw.fetch_body(topic_id, {1: 0})
            connection.socket.sendall(b"".join(connection.frame(raw.FETCH, 16, fetch) for _ in range(20)))
        trial.reached("backlog")
        with Reader(trial.proxy.bootstrap, wide, 0, partition=1) as reader:
            assert reader.offsets() == list(range(2000))
        assert trial.proxy.metric("gapwatch_buffered_bytes") <= (2 << 20) + 200 * (16 << 10) + (1 << 20)


def test_name_length(cluster, wide):
    with Trial(cluster, wide) as trial:
        connection, topic_id = trial.fetcher()
        for number in range(2000):
            connection.client_id = "x" * 30_000 + str(number)
            connection.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 90}))
        trial.proxy.expect_metric("gapwatch_offsets_total", 20_000, topic=wide.name, content="record")
        assert "x" * 256 not in trial.proxy.get("/metrics")


def test_queue_size(cluster, wide):
    with Trial(cluster, wide, "--max-queue-size", "16KiB") as trial:
        fetchers = [trial.fetcher() for _ in range(20)]
        wide_fetch = raw.fetch_body(fetchers[0][1], dict.fromkeys(range(2, PARTITIONS), 0))

        def overrun():
            for connection, _ in fetchers:
                connection.socket.sendall(connection.frame(raw.FETCH, 16, wide_fetch))
            for connection, _ in fetchers:
                connection.receive()
            return trial.proxy.metric("gapwatch_unobserved_total", reason="queue_full")

        until(overrun, 60)
        trial.proxy.expect(wide)


@pytest.mark.parametrize(("table", "load"), [("partitions", fetch_partitions), ("groups", commit_groups),
                                             ("sessions", open_sessions)])
def test_ledger_tables(cluster, wide, table, load):
    with Trial(cluster, wide, f"--max-{table}", "50") as trial:
        load(trial, 900)
        trial.missed("ledger_full")
        trial.proxy.expect_metric("gapwatch_ledger_entries", 50, table=table)
        trial.proxy.expect(wide)


def test_consumers_and_series(cluster, wide):
    flags = ["--max-consumers-per-partition", "500", "--max-counter-series", "50", "--max-gauge-series", "50"]
    with Trial(cluster, wide, *flags) as trial:
        fetch_as_many_clients(trial, 5000)
        trial.proxy.expect_metric("gapwatch_offsets_total", 50_000, content="record")
        # Readers that were seen once make room uncounted.
        trial.proxy.expect_metric("gapwatch_ledger_consumers_evicted_total", 0)
        assert 0 < trial.proxy.metric("gapwatch_ledger_entries", table="positions") <= 500
        assert len(trial.proxy.series("gapwatch_offsets_total", content="record")) <= 2 * 50 + 1
        assert 0 < len(trial.proxy.series("gapwatch_consumer_lag_records")) <= 2 * 50 + 1
        trial.proxy.expect(wide)


@pytest.mark.parametrize(("load", "usual"), [(hold_connections, 500), (fetch_partitions, PARTITIONS // 10),
                                             (commit_groups, 400), (fetch_as_many_clients, 400)])
def test_ten_times_the_load_costs_at_most_ten_times_as_much(cluster, wide, load, usual):
    def cost(count):
        with Trial(cluster, wide) as trial:
            pid = trial.proxy.process.pid
            memory, cpu = resident_mib(pid), cpu_seconds(pid)
            load(trial, count)
            trial.proxy.expect_metric("gapwatch_queue_bytes", 0)
            trial.proxy.expect_metric("gapwatch_unobserved_total", 0)
            return trial.proxy.peak_mib() - memory, cpu_seconds(pid) - cpu

    (memory, cpu), (more_memory, more_cpu) = cost(usual), cost(10 * usual)
    print(f"{load.__name__}: ten times the load took {more_memory / memory:.1f} times the memory "
          f"and {more_cpu / cpu:.1f} times the CPU")
    assert more_memory <= 10 * memory
    assert more_cpu <= 13 * cpu  # CPU time varies by about 30% between runs.
