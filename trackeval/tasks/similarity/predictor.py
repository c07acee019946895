"""How alike two texts are, by the product of their embeddings."""

from collections.abc import Sequence
from typing import Any

from ...predict.encoder import Encoder, LiveEncoder, encodes_itself
from ...predict.errors import UnreadableSampleError
from ...predict.inputs import text_of
from ...predict.model import Model
from ...predict.passages import Passage
from ...predict.predictor import Notes, Outputs, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.tokenizers import Text

_TEXTS_AT_ONCE = 32


class PairScorer(Predictor):
    """Predicts each pair's `similarity`."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._encoder = (
            LiveEncoder(model, recipe, symmetric=True)
            if encodes_itself(model)
            else Encoder(model, recipe, _TEXTS_AT_ONCE)
        )

    def input_of(self, request: Request) -> Text:
        if "text_pair" not in request:
            raise UnreadableSampleError("it has no text_pair. Give two texts to compare")
        return text_of(request, raw=False)

    def collate(self, prepared: Sequence[Text], notes: Notes) -> Any:
        seconds = [Passage("", "", pair[1]) for pair in prepared]
        return self._encoder.collate([*(pair[0] for pair in prepared), *seconds], notes)

    def forward(self, batch: Any) -> Outputs:
        first, second = self._encoder.forward(batch).columns["embedding"].chunk(2)
        return Outputs({"similarity": (first * second).sum(1)})
