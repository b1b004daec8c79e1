"""Broker kills, proxy kills, cut connections and slow readers: every record arrives, and nothing is called lost."""

import contextlib
import os
import random
import signal
import socket
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, Producer

from lab import clients, raw
from lab.cluster import Cluster
from lab.proxy import watch
from lab.topic import Topic
from lab.wait import until

RECORDS = int(os.environ.get("RECORDS", 1_000_000))
SEED = int(os.environ.get("SEED", 1))
RECORDS_A_SECOND = 6000
FAMILIES = ("java", "franz-go", "sarama")
QUICK_RETURN = {"reconnect.backoff.max.ms": 500, "log_level": 0}


def produce(proxy, topic):
    errors = []
    producer = Producer({"bootstrap.servers": proxy.bootstrap, "enable.idempotence": True, "message.timeout.ms": 0,
                         "queue.buffering.max.messages": 0} | QUICK_RETURN)
    for serial in range(RECORDS):
        producer.produce(topic.name, str(serial), str(serial),
                         on_delivery=lambda error, _: error and errors.append(error))
        if serial % (RECORDS_A_SECOND // 10) == 0:
            time.sleep(0.1)
            producer.poll(0)
    assert producer.flush(600) == 0 and not errors, errors[:3]


def consume(proxy, topic, received, done):
    settings = {"bootstrap.servers": proxy.bootstrap, "group.id": "librdkafka", "auto.offset.reset": "earliest"}
    with Consumer(settings | QUICK_RETURN) as member:
        member.subscribe([topic.name])
        while not done.is_set():
            received.update(int(message.value()) for message in member.consume(10_000, 0.2) if not message.error())


class Faults:
    def __init__(self, cluster, proxy, topic, consumers):
        self.cluster, self.proxy, self.topic, self.consumers = cluster, proxy, topic, consumers
        self.chance = random.Random(SEED)

    def kill_broker(self):
        node = self.chance.choice([2, 3])
        self.cluster.stop(node, kill=True)
        self.cluster.start(node)
        until(lambda: all(len(self.topic.state(partition).isrs) == 3 for partition in range(6)), 300)

    def kill_proxy(self):
        self.proxy.stop(kill=True)
        self.proxy.start()

    def cut_connections(self):
        """Those of this process's producer and consumer, wherever in a frame they are."""
        for descriptor in os.listdir("/proc/self/fd"):
            with contextlib.suppress(OSError):
                if os.readlink(f"/proc/self/fd/{descriptor}").startswith("socket:"):
                    with socket.fromfd(int(descriptor), socket.AF_INET, socket.SOCK_STREAM) as connection:
                        if connection.getpeername() in {("127.0.0.1", port) for port in self.proxy.ports}:
                            connection.shutdown(socket.SHUT_RDWR)

    def freeze_consumer(self):
        process = self.chance.choice(self.consumers).process
        process.send_signal(signal.SIGSTOP)
        time.sleep(self.chance.uniform(1, 4))
        process.send_signal(signal.SIGCONT)

    def read_slowly(self):
        """Asks for far more than the sockets hold, takes a trickle of it, and hangs up."""
        port = self.proxy.port + 1 + self.topic.state().leader
        with contextlib.suppress(OSError), raw.Connection(port, "slow") as slow:
            fetch = raw.fetch_body(slow.metadata(self.topic.name)[1], {0: 0})
            slow.socket.sendall(b"".join(slow.frame(raw.FETCH, 16, fetch) for _ in range(50)))
            for _ in range(20):
                slow.socket.recv(1000)
                time.sleep(0.1)

    def rounds(self):
        """Each kind of fault at least once a round, in a random order."""
        faults = [self.kill_broker, self.freeze_consumer, self.read_slowly]
        faults += [self.kill_proxy, self.cut_connections] * 2
        while True:
            for fault in self.chance.sample(faults, len(faults)):
                time.sleep(self.chance.uniform(0.3, 2))
                yield fault


@pytest.mark.timeout(0)
def test_every_record_arrives_and_none_is_called_lost():
    timers = {"broker.session.timeout.ms": 6000, "replica.lag.time.max.ms": 6000}
    with contextlib.ExitStack() as stack:
        cluster = stack.enter_context(Cluster(3, settings=timers))
        proxy = stack.enter_context(watch(cluster, "--delete-only", "*"))
        topic = Topic(cluster, {"min.insync.replicas": "2"}, replicas=[[2, 3, 1], [3, 1, 2], [1, 2, 3]] * 2)
        consumers = [stack.enter_context(clients.start(family, proxy.bootstrap, topic.name, family, idle_ms=10**9))
                     for family in FAMILIES]
        for running in consumers:
            running.await_assigned()
        received, done, applied = set(), threading.Event(), Counter()
        pool = stack.enter_context(ThreadPoolExecutor())
        stack.callback(done.set)
        producing, consuming = pool.submit(produce, proxy, topic), pool.submit(consume, proxy, topic, received, done)
        for fault in Faults(cluster, proxy, topic, consumers).rounds():
            if producing.done():
                break
            fault()
            applied[fault.__name__] += 1
        producing.result()
        everything = set(range(RECORDS))
        until(lambda: consuming.done() or received == everything, 600)
        done.set()
        consuming.result()
        for running in consumers:
            until(lambda running=running: {int(value) for _, _, value in running.seen()} == everything, 600)
        findings = proxy.all_findings()
        print(f"\n{RECORDS} records reached each of {len(consumers) + 1} groups through {dict(applied)}; "
              f"findings: {dict(Counter((found['kind'], found['verdict']) for found in findings))}")
        assert [found for found in findings if found["verdict"] == "loss"] == []
        assert proxy.metric("gapwatch_offsets_total", topic=topic.name, content="record")
