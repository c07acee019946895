"""Choosing one set of weights from a checkpoint, and fitting it strictly to a model."""

import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..digests import pieces_sha256
from ..documents import ResolvedSetting
from ..errors import TrackevalError, listing
from .lazy_tensor import read
from .packed import Packed, is_packed_name, packed_tensors, state_entries
from .unpickle import StandIn, plain

StateDict = dict[str, Tensor]
Weights = StateDict | nn.Module

_WRAPPERS = {"module", "_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module"}
_USUAL_KEYS = ("", "state_dict", "model_state_dict", "model", "model_state", "module", "net")
_AVERAGED = re.compile(r"(?:^|[._])(?:ema|swa|averaged?)(?:$|[._])", re.IGNORECASE)
_NOT_WEIGHTS = re.compile(
    r"optim|^opt$|sched|scaler|rng|random|callbacks|loops|hyper_param|criterion|loss|metric|"
    r"averaging_state",
    re.IGNORECASE,
)
_AVERAGING_COUNTERS = {"n_averaged", "initted", "step"}
_BESIDE_THE_MODEL = re.compile(r"criterion|loss|metric|class_weights?$", re.IGNORECASE)


def weight_sets(tree: Any, key: str = "", depth: int = 3) -> dict[str, Weights]:
    """Find everything in a checkpoint that could be a model's weights, by dotted key."""
    if isinstance(tree, nn.Module):
        return {key: tree}
    if isinstance(tree, StandIn):
        tree = tree.entries
    if not isinstance(tree, Mapping) or depth == 0:
        return {}
    found: dict[str, Weights] = {}
    for name, value in tree.items():
        if isinstance(name, str) and not _NOT_WEIGHTS.search(name) and not is_packed_name(name):
            found |= weight_sets(value, _join(key, name), depth - 1)
    tensors = state_entries(tree)
    # Loose tensors beside a state dict are a best score or random state, not weights.
    if not found and (is_quantized(tensors) or any(map(_could_be_weights, tensors.values()))):
        return _apart_from_average(key, tensors)
    return found


def is_quantized(weights: StateDict) -> bool:
    return any("_packed_params" in name or t.is_quantized for name, t in weights.items())


def _could_be_weights(tensor: Tensor) -> bool:
    return bool(tensor.ndim) and tensor.is_floating_point() and not isinstance(tensor, Packed)


def choose_weights(tree: Any, wanted: str, path: Path) -> tuple[str, Weights, ResolvedSetting]:
    """Return the key and the weights that `load.weights` asks for. `auto` means the raw ones."""
    sets = weight_sets(tree)
    if not sets:
        keys = plain(tree)
        held = f"its keys are {listing(keys)}" if isinstance(keys, Mapping) else "it has no keys"
        raise TrackevalError(f"{path}: holds no model weights; {held}. Check load.checkpoint.")
    averaged = [key for key in sets if _AVERAGED.search(key)]
    if "current_model_state" in sets:  # Lightning then keeps the average as `state_dict`.
        averaged.append("state_dict")
    raw = [key for key in sets if key not in averaged]
    if wanted in ("auto", "raw", "ema"):
        pool = {"auto": raw or averaged, "raw": raw, "ema": averaged}[wanted]
        usual = [key for key in pool if key in _USUAL_KEYS]
        if len(pool := usual or pool) != 1:
            problem = "several sets of" if pool else f"no {wanted}"
            raise TrackevalError(f"{path}: holds {problem} weights. {_offer(sets)}")
        key, weights = pool[0], sets[pool[0]]
    else:
        key, weights = wanted, _by_key(sets, wanted, path)
    value = f"{'EMA' if key in averaged else 'raw'}, " + (f"under {key!r}" if key else "whole file")
    if wanted != "auto":
        return key, weights, ResolvedSetting("weights", value, "load.weights")
    if averaged and key not in averaged:
        source = "the file also has EMA weights: set load.weights=ema for those"
        return key, weights, ResolvedSetting("weights", value, source, guessed=True)
    return key, weights, ResolvedSetting("weights", value, "the checkpoint")


def fit_names(weights: StateDict, model: nn.Module) -> tuple[StateDict, list[str]]:
    """Rename weights to the model's names. Returns them and the prefixes that were removed.

    Whatever does not fit keeps its name, for `mismatch` to report.
    """
    expected = {_unwrapped(name): name for name in model.state_dict()}
    given = {_unwrapped(name): name for name in weights}
    if len(given) < len(weights) or weights.keys() == set(expected.values()):
        return weights, []
    prefixes = {""} | {
        ".".join(name.split(".")[:length]) + "." for name in given for length in (1, 2, 3)
    }
    prefix = max(
        sorted(prefixes, key=lambda p: (len(p), p)),
        key=lambda p: sum(p + name in given for name in expected),
    )
    renamed: StateDict = {}
    for name, original in given.items():
        if name.startswith(prefix):
            renamed[expected.get(name[len(prefix) :], name)] = weights[original]
        elif not _BESIDE_THE_MODEL.search(name.partition(".")[0]):
            renamed[original + " (outside " + prefix + ")"] = weights[original]
    removed = {part + "." for name in weights for part in name.split(".") if part in _WRAPPERS}
    return renamed, sorted(removed) + ([prefix] if prefix else [])


