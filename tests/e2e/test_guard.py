"""The opt-in guard: stop a consumer instead of letting it skip, or land it on the oldest record that is left."""

import json
import time

import pytest

from lab import ask, clients, raw
from lab.guard import await_hold, await_offset, holds, left_behind, offsets, overtake, recreate_under, release, start
from lab.proxy import finding, watch
from lab.topic import Reader, Topic
from lab.wait import until

pytestmark = pytest.mark.guard
DECISIONS = "gapwatch_guard_decisions_total"
SAVED = "gapwatch_guard_records_saved_total"
HELD = "TOPIC_AUTHORIZATION_FAILED"


@pytest.mark.parametrize("family", clients.FAMILIES)
def test_rescue_lands_a_reset_to_latest_on_the_log_start(cluster, family):
    topic = left_behind(cluster)
    with watch(cluster, "--rescue", topic.name) as proxy, start(family, proxy, topic, reset="latest") as running:
        await_offset(running, 99)
        saved = 0 if family in ("sarama", "kafka-go") else 60  # They ask for both ends under either policy.
        proxy.expect_metric(SAVED, saved)
        overtake(running, topic)
        await_offset(running, 189)
        assert offsets(running) == [*range(40, 100), *range(130, 190)]
        proxy.expect(topic, finding("expired", "loss", 10, 40, records_saved=saved),
                     finding("expired", "loss", 100, 130))


def test_rescue_restarts_a_recreated_topic_from_its_beginning(cluster):
    topic = Topic(cluster)
    topic.write(50)
    with watch(cluster, "--rescue", topic.name) as proxy:
        with Reader(proxy.bootstrap, topic, 0) as reader:
            assert len(reader.offsets()) == 50
        topic.recreate()
        topic.write(80)
        with Reader(proxy.bootstrap, topic, 50, reset="latest") as reader:
            assert reader.offsets(80) == list(range(80))
        proxy.expect(topic, {"kind": "recreated", "verdict": "notice", "records_saved": 50})


@pytest.mark.parametrize("family", clients.FAMILIES)
def test_rescue_restarts_a_running_member_in_a_recreated_topic(cluster, family):
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, 0)
    with watch(cluster, "--rescue", topic.name) as proxy, start(family, proxy, topic, reset="latest") as running:
        running.await_records(50)
        recreate_under(running, topic, proxy)
        if family == "franz-go":
            running.await_that(lambda read: any("UNKNOWN_TOPIC_ID" in error for error in read.errors))
            assert offsets(running) == list(range(50))
            return proxy.expect(topic)
        first = 50 if family == "kafka-go" else 0  # It comes back to its offset whatever it is told.
        await_offset(running, 79)
        assert offsets(running) == [*range(50), *range(first, 80)]
        proxy.expect(topic, finding("recreated", "loss" if first else "notice", 0, 50))


@pytest.mark.parametrize("family", clients.FAMILIES)
def test_rescue_restarts_a_group_whose_commit_went_with_the_old_topic(cluster, family):
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, 0)
    with watch(cluster, "--rescue", topic.name) as proxy, raw.Connection(proxy.port) as other:
        assert len(start(family, proxy, topic, count=50).finish().records) == 50
        other.metadata(topic.name)
        topic.recreate()
        topic.write(80)
        until(lambda: topic.commit(topic.name) is None)
        other.metadata(topic.name)
        with start(family, proxy, topic, reset="latest") as running:
            if family == "kafka-go":  # It asks for the start before the end, as a lag query does.
                proxy.await_headroom(topic, 80)
                assert offsets(running) == []
                proxy.expect(topic, finding("recreated", "notice", 0, 50), finding("reset_skip", "suspect", 0, 80))
                return proxy.expect_metric(DECISIONS, 0, action="rescue")
            await_offset(running, 79)
            assert offsets(running) == list(range(80))
            saved = 0 if family == "sarama" else 80
            proxy.expect(topic, finding("recreated", "notice", 0, 50, records_saved=saved))


@pytest.mark.parametrize("family", [family for family in clients.FAMILIES if family != "kafka-go"])
def test_rescue_is_repeated_for_a_group_that_restarts_before_it_has_a_commit_in_the_new_topic(cluster, family):
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, 0)
    with watch(cluster, "--rescue", topic.name) as proxy, raw.Connection(proxy.port) as other:
        assert len(start(family, proxy, topic, count=50).finish().records) == 50
        other.metadata(topic.name)
        topic.recreate()
        until(lambda: topic.commit(topic.name) is None)
        other.metadata(topic.name)
        with start(family, proxy, topic, reset="latest") as running:
            until(lambda: proxy.findings(topic))  # It has fetched in the new topic, and has got nothing to commit.
            assert running.stop().records == []
        topic.write(80)
        with start(family, proxy, topic, reset="latest") as running:
            until(lambda: 79 in offsets(running) or len(proxy.findings(topic)) > 1)
            assert offsets(running) == list(range(80))
        proxy.expect(topic, finding("recreated", "notice", 0, 50))
        proxy.expect_metric(DECISIONS, 2, action="rescue")


