"""A member's first answer is larger than the sockets' buffers, so it has not passed until it is read."""

import select

import pytest

from lab import ask, raw
from lab.guard import left_behind
from lab.proxy import finding
from lab.topic import Topic
from lab.wait import until

pytestmark = pytest.mark.groups


@pytest.fixture
def topic(cluster):
    topic = Topic(cluster)
    topic.write(40, batch=1, size=900_000)
    topic.set_commit(topic.name, 10)
    return topic


def begin_to_fetch(app, topic_id, offset):
    app.send(raw.FETCH, 16, raw.fetch_body(topic_id, {0: offset}, 50 << 20))
    until(lambda: select.select([app.socket], [], [], 0)[0])


def begin_to_fetch_at_commit(coordinator, app, topic, topic_id):
    ask.Member(coordinator, topic)
    assert ask.committed(coordinator, topic) == 10
    begin_to_fetch(app, topic_id, 10)


def test_a_member_is_no_longer_stranded_once_its_answer_has_passed(topic, proxy):
    (coordinator, topic_id), (app, _) = ask.connect(proxy, topic), ask.connect(proxy, topic)
    with coordinator, app, ask.connect(proxy, topic, "monitor")[0] as monitor:
        begin_to_fetch_at_commit(coordinator, app, topic, topic_id)
        topic.delete_below(20)
        assert ask.list_offset(monitor, topic, ask.EARLIEST) == 20
        until(lambda: proxy.findings(topic))
        assert len(raw.records(app.receive())) > 30 * 900_000
        proxy.expect(topic)


def test_a_slow_answer_from_above_a_rewound_commit_withdraws_the_loss_too(topic, proxy):
    with ask.connect(proxy, topic)[0] as earlier:
        member = ask.Member(earlier, topic)
        member.commit(10)
        member.leave()
    topic.set_commit(topic.name, 2, through=proxy.bootstrap)
    topic.delete_below(5)
    (coordinator, topic_id), (app, _) = ask.connect(proxy, topic), ask.connect(proxy, topic)
    with coordinator, app, ask.connect(proxy, topic, "monitor")[0] as monitor:
        ask.Member(coordinator, topic)
        assert (ask.committed(coordinator, topic), ask.list_offset(app, topic, ask.EARLIEST)) == (2, 5)
        begin_to_fetch(app, topic_id, 5)
        topic.delete_below(20)
        assert ask.list_offset(monitor, topic, ask.EARLIEST) == 20
        until(lambda: len(proxy.findings(topic)) == 2)
        assert len(raw.records(app.receive())) > 30 * 900_000
        proxy.expect(topic, finding("rewind", "notice", 2, 10))


def test_a_member_that_the_old_topic_served_at_its_commit_is_not_stranded_in_the_new(cluster, topic, proxy):
    control = left_behind(cluster)
    (coordinator, topic_id), (app, _) = ask.connect(proxy, topic), ask.connect(proxy, topic)
    with coordinator, app, ask.connect(proxy, topic, "other")[0] as other:
        begin_to_fetch_at_commit(coordinator, app, topic, topic_id)
        topic.recreate()
        assert other.metadata(topic.name)[1] != topic_id
        assert raw.records(app.receive())
        topic.write(30)
        topic.delete_below(20)
        assert ask.list_offset(other, topic, ask.EARLIEST) == 20
        # This one's grace begins later, so its finding shows that both have ended.
        ask.Member(other, control)
        assert (ask.committed(other, control), ask.list_offset(other, control, ask.EARLIEST)) == (10, 40)
        until(lambda: proxy.findings(control))
        proxy.expect(topic)
