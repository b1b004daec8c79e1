"""Consumer groups in nine client families, commits made from outside, and memory across restarts."""

import signal

import pytest
from confluent_kafka import OFFSET_END, Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions

from lab import clients
from lab.proxy import finding
from lab.topic import Reader, Topic
from lab.wait import PATIENCE, until

pytestmark = pytest.mark.groups
every_family = pytest.mark.parametrize("family", clients.FAMILIES)


def offsets(read):
    return [offset for _, offset, _ in read.records]


def consume(proxy, topic, family="librdkafka", *, count):
    """The offsets that one run of the topic's own group receives."""
    return offsets(clients.consume(family, proxy.bootstrap, topic.name, topic.name, count=count))


def goes_to_the_end(proxy, topic, family="librdkafka", reset="latest"):
    """Runs the topic's own group until it fetches at the end of the log. It must receive nothing on the way."""
    with clients.start(family, proxy.bootstrap, topic.name, topic.name, reset=reset) as running:
        running.await_assigned()
        proxy.await_headroom(topic, topic.end() - topic.start())
        assert offsets(running.stop()) == []


def stopped_at(offset, cluster, proxy, family="librdkafka"):
    """A topic of 100 records whose group read the first `offset`, before the rest were written."""
    topic = Topic(cluster)
    topic.write(offset)
    assert consume(proxy, topic, family, count=offset) == list(range(offset))
    topic.write(100 - offset)
    return topic


@every_family
def test_transactions_leave_no_finding_and_no_lag(cluster, proxy, family):
    topic = Topic(cluster)
    for first in (0, 6):
        topic.transaction(5)
        with clients.start(family, proxy.bootstrap, topic.name, topic.name) as running:
            running.await_that(lambda read, last=first + 4: last in offsets(read))
            # kafka-go hands markers to the application.
            assert set(offsets(running.stop())) - {5, 11} == set(range(first, first + 5))
    proxy.expect(topic)
    proxy.expect_metric("gapwatch_group_lag_records", 0, group=topic.name)


@every_family
@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_a_commit_below_the_log_start_is_loss(cluster, proxy, family, reset):
    topic = stopped_at(10, cluster, proxy, family)
    topic.delete_below(40)
    skips = reset == "latest" and family != "kafka-go"  # kafka-go goes to the log start whatever it is told.
    if skips:
        goes_to_the_end(proxy, topic, family)
    else:
        read = clients.consume(family, proxy.bootstrap, topic.name, topic.name, reset=reset, count=60)
        assert offsets(read) == list(range(40, 100))
    proxy.expect(topic, finding("expired", "loss", 10, 40, group=topic.name),
                 *[finding("reset_skip", "loss", 40, 100, group=topic.name)] * skips)


@every_family
def test_a_deletion_under_a_running_group_is_loss(cluster, proxy, family):
    topic = Topic(cluster)
    topic.write(10)
    topic.set_commit(topic.name, 0)
    skips = family not in ("franz-go", "kafka-go")  # These go on from the log start whatever they are told.
    with clients.start(family, proxy.bootstrap, topic.name, topic.name, reset="latest") as running:
        running.await_records(10)
        running.process.send_signal(signal.SIGSTOP)
        topic.write(1)  # It answers the Fetch in flight, if there is one.
        topic.write(89)
        topic.delete_below(40)
        running.process.send_signal(signal.SIGCONT)
        proxy.await_headroom(topic, 60)
        running.await_that(lambda read: skips or 99 in offsets(read))
        received = offsets(running.stop())
    reached = 11 if 10 in received else 10
    assert received == [*range(reached), *([] if skips else range(40, 100))]
    proxy.expect(topic, finding("expired", "loss", reached, 40, group=topic.name),
                 *[finding("reset_skip", "loss", 40, 100, group=topic.name)] * skips)


