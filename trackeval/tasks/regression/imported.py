"""A regression's predictions from a table."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from trackeval.config.pipeline import ColumnNames
from trackeval.data.numbers import NUMBER_HEADERS, read_numbers
from trackeval.data.prediction_tables import read_prediction_table
from trackeval.tasks.regression.scoring import regression_columns
from trackeval.tasks.spec import Imported


def read_predictions(path: Path, named: ColumnNames) -> Imported:
    table, identifier, prediction = read_prediction_table(path, named, NUMBER_HEADERS)
    table.refuse_totals(identifier)
    labels, used = read_numbers(table, named)
    said = np.array(table.finite_numbers(prediction))
    columns = {"id": table.unique(identifier), "label_name": labels}
    columns |= regression_columns(np.array(labels, np.float64), said)
    roles = {identifier: "id", used[0]: "label", prediction: "prediction"}
    records = pa.table(columns | table.others(roles))
    return Imported(records, "regression", settings=[table.columns_setting(roles, "the header")])
