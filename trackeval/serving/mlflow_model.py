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
from mlflow.models import Model, ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Schema, TensorSpec

from trackeval.predict.digests import json_digest
from trackeval.predict.interface import Interface
from trackeval.serving import loader
from trackeval.serving.example import example_input
from trackeval.utils.environment import environment

_RELEASED_NAME = "served_4853a6fcd9e4"
_RELEASED_CODE = "v1:ba90d8995ffe2665a957fef1dadfde0abc84096433d92e9b714239631ce0d1de"
_PACKAGE = Path(__file__).parents[1]
_NOT_NEEDED = ("actions", "cli", "__main__.py")
_OWN_IMPORT = re.compile(r'(?m)^( *from )trackeval\b|(?<=")trackeval(?=(\.\w+)+"[,}])')


def save_mlflow_files(folder: Path, interface: Interface, requirements: list[str]) -> None:
    """`folder` must not exist yet."""
    name, archive = _packed_source()
    # Otherwise MLflow would add the working directory's pyproject.toml and lock file.
    with tempfile.TemporaryDirectory() as scratch, environment(MLFLOW_UV_AUTO_DETECT="false"):
        module = Path(shutil.copyfile(loader.__file__, Path(scratch, f"{name}.py")))
        module.with_suffix(".zip").write_bytes(archive)
        mlflow.pyfunc.save_model(
            str(folder),
            loader_module=name,
            code_paths=[str(module), str(module.with_suffix(".zip"))],
            signature=_signature(interface),
            input_example=example_request(interface),
            pip_requirements=requirements,
        )


def example_request(interface: Interface) -> Any:
    """The input example as an MLflow model takes it: a data frame, an array or named arrays."""
    row = example_input(interface)
    if not interface.tensors:
        return pd.DataFrame([row])
    arrays = {name: array[None] for name, array in row.items()}
    return arrays["input"] if list(arrays) == ["input"] else arrays


def carries_known_code(folder: Path) -> bool:
    """Whether MLflow would run nothing but this trackeval's or the last release's own code."""
    flavor = Model.load(str(folder)).flavors.get("python_function", {})
    name, archive = _packed_source()
    if flavor.get("loader_module") == _RELEASED_NAME:
        name = _RELEASED_NAME
    code = folder / "code"
    if (flavor.get("loader_module"), flavor.get("code")) != (name, "code") or sorted(
        path.name for path in code.iterdir()
    ) != [f"{name}.py", f"{name}.zip"]:
        return False
    found = _code_digest((code / f"{name}.py").read_bytes(), (code / f"{name}.zip").read_bytes())
    return found in (_RELEASED_CODE, _code_digest(Path(loader.__file__).read_bytes(), archive))


def _code_digest(module: bytes, archive: bytes) -> str:
    with zipfile.ZipFile(io.BytesIO(archive)) as packed:
        return json_digest([module, *((name, packed.read(name)) for name in packed.namelist())])


def _signature(interface: Interface) -> Any:
    outputs = Schema([ColSpec(_type(kind), name) for name, kind in interface.outputs.items()])
    columns = enumerate(interface.inputs.items())
    inputs = [ColSpec(_type(kind), name, required=not n) for n, (name, kind) in columns]
    for name, each in interface.tensors.items():
        label = None if list(interface.tensors) == ["input"] else name
        inputs.append(TensorSpec(np.dtype(each.dtype), (-1,) * (1 + len(each.shape)), label))
    return ModelSignature(Schema(inputs), outputs)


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
