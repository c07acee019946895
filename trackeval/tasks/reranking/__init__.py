"""Reranking: a cross-encoder scores each of a query's candidates, and that order is judged."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import SAMPLES, Reproduction
from trackeval.tasks.reranking.options import RerankingOptions
from trackeval.tasks.reranking.queries import has_candidates
from trackeval.tasks.reranking.scoring import KIND, RerankingScoring
from trackeval.tasks.retrieval.imported import read_rankings
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec
from trackeval.utils.credentials import MASK

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class Reranking(TaskSpec[RerankingOptions]):
    """The task of ordering a query's candidates, from a table or from a first stage's run."""

    Options = RerankingOptions
    scorings = {KIND: RerankingScoring}
    predictor_path = f"{__name__}.predictor:Reranker"
    user_predictor = "UserReranker"
    import_keys = ("qrels",)

    def open_data(
        self, model: JobModel, options: RerankingOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.reranking.data import open_data

        return open_data(options, items)

    def resolve_recipe(
        self, model: JobModel, options: RerankingOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.reranking.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def import_predictions(self, path: Path, options: RerankingOptions) -> Imported:
        return replace(read_rankings(path, options.qrels), kind=KIND)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("SequenceClassification") and has_candidates(Path(hints.source))

    def interface(self, recipe: Recipe) -> Interface:
        example = {"query": "A question?", "passage": "An answer."}
        return Interface(dict.fromkeys(example, "string"), {"score": "double"}, example)

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        """Score a few queries' best passages again, from the texts in their records."""
        found = Reproduction()
        for record in run.records().slice(0, 100).to_pylist():
            request = {"query": record["text"], "passage": record["first_passage"]}
            if found.samples < SAMPLES and record["scores"] and MASK not in str(request):
                now, then = float(predictor.answer([request])["score"][0]), record["scores"][0]
                found.compare(f"query {record['id']}'s best score", now, then, tolerance)
        return found
