"""Similarity: how well the cosine of two texts' embeddings follows people's scores."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.similarity.options import SimilarityOptions
from trackeval.tasks.similarity.scoring import KIND, SimilarityScoring
from trackeval.tasks.spec import Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class Similarity(TaskSpec):
    """A table of pairs of texts, each with a score."""

    Options = SimilarityOptions
    scorings = {KIND: SimilarityScoring}
    auto_class = "AutoModel"

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.common.live_encoder import encoder_for

        return encoder_for(model, options.preprocess, runtime, symmetric=True)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.similarity.data import ScoredPairs

        return ScoredPairs(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.similarity.data import ScoredPairs

        return ScoredPairs(options, predictor, items)

    def recognises(self, hints: TaskHints) -> bool:
        """Retrieval has been asked first, and takes folders and DPR's files."""
        return hints.is_sentence_encoder

    def interface(self, card: ModelCard) -> Interface:
        example = {"text": "A text.", "text_pair": "Another."}
        return Interface(dict.fromkeys(example, "string"), {"similarity": "double"}, example)

    def serving(self) -> Serving:
        from trackeval.tasks.similarity import serving

        return serving
