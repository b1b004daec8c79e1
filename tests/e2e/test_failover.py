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


def with_follower_ahead(cluster, name=""):
    """Broker 2 leads and has [4, 24). Broker 3 follows, and its own retention has left it [14, 24)."""
    size = 900_000
    topic = Topic(cluster, replicas=[[2]], name=name)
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


def elect_uncleanly(topic, node):
    partition = [TopicPartition(topic.name, 0)]
    until(lambda: topic.admin.elect_leaders(ElectionType.UNCLEAN, partition).result() and topic.state().leader == node)


def coordinator_of(topic):
    """Of the topic's own group."""
    return until(lambda: topic.admin.describe_consumer_groups([topic.name])[topic.name].result()).coordinator.id


def show_metadata(proxy, topic):
    """It opens the proxy's ports for the brokers that are up."""
    with raw.Connection(proxy.port) as bootstrap:
        bootstrap.metadata(topic.name)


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
        elect_uncleanly(topic, 3)
        topic.write(50)
        assert live.read(50) == [(80 + n, 100 + n) for n in range(50)]
        assert not live.errors
    proxy.expect(topic, finding("truncated", "loss", 80, 100, client_id="live"))


@pytest.mark.log
def test_a_consumer_that_restarts_below_where_it_stood_is_told_of_a_cut_by_a_diverging_epoch(cluster, proxy):
    topic = replicated(cluster, {"min.insync.replicas": "1"})
    topic.write(10)
    cluster.stop(3)
    until(lambda: topic.state().isrs == [2])
    cluster.stop(2)
    cluster.start(2)
    until(lambda: topic.state().leader == 2)
    topic.write(20)
    with raw.Connection(proxy.port) as bootstrap:
        _, topic_id = bootstrap.metadata(topic.name)
    with connect(proxy, 2, "app") as leader:
        epoch = int.from_bytes(ask.fetch(leader, topic_id, 10)[12:16], "big")
    assert epoch > 0
    cluster.stop(2)
    cluster.start(3)
    elect_uncleanly(topic, 3)
    show_metadata(proxy, topic)
    with connect(proxy, 3, "app") as leader:
        assert until(lambda: ask.diverging_end(leader, topic_id, 25, epoch)) == 10
    proxy.expect(topic, finding("truncated", "loss", 10, 30))


@pytest.mark.log
def test_a_diverging_epoch_that_a_stale_commit_names_takes_back_nothing_of_a_later_one(cluster, proxy):
    topic = replicated(cluster, {"min.insync.replicas": "1"})
    topic.write(10)
    cluster.stop(3)
    until(lambda: topic.state().isrs == [2])
    topic.write(10)
    show_metadata(proxy, topic)
    with connect(proxy, 2, "app") as app:
        assert ask.delivered(app, topic, 0, 20) == list(range(20))
    cluster.stop(2)
    cluster.start(3)
    elect_uncleanly(topic, 3)
    topic.write(30)
    show_metadata(proxy, topic)
    for _ in range(2):
        with connect(proxy, 3, "app") as app:
            assert ask.diverging_end_by_name(app, topic, 20, 0) == 10
            assert ask.delivered(app, topic, 10, 40) == list(range(10, 40))
    proxy.expect(topic, finding("truncated", "loss", 10, 20))


@pytest.mark.log
def test_an_earlier_cut_that_shows_late_takes_nothing_from_one_that_began_after_it(cluster, proxy):
    topic = replicated(cluster, {"min.insync.replicas": "1"})
    topic.write(10)
    for leader, follower, client_id, start, end in ((2, 3, "old", 10, 30), (3, 2, "late", 30, 40)):
        cluster.stop(follower)
        until(lambda leader=leader: topic.state().isrs == [leader])
        topic.write(end - start)
        show_metadata(proxy, topic)
        with connect(proxy, leader, client_id) as reader:
            assert ask.delivered(reader, topic, start, end) == list(range(start, end))
        cluster.stop(leader)
        cluster.start(follower)
        elect_uncleanly(topic, follower)
        topic.write(end - start)
        cluster.start(leader)
        until(lambda: len(topic.state().isrs) == 2)
    show_metadata(proxy, topic)
    with connect(proxy, 2, "other") as other, connect(proxy, 2, "old") as old:
        assert ask.delivered(other, topic, 30, 40) == list(range(30, 40))
        assert ask.epoch_end(old, topic, 0) == 10
    proxy.expect(topic, finding("truncated", "loss", 10, 30, client_id="old"),
                 finding("truncated", "loss", 30, 40, client_id="late"))


