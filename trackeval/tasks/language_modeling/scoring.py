"""A language model's metrics, each a ratio of sums over all samples."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from trackeval.runs.manifest import Manifest
from trackeval.runs.records import Records
from trackeval.stats.metric import SHARE, Columns, Exponential, Floats, Metric, log_loss
from trackeval.stats.sampling import Rows
from trackeval.summary.scoring import Scoring
from trackeval.summary.views import SampleView, Text, shifts_in_words

KIND = "language-modeling"


_LOSS = log_loss("loss", "nll", "tokens")
METRICS = (
    _LOSS,
    Exponential.of("perplexity", _LOSS),
    log_loss("bits_per_byte", "nll", "bytes", 1 / math.log(2)),
    Metric.from_sums(
        "accuracy",
        ("correct", "tokens"),
        lambda sums: sums["correct"] / sums["tokens"],
        higher_is_better=True,
        bounds=SHARE,
    ),
)


class LanguageScoring(Scoring):
    """Records with a sample's summed loss `nll`, its scored `tokens`, and its text's `bytes`."""

    legend = "A passage is as wrong as its loss is high for its length."

    def metrics(self) -> Sequence[Metric]:
        lacking = {"bytes"} if self.manifest.protocol["samples"] == "tokens" else set()
        lacking |= {"correct"} if self.manifest.model.recipe.is_users else set()
        return [metric for metric in METRICS if lacking.isdisjoint(metric.columns)]

    def sample_score(self, records: Columns) -> Floats:
        size = records["bytes" if "bytes" in records else "tokens"]
        return np.asarray(-records["nll"] / np.where(size > 0, size, np.nan))

    def places(self, records: Columns) -> Rows | None:
        are_windows = self.manifest.protocol["samples"] == "windows"
        return records["id"].astype(np.intp) if are_windows else None

    def describe(self, row: dict[str, Any]) -> dict[str, str]:
        got = f"loss {row['nll'] / max(1, row['tokens']):.3f}"
        if row.get("bytes"):
            got += f", {row['nll'] / row['bytes'] / math.log(2):.3f} bits per byte"
        return {"expected": f"{row['tokens']:,} tokens", "got": got}

    def view(self, row: dict[str, Any]) -> SampleView:
        return replace(super().view(row), expected=Text(""), note=f"{row['tokens']:,} tokens")

    def shifts(self, baseline: Columns, own: Columns, rows: Rows) -> list[str]:
        """Compare each passage's whole loss, which does not depend on how it is cut into tokens."""
        return shifts_in_words("a passage's loss", baseline["nll"][rows], own["nll"][rows])

    def aligned(self, baseline: Records, manifest: Manifest, own: Records) -> Records:
        """Make the metrics by the token undefined, if the baseline has other tokens."""
        if not self.caveats(baseline, own):
            return baseline
        return Records(baseline.replaced({"tokens": np.full(baseline.rows, np.nan)}))

    def caveats(self, baseline: Records, own: Records) -> list[str]:
        if np.array_equal(baseline["tokens"], own["tokens"]):
            return []
        return [
            "The two models cut the texts into different tokens, so only bits_per_byte compares."
        ]