@pytest.mark.parametrize("has_fetched", [False, True])
def test_rescue_is_repeated_when_the_recreation_also_takes_the_partition_away(cluster, has_fetched):
    """What Java sends under KIP-848 when its reset at a new leader overtakes the revocation, which is a race."""
    topic = Topic(cluster)
    topic.write(50)
    topic.set_commit(topic.name, 0)
    with watch(cluster, "--rescue", topic.name) as proxy, raw.Connection(proxy.port, "app") as coordinator:
        port, topic_id = coordinator.metadata(topic.name)
        member = ask.Member(coordinator, topic)
        with raw.Connection(port, "app") as old_leader:
            assert ask.fetch(old_leader, topic_id, ask.committed(coordinator, topic))
        topic.recreate()
        topic.write(80)
        until(lambda: topic.commit(topic.name) is None)
        _, topic_id = coordinator.metadata(topic.name)
        with raw.Connection(port, "app") as leader:
            assert ask.epoch_end(leader, topic, 1) == -1
            assert ask.list_offset(leader, topic, ask.LATEST) == 0
            if has_fetched:
                assert ask.fetch(leader, topic_id, 0)
            member.give_up_partitions()
            assert ask.committed(coordinator, topic) == -1
            assert ask.list_offset(leader, topic, ask.LATEST) == 0
            assert ask.fetch(leader, topic_id, 0)
            # With no rebalance before them, the same two questions measure its lag.
            assert (ask.committed(coordinator, topic), ask.list_offset(leader, topic, ask.LATEST)) == (-1, 80)
        proxy.expect(topic, finding("recreated", "notice", 0, 50))


def test_rescue_leaves_a_new_group_alone_in_a_recreated_topic(cluster):
    topic = Topic(cluster)
    topic.write(50)
    with watch(cluster, "--rescue", topic.name) as proxy:
        assert len(start("librdkafka", proxy, topic, count=50).finish().records) == 50
        topic.recreate()
        topic.write(80)
        with clients.start("librdkafka", proxy.bootstrap, topic.name, f"{topic.name}-new", reset="latest") as running:
            proxy.await_headroom(topic, 80)
            assert running.stop().records == []
        proxy.expect_metric(DECISIONS, 0, action="rescue")


def test_rescue_leaves_a_new_group_a_lag_query_and_other_topics_alone(cluster):
    guarded, other = left_behind(cluster), left_behind(cluster)
    with watch(cluster, "--rescue", guarded.name) as proxy:
        for topic, group in [(guarded, f"{guarded.name}-new"), (other, other.name)]:
            with clients.start("librdkafka", proxy.bootstrap, topic.name, group, reset="latest") as running:
                proxy.await_headroom(topic, 60)
                assert running.stop().records == []
        with Reader(proxy.bootstrap, guarded, 10, reset="error") as stranded:
            assert (stranded.offsets(), stranded.errors) == ([], ["_AUTO_OFFSET_RESET"])
            assert stranded.watermarks() == (40, 100)
        proxy.expect_metric(DECISIONS, 0, action="rescue")


@pytest.mark.parametrize("family", [family for family in clients.FAMILIES if family != "kafkajs"])
def test_hold_tells_the_application_and_waits_for_release_while_other_partitions_flow(cluster, family):
    topic = left_behind(cluster, partitions=2)
    with watch(cluster, "--hold", topic.name) as proxy, start(family, proxy, topic) as running:
        running.await_that(lambda read: read.errors)
        hold = await_hold(proxy)
        assert (hold["topic"], hold["partition"], hold["offset"], hold["group"]) == (topic.name, 0, 10, topic.name)
        for last in (19, 39):
            topic.write(20, partition=1)
            await_offset(running, last, partition=1)
        assert offsets(running) == []
        release(proxy)
        await_offset(running, 99)

        overtake(running, topic)
        assert await_hold(proxy)["offset"] == 100
        topic.write(20, partition=1)
        await_offset(running, 59, partition=1)
        assert offsets(running) == list(range(40, 100))
        release(proxy)
        await_offset(running, 189)
        assert (offsets(running), offsets(running, 1)) == ([*range(40, 100), *range(130, 190)], list(range(60)))
        proxy.expect(topic, finding("expired", "loss", 10, 40), finding("expired", "loss", 100, 130))


