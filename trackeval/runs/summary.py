"""`summary.json`: a finished run's results."""

from collections.abc import Iterable
from typing import Any

from trackeval.predict.documents import JsonModel
from trackeval.predict.doubts import Doubt, Remark, doubts_among, texts_of


class Scores(JsonModel):
    """The metrics of a run or of one slice. An undefined value is None."""

    samples: int = 0
    metrics: dict[str, float | None] = {}
    intervals: dict[str, list[float]] = {}


class FastPathUse(JsonModel):
    """Which backend ran the model, how far it was from the plain one, and why others did not."""

    used: str = "plain"
    checked: int = 0
    difference: float = 0
    refused: list[str] = []
    onednn_layers: int = 0
    """How many linear layers ran on oneDNN, and not on torch's default library."""


class Latency(JsonModel):
    """How a run's `latency_…` metrics were measured."""

    calls: int
    hardware: dict[str, Any]


class Draws(JsonModel):
    """A metric's bootstrap draws, by which two runs are compared without the metric's code."""

    weights: str
    """A hash of the draws' weights. Two runs' draws are paired only if it is the same."""
    values: list[float | None]
    resolution: float | None
    bias: float


class Summary(Scores):
    """A run's results. A task may add fields."""

    format: int = 0
    higher_is_better: dict[str, bool] = {}
    slices: dict[str, dict[str, Scores]] = {}
    """The scores of each slice, by column and then by value."""
    doubts: list[Doubt] = []
    warnings: list[str] = []
    """All that the run noticed, the doubts' texts included."""
    groups: int | None = None
    """How many groups the samples are in, if any share one or have equal content."""
    correct: int | None = None
    """How many samples are right, for a task in which each is right or wrong."""
    skipped: list[dict[str, str]] = []
    seconds: float | None = None
    throughput: float | None = None
    latency: Latency | None = None
    fast_path: FastPathUse = FastPathUse()
    mistakes: list[dict[str, Any]] = []
    draws: dict[str, Draws] = {}

    @property
    def remarks(self) -> list[Remark]:
        """The doubts, and then the other warnings."""
        doubted = texts_of(self.doubts)
        return [*self.doubts, *(text for text in self.warnings if text not in doubted)]

    def add_remarks(self, remarks: Iterable[Remark]) -> None:
        every = [*self.remarks, *remarks]
        self.doubts, self.warnings = doubts_among(every), texts_of(every)
