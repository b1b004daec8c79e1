"""Taking gapwatch out, and switching its tracking off, under running clients."""

import pytest

from lab import clients
from lab.proxy import finding, watch
from lab.system import peer_ports
from lab.topic import Reader, Topic, trimmed
from lab.wait import until

pytestmark = pytest.mark.edge


@pytest.mark.parametrize("family", clients.FAMILIES)
def test_a_client_that_was_handed_back_outlives_gapwatch(cluster, family):
    topic = Topic(cluster)
    topic.write(10)
    # kafka-go dials its bootstrap list, in order, for every new connection.
    fallback = f",{cluster.bootstrap}" if family == "kafka-go" else ""
    # librdkafka takes a new address for its coordinator only when that changes, or when all its connections are down.
    may_keep_coordinator = family == "librdkafka"
    with (watch(cluster, "--hand-back-period", "2s") as proxy,
          clients.start(family, proxy.bootstrap + fallback, topic.name, topic.name) as running):
        running.await_records(10)
        proxy.expect_only_own(peer_ports(running.process.pid))

        proxy.post("/api/v1/switches", {"hand_back": True})
        until(lambda: cluster.port(1) in peer_ports(running.process.pid))
        topic.write(10)
        running.await_that(lambda read: 19 in (offset for _, offset, _ in read.records))
        until(lambda: proxy.metric("gapwatch_connections") <= may_keep_coordinator)
        proxy.expect(topic)
        proxy.stop()

        topic.write(10)
        running.await_that(lambda read: 29 in (offset for _, offset, _ in read.records))
        if may_keep_coordinator:
            assert {offset for _, offset, _ in running.seen()} == set(range(30))
            return
        # A family that rejoins its group reads again from its commit, and the drivers commit only at their end.
        read = running.stop()
        assert {offset for _, offset, _ in read.records} == set(range(30))
    assert topic.commit(topic.name) == 30, read.errors


def test_with_tracking_off_traffic_flows_and_the_time_is_unobserved(cluster, proxy):
    unseen, seen = trimmed(cluster), trimmed(cluster)
    for topic, tracking in ((unseen, False), (seen, True)):
        proxy.post("/api/v1/switches", {"tracking": tracking})
        proxy.get("/api/v1/status")  # The ledger answers this after it has seen the switch.
        # The first one's last Fetch may return unread after the switch, which casts doubt on its client id.
        with Reader(proxy.bootstrap, topic, 10, client_id=topic.name) as reader:
            assert reader.offsets(60) == list(range(40, 100))
    proxy.expect(seen, finding("expired", "loss", 10, 40))
    proxy.expect(unseen)
    assert proxy.metric("gapwatch_unobserved_total", reason="tracking_off") > 0
