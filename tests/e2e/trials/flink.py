"""Real Flink: offsets in checkpoints and savepoints, subtasks that join no group, and commits that nothing reads."""

import pytest

from lab.frameworks import Flink
from lab.steps import write
from lab.topic import Topic
from lab.verdicts import quiet, reported, settled
from lab.wait import until

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def flink(tmp_path_factory):
    with Flink(tmp_path_factory.mktemp("flink")) as driver:
        yield driver


def await_checkpoint(flink, topic, wanted):
    flink.await_offsets(wanted)
    until(lambda: topic.commit(topic.name) == wanted.stop)


def saved_at_ten(flink, proxy, topic, **options):
    write(proxy, topic, 10)
    with flink.job(proxy, topic, **options):
        flink.await_offsets(range(10))
        return flink.savepoint()


def expect_name(found, topic):
    assert found["consumer"] in (topic.name, f"flink-{topic.name}")


def test_a_job_that_fails_over_and_is_rescaled_has_no_finding(cluster, proxy, flink):
    topic = Topic(cluster, replicas=[[1]] * 3)
    savepoint, written = None, 0
    for parallelism in (2, 3, 1):
        with flink.job(proxy, topic, parallelism=parallelism, savepoint=savepoint):
            start = written
            for fails in (False, True):
                if fails:
                    flink.fail_at_next_record()
                for partition in range(3):
                    write(proxy, topic, 20, partition=partition)
                written += 20
                for partition in range(3):
                    flink.await_offsets(range(start, written), partition)
                await_checkpoint(flink, topic, range(start, written))
            savepoint = flink.savepoint()
    quiet(proxy, topic, allow=())


@pytest.mark.parametrize("parallelism", [2, 1], ids=["as it was", "rescaled"])
def test_a_restore_below_the_log_start(cluster, proxy, flink, parallelism):
    topic = Topic(cluster)
    savepoint = saved_at_ten(flink, proxy, topic)
    write(proxy, topic, 90)
    topic.delete_below(40)
    with flink.job(proxy, topic, savepoint=savepoint, parallelism=parallelism):
        await_checkpoint(flink, topic, range(40, 100))
    found = reported(proxy, topic, 10, 40, ["loss"], "expired")
    assert (found["records_min"], found["records_max"]) == (30, 30)
    expect_name(found, topic)
    assert len(settled(proxy, topic)) == 1


def test_a_restore_below_the_log_start_of_a_job_that_starts_at_the_end(cluster, proxy, flink):
    """The starting offsets also set `auto.offset.reset`."""
    topic = Topic(cluster)
    savepoint = saved_at_ten(flink, proxy, topic)
    write(proxy, topic, 90)
    topic.delete_below(40)
    with flink.job(proxy, topic, savepoint=savepoint, offsets="latest"):
        proxy.await_headroom(topic, 60)
        write(proxy, topic, 5)
        await_checkpoint(flink, topic, range(100, 105))
    assert settled(proxy, topic) == [("expired", "loss", 10, 40), ("reset_skip", "loss", 40, 100)]


@pytest.mark.parametrize("log_start", [0, 40], ids=["still in the log", "expired"])
def test_an_old_savepoint(cluster, proxy, flink, log_start):
    """The job had read on to 100, but the state that it goes back to lacks all from 10 on."""
    topic = Topic(cluster)
    savepoint = saved_at_ten(flink, proxy, topic)
    write(proxy, topic, 90)
    with flink.job(proxy, topic, savepoint=savepoint):
        await_checkpoint(flink, topic, range(10, 100))
    topic.delete_below(log_start)
    write(proxy, topic, 5)
    with flink.job(proxy, topic, savepoint=savepoint):
        await_checkpoint(flink, topic, range(max(10, log_start), 105))
    if log_start:
        found = reported(proxy, topic, 10, 40, ["loss"], "expired")
        assert found["records_max"] == 30
        expect_name(found, topic)
    else:
        quiet(proxy, topic)


def test_a_start_at_the_end_with_no_state(cluster, proxy, flink):
    topic = Topic(cluster)
    write(proxy, topic, 10)
    with flink.job(proxy, topic):
        await_checkpoint(flink, topic, range(10))
    write(proxy, topic, 90)
    with flink.job(proxy, topic, offsets="latest", parallelism=1):
        proxy.await_headroom(topic, 100)
        write(proxy, topic, 5)
        await_checkpoint(flink, topic, range(100, 105))
    found = reported(proxy, topic, 10, 100, ["notice"], "jump")
    assert (found["records_max"], found["recoverable"]) == (90, True)
    expect_name(found, topic)
    assert len(settled(proxy, topic)) == 1


def test_a_start_at_the_commit_with_no_state_has_no_finding(cluster, proxy, flink):
    topic = Topic(cluster)
    write(proxy, topic, 10)
    with flink.job(proxy, topic):
        await_checkpoint(flink, topic, range(10))
    write(proxy, topic, 90)
    with flink.job(proxy, topic, offsets="committed", parallelism=1):
        await_checkpoint(flink, topic, range(10, 100))
    quiet(proxy, topic, allow=())


def test_a_job_with_no_group_still_has_its_loss_reported(cluster, proxy, flink):
    """Its client id is new at each start."""
    topic = Topic(cluster)
    savepoint = saved_at_ten(flink, proxy, topic, group=False)
    write(proxy, topic, 90)
    topic.delete_below(40)
    with flink.job(proxy, topic, savepoint=savepoint, group=False):
        flink.await_offsets(range(40, 100))
    assert settled(proxy, topic) == [("expired", "loss", 10, 40)]
