"""A table's texts as a data set's inputs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from trackeval.data.composed import SampleInputs
from trackeval.data.dataset import BATCH_SIZE, Batch, DataInfo, Sample
from trackeval.data.schema import DataSchema
from trackeval.data.sources import ListedSource
from trackeval.data.texts import text_columns
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Predictor
from trackeval.predict.tokenizers import Text, padded_batch


class TableTexts(SampleInputs):
    """Texts or pairs of texts, in the table's order."""

    takes = "texts"

    def __init__(self, source: ListedSource) -> None:
        self._source = source

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        with blamed_on("Running the model on the first text", "Check `task` and load.checkpoint."):
            yield list(map(predictor.preprocess, padded_batch(self._texts())))

    def load(self, batch: Batch) -> None:
        for sample in batch.samples:
            sample.input = _text(sample.input)

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        return text_columns(sample.input)

    def _texts(self) -> list[Text]:
        return list(map(_text, self._source.listing.column("input")))


class TextsByLength(TableTexts):
    """Texts that are padded together in a step, so that those of like length go together."""

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        self._lengths = predictor.lengths(self._texts())
        self._source.put_longest_first(self._lengths)
        info.batch_size = 2 * BATCH_SIZE

    def facts(self) -> Iterable[Any]:
        return [np.array(self._lengths)]


def encoder_schema(example: Text) -> DataSchema:
    """Describe data whose texts an encoder embeds. Any one of them will do to try it on."""

    @contextmanager
    def trial(predictor: Predictor) -> Iterator[list[Any]]:
        with blamed_on("Running the encoder"):
            yield list(map(predictor.preprocess, padded_batch([example])))

    return DataSchema("texts", trial)


def _text(listed: str | list[str]) -> Text:
    return listed if isinstance(listed, str) else (listed[0], listed[1])
