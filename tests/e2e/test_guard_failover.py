"""The guard with two brokers, where the leader moves and a client's next request comes on another connection."""

import pytest
from confluent_kafka import OFFSET_END

from lab import clients
from lab.guard import (
    await_hold,
    await_offset,
    frozen,
    has_reset_again,
    holds,
    left_behind,
    move_leader,
    offsets,
    overtake,
    recreate_under,
    release,
    start,
)
from lab.proxy import finding, watch
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.guard
# aiokafka reads on from the old leader, which now follows, and sends its resets there in vain.
FOLLOW_THE_LEADER = [family for family in clients.FAMILIES if family != "aiokafka"]


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    return shared_cluster(brokers=2, trace=True)


def await_refusals(cluster, topic, node):
    """The second is asked once the client has acted on the first."""
    def is_refused(fetch):
        partitions = [partition for read in fetch["response"]["responses"] for partition in read["partitions"]]
        return fetch["node"] == node and any(partition["errorCode"] == 1 for partition in partitions)

    until(lambda: sum(map(is_refused, cluster.fetches(topic.name))) >= 2)


@pytest.mark.parametrize("family", [family for family in FOLLOW_THE_LEADER if family != "kafkajs"])
def test_a_hold_follows_the_leader(cluster, family):
    topic = left_behind(cluster, replicas=(1, 2))
    with watch(cluster, "--hold", topic.name) as proxy, start(family, proxy, topic, client_id=topic.name) as running:
        running.await_that(lambda read: read.errors)
        hold = await_hold(proxy)
        move_leader(cluster, topic)
        await_refusals(cluster, topic, 2)
        assert ([held["id"] for held in holds(proxy)], offsets(running)) == ([hold["id"]], [])
        release(proxy)
        await_offset(running, 99)
        assert offsets(running) == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40))


@pytest.mark.parametrize("family", ["java", "librdkafka", "franz-go"])
def test_a_consumer_that_an_error_sends_to_the_new_leader_is_held_there(cluster, family):
    """These three follow the leader that a Fetch response names, without waiting for Metadata."""
    topic = left_behind(cluster, replicas=(1, 2))
    topic.set_commit(topic.name, 40)
    with watch(cluster, "--hold", topic.name) as proxy, start(family, proxy, topic) as running:
        await_offset(running, 99)
        with frozen(running):
            move_leader(cluster, topic)
            topic.write(90)
            topic.delete_below(130)
        assert (await_hold(proxy)["offset"], offsets(running)) == (100, list(range(40, 100)))


@pytest.mark.parametrize("family", FOLLOW_THE_LEADER)
def test_rescue_works_at_either_broker(cluster, family):
    topic = left_behind(cluster, replicas=(2, 1))
    with watch(cluster, "--rescue", topic.name) as proxy, start(family, proxy, topic, reset="latest") as running:
        await_offset(running, 99)
        move_leader(cluster, topic)
        topic.write(10)
        await_offset(running, 109)
        overtake(running, topic)
        await_offset(running, 199)
        assert offsets(running) == [*range(40, 110), *range(140, 200)]
        proxy.expect(topic, finding("expired", "loss", 10, 40), finding("expired", "loss", 110, 140))


def test_a_reset_is_rescued_when_the_leader_has_moved_since_the_error(cluster):
    """No library waits between the two, so the application does the reset."""
    topic = left_behind(cluster, replicas=(1, 2))
    with watch(cluster, "--rescue", topic.name) as proxy, Reader(proxy.bootstrap, topic, 10, reset="error") as reader:
        assert (reader.offsets(), reader.errors) == ([], ["_AUTO_OFFSET_RESET"])
        move_leader(cluster, topic)
        reader.resume_at(OFFSET_END)
        assert reader.offsets() == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40, records_saved=60))


@pytest.mark.parametrize("family", ["java", "java-848", "kafka-python", "sarama", "kafkajs"])
def test_rescue_in_a_recreated_topic_with_another_leader_and_an_earlier_epoch(cluster, family):
    """librdkafka keeps the old topic's leader epoch, and the broker refuses its Fetches for that."""
    topic = Topic(cluster, replicas=[[1, 2]])
    move_leader(cluster, topic)
    topic.write(50)
    topic.set_commit(topic.name, 0)
    with watch(cluster, "--rescue", topic.name) as proxy, start(family, proxy, topic, reset="latest") as running:
        running.await_records(50)
        recreate_under(running, topic, proxy)
        if family == "java-848" and has_reset_again(running, topic, proxy):
            return
        await_offset(running, 79)
        assert offsets(running) == [*range(50), *range(80)]
        proxy.expect(topic, finding("recreated", "notice", 0, 50))
