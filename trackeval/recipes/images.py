"""How a model's images are prepared: `data.preprocess`, laid over what the checkpoint says."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydantic import ValidationError

from trackeval.config.data_options import WholeImagePreprocess
from trackeval.config.documents import dotted
from trackeval.config.pipeline import ImagePreprocess
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.predict.text_files import read_json
from trackeval.predict.transforms import ImageSteps, Processor, Transform
from trackeval.predict.whole_images import configured
from trackeval.recipes.job_model import JobModel


def with_images(recipe: Recipe, model: JobModel, given: ImagePreprocess) -> Recipe:
    """Add the resizing, cropping and normalising of a model that takes images of one size."""
    layers = [
        (f"{model.loaded.architecture}'s defaults", model.loaded.preprocess),
        ("the checkpoint", model.checkpoint.preprocess),
    ]
    steps, setting = _choose_steps(given, layers, _processor_of(model), model.checkpoint.path)
    return recipe.changed(setting, preprocess=steps.recipe())


def with_whole_images(
    recipe: Recipe, model: JobModel, given: WholeImagePreprocess, *, is_normalised: bool
) -> Recipe:
    """Add how a detector's or a segmenter's images are prepared.

    `is_normalised` says whether such models usually take normalised pixels.
    """
    keys, stated = WholeImagePreprocess.model_fields.keys(), given.model_dump(exclude_defaults=True)
    usual, stored = (
        {key: value for key, value in layer.items() if key in keys and value is not None}
        for layer in (model.loaded.preprocess, model.checkpoint.preprocess)
    )
    usual.pop("resize", None)
    settings = _without_crop(WholeImagePreprocess(**usual | stored | stated))
    _require_unit_scale(settings.mean or [0], settings.std or [0])
    preprocess = settings.model_dump(mode="json")
    words = [f"{key} {value}" for key, value in settings.model_dump(exclude_defaults=True).items()]
    if found := _processor_of(model):
        preprocess |= found.recipe() | {"exif": settings.exif}
        geometry = _geometry(configured(model.image_processor(), preprocess))
        preprocess |= dict.fromkeys(geometry, True)
        words = [str(found), *geometry, *words]
    needed = ("mean", "std", *["size"] * bool(settings.size))
    unsaid = [key for key in needed if key not in stored | stated]
    guessed = not found and is_normalised and bool(unsaid)
    source = "data.preprocess" if stated else "the checkpoint" if found or stored else "defaults"
    if guessed:
        source = f"{', '.join(unsaid)} from the defaults; set data.preprocess as in training"
    shown = ", ".join(words) or "any size, pixels from 0 to 1"
    setting = ResolvedSetting("preprocessing", shown, source, guessed)
    return recipe.changed(setting, preprocess=preprocess)


def _processor_of(model: JobModel) -> Processor | None:
    folder = model.checkpoint.path
    paths = (folder / "preprocessor_config.json", folder / "processor_config.json")
    path = next((path for path in paths if path in model.checkpoint.files), None)
    if path is None or model.checkpoint.format != "transformers":
        return None
    return Processor(model.image_processor(), read_json(path))


def _geometry(processor: Any) -> list[str]:
    """Name what must be done so that the model's answer covers the image, no more and no less."""

    def has(name: str) -> Any:
        return getattr(processor, name, None)

    crops = has("do_center_crop") and not (has("do_resize") and has("crop_size") == has("size"))
    if crops:  # Some processors have the key and never crop.
        made = processor(Image.new("RGB", (48, 32)), return_tensors="pt")["pixel_values"]
        crops = made.shape[-2:] == (processor.crop_size["height"], processor.crop_size["width"])
    # Without a size of their own, DETR's processors pad only to the largest image of a batch.
    to_a_size = has("pad_size") or (has("do_pad") and not hasattr(processor, "format"))
    pads = to_a_size and has("do_pad") is not False and not has("do_split_image")
    # A processor that leaves the boxes to the training script says nothing of their frame.
    pads = pads and has("do_convert_annotations") is not False
    return [name for name, holds in (("uncropped", crops), ("padded", pads)) if holds]


def _without_crop(settings: WholeImagePreprocess) -> WholeImagePreprocess:
    if settings.resize == "crop":
        raise UsageError("This task sees the whole image. Remove data.preprocess.resize=crop.")
    if settings.resize == "none":
        return settings.model_copy(update={"size": None, "max_size": None})
    if settings.resize == "squash" and isinstance(settings.size, int):
        return settings.model_copy(update={"size": (settings.size, settings.size)})
    return settings