@pytest.mark.log
def test_a_member_that_is_sent_to_a_follower_with_its_commit_is_judged_by_its_answer(cluster, proxy):
    """The other member's grace begins later, so its finding shows that both have ended."""
    topic, control = replicated(cluster), replicated(cluster)
    for each in (topic, control):
        each.write(30)
        each.set_commit(each.name, 10)
    with raw.Connection(proxy.port) as bootstrap:
        _, topic_id = bootstrap.metadata(topic.name)
    with (connect(proxy, coordinator_of(topic), "app") as coordinator, connect(proxy, 2, "app") as app,
          connect(proxy, coordinator_of(control), "other") as other, connect(proxy, 2, "monitor") as monitor):
        body = raw.fetch_body(topic_id, {0: 10}, rack="rack-3")
        with raw.Connection(cluster.port(2)) as direct:
            until(lambda: not raw.records(direct.call(raw.FETCH, 16, body)))
        for connection, each in ((coordinator, topic), (other, control)):
            ask.Member(connection, each)
            assert ask.committed(connection, each) == 10
        assert not raw.records(app.call(raw.FETCH, 16, body))
        for each in (topic, control):
            each.delete_below(20)
            assert ask.list_offset(monitor, each, ask.EARLIEST) == 20
        until(lambda: proxy.findings(control))
        proxy.expect(topic)
        assert ask.fetch_by_name(app, topic, 10) == ask.OFFSET_OUT_OF_RANGE
        proxy.expect(topic, finding("expired", "loss", 10, 20))


@pytest.mark.log
def test_what_an_election_has_cut_off_is_no_unread_tail_when_the_topic_is_recreated(cluster, proxy):
    topic = replicated(cluster, {"min.insync.replicas": "1"})
    topic.write(10)
    cluster.stop(3)
    until(lambda: topic.state().isrs == [2])
    topic.write(40)
    show_metadata(proxy, topic)
    with connect(proxy, 2, "app") as app:
        assert ask.delivered(app, topic, 0, 20) == list(range(20))
    cluster.stop(2)
    cluster.start(3)
    elect_uncleanly(topic, 3)
    assert topic.end() == 10
    show_metadata(proxy, topic)
    with connect(proxy, 3, "app") as app:
        assert ask.epoch_end(app, topic, 0) == 10
        topic.recreate()
        topic.write(25)
        assert ask.fetch(app, app.metadata(topic.name)[1], 10)
    proxy.expect(topic, finding("truncated", "loss", 10, 20), finding("recreated", "loss", 0, 10))


