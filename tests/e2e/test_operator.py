"""What the person on call is told, and what their actions cover."""

import contextlib
import json
import threading
import urllib.error
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, TopicPartition

from lab.commands import gapwatch
from lab.postgres import Postgres, query
from lab.proxy import watch
from lab.steps import member, settle_at, write
from lab.system import free_ports
from lab.topic import Reader, Topic, trimmed
from lab.verdicts import reported
from lab.wait import until

pytestmark = pytest.mark.operator
SENT = "gapwatch_webhook_messages_total"


def commit_at_10(topic, group, partitions):
    def committed():
        """A coordinator that is still starting answers with an error for each partition."""
        commits = [TopicPartition(topic.name, partition, 10) for partition in range(partitions)]
        answer = topic.admin.alter_consumer_group_offsets([ConsumerGroupTopicPartitions(group, commits)])[group]
        return not any(each.error for each in answer.result().topic_partitions)

    until(committed)


def groups_skip(cluster, proxy, partitions, *groups):
    """On each partition, each group stood at 10, finds the log at [40, 100), and resets to the end."""
    topic = Topic(cluster, replicas=[[1]] * partitions)
    for partition in range(partitions):
        topic.write(100, partition=partition)
        topic.delete_below(40, partition)
    for group in groups:
        commit_at_10(topic, group, partitions)
        with member(proxy, topic, group, client_id=group, reset="latest") as consumer:
            for partition in range(partitions):
                settle_at(proxy, consumer, topic, 60, partition, client_id=group)
    until(lambda: len(proxy.findings(topic)) == 2 * partitions * len(groups))
    return topic


def api(proxy, path):
    return json.loads(proxy.get(f"/api/v1/{path}"))


def incident(proxy, topic):
    (only,) = api(proxy, f"incidents?topic={topic.name}")["incidents"]
    return only


def paging(proxy, group):
    return bool(proxy.series("gapwatch_last_loss_timestamp_seconds", group=group))


def test_one_teams_acknowledgement_leaves_the_other_teams_loss_open(cluster, proxy):
    path = f"/api/v1/incidents/{incident(proxy, groups_skip(cluster, proxy, 1, 'fraud', 'billing'))['id']}/acknowledge"
    with pytest.raises(urllib.error.HTTPError, match="409"):
        proxy.post(path, {"note": "whose?"})
    proxy.post(path, {"note": "replayed", "consumer": "fraud"})
    until(lambda: not paging(proxy, "fraud"))
    assert paging(proxy, "billing")
    own = api(proxy, path.removeprefix("/api/v1/").replace("/acknowledge", "?consumer=fraud"))["incident"]
    assert (own["state"], own["records_max"], own["unit"], own["other_consumers"]) == ("acknowledged", 90, "records", 1)
    proxy.post(path, {"note": "both", "by": "ann", "all": True})
    notes = json.loads(proxy.post(path.replace("acknowledge", "reopen"), {"consumer": "fraud"}))["incident"]["notes"]
    assert [(note["note"], note["by"]) for note in notes] == [("replayed", None), ("both", "ann"), ("", None)]
    assert paging(proxy, "fraud") and not paging(proxy, "billing")


def test_an_incidents_id_recovers_each_of_its_records_once(cluster, proxy):
    topic = groups_skip(cluster, proxy, 6, "search", "mailer")
    done = gapwatch("recover", incident(proxy, topic)["id"], "--admin", proxy.admin, "--bootstrap", cluster.bootstrap)
    got = [(record["partition"], record["offset"]) for record in map(json.loads, done.stdout.splitlines())]
    assert (done.returncode, len(got)) == (0, 360)
    assert set(got) == {(partition, offset) for partition in range(6) for offset in range(40, 100)}


def test_what_can_be_recovered_follows_the_log(cluster, proxy):
    topic = groups_skip(cluster, proxy, 2, "ledger")
    assert incident(proxy, topic)["records_recoverable"] == 120
    topic.delete_below(90, 1)
    with Reader(proxy.bootstrap, topic, 90, partition=1) as reader:
        assert len(reader.offsets()) == 10
    until(lambda: incident(proxy, topic)["records_recoverable"] == 70)
    assert incident(proxy, topic)["log_seen_at"]

    topic.recreate()
    topic.write(100)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert len(reader.offsets()) == 100
    lost = f"incidents?topic={topic.name}&kind=reset_skip&verdict=loss"
    until(lambda: [each["records_recoverable"] for each in api(proxy, lost)["incidents"]] == [0])


def test_a_suspect_is_not_added_to_a_loss(cluster, proxy):
    topic = trimmed(cluster)
    for name, start in (("real", 35), ("browser", 0)):
        with Reader(proxy.bootstrap, topic, start, client_id=name) as reader:
            assert reader.offsets() == list(range(40, 100))
    reported(proxy, topic, 35, 40, ["loss"])
    reported(proxy, topic, 0, 40, ["suspect"])
    losses = [each for each in api(proxy, f"incidents?topic={topic.name}")["incidents"] if each["verdict"] == "loss"]
    assert [each["records_max"] for each in losses] == [5]


