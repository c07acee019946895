"""Reading labels that are numbers."""

from trackeval.config.pipeline import ColumnNames
from trackeval.data.tables import DataTable

NUMBER_HEADERS = ("label", "labels", "target", "y", "score", "value", "y_true")


def as_label(value: float) -> str:
    """One text for each number, however the file wrote it."""
    return repr(value + 0.0)


def read_numbers(table: DataTable, named: ColumnNames) -> tuple[list[str], list[str]]:
    headers = [named.label] if named.label else NUMBER_HEADERS
    header = table.require("label", headers, "Name it in data.columns.label.")
    return list(map(as_label, table.finite_numbers(header))), [header]