@pytest.mark.log
def test_a_refusal_where_the_leader_sent_a_commit_back_to_is_no_guess_at_the_oldest(cluster, proxy):
    topic = replicated(cluster, {"min.insync.replicas": "1"})
    topic.write(30)
    cluster.stop(3)
    until(lambda: topic.state().isrs == [2])
    topic.write(5)
    topic.set_commit(topic.name, 35)
    cluster.stop(2)
    cluster.start(3)
    elect_uncleanly(topic, 3)
    topic.write(5)
    show_metadata(proxy, topic)
    with connect(proxy, coordinator_of(topic), "app") as coordinator, connect(proxy, 3, "app") as app:
        ask.Member(coordinator, topic)
        assert ask.list_offset(app, topic, ask.LATEST) == 35
        assert ask.committed(coordinator, topic) == 35
        assert ask.epoch_end(app, topic, 0) == 30
        topic.write(45)
        topic.delete_below(70)
        assert ask.fetch_by_name(app, topic, 30) == ask.OFFSET_OUT_OF_RANGE
        assert ask.delivered(app, topic, ask.list_offset(app, topic, ask.EARLIEST), 80) == list(range(70, 80))
    proxy.expect(topic, finding("expired", "loss", 30, 70, group=topic.name))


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
@pytest.mark.parametrize("order", ["served, refused", "refused, served"])
def test_a_followers_log_start_is_not_the_leaders_although_no_metadata_has_told_them_apart(cluster, proxy, order):
    topic = with_follower_ahead(cluster)
    show_metadata(proxy, topic)
    proxy.stop()  # It keeps its routes, and forgets who leads.
    proxy.start()
    with connect(proxy, 3, "other") as follower, connect(proxy, 2, "app") as leader:
        for step in order.split(", "):
            if step == "served":
                assert ask.fetch_by_name(follower, topic, 24) == 0
            else:
                assert ask.fetch_by_name(leader, topic, 1) == ask.OFFSET_OUT_OF_RANGE
        assert ask.delivered(leader, topic, ask.list_offset(leader, topic, ask.EARLIEST), 14) == list(range(4, 14))
    proxy.expect(topic, finding("expired", "loss", 1, 4))


@pytest.mark.log
def test_the_only_broker_that_is_seen_to_serve_may_be_a_follower_whose_redirect_passed_unseen(cluster, proxy):
    topic = with_follower_ahead(cluster)
    for tracking in (False, True):
        proxy.post("/api/v1/switches", {"tracking": tracking})
        proxy.get("/api/v1/status")  # The ledger answers this after it has seen the switch.
        if not tracking:
            show_metadata(proxy, topic)
    with connect(proxy, 3, "other") as other, connect(proxy, 3, "app") as follower, connect(proxy, 2, "app") as leader:
        assert ask.fetch_by_name(other, topic, 24) == 0
        assert ask.fetch_by_name(follower, topic, 1) == ask.OFFSET_OUT_OF_RANGE
        assert ask.fetch_by_name(leader, topic, 1) == ask.OFFSET_OUT_OF_RANGE
        assert ask.delivered(leader, topic, ask.list_offset(leader, topic, ask.EARLIEST), 14) == list(range(4, 14))
    proxy.expect(topic, finding("expired", "loss", 1, 4))


@pytest.mark.log
def test_a_log_start_that_is_lower_at_another_broker_does_not_show_which_topic_was_read(cluster, proxy):
    """The old topic's leader follows in the new one, and all that the consumer reads is of the new one."""
    old = Topic(cluster, replicas=[[3]])
    show_metadata(proxy, old)
    old.delete()
    topic = with_follower_ahead(cluster, old.name)
    with connect(proxy, 3, "app") as follower:
        assert ask.delivered(follower, topic, 14) == [14]
    show_metadata(proxy, topic)
    with connect(proxy, 2, "app") as leader:
        assert ask.delivered(leader, topic, 15) == [15]
    proxy.expect(topic, finding("recreated", "suspect", 4, 15))


@pytest.mark.log
def test_an_answer_from_either_topic_is_the_consumers_although_it_stays_connected_to_the_old_leader(cluster, proxy):
    """It begins the new topic at its end, with a Fetch that is still waiting when the new id passes."""
    old = Topic(cluster, replicas=[[3]])
    old.write(20)
    show_metadata(proxy, old)
    with connect(proxy, 3, "app") as old_leader, connect(proxy, 2, "app") as leader:
        assert ask.delivered(old_leader, old, 0, 20) == list(range(20))
        show_metadata(proxy, old)
        old.delete()
        topic = Topic(cluster, replicas=[[2]], name=old.name)
        topic.write(6)
        ask.send_fetch_by_name(leader, topic, 6, wait_ms=600_000)
        proxy.expect_metric("gapwatch_requests_total", 3, api="Fetch")
        show_metadata(proxy, topic)
        topic.write(4, batch=2)
        assert ask.batch_in(leader.receive(), topic) == range(6, 8)
        assert ask.delivered(leader, topic, 8) == [8, 9]
    proxy.expect(topic, finding("recreated", "suspect", 0, 8))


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
