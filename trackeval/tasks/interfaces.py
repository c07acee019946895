"""What the user's own task or callback sees."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

if TYPE_CHECKING:
    from PIL import Image
    from torch import nn

    from trackeval.metrics.base import Columns, Metric


class Task(Protocol):
    """A way to score a model. Name the class or an instance as `task: file.py:Name`."""

    @property
    def metrics(self) -> Sequence[Metric]:
        """The run's metrics. The first mean tells which samples are better or worse."""

    def score(self, model: nn.Module, batch: Any) -> Mapping[str, Any]:
        """Return columns of the records, each with one number or text for each sample.

        The batch is collated and on the model's device; the model is in eval mode and gradients
        are off. A column named `prediction` is shown in reports.
        """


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
