"""Image folders whose labels are in `metadata.csv`, as Hugging Face's `datasets` reads them."""

import posixpath
from pathlib import Path

from trackeval.config.pipeline import ColumnNames
from trackeval.data.samples import LABEL_HEADERS
from trackeval.data.tables import DataTable, read_table
from trackeval.errors import TrackevalError, listing

METADATA_FILES = ("metadata.csv", "metadata.jsonl", "metadata.parquet")
FILE_NAME = "file_name"


def read_metadata(
    root: Path, names: list[str], named: ColumnNames, *, labelled: bool
) -> DataTable | None:
    """Join the files into one table, with paths from `root`. None if they give no labels."""
    labels = [named.label] if named.label else [*LABEL_HEADERS]
    tables = [read_table(root / name, [FILE_NAME, *labels]) for name in names]
    given = [named.input] if isinstance(named.input, str) else [FILE_NAME, "image_file_name"]
    if not (column := tables[0].find(given)) or (labelled and not tables[0].find(labels)):
        return None
    columns: dict[str, list[str]] = {name: [] for name in tables[0].columns}
    for name, table in zip(names, tables, strict=True):
        if table.columns.keys() != columns.keys():
            raise TrackevalError(
                f"{table.path}: has the columns {listing(table.columns)}, unlike {names[0]}. "
                "Give all metadata files the same."
            )
        folder, cells = posixpath.dirname(name), table.filled(column)
        paths = [posixpath.normpath(posixpath.join(folder, c.replace("\\", "/"))) for c in cells]
        for header, values in (table.columns | {column: paths}).items():
            columns[header] += values
    columns[FILE_NAME] = columns.pop(column)
    lines = [line for table in tables for line in table.lines]
    return DataTable(tables[0].path, columns, lines, root=root, label_names=tables[0].label_names)
