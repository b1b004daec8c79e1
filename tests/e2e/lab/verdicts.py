"""Waiting for findings whose verdict may still rise."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Collection
from typing import Any

from lab.proxy import Proxy
from lab.topic import Topic
from lab.wait import until

ANY = ("loss", "suspect", "notice")
# A suspect becomes a loss after 10 s with no second candidate. The rest is for the ledger's tick and the store.
_RISE_SECONDS = 13
_REPORT_SECONDS = 40


def wait_out_verdicts() -> None:
    """Nothing shows that a verdict has not risen, so this is the one wait on the clock."""
    time.sleep(_RISE_SECONDS)


def brief(proxy: Proxy, topic: Topic) -> list[tuple[str, str, int, int | None]]:
    return [(found["kind"], found["verdict"], found["from"], found["to"]) for found in proxy.findings(topic)]


def reported(proxy: Proxy, topic: Topic, start: int, end: int | None, verdicts: Collection[str] = ("loss", "suspect"),
             kind: str | None = None) -> dict[str, Any]:
    """Waits for a finding of exactly that range."""
    def matches() -> list[dict[str, Any]]:
        return [found for found in proxy.findings(topic) if (found["from"], found["to"]) == (start, end)
                and found["verdict"] in verdicts and kind in (None, found["kind"])]

    with contextlib.suppress(TimeoutError):
        return dict(until(matches, _REPORT_SECONDS)[0])
    raise AssertionError(f"no {' or '.join(verdicts)} for [{start}, {end}); there is {brief(proxy, topic)}")


def quiet(proxy: Proxy, topic: Topic, allow: Collection[str] = ("notice",)) -> None:
    """No finding has, or comes to have, a verdict outside `allow`."""
    wait_out_verdicts()
    unwanted = [found for found in proxy.findings(topic) if found["verdict"] not in allow]
    assert [(found["kind"], found["verdict"], found["partition"], found["summary"]) for found in unwanted] == []


def settled(proxy: Proxy, topic: Topic) -> list[tuple[str, str, int, int | None]]:
    """All of the topic's findings in order of offset, once no verdict can rise any more."""
    wait_out_verdicts()
    return sorted(brief(proxy, topic), key=lambda found: (found[2], found[0]))
