"""What the user implements."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from trackeval.stats.metric import Metric

if TYPE_CHECKING:
    from torch import nn


class Task(Protocol):
    """A way to score a model. Name the class or an instance as `task: file.py:Name`.

    With a method `predict(model, inputs)`, which returns columns too, the model can be served.
    """

    @property
    def metrics(self) -> Sequence[Metric]:
        """The run's metrics. The first mean, or else function of sums, ranks the samples."""

    def score(self, model: nn.Module, batch: Any) -> Mapping[str, Any]:
        """Return columns of the records, each with one entry for each sample.

        An entry is a number, a text, a vector (a row of an array) or a sequence of any length (an
        item of a list). The batch is collated and on the model's device; the model is in eval mode
        and gradients are off. A column named `prediction` is shown in reports.
        """
