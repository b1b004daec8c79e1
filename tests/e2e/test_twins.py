"""Twins share a host and a client id. What one of them does must not be put down to the other."""

import pytest
from confluent_kafka import OFFSET_STORED

from lab import ask, raw
from lab.ask import EARLIEST, LATEST, OFFSET_OUT_OF_RANGE, Member, connect, delivered, fetch_by_name, list_offset
from lab.guard import left_behind
from lab.proxy import finding, watch
from lab.topic import Reader, Topic, WaitingMember, trimmed
from lab.wait import until

pytestmark = pytest.mark.groups

# All that `left_behind` and `trimmed` leave in the log.
KEPT = list(range(40, 100))


def bounds(connection, topic):
    return list_offset(connection, topic, EARLIEST), list_offset(connection, topic, LATEST)


def expect_no_paged_skip(proxy, topic):
    """The member lost what had expired and read the rest, so the twin's start at the end is at most a suspect."""
    until(lambda: any(found["verdict"] == "loss" for found in proxy.findings(topic)))
    found = proxy.findings(topic) + proxy.withdrawn(topic)
    assert [(one["kind"], one["from"], one["to"]) for one in found if one["verdict"] == "loss"] == [("expired", 10, 40)]


def test_no_skip_pages_when_the_member_turns_out_to_be_refused_at_its_commit(cluster, proxy):
    topic = left_behind(cluster)
    with WaitingMember(proxy.bootstrap, topic) as member, Reader(proxy.bootstrap, topic, None) as twin:
        assert (member.commit, twin.watermarks()) == (10, (40, 100))
        twin.resume_at(100)
        assert twin.offsets() == []
        member.resume_at(member.commit)
        assert member.offsets(60) == KEPT
        expect_no_paged_skip(proxy, topic)


def test_no_skip_pages_when_the_member_turns_out_to_begin_at_the_log_start(cluster, proxy):
    topic = left_behind(cluster)
    (coordinator, _), (member, _), (twin, _) = (connect(proxy, topic) for _ in range(3))
    with coordinator, member, twin:
        Member(coordinator, topic)
        assert ask.committed(coordinator, topic) == 10
        assert bounds(twin, topic) == (40, 100)
        assert delivered(twin, topic, 100) == []
        assert delivered(member, topic, list_offset(member, topic, EARLIEST), 100) == KEPT
        expect_no_paged_skip(proxy, topic)


def test_a_twin_that_comes_back_at_the_end_is_not_the_members_reset(cluster, proxy):
    topic = left_behind(cluster)
    with Reader(proxy.bootstrap, topic, 40) as twin:
        assert twin.offsets() == KEPT
    proxy.expect_metric("gapwatch_connections", 0)
    with WaitingMember(proxy.bootstrap, topic) as member, Reader(proxy.bootstrap, topic, None) as twin:
        assert (member.commit, twin.watermarks()) == (10, (40, 100))
        twin.resume_at(100)
        assert twin.offsets() == []
        member.resume_at(member.commit)
        assert member.offsets(60) == KEPT
        expect_no_paged_skip(proxy, topic)


def test_a_twin_that_assigns_its_own_partition_and_has_no_commit_may_be_the_one_that_resets(cluster, proxy):
    topic = left_behind(cluster)
    with WaitingMember(proxy.bootstrap, topic) as member, Reader(proxy.bootstrap, topic, None, reset="latest") as twin:
        assert (member.commit, twin.watermarks()) == (10, (40, 100))
        twin.resume_at(OFFSET_STORED)
        assert twin.offsets() == []
        member.resume_at(member.commit)
        assert member.offsets(60) == KEPT
        expect_no_paged_skip(proxy, topic)


@pytest.mark.parametrize("was_refused", [False, True])
@pytest.mark.parametrize("order", ["rejoin, twin lists", "rejoin, twin lists, read commit"])
def test_a_member_that_has_rejoined_reads_its_commit_before_it_asks_where_to_go(cluster, proxy, was_refused, order):
    topic = left_behind(cluster)
    (coordinator, _), (twin, _) = connect(proxy, topic), connect(proxy, topic)
    with coordinator, twin:
        member = Member(coordinator, topic)
        assert ask.committed(coordinator, topic) == 10
        if was_refused:
            with connect(proxy, topic)[0] as refused:
                assert fetch_by_name(refused, topic, 10) == OFFSET_OUT_OF_RANGE
            proxy.expect_metric("gapwatch_connections", 2)
        steps = {"rejoin": member.join, "twin lists": lambda: bounds(twin, topic),
                 "read commit": lambda: ask.committed(coordinator, topic)}
        for step in order.split(", "):
            steps[step]()
        assert delivered(twin, topic, 100) == []
        assert ask.committed(coordinator, topic) == 10
        with connect(proxy, topic)[0] as own:
            assert delivered(own, topic, list_offset(own, topic, EARLIEST), 100) == KEPT
        expect_no_paged_skip(proxy, topic)


