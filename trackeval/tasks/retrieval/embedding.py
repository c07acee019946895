"""Embedding any number of queries or passages, in batches that fit the device's memory."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trackeval.predict.passages import Passage
from trackeval.predict.predictor import Notes, Predictor, Request
from trackeval.predict.runtime import is_out_of_memory


class Embedder:
    """Asks its predictor as a served model is asked, with texts of like length together."""

    def __init__(self, predictor: Predictor, batch_size: int = 32) -> None:
        self.predictor, self._size = predictor, batch_size

    def queries(self, texts: Sequence[str], ids: Sequence[str], notes: Notes) -> Tensor:
        return self._embed([{"text": text} for text in texts], ids, notes)

    def passages(self, passages: Sequence[Passage], notes: Notes) -> Tensor:
        ids = [each.id or repr(each.text[:40]) for each in passages]
        return self._embed([{"title": p.title, "text": p.text} for p in passages], ids, notes)

    def _embed(self, requests: Sequence[Request], ids: Sequence[str], notes: Notes) -> Tensor:
        inputs = list(map(self.predictor.input_of, requests))
        order = sorted(range(len(inputs)), key=lambda row: -len(str(inputs[row])))
        pieces, start = [], 0
        while start < len(order):
            rows = order[start : start + self._size]
            try:
                found = self.predictor.predict([inputs[row] for row in rows], notes)
            except Exception as error:
                if len(rows) == 1 or not is_out_of_memory(error):
                    raise
                self._size = len(rows) // 2
                continue
            self.predictor.runtime.require_finite(found, [ids[row] for row in rows])
            pieces.append(found["embedding"])
            start += len(rows)
        return torch.cat(pieces)[torch.tensor(order).argsort()]
