"""An evaluation's sums and counts so far, from which its running metrics are computed."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from trackeval.predict.errors import blamed_on
from trackeval.runs.records import Records
from trackeval.runs.summary import FastPathUse
from trackeval.stats.metric import Metric


@dataclass
class RunningTotals:
    """How far an evaluation has got. A resumed run starts from them."""

    parts: int = 0
    """How many batches are done. One with no readable sample is a part, but not a step."""
    steps: int = 0
    samples: int = 0
    seconds: float = 0
    sums: dict[str, Any] = field(default_factory=dict)
    """Each metric's sum of values, or the sums of the columns that it is made from."""
    skipped: list[dict[str, str]] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    fast_path: FastPathUse = field(default_factory=FastPathUse)
    """The backend that was used, which is known after the last step."""

    def add(self, records: Records, metrics: Sequence[Metric]) -> dict[str, float]:
        """Count one step, and return its own and the running values."""
        self.steps += 1
        self.samples += records.rows
        values = {}
        for metric in metrics:
            with blamed_on(f"The metric {metric.name}"):
                self.sums[metric.name] = _add(self.sums.get(metric.name), metric, records)
                values[metric.name] = metric(records)
        values |= {f"running_{name}": value for name, value in self.running(metrics).items()}
        return {name: value for name, value in values.items() if math.isfinite(value)}

    def running(self, metrics: Sequence[Metric]) -> dict[str, float]:
        values = {}
        for metric in metrics if self.sums else ():
            sums = self.sums[metric.name]
            values[metric.name] = (
                metric.of_sums.value(sums) if metric.of_sums else sums / self.samples
            )
        return values

    def to_dict(self) -> dict[str, Any]:
        copies = {"sums": dict(self.sums), "skipped": list(self.skipped), "notes": dict(self.notes)}
        return {name: value for name, value in vars(self).items() if name != "fast_path"} | copies

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "RunningTotals":
        totals = cls(**stored)
        totals.notes = Counter(totals.notes)
        return totals


def _add(before: Any, metric: Metric, records: Records) -> Any:
    if not metric.of_sums:
        return (before or 0) + float(metric.values(records).sum())
    sums = metric.of_sums.sums(records)
    return {
        name: np.add(each, before[name] if before else 0).tolist() for name, each in sums.items()
    }
