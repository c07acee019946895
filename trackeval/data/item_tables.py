"""The user's own data set of texts as a table, so that it is read as a file would be."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trackeval.data.items import Items
from trackeval.data.shards import Shard
from trackeval.data.tables import DataTable, from_values
from trackeval.errors import TrackevalError, listing


def table_of(items: Items, fields: Sequence[str]) -> DataTable:
    """Read the whole data set into a table. `fields` name the parts of a tuple."""
    numbered = [each for part in items.batches(1000, Shard()) for each in part]
    rows = [_as_row(number, item, fields) for number, item in numbered]
    names = dict.fromkeys(name for row in rows for name in row)
    columns = {name: [_plain(row.get(name)) for row in rows] for name in names}
    table = from_values(Path("the data"), columns, [number + 1 for number, _ in numbered])
    features = getattr(items.dataset, "features", None)
    labels = {
        name: getattr(getattr(feature, "feature", feature), "names", None)
        for name, feature in (features.items() if isinstance(features, Mapping) else ())
    }
    return replace(table, label_names={name: each for name, each in labels.items() if each})


def _as_row(number: int, item: Any, fields: Sequence[str]) -> Mapping[str, Any]:
    if isinstance(item, Mapping):
        return {"id": number, **item}
    parts = item if isinstance(item, tuple | list) else [item]
    if len(parts) != len(fields):
        raise TrackevalError(
            f"Sample {number} has {len(parts)} parts. Give ({listing(fields)}), or a mapping."
        )
    return {"id": number, **dict(zip(fields, parts, strict=True))}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else value
