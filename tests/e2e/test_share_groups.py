"""Share groups, whose position is the broker's: only what they acquire and acknowledge is on the wire."""

import pytest
from confluent_kafka.admin import ResourceType

from lab.clients import Running
from lab.guard import await_offset, offsets
from lab.jvm import java_driver
from lab.steps import write
from lab.topic import Topic
from lab.verdicts import quiet, reported, settled

pytestmark = pytest.mark.groups
DELIVERY_ATTEMPTS = 5


@pytest.fixture
def topic(cluster):
    topic = Topic(cluster)
    topic.configure({"share.auto.offset.reset": "earliest"}, ResourceType.GROUP)
    return topic


def share_consumer(proxy, topic, *refusing):
    return Running(java_driver("Share", proxy.bootstrap, topic.name, topic.name, *map(str, refusing)))


def test_consumers_that_share_a_partition_and_come_and_go_have_no_finding(proxy, topic):
    with share_consumer(proxy, topic) as first, share_consumer(proxy, topic) as second:
        while not (first.seen() and second.seen()):
            write(proxy, topic, 20, batch=2)
        topic.transaction(5, commit=False)
        first.stop()
        left = offsets(first)
        write(proxy, topic, 20)
        end = topic.end()
        second.await_that(lambda read: len({*left, *(offset for _, offset, _ in read.records)}) == end - 1)
        second.stop()
    quiet(proxy, topic, allow=())


def test_retention_passes_a_share_groups_start(proxy, topic):
    write(proxy, topic, 10)
    with share_consumer(proxy, topic) as first:
        await_offset(first, 9)
        first.stop()
    write(proxy, topic, 89)
    topic.delete_below(40)
    write(proxy, topic, 1)
    with share_consumer(proxy, topic) as second:
        await_offset(second, 99)
        assert offsets(second) == list(range(40, 100))
        second.stop()
    assert reported(proxy, topic, 10, 40, kind="expired")["group"] == topic.name


@pytest.mark.parametrize(("answer", "deliveries"), [("REJECT", 1), ("RELEASE", DELIVERY_ATTEMPTS)])
def test_records_that_a_share_group_gives_up_on_are_a_notice(proxy, topic, answer, deliveries):
    write(proxy, topic, 10)
    with share_consumer(proxy, topic, answer, 3, 5) as consumer:
        consumer.await_records(8 + 2 * deliveries)
        write(proxy, topic, 10)
        await_offset(consumer, 19)
        consumer.stop()
        assert offsets(consumer).count(3) == deliveries
    assert [found[1:] for found in settled(proxy, topic)] == [("notice", 3, 5)]