def mismatch(weights: StateDict, model: nn.Module) -> str | None:
    """Describe how the weights differ from what the model needs, if they do."""
    expected = model.state_dict(keep_vars=True)
    tied = {id(expected[name]) for name in weights if name in expected}
    computed = dict(model.named_buffers())
    return describe_mismatch(
        missing=[
            name
            for name, tensor in expected.items()
            if (isinstance(tensor, Tensor) or "_packed_params" in name)
            and id(tensor) not in tied
            and not name.endswith("num_batches_tracked")
        ],
        unexpected=[name for name in weights if name not in expected and name not in computed],
        reshaped=[
            f"{name} is {list(tensor.shape)}, not {list(expected[name].shape)}"
            for name, tensor in weights.items()
            if isinstance(expected.get(name), Tensor)
            and not nn.parameter.is_lazy(expected[name])
            and tensor.shape != expected[name].shape
        ],
    )


def untied(weights: StateDict, model: nn.Module) -> tuple[str, str] | None:
    """Find two names that are one tensor in the model, and have different values in the weights."""
    first: dict[object, str] = {}
    for name, own in model.state_dict(keep_vars=True).items():
        if name not in weights or not isinstance(own, Tensor) or nn.parameter.is_lazy(own):
            continue
        has_memory = own.layout == torch.strided and not own.is_meta and own.numel()
        place = (own.data_ptr(), own.shape, own.stride()) if has_memory else id(own)
        if (other := first.setdefault(place, name)) != name:
            one, two = (read(weights[each]).float() for each in (other, name))
            if one.shape == two.shape and not torch.allclose(one, two, 0, 0, equal_nan=True):
                return other, name
    return None


def describe_mismatch(
    missing: Iterable[str], unexpected: Iterable[str], reshaped: Iterable[str]
) -> str | None:
    kinds = {"missing": missing, "unexpected": unexpected, "other shapes": reshaped}
    lists = {kind: list(names) for kind, names in kinds.items()}
    return "; ".join(f"{k}: {listing(names, 3)}" for k, names in lists.items() if names) or None


def tensors_of(weights: Weights) -> StateDict:
    stored = weights.state_dict() if isinstance(weights, nn.Module) else weights
    plain_tensors = {name: each for name, each in stored.items() if isinstance(each, Tensor)}
    return {name: each for name, each in plain_tensors.items() if not isinstance(each, Packed)}


def weights_digest(weights: Weights, *, packed: bool = True) -> str:
    """Hash names, types, shapes and values, whatever wrappers and file the weights came in.

    Two tensors are in memory at a time. For a model that is spread over processes, as by FSDP2,
    every one of them must call this. The earliest runs have digests without `packed` weights.
    """
    named = {_unwrapped(name): tensor for name, tensor in tensors_of(weights).items()}
    own = {n: t for n, t in named.items() if not _BESIDE_THE_MODEL.search(n.partition(".")[0])}
    if _common_prefix(own):  # A trainer's loss stands beside the model's one prefix.
        named = own
    prefix = _common_prefix(named)
    entries = [(name[len(prefix) :], tensor) for name, tensor in sorted(named.items())]
    if packed:
        entries += [("packed", tensor) for tensor in packed_tensors(weights)]
    return "v1:" + pieces_sha256(piece for entry in entries for piece in _pieces(*entry))


def _pieces(name: str, tensor: Tensor) -> tuple[bytes, memoryview]:
    values = read(tensor).detach()
    values = values.dequantize() if values.is_quantized else values
    values = values.to_dense() if values.is_mkldnn else values
    values = values.full_tensor() if hasattr(values, "full_tensor") else values
    # Not `view(-1)`: a contiguous tensor may have any stride in a dimension of size 1.
    values = values.cpu().contiguous().as_strided((tensor.numel(),), (1,))
    header = json.dumps([name, str(tensor.dtype), tensor.shape]).encode()
    return header, values.view(torch.uint8).numpy().data


def _common_prefix(names: Iterable[str]) -> str:
    shared = os.path.commonprefix(list(names))  # noqa: RUF071 (these are not paths)
    return shared[: shared.rfind(".") + 1]


def _join(key: str, name: str) -> str:
    return f"{key}.{name}" if key else name


def _unwrapped(name: str) -> str:
    return ".".join(part for part in name.split(".") if part not in _WRAPPERS)


def _apart_from_average(key: str, tensors: StateDict) -> dict[str, Weights]:
    """Split a state dict that holds a model and its running average side by side."""
    if _AVERAGED.search(key) or "n_averaged" in tensors:
        return {key: {n: t for n, t in tensors.items() if n not in _AVERAGING_COUNTERS}}
    for group in sorted({name.partition(".")[0] for name in tensors}):
        if _AVERAGED.search(group):
            average = {n: t for n, t in under(tensors, group).items() if n != "n_averaged"}
            rest = {n: t for n, t in tensors.items() if not n.startswith(group + ".")}
            if 0.8 * len(rest) <= len(average) <= len(rest):
                return {key: rest, _join(key, group): average}
    return {key: tensors}


def under(tensors: StateDict, group: str) -> StateDict:
    return {n[len(group) + 1 :]: t for n, t in tensors.items() if n.startswith(group + ".")}


def _by_key(sets: dict[str, Weights], wanted: str, path: Path) -> Weights:
    if wanted in sets:
        return sets[wanted]
    for key, weights in sets.items():
        above = _join(key, "")
        tensors = tensors_of(weights) if isinstance(weights, nn.Module) else weights
        if wanted.startswith(above) and (part := under(tensors, wanted[len(above) :])):
            return part
    raise TrackevalError(f"{path}: no weights under {wanted!r}. {_offer(sets)}")


def _offer(sets: Mapping[str, Weights]) -> str:
    return f"Set load.weights to one of: {listing((key or 'raw' for key in sets), 12)}."
