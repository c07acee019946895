"""How alike two texts are, by the product of their embeddings."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...predict.encoder import Encoder, LiveEncoder, encodes_itself
from ...predict.errors import UnreadableSampleError
from ...predict.inputs import text_of
from ...predict.model import Model
from ...predict.passages import Passage
from ...predict.predictor import Notes, Outputs, Predictions, Predictor, Request
from ...predict.recipe import Recipe
from ...predict.tokenizers import Text
from ...predict.user import UserPredictor, number_each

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
        return _pair_of(request)

    def collate(self, prepared: Sequence[Text], notes: Notes) -> Any:
        seconds = [Passage("", "", pair[1]) for pair in prepared]
        return self._encoder.collate([*(pair[0] for pair in prepared), *seconds], notes)

    def forward(self, batch: Any) -> Outputs:
        first, second = self._encoder.forward(batch).columns["embedding"].chunk(2)
        return Outputs({"similarity": (first * second).sum(1)})


class UserPairScorer(UserPredictor):
    """Reads the `similarity` that the user's function gives two texts."""

    def input_of(self, request: Request) -> Text:
        return _pair_of(request)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return {"similarity": number_each(columns["answers"], "similarity")}


def _pair_of(request: Request) -> Text:
    if "text_pair" not in request:
        raise UnreadableSampleError("it has no text_pair. Give two texts to compare")
    return text_of(request, raw=False)
