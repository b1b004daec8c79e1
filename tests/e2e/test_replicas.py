"""Several gapwatches that share a real PostgreSQL."""

import itertools
import json
import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
from confluent_kafka import Consumer, Producer

from lab import clients
from lab.cluster import Cluster
from lab.guard import await_hold, holds, left_behind, offsets, release
from lab.hosts import address, network, on_host
from lab.postgres import PASSWORD, Postgres, query
from lab.proxy import finding, watch
from lab.system import free_ports, listening, serving
from lab.topic import Reader, Topic, trimmed
from lab.wait import PATIENCE, until

pytestmark = [pytest.mark.replicas, pytest.mark.xdist_group("postgres")]
LAST_LOSS = "gapwatch_last_loss_timestamp_seconds"
EXPIRED = finding("expired", "loss", 10, 40)
holding = pytest.mark.parametrize("pair", [["--hold", "*"]], ids=["hold"], indirect=True)


@pytest.fixture(scope="module")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture
def url(postgres):
    return postgres.database()


@pytest.fixture
def pair(cluster, url, request):
    flags = ["--postgres-url", url, *getattr(request, "param", [])]
    with watch(cluster, *flags) as one, watch(cluster, *flags) as other:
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


@pytest.mark.parametrize("commits", [True, False], ids=["commits", "never commits"])
def test_a_group_that_read_on_elsewhere_in_an_outage_does_not_page_on_its_return(cluster, postgres, pair, commits):
    one, other = pair
    topic = Topic(cluster)
    settings = {"group.id": topic.name, "auto.offset.reset": "earliest", "enable.auto.commit": commits}

    def join_and_read(replica):
        """Returns the first offset that it got, once the replica has seen it wait at the end."""
        with Consumer(client_settings(replica.bootstrap, "member") | settings) as member:
            topic.write(10)
            member.subscribe([topic.name])
            read, end = [], topic.end()
            until(lambda: read.extend(message.offset() for message in member.consume(100, 0.1)) or end - 1 in read)
            replica.await_more_fetches()
            return read[0]

    postgres.crash()
    try:
        expect_sharing(0, one, other)
        assert join_and_read(one) == 0
        assert join_and_read(other) == (10 if commits else 0)
        topic.delete_below(15)
        assert join_and_read(one) == (20 if commits else 15)
        one.expect(topic, *([] if commits else [finding("expired", "suspect", 10, 15, group=topic.name)]))
    finally:
        postgres.start()
    expect_sharing(1, one, other)
    for replica in pair:
        # With no commit it was a suspect, until the other replica could tell what it had served.
        replica.expect(topic)
        assert replica.metric(LAST_LOSS) is None


@holding
@pytest.mark.parametrize("family", ["librdkafka", "sarama"])
def test_a_hold_shows_on_every_replica_and_any_can_release_it(cluster, pair, family):
    one, other = pair
    topic = left_behind(cluster)
    with clients.start(family, one.bootstrap, topic.name, topic.name) as running:
        hold = await_hold(one)
        until(lambda: holds(other) == [hold])
        for replica in pair:
            replica.expect_metric("gapwatch_guard_holds", 1, topic=topic.name)
        assert running.seen() == []
        release(other)
        running.await_records(60)
        assert offsets(running) == list(range(40, 100))
    for replica in pair:
        until(lambda replica=replica: not holds(replica) and not replica.metric("gapwatch_guard_holds"))
        replica.expect(topic, EXPIRED)


@holding
def test_a_hold_outlives_its_replica_which_learns_of_the_release_on_its_return(cluster, pair):
    one, other = pair
    topic = trimmed(cluster)

    def expect_held(replica, client_id="reader"):
        with Reader(replica.bootstrap, topic, 10, client_id=client_id) as reader:
            assert (reader.offsets(), reader.errors) == ([], ["TOPIC_AUTHORIZATION_FAILED"])

    expect_held(one)
    hold = await_hold(other)
    one.stop(kill=True)
    expect_held(other)
    assert holds(other) == [hold]
    other.expect_metric("gapwatch_guard_decisions_total", 0, action="hold")
    release(other)
    one.start()
    until(lambda: not holds(one))
    lose(one.bootstrap, topic)
    expect_held(one, "not-released")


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


