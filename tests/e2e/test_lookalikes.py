"""A recreated topic or a follower gives the same answers as a loss. A bare connection sets the order of requests."""

import pytest
from confluent_kafka.admin import ResourceType

from lab import raw
from lab.ask import (
    EARLIEST,
    LATEST,
    OFFSET_OUT_OF_RANGE,
    Member,
    connect,
    delivered,
    diverging_end,
    diverging_end_by_name,
    epoch_end,
    fetch,
    fetch_by_name,
    list_offset,
)
from lab.guard import reassign
from lab.proxy import finding, watch
from lab.topic import Topic
from lab.wait import until

pytestmark = pytest.mark.log


def test_an_epoch_that_ends_early_in_a_new_topic_is_no_truncation(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    connection, old_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, old_id, 0)
        topic.recreate()
        topic.write(20)
        assert epoch_end(connection, topic, 0) == 20
        proxy.expect(topic, finding("truncated", "suspect", 20, 50))
        fetch(connection, connection.metadata(topic.name)[1], 20)
    proxy.expect(topic, finding("recreated", "loss", 0, 20))


@pytest.mark.parametrize("sent_back_by", ["OffsetForLeaderEpoch", "a diverging epoch"])
def test_an_offset_that_the_new_topic_sent_it_back_to_before_its_id_passed_is_kept(cluster, proxy, sent_back_by):
    topic = Topic(cluster)
    topic.write(50)
    connection, old_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, old_id, 30)
        topic.recreate()
        topic.write(20)
        if sent_back_by == "OffsetForLeaderEpoch":
            assert epoch_end(connection, topic, 0) == 20
        else:
            assert diverging_end_by_name(connection, topic, 50, 0) == 20
        topic.write(5)
        assert fetch(connection, connection.metadata(topic.name)[1], 20)
    proxy.expect(topic, finding("recreated", "loss", 0, 20))


def test_a_member_that_may_have_read_the_new_topic_is_only_suspected_of_keeping_its_offset(cluster):
    """The member has read all of the new topic, on a connection that showed no group."""
    topic = Topic(cluster)
    topic.write(20)
    topic.set_commit(topic.name, 10)
    with watch(cluster) as proxy:
        coordinator, old_id = connect(proxy, topic, "app")
        with coordinator:
            Member(coordinator, topic)
            assert fetch(coordinator, old_id, 10)
            topic.recreate()
            topic.write(20)
            for client_id in ("app", "second", "third"):
                connection, new_id = connect(proxy, topic, client_id)
                with connection:
                    assert fetch(connection, new_id, 0)
            topic.write(10)
            assert fetch(coordinator, new_id, 20)
        proxy.expect(topic, finding("recreated", "suspect", 0, 20, group=topic.name, doubts=["identity"]))


