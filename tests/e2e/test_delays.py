"""Time passes between the requests that make up one finding. These scenarios wait out the ledger's own timers."""

import time

import pytest

from lab import ask
from lab.proxy import finding
from lab.topic import Topic

# For so long, an answer to ListOffsets counts as just given.
JUST_NOW_SECONDS = 60
# For so long, a member may hold an expired commit and send no Fetch.
GRACE_SECONDS = 15


@pytest.mark.core
def test_a_loss_ends_where_its_consumer_was_sent_however_late_the_log_start_shows(cluster, proxy):
    topic = Topic(cluster)
    topic.write(45)
    topic.delete_below(20)
    (app, _), (monitor, _) = ask.connect(proxy, topic), ask.connect(proxy, topic, "monitor")
    with app, monitor:
        assert ask.fetch_by_name(app, topic, 10) == ask.OFFSET_OUT_OF_RANGE
        assert ask.list_offset(app, topic, ask.LATEST) == 45
        time.sleep(JUST_NOW_SECONDS + 1)
        topic.write(55)
        topic.delete_below(76)
        assert ask.list_offset(monitor, topic, ask.EARLIEST) == 76
        proxy.expect(topic, finding("expired", "loss", 10, 45))
        assert ask.fetch_by_name(app, topic, 45) == ask.OFFSET_OUT_OF_RANGE
        assert ask.fetch_by_name(app, topic, ask.list_offset(app, topic, ask.EARLIEST)) == 0
    proxy.expect(topic, finding("expired", "loss", 10, 45), finding("expired", "loss", 45, 76))
