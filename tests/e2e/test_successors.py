"""A recreated topic has a successor. What was learned of the one must not speak for the other."""

import pytest

from lab import clients, raw
from lab.ask import LATEST, Member, connect, delivered, fetch, list_offset
from lab.proxy import finding
from lab.topic import Reader, Topic

pytestmark = pytest.mark.log


@pytest.mark.parametrize("is_refused_at_once", [False, True])
def test_the_records_of_a_topic_whose_id_never_passed_do_not_count_for_its_successor(
        cluster, proxy, is_refused_at_once):
    """aiokafka asks for nothing that holds an id. In the new topic, every other offset is a marker."""
    def consume(group, count):
        read = clients.consume("aiokafka", proxy.bootstrap, topic.name, group, client_id=group, count=count)
        return [offset for _, offset, _ in read.records]

    topic = Topic(cluster)
    topic.write(30)
    assert consume(f"{topic.name}-earlier", 30) == list(range(30))
    topic.recreate()
    topic.transaction(1)
    if is_refused_at_once:
        topic.set_commit(topic.name, 1)
    else:
        assert consume(topic.name, 1) == [0]
    for _ in range(4):
        topic.transaction(1)
    with Reader(cluster.bootstrap, topic, 0) as direct:
        assert direct.offsets() == [0, 2, 4, 6, 8]
    topic.delete_below(8)
    assert consume(topic.name, 1) == [8]
    proxy.expect(topic, finding("expired", "loss", 1, 8, records_min=0, records_max=6 + is_refused_at_once))  # Truly 3.


def test_the_old_topics_tail_begins_at_what_another_member_has_committed(cluster, proxy):
    topic = Topic(cluster)
    topic.write(50)
    (first, _), (second, _), (second_coordinator, _) = (
        connect(proxy, topic, name) for name in ("first", "second", "second"))
    with first, second, second_coordinator:
        Member(first, topic)
        assert delivered(first, topic, 10) == list(range(10, 20))
        member = Member(second_coordinator, topic)
        assert delivered(second, topic, 20) == list(range(20, 30))
        member.commit(30)
        assert topic.commit(topic.name) == 30
        first.metadata(topic.name)
        topic.recreate()
        topic.write(25)
        assert fetch(first, first.metadata(topic.name)[1], 20)
    proxy.expect(topic, finding("recreated", "loss", 0, 20), finding("recreated", "loss", 30, 50))


def test_a_member_that_shows_no_group_may_go_on_from_what_its_group_has_read_of_the_new_topic(cluster, proxy):
    topic = Topic(cluster)
    topic.write(20)
    first, _ = connect(proxy, topic)
    with first:
        port, _ = first.metadata(topic.name)
        with raw.Connection(port, "app", source="127.0.0.8") as second:
            assert delivered(second, topic, 0, 20) == list(range(20))
        first.metadata(topic.name)
        topic.recreate()
        topic.write(30)
        first.metadata(topic.name)
        member = Member(first, topic)
        assert delivered(first, topic, 0, 20) == list(range(20))
        member.commit(20)
        with raw.Connection(port, "app", source="127.0.0.8") as second:
            assert delivered(second, topic, topic.commit(topic.name)) == list(range(20, 30))
    proxy.expect(topic, finding("recreated", "suspect", 0, 20))


def test_the_end_of_an_earlier_topic_says_nothing_of_how_long_a_tail_is(cluster, proxy):
    """Each run begins five before the end. The second does so where the first stood, having outlived its topic."""
    topic = Topic(cluster)
    topic.write(15, batch=1)
    tail, topic_id = connect(proxy, topic)
    with tail:
        assert list_offset(tail, topic, LATEST) == 15
        assert raw.records(tail.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 10}, limit=1)))
        topic.recreate()
        topic.write(16)
        assert fetch(tail, tail.metadata(topic.name)[1], 11)
    topic.recreate()
    topic.write(21)
    tail, topic_id = connect(proxy, topic)
    with tail:
        assert list_offset(tail, topic, LATEST) == 21
        assert fetch(tail, topic_id, 16)
    outlived = finding("recreated", "loss", 0, 11), finding("recreated", "loss", 11, 15)
    proxy.expect(topic, *outlived, finding("recreated", "suspect", 0, 16))
