"""Trying a custom task's `predict`, to see whether and how the model can be served with it."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import default_collate

from trackeval.config.pipeline import ColumnNames
from trackeval.data.item_inputs import described_tensors
from trackeval.data.items import take_apart
from trackeval.data.texts import text_keys
from trackeval.errors import TrackevalError
from trackeval.predict.inputs import as_tensors
from trackeval.predict.interface import ColumnType
from trackeval.predict.predictor import Predictions
from trackeval.predict.recipe import Recipe, ServedTask
from trackeval.predict.runtime import TOLERANCE
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.custom.predictor import WholeSample
from trackeval.tasks.custom.served import TaskPredictor
from trackeval.usercode.collect import collect
from trackeval.usercode.digest import code_digest
from trackeval.usercode.installed import requirements

_BY_RANK: tuple[ColumnType, ...] = ("double", "vector", "matrix")


def with_served_task(
    recipe: Recipe,
    model: JobModel,
    reference: str,
    sample: WholeSample,
    scored: Predictions,
    named: ColumnNames,
) -> Recipe:
    """Try the task's `predict`, and add to the recipe what serving it needs.

    `scored` is what the task's `score` made of the sample, which `predict` must agree with.
    """
    if not model.loaded.may_upload_code:
        raise TrackevalError("Its code is kept back by load.upload_code.")
    method = model.user_task.predict
    recipe, takes, batch = _input_in(sample, recipe, named)
    served = ServedTask(
        code=code_digest(model.user_task, ["metrics", "score"]), takes=takes, outputs={}
    )
    draft = TaskPredictor(model, recipe.changed(served_task=served))
    answer = draft.postprocess(model.runtime.fetch(draft.forward(([batch], 1)).columns)())
    for name in answer.keys() & scored.keys():
        _require_same(name, answer[name][0], scored[name][0].as_py(), model.runtime.precision)
    served.outputs = {name: _type_of(name, values[0]) for name, values in answer.items()}
    code, files = collect(reference)
    assert code is not None
    if extras := model.asked_for(method):
        libraries = {"transformers", "torchvision"} if "processor" in extras else {"transformers"}
        code.requirements = sorted({*code.requirements, *requirements(libraries)})
    model.keep_task_code(code, files)
    return recipe.changed(served_task=served)


def _input_in(given: WholeSample, recipe: Recipe, named: ColumnNames) -> tuple[Recipe, str, Any]:
    """Return the recipe with the input's shape, the kind of input, and a batch of that one."""
    if given.image is not None:
        pixels = given.sample[given.image]
        return recipe.changed(image_size=list(pixels.shape[-2:])), "images", pixels[None]
    inputs = take_apart(given.sample).inputs
    if tensors := described_tensors(inputs):
        arrays = {name: inputs[name] for name in tensors} if isinstance(inputs, Mapping) else inputs
        return recipe.changed(tensors=tensors), "tensors", default_collate([as_tensors(arrays)])
    if isinstance(inputs, Mapping):
        inputs = tuple(inputs[key] for key in text_keys(list(inputs), named))
    texts = inputs if isinstance(inputs, tuple) else (inputs,)
    if len(texts) > 2 or not all(isinstance(each, str) for each in texts):
        raise TrackevalError("A sample has neither an image, nor arrays, nor one or two texts.")
    return recipe, "texts", [texts[0] if len(texts) == 1 else texts]


def _require_same(name: str, served: Any, scored: Any, precision: str) -> None:
    if isinstance(served, Tensor):
        expected = np.array(scored, np.float64).ravel()
        allowed = TOLERANCE[precision] * max(1, np.abs(expected).max(initial=0))
        found = served.numpy().ravel()
        is_same = found.shape == expected.shape and np.allclose(found, expected, 0, allowed)
    else:
        is_same = served == scored
    if not is_same:
        raise TrackevalError(
            f"Its first `{name}` is {served!s:.60}, but `score` gives {scored!s:.60}."
        )


def _type_of(name: str, value: Any) -> ColumnType:
    if not isinstance(value, Tensor):
        return "string" if isinstance(value, str) else "strings"
    if value.ndim >= len(_BY_RANK):
        raise TrackevalError(f"Its `{name}` has more than two dimensions for each input.")
    return _BY_RANK[value.ndim]
