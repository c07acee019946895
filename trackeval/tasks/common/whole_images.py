"""Preparing an image for a detector or a segmenter, which see all of it and one at a time."""

from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trackeval.config.data_options import WholeImagePreprocess
from trackeval.data.images import check_resize
from trackeval.data.preprocess import Transform
from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.common.images import ImageInputs, processor_of


class WholeImages(ImageInputs):
    """`pixels` gives an image at its own size, and `model_input` what the model takes of it."""

    def __init__(
        self, predictor: Predictor, given: WholeImagePreprocess, *, is_normalised: bool
    ) -> None:
        """`is_normalised` says whether such models usually take normalised pixels."""
        model, keys = predictor.model, WholeImagePreprocess.model_fields.keys()
        stated = given.model_dump(exclude_defaults=True)
        usual, stored = (
            {key: value for key, value in layer.items() if key in keys and value is not None}
            for layer in (model.preprocess, model.checkpoint.preprocess)
        )
        usual.pop("resize", None)
        self.settings = settings = _resolved(WholeImagePreprocess(**usual | stored | stated))
        predictor.recipe.preprocess = settings.model_dump(mode="json")
        if max(settings.mean or [0]) > 1 or max(settings.std or [0]) > 10:
            raise UsageError(
                "data.preprocess: mean and std apply to pixels from 0 to 1. Divide yours by 255."
            )
        self.processor: Any = None
        words = [
            f"{key} {value}" for key, value in settings.model_dump(exclude_defaults=True).items()
        ]
        if found := processor_of(model):
            self.processor = _configured(found.processor, settings)
            predictor.recipe.preprocess |= found.recipe() | {"exif": settings.exif}
            words.insert(0, type(self.processor).__name__)
        needed = ("mean", "std", *["size"] * bool(settings.size))
        unsaid = [key for key in needed if key not in stored | stated]
        guessed = not found and is_normalised and bool(unsaid)
        source = (
            "data.preprocess" if stated else "the checkpoint" if found or stored else "defaults"
        )
        if guessed:
            source = f"{', '.join(unsaid)} from the defaults; set data.preprocess as in training"
        shown = ", ".join(words) or "any size, pixels from 0 to 1"
        predictor.settings.append(ResolvedSetting("preprocessing", shown, source, guessed))
        steps = Transform(resize="none", channels=settings.channels or 3, exif=settings.exif)
        super().__init__(steps, predictor.runtime)

    def model_input(self, pixels: Tensor, *, resize: bool = True) -> dict[str, Any]:
        """A batch of one, on the device. Floating-point pixels are taken to be prepared."""
        if pixels.is_floating_point():
            return {"pixel_values": self._runtime.move(pixels[None])}
        image = Image.fromarray(pixels.cpu().permute(1, 2, 0).squeeze(2).numpy())
        if self.processor is not None:
            return dict(self._runtime.move(dict(self.processor(image, return_tensors="pt"))))
        if resize and (size := self._scaled_size(*image.size)) != image.size:
            image = image.resize(size, Image.Resampling.BILINEAR)
        scaled = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1) / 255
        mean, std = (
            torch.tensor(values).view(-1, 1, 1)
            for values in (self.settings.mean or [0.0], self.settings.std or [1.0])
        )
        return {"pixel_values": self._runtime.move(((scaled - mean) / std)[None])}

    def _scaled_size(self, width: int, height: int) -> tuple[int, int]:
        size, most = self.settings.size, self.settings.max_size
        if isinstance(size, tuple):
            return size[1], size[0]
        scale = size / min(width, height) if size else 1
        scale = min(scale, most / max(width, height)) if most else scale
        check_resize(width, height, width * height * scale**2)
        return max(1, int(width * scale + 1e-9)), max(1, int(height * scale + 1e-9))


def _resolved(settings: WholeImagePreprocess) -> WholeImagePreprocess:
    if settings.resize == "crop":
        raise UsageError("This task sees the whole image. Remove data.preprocess.resize=crop.")
    if settings.resize == "none":
        return settings.model_copy(update={"size": None, "max_size": None})
    if settings.resize == "squash" and isinstance(settings.size, int):
        return settings.model_copy(update={"size": (settings.size, settings.size)})
    return settings


def _configured(processor: Any, settings: WholeImagePreprocess) -> Any:
    """Lay the settings over a transformers processor's own."""
    size, own = settings.size, processor.size
    processor.do_resize = processor.do_resize and settings.resize != "none"
    if isinstance(size, tuple) or (size and not own.get("shortest_edge")):
        if settings.max_size:
            raise TrackevalError(
                "data.preprocess.max_size has no effect on a fixed size. Remove it."
            )
        height, width = size if isinstance(size, tuple) else (size, size)
        processor.size = type(own)(height=height, width=width)
    elif size or settings.max_size:
        sides = {"shortest_edge": size, "longest_edge": settings.max_size}
        processor.size = type(own)(**{key: side or own.get(key) for key, side in sides.items()})
    for name, values in (("image_mean", settings.mean), ("image_std", settings.std)):
        if values:
            setattr(processor, name, tuple((values * 3)[:3]))
    return processor
