"""Causal language models: the loss of each next token, and perplexity."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.scoring import KIND, LanguageScoring
from trackeval.tasks.spec import Serving, TaskHints, TaskSpec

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

    def serving(self) -> Serving:
        from trackeval.tasks.language_modeling import serving

        return serving
