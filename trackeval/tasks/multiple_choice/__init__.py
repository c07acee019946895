"""Multiple choice: the choice that a causal language model finds likeliest after a question."""

from __future__ import annotations

from typing import TYPE_CHECKING

from trackeval.predict.interface import Interface
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.multiple_choice.options import ChoiceOptions
from trackeval.tasks.multiple_choice.scoring import KIND, ChoiceScoring
from trackeval.tasks.reproduction import Reproduction
from trackeval.tasks.spec import TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class MultipleChoice(TaskSpec[ChoiceOptions]):
    """The task of picking an answer, on a table of questions with their choices."""

    Options = ChoiceOptions
    scorings = {KIND: ChoiceScoring}
    predictor_path = f"{__name__}.predictor:Chooser"
    user_predictor = "UserChooser"
    auto_class = "AutoModelForCausalLM"

    def open_data(self, model: JobModel, options: ChoiceOptions, items: Items | None) -> OpenedData:
        from trackeval.tasks.multiple_choice.data import open_data

        return open_data(options, items)

    def resolve_recipe(self, model: JobModel, options: ChoiceOptions, schema: DataSchema) -> Recipe:
        from trackeval.tasks.multiple_choice.recipe import resolve_recipe

        return resolve_recipe(model, options)

    def interface(self, recipe: Recipe) -> Interface:
        return Interface(
            {"question": "string", "choices": "strings"},
            {"choice": "string", "choice_norm": "string", "scores": "vector"},
            {"question": "The capital of France is", "choices": ["Paris", "a kind of soft cheese"]},
        )

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        from trackeval.tasks.multiple_choice.data import reproduce

        return reproduce(predictor, run, tolerance)
