"""What the user's callback sees."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from PIL import Image

    from trackeval.stats.metric import Columns


@dataclass(frozen=True)
class Step:
    """One scored batch, as a callback sees it."""

    index: int
    inputs: Sequence[Any]
    """Each sample as it was read."""
    outputs: Any
    """What the model returned, or your task's columns; a list if the samples went one by one."""
    records: Columns
    """The batch's records, as NumPy arrays by column."""
    _attach: Callable[[str, Image.Image], None] = field(repr=False)

    def attach(self, name: str, picture: Image.Image) -> None:
        """Keep a PIL image with the run. It goes into the report and to the trackers."""
        self._attach(name, picture)


Callback = Callable[[Step], object]
