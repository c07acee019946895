"""`torch.export` archives (`.pt2`), which torch loads by unpickling and by evaluating text.

So the archive is screened, and torch is given a new one that holds only what passed: raw tensors
and a graph of ATen operators, with plain names and arithmetic on sizes.
"""

import ast
import io
import json
import re
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import TrackevalError, blamed_on
from ..torch_internals import pytree

_AS_THEY_ARE = re.compile(
    r"archive_format|archive_version|byteorder|\.data/(version|serialization_id)"
    r"|data/(weights/weight|constants/tensor)_\d+"
)
_LISTS_OF_TENSORS = re.compile(r"data/(weights|constants)/\w+_config\.json")
_OPERATOR = re.compile(
    r"torch\.ops\.aten\.(?!\w*(file|print|save|load|warn))\w+\.\w+"
    r"|torch\.ops\.higher_order\.(wrap_with_set_grad_enabled|wrap_with_autocast)"
    r"|_operator\.(getitem|add|sub|mul|floordiv|truediv|mod|pow|neg|eq|ne|lt|le|gt|ge|and_|or_)"
    r"|torch\.sym_\w+|math\.(trunc|floor|ceil)"
)
_SIZE_FUNCTIONS = {
    *("Symbol", "Integer", "Float", "Rational", "Add", "Mul", "Pow", "Max", "Min", "Mod"),
    *("FloorDiv", "PythonMod", "CeilToInt", "FloorToInt", "TruncToInt", "ToFloat", "IntTrueDiv"),
    *("FloatTrueDiv", "Equality", "Unequality", "GreaterThan", "LessThan"),
    *("StrictGreaterThan", "StrictLessThan"),
}
_CONTAINERS = {None, "builtins.tuple", "builtins.list", "builtins.dict", "collections.OrderedDict"}
_TRAINING = re.compile(r"aten\.\w*(batch_norm|dropout)")


class _RefusedError(Exception):
    pass


class Exported(nn.Module):
    """An exported program. Its mode and perhaps its batch size were fixed when it was saved."""

    def __init__(self, program: Any, path: Path) -> None:
        super().__init__()
        self.program, self._path, self._checked = program.module(check_guards=False), path, False
        name = program.graph_signature.user_inputs[0]
        size = next(n for n in program.graph.nodes if n.name == name).meta["val"].shape[0]
        self._fixed = size if isinstance(size, int) else None

    def train(self, mode: bool = True) -> "Exported":
        self.training = mode  # The program raises if asked.
        return self

    def forward(self, inputs: Tensor) -> Any:
        if not self._checked:
            first, second = (pytree.tree_leaves(self._run(inputs)) for _ in range(2))
            if not all(
                torch.allclose(a, b, equal_nan=True) for a, b in zip(first, second, strict=True)
            ):
                raise _in_training_mode(self._path, "two passes over one sample differ")
            self._checked = True
        return self._run(inputs)

    def _run(self, inputs: Tensor) -> Any:
        if self._fixed is None:
            return self.program(inputs)
        filler = inputs[:1].expand(-len(inputs) % self._fixed, *inputs.shape[1:])
        outputs = [
            self.program(part) for part in torch.split(torch.cat([inputs, filler]), self._fixed)
        ]
        return pytree.tree_map(lambda *parts: torch.cat(parts)[: len(inputs)], *outputs)


def read_exported(path: Path, device: torch.device, *, trusted: bool) -> nn.Module:
    with blamed_on(f"Loading {path}"), warnings.catch_warnings(action="ignore"):
        try:
            program = torch.export.load(
                io.BytesIO(path.read_bytes()) if trusted else _screened(path)
            )
        except _RefusedError as error:
            raise TrackevalError(
                f"{path}: holds more than tensors and plain operators ({str(error)[:120]}), so "
                "loading it could run code. If you trust it, set load.allow_pickle=true."
            ) from None
        for node in program.graph.nodes:
            if _TRAINING.match(str(node.target)):
                given = _arguments(node, program.graph_module)
                if (given.get("training") or given.get("train")) and given.get("p") != 0:
                    raise _in_training_mode(path, f"it has {node.target} switched to training")
        if device.type != "cpu":
            from torch.export.passes import move_to_device_pass

            program = move_to_device_pass(program, device)
        return Exported(program, path)


