"""A regression's answers as they are served, and checked against a run's records."""

from collections.abc import Sequence
from typing import Any

from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.serving import Row, head_outputs, reproduce_number
from trackeval.tasks.regression.predictor import Regressor


def answer(regressor: Regressor, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    values = head_outputs(regressor, card, rows, "scores")[:, 0].tolist()
    return [{"prediction": value} for value in values]


def reproduce(
    regressor: Regressor, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    def both(record: Row, row: Row) -> tuple[float, float]:
        return answer(regressor, card, [row])[0]["prediction"], record["prediction"]

    return reproduce_number(run, "the prediction", both, tolerance)
