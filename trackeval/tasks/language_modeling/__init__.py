"""Causal language models: the loss of each next token, and perplexity."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.scoring import KIND, LanguageScoring
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.spec import TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class LanguageModeling(TaskSpec[LanguageOptions]):
    """The task of predicting next tokens, in windows of a text file or in a table's documents."""

    Options = LanguageOptions
    scorings = {KIND: LanguageScoring}
    predictor_path = f"{__name__}.predictor:LanguageModel"
    user_predictor = "UserLanguageModel"
    auto_class = "AutoModelForCausalLM"

    def open_data(
        self, model: JobModel, options: LanguageOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.language_modeling.data import open_data

        return open_data(model, options, items)

    def resolve_recipe(
        self, model: JobModel, options: LanguageOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.language_modeling.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def recognises(self, hints: TaskHints) -> bool:
        is_causal = hints.has_head("CausalLM") or hints.architecture.endswith("LMHeadModel")
        return is_causal and not hints.is_sentence_encoder

    def interface(self, recipe: Recipe) -> Interface:
        inputs: Any = {"text": "string", "text_pair": "string"}
        return Interface(inputs, {"loss": "double", "tokens": "double"}, {"text": "A short text."})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        if run.manifest.protocol["samples"] == "windows":
            from trackeval.tasks.language_modeling.data import reproduce_first_window

            return reproduce_first_window(predictor, run, tolerance)

        def both(record: Row, request: Row) -> tuple[float, float]:
            if not record["tokens"]:
                return 0, 0
            return float(predictor.answer([request])["loss"][0]), record["nll"] / record["tokens"]

        return reproduce_number(run, "the loss", both, tolerance)
