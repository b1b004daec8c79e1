"""Several gapwatches that share a real PostgreSQL."""

import itertools
import json
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from confluent_kafka import Producer

from lab import clients
from lab.cluster import Cluster
from lab.postgres import PASSWORD, Postgres, query
from lab.proxy import finding, watch
from lab.system import free_ports, listening, serving
from lab.topic import Reader, Topic, trimmed
from lab.wait import PATIENCE, until

pytestmark = [pytest.mark.replicas, pytest.mark.xdist_group("postgres")]
LAST_LOSS = "gapwatch_last_loss_timestamp_seconds"
EXPIRED = finding("expired", "loss", 10, 40)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture
def pair(cluster, url):
    with watch(cluster, "--postgres-url", url) as one, watch(cluster, "--postgres-url", url) as other:
        expect_sharing(1, one, other)
        yield one, other


def expect_sharing(up, *replicas):
    for replica in replicas:
        replica.expect_metric("gapwatch_shared_store_up", up)


def lose(bootstrap, topic, client_id="reader"):
    with Reader(bootstrap, topic, 10, client_id=client_id) as reader:
        assert reader.offsets(1) == [40]


def agreed(topic, *replicas):
    """Waits until all show the same findings, and returns them."""
    def same():
        first, *rest = [replica.findings(topic) for replica in replicas]
        return all(other == first for other in rest) and first

    return until(same)


def test_a_loss_is_one_finding_that_pages_and_is_acknowledged_everywhere(cluster, pair):
    one, other = pair
    topic = trimmed(cluster)
    lose(one.bootstrap, topic)
    other.expect(topic, EXPIRED)
    lose(other.bootstrap, topic)
    one.expect(topic, EXPIRED | {"occurrences": 2})
    (found,) = agreed(topic, one, other)
    assert [replica.metric("gapwatch_open_loss_records") for replica in pair] == [30, 30]
    assert [replica.metric("gapwatch_lost_records_total") for replica in pair] == [30, None]
    assert one.metric(LAST_LOSS) == other.metric(LAST_LOSS)

    other.post(f"/api/v1/incidents/{found['id']}/acknowledge", {"note": "replayed"})
    until(lambda: one.metric(LAST_LOSS) is None)
    assert agreed(topic, one, other)[0]["acknowledgement"]["note"] == "replayed"
    one.post(f"/api/v1/incidents/{found['id']}/reopen")
    until(lambda: other.metric(LAST_LOSS))


def test_a_replica_serves_a_route_and_knows_a_marker_that_only_another_has_seen(cluster, url, pair):
    one, other = pair
    topic = Topic(cluster)
    topic.transaction(5)
    topic.transaction(5)
    assert not listening(other.port + 2)
    with Reader(one.bootstrap, topic, 0, client_id="first") as reader:
        assert len(reader.offsets()) == 10
    until(lambda: listening(other.port + 2))
    one.stop()
    other.expect_metric("gapwatch_ledger_entries", 1, table="partitions")
    assert query(url, "SELECT count(*) FROM gapwatch_checkpoint WHERE key LIKE 'session/%'") == ["0"]

    topic.delete_below(6)
    other.stop(kill=True)
    other.start()
    until(lambda: other.metric("gapwatch_ledger_entries", table="partitions"))
    for client_id, position in ("on-the-marker", 5), ("behind", 2):
        with Reader(other.bootstrap, topic, position, client_id=client_id) as reader:
            assert reader.offsets(1) == [6]
    other.expect(topic, finding("expired", "loss", 2, 6, records_min=3, records_max=3))