@pytest.mark.parametrize("family", ["java", "java-848", "sarama"])
def test_partitions_that_change_hands_are_healthy(cluster, proxy, family):
    topic = Topic(cluster, replicas=[[1]] * 4)

    def write():
        for partition in range(4):
            topic.write(20, partition=partition)

    def join():
        return clients.start(family, proxy.bootstrap, topic.name, topic.name, client_id="app")

    with join() as stays:
        write()
        stays.await_records(80)
        with join() as visits:
            visits.await_assigned()
            write()
            visits.await_that(lambda read: 39 in offsets(read))
            visited = set(visits.stop().records)
        write()
        stays.await_that(lambda read: len(visited.union(read.records)) == 240)
        stays.stop()
    proxy.expect(topic)


def test_two_groups_with_the_default_client_id_are_told_apart(cluster, proxy):
    topic = stopped_at(10, cluster, proxy)
    healthy = clients.start("librdkafka", proxy.bootstrap, topic.name, f"{topic.name}-healthy", count=101)
    healthy.await_records(100)
    topic.delete_below(40)
    assert consume(proxy, topic, count=60) == list(range(40, 100))
    topic.write(1)
    assert len(healthy.finish().records) == 101
    proxy.expect(topic, finding("expired", "loss", 10, 40, client_id="rdkafka", group=topic.name))


