"""The encoder that embeds retrieval's queries and passages."""

from ...predict.encoder import Encoder, LiveEncoder, encodes_itself
from ...predict.model import Model
from ...predict.predictor import Predictor
from ...predict.recipe import Recipe


def text_encoder(model: Model, recipe: Recipe) -> Predictor:
    return LiveEncoder(model, recipe) if encodes_itself(model) else Encoder(model, recipe)
