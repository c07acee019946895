"""Token classification: a tag for each word, scored by whole entities as conlleval does."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec
from trackeval.tasks.token_classification.imported import read_predictions
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.scoring import KIND, EntityScoring

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class TokenClassification(TaskSpec[TaggingOptions]):
    """The task of tagging words, on CoNLL's columns or a table with lists of tokens and tags."""

    Options = TaggingOptions
    scorings = {KIND: EntityScoring}
    predictor_path = f"{__name__}.predictor:Tagger"
    user_predictor = "UserTagger"
    auto_class = "AutoModelForTokenClassification"
    import_keys = ("columns", "classes", "strict", "bare_tags")

    def open_data(
        self, model: JobModel, options: TaggingOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.token_classification.data import open_data

        return open_data(options, items)

    def resolve_recipe(
        self, model: JobModel, options: TaggingOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.token_classification.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def import_predictions(self, path: Path, options: TaggingOptions) -> Imported:
        return read_predictions(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("TokenClassification")

    def interface(self, recipe: Recipe) -> Interface:
        outputs: Any = {"words": "strings", "tags": "strings", "confidences": "vector"}
        return Interface({"text": "string"}, outputs, {"text": "Words with spaces between ."})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        def both(record: Row, _: Row) -> tuple[float, float]:
            """Return the recorded tags' mean probability now, by a bound where one has lost."""
            now = predictor.predict([record["words"]])
            chances = np.array(now["confidences"][0].tolist())
            same = np.array(now["tags"][0]) == record["tags"]
            mean = np.where(same, chances, np.minimum(chances, 1 - chances)).mean()
            return float(mean), record["confidence"]

        return reproduce_number(run, "the mean probability of its tags", both, tolerance)
