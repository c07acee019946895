"""Questions from a table or from the user's own samples, and their records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.composed import ComposedDataset, SampleInputs, Targets
from trackeval.data.dataset import Batch, DataInfo, Sample
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.samples import TableReading, from_table
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ListedSource
from trackeval.data.texts import read_text_table, text_columns
from trackeval.predict.chat import shared_length
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.runs.run import StoredRun
from trackeval.tasks.multiple_choice.options import ChoiceOptions
from trackeval.tasks.multiple_choice.predictor import ChoiceQuestion
from trackeval.tasks.multiple_choice.questions import (
    ANSWER_HEADERS,
    LIST_HEADERS,
    QUESTION_HEADERS,
    read_answers,
    read_choices,
    read_questions,
)
from trackeval.tasks.multiple_choice.scoring import KIND
from trackeval.tasks.reproduction import SAMPLES, Reproduction, is_close, records_to_try

_BATCH_SIZE = 128  # The predictor sorts a step's questions into smaller batches.


def open_data(options: ChoiceOptions, items: Items | None) -> OpenedData:
    usual = (*QUESTION_HEADERS, *LIST_HEADERS, *ANSWER_HEADERS, *options.choices)
    table = (
        table_of(items, ("question", "choices", "answer"))
        if items
        else read_text_table(Path(options.source), TableReading(options.columns, headers=usual))
    )
    questions, question_headers = read_questions(table, options)
    choices, choice_headers = read_choices(table, options)
    places, answer_header, way = read_answers(table, options, choices)
    labels = list(map(str, places)), [answer_header]
    texts = [[question, *own.texts] for question, own in zip(questions, choices, strict=True)]
    reading = TableReading(options.columns, read_labels=lambda _: labels)
    samples = from_table(table, reading, pa.array(texts), [*question_headers, *choice_headers])
    origin = "the column's values" if options.answers == "auto" else "data.answers"
    samples.settings.append(ResolvedSetting("answers", way, origin))
    source = ListedSource(samples, options.limit, items)
    inputs = Questions(
        source, {name: table.where(n) for n, name in enumerate(samples.column("id"))}
    )
    targets = RightChoices(options.preprocess.chat)
    return OpenedData(inputs.schema(), partial(ComposedDataset, source, inputs, targets))


class Questions(SampleInputs):
    """Questions as samples. The source lists each one's text, followed by those of its choices."""

    takes = "questions"

    def __init__(self, source: ListedSource, lines: Mapping[str, str]) -> None:
        self._source, self._lines = source, lines

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        rows = self._source.listing.rows([0, len(self._source.listing) - 1])
        with blamed_on("Running the model on the first question"):
            yield [
                predictor.preprocess(ChoiceQuestion(r["input"][0], r["input"][1:])) for r in rows
            ]

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        self._source.put_longest_first(list(map(_size, self._source.listing.column("input"))))
        info.batch_size = _BATCH_SIZE

    def load(self, batch: Batch) -> None:
        for sample in batch.samples:
            sample.input = ChoiceQuestion(sample.input[0], sample.input[1:], self._lines[sample.id])

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        text, choices, _ = sample.input
        return {"text": text, "choices": choices, "hash": _hash(text, choices)}


class RightChoices(Targets):
    """Gives each record its right choice, whose place is the sample's `label_name`."""

    kind = KIND

    def __init__(self, is_chat: bool) -> None:
        self._is_chat = is_chat

    def describe(self, info: DataInfo) -> None:
        info.protocol["chat"] = self._is_chat

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        return {
            "label": [int(row["label_name"]) for row in batch.rows],
            "prediction": predictions["prediction"],
            "prediction_norm": predictions["prediction_norm"],
            "scores": [each.tolist() for each in predictions["scores"]],
        }


def reproduce(predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
    """Score a few questions again from their records, unless a secret in them was masked."""
    found = Reproduction()
    whole = [r for r in records_to_try(run) if _hash(r["text"], r["choices"]) == r["hash"]]
    for record in whole[:SAMPLES]:
        question = ChoiceQuestion(record["text"], record["choices"])
        now = predictor.predict([question])["scores"][0].numpy()
        then = np.array(record["scores"])
        found.samples += 1
        if not is_close(now, then, tolerance):
            found.differences.append(
                f"for sample {record['id']}, the choices' scores are {now.round(4).tolist()}, but "
                f"should be {then.round(4).tolist()}"
            )
    return found


def _hash(question: str, choices: Iterable[str]) -> str:
    return text_columns([question, *choices])["hash"]


def _size(texts: Sequence[str]) -> int:
    """Count the characters that are read: what choices start with alike is read once."""
    shared = sum(shared_length(*pair) for pair in pairwise(sorted(texts[1:])))
    return sum(map(len, texts)) - shared
