"""Labelled samples before any is read: their ids, labels and other columns."""

import hashlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from trackeval.config.pipeline import ColumnNames
from trackeval.data.tables import DataTable, not_scored
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Remark

LABEL_HEADERS = ("label", "labels", "target", "y", "class", "class_name", "label_name", "category")
ID_HEADERS = ("id", "sample_id", "image_id", "idx")
IGNORED = "Left out {} sample(s) whose label is in data.ignore."
_CHUNK = 50_000


@dataclass(frozen=True)
class TableReading:
    """How a task takes its samples from a table."""

    named: ColumnNames
    ignore: Sequence[str] = ()
    """The labels whose samples are left out."""
    labelled: bool = True
    """If not, the label's column is optional, and its cells stay as they are."""
    read_labels: Callable[[DataTable], tuple[list[str], list[str]]] | None = None
    """Reads labels that are not classes: each row's as text, and the columns that it used."""
    headers: Sequence[str] = LABEL_HEADERS
    """Names by which a header row is known."""


@dataclass(frozen=True)
class Samples:
    """The samples of a folder or a table. As Python objects, a million would take far more room."""

    source: Path
    table: pa.Table
    """`id`, `label_name` if there are labels, `input`, and the other columns as `data.<name>`.

    An input is a text, a list of texts, or a file's path from `root`, as bytes.
    """
    root: Path
    folders: list[str] | None = None
    """The names of the class folders, empty ones included, if the labels came from folders."""
    warnings: list[Remark] = field(default_factory=list)
    settings: list[ResolvedSetting] = field(default_factory=list)
    label_names: list[str] | None = None
    """The names that the file gives its labels' numbers. They have taken the numbers' place."""
    upright: bool = False
    """Whether image files are turned as their EXIF data says, whatever the model's recipe."""
    ignored: int = 0

    def __len__(self) -> int:
        return len(self.table)

    @property
    def sliceable(self) -> list[str]:
        return [name for name in self.table.column_names if name not in ("id", "input")]

    def rows(self, numbers: Sequence[int]) -> list[dict[str, Any]]:
        return list(self.table.take(pa.array(numbers, pa.int64())).to_pylist())

    def column(self, name: str) -> Iterator[Any]:
        for start in range(0, len(self), _CHUNK):
            for value in self.table[name].slice(start, _CHUNK).to_pylist():
                yield os.fsdecode(value) if isinstance(value, bytes) else value

    def content(self) -> Iterator[Any]:
        names = self.table.column_names
        others = [name for name in names if name.startswith("data.")]
        main = [self.column(name) for name in names if name not in others]
        return chain(*main, others, *map(self.column, others))

    def without(self, ignore: Sequence[str]) -> "Samples":
        if not ignore:
            return self
        table = self.table.filter([not is_ignored(n, ignore) for n in self.column("label_name")])
        if not len(table):
            raise TrackevalError(f"{self.source}: data.ignore leaves no sample. Check it.")
        count = len(self) - len(table)
        unused = f"No sample has a label of data.ignore: {listing(map(repr, ignore))}."
        warnings = [*self.warnings, IGNORED.format(count) if count else unused]
        return replace(self, table=table, warnings=warnings, ignored=count)

    def limited(self, limit: int | None) -> "Samples":
        if limit is None or limit >= len(self):
            return self
        labelled = "label_name" in self.table.column_names
        labels = list(self.column("label_name")) if labelled else [""] * len(self)
        rows = seeded_sample(list(self.column("id")), labels, limit)
        return replace(self, table=self.table.take(rows))


def is_ignored(label: str, ignore: Sequence[str]) -> bool:
    """Tell whether a label is in `data.ignore`, also if pandas wrote -100 as -100.0."""
    return label in ignore or re.sub(r"(?<=\d)[.,]0+$", "", label) in ignore


def packed(values: Iterable[Any], kind: pa.DataType) -> pa.Array:
    """Make one array of the values without ever holding all of them as objects."""
    stream = iter(values)
    chunks = iter(lambda: list(islice(stream, _CHUNK)), [])
    return pa.chunked_array([pa.array(chunk, kind) for chunk in chunks], kind).combine_chunks()


def from_table(
    table: DataTable, reading: TableReading, inputs: pa.Array, used: Sequence[str]
) -> Samples:
    """Take ids and labels from a table whose columns `used` gave the inputs."""
    named, ignore = reading.named, reading.ignore
    headers = [named.label] if named.label else LABEL_HEADERS
    label, own_labels, also_used = table.find(headers), None, list[str]()
    if reading.read_labels:
        label, (own_labels, also_used) = None, reading.read_labels(table)
    elif reading.labelled or named.label:
        label = table.require("label", headers, "Name it in data.columns.label.")
    identifier = table.find(ID_HEADERS)
    if named.id:
        identifier = table.require("id", [named.id], "Check data.columns.id.")
    columns = {"id": table.unique(identifier) if identifier else list(map(str, range(len(inputs))))}
    names = table.label_names.get(label or "") if reading.labelled else None
    if label and reading.labelled:
        table.require_plain(label, "label")
    if label:
        remedy = "Fill it in, remove the row, or leave such rows out with data.ignore=''."
        cells = table.filled(label, may_be_empty="" in ignore, remedy=remedy)
        by_number = {str(number): name for number, name in enumerate(names or ())}
        columns["label_name"] = [c if is_ignored(c, ignore) else by_number.get(c, c) for c in cells]
    if own_labels is not None:
        columns["label_name"] = own_labels
    columns["input"] = inputs
    taken = (label, identifier, *used, *also_used, *table.images)
    columns |= table.others(taken)
    label = label or listing(also_used, 3)
    roles = (
        f"input {' and '.join(used)}, label {label or 'none'}, id {identifier or 'the row number'}"
    )
    roles += not_scored([name for name in table.columns if name not in taken])
    setting = ResolvedSetting(
        "columns", roles, "data.columns" if named.model_fields_set else "the header"
    )
    root, whole = table.root or table.path.parent, pa.table(columns).combine_chunks()
    return Samples(table.path, whole, root, settings=[setting], label_names=names).without(ignore)


def seeded_sample(ids: Sequence[str], groups: Sequence[str], count: int) -> list[int]:
    """Pick rows in proportion to their groups, by the hash of their ids and not their order."""
    members: dict[str, list[int]] = defaultdict(list)
    for row, group in enumerate(groups):
        members[group].append(row)
    position: dict[int, float] = {}
    for group, rows in members.items():
        offset = _uniform(group)
        for rank, row in enumerate(sorted(rows, key=lambda row: _uniform(ids[row]))):
            position[row] = (rank + offset) / len(rows)
    return sorted(sorted(position, key=position.__getitem__)[:count])


def _uniform(text: str) -> float:
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=6).digest()) / (1 << 48)
