"""One predictor on one data set, ready for the loop."""

from dataclasses import dataclass

from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.evaluation.callbacks import Callback
from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.predictor import Predictor
from trackeval.runs.manifest import Manifest
from trackeval.stats.metric import Metric


@dataclass
class Evaluation:
    """All that the loop and the summary need besides a run folder."""

    config: ResolvedConfig[Pipeline]
    predictor: Predictor
    data: Dataset
    manifest: Manifest
    metrics: list[Metric]
    """The metrics to summarize."""
    custom_metrics: list[Metric]
    streamed: list[Metric]
    callbacks: list[Callback]

    @property
    def batch_size(self) -> int:
        assert self.manifest.evaluate is not None
        return self.manifest.evaluate.batch_size

    @property
    def warnings(self) -> list[str]:
        return [*self.data.info.warnings, *self.predictor.warnings, *self.config.warnings]
