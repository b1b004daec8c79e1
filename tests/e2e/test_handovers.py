"""A partition or an offset changes hands, and what was known of the one who had it no longer holds."""

import pytest

from lab import ask
from lab.ask import EARLIEST, LATEST, OFFSET_OUT_OF_RANGE, Member, connect, delivered, fetch, fetch_by_name, list_offset
from lab.guard import left_behind
from lab.proxy import finding
from lab.topic import Topic
from lab.wait import until

pytestmark = pytest.mark.groups


def test_a_member_that_never_fetches_is_stranded_only_while_it_has_the_partition(cluster, proxy):
    """The one that asks again is the last to begin its grace, so its finding shows that both have ended."""
    lost, kept = left_behind(cluster), left_behind(cluster)
    with connect(proxy, lost, "first")[0] as first, connect(proxy, kept, "second")[0] as second:
        for connection, topic in ((first, lost), (second, kept)):
            member = Member(connection, topic)
            assert ask.committed(connection, topic) == 10
            assert list_offset(connection, topic, EARLIEST) == 40
            if topic is kept:
                member.join()
            else:
                member.leave()
        assert ask.committed(second, kept) == 10
        until(lambda: proxy.findings(kept))
        proxy.expect(kept, finding("expired", "loss", 10, 40))
        proxy.expect(lost)


