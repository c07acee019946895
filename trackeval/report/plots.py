"""The geometry of a report's plots. The template draws them."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from trackeval.gating.pairing import Scored
from trackeval.metrics.classification import calibration_bins

CONFUSION_CLASSES = 16


def interval_plot(entry: Mapping[str, Any]) -> dict[str, Any] | None:
    """Place zero, the difference, its bounds and the margin on a line, in percent of its width."""
    if entry.get("difference") is None:
        return None
    sign = 1 if entry["higher_is_better"] else -1
    low, high = entry["interval"] or (entry["difference"],) * 2
    points = {"zero": 0, "value": entry["difference"], "low": low, "high": high}
    if (margin := entry.get("max_regression", entry.get("min_improvement"))) is not None:
        points["margin"] = sign * (-margin if "max_regression" in entry else margin)
    start, stop = min(points.values()), max(points.values())
    placed = {
        name: round(12 + 76 * (value - start) / (stop - start), 2) if stop > start else 50
        for name, value in points.items()
    }
    return placed | {"limit": points.get("margin"), "worse_is_left": sign > 0}


def confusion_plot(run: Scored) -> dict[str, Any] | None:
    """The whole matrix or, for many classes, those in the most frequent confusions."""
    if not (cells := run.summary.get("confusion")):
        return None
    counts = {(label, prediction): count for label, prediction, count in cells}
    totals: Counter[int] = Counter()
    for (label, _), count in counts.items():
        totals[label] += count
    ranked = sorted(counts, key=lambda cell: (cell[0] == cell[1], -counts[cell]))
    present = list(dict.fromkeys(index for cell in ranked for index in cell))
    shown = present[:CONFUSION_CLASSES] if len(present) > CONFUSION_CLASSES else sorted(present)
    titles = run.manifest.get("class_titles")
    names = [titles[i].partition(",")[0] if titles else run.manifest["classes"][i] for i in shown]
    rows = [
        [
            (count := counts.get((a, b), 0), round((count / max(totals[a], 1)) ** 0.5, 2))
            for b in shown
        ]
        for a in shown
    ]
    return {"names": names, "rows": rows, "classes": len(present)}


def calibration_plot(run: Scored) -> list[dict[str, float]]:
    """For each bin of confidence: its mean confidence, its accuracy and its count."""
    if "confidence" not in run.records:
        return []
    bins = zip(*calibration_bins(run.records, np.ones(run.records.rows)), strict=True)
    return [
        {"confidence": sure / count, "accuracy": right / count, "samples": int(count)}
        for count, sure, right in bins
        if count
    ]