def test_an_outage_loses_nothing_and_what_both_saw_meanwhile_is_one_finding(cluster, postgres, pair):
    one, other = pair
    both, single = trimmed(cluster), trimmed(cluster)
    postgres.crash()
    try:
        expect_sharing(0, one, other)
        for replica, topic in (one, both), (other, both), (other, single):
            lose(replica.bootstrap, topic)
            replica.expect(topic, EXPIRED)
        (first,) = one.findings(both)
        other.post(f"/api/v1/incidents/{other.findings(both)[0]['id']}/acknowledge", {"note": "seen"})
        other.stop(kill=True)
        other.start()
    finally:
        postgres.start()
    one.expect(single, EXPIRED)
    (merged,) = agreed(both, one, other)
    assert (merged["id"], merged["time"], merged["acknowledgement"]["note"]) == (first["id"], first["time"], "seen")
    assert [replica.metric("gapwatch_open_loss_records") for replica in pair] == [30, 30]
    assert "cannot share with PostgreSQL" in one.log() and PASSWORD not in one.log()


def test_replicas_that_start_at_once_migrate_once_and_bring_their_findings(cluster, url):
    topic = trimmed(cluster)
    with ExitStack() as stack:
        replicas = [stack.enter_context(watch(cluster)) for _ in range(4)]
        for number, replica in enumerate(replicas):
            lose(replica.bootstrap, topic, f"reader-{number}")
            until(lambda replica=replica: replica.findings(topic))
            replica.stop()
            replica.flags += ["--postgres-url", url]
        for replica in replicas:
            replica.launch()
        for replica in replicas:
            until(lambda replica=replica: listening(int(replica.admin.rpartition(":")[2])))
        until(lambda: len(agreed(topic, *replicas)) == 4)
        assert [replica.log() for replica in replicas if "cannot share" in replica.log()] == []


@pytest.mark.parametrize("accident", [
    "DROP TABLE gapwatch_state, gapwatch_findings, gapwatch_routes, gapwatch_checkpoint",
    "UPDATE gapwatch_state SET revision = 0; DELETE FROM gapwatch_findings",
], ids=["made anew", "restored from a backup"])
def test_a_database_that_lost_its_findings_gets_them_back(cluster, url, pair, accident):
    topic = trimmed(cluster)
    lose(pair[0].bootstrap, topic)
    (found,) = agreed(topic, *pair)
    for replica in pair:
        replica.stop()
    query(url, accident)
    shutil.rmtree(pair[0].dir / "data")
    for replica in reversed(pair):
        replica.start()
        expect_sharing(1, replica)
    assert agreed(topic, *pair) == [found]


def test_a_newer_schema_is_left_alone_and_traffic_flows(cluster, url, pair):
    one, _ = pair
    query(url, "UPDATE gapwatch_state SET schema_version = 99")
    expect_sharing(0, one)
    topic = trimmed(cluster)
    lose(one.bootstrap, topic)
    one.expect(topic, EXPIRED)
    assert "from a newer gapwatch" in one.log()
    assert query(url, "SELECT schema_version, (SELECT count(*) FROM gapwatch_findings) FROM gapwatch_state") == ["99|0"]


def test_tls_follows_sslmode(cluster):
    with Postgres(cluster.certificate("postgres", "IP:127.0.0.1")) as server:
        url = server.database()
        for parameters in "", "?sslmode=require", f"?sslmode=verify-full&sslrootcert={cluster.ca}":
            with watch(cluster, "--postgres-url", url + parameters) as replica:
                expect_sharing(1, replica)
        other_name = url.replace("127.0.0.1", "localhost") + f"?sslmode=verify-full&sslrootcert={cluster.ca}"
        for refused, why in [(url + "?sslmode=disable", "no encryption"),
                             (url + "?sslmode=verify-full", "UnknownIssuer"),
                             (other_name + "&hostaddr=127.0.0.1", "not valid for name"),
                             (url.replace(PASSWORD, "wrong"), "password authentication failed")]:
            with watch(cluster, "--postgres-url", refused) as replica:
                until(lambda replica=replica: "cannot share" in replica.log())
                assert why in replica.log()
                expect_sharing(0, replica)


