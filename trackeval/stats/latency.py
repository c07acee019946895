"""Percentiles of a predictor's timings, as metrics of a column `ms`."""

from functools import partial

import numpy as np

from trackeval.stats.metric import Columns, Floats, Metric


def _percentile(percent: int, records: Columns, weights: Floats) -> float:
    return float(np.percentile(np.repeat(records["ms"], weights.astype(int)), percent))


LATENCIES = {
    name: Metric(name, ["ms"], compute=partial(_percentile, percent), higher_is_better=False)
    for name, percent in (("latency_p50_ms", 50), ("latency_p95_ms", 95))
}
