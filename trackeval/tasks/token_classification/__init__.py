"""Token classification: a tag for each word, scored by whole entities as conlleval does."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec
from trackeval.tasks.token_classification.imported import read_predictions
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.scoring import KIND, EntityScoring

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class TokenClassification(TaskSpec):
    """CoNLL's columns, or a table with lists of tokens and tags."""

    Options = TaggingOptions
    scorings = {KIND: EntityScoring}
    auto_class = "AutoModelForTokenClassification"
    import_keys = ("columns", "classes", "strict")

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.token_classification.predictor import Tagger

        return Tagger(model, options.preprocess.max_length, runtime)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.token_classification.data import TaggedSentences

        return TaggedSentences(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.token_classification.data import TaggedSentences

        return TaggedSentences(options, predictor, items)

    def import_predictions(self, path: Path, options: Any) -> Imported:
        return read_predictions(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("TokenClassification")

    def interface(self, card: ModelCard) -> Interface:
        outputs: Any = {"words": "strings", "tags": "strings", "confidences": "vector"}
        return Interface({"text": "string"}, outputs, {"text": "Words with spaces between ."})

    def serving(self) -> Serving:
        from trackeval.tasks.token_classification import serving

        return serving
