"""A cross-encoder, which reads a query and a passage together and gives one score."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from ...predict.errors import UnreadableSampleError
from ...predict.head import ACTIVATIONS, HeadPredictor, Piece, scores_of
from ...predict.predictor import Notes, Outputs, Predictions, Request
from ...predict.user import UserPredictor, number_each

Pair = tuple[str, str]

_PAIRS_AT_ONCE = {"cpu": 16}
_PAIRS_ON_ACCELERATORS = 64


class Reranker(HeadPredictor):
    """Predicts each pair's `score`, as sentence-transformers' `CrossEncoder.predict` does."""

    def input_of(self, request: Request) -> Pair:
        return _pair_of(request)

    def collate(self, prepared: Sequence[Pair], notes: Notes) -> Any:
        """Return pieces of like length, each with the least padding, and the pairs' order."""
        pieces = super().collate(prepared, notes)
        if len(pieces) == len(prepared):
            return pieces, torch.arange(len(prepared))
        tokens: dict[str, Tensor] = pieces[0].inputs
        lengths = tokens["attention_mask"].sum(1)
        order = lengths.argsort(descending=True, stable=True)
        size = _PAIRS_AT_ONCE.get(self.runtime.device.type, _PAIRS_ON_ACCELERATORS)
        pieces = [
            Piece({name: each[rows, : lengths[rows[0]]] for name, each in tokens.items()}, rows)
            for rows in map(Tensor.tolist, torch.split(order, size))
        ]
        return pieces, order

    def forward(self, batch: Any) -> Outputs:
        pieces, order = batch
        logits = torch.cat([scores_of(self.call(piece), len(piece.labels)) for piece in pieces])
        return Outputs({"logits": logits, "order": order}, logits)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        activation = ACTIVATIONS[self.recipe.activation or "Identity"]
        return {"score": activation(columns["logits"][columns["order"].argsort(), 0].double())}


class UserReranker(UserPredictor):
    """Reads the `score` that the user's function gives a query and a passage."""

    def input_of(self, request: Request) -> Pair:
        return _pair_of(request)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return {"score": number_each(columns["answers"], "score")}


def _pair_of(request: Request) -> Pair:
    if "passage" not in request:
        raise UnreadableSampleError("it has no passage. Give a query and a passage")
    return request["query"].strip(), request["passage"].strip()
