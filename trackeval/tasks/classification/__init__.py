"""Classification of images, texts or tensors into one of several classes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.predict.errors import NotServableError
from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.classification.imported import read_predictions
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.scoring import ClassificationScoring
from trackeval.tasks.reproduction import Reproduction, samples_at_hand
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel

_AUTO_CLASSES = {
    "images": "AutoModelForImageClassification",
    "texts": "AutoModelForSequenceClassification",
}


class Classification(TaskSpec[ClassificationOptions]):
    """The task of choosing one class. It comes in three kinds, by the input that it `takes`."""

    Options = ClassificationOptions
    scorings = {"classification": ClassificationScoring}
    predictor_path = f"{__name__}.predictor:Classifier"
    user_predictor = "UserClassifier"
    import_keys = ("positive", "images")

    def __init__(self, takes: str) -> None:
        self._takes, self.auto_class = takes, _AUTO_CLASSES.get(takes)

    def open_data(
        self, model: JobModel, options: ClassificationOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.classification.data import open_data

        return open_data(model, options, items, self._takes)

    def resolve_recipe(
        self, model: JobModel, options: ClassificationOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.classification.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def resolve_user_recipe(
        self, model: JobModel, options: ClassificationOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.classification.recipe import for_function

        return for_function(model, options, schema, *self._tried_function(model, options, schema))

    def with_threshold(
        self,
        recipe: Recipe,
        value: float | None,
        options: ClassificationOptions,
        schema: DataSchema,
    ) -> Recipe:
        from trackeval.tasks.classification.recipe import with_threshold

        return with_threshold(recipe, value, options.positive, schema.labels)

    def import_predictions(self, path: Path, options: ClassificationOptions) -> Imported:
        imported = read_predictions(path)
        imported.manifest |= options.model_dump(include={"positive"}, exclude_none=True)
        return imported

    def recognises(self, hints: TaskHints) -> bool:
        is_choice = hints.problem_type in (None, "single_label_classification")
        return is_choice and self._takes == "texts" and hints.has_head("SequenceClassification")

    def interface(self, recipe: Recipe) -> Interface:
        if recipe.hides_scores or not recipe.classes:
            raise NotServableError("it returns a loss and an accuracy, and no class scores")
        return interface_for(recipe, {"label": "string", "confidence": "double"})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        found, recipe = Reproduction(), predictor.recipe
        names = recipe.classes or []
        for record, request in samples_at_hand(run, "confidence"):  # The unsure change soonest.
            answer, recorded = predictor.answer([request]), record["prediction"]
            now, chosen = answer["logits"].softmax(1)[0].tolist(), int(answer["prediction"][0])
            # Another answer is no fault where the two are as good as tied.
            lead = now[chosen] - now[recorded]
            if recipe.threshold is not None and chosen != recorded:
                lead = now[names.index(str(recipe.positive))] - recipe.threshold
            found.samples += 1
            drift = now[recorded] - record["confidence"]
            if not (abs(drift) <= tolerance and abs(lead) <= tolerance):
                found.differences.append(
                    f"sample {record['id']} gets {names[chosen]} at {now[chosen]:.4f}, but the run "
                    f"has {names[recorded]} at {record['confidence']:.4f}"
                )
        return found
