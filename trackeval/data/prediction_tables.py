"""A table of another system's predictions, with an id for each."""

from collections.abc import Sequence
from pathlib import Path

from trackeval.config.pipeline import ColumnNames
from trackeval.data.samples import ID_HEADERS
from trackeval.data.tables import DataTable, read_table

IDS = (*ID_HEADERS, "path", "file", "filename")
PREDICTIONS = ("prediction", "predictions", "predicted", "pred", "y_pred", "predicted_label")


def read_prediction_table(
    path: Path, named: ColumnNames, labels: Sequence[str]
) -> tuple[DataTable, str, str]:
    """Return the table, and the headers of its ids and its predictions."""
    ids, remedy = [named.id] if named.id else IDS, "Write the header id,label,prediction."
    table = read_table(path, [*ids, *labels, *PREDICTIONS])
    return table, table.require("id", ids, remedy), table.require("prediction", PREDICTIONS, remedy)