def test_a_reader_that_is_refused_again_after_an_answer_did_not_ask_for_it(shared_cluster):
    cluster = shared_cluster(brokers=2, trace=True)
    topic = Topic(cluster, replicas=[[1, 2]])
    topic.write(100)
    with raw.Connection(cluster.port(2)) as follower:
        until(lambda: fetch_by_name(follower, topic, 99) == 0 and delivered(follower, topic, 99))
    with watch(cluster) as proxy:
        with raw.Connection(proxy.port) as bootstrap:
            bootstrap.metadata(topic.name)
        app, twin, twin_at_follower = (raw.Connection(proxy.port + 1 + node, "app") for node in (1, 1, 2))
        with app, twin, twin_at_follower:
            assert delivered(app, topic, 0) == list(range(10))
            topic.delete_below(40)
            assert fetch_by_name(app, topic, 10) == OFFSET_OUT_OF_RANGE
            assert bounds(twin, topic) == (40, 100)
            assert fetch_by_name(app, topic, 10) == OFFSET_OUT_OF_RANGE
            assert delivered(twin_at_follower, topic, 100) == []
            assert delivered(app, topic, list_offset(app, topic, EARLIEST), 100) == KEPT
            expect_no_paged_skip(proxy, topic)


def test_a_reader_that_only_reconnects_does_not_spend_the_answer_that_a_tail_was_given(cluster, proxy):
    """The tail wants the last 70 records, and gets the 60 that there are."""
    topic = trimmed(cluster)
    with connect(proxy, topic)[0] as app:
        assert delivered(app, topic, 90) == list(range(90, 100))
    proxy.expect_metric("gapwatch_connections", 0)
    (app, _), (tail, _) = connect(proxy, topic), connect(proxy, topic)
    with app, tail:
        end = list_offset(tail, topic, LATEST)
        assert delivered(app, topic, 100) == []
        assert fetch_by_name(tail, topic, end - 70) == OFFSET_OUT_OF_RANGE
        assert delivered(tail, topic, list_offset(tail, topic, EARLIEST), 100) == KEPT
    proxy.expect(topic, finding("expired", "suspect", 30, 40))


def test_a_monitors_question_does_not_hide_the_reset_of_a_member_that_has_lost_its_coordinator(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    with connect(proxy, topic)[0] as member:
        Member(member, topic)
        assert delivered(member, topic, 0) == list(range(10))
        assert delivered(member, topic, 10) == []
        assert ask.committed(member, topic) == -1
    proxy.expect_metric("gapwatch_connections", 0)
    topic.write(10)
    with connect(proxy, topic)[0] as monitor:
        assert ask.committed(monitor, topic) == -1
    proxy.expect_metric("gapwatch_connections", 0)
    with connect(proxy, topic)[0] as member:
        assert delivered(member, topic, list_offset(member, topic, LATEST)) == []
    proxy.expect(topic, finding("reset_skip", "suspect", 10, 20))


def test_a_last_commit_gives_no_group_to_a_twin_that_has_read_as_far(cluster, proxy):
    topic = Topic(cluster)
    topic.write(20)
    (coordinator, _), (twin, _) = connect(proxy, topic), connect(proxy, topic)
    with coordinator, twin:
        member = Member(coordinator, topic)
        with connect(proxy, topic)[0] as own:
            assert delivered(own, topic, 2, 20) == list(range(2, 20))
        proxy.expect_metric("gapwatch_connections", 2)
        assert delivered(twin, topic, 6, 20) == list(range(6, 20))
        member.commit(20)
        topic.write(20)
        topic.delete_below(30)
        assert fetch_by_name(twin, topic, 20) == OFFSET_OUT_OF_RANGE
        assert delivered(twin, topic, list_offset(twin, topic, EARLIEST)) == list(range(30, 40))
    proxy.expect(topic, finding("expired", "loss", 20, 30, group=""))


def test_a_group_whose_position_a_twin_took_along_has_not_gone_round_the_proxy(cluster, proxy):
    topic = Topic(cluster)
    topic.write(10)
    other_group = f"{topic.name}-twin"
    (coordinator, _), (own, _), (twin, _) = (connect(proxy, topic) for _ in range(3))
    with coordinator, own, twin:
        member = Member(coordinator, topic)
        member.commit(2)
        assert delivered(own, topic, 2) == list(range(2, 10))
        assert delivered(twin, topic, 0) == list(range(10))
        Member(twin, topic, other_group)
        until(lambda: delivered(twin, topic, 10) == []
              and proxy.series("gapwatch_consumer_headroom_offsets", group=other_group))
        member.commit(7)
    proxy.expect(topic)
    proxy.expect_metric("gapwatch_unobserved_total", 0, reason="bypass")
