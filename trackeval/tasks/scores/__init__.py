"""Scores that another harness or a judge gave each sample. They can only be imported."""

from __future__ import annotations

from pathlib import Path
from typing import NoReturn

from trackeval.errors import UsageError
from trackeval.tasks.scores.imported import read_scores
from trackeval.tasks.scores.options import ScoresOptions
from trackeval.tasks.scores.scoring import KIND, ScoresScoring
from trackeval.tasks.spec import Imported, TaskSpec

_ONLY_IMPORTED = "The task `scores` runs no model. Use `trackeval import FILE task=scores`."


class ImportedScores(TaskSpec[ScoresOptions]):
    """The task of imported scores: any table of them, or lm-evaluation-harness's samples."""

    Options = ScoresOptions
    scorings = {KIND: ScoresScoring}
    import_keys = ("columns", "scores", "lower_is_better", "higher_is_better", "weight_by_size")

    def open_data(self, model: object, options: ScoresOptions, items: object) -> NoReturn:
        raise UsageError(_ONLY_IMPORTED)

    def resolve_recipe(self, model: object, options: ScoresOptions, schema: object) -> NoReturn:
        raise UsageError(_ONLY_IMPORTED)

    def import_predictions(self, path: Path, options: ScoresOptions) -> Imported:
        return read_scores(path, options)
