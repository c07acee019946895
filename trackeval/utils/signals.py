"""Turning a request to stop into one KeyboardInterrupt."""

import signal
from typing import Any


def interrupt_once(*kinds: signal.Signals) -> None:
    """Schedulers and launchers repeat their SIGTERM, which must not cut the saving short."""

    def interrupt(*_: Any) -> None:
        for kind in kinds:
            signal.signal(kind, signal.SIG_IGN)
        raise KeyboardInterrupt

    for kind in kinds:
        signal.signal(kind, interrupt)
