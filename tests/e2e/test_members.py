"""A group that reads every record has no suspect, however its members come and go."""

import contextlib
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import ConsumerGroupState, ConsumerGroupType, Producer

from lab import members
from lab.topic import Topic
from lab.verdicts import quiet
from lab.wait import until

pytestmark = pytest.mark.groups
# With more members than partitions, one may lose all of its own and get them back with no Fetch in between.
PARTITIONS = 2
NAMES = "abcd"
ROUNDS, CHANGES_A_ROUND = 4, 6


@contextlib.contextmanager
def flowing(proxy, topic):
    """Writes to every partition throughout the block. Gives the list of (partition, offset) acknowledged so far."""
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "enable.idempotence": True, "log_level": 0})
    written, ended = [], threading.Event()

    def write():
        while not ended.wait(0.03):
            for partition in range(PARTITIONS):
                producer.produce(topic.name, "", partition=partition,
                                 on_delivery=lambda _, record: written.append((record.partition(), record.offset())))
            producer.flush()

    with ThreadPoolExecutor() as pool:
        writing = pool.submit(write)
        try:
            yield written
        finally:
            ended.set()
    writing.result()


def await_more(written, count):
    wanted = len(written) + count
    until(lambda: len(written) >= wanted)


def await_delivery(group, written):
    wanted = set(written)
    until(lambda: wanted <= {record[:2] for record in group.seen()})


def await_members(topic, style, names):
    """The group is stable with these members. A static one that has closed stays until its session ends."""
    def stable():
        group = topic.admin.describe_consumer_groups([topic.name])[topic.name].result()
        instances = {each.group_instance_id for each in group.members}
        present = names <= instances if style == "static" else len(names) == len(group.members)
        return group.state == ConsumerGroupState.STABLE and present and group

    group = until(stable)
    assert (group.type == ConsumerGroupType.CONSUMER) == (style == "kip-848")
    assert {each.client_id for each in group.members} == {"app"}


@pytest.mark.parametrize("style", members.STYLES)
@pytest.mark.parametrize("library", members.LIBRARIES)
def test_members_of_one_process_and_one_client_id_come_and_go(cluster, proxy, library, style):
    """Within a round nothing waits for the group, so rebalances overlap, and static members restart without one."""
    topic, present, chance = Topic(cluster, replicas=[[1]] * PARTITIONS), set(), random.Random(1)
    with members.start(library, proxy.bootstrap, topic.name, topic.name, style) as group:
        with flowing(proxy, topic) as written:
            for _ in range(ROUNDS):
                for _ in range(CHANGES_A_ROUND):
                    name = chance.choice([name for name in NAMES if {name} != present])
                    group.tell("leave" if name in present else "join", name)
                    present ^= {name}
                    await_more(written, chance.randrange(40))
                await_members(topic, style, present)
                await_delivery(group, written)
        await_delivery(group, written)
        quiet(proxy, topic, allow=())
