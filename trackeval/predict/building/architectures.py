"""Building an untrained model from a library's name for it, or from the user's code."""

import re
import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import nn

from ..errors import TrackevalError, UsageError, blamed_on, suggestion
from .megatron import building
from .meta_init import ZeroInit
from .preprocessing import timm_preprocess, torchvision_preprocess

LOADS_SOMETHING = re.compile(r"pretrained|weights|checkpoint|cache|file|url|hub")

Built = tuple[nn.Module, dict[str, Any]]


def is_library(architecture: str) -> bool:
    return architecture.startswith(("timm:", "torchvision:", "megatron:"))


def is_storable(name: str, value: Any) -> bool:
    return _is_plain(value) and not (value and LOADS_SOMETHING.search(str(name)))


def build(architecture: str, args: Mapping[str, Any], size: Any = None, own: Any = None) -> Built:
    """Return the model and its usual preprocessing.

    `size` is the input size that it was trained at. `own` is the user's class, function or module,
    if that is what the architecture names.
    """
    library, _, name = architecture.partition(":")
    with blamed_on(f"Building {architecture}", "Check load.architecture and load.args."):
        if library == "timm":
            return _timm(name, args, size)
        if library == "torchvision":
            return _torchvision(name, args)
        if library == "megatron":
            return building.build(name, args)
        if own is None:
            raise UsageError(
                f"load.architecture: {architecture!r} is none of timm:NAME, torchvision:NAME or "
                f"file.py:name. For a timm model, write timm:{architecture}."
            )
        model = own if isinstance(own, nn.Module) else own(**args)
    if not isinstance(model, nn.Module):
        raise TrackevalError(
            f"{architecture} returned {type(model).__name__}. It must return a torch.nn.Module."
        )
    return model, {}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(not isinstance(item, list | tuple) and _is_plain(item) for item in value)
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w-]{0,40}", value))
    return isinstance(value, int | float | None)


def _timm(name: str, args: Mapping[str, Any], size: Any) -> Built:
    import timm

    # The pattern keeps out `hf-hub:` and `local-dir:`, which timm would follow.
    if not re.fullmatch(r"[\w.-]+", name) or not timm.is_model(name):
        raise TrackevalError(
            f"timm has no model {name!r}. {suggestion(name, timm.list_models())} "
            "Set load.architecture."
        )
    options = {"pretrained": False, **args}
    usual = timm.get_pretrained_cfg(name)
    if size and usual and usual.fixed_input_size and "img_size" not in args:
        sides = (size, size) if isinstance(size, int) else tuple(size)
        options["pretrained_cfg_overlay"] = {"input_size": (usual.input_size[0], *sides)}
    with ZeroInit():
        model = timm.create_model(name, **options)
    preprocess = timm_preprocess(timm.data.resolve_model_data_config(model))
    return model, preprocess | timm_preprocess(args)


def _torchvision(name: str, args: Mapping[str, Any]) -> Built:
    from torchvision import models

    dense = models.list_models(module=models.detection) + models.list_models(
        module=models.segmentation
    )
    known = models.list_models(module=models) + dense
    if name not in known:
        raise TrackevalError(
            f"torchvision has no model {name!r}. {suggestion(name, known)} Set load.architecture."
        )
    if name in dense:
        return _torchvision_dense(name, args)
    if name in ("googlenet", "inception_v3") and "transform_input" not in args:
        raise UsageError(
            f"torchvision:{name} rescales its input or not, and the weights do not tell which. "
            "Set load.args.transform_input: true if training began from torchvision's weights."
        )
    with warnings.catch_warnings(action="ignore"), ZeroInit():
        model = models.get_model(name, **{"weights": None, **args})
    preset = next(iter(models.get_model_weights(name))).transforms()
    return model, torchvision_preprocess(
        preset.crop_size[0], preset.resize_size[0], preset.interpolation.value
    )


def _torchvision_dense(name: str, args: Mapping[str, Any]) -> Built:
    """Build a torchvision detector or segmenter without downloading its backbone."""
    from torchvision import models

    options = {"weights": None, "weights_backbone": None, **args}
    # These two follow from the weights that training began with, and are no builder's arguments.
    has_full_tail, eps = not options.pop("reduced_tail", True), options.pop("norm_eps", None)
    with warnings.catch_warnings(action="ignore"), ZeroInit():
        model = models.get_model(name, **options)
    if has_full_tail:
        _give_full_tail(model, args.get("num_classes") or 91)
    if eps is not None:
        for layer in model.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.eps = max(float(eps), 1e-37)  # torch refuses an epsilon of 0.
    weights = next(iter(models.get_model_weights(name)))
    usual, preset = {"categories": weights.meta["categories"]}, weights.transforms()
    if hasattr(preset, "resize_size"):
        usual |= {"size": preset.resize_size[0], "mean": preset.mean, "std": preset.std}
    return model, usual


def _give_full_tail(ssdlite: Any, classes: int) -> None:
    """Make an SSDlite what its builder makes with an ImageNet backbone, without the download."""
    from torchvision.models import mobilenet_v3_large
    from torchvision.models.detection.ssdlite import SSDLiteFeatureExtractorMobileNet, SSDLiteHead

    norm = partial(nn.BatchNorm2d, eps=0.001)
    features = mobilenet_v3_large(norm_layer=norm).features
    ssdlite.backbone = SSDLiteFeatureExtractorMobileNet(features, c4_pos=13, norm_layer=norm)
    anchors = ssdlite.anchor_generator.num_anchors_per_location()
    ssdlite.head = SSDLiteHead([672, 960, 512, 256, 256, 128], anchors, classes, norm)
