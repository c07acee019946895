"""A table's prompts as a data set, and the records of their answers."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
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
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import UnreadableSampleError, blamed_on, excerpt
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.text_generation.endpoint import RemoteGenerator
from trackeval.tasks.text_generation.measures import Measures, are_long, protocol_of
from trackeval.tasks.text_generation.options import GenerationOptions
from trackeval.tasks.text_generation.predictor import Generator
from trackeval.tasks.text_generation.prompts import Prompt
from trackeval.tasks.text_generation.rows import HEADERS, Rows, read_rows, table_of_lines
from trackeval.tasks.text_generation.scoring import KIND

_TRIED_ALONE, _TRIED_TOKENS = 4, 32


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
        if model.endpoint and isinstance(predictor, Generator):
            predictor = RemoteGenerator(model, predictor.recipe, predictor)
        data = ComposedDataset(source, inputs, targets := References(rows, options), predictor)
        counts_tokens = not model.is_users
        if isinstance(predictor, RemoteGenerator):
            counts_tokens = predictor.try_out(inputs.whole, data.info)
        targets.known += ["output_tokens"] if counts_tokens else []
        long = are_long(data.info.protocol, rows.references)
        data.info.manifest["answers"] = {"long": long, "known": targets.known}
        return data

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
    """Prompts as samples, the longest first. The source lists the place of each among the rows."""

    takes = "prompts"

    def __init__(self, source: ListedSource, rows: Rows) -> None:
        self._source, self._rows = source, rows
        self._listed: list[int] = list(source.listing.column("input"))
        self.whole = [rows.prompts[row] for row in self._listed if not rows.fault(row)]
        """The prompts of the rows that can be scored."""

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
            if predictor.runtime.precision != "fp32" and not predictor.recipe.one_at_a_time:
                with suppress(UnreadableSampleError):  # The run will name it.
                    info.warnings += _batch_effects(predictor, self.whole[:_TRIED_ALONE])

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
    """What the answers are compared with."""

    kind = KIND

    def __init__(self, rows: Rows, options: GenerationOptions) -> None:
        self._protocol, self._signature = protocol_of(options, rows.references)
        self._measures = Measures(self._protocol)
        self.known = ["truncated"]
        """The columns that say how an answer ended, of those that the predictor can give."""

    def describe(self, info: DataInfo) -> None:
        info.protocol |= self._protocol
        info.settings.append(self._signature)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        columns = self._measures.columns(predictions["text"], batch.targets)
        columns["truncated"] = (np.array(predictions["finish_reason"]) == "length") * 1.0
        if "output_tokens" in self.known:
            if "output_tokens" not in predictions:
                raise TrackevalError("The server has stopped counting tokens. Check its `usage`.")
            columns["output_tokens"] = predictions["output_tokens"]
        return columns


def _batch_effects(generator: Generator, prompts: list[Prompt]) -> list[str]:
    """Warn if some prompts get other answers alone than in a batch, as half precision may cause."""
    most = min(_TRIED_TOKENS, generator.recipe.limits["max_new_tokens"])
    short = [replace(prompt, settings={"max_new_tokens": most}) for prompt in prompts]
    with blamed_on("Running the model on the first prompts"):
        pairs = zip(short, generator.predict(short)["text"], strict=True)
        changed = sum(generator.predict([prompt])["text"] != [text] for prompt, text in pairs)
    warning = (
        f"In {generator.runtime.precision}, {changed} of {len(short)} prompts that were tried got "
        "another answer alone than in a batch. Compare runs at one batch size, or in fp32."
    )
    return [warning] if changed else []


def _first_prompt(generator: Generator, prompt: Prompt) -> ResolvedSetting:
    source = "the chat template"
    if isinstance(prompt.content, str):
        has_template = generator.tokenizer.inner.chat_template
        source = "as written; only messages get the chat template" if has_template else "as written"
    return ResolvedSetting("first prompt", excerpt(generator.shown(prompt)), source)
