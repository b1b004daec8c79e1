"""Kafka's verifiable producer writes through killed leaders. What it was promised is compared with the log."""

import os
import random

import pytest

from lab.cluster import Cluster
from lab.proxy import watch
from lab.steps import frozen_broker
from lab.topic import Reader, Topic
from lab.verdicts import wait_out_verdicts
from lab.verifiable import VerifiableProducer
from lab.wait import until

SEED = int(os.environ.get("SEED", 1))
KILLS = int(os.environ.get("KILLS", 4))
PARTITIONS = range(2)
# Small batches that take turns, so that each partition is written to at every moment.
SETTINGS = {"batch.size": 200, "partitioner.adaptive.partitioning.enable": "false", "max.block.ms": 600_000}


def await_writes(writer, count):
    """That many more acknowledgements, on each partition."""
    before = len(writer.seen())
    until(lambda: all(sum(record[0] == each for record in writer.seen()[before:]) >= count for each in PARTITIONS))


def kill_leader(cluster, topics, hasty, chance):
    """Its follower has fallen behind a moment before, and is still in the ISR."""
    leader = topics[0].state().leader
    follower = 5 - leader
    with frozen_broker(cluster, follower):
        before = len(hasty.seen())
        hasty.await_records(before + chance.randrange(20, 100))
        cluster.stop(leader, kill=True)
    states = [lambda topic=topic, each=each: topic.state(each) for topic in topics for each in PARTITIONS]
    until(lambda: all(state().leader == follower for state in states))
    cluster.start(leader)
    until(lambda: all(len(state().isrs) == 2 for state in states), 300)


def missing(cluster, topic, writer):
    """The (partition, offset) of each acknowledged record that is not there."""
    log = set()
    for partition in PARTITIONS:
        with Reader(cluster.bootstrap, topic, 0, partition=partition) as reader:
            log |= {(partition, offset, str(serial)) for offset, serial in reader.read()}
    return sorted(record[:2] for record in writer.seen() if record not in log)


@pytest.mark.timeout(0)
def test_the_acknowledged_records_that_are_missing_are_exactly_those_that_vanished():
    chance = random.Random(SEED)
    timers = {"broker.session.timeout.ms": 9000, "auto.leader.rebalance.enable": "false"}
    with Cluster(3, settings=timers) as cluster, watch(cluster) as proxy:
        topics = by_leader, by_all = [Topic(cluster, replicas=[[2, 3]] * len(PARTITIONS)) for _ in range(2)]
        with (VerifiableProducer(proxy, by_leader, acks=1, per_second=200, settings=SETTINGS) as hasty,
              VerifiableProducer(proxy, by_all, acks=-1, per_second=200, settings=SETTINGS) as careful):
            for kill in range(KILLS + 1):
                if kill:
                    kill_leader(cluster, topics, hasty, chance)
                for writer in (hasty, careful):
                    await_writes(writer, 200)
            for writer in (hasty, careful):
                writer.terminate()
        wait_out_verdicts()

        lost = missing(cluster, by_leader, hasty)
        findings = [found for found in proxy.findings(by_leader) if found["kind"] == "vanished"]
        print(f"\nthrough {KILLS} killed leaders: with acks=1, {len(lost)} of {len(hasty.seen())} acknowledged records "
              f"are missing, in {len(findings)} findings; with acks=all, {len(careful.seen())} were acknowledged")
        assert lost, "no kill cost a record"
        assert sorted((found["partition"], offset) for found in findings
                      for offset in range(found["from"], found["to"])) == lost
        assert {found["verdict"] for found in findings} == {"loss"}
        assert sum(found["records_min"] for found in findings) == len(lost)
        assert (missing(cluster, by_all, careful), proxy.findings(by_all)) == ([], [])
