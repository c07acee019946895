"""Retrieval with a dual encoder: over a whole corpus, or among each question's candidates."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import Reproduction
from trackeval.tasks.retrieval.imported import read_rankings
from trackeval.tasks.retrieval.metrics import CandidateScoring, CorpusScoring
from trackeval.tasks.retrieval.options import RetrievalOptions
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class Retrieval(TaskSpec[RetrievalOptions]):
    """The task of finding passages, in a folder with a corpus or in a file of DPR's questions."""

    Options = RetrievalOptions
    scorings = {"retrieval": CorpusScoring, "candidates": CandidateScoring}
    predictor_path = f"{__name__}.predictor:text_encoder"
    user_predictor = "UserEncoder"
    auto_class = "AutoModel"
    import_keys = ("qrels",)

    def open_data(
        self, model: JobModel, options: RetrievalOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.retrieval.data import open_data

        return open_data(options, items)

    def resolve_recipe(
        self, model: JobModel, options: RetrievalOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.recipes.encoders import encoder_recipe

        return encoder_recipe(model, options.preprocess, schema, symmetric=False)

    def import_predictions(self, path: Path, options: RetrievalOptions) -> Imported:
        return read_rankings(path, options.qrels)

    def recognises(self, hints: TaskHints) -> bool:
        is_retrieval_set = Path(hints.source).is_dir() or hints.source.endswith(
            (".json", ".json.gz")
        )
        return hints.is_sentence_encoder and is_retrieval_set

    def interface(self, recipe: Recipe) -> Interface:
        return Interface(
            {"text": "string", "kind": "string", "title": "string"},
            {"embedding": "vector"},
            {"text": "A question?", "kind": "query"},
        )

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        from trackeval.tasks.retrieval.reproduction import reproduce

        return reproduce(predictor, run, tolerance)
