"""What a task gives the engine: parts of the data to read, and a way to score a batch."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa
from torch import nn

from trackeval.engine.runtime import Runtime
from trackeval.support.choices import Choice


@dataclass
class Batch:
    inputs: list[Any] = field(default_factory=list)
    rows: list[dict[str, Any]] = field(default_factory=list)
    """The start of each sample's record: at least its `id`."""
    unreadable: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `reason` of each sample that is missing from the batch."""
    notes: Counter[str] = field(default_factory=Counter)
    """Counts for warnings, keyed by the warning's text with `{}` for the count."""

    def halves(self) -> tuple["Batch", "Batch"]:
        middle = len(self.rows) // 2
        return (
            Batch(self.inputs[:middle], self.rows[:middle], notes=self.notes),
            Batch(self.inputs[middle:], self.rows[middle:], notes=self.notes),
        )


@dataclass
class Plan:
    """What a task has worked out before the first step."""

    samples: int | None
    """How many will be evaluated; None for a stream of unknown length."""
    batch_size: int
    """A size that suits the inputs and the device."""
    protocol: dict[str, Any]
    """How records are scored. Its `kind` names the family of metrics."""
    manifest: dict[str, Any] = field(default_factory=dict)
    """Further fields of `run.json`, such as `classes`."""
    recipe: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    columns: list[str] = field(default_factory=list)
    """The columns that can be sliced on."""
    partial: bool = False
    choices: list[Choice] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Evaluation(Protocol):
    """One model on one data set."""

    plan: Plan
    model: nn.Module

    def cut(self, batch_size: int) -> Iterable[Any]:
        """Divide the data into one part for each step."""

    def read(self, part: Any) -> Batch:
        """Read one part. Called from several threads at once."""

    def score(self, batch: Batch, runtime: Runtime) -> Mapping[str, Any]:
        """Run the model, and return further columns with one value for each sample."""


def as_table(rows: list[dict[str, Any]], scores: Mapping[str, Any], step: int) -> pa.Table:
    columns = {name: [row[name] for row in rows] for name in rows[0]}
    return pa.table({**columns, **scores, "step": [step] * len(rows)})
