"""Labels that are numbers."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from trackeval.config.pipeline import ColumnNames
from trackeval.data.numbers import NUMBER_HEADERS, as_label, read_numbers
from trackeval.data.tables import DataTable
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import DataInfo
from trackeval.tasks.common.targets import Targets
from trackeval.tasks.regression.scoring import regression_columns


class Numbers(Targets):
    """One finite number for each sample."""

    kind, headers = "regression", NUMBER_HEADERS

    def __init__(self, named: ColumnNames) -> None:
        self._named = named

    def of_table(self, table: DataTable) -> tuple[list[str], list[str]]:
        return read_numbers(table, self._named)

    def of_item(self, label: Any, sample_id: str) -> str:
        try:
            value = float(label.item() if hasattr(label, "item") else label)
        except (TypeError, ValueError, RuntimeError):
            value = math.nan
        if not math.isfinite(value):
            raise TrackevalError(
                f"Sample {sample_id} has the label {label!r:.60}. Give single samples as (input, "
                "number), or as a mapping with `label`."
            )
        return as_label(value)

    def match(self, outputs: int, info: DataInfo) -> None:
        """The predictor has made sure of one output."""

    def score(self, labels: list[str], predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        said = predictions["scores"][:, 0].double().numpy()
        return regression_columns(np.array(labels, np.float64), said)