def test_a_held_kafkajs_crashes_with_its_commit_intact(cluster):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name) as proxy:
        with start("kafkajs", proxy, topic) as running:
            read = running.finish()
        assert read.records == [] and "Topic authorization failed" in read.errors[0]
        assert topic.commit(topic.name) == 10
        release(proxy)
        with start("kafkajs", proxy, topic) as running:
            await_offset(running, 99)
            assert offsets(running) == list(range(40, 100))
            overtake(running, topic)
            read = running.finish()
        assert len(read.records) == 60 and "Topic authorization failed" in read.errors[0]
        assert await_hold(proxy)["offset"] == 100


@pytest.mark.parametrize("family", ["kafka-python", "sarama", "kafka-go"])
def test_a_hold_stands_across_a_restart_and_with_tracking_off(cluster, family):
    """One family with fetch sessions, and the two that are held where they land."""
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name) as proxy, start(family, proxy, topic) as running:
        hold = await_hold(proxy)
        proxy.stop()
        proxy.start()
        proxy.await_more_fetches()
        proxy.post("/api/v1/switches", {"tracking": False})
        proxy.await_more_fetches()
        assert (holds(proxy), running.seen()) == ([hold], [])
        proxy.expect_metric("gapwatch_guard_holds", 1, topic=topic.name)
        release(proxy)
        await_offset(running, 99)
        assert offsets(running) == list(range(40, 100))


def test_a_release_is_stored_and_covers_only_its_own_key(cluster):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name) as proxy:
        with Reader(proxy.bootstrap, topic, 10) as reader:
            assert (reader.offsets(), reader.errors) == ([], [HELD])
        release(proxy)
        proxy.stop(kill=True)
        proxy.start()
        for client_id, offset, held in [("reader", 10, False), ("reader", 11, True), ("other", 10, True),
                                        ("oldest", 0, False)]:
            with Reader(proxy.bootstrap, topic, offset, client_id=client_id) as reader:
                assert (reader.offsets(), reader.errors) == (([], [HELD]) if held else (list(range(40, 100)), []))


def test_with_tracking_off_a_new_decision_passes_and_is_counted(cluster):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name) as proxy:
        proxy.post("/api/v1/switches", {"tracking": False})
        with Reader(proxy.bootstrap, topic, 10) as reader:
            assert reader.offsets() == list(range(40, 100))
        assert holds(proxy) == [] and proxy.metric(DECISIONS, action="undecided") >= 1


def test_a_held_client_cannot_spin_the_broker(cluster):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name) as proxy, raw.Connection(proxy.port) as bootstrap:
        port, topic_id = bootstrap.metadata(topic.name)
        with raw.Connection(port) as client:
            began = time.monotonic()
            for _ in range(3):
                answer = client.call(raw.FETCH, 16, raw.fetch_body(topic_id, {0: 10}))
                assert raw.error(answer) == 29
            assert time.monotonic() - began >= 1.5


def test_with_both_flags_a_purge_is_held_and_the_reset_after_its_release_is_rescued(cluster):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name, "--rescue", topic.name) as proxy:
        with Reader(proxy.bootstrap, topic, 10, reset="latest") as reader:
            assert (reader.offsets(), reader.errors) == ([], [HELD])
            assert reader.watermarks() == (40, 100)
            release(proxy)
            assert reader.offsets(60) == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40, records_saved=60))


def test_with_both_flags_sarama_is_held_at_the_log_start(cluster):
    topic = left_behind(cluster)
    with (watch(cluster, "--hold", topic.name, "--rescue", topic.name) as proxy,
          start("sarama", proxy, topic, reset="latest") as running):
        running.await_that(lambda read: read.errors)
        assert (await_hold(proxy)["offset"], offsets(running)) == (10, [])
        release(proxy)
        await_offset(running, 99)
        assert offsets(running) == list(range(40, 100))
        proxy.expect(topic, finding("expired", "loss", 10, 40))


def test_a_dry_run_records_what_it_would_do_and_edits_nothing(cluster):
    topic = left_behind(cluster)
    with watch(cluster, "--hold", topic.name, "--rescue", topic.name, "--guard-dry-run") as proxy:
        with Reader(proxy.bootstrap, topic, 10, reset="latest") as reader:
            assert (reader.offsets(), reader.errors) == ([], [])
        proxy.expect(topic, finding("expired", "loss", 10, 40), finding("reset_skip", "loss", 40, 100))
        assert all(json.dumps(found["evidence"]).count("the guard would have") == 2 for found in proxy.findings(topic))
        for action, count in {"would_hold": 1, "would_rescue": 1, "hold": 0, "rescue": 0}.items():
            proxy.expect_metric(DECISIONS, count, action=action)
        assert holds(proxy) == []