def test_a_refusal_by_a_new_topic_that_then_grows_is_not_unreachable(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    connection, _ = connect(proxy, topic)
    with connection:
        assert fetch_by_name(connection, topic, 0) == 0
        topic.recreate()
        topic.write(5)
        assert fetch_by_name(connection, topic, 10) == OFFSET_OUT_OF_RANGE
        topic.write(25)
        assert list_offset(connection, topic, EARLIEST) == 0
        assert fetch_by_name(connection, topic, 0) == 0
    proxy.expect(topic)


def test_the_last_few_records_of_a_new_topic_are_no_offset_that_was_kept(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    connection, topic_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, topic_id, 0)
        assert not fetch(connection, topic_id, 50)
    topic.recreate()
    topic.write(30)
    connection, topic_id = connect(proxy, topic)
    with connection:
        assert fetch(connection, topic_id, list_offset(connection, topic, LATEST) - 10)
    proxy.expect(topic, finding("recreated", "suspect", 0, 20))


def test_a_run_by_name_that_began_after_the_old_id_last_passed_may_be_of_the_new_topic(cluster, proxy):
    topic = Topic(cluster)
    connection, _ = connect(proxy, topic)
    topic.recreate()
    topic.write(50)
    with connection:
        assert fetch_by_name(connection, topic, 0) == 0
        connection.metadata(topic.name)
        assert fetch_by_name(connection, topic, 10) == 0
    proxy.expect(topic, finding("recreated", "suspect", 0, 10))


def test_such_a_run_may_be_of_the_new_topic_although_it_has_ended(cluster, proxy):
    topic = Topic(cluster)
    connection, _ = connect(proxy, topic)
    topic.recreate()
    topic.write(50)
    with connection:
        assert fetch_by_name(connection, topic, 0) == 0
    proxy.expect_metric("gapwatch_connections", 0)
    connection, _ = connect(proxy, topic)
    with connection:
        assert fetch_by_name(connection, topic, 10) == 0
    proxy.expect(topic, finding("recreated", "suspect", 0, 10))


def test_records_from_before_the_old_id_passed_are_of_the_old_topic(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    connection, _ = connect(proxy, topic)
    with connection:
        assert fetch_by_name(connection, topic, 0) == 0
    proxy.expect_metric("gapwatch_connections", 0)
    topic.recreate()
    topic.write(50)
    connection, _ = connect(proxy, topic)
    with connection:
        assert fetch_by_name(connection, topic, 10) == 0
    proxy.expect(topic, finding("recreated", "loss", 0, 10))


def test_the_last_few_may_begin_just_where_the_same_tail_stood_in_the_old_topic(cluster, proxy):
    topic = Topic(cluster)
    for end in (50, 60):
        topic.write(end)
        connection, topic_id = connect(proxy, topic)
        with connection:
            assert fetch(connection, topic_id, list_offset(connection, topic, LATEST) - 10)
        if end == 50:
            topic.recreate()
    proxy.expect(topic, finding("recreated", "suspect", 0, 50))


def test_a_tail_that_was_stranded_may_want_only_the_last_few_each_time_it_starts_again(cluster, proxy):
    topic = Topic(cluster)
    topic.write(15)
    with connect(proxy, topic)[0] as tail:
        assert delivered(tail, topic, 10) == list(range(10, 15))
        topic.write(2)
        topic.delete_below(17)
        assert fetch_by_name(tail, topic, 15) == OFFSET_OUT_OF_RANGE
        assert list_offset(tail, topic, EARLIEST) == 17
    for written in (1, 4):
        proxy.expect_metric("gapwatch_connections", 0)
        topic.write(written)
        with connect(proxy, topic)[0] as again:
            assert fetch_by_name(again, topic, list_offset(again, topic, LATEST) - 11) == OFFSET_OUT_OF_RANGE
    proxy.expect(topic, finding("expired", "suspect", 7, 15), finding("expired", "suspect", 11, 15),
                 finding("expired", "loss", 15, 17))


def test_a_twin_that_starts_at_the_end_is_not_the_reset_of_a_reader_that_has_gone(cluster, proxy):
    topic = Topic(cluster)
    topic.write(100)
    topic.delete_below(40)
    gone, _ = connect(proxy, topic)
    with gone:
        assert fetch_by_name(gone, topic, 0) == OFFSET_OUT_OF_RANGE
    proxy.expect_metric("gapwatch_connections", 0)
    twin, _ = connect(proxy, topic)
    with twin:
        assert fetch_by_name(twin, topic, list_offset(twin, topic, LATEST)) == 0
    proxy.expect(topic, finding("expired", "suspect", 0, 40), finding("reset_skip", "suspect", 40, 100))


def test_a_run_by_name_that_the_old_id_has_followed_is_of_the_old_topic(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    connection, _ = connect(proxy, topic)
    with connection:
        assert fetch_by_name(connection, topic, 0) == 0
        connection.metadata(topic.name)
        topic.recreate()
        topic.write(50)
        connection.metadata(topic.name)
        assert fetch_by_name(connection, topic, 10) == 0
    proxy.expect(topic, finding("recreated", "loss", 0, 10))


def test_an_epoch_that_ends_early_at_a_lagging_follower_is_no_truncation(shared_cluster):
    cluster = shared_cluster(brokers=2, trace=True)
    # A throttled replica that is out of sync still copies one batch of this size every ten seconds or so.
    topic = Topic(cluster, {"follower.replication.throttled.replicas": "*"})
    topic.write(50, batch=1, size=600_000)
    topic.named("2").configure({"follower.replication.throttled.rate": "1"}, ResourceType.BROKER)
    with watch(cluster) as proxy:
        with raw.Connection(proxy.port, "mirror") as bootstrap:
            _, topic_id = bootstrap.metadata(topic.name)
        with raw.Connection(proxy.port + 2, "mirror") as leader, raw.Connection(proxy.port + 3, "mirror") as follower:
            assert fetch(leader, topic_id, 49)
            reassign(cluster, topic, 1, 2)
            assert 0 < until(lambda: diverging_end(follower, topic_id, 50, 0)) < 49
            assert diverging_end(leader, topic_id, 50, 0) is None
        proxy.expect(topic)
