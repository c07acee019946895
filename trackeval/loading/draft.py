"""The draft of a recipe: the architecture and its arguments, from the pipeline and the files."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats import markers
from trackeval.loading.lightning import saved_arguments
from trackeval.predict.building.architectures import is_library, is_storable
from trackeval.predict.building.model import SavedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Doubt
from trackeval.predict.recipe import Recipe
from trackeval.predict.weights.state_dicts import tensors_of
from trackeval.usercode.references import is_code_reference, is_file_reference
from trackeval.utils.credentials import MASK
from trackeval.utils.secret_scan import secret_arguments

_COCO_CLASSES = 91
_ANCHORS = {
    "retinanet": ("cls_logits.bias", 9),
    "fcos": ("cls_logits.bias", 1),
    "ssd300": ("module_list.0.bias", 4),
    "ssdlite": ("module_list.0.1.bias", 6),
}
"""The tensor that shows a one-stage detector's number of classes, and its anchors for each."""
_COCO_KEYPOINTS = 17
_WITHOUT_EPSILON = re.compile(r"torchvision:(\w+rcnn|retinanet)_resnet50_fpn")


def draft_recipe(
    checkpoint: Checkpoint, saved: SavedModel, settings: Load
) -> tuple[Recipe, list[ResolvedSetting]]:
    """Return what is needed to build the model, and the account of where it came from."""
    architecture = portable_name(settings.architecture or _stored_architecture(checkpoint))
    source = "load.architecture" if settings.architecture else "the checkpoint"
    stored = checkpoint.args if architecture == checkpoint.architecture else {}
    stored = {name: value for name, value in stored.items() if name not in settings.args}
    trained, shown = saved_arguments(checkpoint, saved.own_architecture, settings.args)
    check_stored_args({n: value for n, value in stored.items() if n not in trained}, saved.path)
    args = _implied_args(architecture, tensors_of(saved.weights)) | stored | trained | settings.args
    recipe = Recipe(architecture=architecture, args=args, preprocess=checkpoint.preprocess)
    shown += _epsilon_guess(recipe, tensors_of(saved.weights))
    return recipe, [ResolvedSetting("architecture", architecture, source), *shown]


def architecture_doubts(checkpoint: Checkpoint, settings: Load) -> list[Doubt]:
    """Doubt a model that was saved with code of its own, and is built without it unasked."""
    if settings.architecture or checkpoint.recorded:
        return []
    if checkpoint.remote_class:
        seen = f"auto_map names {checkpoint.remote_class!r:.100}"
    elif checkpoint.saved_class and not _is_built_in(checkpoint.saved_class):
        seen = f"architectures names the class {checkpoint.saved_class!r:.100}"
    else:
        return []
    text = (
        f"The checkpoint's {seen}, but such code is never "
        "run, and transformers' own class may compute something else with the same weights. If "
        f"they agree, set load.architecture={checkpoint.architecture}; otherwise name a function "
        "of yours that builds the model."
    )
    return [Doubt("remote-code", text)]


def _is_built_in(name: str) -> bool:
    """Tell whether transformers has the class, ignoring FSDP's prefix and the case."""
    import transformers

    return name.removeprefix("FSDP").lower() in map(str.lower, transformers.__all__)


def is_users_code(architecture: str) -> bool:
    is_ours = is_library(architecture) or architecture.startswith("transformers:")
    return is_code_reference(architecture) and not is_ours


def portable_name(architecture: str) -> str:
    """Drop the folder from `…/net.py:build`, which differs from machine to machine."""
    return Path(architecture).name if is_file_reference(architecture) else architecture


def check_stored_args(args: Mapping[str, Any], path: Path) -> None:
    """Refuse arguments from a checkpoint that are more than sizes, switches and simple words."""
    for name, value in args.items():
        if not is_storable(name, value):
            shown = MASK if any(secret_arguments({name: value})) else value
            raise TrackevalError(
                f"{path}: asks for the model argument {name}={shown!r:.80}, and only plain sizes "
                f"and switches are taken from a checkpoint. Set load.args.{name} yourself."
            )


def _implied_args(architecture: str, weights: Mapping[str, Any]) -> dict[str, Any]:
    """What the weights of torchvision's detectors and segmenters say about their arguments."""
    if not architecture.startswith("torchvision:"):
        return {}
    implied: dict[str, Any] = {}
    for name, tensor in weights.items():
        if name.endswith("box_predictor.cls_score.weight"):
            implied["num_classes"] = len(tensor)
        elif name.endswith("kps_score_lowres.bias") and len(tensor) != _COCO_KEYPOINTS:
            implied["num_keypoints"] = len(tensor)
        elif "aux_classifier." in name:
            implied["aux_loss"] = True
        elif "ssdlite" in architecture and "backbone.features." in name and 960 in tensor.shape:
            implied["reduced_tail"] = False
        for family, (ending, anchors) in _ANCHORS.items():
            is_head = family in architecture and name.endswith(f"classification_head.{ending}")
            if is_head and len(tensor) != anchors * _COCO_CLASSES:
                implied["num_classes"] = len(tensor) // anchors
    return implied


def _epsilon_guess(recipe: Recipe, weights: Mapping[str, Any]) -> list[ResolvedSetting]:
    """Report the `eps` of a detector's frozen batch norms, which depends on how it was trained."""
    is_frozen = not any(name.endswith("num_batches_tracked") for name in weights)
    if not (is_frozen and _WITHOUT_EPSILON.fullmatch(str(recipe.architecture))):
        return []
    if "norm_eps" in recipe.args:
        return [ResolvedSetting("batch norm's eps", str(recipe.args["norm_eps"]), "load.args")]
    source = "the default; set load.args.norm_eps=0 if training began from the COCO_V1 weights"
    return [ResolvedSetting("batch norm's eps", "1e-05", source, guessed=True)]


def _stored_architecture(checkpoint: Checkpoint) -> str:
    stored = checkpoint.architecture
    if stored and is_library(stored):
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
