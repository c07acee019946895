"""Pairs of texts with their scores, from a table or from the user's own samples."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.numbers import NUMBER_HEADERS, read_numbers
from trackeval.data.samples import TableReading
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ListedSource
from trackeval.data.text_inputs import TableTexts, encoder_schema
from trackeval.data.texts import read_text_table, texts_in
from trackeval.errors import TrackevalError
from trackeval.predict.predictor import Predictions
from trackeval.tasks.similarity.options import SimilarityOptions
from trackeval.tasks.similarity.scoring import KIND

_BATCH_SIZE = 256  # The encoder sorts a step's texts into smaller batches.


def open_data(options: SimilarityOptions, items: Items | None) -> OpenedData:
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
    source = ListedSource(samples, options.limit, items)
    schema = encoder_schema(tuple(next(source.listing.column("input"))))
    return OpenedData(schema, partial(ComposedDataset, source, TableTexts(source), PairScores()))


class PairScores(Targets):
    """The score that people gave each pair."""

    kind = KIND

    def describe(self, info: DataInfo) -> None:
        info.batch_size, info.model_inputs = _BATCH_SIZE, 2 * (info.samples or 0)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        labels = np.array([row["label_name"] for row in batch.rows], np.float64)
        return {"label": labels, "prediction": predictions["similarity"].double()}
