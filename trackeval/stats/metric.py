"""What a metric is: a pure function of records and one weight for each record.

A slice is 0/1 weights, a bootstrap draw is counts, and a paired comparison is the same weights
on two runs.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import UsageError
from trackeval.stats.sums import OfSums

Columns = Mapping[str, NDArray[Any]]
Floats = NDArray[np.float64]

SHARE = (0.0, 1.0)


@dataclass(frozen=True)
class Prepared:
    """A `compute` that does its sorting once, for all the weights that follow."""

    prepare: Callable[[Columns], Callable[[Floats], float]]

    def __call__(self, records: Columns, weights: Floats) -> float:
        return self.prepare(records)(weights)


@dataclass(frozen=True)
class Metric:
    """A score of a run. Give `per_sample` for a mean over samples, or else `compute`.

    `per_sample(records)` returns one number for each sample. `compute(records, weights)` returns
    one number, counting each sample as often as its weight says. `records` maps the names in
    `columns` to NumPy arrays.
    """

    name: str
    columns: Sequence[str]
    _: KW_ONLY
    higher_is_better: bool
    per_sample: Callable[[Columns], NDArray[Any]] | None = None
    compute: Callable[[Columns, Floats], float] | None = None
    bounds: tuple[float, float] = (-math.inf, math.inf)
    """The least and the most that the metric can be. Known bounds make a gate sharper."""
    coarseness: Callable[[Columns], float] | None = None
    """For `compute`: how much one sample can move the metric, if more than its equal share."""
    bias: Callable[[Columns], float] | None = None
    """For `compute`: the most that the metric is off on average, at this number of samples."""
    largest_change: Callable[[Columns, Columns], float] | None = None
    """How far one more sample could move the difference of two runs, by the changes they show."""

    def __post_init__(self) -> None:
        if (
            (self.per_sample is None) == (self.compute is None)
            or isinstance(self.columns, str)
            or not self.columns
        ):
            raise UsageError(
                f"The metric {self.name} needs a list of columns, and per_sample or compute."
            )

    @classmethod
    def mean(
        cls,
        name: str,
        column: str | None = None,
        *,
        higher_is_better: bool,
        bounds: tuple[float, float] = (-math.inf, math.inf),
    ) -> "Metric":
        """The mean of one column, by default the one with the metric's name."""
        read = column or name
        values = itemgetter(read)
        return cls(
            name, (read,), per_sample=values, higher_is_better=higher_is_better, bounds=bounds
        )

    @classmethod
    def from_sums(
        cls,
        name: str,
        columns: Sequence[str],
        finish: Callable[[Mapping[str, Any]], float],
        *,
        higher_is_better: bool,
        bounds: tuple[float, float] = (-math.inf, math.inf),
    ) -> "Metric":
        """A function of the columns' sums over the samples, such as perplexity or F1.

        `finish` gets the sums by column; that of a vector column is a vector.
        """
        of_sums = OfSums(finish, columns)
        return cls(
            name,
            columns,
            compute=of_sums,
            coarseness=of_sums.largest_step,
            higher_is_better=higher_is_better,
            bounds=bounds,
        )

    @property
    def of_sums(self) -> OfSums | None:
        """The function of sums, if `from_sums` made this metric."""
        return self.compute if isinstance(self.compute, OfSums) else None

    @property
    def sign(self) -> int:
        """The factor that turns a change of the metric into a gain: 1 or -1."""
        return 1 if self.higher_is_better else -1

    @property
    def width(self) -> float:
        """The most by which two of its values can differ. It is infinite if a bound is."""
        return self.bounds[1] - self.bounds[0]

    def applies_to(self, records: Columns) -> bool:
        return all(name in records for name in self.columns)

    def resolution(self, records: Columns) -> float:
        """Return how far one sample can move the metric: by default, its equal share."""
        if self.coarseness is not None:
            return self.coarseness(records)
        scale = self.width if math.isfinite(self.width) else abs(self(records))
        return scale / len(records[self.columns[0]])

    def values(self, records: Columns) -> Floats:
        assert self.per_sample is not None
        values = np.asarray(self.per_sample(records))
        if values.dtype == object and all(np.size(each) == 1 for each in values):
            values = np.hstack(list(values))  # A ragged column with one number for each sample.
        return values.astype(np.float64, copy=False)

    def sample_values(self, records: Columns) -> Floats:
        """The metric of each sample alone; NaN where that is undefined, as for `compute`."""
        if self.per_sample is not None:
            return self.values(records)
        if self.of_sums is not None:
            return self.of_sums.each(records)
        return np.full(len(records[self.columns[0]]), math.nan)

    def __call__(self, records: Columns, weights: Floats | None = None) -> float:
        if weights is None:
            weights = np.ones(len(records[self.columns[0]]))
        total = weights.sum()
        if total == 0:
            return math.nan  # Zero would look like a score.
        if self.compute is not None:
            value = self.compute({name: records[name] for name in self.columns}, weights)
            return float(np.asarray(value).item())
        return float((weights * self.values(records)).sum() / total)

    def subset(self, records: Columns, rows: NDArray[np.intp]) -> Columns:
        return {name: records[name][rows] for name in self.columns}


