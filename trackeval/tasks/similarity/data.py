"""Pairs of texts with their scores."""

from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.numbers import NUMBER_HEADERS, read_numbers
from trackeval.data.samples import TableReading
from trackeval.data.texts import read_text_table, text_columns, texts_in
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch
from trackeval.evaluation.predictor import Predictions
from trackeval.predict.passages import Passage
from trackeval.tasks.common.encoder import Encoder
from trackeval.tasks.common.samples import SampleDataset
from trackeval.tasks.similarity.options import SimilarityOptions
from trackeval.tasks.similarity.scoring import KIND

_BATCH_SIZE = 256  # The encoder sorts a step's texts into smaller batches.


def similarities(encoder: Encoder, pairs: Sequence[Any], ids: Sequence[str]) -> Predictions:
    first = encoder.predict([pair[0] for pair in pairs], ids)
    second = encoder.predict([Passage("", "", pair[1]) for pair in pairs], ids)
    products = first.columns["embedding"] * second.columns["embedding"]
    return Predictions({"prediction": products.sum(1)}, notes=first.notes + second.notes)


class ScoredPairs(SampleDataset):
    """From a table, or from the user's own samples."""

    def __init__(
        self, options: SimilarityOptions, encoder: Encoder, items: Items | None = None
    ) -> None:
        labels = partial(read_numbers, named=options.columns)
        reading = TableReading(options.columns, (), False, labels, NUMBER_HEADERS)
        table = (
            table_of(items, ("text", "text_pair", "score"))
            if items
            else read_text_table(Path(options.source), reading)
        )
        samples = texts_in(table, reading)
        if not pa.types.is_list(samples.table["input"].type):
            raise TrackevalError(
                f"{table.path}: has one column of texts, but similarity takes two. Name them, as "
                "in data.columns.input=[a, b]."
            )
        super().__init__(samples, options.limit, KIND)
        self.info.partial |= bool(items and items.partial)
        self.info.batch_size, self.info.model_inputs = _BATCH_SIZE, 2 * len(self.samples)
        encoder.probe(next(self.samples.column("input"))[0])

    def read(self, part: Sequence[int]) -> Batch:
        batch = super().read(part)
        for row, pair in zip(batch.rows, batch.inputs, strict=True):
            row |= text_columns(pair)
        return batch

    def predict(self, predictor: Encoder, batch: Batch) -> Predictions:
        return similarities(predictor, batch.inputs, batch.ids)

    def score(self, batch: Batch, predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        labels = np.array([row["label_name"] for row in batch.rows], np.float64)
        return {"label": labels, "prediction": predictions["prediction"].double()}
