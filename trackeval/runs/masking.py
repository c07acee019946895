"""Keeping the credentials that a data set holds, such as signed addresses, out of a run."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from trackeval.errors import TrackevalError
from trackeval.predict.documents import JsonModel
from trackeval.runs.records import Records, data_digest, intact_part
from trackeval.runs.run import StoredRun
from trackeval.utils.credentials import HINT, mask, mask_tree

Document = TypeVar("Document", bound=JsonModel)
_NAMING = ("id", "label_name")


def masked(table: pa.Table) -> pa.Table:
    """Return the records with every credential masked; the very same table if they have none."""
    for index, column in enumerate(table.columns):
        if any(map(_may_hold_credentials, column.chunks)):
            table = _with_values(table, index, mask_tree)
    return table


def masked_document(document: Document) -> Document:
    """Return a manifest or a summary with every credential masked."""
    content = document.to_dict()
    hidden = mask_tree(content)
    return document if hidden == content else type(document).model_validate(hidden)


def has_credentials(folder: Path, parts: Mapping[str, str]) -> bool:
    """Tell whether stored records hold credentials, as those of format 1 may."""
    tables = (intact_part(folder, name, sha256) for name, sha256 in parts.items())
    return any(masked(table) is not table for table in tables)


def refuse_unmasked(run: StoredRun) -> None:
    """Keep a run that was stored with credentials from being uploaded."""
    is_clean = all(masked_document(each) is each for each in (run.manifest, run.summary))
    if not is_clean or has_credentials(run.path, run.manifest.records or {}):
        folder = run.reference
        raise TrackevalError(
            f"{folder}: holds a password or a token of the data, so nothing was uploaded. Use the "
            f"masked copy that `trackeval summarize {folder}` makes, and remove this folder."
        )


class Originals:
    """The ids and labels that were masked, kept in memory only.

    A data digest is of the data as it is, so it does not depend on what is masked.
    """

    def __init__(self) -> None:
        self._by_mask: dict[str, str] = {}

    def note(self, table: pa.Table) -> None:
        for name in set(_NAMING) & set(table.column_names):
            if any(map(_may_hold_credentials, table[name].chunks)):
                texts = table[name].drop_null().unique().to_pylist()
                self._by_mask |= {hidden: text for text in texts if (hidden := mask(text)) != text}

    def data_digest(self, records: Records, context: str | None) -> str:
        if not self._by_mask:
            return data_digest(records, context)
        table = pa.table({n: records.column(n) for n in (*_NAMING, "hash") if n in records})
        for index in range(table.num_columns):
            table = _with_values(table, index, lambda text: self._by_mask.get(text, text))
        return data_digest(Records(table), context)


def _may_hold_credentials(values: pa.Array) -> bool:
    if isinstance(values, pa.StringArray | pa.LargeStringArray):
        return bool(pc.any(pc.match_substring_regex(values, HINT)).as_py())
    if isinstance(values, pa.DictionaryArray):
        return _may_hold_credentials(values.dictionary)
    if isinstance(values, pa.StructArray):
        return any(map(_may_hold_credentials, values.flatten()))
    return pa.types.is_nested(values.type) and _may_hold_credentials(values.values)


def _with_values(table: pa.Table, index: int, change: Callable[[Any], Any]) -> pa.Table:
    column = table.column(index)
    before = column.to_pylist()
    if (after := list(map(change, before))) == before:
        return table
    return table.set_column(index, table.field(index), pa.array(after, column.type))
