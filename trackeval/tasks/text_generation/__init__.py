"""Text generation: a model's answers to prompts or messages, compared with references."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, cast

from trackeval.predict.interface import ColumnType, Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import Reproduction
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec
from trackeval.tasks.text_generation.imported import read_predictions
from trackeval.tasks.text_generation.options import GenerationOptions
from trackeval.tasks.text_generation.scoring import KIND, GenerationScoring

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.model import Model
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel

_INPUTS: dict[str, ColumnType] = {
    "prompt": "string",
    "messages": "messages",
    "max_tokens": "integer",
    "temperature": "number",
    "top_p": "number",
    "seed": "integer",
    "tools": "list",
    **dict.fromkeys(("max_completion_tokens", "stop", "model"), "any"),
    **dict.fromkeys(("n", "stream", "response_format"), "any"),  # Named, so as to be refused.
}
_EXAMPLE = "The capital of France is"


class TextGeneration(TaskSpec[GenerationOptions]):
    """The task of writing an answer, with a causal model or an encoder-decoder."""

    Options = GenerationOptions
    scorings = {KIND: GenerationScoring}
    predictor_path = f"{__name__}.predictor:Generator"
    user_predictor = "UserGenerator"
    auto_class = "AutoModelForCausalLM"
    generates = True
    takes_endpoint = True
    import_keys = (
        *("source", "references", "columns", "max_new_tokens", "stop", "extract", "language"),
        "normalize",
    )

    def open_data(
        self, model: JobModel, options: GenerationOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.text_generation.data import open_data

        return open_data(model, options, items)

    def resolve_recipe(
        self, model: JobModel, options: GenerationOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.text_generation.recipe import resolve_recipe

        return resolve_recipe(model, options)

    def resolve_user_recipe(
        self, model: JobModel, options: GenerationOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.text_generation.recipe import resolve_user_recipe

        return resolve_user_recipe(model, options, schema)

    def predictor(self, model: Model, recipe: Recipe) -> Predictor:
        if not recipe.is_endpoint:
            return super().predictor(model, recipe)
        from trackeval.tasks.text_generation.endpoint import RemoteGenerator

        return RemoteGenerator(cast("JobModel", model), recipe)

    def import_predictions(self, path: Path, options: GenerationOptions) -> Imported:
        return read_predictions(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        generates = hints.has_head("ConditionalGeneration") or hints.architecture.endswith(
            "MTModel"
        )
        return hints.has_head("Seq2SeqLM") or (generates and hints.is_encoder_decoder)

    def interface(self, recipe: Recipe) -> Interface:
        example = {"prompt": _EXAMPLE} | ({} if recipe.is_users else {"max_tokens": 4})
        return Interface(_INPUTS, {"text": "string", "finish_reason": "string"}, example)

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        from trackeval.tasks.text_generation.reproduction import reproduce

        return reproduce(predictor, run, tolerance)
