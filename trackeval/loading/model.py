"""A local checkpoint in, a model in eval mode out."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError, UsageError
from trackeval.loading import architectures, lightning, meta_init
from trackeval.loading.checkpoint import Checkpoint, LoadedModel, Reading
from trackeval.loading.formats import encoders, huggingface, markers
from trackeval.loading.formats.detect import read_checkpoint
from trackeval.loading.formats.exported import Exported
from trackeval.loading.formats.megatron.building import as_dual_encoder
from trackeval.loading.formats.megatron.models import Biencoder
from trackeval.loading.formats.onnx import OnnxModel
from trackeval.loading.formats.registered import apply_recipe
from trackeval.loading.formats.trainers import class_names
from trackeval.loading.io.lazy_tensor import read_all
from trackeval.loading.io.spans import changed_meanwhile
from trackeval.loading.packed import Packed, unpacked
from trackeval.loading.stored_code import StoredCode
from trackeval.loading.user_code import collect, watching_imports
from trackeval.loading.weights import (
    StateDict,
    Weights,
    choose_weights,
    fit_names,
    is_quantized,
    mismatch,
    tensors_of,
    weight_sets,
    weights_digest,
)
from trackeval.predict.card import ModelCard, VersionCard
from trackeval.predict.digests import file_sha256, json_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.predict.identity import is_documentation
from trackeval.utils.usercode import is_code_reference, load_module, load_object


def load_model(
    path: Path,
    settings: Load,
    head: str | None,
    card: ModelCard | None = None,
    *,
    lazy: bool = False,
    digest: bool = True,
) -> LoadedModel:
    """`head` names the task's `AutoModel…` class; `card` is an earlier run's recipe to follow.

    A `lazy` model's parameters are on the meta device, for `distributed.parallel` to fill. Without
    `digest`, nothing is hashed or checked against a checksum, and the model's digest is empty.
    """
    stored = _allowed_code(path, settings)
    if stored:
        settings = settings.model_copy(update={"architecture": stored.architecture})
    named = settings.architecture
    reference = named if named and _is_users_code(named) else None
    with stored.importable() if stored else nullcontext(), watching_imports(reference):
        loaded = _load(path, settings, head, card, reference, lazy, digest)
    if stored:
        loaded.user_code = stored.code
        loaded.code_files = {n: (stored.folder / n).read_bytes() for n in stored.code.files}
    else:
        pickled = loaded.module.modules() if loaded.architecture.startswith("saved:") else ()
        modules = {type(each).__module__ for each in pickled}
        loaded.user_code, loaded.code_files = collect(reference, modules, settings)
    return loaded


def _is_users_code(architecture: str) -> bool:
    is_ours = architectures.is_library(architecture) or architecture.startswith("transformers:")
    return is_code_reference(architecture) and not is_ours


def _allowed_code(path: Path, settings: Load) -> StoredCode | None:
    card = VersionCard.find(path) if settings.allow_code else None
    if card and card.user_code and card.user_code.uploaded:
        return StoredCode(card.user_code, card.code_folder)
    return None


def _load(
    path: Path,
    settings: Load,
    head: str | None,
    card: ModelCard | None,
    custom_code: str | None,
    lazy: bool,
    digest: bool,
) -> LoadedModel:
    before = _stamps(path.rglob("*") if path.is_dir() else [path])
    named = settings.architecture
    code = load_module(custom_code) if custom_code and settings.allow_pickle else None
    reading = Reading(settings.allow_pickle, code, lazy, verify=digest)
    checkpoint = read_checkpoint(_as_evaluated(path, card), reading)
    checkpoint = apply_recipe(checkpoint, card) if card else checkpoint
    checkpoint.outputs = settings.outputs or checkpoint.outputs
    wanted = checkpoint.weights if settings.weights == "auto" else settings.weights
    key, weights, setting = choose_weights(checkpoint.tree, wanted, checkpoint.path)
    checkpoint.tree = None  # Frees the optimizer's state.
    weights = weights if lazy or isinstance(weights, nn.Module) else read_all(weights)
    resolved = [
        ResolvedSetting("format", checkpoint.format, "its content"),
        *checkpoint.settings,
        setting,
    ]
    size = sum(tensor.nbytes for tensor in tensors_of(weights).values())
    loaded = LoadedModel(nn.Module(), checkpoint, "", {}, key, "", size, resolved)
    with ThreadPoolExecutor(1) as pool:  # Hashing overlaps the import of the model's library.
        hashing = pool.submit(_hash, loaded, weights, settings) if digest else None
        if hashing and (custom_code or checkpoint.digest or isinstance(weights, nn.Module)):
            hashing.result()  # It may refuse the weights, or what follows may change them.
        if isinstance(weights, nn.Module):
            loaded.module, loaded.architecture = weights.float(), f"saved:{type(weights).__name__}"
        else:
            _build(loaded, weights, settings, head, lazy)
        if hashing:
            hashing.result()
    if isinstance(weights, torch.jit.ScriptModule | Exported):
        loaded.program = json_digest(sorted(loaded.hashes.values()))
    elif isinstance(weights, nn.Module) and not isinstance(weights, OnnxModel):
        loaded.needs_its_files = True
    loaded.parameters = sum(parameter.numel() for parameter in loaded.module.parameters())
    if isinstance(weights, OnnxModel):
        loaded.parameters = weights.weights
        loaded.stored_bytes = sum(file.stat().st_size for file in weights.files)
        if named and architectures.is_library(named):  # That of the model it was exported from.
            loaded.preprocess = architectures.build(named, settings.args)[1]
    loaded.module.eval()
    now = _stamps(checkpoint.files)
    for file in checkpoint.files:
        if file not in now or before.get(file, now[file]) != now[file]:
            raise changed_meanwhile(file)
    return loaded


def describe_live(module: nn.Module, step: int | None) -> LoadedModel:
    """Every process of a model that is sharded by FSDP must call this."""
    config = getattr(module, "config", None)
    classes = class_names({"id2label": getattr(config, "id2label", None)})
    checkpoint = Checkpoint("live", Path("the live model"), [], None, classes=classes, step=step)
    checkpoint.problem_type = getattr(config, "problem_type", None)
    with blamed_on("Reading the model's weights"):
        digest = weights_digest(module)
    size = sum(tensor.nbytes for tensor in tensors_of(module).values())
    model = LoadedModel(
        module, checkpoint, f"live:{type(module).__name__}", {}, "", digest, size, []
    )
    model.parameters = sum(parameter.numel() for parameter in module.parameters())
    return model


def find_weights(path: Path, digest: str | None) -> tuple[Checkpoint, str] | None:
    """Look for weights with this digest in a checkpoint, and return it with their key."""
    checkpoint = read_checkpoint(path, Reading())
    keys = (k for k, each in weight_sets(checkpoint.tree).items() if weights_digest(each) == digest)
    return next(((checkpoint, key) for key in keys), None)


def _hash(loaded: LoadedModel, weights: Weights, settings: Load) -> None:
    checkpoint, loaded.digest = loaded.checkpoint, weights_digest(weights)
    if (
        settings.weights == "auto"
        and checkpoint.digest not in (None, loaded.digest)
        and checkpoint.digest != weights_digest(weights, packed=False)
    ):
        raise TrackevalError(
            f"{checkpoint.path}: the weights are not the ones on record. Restore the file."
        )
    loaded.hashes = {name: file_sha256(path) for name, path in checkpoint.named_files().items()}
    others = checkpoint.other_files.items()
    loaded.other_hashes = {n: file_sha256(path) for n, path in others if not is_documentation(n)}


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int, int]]:
    stamps = {}
    for path in paths:
        with suppress(OSError):
            found = path.stat()
            stamps[path] = (found.st_ino, found.st_size, found.st_mtime_ns)
    return stamps


def _as_evaluated(path: Path, card: ModelCard | None) -> Path:
    """Of a Megatron folder, take the iteration that the run took, not what is the latest now."""
    names = {name.partition("/")[0] for name in (card.files if card else ())}
    inside = [path / name for name in names if markers.MEGATRON_ITERATION.fullmatch(name)]
    return inside[0] if inside and inside[0].is_dir() else path


def _build(
    loaded: LoadedModel, weights: StateDict, settings: Load, head: str | None, lazy: bool
) -> None:
    checkpoint = loaded.checkpoint
    architecture = settings.architecture or _stored_architecture(checkpoint)
    loaded.architecture = architectures.portable_name(architecture)
    source = "load.architecture" if settings.architecture else "the checkpoint"
    loaded.settings.append(ResolvedSetting("architecture", loaded.architecture, source))
    stored = checkpoint.args if loaded.architecture == checkpoint.architecture else {}
    stored = {name: value for name, value in stored.items() if name not in settings.args}
    saved: dict[str, Any] = {}
    if checkpoint.trainer_state and _is_users_code(architecture):
        kind = load_object(architecture)
        saved, shown = lightning.saved_arguments(checkpoint, kind, settings.args)
        loaded.settings += shown
    unchecked = {name: value for name, value in stored.items() if name not in saved}
    architectures.check_stored_args(unchecked, checkpoint.path)
    implied = architectures.implied_args(architecture, weights)
    loaded.args = implied | stored | saved | settings.args
    if architecture.startswith("transformers:") and head == "AutoModel":
        loaded.module = encoders.build(checkpoint.path, weights, loaded.args, lazy)
        return
    if architecture.startswith("transformers:"):
        loaded.module = huggingface.build_transformer(
            checkpoint.path, weights, head, loaded.args, lazy
        )
        return
    _build_and_fill(loaded, architecture, weights, lazy)
    if isinstance(loaded.module, Biencoder):
        if head not in ("AutoModel", None):
            raise UsageError(f"{checkpoint.path}: is a biencoder. Set `task` to retrieval.")
        loaded.module, setting = as_dual_encoder(loaded.module, checkpoint.path)
        loaded.settings.append(setting)


def _build_and_fill(loaded: LoadedModel, architecture: str, weights: StateDict, lazy: bool) -> None:
    # Our own networks have nothing but parameters, so they take the weights without a copy.
    checkpoint, own = loaded.checkpoint, architecture.startswith("megatron:")
    _build_untrained(loaded, architecture, lazy or own)
    if (changed := lightning.run_load_hook(checkpoint, loaded.module, weights)) is not None:
        weights, loaded.needs_its_files = changed, True
    fitted, prefixes = fit_names(weights, loaded.module)
    sizeable = architectures.is_library(architecture) and "num_classes" not in loaded.args
    if sizeable and (outputs := _other_output_count(fitted, loaded.module)):
        loaded.args["num_classes"] = outputs
        _build_untrained(loaded, architecture, lazy or own)
        loaded.settings.append(
            ResolvedSetting("num_classes", str(outputs), "the shape of the weights")
        )
    if problem := mismatch(fitted, loaded.module):
        raise TrackevalError(
            f"{checkpoint.path}: the weights do not fit {loaded.architecture} ({problem}). "
            f"Check load.architecture, load.args and load.weights.{_advice(architecture, fitted)}"
        )
    if prefixes:
        loaded.settings.append(
            ResolvedSetting("prefix removed", " ".join(prefixes), "matching the keys")
        )
    with blamed_on(f"Loading {checkpoint.path} into {loaded.architecture}"):
        if lazy:
            meta_init.link(loaded.module.float(), fitted)
        elif own:
            loaded.module.load_state_dict({n: t.float() for n, t in fitted.items()}, assign=True)
        elif is_quantized(fitted) or any(isinstance(each, Packed) for each in fitted.values()):
            state = loaded.module.float().state_dict()  # It has the versions that torch asks for.
            state.update({name: unpacked(name, tensor) for name, tensor in fitted.items()})
            loaded.module.load_state_dict(state, strict=False)
        else:  # `mismatch` was the strict check; unlike torch's, it knows about tied weights.
            loaded.module.float().load_state_dict(fitted, strict=False)


def _advice(architecture: str, weights: StateDict) -> str:
    if is_quantized(weights):
        return " They are quantized, so your net.py:build must return the model quantized alike."
    if architectures.is_library(architecture):
        return " If you changed the model, such as its head, build it as trained in a net.py:build."
    return ""


def _build_untrained(loaded: LoadedModel, architecture: str, lazy: bool) -> None:
    size = loaded.checkpoint.preprocess.get("size")
    if lazy:
        # Code that looks at its parameters' values, or moves them, fails here and is run again.
        with suppress(TrackevalError), meta_init.without_values():
            loaded.module, loaded.preprocess = architectures.build(architecture, loaded.args, size)
            return
    loaded.module, loaded.preprocess = architectures.build(architecture, loaded.args, size)


def _stored_architecture(checkpoint: Checkpoint) -> str:
    stored = checkpoint.architecture
    if stored and architectures.is_library(stored):
        return stored
    if stored and stored.startswith("transformers:") and checkpoint.path.is_dir():
        return stored
    if markers.RANK_FOLDER.fullmatch(checkpoint.path.parent.name):
        raise TrackevalError(
            f"{checkpoint.path}: is one rank's file. For Megatron-LM or an unpacked .nemo, name "
            f"the folder that holds all ranks, {checkpoint.path.parent.parent}."
        )
    said = (
        f"was made with {stored!r}, but code that a checkpoint names is never run"
        if stored
        else "holds weights but does not say which architecture they belong to"
    )
    if checkpoint.card and (code := checkpoint.card.user_code) and code.uploaded:
        said += " unasked. If you trust the version's own files, set load.allow_code=true"
    raise TrackevalError(
        f"{checkpoint.path}: {said}. Set load.architecture to timm:NAME, torchvision:NAME or "
        "your own file.py:name."
    )


def _other_output_count(weights: StateDict, model: nn.Module) -> int | None:
    """Return n if the weights differ from the model only in having a head of n classes."""
    expected: dict[str, Any] = model.state_dict()
    changes = {
        (tensor.shape[:1], expected[name].shape[:1], tensor.shape[1:] == expected[name].shape[1:])
        for name, tensor in weights.items()
        if name in expected and tensor.shape != expected[name].shape
    }
    if len(changes) != 1:
        return None
    outputs, _, rest_agrees = changes.pop()
    return int(outputs[0]) if outputs and rest_agrees else None