def test_a_commit_that_a_member_may_have_left_by_a_seek_to_the_end_is_no_sure_loss(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    topic.set_commit(topic.name, 0)
    with connect(proxy, topic)[0] as coordinator:
        Member(coordinator, topic)
        assert ask.committed(coordinator, topic) == 0
        with connect(proxy, topic)[0] as first:
            assert (list_offset(first, topic, EARLIEST), list_offset(first, topic, LATEST)) == (0, 10)
            topic.write(10)
            assert delivered(first, topic, 10) == list(range(10, 20))
        topic.write(20)
        topic.delete_below(30)
        with connect(proxy, topic)[0] as second:
            assert delivered(second, topic, list_offset(second, topic, EARLIEST)) == list(range(30, 40))
    proxy.expect(topic, finding("expired", "suspect", 0, 30))


def test_a_refused_member_loses_no_more_once_a_twin_has_been_handed_its_partition(cluster, proxy):
    topic = left_behind(cluster)
    (first, _), (coordinator, _), (second, _) = (connect(proxy, topic) for _ in range(3))
    with first, coordinator, second:
        assert fetch_by_name(first, topic, 10) == OFFSET_OUT_OF_RANGE
        member = Member(coordinator, topic)
        assert ask.committed(coordinator, topic) == 10
        assert delivered(second, topic, 50, 100) == list(range(50, 100))
        member.commit(100)
        topic.delete_below(90)
        assert delivered(second, topic, 100) == []
        proxy.expect(topic, finding("expired", "loss", 10, 40))


def test_a_member_that_starts_over_with_no_commit_has_not_surely_skipped_what_another_read(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with connect(proxy, topic)[0] as first:
        Member(first, topic)
        assert fetch_by_name(first, topic, 20) == OFFSET_OUT_OF_RANGE
        topic.write(30)
        with connect(proxy, topic)[0] as second:
            assert delivered(second, topic, 30) == list(range(30, 40))
        assert ask.committed(first, topic) == -1
        assert delivered(first, topic, list_offset(first, topic, LATEST)) == []
    proxy.expect(topic, finding("reset_skip", "suspect", 20, 40))


def test_an_offset_that_a_tool_sets_in_a_new_topic_was_not_brought_from_the_old(cluster, proxy):
    topic = Topic(cluster)
    topic.write(30)
    group = f"{topic.name}-readers"
    connection, topic_id = connect(proxy, topic, f"consumer-{group}-1")
    with connection:
        member = Member(connection, topic, group)
        assert fetch(connection, topic_id, 0)
        member.leave()
    topic.recreate()
    topic.write(50)
    connection, topic_id = connect(proxy, topic, f"consumer-{group}-1")
    with connection:
        member = Member(connection, topic, group)
        member.commit(0)
        member.leave()
        topic.set_commit(group, 20, through=proxy.bootstrap)
        member.join()
        assert fetch(connection, topic_id, 20)
    proxy.expect(topic, finding("jump", "notice", 0, 20), finding("recreated", "notice", 0, 30))


def test_an_old_commit_is_no_sure_loss_if_the_member_may_have_read_part_of_the_new_topic(cluster, proxy):
    topic = Topic(cluster)
    topic.write(30)
    connection, topic_id = connect(proxy, topic)
    with connection:
        member = Member(connection, topic)
        assert fetch(connection, topic_id, 25)
        topic.recreate()
        topic.write(20)
        member.commit(30)
        member.leave()
    nameless, topic_id = connect(proxy, topic)
    with nameless:
        assert fetch(nameless, topic_id, 10)
    proxy.expect_metric("gapwatch_connections", 0)
    topic.write(20)
    with connect(proxy, topic)[0] as connection:
        Member(connection, topic)
        assert fetch(connection, topic_id, ask.committed(connection, topic))
    proxy.expect(topic, finding("recreated", "suspect", 0, 30))


def test_a_stranded_member_that_resets_to_where_its_connection_stood_has_gone_on(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with connect(proxy, topic)[0] as connection:
        member = Member(connection, topic)
        assert delivered(connection, topic, 0) == list(range(10))
        member.commit(5)
        topic.write(20)
        topic.delete_below(10)
        member.join()
        assert ask.committed(connection, topic) == 5
        assert (list_offset(connection, topic, LATEST), list_offset(connection, topic, EARLIEST)) == (30, 10)
        until(lambda: proxy.findings(topic))
        assert delivered(connection, topic, 10, 30) == list(range(10, 30))
        member.commit(30)
        member.leave()
    topic.delete_below(30)
    with connect(proxy, topic)[0] as connection:
        Member(connection, topic)
        assert delivered(connection, topic, ask.committed(connection, topic)) == []
    proxy.expect(topic, finding("expired", "loss", 5, 10))


def test_a_monitor_that_has_gone_does_not_lend_its_groups_progress_to_a_consumer_of_its_name(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, 10)
    with connect(proxy, topic)[0] as monitor:
        assert ask.committed(monitor, topic) == 10
    proxy.expect_metric("gapwatch_connections", 0)
    with connect(proxy, topic, "member")[0] as reader, connect(proxy, topic)[0] as app:
        member = Member(reader, topic)
        assert delivered(reader, topic, 10, 30) == list(range(10, 30))
        member.commit(30)
        topic.delete_below(40)
        assert fetch_by_name(app, topic, 10) == OFFSET_OUT_OF_RANGE
        assert list_offset(app, topic, EARLIEST) == 40
        proxy.expect(topic, finding("expired", "loss", 10, 40, client_id="app"))


def test_a_rewound_member_that_is_slow_to_fetch_has_not_lost_what_its_group_had_processed(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    with connect(proxy, topic)[0] as earlier:
        member = Member(earlier, topic)
        assert delivered(earlier, topic, 0, 30) == list(range(30))
        member.commit(30)
        member.leave()
    topic.set_commit(topic.name, 10, through=proxy.bootstrap)
    topic.delete_below(20)
    with connect(proxy, topic)[0] as stopped:
        member = Member(stopped, topic)
        assert (ask.committed(stopped, topic), list_offset(stopped, topic, EARLIEST)) == (10, 20)
        member.leave()
    with connect(proxy, topic)[0] as coordinator, connect(proxy, topic)[0] as app:
        Member(coordinator, topic)
        assert (ask.committed(coordinator, topic), list_offset(app, topic, EARLIEST)) == (10, 20)
        until(lambda: proxy.metric("gapwatch_consumer_stranded", topic=topic.name))
        topic.delete_below(40)
        assert fetch_by_name(app, topic, 20) == OFFSET_OUT_OF_RANGE
        assert list_offset(app, topic, EARLIEST) == 40
        proxy.expect(topic, finding("rewind", "notice", 10, 30), finding("expired", "loss", 30, 40))