def test_a_finding_that_a_replica_cannot_read_is_counted_and_can_be_fetched_again(cluster, url, pair):
    one, other = pair
    other.stop()
    topic = trimmed(cluster)
    for client_id in ("newer", "plain"):
        lose(one.bootstrap, topic, client_id)
    until(lambda: query(url, "SELECT count(*) FROM gapwatch_findings") == ["2"])
    one.stop()
    rename = "UPDATE gapwatch_findings SET body = replace(body, '\"{}\"', '\"{}\"') WHERE body LIKE '%newer%'"
    query(url, rename.format("expired", "unheard_of"))
    other.start()
    other.expect_metric("gapwatch_shared_store_unreadable_findings_total", 1)
    assert [found["client_id"] for found in other.findings(topic)] == ["plain"]
    until(lambda: "a shared finding is unreadable" in other.log())

    query(url, rename.format("unheard_of", "expired"))  # To the replica, that is the same as its upgrade.
    query(url, "UPDATE gapwatch_state SET identity = DEFAULT")
    until(lambda: len(other.findings(topic)) == 2)


def test_a_newer_schema_is_left_alone_and_traffic_flows(cluster, url, pair):
    one, _ = pair
    query(url, "UPDATE gapwatch_state SET schema_version = 99")
    expect_sharing(0, one)
    topic = trimmed(cluster)
    lose(one.bootstrap, topic)
    one.expect(topic, EXPIRED)
    assert "from a newer gapwatch" in one.log()
    assert query(url, "SELECT schema_version, (SELECT count(*) FROM gapwatch_findings) FROM gapwatch_state") == ["99|0"]


def balancer(port, replicas, brokers):
    """Every port hashes the client's address over the same servers, so its connections meet in one replica."""
    lines = ["defaults", "mode tcp", "timeout connect 2s", "timeout client 10m", "timeout server 10m",
             "balance source", "hash-type consistent", "backend health", "option httpchk GET /readyz",
             "timeout check 30s"]
    lines += [f"server r{n} {replica.admin} check inter 1s fall 1 rise 1" for n, replica in enumerate(replicas)]
    for step in [0, *(1 + node for node in brokers)]:
        lines += [f"listen port-{step}", f"bind 127.0.0.1:{port + step}"]
        lines += [f"server r{n} 127.0.0.1:{replica.port + step} id {n + 1} send-proxy-v2 track health/r{n}"
                  for n, replica in enumerate(replicas)]
    return "\n".join(lines) + "\n"


def a_host_for_each(replicas, port):
    """Hosts that the balancer on `port` sends to these replicas, in their order."""
    def counts():
        return [replica.metric("gapwatch_connections_total") for replica in replicas]

    hosts = {}
    for host in range(1, 255):
        before = counts()
        with socket.create_connection(("127.0.0.1", port), PATIENCE, (address(host), 0)):
            after = until(lambda before=before: (now := counts()) != before and now)
        hosts.setdefault([old != new for old, new in zip(before, after, strict=True)].index(True), host)
        if len(hosts) == len(replicas):
            return [hosts[number] for number in range(len(replicas))]
    raise AssertionError(f"the balancer reaches only the replicas {list(hosts)}")


def client_settings(bootstrap, client_id):
    return {"bootstrap.servers": bootstrap, "client.id": client_id, "reconnect.backoff.max.ms": 500, "log_level": 0}


def produce(bootstrap, topic, client_id, done):
    """Returns the values that it wrote."""
    errors = []
    settings = {"enable.idempotence": True, "message.timeout.ms": 0, "linger.ms": 100}
    producer = Producer(client_settings(bootstrap, client_id) | settings)
    for serial in itertools.count():
        if done.wait(0.005):
            assert producer.flush(PATIENCE) == 0 and not errors, errors[:3]
            return {f"{client_id}/{written}" for written in range(serial)}
        producer.produce(topic.name, f"{client_id}/{serial}", str(serial),
                         on_delivery=lambda error, _: error and errors.append(error))
        producer.poll(0)


def consume_as_member(bootstrap, topic, client_id, values, done):
    """One member of the topic's own group, which commits as it reads."""
    settings = {"group.id": topic.name, "auto.offset.reset": "earliest", "auto.commit.interval.ms": 200}
    with Consumer(client_settings(bootstrap, client_id) | settings) as consumer:
        consumer.subscribe([topic.name])
        while not done.is_set():
            values.update(message.value().decode() for message in consumer.consume(500, 0.1) if not message.error())


