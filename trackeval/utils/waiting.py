"""Waiting for something that another process does."""

import time
from collections.abc import Callable

POLL_SECONDS = 0.01


def wait_for(condition: Callable[[], bool], seconds: float) -> bool:
    """Poll until the condition holds, and return whether it did so in time."""
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    return met
