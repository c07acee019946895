"""What training scripts save beside the weights: architecture, classes and preprocessing."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.predict.building.lightning import trainer_state
from trackeval.predict.building.preprocessing import timm_preprocess, torchvision_preprocess
from trackeval.predict.weights.lazy_tensor import read
from trackeval.predict.weights.unpickle import plain

_CLASS_KEYS = ("classes", "class_names", "CLASSES", "label_names", "id2label", "idx_to_class")
_INDEX_KEYS = ("class_to_idx", "label2id")
_SECTIONS = ("meta", "hyper_parameters", "args", "config")
_STEPS = ("global_step", "global_steps", "step", "iteration", "iter", "epoch")
_PROGRESS = ("meta", "train_state", "app")
_TIMM_ARGS = {
    "num_classes": "num_classes",
    "in_chans": "in_chans",
    "gp": "global_pool",
    "bn_eps": "bn_eps",
}


def describe_file(path: Path, tree: Any, kind: str) -> Checkpoint:
    checkpoint = Checkpoint(kind, path, [path], tree)
    if not isinstance(tree, Mapping):
        return checkpoint
    sections = [tree, *(_section(tree, name) for name in _SECTIONS)]
    checkpoint.classes = next(filter(None, map(class_names, sections)), None)
    checkpoint.step = _step(tree)
    args = _section(tree, "args")
    if "pytorch-lightning_version" in tree:
        checkpoint.format = "Lightning"
        checkpoint.trainer_state = trainer_state(tree)
    elif isinstance(tree.get("arch"), str) and tree.get("version") == 2:
        _describe_timm(checkpoint, tree["arch"], args)
    elif isinstance(args.get("model"), str) and "val_crop_size" in args:
        _describe_torchvision(checkpoint, args)
    return checkpoint


def class_names(section: Mapping[str, Any]) -> list[str] | None:
    """Return the class names in output order, from a list or from a mapping either way round."""
    for key in (*_CLASS_KEYS, *_INDEX_KEYS):
        found = plain(section.get(key))
        if isinstance(found, Mapping):
            pairs = [(plain(left), plain(right)) for left, right in found.items()]
            by_index = dict((str(b), a) if key in _INDEX_KEYS else (str(a), b) for a, b in pairs)
            found = [by_index.get(str(index)) for index in range(len(pairs))]
        if isinstance(found, list | tuple) and len(found) > 1:
            names = [plain(name) for name in found]
            if all(type(name) in (str, int) for name in names):
                texts = [str(name) for name in names]
                # transformers fills in LABEL_0, LABEL_1, … for a model that was given no names.
                if texts != [f"LABEL_{i}" for i in range(len(texts))]:
                    return texts
    return None


def _step(tree: Mapping[str, Any]) -> int | None:
    """Find the training step, at the top of the file or nested. A nested epoch does not count."""
    nested = (_section(tree, name) for name in _PROGRESS)
    places = [(tree, _STEPS), *((each, _STEPS[:-1]) for each in nested)]
    for value in (plain(place.get(name)) for place, names in places for name in names):
        if isinstance(value, Tensor) and value.numel() == 1:
            value = read(value).item()
        if type(value) is int:
            return value
    return None


def _section(tree: Mapping[str, Any], name: str) -> dict[str, Any]:
    section = plain(tree.get(name))
    return {k: plain(v) for k, v in section.items()} if isinstance(section, Mapping) else {}


def _describe_timm(checkpoint: Checkpoint, architecture: str, args: dict[str, Any]) -> None:
    checkpoint.format = "timm training"
    # `arch` is `args.model` in lower case, or the class name where the script had no arguments.
    checkpoint.architecture = f"timm:{args.get('model') or architecture}"
    checkpoint.preprocess = timm_preprocess(args)
    checkpoint.args = {ours: args[key] for key, ours in _TIMM_ARGS.items() if args.get(key)}
    if channels := checkpoint.preprocess.get("channels"):
        checkpoint.args["in_chans"] = channels
    if isinstance(extra := args.get("model_kwargs"), Mapping):
        checkpoint.args |= extra
    if args.get("class_map"):
        checkpoint.class_order = f"its class_map, {args['class_map']!s:.200}"
    elif str(args.get("dataset")).startswith(("hfds/", "hfids/", "tfds/")):
        checkpoint.class_order = f"its dataset, {args['dataset']:.200}"
    mode = "RGB" if checkpoint.preprocess.get("channels", 3) == 3 else "L"
    for name, usual in (("input_img_mode", mode), ("naflex_loader", False)):
        if args.get(name) not in (None, usual):
            raise TrackevalError(
                f"{checkpoint.path}: was trained with {name}={args[name]!r:.80}, which is not "
                "supported. Score it with timm and `trackeval import` the predictions."
            )


def _describe_torchvision(checkpoint: Checkpoint, args: dict[str, Any]) -> None:
    checkpoint.format = "torchvision references"
    checkpoint.architecture = f"torchvision:{args['model']}"
    checkpoint.preprocess = torchvision_preprocess(
        args["val_crop_size"], args["val_resize_size"], args.get("interpolation", "bilinear")
    )
    if args["model"] in ("googlenet", "inception_v3"):
        checkpoint.args = {"transform_input": bool(args.get("weights"))}
