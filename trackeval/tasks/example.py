"""A model's answer to its task's input example, which a run records and a version must repeat."""

import io
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image

from trackeval.predict.interface import Interface
from trackeval.predict.served import Served
from trackeval.recipes.job_model import JobModel
from trackeval.runs.manifest import Manifest
from trackeval.tasks import task_that_serves
from trackeval.tasks.reproduction import is_close
from trackeval.tasks.servable import interface_of

TOLERANCE = 2e-3
"""How far a probability may differ between two machines that compute in fp32."""


def example_input(interface: Interface) -> dict[str, Any]:
    """Make up one request. Its whole numbers are zeros, which any vocabulary has."""
    row = dict(interface.example)
    for name, each in interface.tensors.items():
        ramp = np.linspace(0.01, 0.99, math.prod(each.shape))
        row[name] = ramp.reshape(each.shape).astype(each.dtype)
    return row


def record_answer(model: JobModel, manifest: Manifest) -> None:
    """Put the answer into the run's model card, computed as it will be served: plainly."""
    runtime, card = model.runtime, manifest.model
    if runtime.group.mesh is not None:  # A split model cannot answer in one process.
        return
    runtime.fast = None
    # A model that cannot be served, or cannot take the example, has been evaluated all the same.
    with suppress(Exception):
        interface = interface_of(manifest.task, card, may_lack_code=True)
        # The card has the threshold, which may have been fitted since the run began.
        predictor = task_that_serves(manifest.task, card).predictor(model, card.whole_recipe())
        (answer,) = Served(predictor, interface).predict([example_input(interface)])
        card.example_answer = as_stored(answer)


def as_stored(answer: Mapping[str, Any]) -> dict[str, Any]:
    """Return the answer as JSON, in which a mask's mean value stands for the mask."""
    return {name: _stored(value) for name, value in answer.items()}


def _stored(value: Any) -> Any:
    if isinstance(value, bytes):
        return np.asarray(Image.open(io.BytesIO(value))).mean().item()
    if isinstance(value, list) and value and isinstance(value[0], dict):  # Run lengths.
        from hotcoco.mask import area

        return [area(each) / math.prod(each["size"]) for each in value]
    return np.asarray(value).tolist()


def differences(
    now: Mapping[str, Any], then: Mapping[str, Any], tolerance: float = TOLERANCE
) -> Iterator[str]:
    for name, expected in then.items():
        if name not in now or not _agrees(now[name], expected, tolerance):
            yield (
                f"for its input example, {name} is {now.get(name)!s:.80}, but the run has "
                f"{expected!s:.80}"
            )


def _agrees(now: Any, then: Any, tolerance: float) -> bool:
    """Whether two answers agree. Lists may differ in half their places, since ties can swap."""
    if isinstance(then, str):
        return bool(now == then)
    if not isinstance(then, list):
        return is_close(now, then, tolerance)
    agreeing = sum(_agrees(*pair, tolerance) for pair in zip(now, then, strict=False))
    return 2 * agreeing >= max(len(now), len(then))
