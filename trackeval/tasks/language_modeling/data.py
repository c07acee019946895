"""A long text in windows, a table of documents, and samples that are tokenized already."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.content import sample_hash
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.item_tables import table_of
from trackeval.data.items import Items, SampleParts
from trackeval.data.samples import Samples, TableReading, from_table
from trackeval.data.tables import DataTable
from trackeval.data.texts import is_table, read_text_table, text_columns, text_keys
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch, Dataset
from trackeval.evaluation.predictor import Predictions
from trackeval.predict.digests import json_digest
from trackeval.predict.errors import blamed_on
from trackeval.predict.text_files import read_text
from trackeval.tasks.common.items import ItemDataset
from trackeval.tasks.common.samples import SampleDataset
from trackeval.tasks.language_modeling.options import LanguageOptions
from trackeval.tasks.language_modeling.predictor import LanguageModel
from trackeval.tasks.language_modeling.scoring import KIND
from trackeval.tasks.language_modeling.windows import Window, cut, extents, windows_of

MAX_FILE_BYTES = 16 << 20  # A tokenizer takes about 200 bytes for each character of one text.
_STEP_TOKENS = 4096
_PAIRS = (("prompt", "completion"), ("prompt", "response"), ("context", "continuation"))
_NOT_SCORED = -100


def open_file(options: LanguageOptions, model: LanguageModel) -> Dataset:
    if not is_table(path := Path(options.source)):
        return _probed(TextWindows(path, options.limit, model), model)
    reading = TableReading(options.columns, headers=[name for pair in _PAIRS for name in pair])
    return _probed(Documents(read_text_table(path, reading), options, model), model)


def open_items(items: Items, options: LanguageOptions, model: LanguageModel) -> Dataset:
    first = items.first
    if not (hasattr(first, "shape") or (isinstance(first, Mapping) and "input_ids" in first)):
        data = Documents(table_of(items, ("text",)), options, model)
        data.info.partial |= items.partial
        return _probed(data, model)
    return _probed(TokenizedItems(items, model), model)


def _probed(data: Dataset, model: LanguageModel) -> Dataset:
    with blamed_on("Running the model on a few tokens", "Check `task` and load.checkpoint."):
        model.probe()
    return data


class TextWindows(SampleDataset):
    """Each window is a sample, whose `text` is what no earlier window covered."""

    def __init__(
        self, path: Path, limit: int | None, model: LanguageModel, bos: bool | None = None
    ) -> None:
        """Unless it is set, a BOS token is added if the tokenizer adds one itself."""
        text = read_text(path, MAX_FILE_BYTES).replace("\r\n", "\n").replace("\r", "\n")
        model.tokenizer.require_offsets()
        inner = model.tokenizer.inner
        adds_bos = inner("a")["input_ids"][0] == inner.bos_token_id
        protocol = model.set_protocol(adds_bos if bos is None else bos)
        encoded = model.tokenizer.long_text(text)
        self._whole = model.sequence(encoded["ids"].tolist())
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
        super().__init__(Samples(path, pa.Table.from_pylist(rows), path.parent), limit, KIND)
        vocabulary = json_digest(sorted(inner.get_vocab().items()))[:12]
        self.info.protocol |= protocol | {"samples": "windows", "tokenizer": vocabulary}
        self.info.columns, self.info.batch_size = [], max(1, _STEP_TOKENS // model.length)

    def read(self, part: Sequence[int]) -> Batch:
        batch = super().read(part)
        windows = (cut(self._whole, *self._extents[number]) for number in batch.inputs)
        batch.inputs = [[window] if window.scored.any() else [] for window in windows]
        return batch

    def fingerprint(self) -> Fingerprint:
        return super().fingerprint().add(self._whole.tokens)


class Documents(SampleDataset):
    """Each document is a sample, with its white space as it is. The longest come first."""

    def __init__(self, table: DataTable, options: LanguageOptions, model: LanguageModel) -> None:
        named = options.columns
        pair = next((found for p in _PAIRS if all(found := [table.find([n]) for n in p])), None)
        if named.input or not pair:
            pair = [*text_keys(list(table.columns), named, table.path)]
        headers = list(map(str, pair))
        sides = [[cell.replace("\r\n", "\n") for cell in table.columns[n]] for n in headers]
        empty = [row for row, text in enumerate(sides[-1]) if not text.strip()]
        if empty and (options.on_error != "skip" or len(empty) == len(table.lines)):
            raise TrackevalError(
                f"{table.where(empty[0])}: its {headers[-1]} is empty ({len(empty)} such row(s)). "
                "Remove them, or set data.on_error=skip to leave them out and count them."
            )
        texts = sides[0] if len(sides) == 1 else list(zip(*sides, strict=True))
        samples = from_table(table, TableReading(named, labelled=False), pa.array(texts), headers)
        super().__init__(samples, options.limit, KIND)
        self.info.protocol |= model.set_protocol(True) | {"samples": "documents"}
        self._lengths = np.array([len("".join(each)) for each in self.samples.column("input")])
        model.tokenizer.require_embedding(0)  # A tokenizer that is missing shows now.

    def order(self) -> list[int]:
        return list(np.argsort(-self._lengths, kind="stable").tolist())

    def read(self, part: Sequence[int]) -> Batch:
        read, batch = super().read(part), Batch()
        for row, text in zip(read.rows, read.inputs, strict=True):
            if (scored := text if isinstance(text, str) else text[1]).strip():
                batch.inputs.append(text)
                batch.rows.append(row | text_columns(text) | {"bytes": len(scored.encode())})
            else:
                batch.unreadable.append({"id": row["id"], "reason": "its text is empty"})
        return batch

    def predict(self, predictor: LanguageModel, batch: Batch) -> Predictions:
        return predictor.predict(list(map(predictor.document, batch.inputs)))


class TokenizedItems(ItemDataset):
    """Samples with `input_ids`, and perhaps `attention_mask` and `labels`, as a Trainer takes."""

    def __init__(self, items: Items, model: LanguageModel) -> None:
        super().__init__(items, KIND)
        self.info.protocol |= model.set_protocol(False) | {"samples": "tokens"}

    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any]:
        return {"hash": sample_hash(list(self._sequence(item)))}

    def predict(self, predictor: LanguageModel, batch: Batch) -> Predictions:
        sizes = predictor.length, predictor.stride
        return predictor.predict([windows_of(self._sequence(x), *sizes) for x in batch.inputs])

    def _sequence(self, item: Any) -> Window:
        """A collate function may be what makes the labels, so its word counts."""
        with blamed_on("Reading a sample's tokens"):
            item = self.items.collate([item]) if self.items.collate else item
            named = item if isinstance(item, Mapping) else {"input_ids": item}
            tokens = np.asarray(named["input_ids"], np.int64).ravel()
            labels = np.asarray(named.get("labels", tokens)).ravel()
            kept = np.asarray(named.get("attention_mask", np.ones_like(tokens))).ravel() > 0
            scored = labels != _NOT_SCORED
            if (labels != tokens)[scored & kept].any():
                raise ValueError("its labels are not its input_ids, or -100; do not shift them")
        return Window(tokens[kept], scored[kept])
