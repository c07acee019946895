"""Reading one weights file, recognised by its content and checked for damage."""

import pickle
import warnings
import zipfile
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors import SafetensorError

from ..errors import TrackevalError, blamed_on
from ..runtime import CPU
from ..text_files import check_expansion, refuse_lfs_pointer
from .contents import ZIP, check_sums, list_safetensors, list_torch
from .exported import read_exported
from .lazy_tensor import read_all
from .onnx import OnnxModel, is_onnx
from .spans import INCOMPLETE, Span, damaged
from .state_dicts import weight_sets
from .unpickle import is_module, load_inert, pickle_module


@dataclass(frozen=True)
class Reading:
    """How a checkpoint's files are to be read."""

    allow_pickle: bool = False
    code: ModuleType | None = None
    """Supplies the classes of a whole pickled module."""
    lazy: bool = False
    """Leave the tensors on disk, as `LazyTensor`. The readers of shards always do."""
    verify: bool = True
    """Read whole files to check their checksums."""
    device: torch.device = CPU
    """Where a program is loaded. Its constants could not be moved later."""


def file_kind(path: Path) -> str | None:
    """Return `safetensors`, `zip`, `pickle`, `onnx`, or None for anything else."""
    with path.open("rb") as file:
        head = file.read(512)
    refuse_lfs_pointer(path, head)
    if head.startswith(ZIP):
        return "zip"
    if head[8:9] == b"{" and head[5:8] == b"\0\0\0":
        return "safetensors"
    oldest_torch = head[257:262] == b"ustar" and b"PaxHeader" in head[:100]
    if head[:1] == b"\x80" or oldest_torch:
        return "pickle"
    return "onnx" if is_onnx(head) else None


def read_file(path: Path, reading: Reading) -> Any:
    """Return what the file holds."""
    kind = file_kind(path)
    if kind is None and path.stat().st_size < 16:
        raise TrackevalError(f"{path}: the file is empty or cut short. {INCOMPLETE}")
    if kind is None:
        raise TrackevalError(
            f"{path}: not a checkpoint: the content is neither safetensors nor a torch file. "
            "If it is an archive, unpack it; otherwise check load.checkpoint."
        )
    if kind == "onnx":
        return OnnxModel(path)
    if kind == "safetensors":
        try:
            # Read, not mapped: a trainer may overwrite the file at any moment.
            listed = list_safetensors(Span.of(path))
            return listed if reading.lazy else read_all(listed)
        except SafetensorError as error:
            raise damaged(path, error) from None
    members = _members(path, reading.verify) if kind == "zip" else set()
    if "models/model.json" in members:
        return read_exported(path, reading.device, trusted=reading.allow_pickle)
    if "constants.pkl" in members:
        _require_opt_in(path, "a TorchScript program", reading.allow_pickle)
        with blamed_on(f"Loading {path}"), warnings.catch_warnings(action="ignore"):
            return torch.jit.load(path, map_location=reading.device)  # type: ignore[no-untyped-call]
    tree = _read_inert(path, lazy=reading.lazy and kind == "zip")
    if is_module(tree) or (isinstance(tree, dict) and _only_modules(tree)):
        _require_opt_in(path, "a whole pickled module", reading.allow_pickle)
        return _read_trusted(path, reading.code)
    return tree


def _only_modules(tree: dict[Any, Any]) -> bool:
    """Tell whether modules are all that the file offers, with no state dict beside them."""
    return any(map(is_module, tree.values())) and not weight_sets(tree)


def _require_opt_in(path: Path, what: str, allow_pickle: bool) -> None:
    if not allow_pickle:
        raise TrackevalError(
            f"{path}: holds {what}, and loading one runs code from the file. If you trust it, "
            "set load.allow_pickle=true; better, save `model.state_dict()` instead."
        )


def _members(path: Path, verify: bool) -> set[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] for name in archive.namelist()}
            if not names & {"data.pkl", "models/model.json"}:
                raise TrackevalError(
                    f"{path}: a zip archive, but not one that torch.save wrote. "
                    "Unpack it and name the checkpoint inside."
                )
            unpacked = sum(member.file_size for member in archive.infolist())
            check_expansion(path, path.stat().st_size, unpacked)
            if verify:
                check_sums(archive)
    except TrackevalError:
        raise
    except Exception as error:  # zipfile and its codecs raise many kinds on damaged files.
        raise damaged(path, error) from None
    return names


def _read_inert(path: Path, *, lazy: bool) -> Any:
    try:
        if lazy:
            return list_torch(Span.of(path), verify=False)
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            return load_inert(file)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        if "NEWOBJ" in str(error):  # cloudpickle stored a class itself, not only its name.
            return torch.nn.Module()
        if "magic number" in str(error):
            raise TrackevalError(
                f"{path}: a pickle, but not one that torch.save wrote. Save the weights with "
                "torch.save(model.state_dict(), …) or as safetensors."
            ) from None
        raise error if isinstance(error, TrackevalError) else damaged(path, error) from None


def _read_trusted(path: Path, code: ModuleType | None) -> Any:
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if module == "__main__" and hasattr(code, name):
                return getattr(code, name)
            return super().find_class(module, name)

    remedy = "Name the file that defines its classes, as in load.architecture=net.py:Net."
    with blamed_on(f"Unpickling {path}", remedy):
        return torch.load(
            path, map_location="cpu", weights_only=False, pickle_module=pickle_module(Unpickler)
        )
