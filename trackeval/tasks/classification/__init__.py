"""Classification of images, texts or tensors into one of several classes."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.errors import UsageError
from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.predict.errors import NotServableError
from trackeval.tasks.classification.imported import read_predictions
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.scoring import ClassificationScoring
from trackeval.tasks.common.interface import interface_for
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel

_AUTO_CLASSES = {
    "images": "AutoModelForImageClassification",
    "texts": "AutoModelForSequenceClassification",
}


class Classification(TaskSpec):
    """The three built-in tasks differ in what they expect as input."""

    Options = ClassificationOptions
    scorings = {"classification": ClassificationScoring}
    import_keys = ("positive",)

    def __init__(self, takes: str) -> None:
        self._takes, self.auto_class = takes, _AUTO_CLASSES.get(takes)

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.classification.predictor import Classifier

        return Classifier(model, options, runtime, self._takes)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.classification.files import LabelledImages, LabelledTexts

        if self._takes == "tensors":
            raise UsageError(
                "The task classification takes a data set, as file.py:name. Check `task`."
            )
        return (LabelledImages if self._takes == "images" else LabelledTexts)(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.classification.items import LabelledItems

        return LabelledItems(items, options, predictor)

    def import_predictions(self, path: Path, options: Any) -> Imported:
        imported = read_predictions(path)
        imported.manifest |= options.model_dump(include={"positive"}, exclude_none=True)
        return imported

    def recognises(self, hints: TaskHints) -> bool:
        is_choice = hints.problem_type in (None, "single_label_classification")
        return is_choice and self._takes == "texts" and hints.has_head("SequenceClassification")

    def interface(self, card: ModelCard) -> Interface:
        if card.hides_scores or not card.recipe.classes:
            raise NotServableError("it returns a loss and an accuracy, and no class scores")
        return interface_for(card, {"label": "string", "confidence": "double"})

    def serving(self) -> Serving:
        from trackeval.tasks.classification import serving

        return serving