def test_a_new_group_that_starts_at_the_end_is_healthy(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    goes_to_the_end(proxy, topic)
    proxy.expect(topic)


def test_a_commit_that_vanished_skips_the_backlog(cluster, proxy):
    topic = stopped_at(10, cluster, proxy)
    until(lambda: topic.admin.delete_consumer_groups([topic.name])[topic.name].result() is None)
    goes_to_the_end(proxy, topic)
    proxy.expect(topic, finding("reset_skip", "suspect", 10, 100, group=topic.name, recoverable=True))


def test_a_partition_added_under_a_group_that_starts_at_the_end(cluster, proxy):
    topic = Topic(cluster)
    settings = {"bootstrap.servers": proxy.bootstrap, "group.id": topic.name, "log_level": 0,
                "auto.offset.reset": "latest", "topic.metadata.refresh.interval.ms": 500}
    with Consumer(settings) as member:
        member.subscribe([topic.name])
        until(lambda: member.poll(0.1) is None and member.assignment())
        topic.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result()
        until(lambda: topic.end(1) == 0)
        topic.write(20, partition=1)
        until(lambda: member.poll(0.1) is None and len(member.assignment()) == 2)
        proxy.await_headroom(topic, 20, partition="1")
        assert member.poll(0) is None
    proxy.expect(topic, finding("reset_skip", "loss", 0, 20, partition=1, group=topic.name))


def test_a_lag_monitor_beside_an_unrelated_tail_is_healthy(cluster, proxy):
    topic = stopped_at(10, cluster, proxy)
    topic.delete_below(40)
    partition = TopicPartition(topic.name, 0)
    with Consumer({"bootstrap.servers": proxy.bootstrap, "group.id": topic.name, "log_level": 0}) as monitor:
        assert monitor.committed([partition], PATIENCE)[0].offset == 10
        assert monitor.get_watermark_offsets(partition, PATIENCE) == (40, 100)
        with Reader(proxy.bootstrap, topic, OFFSET_END, client_id="rdkafka") as tail:
            assert tail.offsets() == []
    proxy.expect(topic)


def test_a_rewind_names_who_did_it(cluster, proxy):
    topic = stopped_at(60, cluster, proxy)
    mirror = "a->b|checkpoint-target-admin"
    topic.set_commit(topic.name, 20, through=proxy.bootstrap, client_id=mirror)
    assert consume(proxy, topic, count=80) == list(range(20, 100))
    proxy.expect(topic, finding("rewind", "notice", 20, 60, group=topic.name, client_id=mirror))


def test_a_rewind_below_the_log_start_loses_only_what_the_group_had_not_read(cluster, proxy):
    topic = stopped_at(60, cluster, proxy)
    topic.delete_below(30)
    topic.set_commit(topic.name, 20, through=proxy.bootstrap)
    goes_to_the_end(proxy, topic)
    proxy.expect(topic, finding("rewind", "notice", 20, 60), finding("reset_skip", "loss", 60, 100, group=topic.name))


def test_an_operator_who_skips_the_backlog_pages_nobody(cluster, proxy):
    topic = stopped_at(10, cluster, proxy)
    topic.set_commit(topic.name, 100, through=proxy.bootstrap, client_id="operator")
    goes_to_the_end(proxy, topic, reset="earliest")
    proxy.expect(topic, finding("jump", "notice", 10, 100, group=topic.name, client_id="operator"))


def test_a_stopped_group_is_warned_about_before_and_after(cluster, proxy):
    topic = stopped_at(50, cluster, proxy)
    for start, headroom in ((40, 10), (70, -20)):
        topic.delete_below(start)
        with Reader(proxy.bootstrap, topic, 99, client_id="other") as other:
            assert other.offsets(1) == [99]
        proxy.expect_metric("gapwatch_group_headroom_offsets", headroom, group=topic.name)


def test_a_group_whose_fetches_go_round_the_proxy_is_unobserved(cluster, proxy):
    topic = Topic(cluster)
    settings = {"bootstrap.servers": proxy.bootstrap, "group.id": topic.name, "enable.auto.commit": False}

    def join_without_fetching(member, partitions):
        member.assign([])

    def advance():
        topic.write(10)
        member.commit(offsets=[TopicPartition(topic.name, 0, topic.end())], asynchronous=False)
        return proxy.metric("gapwatch_unobserved_total", reason="bypass")

    with Consumer(settings | {"log_level": 0}) as member:
        member.subscribe([topic.name], on_assign=join_without_fetching)
        until(lambda: member.poll(0.1) is None and member.memberid())
        member.poll(1)
        until(advance)
    proxy.expect(topic)


def test_findings_outlive_a_kill(cluster, proxy):
    topic = stopped_at(10, cluster, proxy)
    topic.delete_below(40)
    consume(proxy, topic, count=60)
    proxy.expect(topic, finding("expired", "loss", 10, 40))
    before = proxy.findings(topic)
    proxy.stop(kill=True)
    proxy.start()
    assert proxy.findings(topic) == before


def test_a_recreation_while_the_proxy_was_down_is_found(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert len(reader.offsets()) == 50
    proxy.stop()
    topic.recreate()
    topic.write(80)
    proxy.start()
    with Reader(proxy.bootstrap, topic, 50) as reader:
        assert reader.offsets(30) == list(range(50, 80))
    proxy.expect(topic, finding("recreated", "loss", 0, 50))


def test_a_marker_is_remembered_across_a_restart(cluster, proxy):
    topic = Topic(cluster)
    topic.transaction(5)
    with Reader(proxy.bootstrap, topic, 0) as reader:
        assert len(reader.offsets()) == 5
    proxy.stop()
    topic.transaction(5)
    topic.delete_below(6)
    proxy.start()
    with Reader(proxy.bootstrap, topic, 5) as reader:
        assert reader.offsets(5) == list(range(6, 11))
    proxy.expect(topic)


@pytest.mark.parametrize("family", ["java", "franz-go"])
def test_a_fetch_session_rides_out_kills_of_the_proxy(cluster, proxy, family):
    topic = Topic(cluster, replicas=[[1]] * 2)
    running = clients.start(family, proxy.bootstrap, topic.name, topic.name)
    for turn in range(4):
        topic.write(20, partition=turn % 2)
        running.await_that(lambda read, written=20 * turn + 20: len(set(read.records)) == written)
        if turn < 3:
            proxy.stop(kill=True)
            proxy.start()
    running.stop()
    proxy.expect(topic)
