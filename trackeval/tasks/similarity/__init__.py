"""Similarity: how well the cosine of two texts' embeddings follows people's scores."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.similarity.options import SimilarityOptions
from trackeval.tasks.similarity.scoring import KIND, SimilarityScoring
from trackeval.tasks.spec import TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class Similarity(TaskSpec[SimilarityOptions]):
    """The task of scoring how alike two texts are, on a table of pairs with people's scores."""

    Options = SimilarityOptions
    scorings = {KIND: SimilarityScoring}
    predictor_path = f"{__name__}.predictor:PairScorer"
    user_predictor = "UserPairScorer"
    auto_class = "AutoModel"

    def open_data(
        self, model: JobModel, options: SimilarityOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.similarity.data import open_data

        return open_data(options, items)

    def resolve_recipe(
        self, model: JobModel, options: SimilarityOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.recipes.encoders import encoder_recipe

        return encoder_recipe(model, options.preprocess, schema, symmetric=True)

    def recognises(self, hints: TaskHints) -> bool:
        """Take any sentence encoder that retrieval, which is asked first, has not taken."""
        return hints.is_sentence_encoder

    def interface(self, recipe: Recipe) -> Interface:
        example = {"text": "A text.", "text_pair": "Another."}
        return Interface(dict.fromkeys(example, "string"), {"similarity": "double"}, example)

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        def both(record: Row, request: Row) -> tuple[float, float]:
            return float(predictor.answer([request])["similarity"][0]), record["prediction"]

        return reproduce_number(run, "the similarity", both, tolerance)