@dataclass(frozen=True, kw_only=True)
class MetricOnRows(Metric):
    """A metric that depends on only some samples, as a class's recall does on that class's.

    Intervals and bounds are those of the inner metric on those samples.
    """

    inner: Metric
    bears: Callable[[Columns], NDArray[np.bool_]]

    @classmethod
    def of(cls, inner: Metric, bears: Callable[[Columns], NDArray[np.bool_]]) -> "MetricOnRows":
        return cls(
            inner.name,
            inner.columns,
            compute=lambda records, weights: inner(records, weights * bears(records)),
            higher_is_better=inner.higher_is_better,
            bounds=inner.bounds,
            inner=inner,
            bears=bears,
        )

    def rows(self, *runs: Columns) -> NDArray[np.intp]:
        return np.flatnonzero(np.logical_or.reduce([self.bears(run) for run in runs]))


@dataclass(frozen=True, kw_only=True)
class Exponential(Metric):
    """A metric that is e to the power of another, as perplexity is of the loss.

    Its change is bounded through the other's, so that equivalent checks on the two agree.
    """

    exponent: Metric

    @classmethod
    def of(cls, name: str, exponent: Metric) -> "Exponential":
        sums = exponent.of_sums
        assert sums is not None
        power = OfSums(lambda totals: np.exp(sums.finish(totals)), sums.columns)
        return cls(
            name,
            exponent.columns,
            compute=power,
            coarseness=power.largest_step,
            higher_is_better=exponent.higher_is_better,
            bounds=(math.exp(exponent.bounds[0]), math.inf),
            exponent=exponent,
        )


class ErrorRate(Metric):
    """Errors as a share of a length, such as a text's. Insertions can take it past 1."""

    @classmethod
    def of(cls, name: str, errors: str, length: str) -> "ErrorRate":
        return cls(**vars(log_loss(name, errors, length)))


def log_loss(name: str, total: str, count: str, scale: float = 1) -> Metric:
    """Make a metric of a summed loss divided by a count, such as of tokens, times `scale`."""
    ratio = OfSums(lambda sums: scale * sums[total] / sums[count], (total, count))
    return Metric(
        name,
        ratio.columns,
        compute=ratio,
        coarseness=partial(ratio.largest_step, unit=abs(scale)),
        largest_change=partial(_long_sample_change, total, count, abs(scale)),
        higher_is_better=False,
        bounds=(0, math.inf),
    )


def _long_sample_change(total: str, count: str, scale: float, old: Columns, new: Columns) -> float:
    """Suppose that the worst change for each unit, which a short sample may show, hits a long one.

    The long one has the length that the average unit lies in. The shortest are left out as noise.
    """
    sizes = np.minimum(old[count], new[count]).astype(np.float64)
    rows = sizes > np.median(sizes) / 4
    change = new[total][rows] / new[count][rows] - old[total][rows] / old[count][rows]
    return float(scale * np.abs(change).max(initial=0) * (sizes @ sizes) / sizes.sum() ** 2)


def finite(value: float) -> float | None:
    """Return the value, or None if it is NaN or infinite, which JSON cannot hold."""
    return float(value) if math.isfinite(value) else None
