"""Scores that another harness or a judge gave each sample. They can only be imported."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NoReturn

from trackeval.errors import UsageError
from trackeval.tasks.scores.imported import read_scores
from trackeval.tasks.scores.options import ScoresOptions
from trackeval.tasks.scores.scoring import KIND, ScoresScoring
from trackeval.tasks.spec import Imported, TaskSpec

_ONLY_IMPORTED = "The task `scores` runs no model. Use `trackeval import FILE task=scores`."


class ImportedScores(TaskSpec):
    """Any table of scores, or lm-evaluation-harness's logged samples."""

    Options = ScoresOptions
    scorings = {KIND: ScoresScoring}
    import_keys = ("columns", "scores", "lower_is_better")

    def predictor(self, model: Any, options: Any, runtime: Any) -> NoReturn:
        raise UsageError(_ONLY_IMPORTED)

    def dataset(self, options: Any, predictor: Any) -> NoReturn:
        raise UsageError(_ONLY_IMPORTED)

    def import_predictions(self, path: Path, options: Any) -> Imported:
        return read_scores(path, options)