def _arguments(node: Any, graph: nn.Module) -> dict[str, Any]:
    return dict(node.normalized_arguments(graph, normalize_to_only_use_kwargs=True).kwargs)


def _in_training_mode(path: Path, sign: str) -> TrackevalError:
    return TrackevalError(
        f"{path}: was exported in training mode or is random: {sign}. "
        "Call `model.eval()` before logging it."
    )


def _screened(path: Path) -> io.BytesIO:
    clean = io.BytesIO()
    with zipfile.ZipFile(path) as archive, zipfile.ZipFile(clean, "w") as copy:
        for member in archive.infolist():
            name = member.filename.partition("/")[2]
            if _AS_THEY_ARE.fullmatch(name):
                content = archive.read(member)
            elif _LISTS_OF_TENSORS.fullmatch(name):
                content = json.dumps(_raw_tensors(json.loads(archive.read(member)))).encode()
            elif name == "models/model.json":
                content = json.dumps(_plain(json.loads(archive.read(member)), "")).encode()
            elif name == "data/sample_inputs/model.pt":
                content = b""  # A pickle, and not needed.
            elif name.startswith("extra/") or member.is_dir():
                continue
            else:
                raise _RefusedError(name)
            copy.writestr(f"archive/{name}", content)
    clean.seek(0)
    return clean


def _raw_tensors(listed: dict[str, Any]) -> Any:
    for name, entry in listed["config"].items():
        if entry["use_pickle"] is not False or not re.fullmatch(
            r"(weight|tensor)_\d+", entry["path_name"]
        ):
            raise _RefusedError(f"{name} is pickled")
    return _plain(listed, "")


def _plain(value: Any, key: str) -> Any:
    """Return the JSON without its guards and notes, or raise for text that could be code."""
    if key in ("guards_code", "metadata"):
        return type(value)()
    if isinstance(value, dict):
        symbolic = key == "range_constraints"
        return {
            _plain(name, "expr_str" if symbolic else ""): _plain(item, name)
            for name, item in value.items()
        }
    if isinstance(value, list):
        return [_plain(item, key) for item in value]
    if isinstance(value, str) and not _is_plain_text(value, key):
        raise _RefusedError(f"{key} {value!r}")
    return value


def _is_plain_text(text: str, key: str) -> bool:
    if key in ("target", "as_operator"):
        return bool(_OPERATOR.fullmatch(text))
    if key == "expr_str":
        return all(map(_is_arithmetic, ast.walk(ast.parse(text, mode="eval"))))
    if key in ("in_spec", "out_spec"):
        return _is_plain_container(json.loads(text)[1])
    if key in ("as_string", "as_strings"):
        return bool(re.fullmatch(r"[\w .,:>()<=+*/-]*", text))  # Arguments such as `ij,jk->ik`.
    return bool(re.fullmatch(r"[\w.+-]*" if key == "torch_version" else r"[\w.]*|-Infinity", text))


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Name):
        return node.id in _SIZE_FUNCTIONS or bool(re.fullmatch(r"[su]\d+", node.id))
    if isinstance(node, ast.Constant):
        return not isinstance(node.value, str) or bool(
            re.fullmatch(r"[su]\d+|[\d.e+-]+", node.value)
        )
    kinds = (ast.Expression, ast.Call, ast.keyword, ast.BinOp, ast.UnaryOp, ast.Load)
    return isinstance(node, (*kinds, ast.operator, ast.unaryop))


def _is_plain_container(spec: dict[str, Any]) -> bool:
    keys = json.loads(spec["context"] or "null") or []
    return (
        spec["type"] in _CONTAINERS
        and all(re.fullmatch(r"\w+", key) if isinstance(key, str) else False for key in keys)
        and all(map(_is_plain_container, spec["children_spec"]))
    )