def balancer(port, replicas, brokers):
    """Every port hashes the client's address over the same servers, so its connections meet in one replica."""
    lines = ["defaults", "mode tcp", "timeout connect 2s", "timeout client 10m", "timeout server 10m",
             "balance source", "hash-type consistent", "backend health", "option httpchk GET /readyz"]
    lines += [f"server r{n} {replica.admin} check inter 200ms fall 1 rise 1" for n, replica in enumerate(replicas)]
    for step in [0, *(1 + node for node in brokers)]:
        lines += [f"listen port-{step}", f"bind 127.0.0.1:{port + step}", "timeout check 10s"]
        lines += [f"server r{n} 127.0.0.1:{replica.port + step} id {n + 1} track health/r{n}"
                  for n, replica in enumerate(replicas)]
    return "\n".join(lines) + "\n"


def produce(bootstrap, topic, done):
    errors = []
    producer = Producer({"bootstrap.servers": bootstrap, "enable.idempotence": True, "message.timeout.ms": 0,
                         "reconnect.backoff.max.ms": 500, "log_level": 0})
    for serial in itertools.count():
        if done.wait(0.002):
            assert producer.flush(PATIENCE) == 0 and not errors, errors[:3]
            return serial
        producer.produce(topic.name, str(serial), str(serial),
                         on_delivery=lambda error, _: error and errors.append(error))
        producer.poll(0)


def test_three_replicas_behind_haproxy_ride_out_kills_under_load(tmp_path):
    port = free_ports(5)
    front = f"127.0.0.1:{port}"
    with ExitStack() as stack:
        cluster, postgres = stack.enter_context(Cluster(3)), stack.enter_context(Postgres())
        flags = ["--postgres-url", postgres.database(), "--advertise", front, "--delete-only", "*"]
        replicas = [stack.enter_context(watch(cluster, *flags)) for _ in range(3)]
        (tmp_path / "haproxy.cfg").write_text(balancer(port, replicas, cluster.nodes))
        haproxy = shutil.which("haproxy") or "/usr/sbin/haproxy"
        stack.enter_context(serving([haproxy, "-db", "-f", str(tmp_path / "haproxy.cfg")], port, tmp_path / "log"))
        busy, short = Topic(cluster, replicas=[[1, 2, 3], [2, 3, 1], [3, 1, 2]]), trimmed(cluster)
        consumers = [stack.enter_context(clients.start(family, front, busy.name, family, idle_ms=10**9))
                     for family in ("java", "librdkafka", "franz-go")]
        done = threading.Event()
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)
        producing = pool.submit(produce, front, busy, done)
        staged = []

        def stage_a_loss(*alive):
            """Returns the replica that saw it. The first consumer loses the same records again."""
            for running in consumers:
                running.await_records(len(running.seen()) + 100)
            staged.append(f"loser-{len(staged)}")
            lose(front, short, staged[0])
            lose(front, short, staged[-1])
            return until(lambda: next((replica for replica in alive
                                       if replica.metric("gapwatch_lost_records_total", client_id=staged[-1])), None))

        def kill_once_shown(replica):
            until(lambda: staged[-1] in [found["client_id"] for found in replica.findings(short)])
            replica.stop(kill=True)

        first = stage_a_loss(*replicas)
        for replica in replicas:
            replica.expect_metric("gapwatch_routes", 3)
        kill_once_shown(first)
        second = stage_a_loss(*(replica for replica in replicas if replica is not first))
        postgres.crash()
        stage_a_loss(second)
        kill_once_shown(second)
        (third,) = (replica for replica in replicas if replica not in (first, second))
        stage_a_loss(third)
        first.start()
        postgres.start()
        second.start()
        kill_once_shown(third)
        stage_a_loss(first, second)
        third.start()

        done.set()
        everything = set(range(producing.result()))
        for running in consumers:
            until(lambda running=running: {int(value) for _, _, value in running.seen()} == everything)
        until(lambda: len(agreed(short, *replicas)) >= len(staged))
        for replica in replicas:
            losses = [found for found in replica.all_findings() if found["verdict"] == "loss"]
            assert sorted(found["client_id"] for found in losses) == staged, json.dumps(losses, indent=1)
            assert all((EXPIRED | {"topic": short.name}).items() <= found.items() for found in losses)
            assert replica.metric("gapwatch_open_loss_records") == 30 * len(staged)
