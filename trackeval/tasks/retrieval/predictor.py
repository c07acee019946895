"""The encoder that embeds retrieval's queries and passages."""

from collections.abc import Mapping
from typing import Any

import torch

from ...predict.encoder import Encoder, LiveEncoder, encodes_itself, query_or_passage
from ...predict.model import Model
from ...predict.passages import Passage
from ...predict.predictor import Predictions, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.user import UserPredictor, entry, numbers


def text_encoder(model: Model, recipe: Recipe) -> Predictor:
    """Choose the predictor: the model's own `encode` if it has one, or else our pooling."""
    return LiveEncoder(model, recipe) if encodes_itself(model) else Encoder(model, recipe)


class UserEncoder(UserPredictor):
    """Embeds with the user's function, which gets a `text`, its `kind` and its `title`.

    The product of two embeddings is their score.
    """

    def input_of(self, request: Request) -> str | Passage:
        return query_or_passage(request)

    def preprocess(self, given: str | Passage) -> dict[str, str]:
        if isinstance(given, str):
            return {"text": given, "kind": "query", "title": ""}
        return {"text": given.text, "kind": "passage", "title": given.title}

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        vectors = [numbers(entry(x, "embedding"), "embedding", -1) for x in columns["answers"]]
        return {"embedding": torch.stack(vectors).float()}
