"""Records real clients in the stories of docs/clients.md, for `tests/recorded`. Run it with `make recordings`."""

import signal

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ResourceType

from lab import clients
from lab.cache import KAFKA, built, jars
from lab.jvm import java, java_driver
from lab.proxy import ROOT, watch
from lab.tap import Tap
from lab.topic import Topic
from lab.wait import PATIENCE

every_family = pytest.mark.parametrize("family", clients.FAMILIES)


class Story:
    """A topic, and one group of one family whose traffic is recorded."""

    def __init__(self, family, topic, tap, proxy):
        self.family, self.topic, self.tap, self.proxy = family, topic, tap, proxy
        self.group = topic.name
        self.received = []

    def start(self, reset="earliest"):
        return clients.start(self.family, self.tap.bootstrap, self.topic.name, self.group, reset=reset)

    def stop(self, running):
        self.received += [offset for _, offset, _ in running.stop().records]

    def read_through(self, last):
        with self.start() as running:
            running.await_that(lambda read: any(offset == last for _, offset, _ in read.records))
            self.stop(running)

    def read_on_to_the_end(self, running, skips):
        """Of the log [40, 100)."""
        self.proxy.await_headroom(self.topic, 60)
        running.await_that(lambda read: skips or any(offset == 99 for _, offset, _ in read.records))
        self.stop(running)

    def save(self, name):
        path = ROOT / "tests/recorded/traffic" / f"{self.family}.{name}.bin"
        self.tap.save(path, group=self.group, received=self.received)


@pytest.fixture
def story(cluster, family):
    tap = Tap()
    with watch(cluster, *tap.flags) as proxy:
        tap.forward_to(proxy.port)
        yield Story(family, Topic(cluster), tap, proxy)
        tap.close()


@every_family
def test_transactions(story):
    for last in (4, 10):
        story.topic.transaction(5)
        story.read_through(last)
    story.save("transactions")


@every_family
@pytest.mark.parametrize("reset", ["earliest", "latest"])
def test_trimmed_while_stopped(story, reset):
    story.topic.write(10)
    story.read_through(9)
    story.topic.write(90)
    story.topic.delete_below(40)
    with story.start(reset) as running:
        story.read_on_to_the_end(running, skips=reset == "latest" and story.family != "kafka-go")
    story.save(f"stopped-{reset}")


@every_family
def test_trimmed_while_running(story):
    story.topic.write(10)
    story.topic.set_commit(story.group, 0)
    with story.start("latest") as running:
        running.await_records(10)
        running.process.send_signal(signal.SIGSTOP)
        story.topic.write(1)  # It answers the Fetch in flight, if there is one.
        story.topic.write(89)
        story.topic.delete_below(40)
        running.process.send_signal(signal.SIGCONT)
        story.read_on_to_the_end(running, skips=story.family not in ("franz-go", "kafka-go"))
    story.save("running-latest")


@pytest.mark.parametrize("family", ["streams", "share"])
def test_the_newer_kinds_of_group(story, tmp_path):
    arguments = story.tap.bootstrap, story.topic.name, story.group
    if story.family == "share":
        story.topic.configure({"share.auto.offset.reset": "earliest"}, ResourceType.GROUP)
        command = java_driver("Share", *arguments)
    else:
        libraries = jars(KAFKA, "kafka-streams")
        classes = built("streams-protocol", "javac", "-proc:none", "-cp", libraries, "Print.java")
        command = java(f"{libraries}:{classes}", "Print", *arguments, str(tmp_path))
    story.topic.write(10)
    with clients.Running(command) as running:
        running.await_records(10)
        story.topic.write(10)  # A share consumer acknowledges records only as it polls for more.
        running.await_records(20)
        story.stop(running)
    story.save("healthy")


@pytest.mark.parametrize("family", ["librdkafka"])
def test_writes_and_deletions(story):
    name, through = story.topic.name, {"bootstrap.servers": story.tap.bootstrap, "log_level": 0}
    story.topic.configure({"max.message.bytes": "2000"})
    story.topic.write(10, acks=1, **through)
    with pytest.raises(AssertionError, match="MSG_SIZE_TOO_LARGE"):
        story.topic.write(1, size=5000, **through)
    producer = Producer(through | {"transactional.id": "transfer"})
    producer.init_transactions(PATIENCE)
    producer.begin_transaction()
    producer.produce(name, "10")
    producer.commit_transaction(PATIENCE)
    story.topic.set_commit(story.group, 10)
    admin = AdminClient(through)
    for done in admin.delete_records([TopicPartition(name, 0, 4)]).values():
        done.result()
    admin.delete_consumer_groups([story.group])[story.group].result()
    admin.delete_topics([name])[name].result()
    del producer, admin  # Their connections close with them.
    story.save("writes")
