"""The user's own metrics.

A mean's value for each sample is stored in the records as `metric.<name>`, so that it can be
sliced, compared and gated later without its code.
"""

import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.metrics.base import Columns, Floats, Metric, finite
from trackeval.runs.records import Records
from trackeval.support.usercode import blamed_on, load_object

if TYPE_CHECKING:
    from trackeval.metrics.catalog import Family

_RESERVED = {
    "samples",
    "data",
    "run",
    "status",
    "format",
    "entries",
    "throughput",
    "parameters",
    "model_size_mb",
}


def load_metric(reference: str) -> Metric:
    if not isinstance(metric := load_object(reference), Metric):
        raise UsageError(f"{reference} is a {type(metric).__name__}. Make it a trackeval.Metric.")
    return metric


def definitions(metrics: Sequence[Metric], builtin: "Family") -> dict[str, dict[str, Any]]:
    """What `run.json` keeps of each metric."""
    names = [metric.name for metric in metrics]
    for name in names:
        taken = name in _RESERVED or name in builtin.names or names.count(name) > 1
        if taken or not re.fullmatch(r"(?!running_)[a-z][a-z0-9_]{0,63}", name):
            raise UsageError(
                f"The metric name {name!r} is taken or not allowed. Choose another, in lower "
                "case with digits and underscores."
            )
    return {
        metric.name: {
            "higher_is_better": metric.higher_is_better,
            "bounds": [finite(bound) for bound in metric.bounds],
            "stored": metric.per_sample is not None,
        }
        for metric in metrics
    }


def with_values(table: pa.Table, metrics: Sequence[Metric]) -> pa.Table:
    """Check that the records have what the metrics read, and add each mean's values."""
    for metric in metrics:
        records = Records(table)
        if lacking := [name for name in metric.columns if name not in records]:
            raise TrackevalError(
                f"The metric {metric.name} reads {lacking[0]!r}, but the records have only "
                f"{listing(records, 20)}. Correct its columns."
            )
        check_weighting(metric, records)
        if metric.per_sample is not None:
            name = f"metric.{metric.name}"
            table = table.drop_columns([name] * (name in records))
            table = table.append_column(name, pa.array(_checked_values(metric, records)))
    return table


def check_weighting(metric: Metric, records: Columns) -> None:
    """A metric that ignores its weights would get intervals of no width, and pass any gate."""
    if metric.compute is None or (samples := len(records[metric.columns[0]])) < 2:
        return
    weights = (np.arange(samples) % 2).astype(np.float64)
    try:
        with warnings.catch_warnings(action="ignore"):
            whole, weighted = metric(records), metric(records, weights)
            alone = metric(metric.subset(records, np.flatnonzero(weights)))
    except Exception:  # It may be undefined on so few samples; the summary reports real errors.
        return
    if weighted == whole and math.isfinite(alone) and not math.isclose(alone, whole):
        raise TrackevalError(
            f"The metric {metric.name} ignores its weights. Count each sample as often as its "
            "weight says, as with np.repeat(values, weights.astype(int))."
        )


def _checked_values(metric: Metric, records: Records) -> Floats:
    with blamed_on(f"The metric {metric.name}", f"It sees the columns {list(metric.columns)}."):
        values = metric.values({name: records[name] for name in metric.columns})
    if values.shape != (records.rows,):
        raise TrackevalError(
            f"The metric {metric.name} gave the shape {list(values.shape)} for {records.rows} "
            "samples. Its `per_sample` must give one number for each."
        )
    low, high = metric.bounds
    if len(wrong := np.flatnonzero(~(np.isfinite(values) & (values >= low) & (values <= high)))):
        raise TrackevalError(
            f"The metric {metric.name} is {values[wrong[0]]} for sample {records['id'][wrong[0]]}, "
            f"but must be finite and from {low} to {high}. Check the model and the metric."
        )
    return values


class NoBuiltins:
    """The family of a task that brings all its metrics itself. It is used within `WithOwn`."""

    names = streamed = ()

    def defaults(self) -> list[str]:
        return []

    def metric(self, name: str) -> Metric | None:
        return None

    def mistakes(self, records: Columns) -> Floats:
        return np.zeros(len(records["id"]))

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        label, prediction = row.get("label_name", ""), row.get("prediction", "")
        return {"expected": _short(label), "got": _short(prediction)}

    def details(self, records: Columns) -> dict[str, Any]:
        return {}


class WithOwn:
    """A family, and the own metrics that a run's manifest defines."""

    def __init__(self, builtin: "Family", defined: Mapping[str, Mapping[str, Any]]) -> None:
        self._builtin, self._defined = builtin, defined
        means = [name for name, definition in defined.items() if definition["stored"]]
        self.names, self.streamed = [*builtin.names, *defined], [*builtin.streamed, *means]
        self._own_headline = None if builtin.defaults() else means[0]

    def details(self, records: Columns) -> dict[str, Any]:
        return self._builtin.details(records)

    def defaults(self) -> list[str]:
        own = [name for name in self.streamed if name in self._defined]
        return self._builtin.defaults() + own

    def metric(self, name: str) -> Metric | None:
        if name not in self._defined:
            return self._builtin.metric(name)
        if not (definition := self._defined[name])["stored"]:
            return None
        low, high = definition["bounds"]
        bounds = (-math.inf if low is None else low, math.inf if high is None else high)
        better = definition["higher_is_better"]
        return Metric.mean(name, f"metric.{name}", higher_is_better=better, bounds=bounds)

    def mistakes(self, records: Columns) -> Floats:
        if not (metric := self._own_headline and self.metric(self._own_headline)):
            return self._builtin.mistakes(records)
        badness = metric.values(records) * (-1 if metric.higher_is_better else 1)
        return np.asarray(badness - badness.min())

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        words = self._builtin.describe(row)
        if name := self._own_headline:
            words["got"] = f"{words['got']} ({name} {row[f'metric.{name}']:.4g})".strip()
        return words


def _short(value: Any) -> str:
    try:
        return f"{float(value):.6g}"
    except (TypeError, ValueError):
        return str(value)[:200]
