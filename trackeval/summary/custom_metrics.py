"""The user's custom metrics.

A mean's value for each sample is stored in the records as `metric.<name>`, so that it can be
sliced, compared and gated later without its code. Of any other metric, the bootstrap draws are
stored, so that it can be compared and gated as a whole.
"""

import inspect
import math
import re
import warnings
import zlib
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.config.policy import RESOURCES
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.errors import blamed_on
from trackeval.runs.manifest import MetricDefinition
from trackeval.runs.records import Records
from trackeval.runs.summary import Draws
from trackeval.stats.intervals import DRAWS, resamples
from trackeval.stats.latency import LATENCIES
from trackeval.stats.metric import Columns, Floats, Metric, finite
from trackeval.usercode.digest import code_digest
from trackeval.usercode.importing import load_object

RESERVED = {"samples", "data", "run", "status", "format", "entries", *RESOURCES, *LATENCIES}
"""The names that trackers and policies use for other things, which no metric may take."""


def load_metric(reference: str, of_function: Callable[[Any], Metric | None]) -> Metric:
    """Import a custom metric. `of_function` makes one of a plain function, if the task can."""
    if inspect.isfunction(metric := load_object(reference)):
        metric = of_function(metric) or metric
    if not isinstance(metric, Metric):
        raise UsageError(f"{reference} is a {type(metric).__name__}. Make it a trackeval.Metric.")
    return metric


def definitions(metrics: Sequence[Metric], builtin: Collection[str]) -> dict[str, MetricDefinition]:
    """Check the custom metrics' names, and return what `run.json` keeps of each."""
    names = [metric.name for metric in metrics]
    for name in names:
        taken = name in RESERVED or name in builtin or names.count(name) > 1
        if taken or not re.fullmatch(r"(?!running_)[a-z][a-z0-9_]{0,63}", name):
            raise UsageError(
                f"The metric name {name!r} is taken or not allowed. Choose another, in lower "
                "case with digits and underscores."
            )
    return {
        metric.name: MetricDefinition(
            higher_is_better=metric.higher_is_better,
            bounds=[finite(bound) for bound in metric.bounds],
            stored=metric.per_sample is not None,
            code=_code(metric),
        )
        for metric in metrics
    }


def _code(metric: Metric) -> str:
    function = metric.of_sums.finish if metric.of_sums else metric.per_sample or metric.compute
    return code_digest([list(metric.columns), function, metric.higher_is_better])


def stored_mean(name: str, definition: MetricDefinition) -> Metric:
    """Make a custom mean from its stored definition, which needs none of its code."""
    low, high = definition.bounds
    bounds = (-math.inf if low is None else low, math.inf if high is None else high)
    better = definition.higher_is_better
    return Metric.mean(name, f"metric.{name}", higher_is_better=better, bounds=bounds)


def bootstrap_draws(metric: Metric, records: Records) -> Draws:
    """Draw a metric's bootstrap values. Weights go by sorted id, so that runs can be paired."""
    columns = metric.subset(records, np.argsort(records["id"]))
    checksum, values = 0, []
    for weights in resamples(np.ones(records.rows), DRAWS):
        checksum = zlib.crc32(weights.data, checksum)
        values.append(finite(metric(columns, weights)))
    return Draws(
        weights=f"{checksum:08x}",
        values=values,
        resolution=finite(metric.resolution(records)),
        bias=metric.bias(records) if metric.bias else 0,
    )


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
            if name in records:
                table = table.drop_columns(name)
            table = table.append_column(name, pa.array(_checked_values(metric, records)))
    return table


def check_weighting(metric: Metric, records: Columns) -> None:
    """Refuse a metric that ignores its weights, whose intervals would have no width."""
    if metric.compute is None or metric.of_sums or (samples := len(records[metric.columns[0]])) < 2:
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


def blamed_on_metric(metric: Metric) -> AbstractContextManager[None]:
    """Turn an exception in a metric's code into an error that names the metric."""
    return blamed_on(f"The metric {metric.name}", f"It sees the columns {list(metric.columns)}.")


def _checked_values(metric: Metric, records: Records) -> Floats:
    with blamed_on_metric(metric):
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
