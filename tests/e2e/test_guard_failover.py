"""The guard with two brokers, where the leader moves and a client's next request comes on another connection."""

import pytest
from confluent_kafka import OFFSET_END

from lab import ask, clients, raw
from lab.guard import (
    await_hold,
    await_offset,
    frozen,
    holds,
    left_behind,
    move_leader,
    offsets,
    overtake,
    recreate_under,
    release,
    start,
    traced,
)
from lab.proxy import finding, watch
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.guard
OFFSET_OUT_OF_RANGE, NOT_LEADER_OR_FOLLOWER, UNKNOWN_LEADER_EPOCH = 1, 6, 75
# aiokafka reads on from the old leader, which now follows, and sends its resets there in vain.
FOLLOW_THE_LEADER = [family for family in clients.FAMILIES if family != "aiokafka"]


@pytest.fixture(scope="module")
def cluster(shared_cluster):
    return shared_cluster(brokers=2, trace=True)


def errors(cluster, topic, api, node):
    """The codes with which a broker has answered the client that has the topic's name."""
    def is_wanted(exchange):
        header = exchange["requestHeader"]
        return (header["clientId"], header["requestApiKeyName"], exchange["node"]) == (topic.name, api, node)

    answers = [exchange["response"] for exchange in cluster.wire() if is_wanted(exchange)]
    topics = [one for answer in answers for one in answer.get("responses") or answer.get("topics", [])]
    return [partition["errorCode"] for one in topics for partition in one["partitions"]]


def await_refusals(cluster, topic, node):
    """The second is asked once the client has acted on the first."""
    until(lambda: errors(cluster, topic, "FETCH", node).count(OFFSET_OUT_OF_RANGE) >= 2)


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
    with traced(cluster, topic), watch(cluster, "--hold", topic.name) as proxy, start(family, proxy, topic) as running:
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
        await_offset(running, 79)
        assert offsets(running) == [*range(50), *range(80)]
        proxy.expect(topic, finding("recreated", "notice", 0, 50))


@pytest.mark.parametrize("is_guarded", [False, True])
def test_aiokafka_sends_its_reset_to_the_old_leader_with_or_without_gapwatch(cluster, is_guarded):
    topic = left_behind(cluster, replicas=(2, 1))
    with watch(cluster, "--rescue", topic.name) as proxy:
        bootstrap = (proxy if is_guarded else cluster).bootstrap
        with clients.start("aiokafka", bootstrap, topic.name, topic.name, client_id=topic.name) as running:
            await_offset(running, 99)
            with frozen(running):
                move_leader(cluster, topic)
                topic.write(90)
                topic.delete_below(130)
                with raw.Connection(cluster.port(2)) as follower:
                    until(lambda: ask.fetch_by_name(follower, topic, 100) == OFFSET_OUT_OF_RANGE)
            until(lambda: errors(cluster, topic, "LIST_OFFSETS", 2).count(NOT_LEADER_OR_FOLLOWER) >= 20)
            assert (errors(cluster, topic, "LIST_OFFSETS", 1), offsets(running)) == ([], list(range(40, 100)))


@pytest.mark.parametrize("is_guarded", [False, True])
def test_librdkafka_keeps_the_epoch_of_the_old_topic_with_or_without_gapwatch(cluster, is_guarded):
    topic = Topic(cluster, replicas=[[1, 2]])
    move_leader(cluster, topic)
    topic.write(50)
    with watch(cluster, "--rescue", topic.name) as proxy:
        bootstrap = (proxy if is_guarded else cluster).bootstrap
        with clients.start("librdkafka", bootstrap, topic.name, topic.name, client_id=topic.name) as running:
            running.await_records(50)
            recreate_under(running, topic, proxy)
            until(lambda: errors(cluster, topic, "FETCH", 2).count(UNKNOWN_LEADER_EPOCH) >= 5)
            assert (errors(cluster, topic, "FETCH", 1), offsets(running)) == ([], list(range(50)))