def _require_unit_scale(mean: Sequence[float], std: Sequence[float]) -> None:
    if max(mean) > 1 or max(std) > 10:
        raise UsageError(
            "data.preprocess: mean and std apply to pixels from 0 to 1. Divide yours by 255."
        )


def _choose_steps(
    given: ImagePreprocess,
    layers: Sequence[tuple[str, dict[str, Any]]],
    processor: Processor | None,
    path: Path,
) -> tuple[ImageSteps, ResolvedSetting]:
    """Lay `data.preprocess` over `layers`: the architecture's usual settings, then the file's."""
    own = given.model_dump(exclude_defaults=True, include=set(Transform.model_fields))
    stored_exif = any(values.get("exif") for _, values in layers)
    exif = given.exif if "exif" in given.model_fields_set else stored_exif
    own.pop("exif", None)
    if processor is not None:
        processor.exif = exif
        if not own and not any("resize" in values for _, values in layers):
            return processor, ResolvedSetting("preprocessing", str(processor), "the checkpoint")
        if own:
            _require_plain_colours(processor, own, path)
        layers = [("the checkpoint", processor.normalisation()), *layers]
    if own.get("resize") == "squash":
        own.setdefault("crop_pct", 1.0)
    values: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for source, layer in (*layers, ("data.preprocess", own)):
        known = {name: value for name, value in layer.items() if name in Transform.model_fields}
        values |= known
        sources |= dict.fromkeys(known, source)
    if not values.get("size") and values.get("resize") != "none":
        raise TrackevalError(
            f"{path}: does not say how its images were prepared. Set data.preprocess as in "
            "training, in the pipeline or as one more argument, such as 'data.preprocess={size: "
            "224, crop_pct: 0.875, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}' or "
            "'data.preprocess={resize: none, channels: 1, mean: 0.5, std: 0.5}'."
        )
    if own.get("resize") == "none" and "size" not in own:
        values.pop("size", None)
    transform = _validated(values | {"exif": exif}, path)
    return transform, _describe(transform, sources)


def _require_plain_colours(processor: Processor, stated: dict[str, Any], path: Path) -> None:
    """Refuse to replace a processor that does more to the colours than normalise them."""
    usual = processor.normalisation()
    colour = (200, 120, 40)
    made = processor.prepare(Image.new("RGB", (64, 64), colour))
    middle = made[:, made.shape[1] // 2, made.shape[2] // 2]
    plain = (np.divide(colour, 255) - usual.get("mean", 0)) / usual.get("std", 1)
    is_flipped = getattr(processor.processor, "do_flip_channel_order", False)
    if is_flipped or not ({"mean", "std"} <= stated.keys() or np.allclose(middle, plain, 0, 0.02)):
        raise UsageError(
            f"{path}: its {processor} does more to the colours than data.preprocess can. Remove "
            "data.preprocess, and make your change in preprocessor_config.json."
        )


def _describe(transform: Transform, sources: dict[str, str]) -> ResolvedSetting:
    """Name each value that neither the checkpoint nor the user gave."""
    stated = ("the checkpoint", "data.preprocess")
    keys = ["mean", "std"]
    if transform.resize != "none":
        keys = ["size", "crop_pct", "interpolation", *keys]
    origin = {key: sources.get(key, "the defaults") for key in keys}
    if guessed := [key for key in keys if origin[key] not in stated]:
        whence = " and ".join(dict.fromkeys(origin[key] for key in guessed))
        source = f"{', '.join(guessed)} from {whence}; set data.preprocess as in training"
        return ResolvedSetting("preprocessing", str(transform), source, guessed=True)
    return ResolvedSetting(
        "preprocessing", str(transform), " and ".join(dict.fromkeys(origin.values()))
    )


def _validated(values: dict[str, Any], path: Path) -> Transform:
    try:
        transform = Transform.model_validate(values)
    except (ValidationError, TypeError) as error:
        key = dotted(error.errors()[0]["loc"][:1]) if isinstance(error, ValidationError) else "size"
        raise TrackevalError(
            f"{path}: its preprocessing has {key}={values.get(key)!r}, which is not supported. "
            f"Set data.preprocess.{key}."
        ) from None
    spread = {}
    for name, given in (("mean", transform.mean), ("std", transform.std)):
        if len(set(given)) != 1 and len(given) != transform.channels:
            raise UsageError(
                f"data.preprocess.{name} has {len(given)} values for {transform.channels} "
                "channel(s). Give one value, or one for each channel."
            )
        spread[name] = (given * 3)[: transform.channels]
    _require_unit_scale(transform.mean, transform.std)
    return transform.model_copy(update=spread)
