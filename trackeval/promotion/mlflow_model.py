"""MLflow's files for a version: `MLmodel`, an input example, requirements and our own code."""

import tempfile
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import (
    AnyType,
    Array,
    ColSpec,
    DataType,
    Object,
    ParamSchema,
    ParamSpec,
    Property,
    Schema,
    TensorSpec,
)

from trackeval.predict.interface import NOT_GIVEN, Interface
from trackeval.promotion import carried_code
from trackeval.tasks.example import example_input
from trackeval.utils.environment import environment

_PARAMS = {"integer": "long", "number": "double"}


def save_mlflow_files(
    folder: Path, predictor_path: str, interface: Interface, requirements: list[str]
) -> None:
    """Write all that makes `folder`, which must not exist yet, an MLflow model."""
    name, files = carried_code.package_for(predictor_path)
    # Otherwise MLflow would add the working directory's pyproject.toml and lock file.
    with tempfile.TemporaryDirectory() as scratch, environment(MLFLOW_UV_AUTO_DETECT="false"):
        for path, content in files.items():
            (copy := Path(scratch, name, path)).parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=name,
            code_paths=[str(Path(scratch, name))],
            signature=_signature(interface),
            input_example=example_request(interface),
            pip_requirements=requirements,
        )


def carries_known_code(folder: Path, predictor_path: str) -> bool:
    """Whether MLflow would load the version with nothing but trackeval's own code."""
    flavor = Model.load(str(folder)).flavors.get("python_function", {})
    name = flavor.get("loader_module", "")
    return flavor.get("code") == "code" and carried_code.is_known(
        folder / "code", name, predictor_path
    )


def example_request(interface: Interface) -> Any:
    """Return the input example as MLflow takes it: a data frame, an array or named arrays."""
    row = example_input(interface)
    if not interface.tensors:
        return pd.DataFrame([row])
    arrays = {name: array[None] for name, array in row.items()}
    return arrays["input"] if list(arrays) == ["input"] else arrays


def _signature(interface: Interface) -> Any:
    outputs = Schema([ColSpec(_type(kind), name) for name, kind in interface.outputs.items()])
    columns = interface.inputs.items()
    inputs = [
        ColSpec(_type(kind), name, required=name in interface.needed) for name, kind in columns
    ]
    params = [ParamSpec(n, _PARAMS[kind], NOT_GIVEN) for n, kind in columns if kind in _PARAMS]
    for name, each in interface.tensors.items():
        label = None if list(interface.tensors) == ["input"] else name
        inputs.append(TensorSpec(np.dtype(each.dtype), (-1,) * (1 + len(each.shape)), label))
    return ModelSignature(Schema(inputs), outputs, ParamSchema(params) if params else None)


def _type(kind: str) -> Any:
    if kind in ("messages", "list", "any", *_PARAMS):  # The predictor checks these itself.
        return Array(AnyType()) if kind == "list" else AnyType()
    vector = Array(DataType.double)
    arrays = {"vector": vector, "matrix": Array(vector), "strings": Array(DataType.string)}
    mask = [Property("size", Array(DataType.long)), Property("counts", DataType.string)]
    arrays |= {"matrices": Array(Array(vector)), "run_lengths": Array(Object(mask))}
    return arrays.get(kind) or DataType[kind]
