"""A table's prompts as a data set, and the records of their answers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.composed import ComposedDataset, SampleInputs, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.samples import TableReading, from_table
from trackeval.data.schema import OpenedData
from trackeval.data.sources import ListedSource
from trackeval.data.tables import DataTable
from trackeval.data.texts import is_table, read_text_table
from trackeval.errors import UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.text_generation.measures import Measures, are_long, protocol_of
from trackeval.tasks.text_generation.options import GenerationOptions
from trackeval.tasks.text_generation.predictor import Generator
from trackeval.tasks.text_generation.prompts import Prompt
from trackeval.tasks.text_generation.rows import HEADERS, Rows, read_rows, table_of_lines
from trackeval.tasks.text_generation.scoring import KIND

_SHOWN_CHARACTERS = 300


def open_data(model: JobModel, options: GenerationOptions, items: Items | None) -> OpenedData:
    if not options.max_new_tokens and model.generate.max_new_tokens:
        options = options.model_copy(update={"max_new_tokens": model.generate.max_new_tokens})
    rows = read_rows(_table(options, items), options.columns)
    remedy = "Complete them, or set data.on_error=skip to leave them out and count them."
    rows.require_whole(remedy, may_skip=options.on_error == "skip")
    labels = rows.labels, rows.reference_headers or rows.prompt_headers[:1]
    reading = TableReading(options.columns, labelled=False, read_labels=lambda _: labels)
    numbers = pa.array(range(len(rows.prompts)))
    samples = from_table(rows.table, reading, numbers, rows.prompt_headers)
    source = ListedSource(samples, options.limit, items)
    inputs = Prompts(source, rows)

    def read_for(predictor: Predictor) -> Dataset:
        known = ["truncated"] if model.is_users else ["truncated", "output_tokens"]
        return ComposedDataset(source, inputs, References(rows, options, known), predictor)

    return OpenedData(inputs.schema(), read_for, options)


def _table(options: GenerationOptions, items: Items | None) -> DataTable:
    path = Path(options.source)
    if options.references and (items or is_table(path)):
        raise UsageError("data.references is for a file of lines, and not for a table. Remove it.")
    if items:
        return table_of(items, ("prompt", "completion"))
    if options.references:
        return table_of_lines(path, list(map(Path, options.references)))
    return read_text_table(path, TableReading(options.columns, headers=HEADERS))


class Prompts(SampleInputs):
    """The source lists each sample's place among the rows. The longest prompts come first."""

    takes = "prompts"

    def __init__(self, source: ListedSource, rows: Rows) -> None:
        self._source, self._rows = source, rows
        self._listed: list[int] = list(source.listing.column("input"))
        self.whole = [rows.prompts[row] for row in self._listed if not rows.fault(row)]
        """Those of the rows that can be scored."""

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        with blamed_on("Running the model on the first prompts"):
            yield list(map(predictor.preprocess, self.whole[:2]))

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        lengths = iter(predictor.lengths(self.whole))
        faults = map(self._rows.fault, self._listed)
        self._source.put_longest_first([0 if fault else next(lengths) for fault in faults])
        if isinstance(predictor, Generator) and self.whole:
            info.settings.append(_first_prompt(predictor, self.whole[0]))

    def load(self, batch: Batch) -> None:
        batch.complete(self._fetch)

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        return self._rows.columns(sample.origin)

    def facts(self) -> Iterable[Any]:
        return (self._rows.columns(row)["hash"] for row in self._listed)

    def _fetch(self, sample: Sample) -> None:
        sample.origin = row = sample.input
        if fault := self._rows.fault(row):
            raise UnreadableSampleError(fault)
        sample.input, sample.target = self._rows.prompts[row], self._rows.references[row]


class References(Targets):
    """`known` are the columns that say how an answer ended, of those that the predictor gives."""

    kind = KIND

    def __init__(self, rows: Rows, options: GenerationOptions, known: list[str]) -> None:
        self._protocol, self._signature = protocol_of(options, rows.references)
        self._measures = Measures(self._protocol)
        self._answers = {"long": are_long(self._protocol, rows.references), "known": known}
        self._known = known

    def describe(self, info: DataInfo) -> None:
        info.protocol |= self._protocol
        info.settings.append(self._signature)
        info.manifest["answers"] = self._answers

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        columns = self._measures.columns(predictions["text"], batch.targets)
        columns["truncated"] = (np.array(predictions["finish_reason"]) == "length") * 1.0
        if "output_tokens" in self._known:
            columns["output_tokens"] = predictions["output_tokens"]
        return columns


def _first_prompt(generator: Generator, prompt: Prompt) -> ResolvedSetting:
    text, half = generator.shown(prompt), _SHOWN_CHARACTERS // 2
    shown = repr(f"{text[:half]} … {text[-half:]}" if len(text) > _SHOWN_CHARACTERS else text)
    source = "the chat template"
    if isinstance(prompt.content, str):
        has_template = generator.tokenizer.inner.chat_template
        source = "as written; only messages get the chat template" if has_template else "as written"
    return ResolvedSetting("first prompt", shown, source)