@contextlib.contextmanager
def receiver(port, status=204):
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(status)
            self.end_headers()
            if status != 204:
                self.wfile.write(f"Cannot POST {self.path}".encode())

        def log_message(self, *_):
            """Requests are not logged."""

    with HTTPServer(("127.0.0.1", port), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield bodies
        finally:
            server.shutdown()


def test_a_webhook_outlasts_its_receivers_outage_and_a_kill(cluster):
    port = free_ports(1)
    with watch(cluster, "--webhook", f"http://127.0.0.1:{port}/hook") as proxy:
        topic = groups_skip(cluster, proxy, 6, "stock")
        write(proxy, topic, 1)
        proxy.stop(kill=True)
        with receiver(port) as bodies:
            proxy.start()
            until(lambda: any(body["records_max"] == 540 for body in bodies), 60)
    assert len(bodies) <= 2 and {(body["consumer"], body["topic"]) for body in bodies} == {("stock", topic.name)}


def lose(proxy, topic, client_id):
    with Reader(proxy.bootstrap, topic, 10, client_id=client_id) as reader:
        assert reader.offsets(1) == [40]


def test_a_rule_gives_an_owner_whose_webhook_alone_hears_and_whose_url_stays_secret(cluster):
    own, broken = free_ports(1), free_ports(1)
    hooks = f"http://127.0.0.1:{own}/hook,owner=search-*;http://user:s3cret@127.0.0.1:{broken}/s3cret?key=s3cret"
    flags = ["--consumer", "client-id=task-*,name=ingest,owner=search-team", "--log-level", "debug"]
    with (receiver(own) as bodies, receiver(broken, 404),
          watch(cluster, *flags, env={"GAPWATCH_WEBHOOK": hooks}) as proxy):
        topic = trimmed(cluster)
        lose(proxy, topic, "other")
        lose(proxy, topic, "task-7")
        (body,) = until(lambda: bodies)
        assert (body["consumer"], body["owner"], body["records_max"]) == ("ingest", "search-team", 30)
        assert body["link"] == f"http://{proxy.admin}/#/incidents/{incident(proxy, topic)['id']}?consumer=ingest"
        assert proxy.series("gapwatch_open_loss_records", client_id="ingest", owner="search-team") == [30]
        assert api(proxy, "incidents?owner=search-*")["open_losses"]["records_max"] == 30

        proxy.expect_metric("gapwatch_webhook_waiting_messages", 2, webhook="2")
        until(lambda: proxy.metric(SENT, webhook="2", outcome="failed") and "404 Not Found" in proxy.log())
        stored = b"".join(file.read_bytes() for file in (proxy.dir / "data").iterdir()).decode(errors="replace")
        assert "s3cret" not in proxy.log() + proxy.get("/metrics") + proxy.get("/api/v1/status") + stored
        assert len(bodies) == 1


def test_one_replica_sends_and_another_goes_on_where_it_was_killed(cluster):
    port = free_ports(1)
    with Postgres() as postgres, receiver(port) as bodies:
        flags = ["--postgres-url", url := postgres.database(), "--webhook", f"http://127.0.0.1:{port}/"]
        with watch(cluster, *flags) as sender:
            until(lambda: sender.metric("gapwatch_shared_store_up") and query(url, "SELECT * FROM gapwatch_senders"))
            with watch(cluster, *flags) as other:
                topic = trimmed(cluster)
                lose(other, topic, "billing")
                until(lambda: query(url, "SELECT * FROM gapwatch_messages"))
                assert incident(sender, topic)["id"] == incident(other, topic)["id"]
                assert (sender.metric(SENT), other.metric(SENT)) == (1, None)

                sender.stop(kill=True)
                other.post(f"/api/v1/incidents/{bodies[0]['incident']}/acknowledge", {"note": "replayed"})
                until(lambda: len(bodies) > 1)
                sender.start()
                until(lambda: [note["note"] for note in incident(sender, topic)["notes"]] == ["replayed"])
                other.stop()
                lose(sender, topic, "fraud")
                until(lambda: bodies[-1]["consumer"] == "fraud@127.0.0.1")
    assert [body["event"] for body in bodies] == ["opened", "closed", "opened"]
    assert bodies[0]["key"] == bodies[1]["key"] != bodies[2]["key"]


def test_what_a_replica_of_the_last_release_drops_from_a_finding_is_put_back(cluster):
    """That release stops sharing at any other schema_version, and sends back only the fields that it knows."""
    with Postgres() as postgres:
        url = postgres.database()
        with watch(cluster, "--postgres-url", url, "--consumer", "client-id=task-*,name=ingest") as proxy:
            topic = trimmed(cluster)
            lose(proxy, topic, "task-7")
            path = f"incidents/{reported(proxy, topic, 10, 40, ['loss'])['id']}"
            proxy.post(f"/api/v1/{path}/acknowledge", {"note": "replayed"})
            until(lambda: query(url, "SELECT id FROM gapwatch_findings WHERE body LIKE '%replayed%'"))
            assert query(url, "SELECT schema_version FROM gapwatch_state") == ["1"]
            query(url, """WITH state AS (UPDATE gapwatch_state SET revision = revision + 1 RETURNING revision)
                          UPDATE gapwatch_findings SET revision = (SELECT revision FROM state),
                          body = body::jsonb - '{consumer,owner,doubts,notes}'::text[]
                              || jsonb_build_object('acknowledgement', null, 'reopened', now() + interval '1 hour')""")
            until(lambda: api(proxy, path)["incident"]["state"] == "open")
            until(lambda: query(url, "SELECT id FROM gapwatch_findings WHERE body LIKE '%ingest%replayed%'"))
            assert [part["consumer"] for part in api(proxy, path)["incident"]["consumers"]] == ["ingest"]
