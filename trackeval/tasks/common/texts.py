"""A data set of a table's texts."""

from collections.abc import Sequence

import numpy as np

from trackeval.data.fingerprints import Fingerprint
from trackeval.data.samples import Samples
from trackeval.data.texts import text_columns
from trackeval.evaluation.dataset import BATCH_SIZE, Batch
from trackeval.predict.errors import blamed_on
from trackeval.predict.tokenizers import Text, padded_batch
from trackeval.tasks.common.head import HeadPredictor
from trackeval.tasks.common.samples import SampleDataset


class TableTexts(SampleDataset):
    """Texts or pairs. Those of like length go together, which saves padding; the longest first."""

    def __init__(
        self, everything: Samples, limit: int | None, kind: str, predictor: HeadPredictor
    ) -> None:
        super().__init__(everything, limit, kind)
        texts, tokenizer = list(map(_text, self.samples.column("input"))), predictor.texts.tokenizer
        with blamed_on("Running the model on the first text", "Check `task` and load.checkpoint."):
            self.outputs = predictor.probe(padded_batch(texts))
        self._lengths, self.info.batch_size = np.array(tokenizer.lengths(texts)), 2 * BATCH_SIZE

    def order(self) -> list[int]:
        return list(np.argsort(-self._lengths, kind="stable").tolist())

    def read(self, part: Sequence[int]) -> Batch:
        batch = super().read(part)
        batch.inputs = list(map(_text, batch.inputs))
        for row, text in zip(batch.rows, batch.inputs, strict=True):
            row |= text_columns(text)
        return batch

    def fingerprint(self) -> Fingerprint:
        return super().fingerprint().add(self._lengths)


def _text(listed: str | list[str]) -> Text:
    return listed if isinstance(listed, str) else (listed[0], listed[1])
