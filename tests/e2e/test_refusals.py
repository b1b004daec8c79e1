"""A refusal that nobody follows with a question about the log start."""


import pytest
from confluent_kafka import TopicPartition

from lab.steps import commit, crash_three_times, group_reads, member, take, write
from lab.topic import Topic
from lab.verdicts import reported

pytestmark = pytest.mark.groups


def test_a_group_that_crashes_on_each_refusal_has_lost_records(cluster, proxy):
    topic = Topic(cluster)
    group_reads(proxy, topic, 10)
    write(proxy, topic, 90)
    topic.delete_below(40)
    write(proxy, topic, 1)
    crash_three_times(proxy, topic)
    assert reported(proxy, topic, 10, 40, ["loss"], "expired")["group"] == topic.name


def test_a_refusal_is_a_finding_even_if_nothing_shows_the_log_start(cluster, proxy):
    topic = Topic(cluster)
    group_reads(proxy, topic, 10)
    topic.write(90)
    topic.delete_below(40)
    crash_three_times(proxy, topic)
    reported(proxy, topic, 10, None)
    assert all(figure <= 0 for figure in proxy.series("gapwatch_group_headroom_offsets", topic=topic.name))


def test_answers_to_producers_move_the_figures_of_a_partition_that_nobody_fetches(cluster, proxy):
    topic = Topic(cluster, replicas=[[1]] * 2)
    write(proxy, topic, 10, partition=1)
    with member(proxy, topic) as consumer:
        take(consumer, 10)
        commit(consumer, topic, 10, [1])
        consumer.pause([TopicPartition(topic.name, 1)])
        proxy.await_more_fetches()
        write(proxy, topic, 89, partition=1)
        topic.delete_below(40, 1)
        write(proxy, topic, 1, partition=1)
        proxy.expect_metric("gapwatch_group_lag_records", 90, topic=topic.name, partition="1")
        proxy.expect_metric("gapwatch_group_headroom_offsets", -30, topic=topic.name, partition="1")
