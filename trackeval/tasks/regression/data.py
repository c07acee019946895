"""Images, texts or tensors whose labels are numbers."""

import math
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from trackeval.config.data_options import HeadOptions
from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.dataset import Batch, Sample
from trackeval.data.items import Items
from trackeval.data.labelled import open_labelled
from trackeval.data.numbers import NUMBER_HEADERS, as_label, read_numbers
from trackeval.data.samples import TableReading
from trackeval.data.schema import OpenedData
from trackeval.errors import TrackevalError
from trackeval.predict.predictor import Predictions
from trackeval.recipes.heads import usual_input
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.regression.scoring import regression_columns


def open_data(model: JobModel, options: HeadOptions, items: Items | None) -> OpenedData:
    labels = partial(read_numbers, named=options.columns)
    reading = TableReading(options.columns, (), False, labels, NUMBER_HEADERS)
    takes, decoding = usual_input(model, options, items), model.runtime.decoding
    source, inputs = open_labelled(options, items, takes, reading, decoding)
    return OpenedData(inputs.schema(), partial(ComposedDataset, source, inputs, Numbers()))


class Numbers(Targets):
    """One finite number for each sample."""

    kind = "regression"

    def read(self, sample: Sample) -> None:
        if "label_name" in sample.row:
            return
        label = sample.target
        try:
            value = float(label.item() if hasattr(label, "item") else label)
        except (TypeError, ValueError, RuntimeError):
            value = math.nan
        if not math.isfinite(value):
            raise TrackevalError(
                f"Sample {sample.id} has the label {label!r:.60}. Give single samples as (input, "
                "number), or as a mapping with `label`."
            )
        sample.row["label_name"] = as_label(value)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        labels = np.array([row["label_name"] for row in batch.rows], np.float64)
        return regression_columns(labels, predictions["prediction"].numpy())
