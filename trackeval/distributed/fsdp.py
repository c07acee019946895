"""Keeping the ranks of an FSDP model in step, since each forward pass needs them all."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trackeval.distributed.group import ProcessGroup
from trackeval.errors import ProcessError


class FsdpJoin:
    """Has a rank with nothing left to score repeat its last pass, and drop the result."""

    def __init__(self, group: ProcessGroup) -> None:
        self._group = group
        self._last: Callable[[], Any] | None = None

    def forward(self, forward: Callable[[], Any]) -> Any:
        """Run a forward pass, after telling the other ranks that one is coming."""
        self._group.gather(lambda: True, any)
        self._last = forward
        return forward()

    @contextmanager
    def uneven_passes(self) -> Iterator[None]:
        """Enclose work in which the ranks may run the model unequally often."""
        broken = False
        try:
            yield
        except (ProcessError, KeyboardInterrupt):
            broken = True
            raise
        finally:
            while not broken and self._group.gather(lambda: False, any):
                if self._last is None:
                    raise ProcessError("This rank has no sample to run the sharded model on.")
                self._last()
