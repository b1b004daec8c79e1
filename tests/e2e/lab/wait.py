"""Waiting for a condition. Deadlines are generous: only a failing scenario ever reaches one."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

from confluent_kafka import KafkaException

PATIENCE = 180.0


def until(condition: Callable[[], Any], seconds: float = PATIENCE) -> Any:
    """Retries through Kafka's errors until `condition` is true, and returns its value."""
    deadline = time.monotonic() + seconds
    pause = 0.02
    last: object = None
    while time.monotonic() < deadline:
        try:
            if last := condition():
                return last
        except KafkaException as error:
            last = error
        time.sleep(pause)
        pause = min(2 * pause, 0.3)
    raise TimeoutError(f"still {last!r} after {seconds} s")
