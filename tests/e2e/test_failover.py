"""Three brokers: leaders move, cleanly or not, and no client may find its way round the proxy."""

import select
import sys

import pytest
from confluent_kafka import ElectionType, TopicPartition
from confluent_kafka.admin import ResourceType

from lab import ask, clients, raw
from lab.cache import DRIVERS
from lab.cluster import Cluster
from lab.guard import move_leader, reassign
from lab.jvm import java_driver
from lab.proxy import finding, watch
from lab.system import peer_ports
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.xdist_group("failover")


@pytest.fixture(scope="module")
def three_brokers():
    selector = {"replica.selector.class": "org.apache.kafka.common.replica.RackAwareReplicaSelector"}
    with Cluster(3, trace=True, settings=selector) as started:
        yield started


@pytest.fixture
def cluster(three_brokers):
    three_brokers.start(*three_brokers.stopped())
    return three_brokers


def replicated(cluster, config=None):
    """A topic that broker 2 leads and broker 3 follows."""
    topic = Topic(cluster, config, replicas=[[2, 3]])
    until(lambda: len(topic.state().isrs) == 2)
    return topic


def with_follower_ahead(cluster):
    """Broker 2 leads and has [4, 24). Broker 3 follows, and its own retention has left it [14, 24)."""
    size = 900_000
    topic = Topic(cluster, replicas=[[2]])
    topic.write(24, batch=1, size=size)
    topic.delete_below(4)
    # Retention drops whole segments. The leader keeps its one, and the follower makes two of ten records each.
    topic.configure({"segment.bytes": str(10 * size + size // 2), "retention.bytes": str(9 * size)})
    reassign(cluster, topic, 2, 3)
    until(lambda: len(topic.state().isrs) == 2)
    with raw.Connection(cluster.port(3)) as follower:
        until(lambda: ask.fetch_by_name(follower, topic, 13) == ask.OFFSET_OUT_OF_RANGE)
        assert ask.fetch_by_name(follower, topic, 14) == 0
    assert topic.start() == 4
    return topic


def connect(proxy, node, client_id):
    return raw.Connection(proxy.port + 1 + node, client_id)


def offsets(read):
    return [offset for _, offset, _ in read.records]


@pytest.mark.core
def test_consumers_stay_behind_the_proxy_when_the_leader_moves(cluster, proxy):
    topic = replicated(cluster)
    topic.write(50)
    families = ("java", "librdkafka", "franz-go")
    consumers = [clients.start(family, proxy.bootstrap, topic.name, f"{topic.name}-{family}") for family in families]
    for running in consumers:
        running.await_records(50)
    cluster.stop(2)
    topic.write(50)
    for running in consumers:
        # One that has to rejoin its group reads from the start again, having committed nothing yet.
        running.await_that(lambda read: set(offsets(read)) == set(range(100)))
        proxy.expect_only_own(peer_ports(running.process.pid))
        running.stop()
    proxy.expect(topic)


@pytest.mark.core
def test_a_share_consumer_stays_behind_the_proxy_when_the_leader_moves(cluster, proxy):
    topic = replicated(cluster)
    topic.configure({"share.auto.offset.reset": "earliest"}, ResourceType.GROUP)
    topic.write(50)
    with clients.Running(java_driver("Share", proxy.bootstrap, topic.name, topic.name)) as running:
        running.await_records(50)
        cluster.stop(2)
        topic.write(50)
        running.await_that(lambda read: set(offsets(read)) == set(range(100)))
        proxy.expect_only_own(peer_ports(running.process.pid))
    proxy.expect(topic)


@pytest.mark.core
def test_producers_stay_behind_the_proxy_when_the_leader_moves(cluster, proxy):
    commands = [java_driver("Feed"), [sys.executable, "-B", str(DRIVERS / "python" / "feed.py")]]
    topics = [replicated(cluster) for _ in commands]
    producers = [clients.Running([*command, proxy.bootstrap, topic.name])
                 for command, topic in zip(commands, topics, strict=True)]
    for running in producers:
        running.await_records(10)
    cluster.stop(2)
    for running, topic in zip(producers, topics, strict=True):
        running.await_records(topic.end() + 10)
        proxy.expect_only_own(peer_ports(running.process.pid))
        written = running.stop()
        with Reader(cluster.bootstrap, topic, 0) as reader:
            assert reader.read() == [(serial, serial) for serial in range(len(written.records))]


@pytest.mark.log
def test_a_lost_segment_file_is_a_hole(cluster):
    topic = Topic(cluster, {"segment.bytes": str(1 << 20)}, replicas=[[2]])
    topic.write(400, size=10_000)
    cluster.stop(2)
    for file in (cluster.data_dir(2) / f"{topic.name}-0").glob(f"{100:020}.*"):
        file.unlink()
    cluster.start(2)
    assert (topic.start(), topic.end()) == (0, 400)
    for flags, verdict in ((["--delete-only", "t-*"], "loss"), ([], "suspect")):
        with watch(cluster, *flags) as proxy, Reader(proxy.bootstrap, topic, 0) as reader:
            assert reader.offsets(300) == [*range(100), *range(200, 400)]
            assert not reader.errors
            proxy.expect(topic, finding("hole", verdict, 100, 200))


@pytest.mark.log
def test_an_unclean_election_truncates_what_was_served(cluster, proxy):
    topic = replicated(cluster, {"min.insync.replicas": "1"})
    topic.write(80)
    cluster.stop(3)
    until(lambda: topic.state().isrs == [2])
    topic.write(20)
    with Reader(proxy.bootstrap, topic, 0, client_id="live") as live:
        assert live.offsets(100) == list(range(100))
        cluster.stop(2)
        cluster.start(3)
        partition = [TopicPartition(topic.name, 0)]
        until(lambda: topic.admin.elect_leaders(ElectionType.UNCLEAN, partition).result()
              and topic.state().leader == 3)
        topic.write(50)
        assert live.read(50) == [(80 + n, 100 + n) for n in range(50)]
        assert not live.errors
    proxy.expect(topic, finding("truncated", "loss", 80, 100, client_id="live"))


@pytest.mark.log
def test_a_clean_leader_change_under_a_lagging_consumer_is_healthy(cluster, proxy):
    topic = replicated(cluster)
    topic.write(60)
    cluster.stop(2)
    topic.write(40)
    cluster.start(2)
    until(lambda: len(topic.state().isrs) == 2)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert reader.offsets(30) == list(range(30))
        reader.pause()
        cluster.stop(3)
        reader.resume()
        assert reader.offsets(70) == list(range(30, 100))
    proxy.expect(topic)


@pytest.mark.log
def test_fetching_from_a_follower_is_healthy(cluster, proxy):
    topic = replicated(cluster)
    with Reader(proxy.bootstrap, topic, 0, **{"client.rack": "rack-3"}, client_id=topic.name) as reader:
        for turn in range(5):
            topic.write(20)
            assert reader.offsets(20) == list(range(20 * turn, 20 * turn + 20))
        until(lambda: any(fetch["node"] == 3 for fetch in cluster.fetches(topic.name)))
    proxy.expect(topic)


@pytest.mark.log
def test_a_followers_log_start_is_not_the_leaders_although_no_metadata_has_told_them_apart(cluster, proxy):
    topic = with_follower_ahead(cluster)
    with raw.Connection(proxy.port) as bootstrap:
        bootstrap.metadata(topic.name)
    proxy.stop()  # It keeps its routes, and forgets who leads.
    proxy.start()
    with connect(proxy, 3, "other") as follower, connect(proxy, 2, "app") as leader:
        assert ask.fetch_by_name(follower, topic, 24) == 0
        assert ask.fetch_by_name(leader, topic, 1) == ask.OFFSET_OUT_OF_RANGE
        assert ask.fetch_by_name(leader, topic, ask.list_offset(leader, topic, ask.EARLIEST)) == 0
    proxy.expect(topic, finding("expired", "loss", 1, 4))


@pytest.mark.log
def test_an_answer_that_a_follower_began_before_its_election_shows_no_log_start(cluster, proxy):
    topic = with_follower_ahead(cluster)
    with raw.Connection(proxy.port) as bootstrap:
        _, topic_id = bootstrap.metadata(topic.name)
    with connect(proxy, 2, "slow") as leader, connect(proxy, 3, "slow") as slow, connect(proxy, 3, "app") as app:
        until(lambda: not raw.records(leader.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 14}, rack="rack-3"))))
        # The answer is larger than the sockets' buffers, so it has not passed until it is read.
        slow.send(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 14}, 50 << 20))
        until(lambda: select.select([slow.socket], [], [], 0)[0])
        move_leader(cluster, topic)
        app.metadata(topic.name)
        assert proxy.metric("gapwatch_offsets_total", client_id="slow") is None
        assert raw.log_start(slow.receive()) == 14
        assert ask.fetch_by_name(app, topic, 1) == ask.OFFSET_OUT_OF_RANGE
        proxy.expect(topic, finding("expired", "loss", 1, 4))  # As far as a leader has shown, in its redirect.
        assert ask.list_offset(app, topic, ask.EARLIEST) == 14
    proxy.expect(topic, finding("expired", "loss", 1, 14))
