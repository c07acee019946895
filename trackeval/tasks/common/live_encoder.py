"""An encoder in memory that embeds texts itself, as a SentenceTransformer does."""

from collections.abc import Sequence
from typing import Any

import torch

from trackeval.config.data_options import EncoderPreprocess
from trackeval.errors import UsageError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.passages import Passage
from trackeval.tasks.common.encoder import Encoder


def encoder_for(
    model: LoadedModel, given: EncoderPreprocess, runtime: Runtime, *, symmetric: bool
) -> Predictor:
    has_method = model.is_live and callable(getattr(model.module, "encode", None))
    return (LiveEncoder if has_method else Encoder)(model, given, runtime, symmetric)


class LiveEncoder(Predictor):
    """Has `Encoder`'s interface, and calls `encode`, or `encode_query` and `encode_document`."""

    scale, batch_size = 1.0, 32

    def __init__(
        self, model: LoadedModel, given: EncoderPreprocess, runtime: Runtime, symmetric: bool
    ) -> None:
        super().__init__(model, runtime)
        own = getattr(model.module, "similarity_fn_name", None)
        if (similarity := given.similarity or own or "cosine") not in ("cosine", "dot"):
            raise UsageError(
                f"The model's similarity, {similarity}, is not supported. Set "
                "data.preprocess.similarity to cosine or dot."
            )
        self.recipe.preprocess, self._symmetric = {"similarity": similarity}, symmetric

    def probe(self, text: str) -> None:
        """How texts are padded is the model's own affair."""

    def predict(
        self, inputs: Sequence[str] | Sequence[Passage], ids: Sequence[str] = ()
    ) -> Predictions:
        module: Any = self.model.module
        method = "encode_document" if isinstance(inputs[0], Passage) else "encode_query"
        encode = module.encode if self._symmetric else getattr(module, method, module.encode)
        texts = [x if isinstance(x, str) else f"{x.title} {x.text}".strip() for x in inputs]
        vectors = self.runtime.move(torch.as_tensor(self.runtime.call(encode, texts))).float()
        if vectors.ndim != 2 or len(vectors) != len(texts):
            raise UsageError("The model's `encode` must return one vector for each of its texts.")
        self.runtime.require_finite(vectors, ids or [repr(text[:40]) for text in texts])
        if self.recipe.preprocess["similarity"] == "cosine":
            vectors = torch.nn.functional.normalize(vectors, dim=1)
        return Predictions({"embedding": vectors})
