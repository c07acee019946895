"""One predictor on one data set, ready for the loop."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.data.dataset import Dataset
from trackeval.engine.callbacks import Callback
from trackeval.predict.doubts import Remark
from trackeval.predict.predictor import Predictor
from trackeval.recipes.job_model import JobModel
from trackeval.runs.manifest import Manifest
from trackeval.runs.records import Records, joined
from trackeval.stats.metric import Metric


@dataclass
class Evaluation:
    """All that the loop and the summary need besides a run folder."""

    config: ResolvedConfig[Pipeline]
    model: JobModel
    data: Dataset
    manifest: Manifest
    metrics: list[Metric]
    """The metrics to summarize."""
    custom_metrics: list[Metric]
    streamed: list[Metric]
    callbacks: list[Callback]

    @property
    def predictor(self) -> Predictor:
        return self.data.predictor

    @property
    def batch_size(self) -> int:
        assert self.manifest.evaluate is not None
        return self.manifest.evaluate.batch_size

    @property
    def warnings(self) -> list[Remark]:
        return [*self.data.info.warnings, *self.predictor.recipe.remarks, *self.config.warnings]

    @cached_property
    def listed(self) -> Records:
        """Each sample's id, label, hash and other columns, in the data's own order."""
        shuffled, self.data.shuffled = self.data.shuffled, False
        try:
            parts = [_described(rows) for rows in self.data.scan(self.batch_size, None) if rows]
        finally:
            self.data.shuffled = shuffled
        return Records(joined(parts).combine_chunks())


def _described(rows: list[dict[str, Any]]) -> pa.Table:
    names = (n for n in rows[0] if n in ("id", "label_name", "hash") or n.startswith("data."))
    return pa.table({name: [row[name] for row in rows] for name in names})
