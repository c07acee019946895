"""Causal language models: the loss of each next token, and perplexity."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface, Reproduction
from trackeval.evaluation.predictor import Predictor
from trackeval.runs.manifest import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.scoring import KIND, LanguageScoring
from trackeval.tasks.spec import TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class LanguageModeling(TaskSpec):
    """A text file in strided windows, or a table of documents."""

    Options = LanguageOptions
    scorings = {KIND: LanguageScoring}
    auto_class = "AutoModelForCausalLM"

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.language_modeling.predictor import LanguageModel

        return LanguageModel(model, options.preprocess, runtime)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.language_modeling.data import open_file

        return open_file(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.language_modeling.data import open_items

        return open_items(items, options, predictor)

    def recognises(self, hints: TaskHints) -> bool:
        is_causal = hints.has_head("CausalLM") or hints.architecture.endswith("LMHeadModel")
        return is_causal and not hints.is_sentence_encoder

    def interface(self, card: ModelCard) -> Interface:
        inputs: Any = {"text": "string", "text_pair": "string"}
        return Interface(inputs, {"loss": "double", "tokens": "double"}, {"text": "A short text."})

    def answer(
        self, predictor: Any, card: ModelCard, rows: Sequence[Mapping[str, Any]]
    ) -> list[dict[str, Any]]:
        from trackeval.tasks.language_modeling import serving

        return serving.answer(predictor, rows)

    def reproduce(
        self, predictor: Any, card: ModelCard, run: StoredRun, tolerance: float
    ) -> Reproduction:
        from trackeval.tasks.language_modeling import serving

        return serving.reproduce(predictor, run, tolerance)
