"""MLflow's files for a version: `MLmodel`, an input example, requirements and our own code."""

import hashlib
import io
import re
import shutil
import tempfile
import zipfile
from functools import cache
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Schema, TensorSpec

from trackeval.evaluation.interface import Interface
from trackeval.serving import loader
from trackeval.utils.environment import environment

_PACKAGE = Path(__file__).parents[1]
_NOT_NEEDED = ("actions", "cli", "__main__.py")
_OWN_IMPORT = re.compile(r'(?m)^( *from )trackeval\b|(?<=")trackeval(?=(\.\w+)+"[,}])')


def save_mlflow_files(folder: Path, interface: Interface, requirements: list[str]) -> None:
    """`folder` must not exist yet."""
    name, archive = _packed_source()
    signature, example = _signature(interface)
    # Otherwise MLflow would add the working directory's pyproject.toml and lock file.
    with tempfile.TemporaryDirectory() as scratch, environment(MLFLOW_UV_AUTO_DETECT="false"):
        module = Path(shutil.copyfile(loader.__file__, Path(scratch, f"{name}.py")))
        module.with_suffix(".zip").write_bytes(archive)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=name,
            code_paths=[str(module), str(module.with_suffix(".zip"))],
            signature=signature,
            input_example=example,
            pip_requirements=requirements,
        )


def _signature(interface: Interface) -> tuple[Any, Any]:
    outputs = Schema([ColSpec(_type(kind), name) for name, kind in interface.outputs.items()])
    if not interface.tensors:
        columns = enumerate(interface.inputs.items())
        inputs = [ColSpec(_type(kind), name, required=not n) for n, (name, kind) in columns]
        return ModelSignature(Schema(inputs), outputs), pd.DataFrame([interface.example])
    tensors = interface.tensors.items()
    example = {name: np.zeros((1, *each.shape), each.dtype) for name, each in tensors}
    if list(example) == ["input"]:
        (array,) = example.values()
        return ModelSignature(Schema([TensorSpec(array.dtype, (-1,) * array.ndim)]), outputs), array
    specs = [TensorSpec(array.dtype, (-1,) * array.ndim, name) for name, array in example.items()]
    return ModelSignature(Schema(specs), outputs), example


def _type(kind: str) -> Any:
    vector = Array(DataType.double)
    arrays = {"vector": vector, "matrix": Array(vector), "strings": Array(DataType.string)}
    return arrays.get(kind) or DataType[kind]


@cache
def _packed_source() -> tuple[str, bytes]:
    """Return a name that only this very source has, and the source as a package of that name."""
    paths = (path.relative_to(_PACKAGE) for path in sorted(_PACKAGE.rglob("*.py")))
    sources = {
        path.as_posix(): (_PACKAGE / path).read_text(encoding="utf-8")
        for path in paths
        if path.parts[0] not in _NOT_NEEDED
    }
    name = "served_" + hashlib.sha256(repr(sources).encode()).hexdigest()[:12]
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, source in sources.items():
            renamed = _OWN_IMPORT.sub(rf"\g<1>{name}_package", source)
            member = zipfile.ZipInfo(f"{name}_package/{path}")
            archive.writestr(member, renamed, zipfile.ZIP_DEFLATED)
    return name, packed.getvalue()
