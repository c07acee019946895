"""The load stage: a local checkpoint in, a model in eval mode out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from trackeval.checkpoints import architectures, encoders, huggingface
from trackeval.checkpoints.base import Checkpoint, LoadedModel
from trackeval.checkpoints.recognise import read_checkpoint
from trackeval.checkpoints.registered import apply_recipe
from trackeval.checkpoints.weights import (
    StateDict,
    choose_weights,
    fit_names,
    mismatch,
    tensors_of,
    weight_sets,
    weights_digest,
)
from trackeval.config.schema import Load
from trackeval.errors import TrackevalError
from trackeval.support.choices import Choice
from trackeval.support.usercode import blamed_on, is_reference, load_module


def load_model(
    path: Path, settings: Load, head: str | None, card: Mapping[str, Any] | None = None
) -> LoadedModel:
    """`head` names the task's `AutoModel…` class; `card` is an earlier run's recipe to follow."""
    named = settings.architecture
    own_code = named and is_reference(named) and not architectures.is_library(named)
    code = load_module(named) if named and own_code and settings.allow_pickle else None
    checkpoint = read_checkpoint(path, allow_pickle=settings.allow_pickle, code=code)
    checkpoint = apply_recipe(checkpoint, card) if card else checkpoint
    wanted = checkpoint.weights if settings.weights == "auto" else settings.weights
    key, weights, choice = choose_weights(checkpoint.tree, wanted, checkpoint.path)
    checkpoint.tree = None  # Frees the optimizer's state.
    digest = weights_digest(weights)
    if checkpoint.digest not in (None, digest) and settings.weights == "auto":
        raise TrackevalError(f"{path}: the weights are not the ones on record. Restore the file.")
    choices = [Choice("format", checkpoint.format, "its content"), choice]
    size = sum(tensor.nbytes for tensor in tensors_of(weights).values())
    if isinstance(weights, nn.Module):
        name = f"saved:{type(weights).__name__}"
        loaded = LoadedModel(weights.float(), checkpoint, name, {}, key, digest, size, choices)
    else:
        loaded = LoadedModel(nn.Module(), checkpoint, "", {}, key, digest, size, choices)
        _build(loaded, weights, settings, head)
    loaded.module.eval()
    return loaded


def find_weights(path: Path, digest: str) -> tuple[Checkpoint, str] | None:
    """Look for weights with this digest in a checkpoint, and return it with their key."""
    checkpoint = read_checkpoint(path)
    keys = (k for k, each in weight_sets(checkpoint.tree).items() if weights_digest(each) == digest)
    return next(((checkpoint, key) for key in keys), None)


def _build(loaded: LoadedModel, weights: StateDict, settings: Load, head: str | None) -> None:
    checkpoint = loaded.checkpoint
    architecture = settings.architecture or _stored_architecture(checkpoint)
    loaded.architecture = architectures.portable_name(architecture)
    source = "load.architecture" if settings.architecture else "the checkpoint"
    loaded.choices.append(Choice("architecture", loaded.architecture, source))
    stored = checkpoint.args if loaded.architecture == checkpoint.architecture else {}
    stored = {name: value for name, value in stored.items() if name not in settings.args}
    architectures.check_stored_args(stored, checkpoint.path)
    loaded.args = stored | settings.args
    if architecture.startswith("transformers:") and head == "AutoModel":
        loaded.module = encoders.build(checkpoint.path, weights, loaded.args)
        return
    if architecture.startswith("transformers:"):
        loaded.module = huggingface.build_transformer(checkpoint.path, weights, head, loaded.args)
        return
    size = checkpoint.preprocess.get("size")
    loaded.module, loaded.preprocess = architectures.build(architecture, loaded.args, size)
    fitted, prefixes = fit_names(weights, loaded.module)
    sizeable = architectures.is_library(architecture) and "num_classes" not in loaded.args
    if sizeable and (outputs := _other_output_count(fitted, loaded.module)):
        loaded.args["num_classes"] = outputs
        loaded.module, loaded.preprocess = architectures.build(architecture, loaded.args, size)
        loaded.choices.append(Choice("num_classes", str(outputs), "the shape of the weights"))
    if problem := mismatch(fitted, loaded.module):
        raise TrackevalError(
            f"{checkpoint.path}: the weights do not fit {loaded.architecture} ({problem}). "
            "Check load.architecture, load.args and load.weights."
        )
    if prefixes:
        loaded.choices.append(Choice("prefix removed", " ".join(prefixes), "matching the keys"))
    with blamed_on(f"Loading {checkpoint.path} into {loaded.architecture}"):
        # `mismatch` was the strict check; unlike torch's, it knows about tied weights.
        loaded.module.float().load_state_dict(fitted, strict=False)


def _stored_architecture(checkpoint: Checkpoint) -> str:
    stored = checkpoint.architecture
    if stored and architectures.is_library(stored):
        return stored
    if stored and stored.startswith("transformers:") and checkpoint.path.is_dir():
        return stored
    said = (
        f"was made with {stored!r}, but code that a checkpoint names is never run"
        if stored
        else "holds weights but does not say which architecture they belong to"
    )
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