def test_three_replicas_behind_haproxy_ride_out_kills_under_load(tmp_path):
    port, balanced = free_ports(5), free_ports(5)
    front = f"127.0.0.1:{port}"
    with ExitStack() as stack:
        cluster, postgres = stack.enter_context(Cluster(3)), stack.enter_context(Postgres())
        flags = ["--postgres-url", postgres.database(), "--advertise", front, "--delete-only", "*",
                 "--proxy-protocol-from", "127.0.0.1"]
        first, second, third = replicas = [stack.enter_context(watch(cluster, *flags)) for _ in range(3)]
        (tmp_path / "haproxy.cfg").write_text(balancer(balanced, replicas, cluster.nodes))
        haproxy = shutil.which("haproxy") or "/usr/sbin/haproxy"
        # It is awaited on a broker's port, so that the probe counts as no replica's connection.
        stack.enter_context(serving([haproxy, "-db", "-f", str(tmp_path / "haproxy.cfg")], balanced + 4,
                                    tmp_path / "log"))
        stack.enter_context(network({port + step: balanced + step for step in range(5)}))
        hosts = a_host_for_each(replicas, balanced)

        # Each host has a producer, a group of its own, and one member of a group that spans the replicas.
        busy, short = Topic(cluster, replicas=[[1, 2, 3], [2, 3, 1], [3, 1, 2]]), trimmed(cluster)
        # They commit, because a kill can make any of them rejoin, and with no commit it would start over.
        families = ("java", "librdkafka", "franz-go")
        consumers = [stack.enter_context(clients.start(family, front, busy.name, family, idle_ms=10**9,
                                                       client_id=on_host(family, host), auto_commit_ms=200))
                     for family, host in zip(families, hosts, strict=True)]
        for running in consumers:
            running.await_assigned()
        written, read, spanning = threading.Event(), threading.Event(), set()
        pool = stack.enter_context(ThreadPoolExecutor(2 * len(hosts)))
        stack.callback(written.set)
        stack.callback(read.set)
        producers = [pool.submit(produce, front, busy, on_host("producer", host), written) for host in hosts]
        members = [pool.submit(consume_as_member, front, busy, on_host("member", host), spanning, read)
                   for host in hosts]
        staged = []

        def delivered(replica, **labels):
            return replica.metric("gapwatch_offsets_total", topic=busy.name, **labels) or 0

        def stage_losses(*alive):
            """One on each host, while every consumer gets on. The first three are lost again, wherever they now go."""
            for running in consumers:
                running.await_records(len(running.seen()) + 100)
            new = [(on_host(f"loser-{len(staged)}", host), address(host)) for host in hosts]
            staged.extend(new)
            for client_id, _ in dict.fromkeys(staged[:3] + new):
                lose(front, short, client_id)
            until(lambda: set(new) <= {(found["client_id"], found["client_host"])
                                       for replica in alive for found in replica.findings(short)})

        def kill_under_load(replica):
            before = delivered(replica)
            until(lambda: delivered(replica) > before)
            replica.stop(kill=True)

        stage_losses(first, second, third)
        for replica, host, (loser, _) in zip(replicas, hosts, staged, strict=True):
            member = on_host("member", host)
            until(lambda replica=replica, member=member: delivered(replica, client_id=member))
            assert [other for other in replicas if delivered(other, client_id=member)] == [replica]
            replica.expect_metric("gapwatch_lost_records_total", 30, client_id=loser)
            replica.expect_metric("gapwatch_routes", 3)
        kill_under_load(first)
        stage_losses(second, third)
        postgres.crash()
        stage_losses(second, third)
        kill_under_load(second)
        new_start = busy.end() + 1
        stage_losses(third)
        # The two return with positions that the log start has passed, and hear of newer ones only later.
        until(lambda: all((busy.commit(group) or 0) >= new_start for group in (busy.name, *families)))
        busy.delete_below(new_start)
        first.start()
        second.start()
        kill_under_load(third)
        stage_losses(first, second)
        postgres.start()
        third.start()
        expect_sharing(1, *replicas)
        stage_losses(first, second, third)

        written.set()
        everything = set().union(*(producer.result() for producer in producers))
        for running in consumers:
            until(lambda running=running: {value for _, _, value in running.seen()} == everything)
        until(lambda: spanning == everything or any(member.done() and member.result() for member in members))
        until(lambda: len(agreed(short, *replicas)) >= len(staged))
        for replica in replicas:
            found = replica.all_findings()
            assert sorted((one["client_id"], one["client_host"]) for one in found) == sorted(staged), \
                json.dumps([one for one in found if one["topic"] != short.name] or found, indent=1)
            assert all((EXPIRED | {"topic": short.name}).items() <= one.items() for one in found)
            assert replica.metric("gapwatch_open_loss_records") == 30 * len(staged)
            assert not replica.metric("gapwatch_group_bypassing")
            # One that was killed between a refusal and its reset waits briefly for that reader.
            until(lambda replica=replica: not replica.metric("gapwatch_consumer_stranded"))
