"""Skips that keep their verdict and their whole range, whatever else has happened to the partition."""


import pytest
from confluent_kafka.admin import NewPartitions

from lab import ask, clients
from lab.steps import (
    commit,
    group_reads,
    member,
    offsets,
    settle_at,
    take,
    write,
)
from lab.topic import Topic, trimmed
from lab.verdicts import ANY, reported
from lab.wait import until

pytestmark = pytest.mark.groups


def test_an_old_abort_does_not_keep_a_later_loss_from_paging(cluster, proxy):
    topic = Topic(cluster)
    topic.transaction(100)
    topic.transaction(1, commit=False)
    topic.transaction(100)
    with member(proxy, topic) as consumer:
        take(consumer, 200)
        commit(consumer, topic, 204)
    topic.transaction(5000)
    topic.transaction(10)
    topic.delete_below(5205)
    with member(proxy, topic) as consumer:
        assert offsets(consumer, 10)[0] == 5205
    reported(proxy, topic, 204, 5205, ["loss"], "expired")


def test_a_skip_on_six_partitions_names_all_six(cluster, proxy):
    topic = Topic(cluster, replicas=[[1]] * 6)
    for start in (0, 10):
        with member(proxy, topic, reset="latest") as consumer:
            for partition in range(6):
                settle_at(proxy, consumer, topic, start, partition)
        for partition in range(6):
            write(proxy, topic, 10, partition=partition)
    reported(proxy, topic, 0, 10)
    assert sorted(found["partition"] for found in proxy.findings(topic)) == list(range(6))


def test_a_jump_over_deleted_records_is_not_recoverable(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    with ask.connect(proxy, topic)[0] as connection:
        assert ask.delivered(connection, topic, 0) == list(range(10))
        topic.delete_below(50)
        assert ask.delivered(connection, topic, 50) == list(range(50, 60))
    assert not reported(proxy, topic, 10, 50)["recoverable"]


def test_other_clients_questions_do_not_weaken_a_loss(cluster, proxy):
    """The member compares its commit with the log's bounds, as sarama does, and goes to the end."""
    topic = trimmed(cluster)
    topic.set_commit(topic.name, 10)
    connection, topic_id = ask.connect(proxy, topic)
    with connection:
        ask.Member(connection, topic)
        assert ask.committed(connection, topic) == 10
        assert [ask.list_offset(connection, topic, end) for end in (ask.LATEST, ask.EARLIEST)] == [100, 40]
        for serial in range(100):
            with ask.connect(proxy, topic, f"monitor-{serial}")[0] as monitor:
                assert [ask.list_offset(monitor, topic, end) for end in (ask.LATEST, ask.EARLIEST)] == [100, 40]
        ask.fetch(connection, topic_id, 100)
        reported(proxy, topic, 10, 40, ["loss"], "expired")
        reported(proxy, topic, 40, 100, ["loss"], "reset_skip")


def test_a_commit_that_was_moved_forward_out_of_sight(cluster, proxy):
    topic = Topic(cluster)
    group_reads(proxy, topic, 10)
    write(proxy, topic, 190)
    topic.set_commit(topic.name, 150)
    with member(proxy, topic) as consumer:
        assert offsets(consumer, 50) == list(range(150, 200))
    reported(proxy, topic, 10, 150, ANY)


def test_a_partition_that_a_group_first_meets_after_a_restart(cluster, proxy):
    topic = Topic(cluster)
    with clients.start("sarama", proxy.bootstrap, topic.name, topic.name, reset="latest") as first:
        proxy.await_headroom(topic, 0)
        write(proxy, topic, 5)
        first.await_records(5)
        topic.admin.create_partitions([NewPartitions(topic.name, 2)])[topic.name].result()
        until(lambda: topic.end(1) == 0)
        write(proxy, topic, 20, partition=1)
        assert len(first.stop().records) == 5
    with clients.start("sarama", proxy.bootstrap, topic.name, topic.name, reset="latest") as second:
        proxy.await_headroom(topic, 20, partition="1")
        assert second.stop().records == []
    reported(proxy, topic, 0, 20)
