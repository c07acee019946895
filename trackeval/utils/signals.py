"""Turning a request to stop into one KeyboardInterrupt."""

import signal
from typing import Any


def interrupt_once(*kinds: signal.Signals) -> None:
    """Make the first of these signals a KeyboardInterrupt, and ignore repeats while saving."""

    def interrupt(*_: Any) -> None:
        for kind in kinds:
            signal.signal(kind, signal.SIG_IGN)
        raise KeyboardInterrupt

    for kind in kinds:
        signal.signal(kind, interrupt)
