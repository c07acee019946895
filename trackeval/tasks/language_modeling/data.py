"""A long text in windows, a table of documents, and samples that are tokenized already."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from trackeval.data.composed import ComposedDataset, SampleInputs, Targets
from trackeval.data.content import sample_hash
from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.item_inputs import ItemInputs
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items
from trackeval.data.samples import Samples, TableReading
from trackeval.data.schema import DataSchema, OpenedData
from trackeval.data.sources import ItemSource, ListedSource, Source
from trackeval.data.texts import is_table, read_text_table, text_columns
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.digests import json_digest
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.predict.text_files import read_text
from trackeval.recipes.job_model import JobModel
from trackeval.runs.run import StoredRun
from trackeval.tasks.language_modeling.columns import HEADERS
from trackeval.tasks.language_modeling.documents import open_rows
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.predictor import LanguageModel
from trackeval.tasks.language_modeling.scoring import KIND
from trackeval.tasks.language_modeling.windows import Window, cut, extents
from trackeval.tasks.reproduction import Reproduction
from trackeval.utils.secrets import expand_known

MAX_FILE_BYTES = 16 << 20  # A tokenizer takes about 200 bytes for each character of one text.
_STEP_TOKENS = 4096
_NOT_SCORED = -100


def open_data(model: JobModel, options: LanguageOptions, items: Items | None) -> OpenedData:
    path = Path(options.source)
    are_documents = not _has_tokens(items.first) if items else is_table(path)
    if model.is_users and not are_documents:
        raise UsageError(
            "load.predictor's function has its own tokenizer, so it takes whole documents. Name a "
            "table of texts in data.source."
        )
    if not are_documents:
        _refuse_turns(options, "")
    if items and not are_documents:
        return _opened(ItemSource(items), TokenizedItems(items))
    if not are_documents:
        return OpenedData(DataSchema("windows"), partial(_in_windows, path, options.limit))
    reading = TableReading(options.columns, headers=HEADERS)
    table = table_of(items, ("text",)) if items else read_text_table(path, reading)
    source, inputs = open_rows(table, options, items)
    if model.is_users and inputs.takes == "conversations":
        raise UsageError(
            f"{table.path}: has conversations, and load.predictor's function takes texts. Write "
            "each row as the texts `prompt` and `completion`, in the model's chat template."
        )
    _refuse_turns(options, inputs.takes)
    return _opened(source, inputs)


def _refuse_turns(options: LanguageOptions, samples: str) -> None:
    if options.turns != "all" and samples != "conversations":
        raise UsageError(
            "data.turns would have no effect, since the data has no messages. Remove it."
        )


def _has_tokens(item: Any) -> bool:
    return hasattr(item, "shape") or (isinstance(item, Mapping) and "input_ids" in item)


def _opened(source: Source, inputs: SampleInputs) -> OpenedData:
    def read_for(predictor: Predictor) -> Dataset:
        return ComposedDataset(source, inputs, NextTokens(predictor, inputs.takes), predictor)

    return OpenedData(inputs.schema(), read_for)


def _in_windows(path: Path, limit: int | None, predictor: Predictor) -> Dataset:
    """Open a long text as windows, which exist only once the recipe has said how it is cut."""
    inputs = TextWindows(path, cast("LanguageModel", predictor))
    return _opened(ListedSource(inputs.listing, limit), inputs).read_for(predictor)


class NextTokens(Targets):
    """Makes records of the predictor's own counts, since a text is its own target."""

    kind = KIND

    def __init__(self, predictor: Predictor, samples: str) -> None:
        self._protocol = predictor.recipe.preprocess | {"samples": samples}

    def describe(self, info: DataInfo) -> None:
        info.protocol |= self._protocol

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        return {
            name: predictions[name] for name in ("nll", "correct", "tokens") if name in predictions
        }


class TextWindows(SampleInputs):
    """A long text as one sample for each window, whose `text` is what no earlier one covered."""

    takes = "windows"

    def __init__(self, path: Path, model: LanguageModel) -> None:
        text = read_text(path, MAX_FILE_BYTES).replace("\r\n", "\n").replace("\r", "\n")
        model.tokenizer.require_offsets()
        encoded = model.tokenizer.long_text(text)
        self._model, self._whole = model, model.sequence(encoded["ids"].tolist())
        if (count := len(self._whole.tokens)) < 2 or not text.strip():
            raise TrackevalError(f"{path}, line 1: has no text to score. Check data.source.")
        ends = [0] * (1 + count - len(encoded["ids"])) + encoded["end"].tolist()
        self._extents = list(extents(count, model.length, model.stride))
        cuts = [*(ends[new] for _, new, _ in self._extents), len(text)]
        passages = [text[start:end] for start, end in pairwise(cuts)]
        rows = [
            {"id": str(n), "input": n, "bytes": len(each.encode()), **text_columns(each)}
            for n, each in enumerate(passages)
        ]
        self.listing = Samples(path, pa.Table.from_pylist(rows), path.parent)

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        vocabulary = self._model.tokenizer.inner.get_vocab()
        info.protocol["tokenizer"] = json_digest(sorted(vocabulary.items()))[:12]
        info.columns, info.batch_size = [], max(1, _STEP_TOKENS // self._model.length)

    def load(self, batch: Batch) -> None:
        for sample in batch.samples:
            window = cut(self._whole, *self._extents[sample.input], restart=self._model.restarts)
            sample.input = [window] if window.scored.any() else []

    def facts(self) -> Iterable[Any]:
        return [self._whole.tokens]


def reproduce_first_window(predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
    """Score the run's first window again. That needs the file: its record lacks the context."""
    record, found = run.records().slice(0, 1).to_pylist()[0], Reproduction()
    try:
        data = _in_windows(Path(expand_known(run.manifest.data.source)), None, predictor)
        batch = data.read([int(record["id"])])
    except (TrackevalError, OSError, IndexError):
        return found
    if batch.rows[0]["hash"] == record["hash"]:
        now = float(data.start(batch).wait()["nll"][0])
        found.compare(f"window {record['id']}'s summed loss", now, record["nll"], tolerance)
    return found


class TokenizedItems(ItemInputs):
    """Samples with `input_ids`, and perhaps `attention_mask` and `labels`, as a Trainer takes."""

    takes = "tokens"

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        return {"hash": sample_hash(list(self.pick(sample.input)))}

    def pick(self, item: Any) -> Window:
        """Take a sample's tokens and labels, after the collate function, which may make them."""
        with blamed_on("Reading a sample's tokens"):
            item = self._items.collate([item]) if self._items.collate else item
            named = item if isinstance(item, Mapping) else {"input_ids": item}
            tokens = np.asarray(named["input_ids"], np.int64).ravel()
            labels = np.asarray(named.get("labels", tokens)).ravel()
            kept = np.asarray(named.get("attention_mask", np.ones_like(tokens))).ravel() > 0
            scored = labels != _NOT_SCORED
            if (labels != tokens)[scored & kept].any():
                raise ValueError("its labels are not its input_ids, or -100; do not shift them")
        return Window(tokens[kept], scored[kept])
