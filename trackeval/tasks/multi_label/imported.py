"""Sets of labels that another system predicted, from a table."""

from pathlib import Path

import pyarrow as pa

from trackeval.data.class_lists import given_classes
from trackeval.data.prediction_tables import read_prediction_table
from trackeval.errors import TrackevalError, listing
from trackeval.predict.digests import json_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.runs.records import to_column
from trackeval.tasks.multi_label.labels import LIST_HEADERS, as_label, read_labels, read_lists
from trackeval.tasks.multi_label.options import MultiLabelOptions
from trackeval.tasks.multi_label.scoring import KIND, decided_columns, indicators
from trackeval.tasks.spec import Imported


def read_predictions(path: Path, options: MultiLabelOptions) -> Imported:
    """Make records of predicted labels. Without `data.classes`, the true labels are the classes."""
    table, identifier, prediction = read_prediction_table(path, options.columns, LIST_HEADERS)
    given = given_classes(options.classes)
    labels, used = read_labels(table, options.columns, given, [prediction])
    said = read_lists(table, prediction, given, used)
    classes = sorted(set(given or (name for names in labels for name in names)))
    for row, names in enumerate(said):
        if not classes or not set(names) <= set(classes):
            raise TrackevalError(
                f"{table.where(row)}: predicts {as_label(set(names) - set(classes))}, which is no "
                "sample's label. List all labels in data.classes."
            )
    columns = decided_columns(indicators(labels, classes), indicators(said, classes))
    start = {"id": table.unique(identifier), "label_name": list(map(as_label, labels))}
    scored = {name: to_column(values) for name, values in columns.items()}
    records = pa.table(start | scored | table.others([identifier, prediction, *used]))
    roles = {identifier: "id", **dict.fromkeys(used, "label"), prediction: "prediction"}
    source = "data.classes" if given else "the true labels"
    settings = [
        table.columns_setting(roles, "the header"),
        ResolvedSetting("classes", f"{len(classes)}: {listing(map(repr, classes))}", source),
    ]
    return Imported(
        records,
        KIND,
        {"classes": classes},
        data={"context": json_digest(classes)},
        settings=settings,
    )
